"""Reading, acknowledging and pruning the alerts that belong to no automation."""

from datetime import datetime
from typing import TypedDict

from sqlalchemy import delete, func, update
from sqlalchemy.orm import aliased
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations.alerts import get_user_scope
from nightdesk.automations.attention_views import AlertView, build_alert_view
from nightdesk.automations.tables import Attention
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal

CURSOR_PATTERN = r"^att1:(0|[1-9][0-9]{0,8})$"


class UnseenUserAlerts(TypedDict):
    """The oldest unseen alerts. `cursor` marks these, and no others, as seen."""

    unseen_count: int
    items: list[AlertView]
    cursor: str


def list_unseen(session: Session, user_id: str, limit: int) -> UnseenUserAlerts | None:
    unseen = Attention.automation_id == get_user_scope(user_id), col(Attention.seen).is_(False)
    rows = session.exec(select(Attention).where(*unseen).order_by(col(Attention.seq)).limit(limit)).all()
    if not rows:
        return None
    count = session.exec(select(func.count()).select_from(Attention).where(*unseen)).one()
    items = [build_alert_view(row) for row in rows]
    return {"unseen_count": count, "items": items, "cursor": items[-1]["cursor"]}


def mark_seen(desk: Desk, user: User, cursor: str) -> None:
    """`cursor` matches CURSOR_PATTERN."""
    scope, seq = get_user_scope(user.id), int(cursor.removeprefix("att1:"))
    with desk.db.write() as session:
        last_seq = session.exec(select(func.max(Attention.seq)).where(Attention.automation_id == scope)).one() or 0
        if seq > last_seq:
            raise Refusal("invalid_request", f"The latest alert is att1:{last_seq}.", "attention_cursor")
        covered = col(Attention.automation_id) == scope, col(Attention.seq) <= seq, col(Attention.seen).is_(False)
        session.exec(update(Attention).where(*covered).values(seen=True))
        announce(session, user.id, "alert", str(seq))


def delete_seen(session: Session, before: datetime) -> None:
    """Each user's newest alert stays, so that its `seq` is not used again."""
    other = aliased(Attention)
    last_seq = select(func.max(other.seq)).where(other.automation_id == Attention.automation_id).scalar_subquery()
    scopes = select(get_user_scope("") + col(User.id))
    expired = col(Attention.seen).is_(True), col(Attention.at) < before, col(Attention.seq) < last_seq
    session.exec(delete(Attention).where(col(Attention.automation_id).in_(scopes), *expired))
