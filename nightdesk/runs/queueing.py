"""Excluding the time that a step waits for capacity from its occurrence's `policy.timeout`."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from time import monotonic

from nightdesk.automations import occurrences
from nightdesk.automations.state import wake_controller
from nightdesk.desk import Desk
from nightdesk.runs import steps
from nightdesk.runs.tables import Run
from nightdesk.values import utc_now

# A shorter wait is not worth a write.
MIN_EXCLUDED_SECONDS = 0.05
# The deadline is extended in advance by this much, which also bounds what a crash during the wait adds to it.
EXTENSION_SECONDS = 60
_background_writes: set[asyncio.Task[None]] = set()


@asynccontextmanager
async def exclude_queue_time(desk: Desk, run: Run) -> AsyncIterator[None]:
    """Move the deadline of `run`'s occurrence by the time spent in the block."""
    dequeued = asyncio.Event()
    _start_background_write(_extend_deadline_until(desk, run, dequeued))
    try:
        yield
    finally:
        dequeued.set()


def exclude_elapsed_queue_time(desk: Desk, run: Run, seconds: float) -> None:
    """Move the deadline of `run`'s occurrence by `seconds` that it has already spent in a remote queue."""

    def move_deadline() -> None:
        if _has_deadline(desk, run):
            _move_deadline(desk, run, timedelta(seconds=seconds))

    if steps.in_occurrence(run):
        _start_background_write(asyncio.to_thread(move_deadline))


def _start_background_write(write: Coroutine[None, None, None]) -> None:
    """It runs beside the step. Awaiting it would let a cancellation leak the capacity that was just acquired."""
    _background_writes.add(task := asyncio.create_task(write))
    task.add_done_callback(_background_writes.discard)


async def _extend_deadline_until(desk: Desk, run: Run, dequeued: asyncio.Event) -> None:
    started_at, extended_seconds = monotonic(), 0.0
    if not steps.in_occurrence(run) or await _wait_for_event(dequeued, MIN_EXCLUDED_SECONDS):
        return
    if not await asyncio.to_thread(_has_deadline, desk, run):
        return
    while True:
        is_final = dequeued.is_set()
        target_seconds = monotonic() - started_at + (0 if is_final else EXTENSION_SECONDS)
        await asyncio.to_thread(_move_deadline, desk, run, timedelta(seconds=target_seconds - extended_seconds))
        if is_final:
            return
        extended_seconds = target_seconds
        await _wait_for_event(dequeued, EXTENSION_SECONDS / 2)


async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout_seconds)
    return event.is_set()


def _has_deadline(desk: Desk, run: Run) -> bool:
    with desk.db.read() as session:
        return occurrences.of_run(session, run)[1].deadline is not None


def _move_deadline(desk: Desk, run: Run, offset: timedelta) -> None:
    with desk.db.write() as session:
        automation, occurrence = occurrences.of_run(session, run)
        if occurrence.deadline is not None and occurrence.finished_at is None:
            occurrence.deadline += offset
            if offset < timedelta():  # the controller's timer may be set for the later deadline
                wake_controller(session, automation, utc_now())
