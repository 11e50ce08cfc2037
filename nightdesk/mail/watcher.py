"""The step of the `Mailbox` workflow: one poll for all of a user's active mail automations."""

import asyncio
import logging
from datetime import datetime, timedelta

from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import alerts, arrivals
from nightdesk.automations.state import record
from nightdesk.automations.tables import Automation
from nightdesk.automations.telling import tell
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import MailError
from nightdesk.mail import account, imap
from nightdesk.mail.polling import Poll, Reading
from nightdesk.mail.tables import Cursor
from nightdesk.triggers.mail import MailReceived
from nightdesk.values import Json, utc_now

MOST_QUEUED = 1000
TELL_AFTER = 3
FIRST_POLL_SECONDS = 3
# In polls: at the usual minute, a quarter of an hour.
LONGEST_BACKOFF = 15
# The key of the alert that a successful poll resolves.
UNREADABLE = "unreadable"
log = logging.getLogger(__name__)


async def step(desk: Desk, user_id: str) -> datetime | None:
    interval = timedelta(seconds=desk.settings.mail_poll_seconds)
    if (readings := await asyncio.to_thread(_due, desk, user_id)) is None:
        return None
    if not readings:
        return utc_now() + interval
    failure = None
    try:
        mine = await asyncio.to_thread(account.load, desk, user_id)
        await imap.read(desk.settings, mine, lambda reader: Poll(mine, reader).read(readings))
    except MailError as error:
        failure = str(error)
    except Exception as error:
        log.exception("Reading the mailbox of %s failed unexpectedly", user_id)
        failure = f"Reading it failed ({type(error).__name__}). The server's log has the cause."
    await asyncio.to_thread(_store, desk, user_id, readings, failure)
    if failure:
        failures = min(max(reading.cursor.failures for reading in readings), LONGEST_BACKOFF)
        return utc_now() + interval * min(1 << max(failures - 1, 0), LONGEST_BACKOFF)
    return utc_now() + (timedelta() if any(reading.more for reading in readings) else interval)


def watched(session: Session, user_id: str) -> list[tuple[Cursor, Automation]]:
    active = select(Cursor, Automation).where(Cursor.user_id == user_id, col(Cursor.paused_at).is_(None))
    return list(session.exec(active.where(Automation.id == Cursor.automation_id).order_by(col(Cursor.since))))


async def until_begun(desk: Desk, user_id: str, automation_id: str, source_id: str) -> None:
    """If its trigger is mail, wait briefly for the first poll. After that, no clock decides which mail is new."""
    if source_id == MailReceived.id:
        await desk.db.bell.until(user_id, lambda: _has_begun(desk, automation_id) or None, FIRST_POLL_SECONDS)


def _has_begun(desk: Desk, automation_id: str) -> bool:
    """False while the automation waits for its first poll since it was created or resumed."""
    with desk.db.read() as session:
        cursor = session.get(Cursor, automation_id)
    if cursor is None or cursor.paused_at or cursor.since > utc_now():
        return True
    return cursor.dated_to is not None or cursor.last_error is not None


def _due(desk: Desk, user_id: str) -> list[Reading] | None:
    """None when no automation needs the mailbox."""
    with desk.db.read() as session:
        if not (pairs := watched(session, user_id)):
            return None
        enabled = session.get_one(User, user_id).enabled
        return [
            Reading(Cursor(**cursor.model_dump()), automation.trigger["config"], MOST_QUEUED - automation.queued)
            for cursor, automation in pairs
            if enabled and cursor.since <= utc_now()
        ]


def _store(desk: Desk, user_id: str, readings: list[Reading], failure: str | None) -> None:
    """Messages are queued in the transaction that moves the cursor past them."""
    with desk.db.write() as session:
        now = utc_now()
        told = {reading.cursor.last_error for reading in readings if reading.cursor.told}
        for reading in readings:
            cursor, stored = reading.cursor, session.get(Cursor, reading.cursor.automation_id)
            if stored is None or (stored.version, stored.since) != (cursor.version, cursor.since):
                continue
            automation = session.get_one(Automation, cursor.automation_id)
            for key, event in reading.found.items():
                if not arrivals.is_known(session, automation, key):
                    arrivals.accept(session, automation, key, event, now)
            for cause in reading.skipped:
                _tell(session, automation, {"title": f"{automation.title} skipped a message", "body": cause}, now)
            cursor.last_error = reading.error if reading.done else failure
            cursor.failures = cursor.failures + 1 if cursor.last_error else 0
            if cursor.failures >= TELL_AFTER and not cursor.told and cursor.last_error not in told:
                told.add(cursor.last_error)
                advice = "No mail is lost: it is read once this is fixed. See Settings, Mail."
                notice = {
                    "title": "Your mail cannot be read",
                    "body": f"{cursor.last_error} {advice}",
                    "key": UNREADABLE,
                }
                _tell(session, automation, notice, now)
            if cursor.told and not cursor.failures:
                alerts.resolve_alerts(session, automation, ["mail_failed"], "Mail is read again.", now, key=UNREADABLE)
            cursor.told = cursor.failures >= TELL_AFTER or (cursor.told and cursor.failures > 0)
            if (cursor.last_error, cursor.dated_to) != (stored.last_error, stored.dated_to):
                announce(session, user_id, "mailbox", user_id)
            cursor.version += 1
            stored.sqlmodel_update(cursor.model_dump())


def _tell(session: Session, automation: Automation, notice: Json, now: datetime) -> None:
    item = tell(session, automation, "mail_failed", notice, automation.id, now)
    record(session, automation, "mail_failed", item["seq"], now, attention=item)
