"""The commands that a run takes: cancel, pause, and resume, which also answers a wait. Each applies at once."""

from dataclasses import dataclass, field
from datetime import datetime

from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.automations import inbox, occurrences
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.runs import steps, store, waits
from nightdesk.runs.overdue import RunAddress, address_of
from nightdesk.runs.tables import Run
from nightdesk.values import Json

RUN_COMMANDS = ("cancel", "pause", "resume")
# The contract's other run commands: 409 when aimed at an automation, and unsupported on a run.
OTHER_COMMANDS = ("conclude", "update_schedule", "emit_event", "compact_memory", "inject_guidance")
FOR_LEGACY = {"cancel": "automation.archive", "pause": "automation.pause", "resume": "automation.resume"}


@dataclass
class Applied:
    receipt: inbox.Receipt
    wake_runs: list[RunAddress] = field(default_factory=list)
    wake_controller: str | None = None


def legacy_command(desk: Desk, user: User, run_id: str, type: str) -> str | None:
    """The automation command that `type` means when `run_id` is a legacy schedule. Refuses what no run takes."""
    with desk.db.read() as session:
        role = store.owned(session, user, run_id).role
    if role == "controller":
        raise Refusal("invalid_state", "This is an automation, which takes only the automation.* commands.", "type")
    if type not in RUN_COMMANDS:
        raise Refusal("unsupported_feature", f"A run takes {', '.join(RUN_COMMANDS)}.", "type")
    return FOR_LEGACY[type] if role == "legacy_schedule" else None


def apply(desk: Desk, user: User, run_id: str, command_id: str, type: str, payload: Json, now: datetime) -> Applied:
    inbox.check_payload_keys(type, payload, ("wait_key", "payload") if type == "resume" else ())
    command = inbox.new_command(user.id, command_id, run_id, type, payload, now)
    command.status, command.payload = "applied", {}
    with desk.db.write() as session:
        run = store.owned(session, user, run_id)
        if repeat := inbox.repeat_of(session, command):
            return Applied(repeat)
        tree = store.open_tree(session, run)
        if not tree and not (type == "cancel" and _awaits_retry(session, run)):
            raise Refusal("invalid_state", f"The run has ended: it is {run.status}.")
        if type == "cancel":
            steps.cancel(session, run, now)
        elif type == "resume" and (payload.get("payload") is not None or payload.get("wait_key") is not None):
            waits.answer(session, run, payload.get("wait_key"), payload.get("payload"), now)
            tree = [run]
        else:
            _set_paused(session, tree, type == "pause", now)
        receipt = inbox.enqueue(session, command)
        if type == "cancel" and run.role == "occurrence":
            return Applied(receipt, [address_of(below) for below in tree[1:]], run.automation_id)
        return Applied(receipt, [address_of(one) for one in tree])


def _awaits_retry(session: Session, run: Run) -> bool:
    return run.role == "occurrence" and occurrences.of_run(session, run)[1].status == "backoff"


def _set_paused(session: Session, tree: list[Run], paused: bool, now: datetime) -> None:
    if tree[0].paused == paused:
        hint = " To answer its wait, send payload.payload." if tree[0].asked_at else ""
        raise Refusal("invalid_state", "The run is already paused." if paused else f"The run is not paused.{hint}")
    for run in tree:
        run.paused = paused
        store.touch(session, run, now, due_at=now + store.LEASE)
