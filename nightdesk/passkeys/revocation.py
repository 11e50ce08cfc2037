"""Ending a passkey, a grant or its access to one passkey, with the dependent tickets, approvals and windows."""

from datetime import datetime

from sqlalchemy import delete
from sqlmodel import Session, col, select

from nightdesk.automations.suspension import after_loss
from nightdesk.desk import Desk
from nightdesk.errors import Declined
from nightdesk.passkeys import approvals, audit, grants, tickets, windows
from nightdesk.passkeys.tables import Approval, Bearer, Coverage, Credential, Grant, Ticket
from nightdesk.values import Json


def revoke(desk: Desk, session: Session, who: Grant | str, credential: Credential, reason: str, now: datetime) -> None:
    """The private key is erased. The row stays, for the audit."""
    credential.status, credential.window_until, credential.recent = "revoked", None, []
    desk.vault.drop(session, credential.secret_name)
    approvals.cancel_open(session, credential.user_id, now, Approval.credential_id == credential.id)
    tickets.deny_open(session, "This ticket's passkey was revoked.", Ticket.credential_id == credential.id)
    covering = select(Coverage.grant_id).where(Coverage.credential_id == credential.id)
    after_loss(session, credential.user_id, covering, f"Its passkey for {credential.rp_id} was revoked.", now)
    audit.record(session, who, "revoke", reason, now, credential)


def revoke_grant(session: Session, grant: Grant, now: datetime, actor: audit.Actor | None = None) -> None:
    """`actor` defaults to the grant's owner."""
    if grant.revoked_at is None:
        actor, grant.revoked_at = actor or grant.user_id, now
        session.exec(delete(Bearer).where(col(Bearer.grant_id) == grant.id))
        approvals.cancel_open(session, grant.user_id, now, Approval.grant_id == grant.id)
        tickets.deny_open(session, "The key that minted this ticket was revoked.", Ticket.grant_id == grant.id)
        windows.end_grant_windows(session, grant, now, actor)
        after_loss(session, grant.user_id, [grant.id], "Its access to your passkeys was revoked.", now)
        reason = audit.build_grant_reason("the access of {name} was revoked", grant)
        audit.record_for_passkeys(session, actor, "revoke", reason, now, audit.build_coverage_condition(grant))


def remove_coverage(session: Session, grant: Grant, credential: Credential, now: datetime) -> bool:
    """The owner takes a passkey from a grant. False if the grant did not have it."""
    if (coverage := session.get(Coverage, (grant.id, credential.id))) is None:
        return False
    session.delete(coverage)
    approvals.cancel_open(
        session, grant.user_id, now, Approval.grant_id == grant.id, Approval.credential_id == credential.id
    )
    because = "The owner took this passkey away from the key that minted this ticket."
    tickets.deny_open(session, because, Ticket.grant_id == grant.id, Ticket.credential_id == credential.id)
    if credential.window_grant == grant.id:
        windows.end_window(session, credential, now)
    reason = audit.build_grant_reason("{name} may no longer use it", grant)
    audit.record(session, grant.user_id, "cover", reason, now, credential)
    return True


def manages(session: Session, grant: Grant, credential_id: str) -> bool:
    coverage = session.get(Coverage, (grant.id, credential_id))
    return coverage is not None and coverage.manages


def revoke_managed(desk: Desk, caller: grants.Caller, credential_id: str, now: datetime) -> Json:
    with desk.db.write() as session:
        grant = grants.still(session, caller, now)
        if not manages(session, grant, credential_id):
            raise Declined("not_found", "This connection manages no passkey with this credentialId.")
        credential = session.get_one(Credential, credential_id)
        if not (already := credential.status == "revoked"):
            revoke(desk, session, grant, credential, "revoked", now)
    return {"credentialId": credential.id, "revoked": True, "already": already}
