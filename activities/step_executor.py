"""Executing steps as tasks of the worker process, which outlive the activity that starts them.

A heartbeat timeout or a rebuilt workflow therefore never kills a running command, and a long or queued step holds no
activity slot and sends no heartbeats. Its lease in SQL says that it is alive.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from nightdesk.desk import Desk
from nightdesk.runs.leases import StepLeases
from nightdesk.runs.perform import perform

# How long an activity waits for its step. The workflow of a longer step waits for a wake signal instead.
ATTACHED_SECONDS = 4
log = logging.getLogger(__name__)


class StepExecutor:
    def __init__(self, desk: Desk, wake_workflow: Callable[[str], Awaitable[bool]]) -> None:
        self._desk, self._wake_workflow = desk, wake_workflow
        self._leases = StepLeases(desk.db)
        self._step_tasks: dict[str, asyncio.Task[None]] = {}
        self._signal_tasks: set[asyncio.Future[bool]] = set()

    def is_executing(self, run_id: str) -> bool:
        return run_id in self._step_tasks

    async def execute_step(self, run_id: str, workflow_id: str) -> None:
        """Return when the run's open step has its result, or has a lease and will wake `workflow_id` with one."""
        if (task := self._step_tasks.get(run_id)) is None:
            task = self._step_tasks[run_id] = asyncio.create_task(perform(self._desk, run_id, self._leases))
            task.add_done_callback(lambda _: self._step_tasks.pop(run_id))
        try:
            await asyncio.wait([task], timeout=ATTACHED_SECONDS)
        finally:
            if not task.done():
                task.add_done_callback(partial(self._signal_completion, workflow_id))
        if task.done():
            task.result()
        else:
            await asyncio.to_thread(self._leases.renew, run_id)

    def _signal_completion(self, workflow_id: str, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            return
        if error := task.exception():
            log.warning("A step of workflow %s will be executed again: %s", workflow_id, error)
        self._signal_tasks.add(signal_task := asyncio.ensure_future(self._wake_workflow(workflow_id)))
        signal_task.add_done_callback(self._signal_tasks.discard)

    async def close(self, timeout_seconds: float) -> None:
        """Let running steps finish for `timeout_seconds`, then cancel them and release their leases."""
        if self._step_tasks:
            await asyncio.wait(self._step_tasks.values(), timeout=max(timeout_seconds, 0))
        self._leases.stop_renewing()
        unfinished_tasks = list(self._step_tasks.values())
        for task in unfinished_tasks:
            task.cancel()
        await asyncio.gather(*unfinished_tasks, *self._signal_tasks, return_exceptions=True)
        await asyncio.to_thread(self._leases.release_all)
