"""An automation's passkeys. The owner's consent is to one definition, and any change but the title's suspends it."""

from datetime import datetime

from sqlmodel import Session, col, select

from nightdesk.automations.state import arm, current_revision, wake_controller
from nightdesk.automations.suspension import end_suspension, suspend
from nightdesk.automations.tables import Attachment, Automation
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.passkeys import audit, connectors, grants, revocation
from nightdesk.passkeys.tables import Coverage, Credential, Grant
from nightdesk.passkeys.wire import one_line
from nightdesk.values import digest

MOST_PASSKEYS = 20
SCOPES: list[grants.Scope] = ["connectors:read", "signin", "approvals:read"]


def consent_digest(session: Session, automation: Automation) -> str:
    revision = current_revision(session, automation)
    parts = {key: value for key, value in revision.definition.items() if key not in ("title", "trigger")}
    trigger = {key: value for key, value in automation.trigger.items() if key != "binding_id"}
    return digest([parts, trigger, revision.bundle_key])


def page_of(desk: Desk, automation_id: str) -> str:
    """Where the owner activates a proposal, and confirms or changes an automation's passkeys."""
    return f"{desk.settings.url}/automations/{automation_id}/passkeys"


def usable(session: Session, grant_id: str, credential_ids: list[str]) -> list[Credential]:
    """Those of them that the grant covers and that are not revoked."""
    wanted = col(Coverage.credential_id).in_(credential_ids), Credential.status == "active"
    return list(session.exec(grants.covered(grant_id).where(*wanted).order_by(Credential.rp_id, Credential.user_name)))


def _build_grant_name(automation: Automation) -> str:
    return one_line(automation.title)[:80] or "Automation"


def attach(
    session: Session, automation: Automation, credential_ids: list[str], now: datetime, *, proposed: bool = False
) -> Attachment:
    """Consent to the current definition with these passkeys. The caller has checked the owner's own passkey."""
    if not 1 <= len(credential_ids := list(dict.fromkeys(credential_ids))) <= MOST_PASSKEYS:
        raise Refusal("invalid_request", f"Choose 1 to {MOST_PASSKEYS} passkeys.", "credential_ids")
    attachment = session.get(Attachment, automation.id)
    grant = grants.live_grant(session, attachment.grant_id, now) if attachment else None
    if grant is None:
        new = grants.NewGrant(name=_build_grant_name(automation), scopes=SCOPES, key_days=365, grant_days=3650)
        grant = grants.create_grant(session, automation.user_id, "automation", new, now, automation.id)
    for credential in session.exec(grants.covered(grant.id).where(col(Credential.id).not_in(credential_ids))).all():
        revocation.remove_coverage(session, grant, credential, now)
    grants.add_coverage(session, automation.user_id, grant, credential_ids, now)
    attachment = session.merge(
        Attachment(
            automation_id=automation.id,
            user_id=automation.user_id,
            grant_id=grant.id,
            proposed=attachment.proposed if attachment else proposed,
            consent=consent_digest(session, automation),
            credential_ids=credential_ids,
        )
    )
    automation.attached = True
    reason = audit.build_grant_reason(f"{{name}} may use {len(credential_ids)} of your passkeys", grant)
    audit.record(session, automation.user_id, "consent", reason, now)
    _go_on(session, automation, now)
    return attachment


def _go_on(session: Session, automation: Automation, now: datetime) -> None:
    """As after a pause, a tick that passed while it was suspended is not made up for."""
    if automation.unconfirmed and automation.tick_at and automation.tick_at <= now:
        arm(automation, now)
    end_suspension(session, automation, now)
    announce(session, automation.user_id, "automation", automation.id)
    wake_controller(session, automation, now)


def detach(session: Session, automation: Automation, now: datetime) -> None:
    if attachment := session.get(Attachment, automation.id):
        session.delete(attachment)
        revocation.revoke_grant(session, session.get_one(Grant, attachment.grant_id), now)
        automation.attached = False
        _go_on(session, automation, now)


def after_revision(session: Session, automation: Automation, now: datetime) -> None:
    # Revoked grants too: approvals and audit rows are shown with their grant's name.
    for grant in session.exec(select(Grant).where(Grant.holder_id == automation.id)).all():
        grant.name = _build_grant_name(automation)
    if not automation.attached:
        return
    if session.get_one(Attachment, automation.id).consent == consent_digest(session, automation):
        _go_on(session, automation, now)
    else:
        suspend(session, automation, "It was changed.", now)


def briefing(session: Session, attachment: Attachment, now: datetime) -> str:
    """What Nightdesk's own agent is told about its sites."""
    grant = session.get_one(Grant, attachment.grant_id)
    lines = ["Your browser opens only these sites. It starts signed out: call browser_sign_in once for each you need."]
    for one in connectors.views(session, grant, usable(session, grant.id, attachment.credential_ids), now):
        lines.append(f"- {one['rpId']}, account {one['userName']}, which signs in at {one['signinUrl']}")
        notes = {"How to sign in": one["notes"], "About the site": one["siteNotes"]}
        lines += [f"  {label}: {text}" for label, text in notes.items() if text]
    return "\n".join(lines)


def check_confirmed(desk: Desk, automation: Automation) -> None:
    if automation.unconfirmed:
        page = page_of(desk, automation.id)
        raise Refusal("invalid_state", f"It or its passkeys changed since its owner consented. Confirm it at {page}.")
