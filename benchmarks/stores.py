"""Filling a data folder through the core, which is far quicker than running each occurrence."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from sqlmodel import Session

from benchmarks.gateway import MANUAL
from benchmarks.servers import NIGHTDESK, Launch, Server
from nightdesk.accounts.tables import User
from nightdesk.automations import admission, attention
from nightdesk.automations.revisions import create_in
from nightdesk.automations.state import last_occurrence
from nightdesk.automations.tables import Automation
from nightdesk.desk import Desk
from nightdesk.runs import steps
from nightdesk.runs.tables import Run
from nightdesk.settings import Settings
from nightdesk.startup import open_desk
from nightdesk.values import utc_now

TARGET = {"bundle_ref": "reminder", "flow_id": "reminder", "input_data": {"prompt": "Check the disk."}}


def add_automation(desk: Desk, session: Session, title: str, runs: int) -> Automation:
    """Each of its runs notified, and the earlier half of that has been seen."""
    request = {"request_id": title, "title": title, "target": TARGET, "trigger": MANUAL}
    automation = create_in(desk, session, session.get_one(User, "admin"), str(uuid4()), request, utc_now())
    for number in range(runs):
        admission.admit_manual(desk, session, automation, str(number), utc_now())
        run = session.get_one(Run, last_occurrence(session, automation).run_id)
        steps.finish(
            session, run, {"response": f"The disk is **{number % 100}%** full.", "notify": True}, "end", utc_now()
        )
    attention.see_up_to(session, automation, runs // 2)
    automation.wake_at = None
    return automation


def filled(fill: Callable[[Desk], None]) -> Server:
    def launch(folder: Path, port: int, token: str) -> Launch:
        started = NIGHTDESK.launch(folder, port, token)
        desk = open_desk(Settings.model_construct(data_dir=Path(started.environment["NIGHTDESK_DATA_DIR"])))
        with closing(desk.db):
            fill(desk)
        return started

    return replace(NIGHTDESK, launch=launch)
