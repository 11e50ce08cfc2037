"""What an owner does with the access that agents have. The caller makes any check with their own passkey."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import and_
from sqlmodel import Session, col, select

from nightdesk.automations.suspension import after_loss
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.passkeys import grants, revocation
from nightdesk.passkeys.owner_lists import PAGE, Paged, credential_of, grant_of, paged
from nightdesk.passkeys.tables import Bearer, Grant

MOST_OFFERED = 200


def status_of(grant: Grant, now: datetime) -> str:
    return "revoked" if grant.revoked_at else "ended" if grant.ends_at <= now else "active"


def listed(session: Session, user_id: str, now: datetime, ended: bool, skip: int, size: int = PAGE) -> Paged[Grant]:
    live = and_(col(Grant.revoked_at).is_(None), col(Grant.ends_at) > now)
    query = select(Grant).where(Grant.user_id == user_id, ~live if ended else live)
    query = query.order_by(col(Grant.created_at).desc(), col(Grant.id))
    return paged(session.exec(query.offset(skip).limit(size + 1)).all(), size)


def can_be_widened(grant: Grant, now: datetime) -> bool:
    """An automation's passkeys are part of the definition that its owner agreed to."""
    return status_of(grant, now) == "active" and grant.kind != "automation"


def offered(session: Session, user_id: str, now: datetime) -> list[Grant]:
    return [one for one in listed(session, user_id, now, False, 0, MOST_OFFERED).rows if can_be_widened(one, now)]


def bearers(session: Session, of: Sequence[Grant], now: datetime) -> dict[str, list[Bearer]]:
    """By grant, those that still work. The newest comes first."""
    found: dict[str, list[Bearer]] = {one.id: [] for one in of}
    query = select(Bearer).where(col(Bearer.grant_id).in_(list(found)), Bearer.expires_at > now)
    for bearer in session.exec(query.order_by(col(Bearer.created_at).desc())):
        found[bearer.grant_id].append(bearer)
    return found


def cover(desk: Desk, user_id: str, grant_id: str, credential_ids: list[str], now: datetime) -> None:
    if not credential_ids:
        raise Refusal("invalid_request", "Tick at least one passkey.", "credential_ids")
    with desk.db.write() as session:
        grant = grant_of(session, user_id, grant_id)
        if not can_be_widened(grant, now):
            raise Refusal("invalid_state", f"{grant.name} has ended, or is an automation's. It takes no more passkeys.")
        grants.add_coverage(session, user_id, grant, credential_ids, now)


def uncover(desk: Desk, user_id: str, grant_id: str, credential_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        grant, credential = grant_of(session, user_id, grant_id), credential_of(session, user_id, credential_id)
        if revocation.remove_coverage(session, grant, credential, now):
            after_loss(session, user_id, [grant.id], f"Its passkey for {credential.rp_id} was taken away.", now)


def revoke(desk: Desk, user_id: str, grant_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        revocation.revoke_grant(session, grant_of(session, user_id, grant_id), now)
