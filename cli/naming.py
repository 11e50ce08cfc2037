"""Finding the automation that a person named."""

import re
import unicodedata

from cli.client import Api, Json
from cli.exits import Exit, Failure
from cli.output import one_line

EVERY_STATUS = "active,paused,completed,failed,archived"
SHORT_ID, FULL_ID, MOST_LISTED = 8, 36, 20


def short_id(summary: Json) -> str:
    return str(summary["automation_id"][:SHORT_ID])


def label(summary: Json) -> str:
    return f'"{one_line(summary["title"])}" ({short_id(summary)})'


def is_id_prefix(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f][0-9a-f-]{3,35}", name.lower()))


def _plain(title: str) -> str:
    return one_line(unicodedata.normalize("NFC", title)).casefold()


def find(api: Api, name: str, *, archived: bool = False) -> Json:
    """The summary. Of several with this title, those count that are `archived`, or are not."""
    if is_id_prefix(name) and len(name) == FULL_ID:
        try:
            return dict(api.get(f"/automations/{name.lower()}")["summary"])
        except Failure as failure:
            if failure.code != Exit.NOT_FOUND:
                raise
    similar = list(api.pages("/automations", status=EVERY_STATUS, search=name[:200]))
    titled = [one for one in similar if _plain(one["title"]) == _plain(name)]
    titled = [one for one in titled if (one["status"] == "archived") == archived] or titled
    found = [one for one in titled if one["title"] == name] or titled
    if is_id_prefix(name):
        everything = api.pages("/automations", status=EVERY_STATUS)
        found += [one for one in everything if one["automation_id"].startswith(name.lower())]
    found = list({one["automation_id"]: one for one in found}.values())
    if len(found) == 1:
        return found[0]
    if found:
        raise Failure(f"{name!r} could be any of these. Name one by its id.{_listed(found)}", Exit.NOT_FOUND)
    advice = f"These are close:{_listed(similar)}" if similar else "`nightdesk list --all` shows them all."
    raise Failure(f"No automation has the title or id {name!r}. {advice}", Exit.NOT_FOUND)


def _listed(summaries: list[Json]) -> str:
    lines = [
        f"\n  {one['automation_id']}  {one_line(one['title'])}  ({one['status']}; {one['trigger_text']})"
        for one in summaries[:MOST_LISTED]
    ]
    more = len(summaries) - MOST_LISTED
    return "".join(lines) + (f"\n  and {more} more" if more > 0 else "")
