"""Reaching the workflows from outside. A call that fails loses nothing: the reconciler makes it again."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from nightdesk.automations.plan import Plan
from nightdesk.db.database import Database
from nightdesk.db.errands import CONTROLLER, RUN
from nightdesk.errors import Refusal
from nightdesk.runs.overdue import RunAddress
from nightdesk.runs.plan import controller_workflow_id
from nightdesk.settings import Settings
from workflows.controller import Controller, ControllerStart, ControllerState
from workflows.errands import ERRANDS
from workflows.liveness import is_stuck
from workflows.options import WAKE
from workflows.run import RunStart, RunWorkflow

PATIENCE = timedelta(seconds=3)
log = logging.getLogger(__name__)


def errand_workflow_id(kind: str, subject: str) -> str:
    return f"{kind}/{subject}"


class Dispatcher:
    def __init__(self, client: Client, settings: Settings, ui_url: str | None = None) -> None:
        self.client = client
        self.ui_url = ui_url
        self._settings = settings

    async def start_controller(
        self, automation_id: str, signal: str | None = None, seq: int | None = None, first: Plan | None = None
    ) -> bool:
        """Start the controller unless it is running, and send it `signal`. False if Temporal did not take it."""
        return await _sent(
            self.client.start_workflow(
                Controller.run,
                ControllerStart(automation_id, self._settings.turns_per_history, first=first),
                id=controller_workflow_id(automation_id),
                task_queue=self._settings.temporal_task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=signal,
                start_signal_args=[] if seq is None else [{"seq": seq}],
                request_eager_start=signal is None,
                rpc_timeout=PATIENCE,
            )
        )

    async def wake_run(self, run: RunAddress, *, new: bool = False) -> bool:
        """Have the run's workflow look at its rows, starting it if there is none."""
        if run.automation_id is None:
            start = RunStart(run.run_id, self._settings.turns_per_history)
            return await _sent(
                self.client.start_workflow(
                    RunWorkflow.run,
                    start,
                    id=run.workflow_id,
                    task_queue=self._settings.temporal_task_queue,
                    id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                    start_signal=None if new else WAKE,
                    request_eager_start=new,
                    rpc_timeout=PATIENCE,
                )
            )
        return await self.wake(run.workflow_id) or await self.start_controller(run.automation_id, WAKE)

    async def wake(self, workflow_id: str) -> bool:
        return await _sent(self.client.get_workflow_handle(workflow_id).signal(WAKE, rpc_timeout=PATIENCE))

    async def wake_errand(self, kind: str, subject: str) -> bool:
        if kind == CONTROLLER:
            return await self.start_controller(subject, WAKE)
        if kind == RUN:
            return await self.wake(subject)
        return await _sent(
            self.client.start_workflow(
                ERRANDS[kind].run,
                subject,
                id=errand_workflow_id(kind, subject),
                task_queue=self._settings.temporal_task_queue,
                start_signal=WAKE,
                rpc_timeout=PATIENCE,
            )
        )

    async def terminate_if_stuck(self, workflow_id: str) -> bool:
        """True if the workflow is not running afterwards. False if it is alive, or if Temporal does not answer."""
        try:
            async with asyncio.timeout(PATIENCE.total_seconds()):
                description = await self.client.get_workflow_handle(workflow_id).describe(rpc_timeout=PATIENCE)
                handle = self.client.get_workflow_handle(workflow_id, run_id=description.run_id)
                if description.status == WorkflowExecutionStatus.RUNNING:
                    if not await is_stuck(handle, description.raw_description):
                        return False
                    log.warning("Workflow %s was woken and did nothing. It is rebuilt from the database.", workflow_id)
                    await handle.terminate(reason="It was woken and did nothing.", rpc_timeout=PATIENCE)
        except (RPCError, TimeoutError) as error:
            return getattr(error, "status", None) == RPCStatusCode.NOT_FOUND
        return True

    async def get_task_wait(self, workflow_id: str) -> timedelta | None:
        """How long the workflow's task has waited for a worker to poll it. None if Temporal does not answer."""
        with suppress(RPCError, TimeoutError):
            async with asyncio.timeout(PATIENCE.total_seconds()):
                description = await self.client.get_workflow_handle(workflow_id).describe(rpc_timeout=PATIENCE)
            task = description.raw_description.pending_workflow_task
            is_waiting = task.attempt and not task.HasField("started_time")
            return datetime.now(UTC) - task.scheduled_time.ToDatetime(UTC) if is_waiting else timedelta()
        return None

    def carry_errands(self, db: Database) -> None:
        """From now on, start each errand that this process commits. Call it on the event loop."""
        loop = asyncio.get_running_loop()

        def start(kind: str, subject: str) -> None:
            asyncio.run_coroutine_threadsafe(self.wake_errand(kind, subject), loop)

        db.on_errand = start

    async def controller_state(self, automation_id: str) -> ControllerState | None:
        """None when the automation has no workflow."""
        handle = self.client.get_workflow_handle(controller_workflow_id(automation_id))
        with suppress(TimeoutError, WorkflowQueryFailedError):
            async with asyncio.timeout(2 * PATIENCE.total_seconds()):
                while True:
                    try:
                        return await handle.query(Controller.state, rpc_timeout=PATIENCE)
                    except RPCError as error:
                        if error.status == RPCStatusCode.NOT_FOUND:
                            return None
                    # Temporal holds back a history that follows a short one, and refuses queries meanwhile.
                    await asyncio.sleep(0.2)
        raise Refusal("unavailable", "The controller did not answer. See /api/health for the worker.")

    def controller_page(self, automation_id: str) -> str | None:
        """Its address in the Temporal Web UI."""
        workflow_id = quote(controller_workflow_id(automation_id), safe="")
        return self.ui_url and f"{self.ui_url}/namespaces/{quote(self.client.namespace)}/workflows/{workflow_id}"

    async def reachable(self) -> bool:
        """The SDK makes this call to connect, so whatever credentials got that far may make it."""
        call = self.client.workflow_service.get_system_info(GetSystemInfoRequest(), timeout=timedelta(seconds=1))
        return await _sent(call, quiet=True)


async def _sent(call: Awaitable[object], *, quiet: bool = False) -> bool:
    try:
        # The client retries on its own for longer than its RPC timeout.
        async with asyncio.timeout(PATIENCE.total_seconds()):
            await call
    except (RPCError, TimeoutError) as error:
        if not quiet and getattr(error, "status", None) != RPCStatusCode.NOT_FOUND:
            log.warning("Temporal did not take a call, which will be made again: %s", str(error) or "no answer")
        return False
    return True
