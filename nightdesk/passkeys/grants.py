"""Grants, their bearers, and the one test of what a grant covers."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, and_, bindparam, delete, exists
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import SelectOfScalar

from nightdesk.accounts.tables import User
from nightdesk.accounts.users import hashed
from nightdesk.db import errands
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.passkeys import audit
from nightdesk.passkeys.tables import Bearer, Coverage, Credential, Grant
from nightdesk.passkeys.wire import Id, Name
from nightdesk.values import Json

Scope = Literal["connectors:read", "signin", "approvals:read", "audit:read", "enrol", "credentials:write"]
SCOPES: dict[Scope, str] = {
    "connectors:read": "See its connectors and automations, write notes, and propose automations",
    "signin": "Ask for signatures, and carry out runs",
    "approvals:read": "See the approvals that it raised",
    "audit:read": "Read its own audit rows",
    "enrol": "Add passkeys and subjects",
    "credentials:write": "Revoke the passkeys and subjects that it manages",
}
USUAL_SCOPES: list[Scope] = ["connectors:read", "signin", "approvals:read", "audit:read"]
LONGEST_WINDOW_DAYS = 30
MAX_LIFETIME_DAYS = 3650
PREFIXES = {"key": "apk_key_", "oauth": "apk_oat_", "automation": "apk_auto_"}


class NewGrant(BaseModel):
    """What the owner chooses. The defaults are those of the form."""

    name: Name = Field(max_length=80)
    scopes: list[Scope] = USUAL_SCOPES
    credential_ids: list[Id] = Field([], max_length=10_000)
    cover_enrolled: bool = True
    # By default 30 for an API key that may enrol, and 0 for any other grant.
    window_days: int | None = Field(None, ge=0, le=LONGEST_WINDOW_DAYS)
    key_days: int = Field(90, ge=1, le=MAX_LIFETIME_DAYS)
    grant_days: int = Field(365, ge=1, le=MAX_LIFETIME_DAYS)


@dataclass(frozen=True)
class Caller:
    grant: Grant
    bearer: Bearer


@dataclass(frozen=True)
class Minted(Caller):
    secret: str = field(repr=False)


def create_grant(
    session: Session, actor: audit.Actor, kind: str, new: NewGrant, now: datetime, holder_id: str | None = None
) -> Grant:
    """It covers only the passkeys that are named. With credentials:write it also manages them."""
    enrols = "enrol" in new.scopes
    usual_window = LONGEST_WINDOW_DAYS if kind == "key" else 0
    window_days = usual_window if new.window_days is None else new.window_days
    grant = Grant(
        id=f"grant_{uuid4().hex}",
        user_id=audit.user_id_of(actor),
        name=new.name,
        kind=kind,
        scopes=[scope for scope in SCOPES if scope in new.scopes],
        cover_enrolled=enrols and new.cover_enrolled,
        window_days=window_days if enrols else 0,
        key_days=new.key_days,
        holder_id=holder_id,
        created_at=now,
        ends_at=now + timedelta(days=new.grant_days),
    )
    session.add(grant)
    reason = audit.build_grant_reason(f"{{name}} may: {', '.join(grant.scopes) or 'nothing'}", grant)
    audit.record(session, actor, "grant", reason, now)
    add_coverage(session, actor, grant, new.credential_ids, now)
    return grant


def add_coverage(session: Session, actor: audit.Actor, grant: Grant, credential_ids: list[str], now: datetime) -> None:
    """Let the grant use these passkeys. Each one that it could not use before gets an audit row."""
    for credential_id in dict.fromkeys(credential_ids):
        credential = session.get(Credential, credential_id)
        if credential is None or credential.user_id != grant.user_id:
            raise Refusal(
                "not_found", f"{grant.user_id} has no active passkey {credential_id[:100]}.", "credential_ids"
            )
        if credential.status != "active":
            message = f"The passkey of {credential.user_name} for {credential.rp_id} has been revoked."
            raise Refusal("not_found", message, "credential_ids")
        existing = session.get(Coverage, (grant.id, credential.id))
        if existing is None or not existing.covers:
            key: Json = {"grant_id": grant.id, "credential_id": credential.id, "rp_id": credential.rp_id}
            session.merge(Coverage(manages="credentials:write" in grant.scopes, **key))
            reason = audit.build_grant_reason("{name} may use it", grant)
            approved_by = "human" if isinstance(actor, str) else None
            audit.record(session, actor, "cover", reason, now, credential, approved_by=approved_by)


def add_bearer(session: Session, grant: Grant, now: datetime, lifetime: timedelta | None = None) -> Minted:
    secret = PREFIXES[grant.kind] + secrets.token_hex(32)
    bearer = Bearer(
        hash=hashed(secret),
        id=uuid4().hex,
        grant_id=grant.id,
        prefix=secret[: len(PREFIXES[grant.kind]) + 4],
        created_at=now,
        expires_at=min(now + (lifetime or timedelta(days=grant.key_days)), grant.ends_at),
    )
    session.exec(delete(Bearer).where(col(Bearer.grant_id) == grant.id, col(Bearer.expires_at) <= now))
    session.add(bearer)
    if grant.kind != "oauth":
        errands.wake(session, errands.KEY, bearer.id, now)
    return Minted(grant, bearer, secret)


def create_key(desk: Desk, actor: audit.Actor, new: NewGrant, now: datetime) -> Minted:
    with desk.db.write() as session:
        if session.get(User, user_id := audit.user_id_of(actor)) is None:
            raise Refusal("not_found", f"There is no user {user_id}.")
        return add_bearer(session, create_grant(session, actor, "key", new, now), now)


_LIVE = (
    col(Grant.revoked_at).is_(None),
    Grant.ends_at > bindparam("now"),
    User.id == Grant.user_id,
    col(User.enabled),
)
_BY_BEARER = select(Grant, Bearer).where(
    Bearer.hash == bindparam("hash"), Bearer.expires_at > bindparam("now"), Grant.id == Bearer.grant_id, *_LIVE
)
_BY_ID = select(Grant).where(Grant.id == bindparam("id"), *_LIVE)


def authenticate(desk: Desk, secret: str, now: datetime) -> Caller:
    with desk.db.read() as session:
        caller = _caller(session, hashed(secret), now)
    # The console shows this time to the minute, so a grant costs at most one write a minute.
    last_request_at = caller.grant.last_request_at
    if last_request_at is None or last_request_at < now.replace(second=0, microsecond=0):
        with desk.db.write() as session:
            session.get_one(Grant, caller.grant.id).last_request_at = now
    return caller


def still(session: Session, caller: Caller, now: datetime) -> Grant:
    """The caller's grant as this transaction sees it. It may have been revoked since the request came in."""
    return _caller(session, caller.bearer.hash, now).grant


def _caller(session: Session, bearer_hash: str, now: datetime) -> Caller:
    found = session.exec(_BY_BEARER, params={"hash": bearer_hash, "now": now}).first()
    if found is None:
        raise Refusal("unauthorized", "This key is unknown, expired or revoked. Its owner can mint another.")
    return Caller(*found)


def live_grant(session: Session, grant_id: str, now: datetime) -> Grant | None:
    return session.exec(_BY_ID, params={"id": grant_id, "now": now}).first()


def has_key(session: Session, grant: Grant, now: datetime) -> bool:
    """An OAuth client may be between two access tokens."""
    live = select(Bearer.id).where(Bearer.grant_id == grant.id, Bearer.expires_at > now)
    return grant.kind == "oauth" or session.exec(live.limit(1)).first() is not None


def _covers(grant_id: object) -> ColumnElement[bool]:
    return and_(
        col(Coverage.grant_id) == grant_id, col(Coverage.covers).is_(True), col(Coverage.credential_id) == Credential.id
    )


def covered(grant_id: object) -> SelectOfScalar[Credential]:
    """The grant's passkeys, revoked ones included."""
    return select(Credential).where(_covers(grant_id))


def covered_of(grant_id: str, *subject_ids: str) -> SelectOfScalar[Credential]:
    """The same for these subjects. As a join, SQLite would walk all that the grant covers."""
    return select(Credential).where(col(Credential.subject_id).in_(subject_ids), exists().where(_covers(grant_id)))


_ONE_COVERED = covered(bindparam("grant")).where(Coverage.credential_id == bindparam("id"))


def find_covered(session: Session, grant: Grant, credential_id: str, *, or_revoked: bool = False) -> Credential:
    """One outside the grant is refused exactly as one that does not exist."""
    found = session.exec(_ONE_COVERED, params={"grant": grant.id, "id": credential_id}).first()
    if found is None or not (or_revoked or found.status == "active"):
        raise Declined("not_found", "This connection has no passkey with this credentialId.")
    return found
