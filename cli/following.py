"""Watching runs as they go."""

import signal
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager

from cli import views
from cli.client import Api, Json
from cli.exits import Exit, Failure
from cli.output import indented, note
lazy from nightdesk.runs.outcome import outcome_of

OVER = ("completed", "failed", "cancelled", "missed")
LONGEST_PAUSE = 5.0


def watch[Found](api: Api, ids: Container[str], look: Callable[[], Found | None]) -> Found:
    """What `look` finds. It looks after each change to one of `ids`, and whenever the connection is made again."""
    pause = 0.0
    while True:
        try:
            for changed in api.changes():
                if pause:
                    note(("Connected again.", "dim"))
                    pause = 0
                if (changed is None or changed in ids) and (found := look()) is not None:
                    return found
        except Failure as failure:
            if failure.code != Exit.UNREACHABLE:
                raise
            if not pause:
                note(("The connection was lost. Trying again.", "yellow"))
            pause = min(pause * 2 or 0.25, LONGEST_PAUSE)
            time.sleep(pause)


@contextmanager
def time_limit(seconds: int | None) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise Failure(f"It did not end within {seconds} s, and goes on.", Exit.TIMED_OUT)

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(min(seconds or 0, 2**31 - 1))
    try:
        yield
    finally:
        signal.alarm(0)


def occurrences_after(api: Api, automation_id: str, index: int) -> list[Json]:
    """Oldest first."""
    rows = []
    for row in api.pages(f"/automations/{automation_id}/occurrences", limit=5):
        if row["index"] <= index:
            break
        rows.append(row)
    return rows[::-1]


def error_of(run: Json) -> str | None:
    """A run that ends with `success: false` is completed, and has its error in its output."""
    return run.get("error") or outcome_of(run.get("output") or {}).error


class Progress:
    """Notes each step of a run once. `ids` holds whatever a change to which is worth another look."""

    def __init__(self, api: Api, subject: str) -> None:
        self.ids = {subject}
        self._api = api
        self._read: dict[str, int] = {}
        self._said: set[object] = set()

    def _is_new(self, *what: object) -> bool:
        new = what not in self._said
        self._said.add(what)
        return new

    def occurrence(self, row: Json) -> None:
        if self._is_new(row["index"]):
            note((f"Occurrence {row['index']} started.", "dim"))
            if "event_excerpt" in row:
                note((indented(views.format_event(row)), "dim"))
        self.run(row["run_id"], row["waits"])
        for approval in row.get("approvals", []):
            if self._is_new(approval["approval_id"]):
                views.approval(approval, stderr=True)
        if "held" in row and self._is_new(row["run_id"], row["held"]):
            note((f"  {row['held']}", "yellow"))
        if "retry" in row and self._is_new(row["run_id"], "backoff"):
            note((indented(views.format_retry(row)), "yellow"))

    def run(self, run_id: str, waits: list[Json]) -> None:
        self.ids.add(run_id)
        while records := self._api.get(f"/runs/{run_id}/ledger", after=self._read.get(run_id, 0))["items"]:
            self._read[run_id] = self._read.get(run_id, 0) + len(records)
            for line in filter(None, map(views.step, records)):
                note((f"  {line}", "dim"))
        for wait in waits:
            if self._is_new(wait["run_id"], wait["wait_key"]):
                views.wait(wait, stderr=True)


def manual_occurrence(api: Api, automation_id: str, after: int) -> Json:
    """The first occurrence past that index that was run by hand, once it is over."""
    progress = Progress(api, automation_id)

    def look() -> Json | None:
        for row in occurrences_after(api, automation_id, after):
            if row["trigger"]["source_id"] == "manual":
                progress.occurrence(row)
                return row if row["status"] in OVER else None
        return None

    return watch(api, progress.ids, look)


def finished_run(api: Api, run_id: str) -> Json:
    progress = Progress(api, run_id)

    def look() -> Json | None:
        run = api.get(f"/runs/{run_id}")
        waiting = run.get("waiting") or {}
        progress.run(run_id, [{"run_id": run_id, **waiting}] if "kind" in waiting else [])
        return run if run["status"] in OVER else None

    return watch(api, progress.ids, look)


def follow(api: Api, automation_id: str, after: int, show: Callable[[Json], None]) -> None:
    """Shows each occurrence past that index as it ends, for ever."""
    progress = Progress(api, automation_id)

    def look() -> None:
        nonlocal after
        for row in occurrences_after(api, automation_id, after):
            if row["status"] not in OVER:
                return progress.occurrence(row)
            show(row)
            after = row["index"]
        return None

    watch(api, progress.ids, look)
