"""The queue between an event, such as a webhook's call or a message, and the occurrence that gets it."""

import secrets
from datetime import datetime, timedelta
from typing import cast

from sqlalchemy import delete
from sqlmodel import Session, col, select

from nightdesk.automations import rejections
from nightdesk.automations.state import arm, record, wake_controller
from nightdesk.automations.tables import Arrival, Automation
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.models import untrusted
from nightdesk.triggers.event_depth import MAX_EVENT_DEPTH
from nightdesk.triggers.mail import MailReceived
from nightdesk.triggers.registry import is_event, source_of
from nightdesk.triggers.source import Batch, EventSource
from nightdesk.values import Json

REPEATS_KNOWN_FOR = timedelta(days=7)
EMPTY_QUEUE_TEXT = "No delivery was queued, so this run has no body."


def is_known(session: Session, automation: Automation, key: str) -> bool:
    same = select(Arrival.seq).where(Arrival.automation_id == automation.id, Arrival.key == key)
    return session.exec(same).first() is not None


def has_key_with_prefix(session: Session, automation: Automation, prefix: str) -> bool:
    """Return whether any key starts with `prefix` and a colon."""
    in_range = Arrival.key >= f"{prefix}:", Arrival.key < f"{prefix};"
    return (
        session.exec(select(Arrival.seq).where(Arrival.automation_id == automation.id, *in_range)).first() is not None
    )


def accept(session: Session, automation: Automation, key: str, payload: Json, now: datetime) -> bool:
    """Queue an event whose `key` is not known. The caller decides how long `automation.queued` may grow.

    If `payload["depth"]` exceeds the maximum, report a loop, queue nothing and return False.
    """
    if (depth := payload.get("depth", 0)) > MAX_EVENT_DEPTH:
        rejections.report_loop(session, automation, depth, now)
        return False
    automation.arrival_count += 1
    automation.queued += 1
    seq = automation.arrival_count
    session.add(Arrival(automation_id=automation.id, seq=seq, key=key, at=now, payload=payload))
    if automation.tick_at is None:
        arm(automation, now)
        if not automation.busy:
            wake_controller(session, automation, now)
    announce(session, automation.user_id, "automation", automation.id)
    return True


def take(session: Session, automation: Automation, source: EventSource, now: datetime) -> tuple[Batch, list[str]]:
    """The oldest events that one occurrence gets, and their keys."""
    config, own = automation.trigger["config"], col(Arrival.automation_id) == automation.id
    taken = automation.arrival_count - automation.queued
    waiting = select(Arrival).where(own, Arrival.seq > taken).order_by(col(Arrival.seq))
    rows = session.exec(waiting.limit(source.batch_size(config))).all()
    rows = rows[: source.fitting([row.payload or {} for row in rows])]
    events = [dict(row.payload or {}) for row in rows]
    depth = max(event.pop("depth", 0) for event in events)
    batch = source.present(config, events)
    for row in rows:
        row.payload = None
    if not source.keeps_keys(config):
        oldest = select(Arrival.seq).where(own, Arrival.seq <= taken).order_by(col(Arrival.seq)).limit(2 * len(rows))
        stale = col(Arrival.at) < now - REPEATS_KNOWN_FOR
        session.exec(delete(Arrival).where(own, col(Arrival.seq).in_(oldest), stale))
    automation.queued, automation.batch_at = automation.queued - len(rows), now
    arm(automation, now)
    if not automation.queued and automation.attention_count:
        rejections.resolve_overflow(session, automation, now)
    marks = {"source": f"{source.id}@{source.version}", "content_trust": "untrusted", "notice": untrusted.NOTICE}
    return Batch(marks | batch.value, _mark_untrusted(batch.text), batch.summary, depth), [row.key for row in rows]


def discard_queue(session: Session, automation: Automation, now: datetime) -> None:
    """Delete the queued events with their keys, so that a redelivery is not taken for a duplicate."""
    if not (discarded_count := automation.queued):
        return
    is_queued = col(Arrival.seq) > automation.arrival_count - discarded_count
    session.exec(delete(Arrival).where(col(Arrival.automation_id) == automation.id, is_queued))
    automation.queued = 0
    arm(automation, now)
    rejections.resolve_overflow(session, automation, now)
    record(session, automation, "discarded", automation.state_version, now, count=discarded_count)


def check_can_run_now(desk: Desk, automation: Automation) -> None:
    """Raise Refusal if the queue is empty and the trigger cannot run without an event."""
    if automation.trigger["source_id"] == MailReceived.id and not automation.queued:
        polling = f"The mailbox is checked for new mail every {desk.settings.mail_poll_seconds:g} seconds"
        message = f"No mail is queued for this automation, so nothing was run. {polling} while it is active."
        raise Refusal("invalid_state", message)


def take_for_manual_run(
    desk: Desk, session: Session, automation: Automation, now: datetime
) -> tuple[Batch | None, list[str]]:
    """Return the batch for a manual occurrence and its keys. The batch is None unless the trigger has a queue."""
    if not is_event(automation.trigger):
        return None, []
    check_can_run_now(desk, automation)
    if not automation.queued:
        return Batch({}, _mark_untrusted(EMPTY_QUEUE_TEXT), ""), []
    return take(session, automation, cast(EventSource, source_of(automation.trigger)), now)


def _mark_untrusted(text: str) -> str:
    return untrusted.marked(text, secrets.token_hex(8))
