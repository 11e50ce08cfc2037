"""The console's pages on a small store and on a large one. Both servers run at once, and are asked in turn."""

from functools import partial

from benchmarks.gateway import Gateway
from benchmarks.growth import Samples
from benchmarks.rows import milliseconds
from benchmarks.servers import running
from benchmarks.stores import add_automation, filled
from nightdesk.desk import Desk

SMALL, LARGE = 100, 10_000
PAGES = {
    "Inbox": "/",
    "Seen": "/seen",
    "Automations": "/automations",
    "Automations, filtered": "/automations?status=active",
    "Automations, one found by search": "/automations?search=number+77+only",
    "One automation": "/automations/{id}",
    "Its earliest runs": "/automations/{id}?upto=20",
    "Edit": "/automations/{id}/edit",
    "New": "/automations/new",
}


def _fill(size: int, desk: Desk) -> None:
    for number in range(size):
        with desk.db.write() as session:
            add_automation(desk, session, f"Number {number}{' only' * (number == 77)}", 2)
    with desk.db.write() as session:
        add_automation(desk, session, "The long one", size)


def _newest(gateway: Gateway) -> str:
    return str(gateway.request("/automations?limit=1")["items"][0]["automation_id"])


def measure(samples: int) -> tuple[Samples, Samples]:
    found: tuple[Samples, Samples] = {title: [] for title in PAGES}, {title: [] for title in PAGES}
    with running(filled(partial(_fill, SMALL))) as small, running(filled(partial(_fill, LARGE))) as large:
        servers = [(gateway, _newest(gateway)) for gateway in (small, large)]
        for title, path in PAGES.items():
            for _ in range(samples):
                for (gateway, newest), times in zip(servers, found, strict=True):
                    times[title].append(milliseconds(gateway.fetch, path.format(id=newest)))
    return found
