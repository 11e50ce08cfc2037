"""The `email` channel: a user's results, failures and approvals, as deliveries through their own mailbox."""

import asyncio
from dataclasses import replace
from datetime import datetime

from sqlmodel import Session

from nightdesk.desk import Desk
from nightdesk.errors import MailError
from nightdesk.mail import account, smtp
from nightdesk.mail.addresses import SELF, spelled_out
from nightdesk.mail.tables import Mailbox
from nightdesk.notifications.exchange import Reply
from nightdesk.notifications.outbox import MAIL, MAIL_APPROVALS, MAIL_FAILURES, Notice, enqueue
from nightdesk.notifications.tables import Channel, Delivery
from nightdesk.values import utc_now

RESULT = "automation.result"


def id_for(user_id: str) -> str:
    return f"mail/{user_id}"


def channel_of(session: Session, user_id: str) -> Channel:
    """It outlasts the mailbox, so that a result that could not be sent is on record."""
    if (channel := session.get(Channel, id_for(user_id))) is None:
        channel = Channel(
            id=id_for(user_id),
            user_id=user_id,
            name="Mail",
            kind=MAIL,
            destination="Mail",
            events=[],
            created_at=utc_now(),
        )
        session.add(channel)
    return channel


def follow_switches(session: Session, mailbox: Mailbox) -> None:
    switches = {MAIL_FAILURES: mailbox.mail_failures, MAIL_APPROVALS: mailbox.mail_approvals}
    channel_of(session, mailbox.user_id).events = [name for name, on in switches.items() if on and mailbox.smtp]


def mail_result(session: Session, user_id: str, notice: Notice, recipients: list[str], now: datetime) -> None:
    addressed = replace(notice, type=RESULT, data=notice.data | {"recipients": recipients})
    enqueue(session, channel_of(session, user_id), addressed, now)


async def send(desk: Desk, user_id: str, delivery: Delivery) -> Reply:
    try:
        mine = await asyncio.to_thread(account.load, desk, user_id)
        refused = await smtp.send(desk, mine, await asyncio.to_thread(_letter, desk, mine, delivery))
    except MailError as error:
        return Reply(str(error), error.permanent, retry_after=error.retry_after)
    if refused:
        return Reply(f"The mail server refused {', '.join(refused)}. The others got it.", permanent=True)
    return Reply()


def _letter(desk: Desk, mine: account.Account, delivery: Delivery) -> smtp.Letter:
    own = account.own_address(desk, mine)
    to = spelled_out(delivery.data.get("recipients", [SELF]), own)
    link = f"\n\n-- \n{desk.settings.url}{delivery.path}" if own in to else ""
    return smtp.Letter(delivery.id, to, delivery.title, delivery.body + link, depth=delivery.depth)
