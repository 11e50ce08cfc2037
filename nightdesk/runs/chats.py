"""Starting a run by hand: a turn of a chat, or a later turn of a discussion."""

from datetime import datetime
from typing import Annotated, TypedDict
from uuid import uuid4

from pydantic import BaseModel, Field, StringConstraints
from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.flows import bundles
from nightdesk.runs import history, store
from nightdesk.runs.built_in_inputs import CHAT_INPUTS, check_built_in_inputs
from nightdesk.runs.inputs import check_can_run, check_required, clean_input, missing_inputs
from nightdesk.runs.tables import Run, RunInput
from nightdesk.tools import consent
from nightdesk.values import Json, digest

DISCUSSION = "discussion-session:"


class StartRequest(BaseModel):
    bundle_id: str | None = Field(None, description="`id` or `id@version`. Left out with @default.")
    bundle_version: str | None = None
    flow_id: str | None = Field(None, description="The bundle's default entrypoint when left out.")
    interface: str | None = Field(None, description="With flow_id @default.")
    input_data: Json | None = None
    session_id: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] | None = None


class ResolvedWorkflow(TypedDict):
    workflow_id: str
    bundle_id: str
    bundle_version: str
    flow_id: str
    name: str


def resolve(session: Session, user: User, request: StartRequest) -> bundles.Entrypoint:
    if request.flow_id == "@default":
        if request.bundle_id or not request.interface:
            raise Refusal("bad_request", "flow_id @default takes an interface, and no bundle_id.")
        return bundles.find_entrypoint(session, user, None, "@default", request.interface)
    bundle_id, _, version = (request.bundle_id or "").partition("@")
    if not bundle_id:
        raise Refusal("bad_request", "Name a bundle_id, or send flow_id @default with an interface.")
    if version and request.bundle_version not in (None, version):
        raise Refusal("bad_request", "bundle_id and bundle_version name different versions.")
    ref = f"{bundle_id}@{version or request.bundle_version or ''}".removesuffix("@")
    flow_id = request.flow_id or bundles.default_entrypoint(bundles.find_bundle(session, user, ref))
    return bundles.find_entrypoint(session, user, ref, flow_id, None)


def resolved(entrypoint: bundles.Entrypoint) -> ResolvedWorkflow:
    bundle = entrypoint.bundle
    listed = next(one for one in bundle.manifest["entrypoints"] if one["flow_id"] == entrypoint.flow_id)
    return {
        "workflow_id": entrypoint.workflow_id,
        "bundle_id": bundle.bundle_id,
        "bundle_version": bundle.version,
        "flow_id": entrypoint.flow_id,
        "name": listed.get("name") or entrypoint.flow_id,
    }


def check_session(session: Session, user: User, session_id: str) -> None:
    """An automation's sessions are written by its occurrences alone."""
    namesake = session.get(Run, session_id)
    own = namesake is not None and namesake.user_id == user.id and namesake.session_kind == "occurrence"
    if own or session_id.startswith("automation:"):
        raise Refusal("invalid_state", "This session is an automation's. Discuss one of its occurrences.", "session_id")


def new_chat(user: User, entrypoint: bundles.Entrypoint, run_id: str, session_id: str, now: datetime) -> Run:
    entrypoint.bundle.in_use = True
    return Run(
        id=run_id,
        user_id=user.id,
        workflow_id=entrypoint.workflow_id,
        bundle_key=entrypoint.bundle.key,
        flow_id=entrypoint.flow_id,
        session_id=session_id,
        session_kind="chat",
        folder=f"session-chat-{digest([user.id, session_id])[:32]}",
        created_at=now,
        updated_at=now,
    )


def start_chat(desk: Desk, user: User, request: StartRequest, now: datetime) -> tuple[Run, ResolvedWorkflow]:
    run_id = str(uuid4())
    with desk.db.write() as session:
        entrypoint = resolve(session, user, request)
        run = new_chat(user, entrypoint, run_id, request.session_id or run_id, now)
        check_session(session, user, run.session_id)
        input_data = clean_input(desk.settings, request.input_data or {}, "input_data")
        if isinstance(use_context := (request.input_data or {}).get("use_context"), bool):
            input_data["use_context"] = use_context  # the client's to say, where it sends the history itself
        # A discussion repeats its occurrence's stored input, and adds a prompt.
        if not run.session_id.startswith(DISCUSSION):
            chat_inputs = {name: input_data.get(name) for name in CHAT_INPUTS}
            check_built_in_inputs(session, entrypoint, input_data, "input_data", exempt=chat_inputs)
        check_can_run(session, desk.settings, entrypoint, input_data, "input_data")
        context = input_data.get("context")
        has_messages = isinstance(context, dict) and bool(context.get("messages"))
        if run.session_id.startswith(DISCUSSION):
            given = _continue_discussion(desk, session, run, entrypoint, input_data, has_messages)
        else:
            check_required(session, entrypoint, input_data, "input_data")
            given = store.new_input(session, desk.settings, run, input_data, consent.for_chats(desk.settings))
            if input_data.get("use_session_history") is True and not has_messages:
                given.history = history.window(session, run, history.DEFAULT_TOKENS)
        store.add_run(session, run, given)
        return run, resolved(entrypoint)


def _continue_discussion(
    desk: Desk, session: Session, run: Run, entrypoint: bundles.Entrypoint, input_data: Json, has_messages: bool
) -> RunInput:
    """A client may send only the next question, so a required input that it leaves out is the first turn's."""
    first = session.get(Run, run.session_id.removeprefix(DISCUSSION))
    if first is None or (first.user_id, first.session_id) != (run.user_id, run.session_id):
        raise Refusal("session_attribution_failed", "You have no discussion with this session_id.", "session_id")
    if has_messages:
        raise Refusal("bad_request", "The server keeps a discussion's history. Leave context.messages out.")
    was = session.get_one(RunInput, first.id)
    assert was.history is not None
    input_data = input_data | {name: was.data.get(name) for name in missing_inputs(session, entrypoint, input_data)}
    check_required(session, entrypoint, input_data, "input_data")
    return join_discussion(
        desk,
        session,
        run,
        first,
        input_data | {"workspace": was.folders.get("choice")},
        was.folders["mounted"],
        was.history,
    )


def join_discussion(
    desk: Desk, session: Session, run: Run, about: Run, input_data: Json, mounted: str, opening: Json
) -> RunInput:
    """Make `run` a turn of the discussion of `about`'s occurrence. `opening` has the preface and the budget."""
    run.session_kind = run.role = "discussion"
    run.automation_id, run.occurrence_index = about.automation_id, about.occurrence_index
    given = store.new_input(session, desk.settings, run, input_data, consent.for_chats(desk.settings))
    given.folders = given.folders | {"mounted": mounted}
    given.history = history.window(session, run, opening["max_tokens"]) | {"preface": opening["preface"]}
    return given
