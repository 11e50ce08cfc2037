"""Reporting events that start no run. A sender may never retry, so the owner is alerted once per episode."""

from datetime import datetime, timedelta

from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.automations import alerts
from nightdesk.automations.state import record
from nightdesk.automations.tables import Automation, Hook
from nightdesk.automations.telling import tell
from nightdesk.db.database import announce
from nightdesk.errors import Refusal, TryLater
from nightdesk.triggers.event_depth import MAX_EVENT_DEPTH
from nightdesk.values import Json

# The length of an episode whose end cannot be observed.
ALERT_INTERVAL = timedelta(days=1)
INTERVAL_NOTE = "For the next 24 hours, the same cause raises no further alert."


def record_rejection(session: Session, automation: Automation, error: Refusal, now: datetime) -> None:
    """Count a rejected webhook delivery. Alert the owner unless the automation was stopped on purpose."""
    hook = session.get_one(Hook, automation.id)
    hook.rejected_count, hook.rejected_at = hook.rejected_count + 1, now
    announce(session, automation.user_id, "automation", automation.id)
    if automation.status != "active" or not session.get_one(User, automation.user_id).enabled:
        return
    if not isinstance(error, TryLater):
        body = f"{error.message} No run was started. The automation's page counts rejections. {INTERVAL_NOTE}"
        notice = {"title": f"{automation.title} rejected a delivery", "body": body, "key": error.code}
        _alert_once_per_interval(session, automation, "rejected", notice, now)
    elif not alerts.has_open_alert(session, automation.id, "overflow"):
        body = (
            f"Its queue is full at {automation.queued:,} deliveries, so new ones are rejected with HTTP 429. Check"
            " whether a run is waiting for you or is slow. Some senders, such as GitHub, do not retry: once there is"
            " room, redeliver from there. The automation's page counts rejections."
        )
        _alert(
            session, automation, "overflow", {"title": f"{automation.title} is rejecting deliveries", "body": body}, now
        )


def resolve_overflow(session: Session, automation: Automation, now: datetime) -> None:
    alerts.resolve_alerts(session, automation, ["overflow"], "The queue is empty again.", now)


def report_loop(session: Session, automation: Automation, depth: int, now: datetime) -> None:
    """The alert is sent with a depth above the maximum, so it starts no run wherever it arrives."""
    body = (
        f"An event was dropped because it followed a chain of {depth} notifications, and the maximum is"
        f" {MAX_EVENT_DEPTH}. A channel or a mail recipient probably leads back to the trigger of an automation that"
        f" notifies. Remove it, or narrow its events. {INTERVAL_NOTE}"
    )
    notice = {"title": f"{automation.title} is in a notification loop", "body": body, "key": "loop"}
    _alert_once_per_interval(session, automation, "loop", notice, now, depth=MAX_EVENT_DEPTH + 1)


def _alert_once_per_interval(
    session: Session, automation: Automation, event: str, notice: Json, now: datetime, depth: int | None = None
) -> None:
    previous_alert = alerts.find_open_alert(session, automation.id, event, notice["key"])
    if previous_alert is None or abs(now - previous_alert.at) >= ALERT_INTERVAL:
        _alert(session, automation, event, notice, now, depth)


def _alert(
    session: Session, automation: Automation, event: str, notice: Json, now: datetime, depth: int | None = None
) -> None:
    item = tell(session, automation, event, notice, automation.id, now, depth=depth)
    record(session, automation, event, item["seq"], now, attention=item)
