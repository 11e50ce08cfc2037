"""The automation, occurrence and alert that a delivery originates from, and recording its state on them."""

from sqlmodel import Session

from nightdesk.automations.alerts import get_user_scope
from nightdesk.automations.tables import Attention, Automation, Occurrence
from nightdesk.db.database import announce
from nightdesk.notifications.tables import Channel, Delivery
from nightdesk.runs.tables import Run
from nightdesk.values import Json

FAILURE_TYPE = "automation.failed"


def find_origin(session: Session, run_id: str | None) -> tuple[Automation | None, Occurrence | None]:
    """`run_id` may be an automation's own id. A discussion's run has an automation but no occurrence."""
    run = session.get(Run, run_id) if run_id else None
    automation = session.get(Automation, run.automation_id or run.id) if run else None
    if run is None or automation is None or automation.legacy:
        return None, None
    in_occurrence = run.occurrence_index is not None and run.session_kind != "discussion"
    return automation, session.get(Occurrence, (automation.id, run.occurrence_index)) if in_occurrence else None


def find_alert(session: Session, user_id: str, delivery: Delivery) -> Attention | None:
    if delivery.alert_seq is None:
        return None
    automation, _ = find_origin(session, delivery.run_id)
    if delivery.run_id and automation is None:  # deleted since
        return None
    return session.get(Attention, (automation.id if automation else get_user_scope(user_id), delivery.alert_seq))


def record_delivery_state(
    session: Session, channel: Channel, delivery: Delivery, error: str | None = None, *, truncated: bool = False
) -> None:
    """Copy `delivery.status` to rows that outlive the delivery log. A final `error` marks the occurrence too."""
    if alert := find_alert(session, channel.user_id, delivery):
        state: Json = {"channel_id": channel.id, "channel": channel.name, "status": delivery.status}
        state |= {name: value for name, value in (("error", error), ("truncated", truncated)) if value}
        states = {known["channel_id"]: known for known in alert.deliveries} | {channel.id: state}
        alert.deliveries = list(states.values())
    automation, occurrence = find_origin(session, delivery.run_id)
    if automation is None:
        return
    announce(session, channel.user_id, "automation", automation.id)
    if delivery.status == "pending":
        return
    if error and occurrence:
        others = [mark for mark in occurrence.undelivered or [] if mark["channel"] != channel.name]
        occurrence.undelivered = [*others, {"channel": channel.name, "error": error}]
    if delivery.type == FAILURE_TYPE and delivery.status != "delivered":
        reported = automation.reported_failures
        automation.reported_failures = {key: cause for key, cause in reported.items() if key != channel.id}
