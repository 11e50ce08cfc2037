"""Stopping an automation whose passkeys need the owner's word again."""

from datetime import datetime

from sqlmodel import Session, col, select

from nightdesk.automations import alerts
from nightdesk.automations.attention import see_up_to
from nightdesk.automations.tables import Attachment, Automation
from nightdesk.automations.telling import tell
from nightdesk.db.database import announce


def suspend(session: Session, automation: Automation, cause: str, now: datetime) -> None:
    if not automation.unconfirmed and automation.archived_at is None:
        body = f"{cause} It does not run until you open it and confirm its passkeys with your own."
        notice = {"title": f"Confirm {automation.title}", "body": body}
        tell(session, automation, "unconfirmed", notice, automation.id, now)
    automation.unconfirmed = True
    announce(session, automation.user_id, "automation", automation.id)


def end_suspension(session: Session, automation: Automation, now: datetime) -> None:
    """Resolve the suspension's alert, and mark it as seen if no other alert is unseen."""
    automation.unconfirmed = False
    if alert := alerts.find_open_alert(session, automation.id, "unconfirmed"):
        alerts.resolve_alerts(session, automation, [alert.event], "It needs no confirmation any more.", now)
        if alert.seq == automation.seen_count + 1 == automation.attention_count:
            see_up_to(session, automation, alert.seq)


def after_loss(session: Session, user_id: str, grant_ids: object, cause: str, now: datetime) -> None:
    """These grants have ended or lost a passkey. Those of automations leave nothing that was consented to."""
    theirs = select(Attachment).where(Attachment.user_id == user_id, col(Attachment.grant_id).in_(grant_ids))  # type: ignore[arg-type]
    for attachment in session.exec(theirs).all():
        attachment.consent = ""
        suspend(session, session.get_one(Automation, attachment.automation_id), cause, now)
