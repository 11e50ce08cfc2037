"""The one function that signs. It checks, consumes and audits in its caller's write transaction."""

import hashlib
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from uuid import uuid4

from pydantic import Field
from sqlalchemy import update
from sqlmodel import Session, col

from nightdesk.automations.handovers import check_run, check_token, get_automation_grant_id
from nightdesk.base64url import decoded, encoded
from nightdesk.desk import Desk
from nightdesk.errors import Declined
from nightdesk.passkeys import approvals, audit, authenticator, client_data, grants, sites, tickets, windows
from nightdesk.passkeys.tables import Approval, Credential, Grant, Ticket
from nightdesk.passkeys.wire import Address, Arguments, Base64, Id, Name, Sentence, call_next, stamp
from nightdesk.values import Json, digest

PER_HOUR = 60
LOST_REPLY_SECONDS = 60


class Purpose(Arguments):
    """Which passkey, for whom, and why."""

    credential_id: Id
    expect_account: Name | None = Field(None, description="Refused unless the passkey is this account's.")
    subject_id: Id | None = Field(None, description="Required for a passkey that belongs to a subject.")
    run_id: Id | None = Field(None, description="An open run, under which the signature is audited.")
    reason: Sentence | None = Field(None, description="A few words for the owner, shown with the approval.")


class Fallback(Purpose):
    client_data_json: Base64 = Field(alias="clientDataJSON", description="Byte for byte as the page built it.")
    origin: Address
    wait_up_to_ms: approvals.Hold | None = None


@dataclass(frozen=True)
class Ceremony:
    grant: Grant
    purpose: Purpose
    data: client_data.ClientData
    ticket: Ticket | None = None

    @property
    def pin(self) -> str:
        return hashlib.sha256(self.data.raw).hexdigest()

    @property
    def binding(self) -> tuple[str | None, ...]:
        """With the grant, the passkey and the bytes, this is all that an approval is for."""
        account = self.purpose.expect_account
        return self.ticket.hash if self.ticket else None, self.purpose.subject_id, self.purpose.run_id, account


def usual_origins(credential: Credential) -> list[str]:
    """A site's other subdomains may serve its users' content."""
    return sorted({credential.origin, sites.split_url(credential.signin_url or credential.origin)[0]})


def _caseless(name: str) -> str:
    """Accents count: jose and josé may be two accounts."""
    return unicodedata.normalize("NFC", name.lower())


def check_purpose(session: Session, grant: Grant, credential: Credential, purpose: Purpose, now: datetime) -> None:
    """A revoked subject has no active passkey, so the subject needs no look of its own."""
    if purpose.subject_id != credential.subject_id:
        bound = "belongs to a subject: send its subjectId" if credential.subject_id else "belongs to no subject"
        raise Declined("subject_mismatch", f"This passkey {bound}.")
    names = {_caseless(name) for name in (credential.user_name, credential.display_name) if name}
    if purpose.expect_account and _caseless(purpose.expect_account) not in names:
        raise Declined("policy_denied", f"This passkey is for {credential.user_name}, not {purpose.expect_account}.")
    if purpose.run_id:
        check_run(session, grant, purpose.run_id, credential.id, now)
    else:
        check_token(session, grant)


def sign(desk: Desk, session: Session, ceremony: Ceremony, origin: str, now: datetime) -> Json | Approval:
    """The assertion, or the approval that it waits for. `origin` is what the caller says that the page's is."""
    grant, purpose = ceremony.grant, ceremony.purpose
    with audit.refusals(session, grant, "assert", now, origin=origin):
        credential = grants.find_covered(session, grant, purpose.credential_id)
    fingerprint = digest([grant.id, ceremony.pin, ceremony.binding])[:24]
    recent = [one for one in credential.recent if one[0] > now.timestamp() - 3600]
    with audit.refusals(session, grant, "assert", now, credential, origin=origin, request_id=purpose.run_id):
        check_purpose(session, grant, credential, purpose, now)
        if not origin == ceremony.data.origin == sites.clean_origin(desk.settings, origin, credential.rp_id):
            raise Declined("origin_rejected", "origin must be exactly the origin inside clientDataJSON.")
        for at, signed, approved_by in recent:
            if signed == fingerprint and not ceremony.ticket and now.timestamp() - at < LOST_REPLY_SECONDS:
                return _assertion(desk, session, credential, ceremony, approved_by)
        if len(recent) >= PER_HOUR:
            raise Declined("policy_denied", f"This passkey has signed {PER_HOUR} times within an hour.")
        approval = _consent(session, credential, ceremony, now)
    if approval and not _consume(session, approval):
        return approval
    approved_by = "human" if approval else "policy"
    credential.last_used_at, credential.recent = now, [*recent, [round(now.timestamp(), 3), fingerprint, approved_by]]
    request_id = purpose.run_id or (approval.id if approval else None)
    facts = {"origin": origin, "approved_by": approved_by, "request_id": request_id}
    reason = "approved by human" if approval else "within an open window"
    audit.record(session, grant, "assert", reason, now, credential, allowed=True, **facts)
    return _assertion(desk, session, credential, ceremony, approved_by)


def _consent(session: Session, credential: Credential, ceremony: Ceremony, now: datetime) -> Approval | None:
    """The approval for these bytes, raised if need be. None inside a window."""
    if earlier := approvals.about_bytes(session, ceremony.grant, credential, ceremony.pin):
        status = approvals.status_of(earlier, now)
        same = ceremony.binding == (earlier.ticket_hash, earlier.subject_id, earlier.run_id, earlier.account)
        if status == "denied" or (status == "timeout" and same):
            raise Declined(*approvals.VERDICTS[status], approvalId=earlier.id)
        if status in approvals.OPEN and not same:
            raise Declined("argument_mismatch", "The owner is being asked about these bytes with other arguments.")
        if status in approvals.OPEN:
            return earlier
        earlier.pin = None
        session.flush()
    usual = ceremony.data.origin in usual_origins(credential) and not ceremony.data.framed_by
    automation_grant_id = get_automation_grant_id(session, ceremony.purpose.run_id)
    if usual and windows.is_window_open(credential, now, ceremony.grant.id, automation_grant_id):
        return None
    ticket_hash, subject_id, run_id, account = ceremony.binding
    question = Approval(
        id=str(uuid4()),
        user_id=credential.user_id,
        grant_id=ceremony.grant.id,
        credential_id=credential.id,
        pin=ceremony.pin,
        ticket_hash=ticket_hash,
        subject_id=subject_id,
        run_id=run_id,
        account=account,
        rp_id=credential.rp_id,
        origin=ceremony.data.origin,
        top_origin=ceremony.data.framed_by,
        reason=(ceremony.purpose.reason or "")[:200],
        created_at=now,
        expires_at=now + approvals.LIFETIME,
    )
    approvals.ask(session, question, now)
    return question


def _consume(session: Session, approval: Approval) -> bool:
    if approval.status != "approved":
        return False
    once = update(Approval).where(col(Approval.id) == approval.id, col(Approval.status) == "approved")
    return session.exec(once.values(status="used")).rowcount == 1


def _assertion(desk: Desk, session: Session, credential: Credential, ceremony: Ceremony, approved_by: str) -> Json:
    key = desk.vault.get(session, credential.secret_name)
    auth_data, signature = authenticator.assertion(key, credential.rp_id, credential.backup_flags, ceremony.data.raw)
    return {
        "credentialId": credential.id,
        "authData": encoded(auth_data),
        "signature": encoded(signature),
        "userHandle": credential.user_handle,
        "flags": {"up": True, "uv": True},
        "approvedBy": approved_by,
    }


def complete(desk: Desk, caller: grants.Caller, sent: Fallback, now: datetime) -> Json:
    """The fallback: the caller carries the bytes to and from the page."""
    data = client_data.read(decoded(sent.client_data_json))
    with audit.deciding(desk) as session:
        grant = grants.still(session, caller, now)
        outcome = sign(desk, session, Ceremony(grant, sent, data), sent.origin, now)
        # A page that is blocked cannot say so. The sign is an agent that gives its ticket up for the fallback.
        if tickets.has_unused(session, grant, sent.credential_id, now):
            session.get_one(Credential, sent.credential_id).shim_works = False
        if not isinstance(outcome, Approval):
            return outcome
        held = sent.as_sent() | {"waitUpToMs": approvals.LONGEST_HOLD_MS}
        again = call_next("complete_signin", "Send exactly this again. It returns when the owner has decided.", **held)
        facts = {"expiresAt": stamp(outcome.expires_at), "history": approvals.history(session, outcome, now)}
        return approvals.waiting(outcome.id, again) | facts
