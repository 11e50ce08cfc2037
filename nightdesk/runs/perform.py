"""Executing a run's open step: one call of a model or of a tool."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from functools import partial

from sqlalchemy.exc import OperationalError
from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.desk import Desk
from nightdesk.errors import RunError
from nightdesk.flows.effects import AskModel, CallTool
from nightdesk.flows.interpreter import Blocked
from nightdesk.monitoring import logs
from nightdesk.runs import engine, model_step, steps, store, tool_step
from nightdesk.runs.folders import workspace_of
from nightdesk.runs.leases import StepLeases, is_leased
from nightdesk.runs.live import LiveText
from nightdesk.runs.loading import load_interpreter
from nightdesk.runs.step_job import StepJob
from nightdesk.runs.tables import Run, RunInput, Step
from nightdesk.tools.base import Calling, ToolContext
from nightdesk.values import utc_now

STORE_RETRY_SECONDS = 2
log = logging.getLogger(__name__)
type ResultRecorder = Callable[[Session, Run, Step, datetime], None]


async def perform(desk: Desk, run_id: str, leases: StepLeases) -> None:
    """Returns once the step's result is stored, or as soon as the run is cancelled."""
    try:
        await _perform(desk, run_id, leases)
    except OperationalError:
        raise
    except Exception as error:
        await asyncio.to_thread(engine.fail, desk, run_id, error)


async def _perform(desk: Desk, run_id: str, leases: StepLeases) -> None:
    job = await asyncio.to_thread(_load, desk, run_id)
    if job is None:
        return
    logs.working_on(job.run.automation_id, job.run.occurrence_index, run_id)
    work = asyncio.create_task(_execute_step(desk, job))
    ended = asyncio.create_task(desk.db.bell.until(run_id, lambda: store.has_ended(desk, run_id)))
    with leases.hold(job.step):
        try:
            done, _ = await asyncio.wait([work, ended], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            work.cancel()
            ended.cancel()
            await asyncio.wait([work, ended])


def _load(desk: Desk, run_id: str) -> StepJob | None:
    with desk.db.read() as session:
        run = session.get(Run, run_id)
        step = steps.open_step(session, run) if run else None
        if run is None or run.paused or step is None or step.kind not in (AskModel.kind, CallTool.kind):
            return None
        if is_leased(step, utc_now()):
            return None
        interpreter = load_interpreter(desk, session, run)
        admin = session.get_one(User, run.user_id).admin
        given = session.get_one(RunInput, run.id)
        workspace = workspace_of(desk, run, given.folders)
        live = LiveText(desk, session, run, step) if given.runtime.get("stream") else None
    stop = interpreter.run()
    if not isinstance(stop, Blocked) or stop.effect.kind != step.kind:
        raise RunError("The run cannot be continued from where it was stopped.")
    return StepJob(run, step, stop.effect, ToolContext(desk.settings, workspace, admin, Calling(desk, run)), live)


async def _execute_step(desk: Desk, job: StepJob) -> None:
    if isinstance(job.effect, AskModel):
        reply = await model_step.call_model(desk, job, job.effect)
        await _store_with_retry(desk, job, partial(model_step.record_model_result, result=reply))
    elif isinstance(job.effect, CallTool):
        call = await tool_step.call_tool(desk, job, job.effect)
        await _store_with_retry(desk, job, partial(tool_step.record_tool_result, call=call))


async def _store_with_retry(desk: Desk, job: StepJob, record_result: ResultRecorder) -> None:
    """The result exists only in memory, so the write is retried until the database accepts it."""
    while True:
        try:
            return await asyncio.to_thread(_store_result, desk, job, record_result)
        except OperationalError as error:
            log.warning("A step's result is held until the database takes it: %s", error.orig)
        await asyncio.sleep(STORE_RETRY_SECONDS)


def _store_result(desk: Desk, job: StepJob, record_result: ResultRecorder) -> None:
    with desk.db.write() as session:
        step = session.get(Step, (job.step.run_id, job.step.number))
        if step is not None and step.status != "done":
            record_result(session, session.get_one(Run, job.run.id), step, utc_now())
