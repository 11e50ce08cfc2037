"""Asking the owner about one signature. A deadline is compared with the clock, whether or not its timer has fired."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field
from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from nightdesk.db import errands
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.passkeys import audit
from nightdesk.passkeys.tables import Approval, Credential, Grant, Ticket
from nightdesk.passkeys.wire import Arguments, Id, call_next, stamp
from nightdesk.values import Json, utc_now

LIFETIME = timedelta(minutes=5)
# What is left at least, after a yes, to collect the signature.
TO_COLLECT = timedelta(minutes=1)
PAUSE_AFTER_DENIAL = timedelta(minutes=1)
MOST_OPEN, MOST_PER_HOUR = 5, 30
LONGEST_HOLD_MS = 25_000
OPEN = ("pending", "approved")
VERDICTS = {
    "denied": ("approval_denied", "The owner denied this sign-in."),
    "timeout": ("approval_timeout", "This sign-in was not approved and collected in time."),
    "cancelled": ("policy_denied", "This sign-in was called off, or its passkey or key was revoked."),
}
Hold = Annotated[int, Field(ge=0, description="Hold the call open for the owner's decision, at most 25,000 ms.")]


class ApprovalLookup(Arguments):
    approval_id: Id
    wait_up_to_ms: Hold | None = None


def status_of(approval: Approval, now: datetime) -> str:
    return "timeout" if approval.status in OPEN and approval.expires_at <= now else approval.status


_SAME_BYTES = select(Approval).where(
    Approval.grant_id == bindparam("grant"), Approval.credential_id == bindparam("id"), Approval.pin == bindparam("pin")
)


def about_bytes(session: Session, grant: Grant, credential: Credential, pin: str) -> Approval | None:
    return session.exec(_SAME_BYTES, params={"grant": grant.id, "id": credential.id, "pin": pin}).first()


def _last_hour(session: Session, grant_id: str, now: datetime, *where: bool) -> Sequence[Approval]:
    since = Approval.grant_id == grant_id, Approval.created_at > now - timedelta(hours=1)
    return session.exec(select(Approval).where(*since, *where).order_by(col(Approval.created_at))).all()


def ask(session: Session, question: Approval, now: datetime) -> None:
    """Put a new question to the owner, unless this grant has troubled them enough."""
    earlier = _last_hour(session, question.grant_id, now)
    denials = [
        one.decided_at for one in earlier if (one.status, one.credential_id) == ("denied", question.credential_id)
    ]
    if any(at and now < at + PAUSE_AFTER_DENIAL for at in denials):
        raise Declined("policy_denied", "The owner has just denied a sign-in with this passkey. Do not ask again now.")
    if sum(status_of(one, now) == "pending" for one in earlier) >= MOST_OPEN:
        raise Declined("too_many_tickets", f"{MOST_OPEN} sign-ins already wait for the owner. Poll those.")
    if len(earlier) >= MOST_PER_HOUR:
        raise Declined("policy_denied", f"This connection has asked the owner {MOST_PER_HOUR} times within an hour.")
    session.add(question)
    _changed(session, question, now)


def _changed(session: Session, approval: Approval, now: datetime) -> None:
    announce(session, approval.user_id, "approval", approval.id)
    if approval.run_id:
        announce(session, approval.user_id, "run", approval.run_id)
    errands.wake(session, errands.APPROVAL, approval.id, now)


def close(session: Session, approval: Approval, status: str, now: datetime) -> None:
    """End an open approval with no signature. Its ticket ends too, unless that has let go of it."""
    approval.status, approval.decided_at = status, now
    code, because = VERDICTS[status]
    ticket = session.get(Ticket, approval.ticket_hash) if approval.ticket_hash else None
    if ticket and ticket.approval_id == approval.id:
        ticket.status, ticket.verdict = "denied", {"code": code, "because": because}
    if status == "cancelled":
        approval.pin = None
    grant, credential = session.get_one(Grant, approval.grant_id), session.get_one(Credential, approval.credential_id)
    reason = {"denied": "denied by human", "timeout": "approval timed out", "cancelled": "approval cancelled"}[status]
    request_id = approval.run_id or approval.id
    audit.record(
        session, grant, "assert", reason, now, credential, allowed=False, origin=approval.origin, request_id=request_id
    )
    _changed(session, approval, now)


def cancel_open(session: Session, user_id: str, now: datetime, *where: object) -> None:
    wanted = select(Approval).where(Approval.user_id == user_id, col(Approval.status).in_(OPEN), *where)  # type: ignore[arg-type]
    for approval in session.exec(wanted).all():
        close(session, approval, "timeout" if approval.expires_at <= now else "cancelled", now)


def owned(session: Session, user_id: str, approval_id: str) -> Approval:
    approval = session.get(Approval, approval_id)
    if approval is None or approval.user_id != user_id:
        raise Refusal("not_found", "You have no approval with this id.")
    return approval


def decide(session: Session, user_id: str, approval_id: str, approved: bool, now: datetime) -> None:
    """The owner's answer. A yes needs their passkey, which the caller has checked."""
    approval = owned(session, user_id, approval_id)
    if status_of(approval, now) != "pending":
        raise Refusal("invalid_state", "This sign-in no longer waits for you.")
    if not approved:
        return close(session, approval, "denied", now)
    approval.status, approval.decided_at = "approved", now
    approval.expires_at = max(approval.expires_at, now + TO_COLLECT)
    if approval.ticket_hash:
        ticket = session.get_one(Ticket, approval.ticket_hash)
        ticket.status, ticket.expires_at = "in_flight", max(ticket.expires_at, approval.expires_at)
    return _changed(session, approval, now)


async def step(desk: Desk, approval_id: str) -> datetime | None:
    return await asyncio.to_thread(tend, desk, approval_id, utc_now())


def tend(desk: Desk, approval_id: str, now: datetime) -> datetime | None:
    """Tell the owner, once, and close the approval at its deadline."""
    with desk.db.write() as session:
        approval = session.get(Approval, approval_id)
        if approval is None or approval.status not in OPEN:
            return None
        if approval.expires_at <= now:
            close(session, approval, "timeout", now)
            return None
        if approval.status == "pending":
            notify(session, approval.user_id, _notice(session, approval), now)
        return approval.expires_at


def _notice(session: Session, approval: Approval) -> Notice:
    grant, credential = session.get_one(Grant, approval.grant_id), session.get_one(Credential, approval.credential_id)
    return Notice(
        id=f"approval-{approval.id}",
        type="approval.requested",
        title=f"Sign in to {approval.rp_id}?",
        body=f"{grant.name} wants to sign in as {credential.user_name} on {approval.origin}.",
        path=f"/approvals/{approval.id}",
        data={"approvalId": approval.id, "credentialId": credential.id, "expiresAt": stamp(approval.expires_at)},
        expires_at=approval.expires_at,
        run_id=approval.run_id,
    )


async def decided(desk: Desk, approval_id: str, hold_ms: int) -> int:
    """Wait until the approval is no longer pending, holding no thread or connection. Returns the milliseconds."""
    began = asyncio.get_running_loop().time()

    def deadline() -> datetime | None:
        with desk.db.read() as session:
            approval = session.get(Approval, approval_id)
        return approval.expires_at if approval and approval.status == "pending" else None

    if until := await asyncio.to_thread(deadline):
        seconds = min(min(hold_ms, LONGEST_HOLD_MS) / 1000, (until - utc_now()).total_seconds() + 0.002)
        bell = desk.db.bell
        await bell.until(approval_id, lambda: bell.stopping or not deadline() or None, max(seconds, 0))
    return round((asyncio.get_running_loop().time() - began) * 1000)


async def held(
    desk: Desk,
    attempt: Callable[[datetime], Json],
    hold_ms: int | None,
    again: Callable[[datetime], Json] | None = None,
) -> Json:
    """If the attempt waits for the owner, wait too, and then make it again (or `again`), with every check."""
    answer = await asyncio.to_thread(attempt, utc_now())
    waited = 0
    if hold_ms and answer.get("state") == "pending":
        waited = await decided(desk, answer["approvalId"], hold_ms)
        try:
            answer = await asyncio.to_thread(again or attempt, utc_now())
        except Declined as declined:
            declined.facts["waitedMs"] = waited
            raise
    return answer if hold_ms is None else answer | {"waitedMs": waited}


def history(session: Session, approval: Approval, now: datetime) -> Json:
    """The prompts about the same passkey in the hour before this one, and how each ended."""
    earlier = Approval.credential_id == approval.credential_id, Approval.created_at < approval.created_at
    prior = [
        {
            "approvalId": one.id,
            "state": _shown(one, now),
            "createdAt": stamp(one.created_at),
            "decidedAt": stamp(one.decided_at),
        }
        for one in _last_hour(session, approval.grant_id, approval.created_at, *earlier)
    ]
    return {"attempt": len(prior) + 1, "expiresAt": stamp(approval.expires_at), "prior": prior}


def _shown(approval: Approval, now: datetime) -> str:
    return "approved" if approval.status == "used" else status_of(approval, now)


def _facts(approval: Approval) -> Json:
    return {
        "approvalId": approval.id,
        "credentialId": approval.credential_id,
        "rpId": approval.rp_id,
        "origin": approval.origin,
        "createdAt": stamp(approval.created_at),
        "expiresAt": stamp(approval.expires_at),
    }


def waiting(approval_id: str, next: Json | None) -> Json:
    because = "The owner is being asked to approve this sign-in."
    return {
        "state": "pending",
        "code": "waiting_for_approval",
        "because": because,
        "next": next,
        "approvalId": approval_id,
    }


def pending_of(session: Session, grant: Grant, now: datetime) -> list[Json]:
    recent = _last_hour(session, grant.id, now)
    return [_facts(one) | {"state": "pending"} for one in recent if status_of(one, now) == "pending"]


def list_pending(desk: Desk, grant: Grant, now: datetime) -> Json:
    with desk.db.read() as session:
        found = pending_of(session, grant, now)
    return {"approvals": found, "count": len(found)}


def read(desk: Desk, grant: Grant, approval_id: str, now: datetime) -> Json:
    with desk.db.read() as session:
        approval = session.get(Approval, approval_id)
        if approval is None or approval.grant_id != grant.id:
            raise Declined("not_found", "This connection has no approval with this id.")
        status = _shown(approval, now)
        facts: Json = _facts(approval) | {"status": status, "history": history(session, approval, now)}
    if status in VERDICTS:
        code, because = VERDICTS[status]
        raise Declined(code, because, **facts)
    if status == "pending":
        again = call_next("approval_status", "Wait for the owner.", approvalId=approval.id, waitUpToMs=LONGEST_HOLD_MS)
        return waiting(approval.id, again) | facts
    then = "Its signature was collected." if approval.status == "used" else "Send the same sign-in call again."
    return facts | {"code": "approved", "because": f"The owner approved it. {then}"}
