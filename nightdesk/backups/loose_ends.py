"""Ending what was under way in a backup. Its server went on, so any of that may have happened already."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, delete, or_, update
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import Challenge, SignIn
from nightdesk.automations import inbox, occurrences
from nightdesk.automations.state import arm, last_occurrence, refresh_status
from nightdesk.automations.tables import Arrival, Automation, Command
from nightdesk.automations.telling import tell
from nightdesk.automations.turn import record_verdict
from nightdesk.db.rows import Transaction
from nightdesk.db.tables import WorkerSeen
from nightdesk.errors import Refusal
from nightdesk.local_times import stated
from nightdesk.mail.tables import Cursor
from nightdesk.notifications.origins import record_delivery_state
from nightdesk.notifications.tables import Channel, Delivery
from nightdesk.oauth.tables import OAuthCode
from nightdesk.passkeys import approvals, audit, windows
from nightdesk.passkeys.tables import Approval, Credential, Ticket
from nightdesk.runs import steps
from nightdesk.runs.tables import FINISHED, Run
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.source import EventSource

BATCH = 200
# Each is good once or for a short while, and may have been used or ended.
SHORT_LIVED = (Ticket, Challenge, SignIn, OAuthCode, WorkerSeen)


def end_loose_ends(connection: Connection, now: datetime) -> None:
    def each(table: Any, wanted: Any, end: Callable[[Session, Any, datetime], None]) -> None:
        """A session for each batch, because one keeps every row that it has seen."""
        after: str | None = ""
        while after is not None:
            with Transaction(connection) as session:
                rows = session.exec(select(table).where(wanted, table.id > after).order_by(table.id).limit(BATCH)).all()
                for row in rows:
                    end(session, row, now)
                session.flush()
                after = rows[-1].id if rows else None

    each(Approval, col(Approval.status).in_(approvals.OPEN), _end_approval)
    each(Credential, col(Credential.window_until) > now, _end_window)
    commanded = select(Command.target_id).where(Command.status == "pending")
    stirring = col(Automation.busy), col(Automation.tick_at) <= now, col(Automation.queued) > 0
    named = col(Automation.id).in_(commanded), col(Automation.id).in_(select(Cursor.automation_id))
    each(Automation, or_(*stirring, *named), _end_automation)
    # An automation has a row among the runs too, which stays open.
    is_open = col(Run.status).not_in(FINISHED) & col(Run.id).not_in(select(Automation.id))
    each(Run, is_open & (col(Run.depth) == 0), steps.cancel)
    each(Delivery, col(Delivery.status) == "pending", _cancel_delivery)
    for table in SHORT_LIVED:
        connection.execute(delete(table))


def _cancel_delivery(session: Session, delivery: Delivery, _now: datetime) -> None:
    delivery.status, delivery.next_at, delivery.body = "cancelled", None, ""
    record_delivery_state(session, session.get_one(Channel, delivery.channel_id), delivery)


def _end_window(session: Session, credential: Credential, now: datetime) -> None:
    windows.end_window(session, credential, now, audit.Administrator(credential.user_id))


def _end_approval(session: Session, approval: Approval, now: datetime) -> None:
    approvals.close(session, approval, "cancelled", now)


def _end_automation(session: Session, automation: Automation, now: datetime) -> None:
    ends = _cancel_occurrence, _reject_runs, _drop_events, _skip_mail, _skip_ticks
    ended = [said for end in ends if (said := end(session, automation, now))]
    refresh_status(session, automation)
    if not inbox.pending(session, automation.id):
        automation.wake_at = automation.tick_at if automation.status == "active" else None
    if ended and not automation.legacy:
        body = " ".join([*ended, "The server that was backed up may have done that work. If not, run it now."])
        notice = {"title": f"{automation.title} was restored from a backup", "body": body}
        tell(session, automation, "notified", notice, automation.id, now, send=False)


def _cancel_occurrence(session: Session, automation: Automation, now: datetime) -> str | None:
    if not automation.busy:
        return None
    occurrences.cancel(session, automation, last_occurrence(session, automation), now)
    return f"Occurrence {automation.occurrence_count} was under way, and is cancelled."


def _reject_runs(session: Session, automation: Automation, now: datetime) -> str | None:
    """Any other command only sets the automation's state, and is still applied."""
    runs = [command for command in inbox.pending(session, automation.id) if command.type == "automation.run_now"]
    for command in runs:
        command.error = Refusal("invalid_state", "It was waiting in a backup, and may have run already.").detail()
        record_verdict(session, automation, command, now)
    return "A request to run it was waiting, and is rejected." if runs else None


def _drop_events(session: Session, automation: Automation, now: datetime) -> str | None:
    """Their keys stay, to recognise a repeat."""
    if not (count := automation.queued):
        return None
    session.exec(update(Arrival).where(col(Arrival.automation_id) == automation.id).values(payload=None))
    automation.queued, automation.tick_at = 0, None
    return f"Events that waited for a run are dropped: {count}."


def _skip_mail(session: Session, automation: Automation, now: datetime) -> str | None:
    if (cursor := session.get(Cursor, automation.id)) is None:
        return None
    cursor.since, cursor.dated_to = max(cursor.since, now), None
    return "Mail that arrived before the restore starts no run." if automation.status == "active" else None


def _skip_ticks(session: Session, automation: Automation, now: datetime) -> str | None:
    """A paused automation skips its own when it is resumed."""
    if automation.status != "active" or (first := automation.tick_at) is None or first > now:
        return None
    try:
        source = source_of(automation.trigger)
        if not isinstance(source, EventSource):
            # They count towards the trigger's limit, as they did if they ran.
            automation.fired += source.due(automation.trigger["config"], first, now, automation.fired).passed_over + 1
        arm(automation, now)
    except Refusal as refusal:  # its trigger comes from another package, which is gone or broken
        automation.paused = True
        return f"It is paused. {refusal.message}"
    return f"Its ticks from {stated(first)} up to the restore are skipped."
