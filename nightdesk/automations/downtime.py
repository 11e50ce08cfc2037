"""Detecting that no worker ran ticks for a while, and telling each user what that delayed, merged or skipped."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations.state import current_revision, last_occurrence
from nightdesk.automations.tables import Arrival, Automation, Occurrence
from nightdesk.automations.telling import tell_user
from nightdesk.errors import Refusal
from nightdesk.local_times import stated
from nightdesk.monitoring.tables import Uptime
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.source import EventSource
from nightdesk.values import UNITS, parse_duration

UPTIME_ID = "workers"
# A single tick that starts within this time is not late.
MIN_LATENESS = timedelta(seconds=5)
# An upper bound on what one automation admits between the recovery and the next beat, for the index lookup.
MAX_OCCURRENCES_SINCE_RECOVERY = 200
MAX_LISTED_AUTOMATIONS = 20


@dataclass(frozen=True)
class Delay:
    """The work of one automation that became due during the downtime."""

    title: str
    lateness: timedelta
    tick_count: int = 1
    event_count: int = 0
    # Its last tick was later than `policy.max_lateness` allows.
    is_skipped: bool = False


def record_uptime(session: Session, now: datetime, min_downtime: timedelta) -> None:
    """Record that ticks run at `now`. If they have not for over `min_downtime`, notify the affected users."""
    uptime = session.get(Uptime, UPTIME_ID) or Uptime(id=UPTIME_ID, running_at=now)
    down_since, uptime.running_at = uptime.running_at, now
    session.add(uptime)
    if now - down_since <= min_downtime:
        return
    delays_by_user: dict[str, dict[str, Delay]] = defaultdict(dict)
    for automation, delay in _find_delays(session, down_since, now):
        if delay and (delay.tick_count > 1 or delay.is_skipped or delay.lateness >= MIN_LATENESS):
            delays_by_user[automation.user_id].setdefault(automation.id, delay)
    for user_id, delays in delays_by_user.items():
        tell_user(session, user_id, "downtime", build_downtime_notice(list(delays.values()), down_since, now), now)


def _find_delays(session: Session, down_since: datetime, now: datetime) -> Iterator[tuple[Automation, Delay | None]]:
    """Temporal's timers fire as soon as a worker polls, so some of the late ticks have been admitted already."""
    admitted = select(Automation, Occurrence).where(
        Automation.updated_at > down_since,
        Occurrence.automation_id == Automation.id,
        col(Occurrence.index) > col(Automation.occurrence_count) - MAX_OCCURRENCES_SINCE_RECOVERY,
        Occurrence.started_at > down_since,
        Occurrence.source_id != "manual",
    )
    for automation, occurrence in session.exec(admitted.order_by(col(Occurrence.index))).all():
        tick_count = 1 + (occurrence.coalesced or {}).get("missed_count", 0)
        lateness, is_skipped = occurrence.started_at - occurrence.fired_at, occurrence.status == "missed"
        yield automation, Delay(automation.title, lateness, tick_count, is_skipped=is_skipped)
        yield automation, _get_event_delay(session, automation, down_since, occurrence.started_at)
    pending = select(Automation).where(
        col(Automation.tick_at) <= now,
        Automation.status == "active",
        ~col(Automation.unconfirmed),
        (col(User.id) == Automation.user_id) & col(User.enabled),
    )
    for automation in session.exec(pending).all():
        # The ticks of an automation that waits for a person are late with or without downtime.
        if not automation.busy or last_occurrence(session, automation).status != "waiting":
            yield automation, _get_pending_tick_delay(session, automation, now)


def _get_event_delay(session: Session, automation: Automation, since: datetime, until: datetime) -> Delay | None:
    """For the events that were accepted after `since`, the first of which waited until `until`."""
    if not automation.arrival_count:
        return None
    accepted = Arrival.automation_id == automation.id, col(Arrival.at).between(since, until)
    first_at = session.exec(select(Arrival.at).where(*accepted).order_by(col(Arrival.seq)).limit(1)).first()
    event_count = session.exec(select(func.count()).where(*accepted)).one()
    return Delay(automation.title, until - first_at, event_count=event_count) if first_at else None


def _get_pending_tick_delay(session: Session, automation: Automation, now: datetime) -> Delay | None:
    assert automation.tick_at is not None
    try:
        source = source_of(automation.trigger)
        if isinstance(source, EventSource):
            return Delay(automation.title, now - automation.tick_at, event_count=automation.queued)
        due = source.due(automation.trigger["config"], automation.tick_at, now, automation.fired)
    except Refusal:  # its trigger's package is gone or broken, which its controller reports
        return None
    max_lateness = current_revision(session, automation).definition["policy"].get("max_lateness")
    is_skipped = max_lateness is not None and now - due.at > parse_duration(max_lateness)
    return Delay(automation.title, now - due.at, due.passed_over + 1, is_skipped=is_skipped)


def build_downtime_notice(delays: list[Delay], down_since: datetime, now: datetime) -> dict[str, str]:
    worst_first = sorted(delays, key=lambda delay: (not delay.is_skipped, -delay.tick_count, delay.title))
    lines = [f"- {delay.title}: {_describe_delay(delay)}" for delay in worst_first[:MAX_LISTED_AUTOMATIONS]]
    if unlisted_count := len(delays) - len(lines):
        lines.append(f"- {unlisted_count:,} more automations were late.")
    return {
        "title": f"Nightdesk was down for {_format_duration(now - down_since)}",
        "body": "\n".join([f"No automation could run from {stated(down_since)} to {stated(now)}.", "", *lines]),
    }


def _describe_delay(delay: Delay) -> str:
    if delay.is_skipped:
        runs = "1 run was" if delay.tick_count == 1 else f"{delay.tick_count:,} runs were"
        return f"{runs} skipped, as policy.max_lateness requires."
    if delay.tick_count > 1:
        return f"{delay.tick_count:,} runs were merged into one."
    subject = f"{delay.event_count:,} events were" if delay.event_count > 1 else "1 run was"
    return f"{subject} delayed by {_format_duration(delay.lateness)}."


def _format_duration(duration: timedelta) -> str:
    """In its largest unit and the next, such as "3 hours 5 minutes"."""
    parts: list[str] = []
    remaining_seconds = round(duration.total_seconds())
    for unit_seconds, unit_name in sorted(UNITS.values(), reverse=True):
        amount, remaining_seconds = divmod(remaining_seconds, unit_seconds)
        if amount or parts:
            parts.append(f"{amount} {unit_name}{'' if amount == 1 else 's'}" if amount else "")
    return " ".join(parts[:2]).strip()
