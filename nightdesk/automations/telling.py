"""Raising an alert: an item in the inbox, and a notice on the user's channels."""

import re
from dataclasses import replace
from datetime import datetime

from sqlmodel import Session, select

from nightdesk.automations import alerts, rules
from nightdesk.automations.state import current_revision, record
from nightdesk.automations.tables import Attention, Automation, Occurrence
from nightdesk.notifications.outbox import Notice, enqueue, list_subscribed_channels, notify
from nightdesk.runs.tables import Run
from nightdesk.values import Json, digest

# Times, counts and ids differ between failures that have one cause. Three digits may be an HTTP status.
_VARYING = re.compile(r"\b(?![0-9]{3}\b)\w*[0-9]\w*")


def last_answer(session: Session, automation: Automation) -> str | None:
    last = Occurrence.automation_id == automation.id, Occurrence.index == automation.answered_index
    return session.exec(select(Run.answer).where(*last, Run.id == Occurrence.run_id)).first()


def build_notice(automation: Automation, event: str, key: object, content: Json, run_id: str, index: int) -> Notice:
    """`run_id` is the automation's own id for an event that concerns no single occurrence."""
    suffix = "/passkeys" if event == "unconfirmed" else "" if run_id == automation.id else f"?upto={index}#turn-{index}"
    return Notice(
        # A deleted automation can be created again under the same id.
        id=f"{automation.id}-{automation.created_at.isoformat()}-{event}-{key}",
        type=f"automation.{event}",
        title=content["title"],
        body=content["body"],
        path=f"/automations/{automation.id}{suffix}",
        data={"automation_id": automation.id, "run_id": run_id, "index": index},
        run_id=run_id,
    )


def build_alert_notice(automation: Automation | None, alert: Attention) -> Notice:
    # Sequence numbers are used again after a restore, and receivers drop a repeated event id.
    key, content = f"{alert.seq}-{alert.at.isoformat()}", {"title": alert.title, "body": alert.body}
    if automation is None:
        notice = Notice(f"system-{key}", f"system.{alert.event}", alert.title, alert.body, "/", {})
    else:
        notice = build_notice(automation, alert.event, key, content, alert.run_id, alert.index)
    return replace(notice, alert_seq=alert.seq)


def build_ledger_item(alert: Attention) -> Json:
    """The alert as the contract's ledger events show it."""
    body = alert.body[: rules.NOTICE_BODY_LENGTH]
    return {"kind": alert.kind, "seq": alert.seq, "title": alert.title, "body": body, "channels": ["console"]}


def tell(
    session: Session,
    automation: Automation,
    event: str,
    notice: Json,
    run_id: str,
    now: datetime,
    *,
    send: bool = True,
    depth: int | None = None,
) -> Json:
    """`notice` has `title`, `body` and optionally `key`. `depth` overrides the event depth. Returns the ledger item."""
    alert = alerts.add_alert(
        session, automation, event, now, run_id=run_id, index=automation.occurrence_count, **notice
    )
    if send:
        notify(session, automation.user_id, replace(build_alert_notice(automation, alert), depth=depth), now)
    return build_ledger_item(alert)


def tell_user(session: Session, user_id: str, event: str, notice: Json, now: datetime) -> None:
    """Raise an alert that belongs to no automation. Its event type is `system.<event>`."""
    alert = alerts.add_user_alert(session, user_id, event, now, **notice)
    notify(session, user_id, build_alert_notice(None, alert), now)


def tell_of_wait(session: Session, automation: Automation, wait: Json, now: datetime) -> None:
    if not automation.legacy:
        calls = ", ".join(call["name"] for call in wait["details"]) if wait["kind"] == "tool_approval" else None
        body = f"It wants to run {calls}." if calls else wait.get("prompt", "It waits for your answer.")
        key = digest([wait["run_id"], wait["wait_key"]])[:16]
        content = {"title": f"{automation.title} needs you", "body": body}
        notice = build_notice(automation, "waiting", key, content, wait["run_id"], automation.occurrence_count)
        notify(session, automation.user_id, notice, now)


def tell_of_failure(
    session: Session, automation: Automation, occurrence: Occurrence, cause: str, now: datetime
) -> Json:
    """The inbox gets each failure. Each channel gets one of a streak with the same cause."""
    missed = occurrence.status == "missed"
    content = {"title": f"{automation.title} {'was missed' if missed else 'failed'}", "body": cause}
    if missed and not occurrence.handed_over:
        return tell(session, automation, "missed", content, occurrence.run_id, now)
    alert = alerts.add_alert(
        session, automation, "failed", now, run_id=occurrence.run_id, index=occurrence.index, **content
    )
    notice, cause_digest = build_alert_notice(automation, alert), digest(_VARYING.sub("#", cause))
    for channel in list_subscribed_channels(session, automation.user_id, notice.type):
        if automation.reported_failures.get(channel.id) != cause_digest:
            automation.reported_failures = automation.reported_failures | {channel.id: cause_digest}
            enqueue(session, channel, notice, now)
    automation.failure_streak += 1
    most = current_revision(session, automation).definition["policy"].get("pause_after_failures")
    if most and automation.failure_streak >= most and automation.status == "active":
        times = f"{automation.failure_streak} times in a row" if automation.failure_streak > 1 else "once"
        pause_for(session, automation, f"It failed {times} (policy.pause_after_failures). Fix the cause", now)
    return build_ledger_item(alert)


def end_failure_streak(
    session: Session, automation: Automation, occurrence: Occurrence, answer: str, now: datetime
) -> None:
    """Call for each completed occurrence. Only the channels that received a failure receive the recovery."""
    if automation.answered_index < occurrence.index - 1:
        alerts.resolve_alerts(session, automation, alerts.FAILURE_EVENTS, "A later run completed.", now)
    if automation.reported_failures:
        content = {"title": f"{automation.title} works again", "body": answer}
        notice = build_notice(automation, "recovered", occurrence.index, content, occurrence.run_id, occurrence.index)
        for channel in list_subscribed_channels(session, automation.user_id, notice.type):
            if channel.id in automation.reported_failures:
                enqueue(session, channel, notice, now)
        automation.reported_failures = {}
    automation.answered_index, automation.failure_streak = occurrence.index, 0


def pause_for(session: Session, automation: Automation, cause: str, now: datetime) -> None:
    automation.paused = True
    notice = {"title": f"{automation.title} was paused", "body": f"{cause}, then resume it."}
    tell(session, automation, "paused", notice, automation.id, now)
    record(session, automation, "paused", automation.state_version, now, command_id=None)
