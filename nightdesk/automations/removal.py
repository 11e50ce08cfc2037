"""Deleting an archived automation with its history, its discussions and their files."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from sqlalchemy import delete, func
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import attachments, hooks, inbox
from nightdesk.automations.state import owned
from nightdesk.automations.tables import Arrival, Attention, Automation, Command, Handover, Occurrence, Revision
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.runs.artifacts import folder_of
from nightdesk.runs.overdue import RunAddress, address_of
from nightdesk.runs.tables import FINISHED, Artifact, Checkpoint, LedgerRecord, Run, RunInput, Spending, Step, Turn
from nightdesk.values import utc_now

# Occurrences in one transaction, so that a long history does not hold up other writers.
BATCH = 500


def remove(desk: Desk, user: User, automation_id: str) -> list[RunAddress]:
    """The oldest history goes first, so one that is cut short can be repeated. Returns the runs that were open."""
    stopped: list[RunAddress] = []
    done = False
    while not done:
        with desk.db.write() as session:
            automation = _removable(session, user, automation_id)
            oldest = session.exec(select(func.min(Occurrence.index)).where(Occurrence.automation_id == automation_id))
            first = oldest.one() or 0
            done = first + BATCH > automation.occurrence_count
            folders = drop_runs(desk, session, automation, range(first, first + BATCH), stopped)
            if done:
                hooks.drop(desk, session, automation)
                _drop_automation(session, automation)
                folders.append(desk.workspace(automation.folder))
            session.flush()
            bins = discard(desk, folders)
    erase(bins)
    return stopped


def _removable(session: Session, user: User, automation_id: str) -> Automation:
    automation = owned(session, user, automation_id)
    if automation.archived_at is None:
        raise Refusal("invalid_state", "Only an archived automation can be deleted. Archive it first.")
    if automation.busy or inbox.pending(session, automation_id):
        raise Refusal("automation_busy", "An occurrence or a command is still in progress. Try again when it ends.")
    return automation


def drop_runs(
    desk: Desk, session: Session, automation: Automation, indexes: Collection[int], stopped: list[RunAddress]
) -> list[Path]:
    """Delete these occurrences with all their runs, and return the folders that those leave."""
    wanted = col(Run.automation_id) == automation.id, col(Run.occurrence_index).in_(indexes)
    ids = select(Run.id).where(*wanted)
    for run in session.exec(select(Run).where(*wanted, col(Run.status).not_in(FINISHED))):
        stopped.append(address_of(run))
        announce(session, run.user_id, "run", run.id)
    with_artifacts = session.exec(select(Artifact.run_id).where(col(Artifact.run_id).in_(ids)).distinct())
    discussed = select(Run.session_id, Run.folder).where(*wanted, Run.role == "discussion").distinct()
    discussions = dict(session.exec(discussed).all())
    folders = [*(folder_of(desk, run_id) for run_id in with_artifacts), *map(desk.workspace, discussions.values())]
    session.exec(delete(Turn).where(col(Turn.user_id) == automation.user_id, col(Turn.session_id).in_(discussions)))
    session.exec(delete(Command).where(col(Command.target_id).in_(ids)))
    for table in (RunInput, Checkpoint, Step, LedgerRecord, Artifact):
        session.exec(delete(table).where(col(table.run_id).in_(ids)))
    session.exec(delete(Run).where(*wanted))
    these = col(Occurrence.automation_id) == automation.id, col(Occurrence.index).in_(indexes)
    session.exec(delete(Occurrence).where(*these))
    return folders


def _drop_automation(session: Session, automation: Automation) -> None:
    attachments.detach(session, automation, utc_now())
    own = (table.automation_id for table in (Revision, Attention, Arrival, Handover))
    for column in (*own, Spending.spender, Command.target_id, LedgerRecord.run_id, Run.id):
        session.exec(delete(col(column).class_).where(col(column) == automation.id))  # type: ignore[attr-defined]
    own_session = col(Turn.user_id) == automation.user_id, col(Turn.session_id) == automation.session_id
    session.exec(delete(Turn).where(*own_session))
    session.delete(automation)
    announce(session, automation.user_id, "automation", automation.id)


def discard(desk: Desk, folders: list[Path]) -> list[Path]:
    """Move folders out of the way, which is quick enough for a transaction. Returns what to `erase` after it."""
    trash = desk.settings.data_dir / "trash"
    trash.mkdir(exist_ok=True)
    bin = Path(mkdtemp(dir=trash))
    for number, folder in enumerate(folders):
        with suppress(FileNotFoundError):
            folder.rename(bin / str(number))
    return list(trash.iterdir())  # with whatever an interrupted removal left


def erase(bins: list[Path]) -> None:
    for bin in bins:
        for parent, names, _ in os.walk(bin):
            for name in names:
                if not (below := Path(parent, name)).is_symlink():
                    with suppress(OSError):
                        below.chmod(0o700)  # a command may have made it read-only
        shutil.rmtree(bin, ignore_errors=True)
