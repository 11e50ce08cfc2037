"""Taking a command in. The controller decides it later."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import arrivals, rules
from nightdesk.automations.revisions import REVISABLE, clean_changes
from nightdesk.automations.state import owned, state_of
from nightdesk.automations.tables import Automation, Command
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.values import Json, digest

# The contract ignores unknown payload keys. These would change what a command does, so they are refused instead.
PARAMETER_KEYS = (
    *(*REVISABLE, "changes", "input_data", "input", "inputs", "prompt"),
    *("at", "until", "for", "delay", "duration", "seconds", "start_at", "resume_at", "force", "occurrence_index"),
)
ANNOTATION_KEYS = ("reason", "note")


class Receipt(TypedDict):
    command_id: str
    accepted: bool
    duplicate: bool
    seq: int


@dataclass(frozen=True)
class Verdict:
    """Why a command was rejected, if it was, and the trigger source that the automation has after it."""

    error: Mapping[str, str] | None
    source_id: str


def receipt_of(command: Command, *, duplicate: bool) -> Receipt:
    return {"command_id": command.command_id, "accepted": not duplicate, "duplicate": duplicate, "seq": command.seq}


def new_command(user_id: str, command_id: str, target_id: str, type: str, payload: Json, now: datetime) -> Command:
    return Command(
        user_id=user_id,
        command_id=command_id,
        target_id=target_id,
        type=type,
        actor=user_id,
        digest=digest([target_id, type, payload]),
        payload=payload,
        created_at=now,
    )


def repeat_of(session: Session, command: Command) -> Receipt | None:
    """The first receipt, when this very command has been sent before."""
    known = session.get(Command, (command.user_id, command.command_id))
    if known is not None and known.digest != command.digest:
        raise Refusal("identity_conflict", "This command_id was used for a different command.", "command_id")
    return None if known is None else receipt_of(known, duplicate=True)


def enqueue(session: Session, command: Command) -> Receipt:
    user = session.get_one(User, command.user_id)
    user.command_seq += 1
    command.seq = user.command_seq
    session.add(command)
    return receipt_of(command, duplicate=False)


_PENDING = (
    select(Command).where(Command.target_id == bindparam("id"), Command.status == "pending").order_by(col(Command.seq))
)


def pending(session: Session, automation_id: str) -> list[Command]:
    return list(session.exec(_PENDING, params={"id": automation_id}))


def submit(
    desk: Desk,
    user: User,
    automation_id: str,
    command_id: str,
    type: str,
    payload: Json,
    now: datetime,
    *,
    check: bool,
    legacy: bool,
) -> Receipt:
    """Write a command to the inbox. With `check`, what the state already rules out is refused instead."""
    payload = _clean_payload(type, payload)
    command = new_command(user.id, command_id, automation_id, type, payload, now)
    with desk.db.write() as session:
        automation = owned(session, user, automation_id, legacy=legacy)
        if repeat := repeat_of(session, command):
            return repeat
        state = expected_state(session, automation)
        if check:
            rules.check_revision(state, payload.get("expected_revision"))
        if "changes" in payload:
            changes = clean_changes(desk, session, user, automation, payload["changes"], now)
            command.payload = payload | {"changes": changes}
        if check and (refusal := rules.refusal_of(state, type)):
            raise refusal
        if check and type == "automation.run_now" and not pending(session, automation.id):
            arrivals.check_can_run_now(desk, automation)
        automation.wake_at = min(automation.wake_at or now, now)
        return enqueue(session, command)


def check_payload_keys(command_type: str, payload: Json, known_keys: tuple[str, ...]) -> None:
    """Raise Refusal for a key that asks for behaviour which the command lacks. For run_now, any other key does."""
    for key, value in payload.items():
        is_parameter = key in PARAMETER_KEYS or (command_type == "automation.run_now" and key not in ANNOTATION_KEYS)
        if is_parameter and key not in known_keys and value not in (None, {}):
            message = (
                f"{command_type} has no payload key {key[:100]!r}. Its keys are: {', '.join(known_keys) or 'none'}."
            )
            if command_type == "automation.run_now":
                message += " It runs the stored definition: send automation.revise to change that."
            raise Refusal("unsupported_feature", message, f"payload.{key}")


def _clean_payload(command_type: str, payload: Json) -> Json:
    """Any command may name the revision that it expects."""
    known_keys = ("changes", "expected_revision") if command_type == "automation.revise" else ("expected_revision",)
    check_payload_keys(command_type, payload, known_keys)
    changes, expected = payload.get("changes"), payload.get("expected_revision")
    if expected is not None and type(expected) is not int:
        raise Refusal("invalid_request", "expected_revision must be a whole number.", "expected_revision")
    if command_type != "automation.revise":
        return {} if expected is None else {"expected_revision": expected}
    if not isinstance(changes, dict) or not changes:
        raise Refusal("invalid_request", "changes must be an object with at least one key.", "changes")
    return {"changes": changes, "expected_revision": expected}


def expected_state(session: Session, automation: Automation) -> rules.State:
    """Commands still in the inbox count, so that a queued pause can be followed by a resume."""
    state = state_of(automation)
    for waiting in pending(session, automation.id):
        state = rules.after(state, waiting.type, waiting.payload.get("expected_revision"))
    return state


_DECIDED = select(Command.error, Automation.trigger).where(
    Command.user_id == bindparam("user"),
    Command.command_id == bindparam("id"),
    Command.status != "pending",
    Automation.id == Command.target_id,
)


def verdict(desk: Desk, user: User, command_id: str) -> Verdict | None:
    """None until the command has been applied or rejected."""
    with desk.db.read() as session:
        found = session.exec(_DECIDED, params={"user": user.id, "id": command_id}).first()
    return None if found is None else Verdict(found[0], found[1]["source_id"])
