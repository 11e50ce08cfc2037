"""Finding an automation's row, and recording each change to it."""

from datetime import datetime
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, select

from nightdesk.accounts.tables import User
from nightdesk.automations import alerts
from nightdesk.automations.rules import State
from nightdesk.automations.tables import Automation, Occurrence, Revision
from nightdesk.db import errands
from nightdesk.db.database import announce
from nightdesk.errors import Refusal
from nightdesk.mail import cursors
from nightdesk.runs import ledger
from nightdesk.runs.tables import Run
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.source import EventSource

# By ledger event, the events of the alerts that it resolves.
_RESOLVED_BY = {"resumed": ["paused"], "archived": ["paused", "unconfirmed"]}
_FIRED = select(Occurrence.index).where(
    Occurrence.automation_id == bindparam("id"),
    Occurrence.index > bindparam("after"),
    Occurrence.fired_at == bindparam("at"),
)


def owned(session: Session, user: User, automation_id: str, *, legacy: bool = False) -> Automation:
    automation = session.get(Automation, automation_id)
    if automation is None or (automation.user_id, automation.legacy) != (user.id, legacy):
        raise Refusal("automation_not_found", "You have no automation with this id.")
    return automation


def state_of(automation: Automation) -> State:
    archived = automation.archived_at is not None
    return State(automation.revision, automation.paused, archived, automation.busy, automation.exhausted)


def last_occurrence(session: Session, automation: Automation) -> Occurrence:
    return session.get_one(Occurrence, (automation.id, automation.occurrence_count))


def has_fired(session: Session, automation: Automation, tick: datetime, after: int = 0) -> bool:
    """Whether an occurrence with an index above `after` was for this tick."""
    return session.connection().execute(_FIRED, {"id": automation.id, "after": after, "at": tick}).first() is not None


def current_revision(session: Session, automation: Automation) -> Revision:
    return session.get_one(Revision, (automation.id, automation.revision))


def arm(automation: Automation, after: datetime | None) -> None:
    """Point the automation at its trigger's first tick later than `after`, or at its next batch of events."""
    source = source_of(automation.trigger)
    if isinstance(source, EventSource):
        if automation.batch_at and after:  # a clock that was ahead may have dated the last batch
            automation.batch_at = min(automation.batch_at, after)
        spaced = automation.batch_at and automation.batch_at + source.spacing(automation.trigger["config"])
        automation.tick_at = max(filter(None, (after, spaced)), default=None) if automation.queued else None
        automation.exhausted = False
        return
    automation.tick_at = source.next_tick(automation.trigger["config"], after, automation.fired)
    automation.exhausted = source.kind == "time" and automation.tick_at is None


def wake_controller(session: Session, automation: Automation, now: datetime) -> None:
    """Have it take a turn once this transaction commits."""
    automation.wake_at = min(automation.wake_at or now, now)
    errands.after_commit(session, errands.CONTROLLER, automation.id)


def refresh_status(session: Session, automation: Automation) -> None:
    status = state_of(automation).status
    if status != automation.status:
        automation.status = status
        controller = session.get_one(Run, automation.id)
        controller.status = "completed" if status in ("completed", "archived") else "waiting"
        if automation.legacy and status == "archived":
            controller.status = "cancelled"
        controller.paused = status == "paused"


def record(session: Session, automation: Automation, event: str, key: object, now: datetime, **facts: Any) -> None:
    """Note in the automation's ledger what has just happened to it."""
    refresh_status(session, automation)
    if event in cursors.EVENTS:
        cursors.follow(session, automation, now)
    if event in _RESOLVED_BY:
        alerts.resolve_alerts(session, automation, _RESOLVED_BY[event], f"It was {event}.", now)
    automation.state_version += 1
    automation.updated_at = now
    payload = {
        "schema_version": 1,
        "automation_id": automation.id,
        "revision": automation.revision,
        "at": now.isoformat(),
        "state_version": automation.state_version,
        "delta": {"status": automation.status, "occurrence_count": automation.occurrence_count},
        **facts,
    }
    ledger.append(
        session,
        automation.id,
        node_id="controller",
        effect={
            "type": "emit_event",
            "payload": {"name": f"automation.{event}", "payload": payload},
            "result_key": None,
        },
        key=f"automation:{event}:{automation.id}:{key}",
        now=now,
    )
    announce(session, automation.user_id, "automation", automation.id)
