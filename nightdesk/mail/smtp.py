"""Sending through a user's own mailbox: within their limits, and at most once."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime
from typing import Any
from urllib.parse import urlsplit

import aiosmtplib
from sqlalchemy import delete
from sqlmodel import col, select

from nightdesk.desk import Desk
from nightdesk.errors import MailError
from nightdesk.headers import printable_line
from nightdesk.mail.account import HOW_TO_CONNECT, OWN_HEADER, SECONDS_PER_REPLY, Account, addresses_of, open_socket
from nightdesk.mail.addresses import each_once, plain
from nightdesk.mail.tables import SentMail
from nightdesk.network.tls import mail_tls
from nightdesk.settings import Settings
from nightdesk.triggers.event_depth import DEPTH_HEADER
from nightdesk.values import digest, utc_now

SECONDS_PER_CONNECTION = 120
LONGEST_SUBJECT = 200
# Longer than a delivery is retried for.
SENT_KEPT = timedelta(days=7)
UNKNOWN = "It is not known whether the mail server took this message, so it is not sent again."
# Gmail answers 550 with this status for a limit that lifts within a day.
DAILY_LIMIT = "5.4.5 "
DAILY_LIMIT_PAUSE = timedelta(hours=3)
_PUBLIC_HOST_NAME = re.compile(
    r"(?:[a-z0-9-]+\.)+(?!(?:local|localhost|localdomain|internal|lan|home|arpa)$)[a-z][a-z0-9-]*"
)


class Client(aiosmtplib.SMTP):
    # Until then the server has none of the message, however the connection ends.
    began_data = False

    async def data(self, *arguments: Any, **options: Any) -> aiosmtplib.SMTPResponse:
        self.began_data = True
        return await super().data(*arguments, **options)


@dataclass(frozen=True)
class Letter:
    """One `key` is sent once."""

    key: str
    to: list[str]
    subject: str
    text: str
    cc: list[str] = field(default_factory=list)
    depth: int = 1


def compose(account: Account, letter: Letter) -> bytes:
    sender = account.mailbox.address
    message = EmailMessage(policy.SMTP.clone(cte_type="7bit", refold_source="none"))
    message["From"], message["To"] = sender, ", ".join(letter.to)
    if letter.cc:
        message["Cc"] = ", ".join(letter.cc)
    subject = printable_line(letter.subject)[:LONGEST_SUBJECT]
    # Encoded here, because the library would decode text that looks like an encoded word, line breaks and all.
    as_is = subject.isascii() and "=?" not in subject
    message.set_raw("Subject", subject if as_is else Header(subject, "utf-8", header_name="Subject").encode())
    message["Date"] = format_datetime(utc_now())
    # An automatic reply copies no header but the Message-ID, so that carries the depth too.
    message["Message-ID"] = f"<{digest(letter.key)[:32]}.depth{letter.depth}@{sender.partition('@')[2]}>"
    message["Auto-Submitted"], message[OWN_HEADER] = "auto-generated", account.mark
    message[DEPTH_HEADER] = str(letter.depth)
    message.set_content(letter.text.encode(errors="replace").decode(), cte="quoted-printable")
    return message.as_bytes()


def choose_ehlo_name(url: str, machine_name: str, sender: str) -> str:
    """Relays reject loopback and unqualified names, so the sender's domain is used when the host has no other."""
    names = (urlsplit(url).hostname or "", machine_name.lower())
    return next(filter(_PUBLIC_HOST_NAME.fullmatch, names), sender.rpartition("@")[2])


@asynccontextmanager
async def connected(settings: Settings, account: Account) -> AsyncIterator[Client]:
    """Logged in, unless the server asks for no login. Raises MailError."""
    if (server := account.mailbox.smtp) is None:
        raise MailError(f"Your mailbox has no SMTP server. {HOW_TO_CONNECT}", permanent=True)
    addresses = await addresses_of(settings, server)
    try:
        context = None if server["security"] == "none" else await asyncio.to_thread(mail_tls)
        opened = await asyncio.to_thread(open_socket, addresses, server["port"])
        client = Client(
            sock=opened,
            hostname=server["host"],
            local_hostname=choose_ehlo_name(settings.url, socket.gethostname(), account.mailbox.address),
            use_tls=server["security"] == "tls",
            start_tls=server["security"] == "starttls",
            tls_context=context,
            timeout=SECONDS_PER_REPLY,
        )
        try:
            async with asyncio.timeout(SECONDS_PER_CONNECTION):
                await client.connect()
                await client.ehlo()
                if client.supports_extension("auth"):
                    await client.login(account.mailbox.username, account.password)
                yield client
            with suppress(aiosmtplib.SMTPException, OSError):
                await client.quit(timeout=2)
        finally:
            client.close()
    except aiosmtplib.SMTPAuthenticationError as error:
        raise MailError(account.login_refused(server, f"{error.code} {error.message}")) from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise account.failure(server, error) from None


async def send(desk: Desk, account: Account, letter: Letter) -> list[str]:
    """Returns the recipients that the server refused while it took others. A MailError that is not permanent
    means that nothing was sent."""
    try:
        recipients = each_once([plain(one) for one in (*letter.to, *letter.cc)])
    except ValueError as error:
        raise MailError(f"A recipient cannot be written to: {error}.", permanent=True) from None
    content, handed_over = await asyncio.to_thread(compose, account, letter), False
    try:
        async with connected(desk.settings, account) as client:
            if not await asyncio.to_thread(_claim, desk, account.mailbox.user_id, letter.key):
                return []
            handed_over = True
            try:
                refused, _ = await client.sendmail(account.mailbox.address, recipients, content, timeout=60)
            except (aiosmtplib.SMTPException, OSError) as error:
                refusal = _refusal(account, error)
                if refusal or not client.began_data:
                    handed_over = False
                    await asyncio.to_thread(_settle, desk, letter.key, accepted=False)
                raise refusal or error from None
            await asyncio.to_thread(_settle, desk, letter.key, accepted=True)
            return list(refused)
    except MailError as error:
        if handed_over:
            raise MailError(f"{error} {UNKNOWN}", permanent=True) from None
        raise


def _refusal(account: Account, error: Exception) -> MailError | None:
    """None unless the server answered no. With every recipient refused, one that was only put off decides."""
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        error = min(error.recipients, key=lambda one: one.code)
    if not isinstance(error, aiosmtplib.SMTPResponseException) or error.code < 400:
        return None
    message = f"The mail server refused the message ({error.code} {account.quoted(error.message)})."
    if error.message.startswith(DAILY_LIMIT):
        return MailError(message, retry_after=DAILY_LIMIT_PAUSE)
    return MailError(message, permanent=error.code >= 500)


def _claim(desk: Desk, user_id: str, key: str) -> bool:
    """False if it has been sent already."""
    settings, own = desk.settings, col(SentMail.user_id) == user_id
    with desk.db.write() as session:
        now = utc_now()
        if earlier := session.get(SentMail, key):
            if earlier.accepted:
                return False
            raise MailError(UNKNOWN, permanent=True)
        for most, name, span in (
            (settings.mail_per_day, "day", timedelta(days=1)),
            (settings.mail_per_hour, "hour", timedelta(hours=1)),
        ):
            recent = select(SentMail.at).where(own, SentMail.at > now - span).order_by(col(SentMail.at).desc())
            if oldest := session.exec(recent.offset(most - 1).limit(1)).first():
                message = f"The limit of {most} messages per {name} is reached (NIGHTDESK_MAIL_PER_{name.upper()})."
                raise MailError(message, retry_after=oldest + span - now)
        session.exec(delete(SentMail).where(own, col(SentMail.at) < now - SENT_KEPT))
        session.add(SentMail(key=key, user_id=user_id, at=now))
        return True


def _settle(desk: Desk, key: str, *, accepted: bool) -> None:
    with desk.db.write() as session:
        sent = session.get_one(SentMail, key)
        sent.accepted = accepted
        if not accepted:
            session.delete(sent)
