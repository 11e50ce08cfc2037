"""One turn of a controller: decide the waiting commands, admit a due tick, and say what to do next."""

import logging
from datetime import datetime, timedelta

from sqlalchemy.exc import OperationalError
from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.automations import admission, inbox, occurrences, rules, views
from nightdesk.automations.plan import BareCommand, OpenOccurrence, Plan, TurnInput
from nightdesk.automations.revisions import revise
from nightdesk.automations.state import arm, last_occurrence, record, state_of
from nightdesk.automations.tables import Automation, Command
from nightdesk.automations.telling import pause_for
from nightdesk.db.database import savepoint
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.monitoring import logs
from nightdesk.temporal_access import trusts_bare_requests
from nightdesk.values import LONGEST, Json, digest, parse_duration, utc_now

# A disabled user's ticks are held, and looked at again this often.
HELD = timedelta(minutes=1)
# All that can be asked through Temporal alone, which may have no sign-in.
BARE_TYPES = ("automation.pause", "automation.resume", "automation.run_now", "automation.stop_current")
log = logging.getLogger(__name__)


def take_turn(desk: Desk, turn: TurnInput) -> Plan:
    logs.working_on(turn.automation_id)
    with desk.db.write() as session:
        now = utc_now()
        automation = session.get(Automation, turn.automation_id)
        if automation is None:
            return Plan("unknown", end=True)
        if turn.bare_commands and trusts_bare_requests(desk.settings):
            for bare in turn.bare_commands:
                enqueue_bare_command(session, automation, bare, now)
        for command in inbox.pending(session, automation.id):
            _decide(desk, session, automation, command, now)
        if automation.busy:
            current = last_occurrence(session, automation)
            if (limit := occurrences.limit_of(current)) and limit <= now:
                occurrences.time_out(session, automation, current, now)
        tick = None if automation.busy else _next_tick(automation)
        if tick and tick <= now and session.get_one(User, automation.user_id).enabled:
            try:
                with savepoint(session):
                    admission.admit_tick(desk, session, automation, tick, now)
            except Refusal as refusal:  # its trigger comes from another package, which is gone or broken
                pause_for(session, automation, f"{refusal.message} Fix that or change the trigger", now)
        if automation.busy:
            automation.controller_run = turn.controller_run
        return _plan(session, automation, now)


def enqueue_bare_command(session: Session, automation: Automation, bare: BareCommand, now: datetime) -> None:
    command = inbox.new_command(automation.user_id, bare.command_id, automation.id, bare.type, {}, now)
    command.actor = "temporal"
    if bare.type in BARE_TYPES and not inbox.repeat_of(session, command):
        inbox.enqueue(session, command)


def plan_at_rest(session: Session, automation: Automation, now: datetime) -> Plan | None:
    """What a turn would say, if it would have nothing to decide, admit or watch."""
    tick = _next_tick(automation)
    with session.no_autoflush:  # or the automation's row would be written twice
        if automation.busy or (tick and tick <= now) or inbox.pending(session, automation.id):
            return None
    return _plan(session, automation, now)


def lane_of(user_id: str) -> str:
    """A user's id may be their mail address, which stays out of Temporal."""
    return digest(user_id)[:12]


def _next_tick(automation: Automation) -> datetime | None:
    return automation.tick_at if automation.status == "active" and not automation.unconfirmed else None


def _decide(desk: Desk, session: Session, automation: Automation, command: Command, now: datetime) -> None:
    try:
        state = state_of(automation)
        rules.check_revision(state, command.payload.get("expected_revision"))
        if refusal := rules.refusal_of(state, command.type):
            raise refusal
        with savepoint(session):
            _apply(desk, session, automation, command, now)
    except Refusal as refusal:
        command.error = refusal.detail()
    except OperationalError:
        raise
    except Exception:
        # One command that cannot be applied must not hold up every later command and tick.
        log.exception("Command %s of automation %s failed", command.seq, automation.id)
        command.error = Refusal("internal_error", "The command failed. The server's log has the cause.").detail()
    record_verdict(session, automation, command, now)


def record_verdict(session: Session, automation: Automation, command: Command, now: datetime) -> None:
    """It is rejected if it has an error, and else applied."""
    command.status = "rejected" if command.error else "applied"
    command.payload = {}
    automation.applied_seq = command.seq
    facts: Json = {"error": command.error} if command.error else {}
    record(
        session,
        automation,
        "command_result",
        command.command_id,
        now,
        command_id=command.command_id,
        type=command.type,
        actor=command.actor,
        command_digest=command.digest,
        status=command.status,
        **facts,
    )


def _apply(desk: Desk, session: Session, automation: Automation, command: Command, now: datetime) -> None:
    def note(event: str, **facts: object) -> None:
        record(session, automation, event, command.command_id, now, command_id=command.command_id, **facts)

    current = last_occurrence(session, automation) if automation.busy else None
    match command.type:
        case "automation.revise":
            definition = revise(session, automation, command.payload["changes"], now)
            shown = views.definition_view(desk, automation, definition)
            note("revised", previous_revision=automation.revision - 1, definition=shown)
        case "automation.pause":
            automation.paused = True
            note("paused")
            if current and current.status == "backoff" and not occurrences.may_retry(automation, current):
                occurrences.cancel(session, automation, current, now)
        case "automation.resume":
            # A clock that was set back must not bring a tick round again.
            if automation.tick_at is not None and automation.tick_at <= now:
                arm(automation, now)
            automation.paused, automation.failure_streak = False, 0
            note("resumed", next_fire_at=automation.tick_at and automation.tick_at.isoformat())
        case "automation.run_now":
            admission.admit_manual(desk, session, automation, command.command_id, now)
        case "automation.stop_current" if current:
            occurrences.cancel(session, automation, current, now)
        case "automation.archive" if automation.archived_at is None:
            automation.archived_at = now
            note("archived")
            if current and (automation.legacy or current.status in ("waiting", "backoff")):
                occurrences.cancel(session, automation, current, now)
        case "automation.unarchive":
            automation.archived_at, automation.paused = None, True
            note("unarchived", status=state_of(automation).status)


def _plan(session: Session, automation: Automation, now: datetime) -> Plan:
    plan = Plan(automation.status, automation.applied_seq, cancelled=automation.cancelled)
    if automation.busy:
        current = last_occurrence(session, automation)
        backoff = current.retry["backoff"]
        longest = parse_duration(backoff["max"]).total_seconds()
        initial = min(parse_duration(backoff["initial"]).total_seconds(), longest)
        if not current.handed_over:
            plan.occurrence = OpenOccurrence(
                current.index, current.first_run_id, current.retry["max_attempts"], initial, backoff["factor"], longest
            )
        if limit := occurrences.limit_of(current):
            plan.next_wake, plan.sleep_seconds = limit.isoformat(), min(limit - now, LONGEST).total_seconds()
        automation.wake_at = min(filter(None, (current.retry_at, limit)), default=None)
        return plan
    automation.wake_at = _next_tick(automation)
    if automation.wake_at is not None:
        automation.wake_at = automation.wake_at if automation.wake_at > now else now + HELD
        plan.next_wake, plan.lane = automation.wake_at.isoformat(), lane_of(automation.user_id)
        plan.sleep_seconds = min(automation.wake_at - now, LONGEST).total_seconds()
    plan.end = automation.status in ("completed", "archived")
    return plan
