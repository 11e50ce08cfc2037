"""How Nightdesk treats one tick, one read and one user while others keep it busy."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import quantiles

from benchmarks import usage
from benchmarks.gateway import AGENT, Gateway, has_completed, schedule, until
from benchmarks.report import Comparison
from benchmarks.rows import Sizes, milliseconds
from benchmarks.servers import running, with_settings

TICKERS, TICKS = 5, 20


def lateness(gateway: Gateway, ticks: int) -> list[float]:
    """From each tick's time to its admission. The ticks are 200 ms apart, so each is alone."""
    first = datetime.now(UTC) + timedelta(seconds=1)
    starts = [(first + timedelta(seconds=number / TICKERS)).isoformat() for number in range(TICKERS)]
    tickers = [gateway.create(schedule(every="1s", start_at=start, count=ticks)) for start in starts]
    late = []
    for automation in tickers:
        gateway.wait_until(automation, lambda summary: has_completed(summary, ticks), poll=1)
        for row in gateway.request(f"/automations/{automation}/occurrences?limit=200")["items"]:
            started, fired = (datetime.fromisoformat(row[key]) for key in ("started_at", "fired_at"))
            late.append((started - fired).total_seconds() * 1000)
    return late


def _reads(gateway: Gateway, count: int) -> list[float]:
    samples = []
    for _ in range(count):
        samples.append(milliseconds(gateway.fetch, "/api/gateway/automations?limit=50"))
        time.sleep(0.03)
    return samples


def _runs(gateway: Gateway, automations: list[str]) -> list[float]:
    return [milliseconds(gateway.run_now, automation, 1) for automation in automations]


@contextmanager
def _silent_model() -> Iterator[tuple[str, list[object]]]:
    """Its address, and an entry for each request that it leaves waiting."""
    over, asked = threading.Event(), list[object]()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            asked.append(self.rfile.read(int(self.headers["Content-Length"])))
            over.wait()

    class Listener(ThreadingHTTPServer):
        request_queue_size = 1024

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}/v1", asked
        finally:
            over.set()
            listener.shutdown()


def measure(sizes: Sizes) -> list[Comparison]:
    found: dict[str, list[float]] = {}
    with (
        _silent_model() as (url, asked),
        running(
            with_settings(MODEL="openai-compatible:silent", MODEL_BASE_URL=url, MODEL_CONCURRENCY=str(sizes.batch))
        ) as gateway,
    ):
        late = found["A lone tick's lateness"] = lateness(gateway, TICKS)
        found[f"The same, 99th percentile of {len(late)}"] = [quantiles(late, n=100, method="inclusive")[-1]]
        found |= _beside_a_burst(gateway, 3 * sizes.batch)
        with closing(replace(gateway, target=AGENT | {"input_data": {"prompt": "Think."}})) as agents:
            agents.create_many(sizes.batch, schedule())
        until(lambda: len(asked) >= sizes.batch, "the agents to call their model", 0.1)
        found[f"A tick's lateness while {sizes.batch} agents wait on a model"] = lateness(gateway, TICKS // 2)
    return [Comparison(title, " ms", samples, {}) for title, samples in found.items()]


def _beside_a_burst(gateway: Gateway, size: int) -> dict[str, list[float]]:
    token = gateway.request("/admin/users", {"user_id": "other"})["token"]
    with closing(replace(gateway, token=token)) as other:
        theirs = [other.create() for _ in range(10)]
        due = datetime.now(UTC) + timedelta(seconds=9 + size / 50)
        burst = gateway.create_many(size, schedule(start_at=due.isoformat()))
        usage.settle(gateway)
        found = {"List a page, idle": _reads(gateway, 50), "Another user's run now, idle": _runs(other, theirs[:5])}
        time.sleep(max(due.timestamp() + 0.5 - time.time(), 0))
        found[f"List a page, in a burst of {size}"] = _reads(gateway, 50)
        found["Another user's run now, in that burst"] = _runs(other, theirs[5:])
    for automation in burst:
        gateway.wait_until(automation, lambda summary: has_completed(summary, 1), poll=0.5)
    return found
