"""The writes that move a run on: a step begun, a step completed, the run finished."""

from datetime import datetime

from sqlmodel import Session

from nightdesk.automations import occurrences
from nightdesk.errors import RunError
from nightdesk.flows.effects import RunOutside, RunSubflow, Wait
from nightdesk.runs import history, ledger, store, tool_outcomes
from nightdesk.runs.outcome import Outcome, outcome_of
from nightdesk.runs.tables import Run, Step
from nightdesk.values import Json

LEDGER_TYPE_OF_WAIT = {"ask_user": "ask_user", "tool_approval": "tool_approval", "event": "wait_event"}


def in_occurrence(run: Run) -> bool:
    return run.role == "occurrence" or (run.role == "descendant" and run.session_kind != "discussion")


def open_step(session: Session, run: Run) -> Step | None:
    step = session.get(Step, (run.id, run.steps)) if run.steps else None
    return step if step is not None and step.status != "done" else None


def begin_step(session: Session, run: Run, node_id: str, kind: str, request: Json, now: datetime) -> Step:
    run.steps += 1
    step = Step(run_id=run.id, number=run.steps, node_id=node_id, kind=kind, request=request, created_at=now)
    session.add(step)
    if run.waiting is None:
        _note(session, step, "started", now)
    else:
        note_wait(session, step, run.waiting, now)
    return step


def note_wait(session: Session, step: Step, waiting: Json, now: datetime) -> None:
    """Clients that follow a ledger learn of a question, and of a run below, from `result.wait` alone."""
    _note(session, step, "waiting", now, {"wait": ledger.wait_view(waiting)})


def complete_step(session: Session, run: Run, step: Step, result: object, shown: object, now: datetime) -> None:
    """`result` goes back to the node, and `shown` into the ledger."""
    step.status, step.result = "done", result
    _note(session, step, "completed", now, shown)
    if run.asked_at and in_occurrence(run):
        occurrences.show_progress(session, run, None, now)
    run.status, run.waiting, run.asked_at = "running", None, None
    store.touch(session, run, now, due_at=now + store.LEASE)


def complete_below(session: Session, run: Run, step: Step, result: Json, now: datetime) -> None:
    """Clients take any record's `result.output` for the run's own answer, so a child's is shown by another name."""
    shown = {"child_output": result["output"]} if "output" in result else result
    complete_step(session, run, step, result, shown, now)


def _effect_of(step: Step) -> Json:
    if step.kind != Wait.kind:
        return {"type": step.kind, "payload": step.request}
    if step.status == "done":
        return {"type": "resume", "payload": {"wait_key": step.request["wait_key"]}}
    return {"type": LEDGER_TYPE_OF_WAIT[step.request["kind"]], "payload": step.request}


def _note(session: Session, step: Step, status: str, now: datetime, result: object = None) -> None:
    ledger.append(
        session,
        step.run_id,
        node_id=step.node_id,
        status=status,
        effect=_effect_of(step),
        result=result,
        key=f"{step.run_id}:{step.number}",
        started_at=step.created_at,
        now=now,
    )


def finish(session: Session, run: Run, ending: Json | RunError, node_id: str, now: datetime) -> None:
    """End the run with its output, or with the error that stopped it."""
    if isinstance(ending, RunError):
        outcome = Outcome(error=str(ending), retryable=ending.retryable, retry_after=ending.retry_after)
        run.error = outcome.error
    else:
        outcome = outcome_of(ending)
        run.output, run.answer = ending, outcome.answer
    if run.role == "occurrence" and run.steps:
        flow_error, outcome = outcome.error, tool_outcomes.apply_tool_outcomes(session, run, outcome, now)
        if flow_error is None:
            run.error = outcome.error
    if run.status == "waiting":
        for below in store.open_tree(session, run)[1:]:
            store.cancel_tree(session, below, now)
    store.close(session, run, "failed" if run.error is not None else "completed", now, node_id=node_id)
    if outcome.error is None and run.depth == 0 and run.session_kind != "occurrence":
        history.add_turn(session, run)
    if run.role == "occurrence":
        occurrences.attempt_ended(session, run, outcome, now)
    failure = {"error": run.error, "retryable": outcome.retryable}
    _tell_parent(session, run, {"output": run.output} if run.error is None else failure, now)


def _tell_parent(session: Session, run: Run, result: Json, now: datetime) -> None:
    if run.depth == 0:
        return
    parent = session.get_one(Run, run.parent_run_id)
    step = open_step(session, parent)
    if step and step.kind == RunSubflow.kind and step.request["sub_run_id"] == run.id:
        complete_below(session, parent, step, result, now)
        parent.due_at = now  # with a lease, each level of lost workflows would add ten seconds
    elif step and step.kind == RunOutside.kind and in_occurrence(parent):
        occurrences.show_progress(session, parent, None, now)


def cancel(session: Session, run: Run, now: datetime) -> None:
    """Cancel the run and everything below it. Cancelling an occurrence's run cancels the occurrence."""
    if run.role == "occurrence":
        automation, occurrence = occurrences.of_run(session, run)
        if occurrence.finished_at is None:
            occurrences.cancel(session, automation, occurrence, now)
    elif not run.finished:
        store.cancel_tree(session, run, now)
        _tell_parent(session, run, {"error": "It was cancelled.", "retryable": False}, now)
