"""What the rows say should have happened by now. Claiming one puts it off, so workers do not repeat each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Text, cast, func, update
from sqlmodel import Session, col, select

from nightdesk.automations.state import last_occurrence
from nightdesk.automations.tables import Automation, Occurrence
from nightdesk.db import errands
from nightdesk.db.tables import Errand
from nightdesk.desk import Desk
from nightdesk.runs.tables import Run

GRACE = timedelta(seconds=4)
# How long a claim puts the next one off, before the grace.
RESPITE = timedelta(seconds=1)
BATCH = 50
# Well over what a power cut can cost Temporal's store.
MAY_BE_LOST = timedelta(hours=1)


@dataclass(frozen=True)
class RunAddress:
    run_id: str
    workflow_id: str
    # Set for an occurrence, whose workflow only its controller may start.
    automation_id: str | None


@dataclass(frozen=True)
class Overdue:
    automations: Sequence[Automation]
    # Those that are late for their next attempt. Between two attempts, no run is due that could speak for them.
    occurrences: Sequence[Occurrence]
    runs: Sequence[Run]
    errands: Sequence[Errand]


def address_of(run: Run) -> RunAddress:
    return RunAddress(run.id, run.temporal_id, run.automation_id if run.role == "occurrence" else None)


def claim_overdue(desk: Desk, now: datetime, *, in_burst: bool) -> Overdue:
    """The automations whose controller is late, and the runs and errands that are, longest overdue first.

    In a burst, most late controllers are only waiting for their turn.
    """
    late_automations = select(Automation).where(col(Automation.wake_at) < now - GRACE).order_by(col(Automation.wake_at))
    late_runs = select(Run).where(col(Run.due_at) < now - GRACE).order_by(col(Run.due_at))
    with desk.db.write() as session:
        automations = session.exec(late_automations.limit(2 if in_burst else BATCH)).all()
        runs = session.exec(late_runs.limit(BATCH)).all()
        for automation in automations:
            automation.wake_at = now + RESPITE
        for run in runs:
            run.due_at = now + RESPITE
        late_errands = errands.claim_late(session, now - GRACE, now + RESPITE, BATCH)
        current = [last_occurrence(session, automation) for automation in automations if automation.busy]
    late_retries = [one for one in current if one.retry_at and one.retry_at < now - GRACE]
    return Overdue(automations, late_retries, runs, late_errands)


def repeat_latest_stops(session: Session, now: datetime) -> None:
    """Temporal may have come back without them, and an operator's workflow would carry on. A turn sends them again."""
    if latest := session.exec(select(func.max(Automation.updated_at))).one():
        stopped = cast(Automation.cancelled, Text) != "[]", col(Automation.updated_at) > latest - MAY_BE_LOST
        not_due = col(Automation.wake_at).is_(None) | (col(Automation.wake_at) > now)
        session.exec(update(Automation).where(*stopped, not_due).values(wake_at=now))


def check_outside_runs(session: Session, now: datetime) -> None:
    """Temporal may have come back without the operators' workflows. No other run that waits on one below has a time."""
    below = col(Run.waiting)["reason"].as_string() == "subworkflow"
    session.exec(update(Run).where(col(Run.due_at) > now, below).values(due_at=now))
