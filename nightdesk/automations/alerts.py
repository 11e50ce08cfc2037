"""Storing and resolving alerts. The contract calls them attention items."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, func, update
from sqlmodel import Session, col, select

from nightdesk.automations.tables import Attention, Automation
from nightdesk.db.database import announce
from nightdesk.values import Json

# Each reports an occurrence that did not do its job, which stays true after the alert is resolved.
FAILURE_EVENTS = ("failed", "missed")


def get_user_scope(user_id: str) -> str:
    """The `automation_id` of alerts that belong to no automation."""
    return f"user:{user_id}"


def _get_kind(event: str) -> str:
    return "notify" if event == "notified" else "failure"


def add_alert(session: Session, automation: Automation, event: str, now: datetime, **columns: Any) -> Attention:
    automation.attention_count += 1
    automation.attention_at = now
    kind = _get_kind(event)
    if kind == "failure":
        automation.failure_seq = automation.attention_count
    update_urgency(automation)
    identity: Json = {"automation_id": automation.id, "seq": automation.attention_count, "user_id": automation.user_id}
    session.add(alert := Attention(kind=kind, event=event, at=now, **identity, **columns))
    announce(session, automation.user_id, "automation", automation.id)
    return alert


def add_user_alert(session: Session, user_id: str, event: str, now: datetime, **columns: Any) -> Attention:
    scope = get_user_scope(user_id)
    last_seq = session.exec(select(func.max(Attention.seq)).where(Attention.automation_id == scope)).one() or 0
    identity: Json = {"automation_id": scope, "seq": last_seq + 1, "user_id": user_id, "run_id": "", "index": 0}
    session.add(alert := Attention(kind=_get_kind(event), event=event, at=now, **identity, **columns))
    announce(session, user_id, "alert", str(alert.seq))
    return alert


def _match_open(automation_id: str, events: Collection[str], key: str | None) -> list[ColumnElement[bool]]:
    conditions = [col(Attention.automation_id) == automation_id, col(Attention.event).in_(events)]
    conditions.append(col(Attention.resolved_at).is_(None))
    return conditions if key is None else [*conditions, col(Attention.key) == key]


def find_open_alert(session: Session, automation_id: str, event: str, key: str | None = None) -> Attention | None:
    """The newest unresolved alert of this event."""
    query = select(Attention).where(*_match_open(automation_id, [event], key))
    return session.exec(query.order_by(col(Attention.seq).desc()).limit(1)).first()


def has_open_alert(session: Session, automation_id: str, event: str) -> bool:
    return find_open_alert(session, automation_id, event) is not None


def resolve_alerts(
    session: Session,
    automation: Automation,
    events: Collection[str],
    resolution: str,
    now: datetime,
    *,
    key: str | None = None,
) -> None:
    """Record that the cause of these events' alerts has ended. `resolution` is a sentence that says how."""
    statement = update(Attention).where(*_match_open(automation.id, events, key))
    if not session.exec(statement.values(resolved_at=now, resolution=resolution)).rowcount:
        return
    unseen = Attention.automation_id == automation.id, Attention.seq > automation.seen_count
    open_failure = Attention.kind == "failure", col(Attention.resolved_at).is_(None)
    automation.failure_seq = session.exec(select(func.max(Attention.seq)).where(*unseen, *open_failure)).one() or 0
    update_urgency(automation)
    announce(session, automation.user_id, "automation", automation.id)


def update_urgency(automation: Automation) -> None:
    seen = automation.seen_count
    automation.urgency = (automation.attention_count > seen) + (automation.failure_seq > seen)
