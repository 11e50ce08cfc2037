"""A conversation about an occurrence. Nothing in it reaches the automation."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, TypedDict
from uuid import UUID, uuid5

from pydantic import Field
from sqlmodel import Session, col, func, select

from nightdesk.accounts.tables import User
from nightdesk.automations.attention import wait_of
from nightdesk.automations.definition import history_tokens
from nightdesk.automations.state import owned
from nightdesk.automations.tables import Automation, Occurrence
from nightdesk.automations.views import Wait
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.flows import bundles
from nightdesk.flows.tables import Bundle
from nightdesk.runs import chats, history, store
from nightdesk.runs.input_text import format_inputs, format_turn_without_prompt
from nightdesk.runs.inputs import check_can_run
from nightdesk.runs.queries import turns_of
from nightdesk.runs.tables import USER_TURN, Run, RunInput, Turn
from nightdesk.values import Json, Strict, digest

Text = Annotated[str, Field(pattern=r"\S")]


class DiscussRequest(Strict):
    request_id: Text = Field(max_length=200, description="Your idempotency key, within this automation.")
    occurrence_index: int = Field(ge=-(2**31), lt=2**31)
    prompt: Text
    use_agent: bool = Field(False, description="Let the default agent answer, in place of the occurrence's workflow.")


class Discussion(TypedDict):
    session_id: str
    run_id: str
    session_kind: str
    workspace_root: str
    mounted_workspace: str


@dataclass(frozen=True)
class Conversation:
    automation: Automation
    first: Run
    # The latest turns, oldest first, each with what was asked.
    turns: list[tuple[Run, str]]
    earlier: int
    waits: list[Wait]


def of_occurrences(desk: Desk, user: User, automation_id: str, indexes: list[int]) -> dict[int, list[tuple[str, str]]]:
    """Each occurrence's discussions: the id of the first run, and the start of its question."""
    openings = (
        select(Run.occurrence_index, Run.id, func.substr(RunInput.prompt, 1, 200), Run.user_id)
        .join(RunInput, col(RunInput.run_id) == Run.id)
        .where(Run.automation_id == automation_id, col(Run.occurrence_index).in_(indexes))
        .where(Run.session_id == chats.DISCUSSION + col(Run.id))
    )
    found = defaultdict(list)
    with desk.db.read() as session:
        for index, run_id, question, owner in session.exec(openings):
            if owner == user.id:
                found[index or 0].append((run_id, question))
    return found


def conversation(desk: Desk, user: User, first_run_id: str, before: datetime | None, limit: int) -> Conversation:
    with desk.db.read() as session:
        first = _first_run(session, user, first_run_id)
        runs, earlier = turns_of(session, user, first.session_id, before, limit)
        turns = [(run, session.get_one(RunInput, run.id).prompt or "") for run in reversed(runs)]
        waits = [wait_of(one) for run in runs for one in store.open_tree(session, run) if one.asked_at]
        return Conversation(session.get_one(Automation, first.automation_id), first, turns, earlier, waits)


def follow_up(desk: Desk, user: User, first_run_id: str, prompt: str) -> chats.StartRequest:
    """The request for a later turn, on the workflow and with the input of the first."""
    with desk.db.read() as session:
        first = _first_run(session, user, first_run_id)
        given, bundle = session.get_one(RunInput, first.id), session.get_one(Bundle, first.bundle_key)
    input_data = given.data | {"prompt": prompt, "_runtime": given.runtime}
    return chats.StartRequest(
        bundle_id=bundle.ref, flow_id=first.flow_id, input_data=input_data, session_id=first.session_id
    )


def answers_questions(desk: Desk, user: User, automation_id: str, index: int) -> bool:
    """Whether the occurrence ran an agent. Any other workflow would only do its job again."""
    with desk.db.read() as session:
        occurrence = session.get(Occurrence, (owned(session, user, automation_id).id, index))
        if occurrence is None:
            return False
        run = session.get_one(Run, occurrence.run_id)
        entries = session.get_one(Bundle, run.bundle_key).manifest["entrypoints"]
    return any(one["flow_id"] == run.flow_id and bundles.AGENT_INTERFACE in one["interfaces"] for one in entries)


def _first_run(session: Session, user: User, run_id: str) -> Run:
    run = store.owned(session, user, run_id)
    if run.session_id != chats.DISCUSSION + run.id:
        raise Refusal("not_found", "You have no discussion with this id.")
    return run


def discuss(
    desk: Desk, user: User, automation_id: str, request: DiscussRequest, now: datetime
) -> tuple[Run, Discussion]:
    with desk.db.write() as session:
        automation = owned(session, user, automation_id)
        run_id = str(uuid5(UUID(automation.id), f"discuss:{request.request_id}"))
        asked = digest(request.model_dump())
        if run := session.get(Run, run_id):
            if (session.get_one(RunInput, run_id).history or {}).get("request") != asked:
                raise Refusal("identity_conflict", "This request_id was used for a different request.", "request_id")
        else:
            run, given = _open(desk, session, user, automation, run_id, request, now)
            given.history = (given.history or {}) | {"request": asked}
            store.add_run(session, run, given)
    return run, {
        "session_id": run.session_id,
        "run_id": run.id,
        "session_kind": "discussion",
        "workspace_root": str(desk.workspace(run.folder)),
        "mounted_workspace": str(desk.workspace(automation.folder)),
    }


def _open(
    desk: Desk,
    session: Session,
    user: User,
    automation: Automation,
    run_id: str,
    request: DiscussRequest,
    now: datetime,
) -> tuple[Run, RunInput]:
    occurrence = session.get(Occurrence, (automation.id, request.occurrence_index))
    if occurrence is None:
        message = f"The automation has no occurrence {request.occurrence_index}."
        raise Refusal("occurrence_not_found", message, "occurrence_index")
    about, frozen = session.get_one(Run, occurrence.run_id), session.get_one(RunInput, occurrence.run_id)
    input_data = {"prompt": request.prompt, "workspace": frozen.folders.get("choice"), "_runtime": frozen.runtime}
    if request.use_agent:
        entrypoint = bundles.find_entrypoint(session, user, None, "@default", bundles.AGENT_INTERFACE)
        check_can_run(session, desk.settings, entrypoint, input_data, "use_agent")
    else:
        entrypoint = bundles.Entrypoint(session.get_one(Bundle, about.bundle_key), str(about.flow_id))
        input_data = frozen.data | input_data
    run = chats.new_chat(user, entrypoint, run_id, chats.DISCUSSION + run_id, now)
    budget = history_tokens(automation.context)
    _copy_turns(session, run, occurrence, budget)
    mounted = desk.workspace(automation.folder)
    mounted.mkdir(parents=True, exist_ok=True)
    preface = (
        f'[Automation "{automation.title}": this conversation is about occurrence {occurrence.index}. '
        f"Its files are in {mounted}, read-only. Your own folder is {desk.workspace(run.folder)}.]"
    )
    if frozen.prompt is not None and (inputs := format_inputs(frozen)):  # without a prompt, the turn itself has them
        preface += f"\n[The other inputs of occurrence {occurrence.index}.]\n{inputs}"
    opening = {"max_tokens": budget, "preface": preface}
    return run, chats.join_discussion(desk, session, run, about, input_data, automation.folder, opening)


def _copy_turns(session: Session, run: Run, last: Occurrence, budget: int) -> None:
    """Begin the discussion's session with the finished occurrences up to `last`, as far back as the budget goes."""
    newest_first = (
        select(Occurrence, USER_TURN, Run.answer)
        .join(Run, col(Run.id) == Occurrence.run_id)
        .join(RunInput, col(RunInput.run_id) == Occurrence.run_id)
        .where(Occurrence.automation_id == last.automation_id, Occurrence.index <= last.index)
        .where(col(Occurrence.finished_at).is_not(None))
        .order_by(col(Occurrence.index).desc())
    )
    turns: list[Turn] = []
    spent = 0
    rows = session.exec(newest_first.execution_options(yield_per=20))
    for occurrence, user_turn, answer in rows:
        remark = _remark(occurrence, answer)
        user_text = user_turn or format_turn_without_prompt(session.get_one(RunInput, occurrence.run_id))
        tokens = history.estimate(user_text, remark or answer)
        if turns and spent + tokens > budget:
            break
        spent += tokens
        number = turns[-1].number - 1 if turns else occurrence.index  # with no gap where retention left one
        place: Json = {"user_id": run.user_id, "session_id": run.session_id, "number": number}
        turns.append(Turn(**place, run_id=occurrence.run_id, tokens=tokens, tokens_before=-spent, remark=remark))
    rows.close()
    for turn in turns:
        turn.tokens_before += spent
    session.add_all(turns)


def _remark(occurrence: Occurrence, answer: str) -> str | None:
    if occurrence.failure is not None:
        return f"[This occurrence failed: {occurrence.failure}]"
    if occurrence.status == "cancelled":
        return "[This occurrence was cancelled.]"
    return None if answer.strip() else "[This occurrence completed with no answer.]"
