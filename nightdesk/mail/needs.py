"""Refusing a definition that needs a mailbox which its user lacks."""

from sqlmodel import Session

from nightdesk.errors import Refusal
from nightdesk.mail.account import HOW_TO_CONNECT, can_send
from nightdesk.mail.tables import Mailbox
from nightdesk.triggers.mail import MailReceived
from nightdesk.values import Json


def check_mailbox(session: Session, user_id: str, parts: Json) -> None:
    """`parts` is a cleaned definition, or the changes to one."""
    if parts.get("trigger", {}).get("source_id") == MailReceived.id:
        mailbox = session.get(Mailbox, user_id)
        if mailbox is None or mailbox.imap is None:
            message = f"This trigger needs a mailbox that can be read (IMAP). {HOW_TO_CONNECT}"
            raise Refusal("invalid_definition", message, "trigger.source_id")
    if "email" in parts.get("notify", {}).get("channels", ()) and not can_send(session, user_id):
        message = f"The email channel needs a mailbox that can send (SMTP). {HOW_TO_CONNECT}"
        raise Refusal("invalid_definition", message, "notify.channels")
