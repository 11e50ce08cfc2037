"""Builds the Temporal worker. `python worker.py` runs one alone, as `nightdesk worker` does."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from time import monotonic

from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from activities.errands import ErrandActivities
from activities.step_executor import StepExecutor
from activities.work import Activities
from nightdesk.browser import visits
from nightdesk.desk import Desk
from nightdesk.tools import mcp_servers
from nightdesk.tools.sandbox_queue import get_sandbox_queue
from workflows.ask import AskPerson
from workflows.controller import Controller
from workflows.dispatch import Dispatcher
from workflows.errands import ERRANDS
from workflows.reconciler import Reconciler
from workflows.run import RunWorkflow

WORKFLOWS = [Controller, RunWorkflow, AskPerson, *ERRANDS.values()]
# Each takes about 80 kB. Any other is replayed when it wakes, from a history that is kept short.
CACHED_WORKFLOWS = 500
SHUTDOWN_TIMEOUT_SECONDS = 5


@asynccontextmanager
async def running_worker(desk: Desk, dispatcher: Dispatcher) -> AsyncIterator[None]:
    step_executor = StepExecutor(desk, dispatcher.wake)
    activities = Activities(desk, step_executor)
    worker = Worker(
        dispatcher.client,
        task_queue=desk.settings.temporal_task_queue,
        # Left out, it would be a hash of every loaded module, which takes a tenth of the start.
        build_id=version("nightdesk"),
        workflows=WORKFLOWS,
        activities=[
            *(activities.take_turn, activities.advance_run, activities.cancel_run, activities.perform_step),
            *(activities.claim_outside, activities.settle_outside, activities.open_question, activities.read_answer),
            ErrandActivities(desk).take_step,
        ],
        workflow_runner=SandboxedWorkflowRunner() if desk.settings.workflow_sandbox else UnsandboxedWorkflowRunner(),
        # Workflow code runs on the event loop, not in a thread that is watched for deadlock. Some tests keep that.
        debug_mode=not desk.settings.workflow_sandbox,
        # A workflow that cannot go on, as when its history does not replay, fails. The reconciler rebuilds it from SQL.
        workflow_failure_exception_types=[Exception],
        max_cached_workflows=CACHED_WORKFLOWS,
        max_concurrent_activities=500,
        max_concurrent_local_activities=500,
        max_concurrent_workflow_tasks=500,
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=5),
        graceful_shutdown_timeout=timedelta(seconds=SHUTDOWN_TIMEOUT_SECONDS),
    )
    reconciler = Reconciler(desk, dispatcher, activities)
    get_sandbox_queue(desk.settings).resume()
    async with worker:
        await reconciler.beat()
        chores = asyncio.create_task(reconciler.run())
        try:
            yield
        finally:
            get_sandbox_queue(desk.settings).pause()
            chores.cancel()
            await asyncio.wait([chores])
            shutdown_deadline = monotonic() + SHUTDOWN_TIMEOUT_SECONDS
    await step_executor.close(shutdown_deadline - monotonic())
    await asyncio.gather(mcp_servers.close(), visits.close_all())


if __name__ == "__main__":
    from cli.main import main

    main(["worker", *sys.argv[1:]])
