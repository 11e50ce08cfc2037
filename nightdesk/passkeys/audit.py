"""The record of every signature, verdict and change. Rows are only ever added."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import batched
from uuid import uuid4

from pydantic import Field
from sqlalchemy import ColumnElement, insert
from sqlmodel import Session, col, select

from nightdesk.automations.tables import Automation
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Declined
from nightdesk.monitoring import tallies
from nightdesk.passkeys.tables import AuditRow, Coverage, Credential, Grant
from nightdesk.passkeys.wire import Arguments, Id, call_next, one_line, stamp
from nightdesk.values import Instant, Json, parse_instant

TICK = timedelta(milliseconds=1)
NAME_PLACEHOLDER = "{name}"
INSERT_BATCH_SIZE = 1000
_ADD = insert(AuditRow)


@dataclass(frozen=True)
class Administrator:
    """Someone other than the owner `user_id` or an agent: an admin user, or the operator on the server."""

    user_id: str
    name: str = "Server operator"


def build_administrator(user_id: str, admin_id: str | None) -> Administrator:
    return Administrator(user_id, f"Admin {admin_id}") if admin_id else Administrator(user_id)


# A str is the id of an owner who acts alone.
type Actor = Grant | Administrator | str


@dataclass(frozen=True)
class Reason:
    """A reason whose `template` has NAME_PLACEHOLDER. With `automation_id`, readers get the current title there."""

    template: str
    name: str
    automation_id: str | None = None


def build_grant_reason(template: str, grant: Grant) -> Reason:
    return Reason(template, grant.name, grant.holder_id if grant.kind == "automation" else None)


def format_reason(row: AuditRow, automation_title: str | None) -> str:
    """`automation_title` is the current title of `row.automation_id`, or None if there is no such automation."""
    if row.reason_template and automation_title:
        return row.reason_template.replace(NAME_PLACEHOLDER, automation_title)
    return row.reason


class AuditPage(Arguments):
    limit: int = Field(50, ge=1, le=200)
    before: Instant | None = Field(None, description="Only rows strictly older than this.")
    subject_id: Id | None = None
    credential_id: Id | None = None


@contextmanager
def deciding(desk: Desk) -> Iterator[Session]:
    """A write transaction that is also committed when it ends in Declined."""
    declined = None
    with desk.db.write() as session:
        try:
            yield session
        except Declined as verdict:
            declined = verdict
    if declined:
        raise declined


@contextmanager
def refusals(
    session: Session,
    grant: Grant,
    action: str,
    now: datetime,
    about: Credential | None = None,
    *,
    origin: str = "",
    request_id: str | None = None,
) -> Iterator[None]:
    """Record a Declined that leaves the block. The end of an approval has its own row."""
    try:
        yield
    except Declined as declined:
        if "approvalId" not in declined.facts:
            claimed = one_line(origin)[:300] or None
            record(
                session,
                grant,
                action,
                declined.message,
                now,
                about,
                allowed=False,
                origin=claimed,
                request_id=request_id,
            )
        raise


def user_id_of(actor: Actor) -> str:
    return actor if isinstance(actor, str) else actor.user_id


def record(
    session: Session,
    actor: Actor,
    action: str,
    reason: Reason | str,
    now: datetime,
    about: Credential | None = None,
    *,
    allowed: bool = True,
    **facts: str | None,
) -> None:
    if about:
        facts = {"credential_id": about.id, "rp_id": about.rp_id, "subject_id": about.subject_id} | facts
    row = _build_row(actor, action, reason, now, allowed, facts)
    session.connection().execute(_ADD, row)
    if action == "assert":
        tallies.count(session, "signatures", row["verdict"])
    announce(session, row["user_id"], "passkeys", row["user_id"])


def record_for_passkeys(
    session: Session,
    actor: Actor,
    action: str,
    reason: Reason | str,
    now: datetime,
    condition: ColumnElement[bool],
    **facts: str | None,
) -> None:
    """Add a row for each active passkey that meets `condition`, or one row without a passkey if none does."""
    query = select(Credential.id, Credential.rp_id, Credential.subject_id)
    passkeys = session.exec(query.where(condition, Credential.status == "active")).all()
    columns = "credential_id", "rp_id", "subject_id"
    for batch in batched(passkeys or [(None, None, None)], INSERT_BATCH_SIZE, strict=False):
        all_facts = (facts | dict(zip(columns, passkey, strict=True)) for passkey in batch)
        session.connection().execute(_ADD, [_build_row(actor, action, reason, now, True, one) for one in all_facts])
    announce(session, user_id_of(actor), "passkeys", user_id_of(actor))


def build_coverage_condition(grant: Grant) -> ColumnElement[bool]:
    return col(Credential.id).in_(select(Coverage.credential_id).where(Coverage.grant_id == grant.id))


def _build_row(actor: Actor, action: str, reason: Reason | str, now: datetime, allowed: bool, facts: Json) -> Json:
    at = now.replace(microsecond=now.microsecond // 1000 * 1000)
    row: Json = {"user_id": user_id_of(actor), "action": action, "verdict": "allowed" if allowed else "denied"}
    if isinstance(actor, Grant):
        # Pages are cut by time, so no two of a grant's rows share one.
        at = actor.last_audit_at = max(at, actor.last_audit_at + TICK) if actor.last_audit_at else at
        row["grant_id"] = actor.id
    elif isinstance(actor, Administrator):
        row["administrator"] = actor.name
    if isinstance(reason, Reason):
        if reason.automation_id:
            row |= {"automation_id": reason.automation_id, "reason_template": reason.template}
        reason = reason.template.replace(NAME_PLACEHOLDER, reason.name)
    return row | facts | {"at": at, "reason": reason[:500], "request_id": facts.get("request_id") or str(uuid4())}


def list_rows(desk: Desk, grant: Grant, page: AuditPage) -> Json:
    query = select(AuditRow, Automation.title).outerjoin(Automation, col(Automation.id) == AuditRow.automation_id)
    query = query.where(AuditRow.grant_id == grant.id).order_by(col(AuditRow.at).desc())
    if page.before:
        query = query.where(AuditRow.at < parse_instant(page.before))
    if page.subject_id:
        query = query.where(AuditRow.subject_id == page.subject_id)
    if page.credential_id:
        query = query.where(AuditRow.credential_id == page.credential_id)
    with desk.db.read() as session:
        rows = session.exec(query.limit(page.limit)).all()
    before = stamp(rows[-1][0].at) if len(rows) == page.limit else None
    older = before and call_next("audit", "There may be older rows.", **page.as_sent() | {"before": before})
    return {"next": older, "entries": [_view(*row) for row in rows], "count": len(rows), "nextBefore": before}


def _view(row: AuditRow, automation_title: str | None) -> Json:
    return {
        "at": stamp(row.at),
        "action": row.action,
        "verdict": row.verdict,
        "reason": format_reason(row, automation_title),
        "approvedBy": row.approved_by,
        "rpId": row.rp_id,
        "origin": row.origin,
        "requestId": row.request_id,
        "credentialId": row.credential_id,
        "subjectId": row.subject_id,
    }
