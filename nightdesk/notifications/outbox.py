"""Telling a user something. The rows commit with whatever caused them, and the `Delivery` workflow does the sending."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from nightdesk.db import errands
from nightdesk.db.database import announce
from nightdesk.notifications import log
from nightdesk.notifications.depth import get_outgoing_depth
from nightdesk.notifications.origins import find_origin, record_delivery_state
from nightdesk.notifications.tables import Channel, Delivery
from nightdesk.notifications.text import shorten_text
from nightdesk.values import Json, digest

GROUPS = {
    "approvals": "Sign-ins that wait for your approval",
    "security": "Keys, passkeys and sign-in windows",
    "automations": "Results, failures and questions of automations",
    "machine": "Runs that are due, for an agent to pick up",
}
_GROUP_OF = {"run.due": "machine", "approval": "approvals"} | dict.fromkeys(
    ("automation", "run", "system"), "automations"
)
# The kind of a user's one mail channel. It is set up with their mailbox, and has switches in place of groups.
MAIL = "email"
MAIL_FAILURES, MAIL_APPROVALS = "mail_failures", "mail_approvals"
_SWITCH_OF: dict[str, str | None] = {
    **dict.fromkeys(("automation", "system"), MAIL_FAILURES),
    # Results are mailed only by automations that have the `email` channel.
    **dict.fromkeys(("automation.notified", "system.notified", "automation.proposed")),
    **dict.fromkeys(("automation.waiting", "automation.held", "approval.requested"), MAIL_APPROVALS),
}
TEST = "channel.test"
LONGEST_TITLE = 200
# For a failing channel. One that works is left to clear any burst.
MOST_PENDING = 1000
_ENABLED = select(Channel).where(Channel.user_id == bindparam("user_id"), col(Channel.enabled))


@dataclass(frozen=True)
class Notice:
    """A channel gets one `id` once. `path` opens the item in the console, and `data` holds ids only."""

    id: str
    type: str
    title: str
    body: str
    path: str
    data: Json
    # From then on it is not worth sending.
    expires_at: datetime | None = None
    # The run, or the automation, that it is about. That adds the automation's title and determines the event depth.
    run_id: str | None = None
    alert_seq: int | None = None
    # Overrides the event depth.
    depth: int | None = None


def group_of(event_type: str) -> str:
    return _GROUP_OF.get(event_type) or _GROUP_OF.get(event_type.partition(".")[0], "security")


def list_subscribed_channels(session: Session, user_id: str, event_type: str) -> list[Channel]:
    switch = _SWITCH_OF.get(event_type, _SWITCH_OF.get(event_type.partition(".")[0]))
    enabled = session.exec(_ENABLED, params={"user_id": user_id})
    return [one for one in enabled if (switch if one.kind == MAIL else group_of(event_type)) in one.events]


def notify(session: Session, user_id: str, notice: Notice, now: datetime) -> None:
    for channel in list_subscribed_channels(session, user_id, notice.type):
        enqueue(session, channel, notice, now)


def _build_full_title(session: Session, notice: Notice) -> str:
    automation, _ = find_origin(session, notice.run_id)
    if automation is None or f" {automation.title} " in f" {notice.title} ":
        return notice.title
    return f"{automation.title}: {notice.title}"


def enqueue(session: Session, channel: Channel, notice: Notice, now: datetime) -> Delivery:
    """For this channel, whatever events it wants."""
    delivery_id = "dlv_" + digest([channel.id, notice.id])[:32]
    if known := session.get(Delivery, delivery_id):
        return known
    if channel.last_error:
        _make_room(session, channel, now)
    full_title = _build_full_title(session, notice)
    title = shorten_text(full_title, LONGEST_TITLE)
    delivery = Delivery(
        id=delivery_id,
        channel_id=channel.id,
        event_id="evt_" + digest([channel.user_id, notice.id])[:32],
        type=notice.type,
        title=title,
        body=notice.body if title == full_title else f"{full_title}\n\n{notice.body}",
        path=notice.path,
        data=notice.data,
        run_id=notice.run_id,
        alert_seq=notice.alert_seq,
        depth=notice.depth or get_outgoing_depth(session, notice.run_id),
        next_at=now,
        expires_at=notice.expires_at,
        created_at=now,
    )
    session.add(delivery)
    record_delivery_state(session, channel, delivery)
    errands.wake(session, errands.DELIVERY, delivery_id, now)
    announce(session, channel.user_id, "channel", channel.id)
    return delivery


def _make_room(session: Session, channel: Channel, now: datetime) -> None:
    """Give up on the oldest news of automations. The newest is what finds out that the channel works again."""
    routine = col(Delivery.type).startswith("automation.") | col(Delivery.type).startswith("run.")
    waiting = select(Delivery).where(Delivery.channel_id == channel.id, Delivery.status == "pending", routine)
    # Two for each one added, so that a backlog from before it was failing shrinks.
    surplus = session.exec(waiting.order_by(col(Delivery.created_at).desc()).offset(MOST_PENDING - 1).limit(2)).all()
    for delivery in surplus:
        delivery.status = "failed"
        record_delivery_state(session, channel, delivery, f"It was dropped from a full queue. {channel.last_error}")
        errands.wake(session, errands.DELIVERY, delivery.id, now)  # so that its workflow ends
        log.forget(session, col(Delivery.id) == delivery.id)
