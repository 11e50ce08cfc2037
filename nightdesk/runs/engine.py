"""Advancing a run to its next effect. Safe to repeat: what comes next is always read from the rows."""

import logging
from datetime import datetime
from typing import Any, cast

from sqlalchemy.exc import OperationalError
from sqlmodel import Session

from nightdesk.automations import occurrences, turn
from nightdesk.desk import Desk
from nightdesk.errors import RunError
from nightdesk.flows.effects import AskModel, RunOutside, RunSubflow, Sleep, Wait
from nightdesk.flows.interpreter import Blocked, Ended, Interpreter
from nightdesk.monitoring import logs
from nightdesk.runs import budget, holds, leases, steps, store, temporal_requests, waits
from nightdesk.runs.loading import load_interpreter
from nightdesk.runs.plan import Next, controller_workflow_id, until_next_check
from nightdesk.runs.tables import Checkpoint, Run
from nightdesk.values import LONGEST, utc_now

# The worker signals a leased step's end. The timer shows the step's label in the Temporal Web UI meanwhile.
LEASED_STEP_TIMER_SECONDS = 3600
log = logging.getLogger(__name__)


def advance(desk: Desk, run_id: str, *, after_step: bool = False) -> Next:
    logs.working_on(run_id=run_id)
    try:
        return _advance(desk, run_id, after_step)
    except OperationalError:
        raise  # the database is in trouble, which passes
    except Exception as error:
        fail(desk, run_id, error)
        return _advance(desk, run_id, after_step=True)


def fail(desk: Desk, run_id: str, error: Exception) -> None:
    """End a run that met an error which would only repeat, so that it holds up no later one."""
    if isinstance(error, OSError) and error.strerror:  # such as a full disk, which may pass
        error = RunError(f"The server could not use its files: {error.strerror}.")
    if not isinstance(error, RunError):
        log.error("Run %s failed unexpectedly", run_id, exc_info=error)
        error = RunError(f"The run failed ({type(error).__name__}). The server's log has the cause.", retryable=False)
    with desk.db.write() as session:
        run = session.get(Run, run_id)
        if run is not None and not run.finished:
            steps.finish(session, run, error, "run", utc_now())


def _advance(desk: Desk, run_id: str, after_step: bool) -> Next:
    with desk.db.read() as session:
        seen = session.get(Run, run_id)
        if seen is None:
            return Next("cancelled", run_id)
        logs.working_on(seen.automation_id, seen.occurrence_index, run_id)
        ready = not seen.finished and not seen.paused and steps.open_step(session, seen) is None
        interpreter = load_interpreter(desk, session, seen) if ready else None
    # Code nodes can take seconds, so no transaction is open while the flow runs.
    stop = interpreter.run() if interpreter else None
    with desk.db.write() as session:
        run, now = session.get_one(Run, run_id), utc_now()
        if interpreter and run.version == seen.version:
            _record(desk, session, run, interpreter, stop, now)
        if run.finished:
            return _after_end(session, run, now, just_now=after_step or not seen.finished)
        return _next_of(session, run, now)


def cancel(desk: Desk, run_id: str) -> Next:
    """The run's workflow was cancelled. If that was done in Temporal, the rows learn of it here."""
    with desk.db.write() as session:
        run, now = session.get(Run, run_id), utc_now()
        if run is None:
            return Next("cancelled", run_id)
        if not temporal_requests.is_cancel_authorized(desk, session, run):
            return Next("advance", run_id)
        steps.cancel(session, run, now)
        return _after_end(session, run, now)


def _record(
    desk: Desk, session: Session, run: Run, interpreter: Interpreter, stop: Blocked | Ended | None, now: datetime
) -> None:
    if isinstance(stop, Blocked) and run.steps >= desk.settings.max_steps:
        message = f"The run reached its limit of {run.steps} steps. Narrow the task, or raise NIGHTDESK_MAX_STEPS."
        stop = Ended(RunError(message, retryable=False))
    reserved: int | RunError | None = 0
    if isinstance(stop, Blocked) and isinstance(stop.effect, AskModel):
        run.status, run.waiting = "running", None
        reserved = budget.reserve(session, run, stop.effect.question, now)
    if isinstance(reserved, RunError):
        stop, reserved = Ended(reserved), 0
    if isinstance(stop, Ended):
        steps.finish(session, run, stop.ending, interpreter.node_id, now)
        return
    if run.finished:
        return
    if interpreter.moved:
        session.merge(Checkpoint(run_id=run.id, state=interpreter.state))
    store.touch(session, run, now, due_at=now + store.LEASE)
    if reserved is None:
        return
    if stop is not None:
        waits.begin(session, run, interpreter.node_id, stop.effect, now).reserved = reserved
    elif steps.in_occurrence(run):
        occurrences.show_progress(session, run, None, now)


def _next_of(session: Session, run: Run, now: datetime) -> Next:
    step = steps.open_step(session, run)
    if step is not None and step.kind == RunOutside.kind and (step.status == "started" or not run.paused):
        run.due_at = now + until_next_check(now - run.created_at)
        return Next("outside", run.id)
    if run.paused or (step is not None and step.kind == Wait.kind and "until" not in step.request):
        run.due_at = None
        return Next("wait", run.id)
    if step is None and run.waiting and holds.is_held(run):
        run.due_at = datetime.fromisoformat(run.waiting["until"])
        return Next("wait", run.id, "token budget", max((run.due_at - now).total_seconds(), 0.001))
    if step is None:
        return Next("advance", run.id)
    if step.kind == RunSubflow.kind:
        run.due_at = None
        return Next("child", run.id, f"step {step.number}: subflow", child_run_id=step.request["sub_run_id"])
    if step.kind in (Sleep.kind, Wait.kind):
        until = datetime.fromisoformat(step.request["until"])
        if until <= now:
            result = {"timed_out": True} if step.kind == Wait.kind else step.request
            steps.complete_step(session, run, step, result, result, now)
            return Next("advance", run.id)
        run.due_at = until
        return Next("wait", run.id, f"until {until.isoformat()}", min(until - now, LONGEST).total_seconds())
    label = f"step {step.number}: {'model' if step.kind == AskModel.kind else 'tool'}"
    if leases.is_leased(step, now):
        run.due_at = step.leased_until
        return Next("wait", run.id, label, LEASED_STEP_TIMER_SECONDS)
    return Next("perform", run.id, label)


def _after_end(session: Session, run: Run, now: datetime, *, just_now: bool = False) -> Next:
    run.due_at = None
    if run.role != "occurrence":
        supervisor = session.get_one(Run, run.parent_run_id).temporal_id if run.depth else None
        return Next(cast(Any, run.status), run.id, supervisor=supervisor)
    automation, occurrence = occurrences.of_run(session, run)
    if occurrence.finished_at is not None:
        return Next(
            cast(Any, occurrence.status),
            run.id,
            supervisor=controller_workflow_id(automation.id),
            supervisor_run=automation.controller_run,
            then=turn.plan_at_rest(session, automation, now) if occurrence.status == "completed" else None,
        )
    if occurrence.retry_at is not None:
        if just_now:
            return Next("retry", run.id)
        # Temporal's retry policy has waited already, unless the workflow was started afresh.
        if occurrence.retry_at > now:
            return Next("wait", run.id, "backoff", (occurrence.retry_at - now).total_seconds())
        occurrences.begin_retry(session, automation, occurrence, now)
    return Next("advance", occurrence.run_id)
