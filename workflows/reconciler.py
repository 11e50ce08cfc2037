"""The worker's chores: saying that it is alive, minding the clock, and waking whatever SQL says is overdue."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from activities.work import Activities
from nightdesk.automations import clock, downtime
from nightdesk.automations.tables import Automation, Occurrence
from nightdesk.db import housekeeping
from nightdesk.db.tables import Errand
from nightdesk.desk import Desk
from nightdesk.monitoring import watchdog
from nightdesk.runs import outside, overdue
from nightdesk.runs.plan import controller_workflow_id, occurrence_workflow_id, run_workflow_id
from nightdesk.runs.tables import Run
from nightdesk.values import utc_now
from workflows.dispatch import Dispatcher, errand_workflow_id
from workflows.options import WAKE
from workflows.run import OUTSIDE_SUFFIX

BEAT_SECONDS = housekeeping.BEAT.total_seconds()
SWEEP_SECONDS = 2
PRODS_KEPT_SECONDS = 60
# A timer of the event loop that fires this late means that the worker is overloaded.
OVERLOAD_LAG_SECONDS = 1
# It counts as overloaded for longer than a workflow task's timeout, which the lag may have caused to pass.
OVERLOAD_COOLDOWN_SECONDS = 12
# A shorter gap between two beats of a running worker is overload. Before its first beat, any gap that no other
# worker's beats explain is downtime.
MIN_DOWNTIME = 3 * housekeeping.BEAT
MIN_DOWNTIME_BEFORE_START = housekeeping.BEAT + timedelta(seconds=1)
log = logging.getLogger(__name__)


class Reconciler:
    def __init__(self, desk: Desk, dispatcher: Dispatcher, activities: Activities) -> None:
        self._desk, self._dispatcher, self._activities = desk, dispatcher, activities
        self._id = f"{os.getpid()}@{socket.gethostname()}"
        self._connected = False
        self._prodded: dict[tuple[str, int], float] = {}
        self._overloaded_until = 0.0
        # As of the previous beat.
        self._turn_count: int | None = None

    async def run(self) -> None:
        """Until cancelled."""
        try:
            await asyncio.gather(
                _every(BEAT_SECONDS, self.beat),
                _every(BEAT_SECONDS, self.clock_check),
                _every(SWEEP_SECONDS, self.sweep),
                _every(0, self.measure_lag),
            )
        finally:
            with self._desk.db.write() as session:
                housekeeping.sign_off(session, self._id)
                if self._connected:
                    downtime.record_uptime(session, utc_now(), MIN_DOWNTIME)

    async def beat(self) -> None:
        was_away, self._connected = not self._connected, await self._dispatcher.reachable()
        if not self._connected:
            self._overloaded_until = time.monotonic() + OVERLOAD_COOLDOWN_SECONDS
        await asyncio.to_thread(self._write_beat, was_away)

    def _write_beat(self, was_away: bool) -> None:
        with self._desk.db.write() as session:
            if was_away and self._connected:
                overdue.check_outside_runs(session, utc_now())
                overdue.repeat_latest_stops(session, utc_now())
                watchdog.start_watchdog(session, self._desk.settings, utc_now())
            # An overloaded Temporal may miss the probe's timeout while it still delivers tasks.
            if self._connected or self._activities.turn_count > (self._turn_count or 0):
                min_downtime = MIN_DOWNTIME if self._turn_count is not None else MIN_DOWNTIME_BEFORE_START
                downtime.record_uptime(session, utc_now(), min_downtime)
            self._turn_count = self._activities.turn_count
            housekeeping.beat(session, self._id, self._connected, utc_now())
            self._activities.pacer.alone = len(housekeeping.live_workers(session, utc_now())) == 1

    async def measure_lag(self) -> None:
        expected_at = time.monotonic() + SWEEP_SECONDS
        await asyncio.sleep(SWEEP_SECONDS)
        if time.monotonic() - expected_at > OVERLOAD_LAG_SECONDS:
            self._overloaded_until = time.monotonic() + OVERLOAD_COOLDOWN_SECONDS

    async def clock_check(self) -> None:
        await asyncio.to_thread(clock.follow_correction, self._desk.db, utc_now())

    async def sweep(self) -> None:
        if not self._connected:
            return
        busy = self._activities.pacer.busy
        late = await asyncio.to_thread(overdue.claim_overdue, self._desk, utc_now(), in_burst=busy)
        forgotten = time.monotonic() - PRODS_KEPT_SECONDS
        self._prodded = {key: at for key, at in self._prodded.items() if at > forgotten}
        await asyncio.gather(
            *map(self._wake_controller, late.automations),
            *map(self._wake_occurrence, late.occurrences),
            *map(self._wake_run, late.runs),
            *map(self._wake_errand, late.errands),
        )

    async def _wake_controller(self, automation: Automation) -> None:
        wake = partial(self._dispatcher.start_controller, automation.id, WAKE)
        await self._prod(wake, automation.state_version, controller_workflow_id(automation.id))

    async def _wake_occurrence(self, occurrence: Occurrence) -> None:
        """If it has no workflow, its controller starts one."""
        workflow_id = occurrence_workflow_id(occurrence.automation_id, occurrence.index)
        await self._prod(partial(self._dispatcher.wake, workflow_id), occurrence.attempts, workflow_id)

    async def _wake_run(self, run: Run) -> None:
        if not run.finished and self._activities.step_executor.is_executing(run.id):
            return
        address = overdue.address_of(run)
        starter = [controller_workflow_id(address.automation_id)] if address.automation_id else []
        await self._prod(partial(self._dispatcher.wake_run, address), run.version, address.workflow_id, *starter)
        if outside.is_awaiting_workflow(run):
            task_wait = await self._dispatcher.get_task_wait(run_workflow_id(run.id) + OUTSIDE_SUFFIX)
            if task_wait is not None:
                await asyncio.to_thread(outside.report_task_wait, self._desk, run.id, task_wait)

    async def _wake_errand(self, errand: Errand) -> None:
        wake = partial(self._dispatcher.wake_errand, errand.kind, errand.subject)
        await self._prod(wake, errand.wakes, errand_workflow_id(errand.kind, errand.subject))

    async def _prod(self, wake: Callable[[], Awaitable[bool]], version: int, *workflow_ids: str) -> None:
        """A workflow that was woken before and is stuck is terminated first, so that it starts afresh.

        That happens when Temporal's store is rolled back under a worker that remembers more. An overloaded worker
        lets workflow tasks time out as well, so it terminates nothing.
        """
        key = workflow_ids[0], version
        may_be_stuck = self._prodded.pop(key, None) is not None and time.monotonic() > self._overloaded_until
        for workflow_id in workflow_ids if may_be_stuck else ():
            if not await self._dispatcher.terminate_if_stuck(workflow_id):
                break
        if await wake():
            self._prodded[key] = time.monotonic()


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:
            log.exception("The worker's %s failed, and will be tried again", chore.__name__)
