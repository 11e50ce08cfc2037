"""The operator's own Temporal workflow as a run's step: what it is given, what it returns, and its questions.

Whoever reaches Temporal can name any run here, so each function keeps to the runs of such workflows.
"""

from datetime import datetime, timedelta
from uuid import UUID, uuid5

from pydantic_core import to_json
from sqlmodel import Session

from nightdesk.automations import alerts
from nightdesk.automations.tables import Automation
from nightdesk.automations.telling import tell
from nightdesk.desk import Desk
from nightdesk.errors import Refusal, RunError
from nightdesk.flows.effects import RunOutside, RunSubflow
from nightdesk.flows.outside import ASK_FLOW, SOURCE
from nightdesk.flows.tables import Bundle
from nightdesk.runs import steps, store, waits
from nightdesk.runs.loading import input_values
from nightdesk.runs.plan import OutsideCall, OutsideResult, PersonQuestion
from nightdesk.runs.tables import Run, RunInput, Step
from nightdesk.runs.tool_outcomes import UNKNOWN_OUTCOME_ADVICE
from nightdesk.values import Json, load_json, utc_now

ASK_WORKFLOW = "AskPerson"
# Temporal refuses a payload of 2 MB, and its JSON writes a character outside ASCII as up to three times its bytes.
LARGEST_ARGUMENT = 1_500_000
# Longer than a restart of the operator's worker takes.
MAX_TASK_WAIT = timedelta(minutes=5)
UNSERVED_EVENT = "unserved"


def _size(value: object) -> int:
    return len(to_json(value, ensure_ascii=True))


def _open_call(session: Session, run: Run | None) -> Step | None:
    step = steps.open_step(session, run) if run else None
    return step if step is not None and step.kind == RunOutside.kind else None


def claim(desk: Desk, run_id: str, temporal_run: str) -> OutsideCall | None:
    """The call to make. None when the step has been settled instead: it is made once, by one Temporal run."""
    with desk.db.write() as session:
        run = session.get(Run, run_id)
        step = _open_call(session, run)
        if run is None or step is None:
            return None
        values = input_values(desk, session, run, session.get_one(RunInput, run.id), with_history=True)
        context = values.pop("context", None)
        turns = context.get("messages") or [] if isinstance(context, dict) else []
        argument: Json = {
            "run_id": run.id,
            "prompt": values.pop("prompt", ""),
            "inputs": values,
            "history": turns,
            "ask": {"workflow_type": ASK_WORKFLOW, "task_queue": desk.settings.temporal_task_queue},
        }
        problem = None
        if step.status == "started" and step.result != temporal_run:
            message = "Temporal lost the workflow while it was running, so its outcome is unknown."
            problem = RunError(f"{message} {UNKNOWN_OUTCOME_ADVICE}", retryable=False)
        elif _size(argument) > LARGEST_ARGUMENT:
            message = "The prompt, inputs and history are over 1.5 MB. Lower context.growing.max_tokens."
            problem = RunError(message, retryable=False)
        if problem:
            steps.finish(session, run, problem, step.node_id, utc_now())
            return None
        step.status, step.result = "started", temporal_run
        named = session.get_one(Bundle, run.bundle_key).manifest["temporal"]
        return OutsideCall(named["workflow_type"], named["task_queue"], argument)


def is_awaiting_workflow(run: Run) -> bool:
    return run.waiting == {"reason": "subworkflow"} and steps.in_occurrence(run)


def report_task_wait(desk: Desk, run_id: str, task_wait: timedelta) -> None:
    """Raise one alert while no worker polls the operator's workflow, and resolve it when one does."""
    with desk.db.write() as session:
        run, now = session.get(Run, run_id), utc_now()
        if run is None or _open_call(session, run) is None:
            return
        automation = session.get_one(Automation, run.automation_id)
        if task_wait <= MAX_TASK_WAIT:
            _resolve_unserved_alert(session, run, now)
        elif not automation.legacy and not alerts.find_open_alert(session, automation.id, UNSERVED_EVENT, run.id):
            task_queue = session.get_one(Bundle, run.bundle_key).manifest["temporal"]["task_queue"]
            body = (
                f"No worker has polled the Temporal task queue {task_queue!r} for {task_wait // timedelta(minutes=1)}"
                " minutes, so this run and all later ones wait. Start that worker, or stop the run."
            )
            notice = {"title": f"{automation.title} has no worker", "body": body, "key": run.id}
            tell(session, automation, UNSERVED_EVENT, notice, run.id, now)


def _resolve_unserved_alert(session: Session, run: Run, now: datetime) -> None:
    automation = session.get_one(Automation, run.automation_id)
    alerts.resolve_alerts(session, automation, [UNSERVED_EVENT], "A worker polls its task queue again.", now)


def settle(desk: Desk, ended: OutsideResult) -> None:
    result: Json = {"error": ended.error, "retryable": ended.retryable}
    if ended.error is None:
        try:
            output = load_json(ended.output or "null")
            cause = "It must return an object, such as {response, notify}."
        except ValueError as error:
            output, cause = None, f"What it returned cannot be stored: {error}."
        output = {"response": output} if isinstance(output, str) else output
        wrong = {"error": cause, "retryable": False}
        result = {"output": output} if isinstance(output, dict) else wrong
    with desk.db.write() as session:
        run, now = session.get(Run, ended.run_id), utc_now()
        step = _open_call(session, run)
        if run is not None and step is not None:
            for question in store.open_tree(session, run)[1:]:
                steps.cancel(session, question, now)
            steps.complete_below(session, run, step, result, now)
            if steps.in_occurrence(run):
                _resolve_unserved_alert(session, run, now)


def open_question(desk: Desk, question: PersonQuestion, temporal_run: str) -> str:
    """The id of a run below the asking one, whose whole flow is the question."""
    with desk.db.write() as session:
        run = session.get(Run, question.run_id)
        step = _open_call(session, run)
        if run is None or step is None:
            raise Refusal("invalid_state", "run_id is not that of a run whose Temporal workflow is in progress.")
        if asked := session.get(Run, str(uuid5(UUID(run.id), temporal_run))):
            return asked.id
        if store.open_tree(session, run)[1:]:
            raise Refusal("invalid_state", "This run already has an unanswered question. Ask one at a time.")
        values, now = {"prompt": question.prompt, "choices": question.choices}, utc_now()
        asked = waits.start_below(session, run, temporal_run, RunSubflow(ASK_FLOW, values, False), now)
        steps.note_wait(session, step, waits.on_run_below(asked), now)
        store.touch(session, run, now, due_at=run.due_at)
        return asked.id


def answer_to(desk: Desk, run_id: str) -> str | None:
    """None while the question is open."""
    with desk.db.read() as session:
        run = session.get(Run, run_id)
        if run and not (run.flow_id == ASK_FLOW and session.get_one(Bundle, run.bundle_key).source == SOURCE):
            raise Refusal("invalid_state", "run_id is not that of a question.")
    if run and not run.finished:
        return None
    if run is None or run.status != "completed":
        raise Refusal("invalid_state", "The question was cancelled.")
    return run.answer
