"""Reporting a delivery that has failed permanently: in the inbox, and on the user's other channels."""

from dataclasses import replace
from datetime import datetime

from sqlmodel import Session

from nightdesk.automations import alerts, telling
from nightdesk.mail.addresses import SELF
from nightdesk.notifications.origins import find_origin
from nightdesk.notifications.outbox import MAIL, TEST, enqueue, list_subscribed_channels
from nightdesk.notifications.tables import Channel, Delivery

EVENT = "undelivered"


def report_undelivered(session: Session, channel: Channel, delivery: Delivery, error: str, now: datetime) -> None:
    """While a channel keeps failing, each automation has one unseen alert about it, and other channels get one notice.

    A failed delivery of that notice is not reported in turn.
    """
    if delivery.type == TEST or delivery.type.endswith(f".{EVENT}"):
        return
    automation, occurrence = find_origin(session, delivery.run_id)
    scope = automation.id if automation else alerts.get_user_scope(channel.user_id)
    previous = alerts.find_open_alert(session, scope, EVENT, channel.id)
    if previous and not previous.seen and not (channel.delivered_at and channel.delivered_at > previous.at):
        return
    settings_page = "Mail" if channel.kind == MAIL else "Notifications"
    content = {
        "title": f"A notification did not reach {channel.name}",
        "body": f'"{delivery.title}" was not delivered. {error} See Settings, {settings_page}.',
        "key": channel.id,
    }
    if automation is None:
        alert = alerts.add_user_alert(session, channel.user_id, EVENT, now, **content)
    else:
        run_id, index = (occurrence.run_id, occurrence.index) if occurrence else (scope, automation.occurrence_count)
        alert = alerts.add_alert(session, automation, EVENT, now, run_id=run_id, index=index, **content)
    if channel.failure_reported:
        return
    channel.failure_reported = True
    notice = replace(telling.build_alert_notice(automation, alert), depth=delivery.depth)
    # Mail that was rejected for another recipient can still reach the user.
    can_reach_user = delivery.data.get("recipients", [SELF]) != [SELF]
    for other in list_subscribed_channels(session, channel.user_id, notice.type):
        if other.id != channel.id or can_reach_user:
            enqueue(session, other, notice, now)
