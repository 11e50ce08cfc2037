"""A user's channels: adding, changing, testing and removing them."""

import asyncio
import json
import uuid
from datetime import datetime
from typing import Annotated, TypedDict

from pydantic import AfterValidator, Field, StringConstraints
from sqlmodel import Session, col, select

from nightdesk.db import errands
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import AddressError, Refusal
from nightdesk.notifications import log, webhooks
from nightdesk.notifications.kinds import KINDS, recognise
from nightdesk.notifications.origins import record_delivery_state
from nightdesk.notifications.outbox import GROUPS, MAIL, TEST, Notice, enqueue
from nightdesk.notifications.tables import Channel, Delivery
from nightdesk.values import Json, Strict, utc_now

MOST_CHANNELS = 20
PAGE = "/settings/channels"


def _groups(names: list[str]) -> list[str]:
    if not names or set(names) - set(GROUPS):
        raise ValueError(f"choose one or more of {', '.join(GROUPS)}")
    return [name for name in GROUPS if name in names]


Events = Annotated[list[str], AfterValidator(_groups), Field(examples=[list(GROUPS)])]
Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=80)]


class NewChannel(Strict):
    address: str = Field(repr=False, examples=["ntfy://TOPIC", "https://example.com/hook"])
    name: Name = ""
    events: Events | None = None


class ChannelChanges(Strict):
    name: Name | None = None
    events: Events | None = None
    enabled: bool | None = None


class ChannelView(TypedDict):
    channel_id: str
    name: str
    kind: str
    destination: str
    events: list[str]
    enabled: bool
    status: str
    last_error: str | None
    delivered_at: datetime | None
    created_at: datetime


def view(channel: Channel) -> ChannelView:
    working = "failing" if channel.last_error else "working" if channel.delivered_at else "untested"
    return {
        "channel_id": channel.id,
        "name": channel.name,
        "kind": channel.kind,
        "destination": channel.destination,
        "events": channel.events,
        "enabled": channel.enabled,
        "status": working if channel.enabled else "paused",
        "last_error": channel.last_error,
        "delivered_at": channel.delivered_at,
        "created_at": channel.created_at,
    }


def secrets_of(desk: Desk, session: Session, channel_id: str) -> Json:
    return dict(json.loads(desk.vault.get(session, _secret_name(channel_id))))


def list_channels(desk: Desk, user_id: str) -> list[ChannelView]:
    with desk.db.read() as session:
        return [view(channel) for channel in _all_of(session, user_id)]


async def add(desk: Desk, user_id: str, new: NewChannel) -> tuple[ChannelView, str | None]:
    """Also returns a webhook's signing secret."""
    try:
        kind_name, address = recognise(new.address)
        kind = KINDS[kind_name]
        destination = await kind.check(desk.settings, address)
    except AddressError as error:
        raise Refusal("invalid_request", str(error), "address") from None
    channel = Channel(
        id=str(uuid.uuid4()),
        user_id=user_id,
        name=new.name or destination,
        kind=kind_name,
        destination=destination,
        events=new.events or [group for group in GROUPS if kind.for_programs or group != "machine"],
        created_at=utc_now(),
    )
    signing = webhooks.new_secret() if kind.for_programs else None
    await asyncio.to_thread(_store, desk, channel, {"address": address, "signing": signing})
    return view(channel), signing


def change(desk: Desk, user_id: str, channel_id: str, changes: ChannelChanges) -> ChannelView:
    with desk.db.write() as session:
        channel = _owned(session, user_id, channel_id)
        channel.sqlmodel_update(changes.model_dump(exclude_none=True))
        channel.name = channel.name or channel.destination
        if not channel.enabled:
            _wake_pending(session, channel_id)
        announce(session, user_id, "channel", channel_id)
        return view(channel)


def remove(desk: Desk, user_id: str, channel_id: str) -> None:
    with desk.db.write() as session:
        channel = _owned(session, user_id, channel_id)
        _wake_pending(session, channel_id)
        for delivery in _pending(session, channel_id):
            delivery.status = "cancelled"
            record_delivery_state(session, channel, delivery)
        session.delete(channel)
        log.forget(session, col(Delivery.channel_id) == channel_id)
        desk.vault.drop(session, _secret_name(channel_id))
        announce(session, user_id, "channel", channel_id)


def send_test(desk: Desk, user_id: str, channel_id: str) -> log.DeliveryView:
    """One at a time: while a test is on its way, that one is returned."""
    with desk.db.write() as session:
        channel = _owned(session, user_id, channel_id)
        under_way = next((one for one in _pending(session, channel_id) if one.type == TEST), None)
        data = {"channel_id": channel_id}
        notice = Notice(str(uuid.uuid4()), TEST, "A test from Nightdesk", "This channel works.", PAGE, data)
        return log.view(under_way or enqueue(session, channel, notice, utc_now()), [])


def deliveries(desk: Desk, user_id: str, channel_id: str, limit: int) -> list[log.DeliveryView]:
    with desk.db.read() as session:
        return log.latest(session, _owned(session, user_id, channel_id).id, limit)


def _secret_name(channel_id: str) -> str:
    return f"channel/{channel_id}"


def _all_of(session: Session, user_id: str) -> list[Channel]:
    own = select(Channel).where(Channel.user_id == user_id, Channel.kind != MAIL)
    return list(session.exec(own.order_by(col(Channel.created_at))))


def _owned(session: Session, user_id: str, channel_id: str) -> Channel:
    channel = session.get(Channel, channel_id)
    if channel is None or channel.user_id != user_id or channel.kind == MAIL:
        raise Refusal("not_found", "There is no such channel.")
    return channel


def _store(desk: Desk, channel: Channel, secrets: Json) -> None:
    with desk.db.write() as session:
        if len(_all_of(session, channel.user_id)) >= MOST_CHANNELS:
            raise Refusal("invalid_state", f"You can have at most {MOST_CHANNELS} channels. Remove one first.")
        session.add(channel)
        desk.vault.put(session, _secret_name(channel.id), json.dumps(secrets).encode())
        announce(session, channel.user_id, "channel", channel.id)


def _pending(session: Session, channel_id: str) -> list[Delivery]:
    return list(session.exec(select(Delivery).where(Delivery.channel_id == channel_id, Delivery.status == "pending")))


def _wake_pending(session: Session, channel_id: str) -> None:
    """So that their workflows end now."""
    for delivery in _pending(session, channel_id):
        errands.wake(session, errands.DELIVERY, delivery.id, utc_now())
