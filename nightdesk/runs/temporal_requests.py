"""Signals and cancels on an embedded Temporal that any local user can reach.

There they have no authority of their own. The Web UI's proxy writes an admin's to the database before it forwards them.
"""

import logging
import re
from uuid import uuid4

from sqlmodel import Session

from nightdesk.automations import occurrences, turn
from nightdesk.automations.plan import BareCommand
from nightdesk.automations.tables import Automation, Occurrence
from nightdesk.desk import Desk
from nightdesk.flows.outside import ASK_FLOW, SOURCE
from nightdesk.flows.tables import Bundle
from nightdesk.runs import steps
from nightdesk.runs.tables import Run
from nightdesk.temporal_access import trusts_bare_requests
from nightdesk.values import utc_now

log = logging.getLogger(__name__)


def is_cancel_authorized(desk: Desk, session: Session, run: Run) -> bool:
    """Whether the cancellation of the workflow of `run` applies to the run."""
    has_ended = occurrences.of_run(session, run)[1].finished_at if run.role == "occurrence" else run.finished
    if has_ended or trusts_bare_requests(desk.settings):
        return True
    # An operator's workflow withdraws its question by cancelling it, and has no other way to do so.
    if run.flow_id == ASK_FLOW and session.get_one(Bundle, run.bundle_key).source == SOURCE:
        return True
    log.warning("Ignored a Temporal cancel of run %s: it did not come through the Web UI.", run.id)
    return False


def record_signal(desk: Desk, workflow_id: str, signal_name: str) -> None:
    """Does nothing unless the signal is a command to a controller."""
    if match := re.fullmatch(r"automation/([^/]+)", workflow_id):
        with desk.db.write() as session:
            if automation := session.get(Automation, match[1]):
                now = utc_now()
                turn.enqueue_bare_command(session, automation, BareCommand(f"temporal:{uuid4()}", signal_name), now)
                automation.wake_at = min(automation.wake_at or now, now)


def record_cancel(desk: Desk, workflow_id: str) -> None:
    """Does nothing unless the workflow is that of an occurrence or a run."""
    with desk.db.write() as session:
        if run := _find_run(session, workflow_id):
            steps.cancel(session, run, utc_now())


def _find_run(session: Session, workflow_id: str) -> Run | None:
    if match := re.fullmatch(r"automation/([^/]+)/occurrence/([0-9]{1,9})", workflow_id):
        occurrence = session.get(Occurrence, (match[1], int(match[2])))
        return session.get(Run, occurrence.run_id) if occurrence else None
    match = re.fullmatch(r"run/([^/]+)", workflow_id)
    run = session.get(Run, match[1]) if match else None
    return run if run and run.temporal_id == workflow_id else None
