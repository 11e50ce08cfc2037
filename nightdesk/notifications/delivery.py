"""The step of the `Delivery` workflow: one attempt, and when to make the next.

An attempt is recorded after it is made, so a crash between the two sends the event again, under the same id.
Mail is the exception: see mail/smtp.py.
"""

import asyncio
from datetime import datetime, timedelta

from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.mail import channel as mail
from nightdesk.notifications import log
from nightdesk.notifications.channels import secrets_of
from nightdesk.notifications.exchange import Reply, fit_to_keep
from nightdesk.notifications.kinds import KINDS
from nightdesk.notifications.origins import find_alert, record_delivery_state
from nightdesk.notifications.outbox import MAIL, TEST
from nightdesk.notifications.tables import Attempt, Channel, Delivery
from nightdesk.notifications.text import RESOLVED_PREFIX
from nightdesk.notifications.undelivered import report_undelivered
from nightdesk.values import Json, parse_duration, utc_now

PAUSES = [parse_duration(pause) for pause in ("5s", "30s", "2m", "10m", "30m", "1h", "2h", "4h", "8h", "8h")]
FAILING_AFTER = 3


def verdict(delivery: Delivery, reply: Reply, now: datetime) -> tuple[str, datetime | None]:
    """The status after an attempt, which `delivery.attempts` already counts, and the time of the next."""
    if reply.error is None:
        return "delivered", None
    if reply.permanent or delivery.type == TEST or delivery.attempts > len(PAUSES):
        return "failed", None
    next_at = now + max(PAUSES[delivery.attempts - 1], min(reply.retry_after, PAUSES[-1]))
    return ("expired", None) if delivery.expires_at and next_at >= delivery.expires_at else ("pending", next_at)


async def step(desk: Desk, delivery_id: str) -> datetime | None:
    if (found := await asyncio.to_thread(_read, desk, delivery_id)) is None:
        return None
    delivery, channel, wanted = found
    began = utc_now()
    if not wanted or (delivery.expires_at and delivery.expires_at <= began):
        await asyncio.to_thread(_drop, desk, delivery_id, "expired" if wanted else "cancelled")
        return None
    if delivery.next_at and began < delivery.next_at:
        return delivery.next_at
    if channel.kind == MAIL:
        reply = await mail.send(desk, channel.user_id, delivery)
        return await asyncio.to_thread(_record, desk, delivery_id, reply, "", began)
    try:
        secrets = await asyncio.to_thread(_secrets, desk, channel.id)
    except Refusal as refusal:
        address, reply = "", Reply(refusal.message)
    else:
        address, reply = secrets["address"], await KINDS[channel.kind].send(desk.settings, secrets, delivery)
    return await asyncio.to_thread(_record, desk, delivery_id, reply, address, began)


def _pending(session: Session, delivery_id: str) -> tuple[Delivery, Channel] | None:
    delivery = session.get(Delivery, delivery_id)
    if delivery is None or delivery.status != "pending":
        return None
    return delivery, session.get_one(Channel, delivery.channel_id)


def _read(desk: Desk, delivery_id: str) -> tuple[Delivery, Channel, bool] | None:
    with desk.db.read() as session:
        if (found := _pending(session, delivery_id)) is None:
            return None
        delivery, channel = found
        wanted = session.get_one(User, channel.user_id).enabled and (channel.enabled or delivery.type == TEST)
        alert = find_alert(session, channel.user_id, delivery) if delivery.attempts else None
    if alert and alert.resolved_at:  # a retry can arrive after the notice of recovery
        delivery = Delivery(**delivery.model_dump())
        delivery.title = RESOLVED_PREFIX + delivery.title
    return delivery, channel, wanted


def _secrets(desk: Desk, channel_id: str) -> Json:
    with desk.db.read() as session:
        return secrets_of(desk, session, channel_id)


def _drop(desk: Desk, delivery_id: str, status: str) -> None:
    with desk.db.write() as session:
        if found := _pending(session, delivery_id):
            delivery, channel = found
            _move(session, delivery, channel, status, None)
            record_delivery_state(session, channel, delivery)


def _record(desk: Desk, delivery_id: str, reply: Reply, address: str, began: datetime) -> datetime | None:
    now = utc_now()
    with desk.db.write() as session:
        if (found := _pending(session, delivery_id)) is None:
            return None
        delivery, channel = found
        delivery.attempts += 1
        delivery.sent_parts += reply.sent_parts
        error = reply.error and fit_to_keep(reply.error, address, channel.destination)
        session.add(
            Attempt(
                delivery_id=delivery_id,
                number=delivery.attempts,
                at=began,
                milliseconds=(now - began) // timedelta(milliseconds=1),
                http_status=reply.status,
                error=error,
                reply=fit_to_keep(reply.content.decode(errors="replace"), address, channel.destination),
            )
        )
        status, next_at = verdict(delivery, reply, now)
        if error is None:
            channel.failures, channel.last_error, channel.delivered_at = 0, None, now
            channel.failure_reported = False
        else:
            channel.failures += 1
            if next_at is None or channel.last_error or channel.failures >= FAILING_AFTER:
                channel.last_error = error
        _move(session, delivery, channel, status, next_at)
        record_delivery_state(session, channel, delivery, error, truncated=reply.truncated)
        if error and next_at is None:
            report_undelivered(session, channel, delivery, error, now)
        return next_at


def _move(session: Session, delivery: Delivery, channel: Channel, status: str, next_at: datetime | None) -> None:
    delivery.status, delivery.next_at = status, next_at
    announce(session, channel.user_id, "channel", channel.id)
    if next_at is None:
        delivery.body = ""
        log.prune(session, channel.id, utc_now())
