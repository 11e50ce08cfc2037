"""Deleting old occurrences that nothing needs any more. Those that stay keep their numbers, so a history has gaps."""

from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile

from sqlalchemy import delete, or_
from sqlmodel import Session, col, select

from nightdesk.automations import removal, user_alerts
from nightdesk.automations.definition import history_tokens
from nightdesk.automations.state import last_occurrence
from nightdesk.automations.tables import Attention, Automation, Handover, Occurrence
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.runs import history, ledger
from nightdesk.runs.tables import FINISHED, Run, RunInput, Turn

BATCH = 50
AUTOMATIONS_AT_ONCE = 500
_UNSETTLED = or_(col(Run.status).not_in(FINISHED), col(Run.due_at).is_not(None))


def prune(desk: Desk, before: datetime) -> Iterator[int]:
    """Each step is at most one small transaction, and gives the number of occurrences that it deleted."""
    oldest = select(Occurrence.finished_at).where(Occurrence.automation_id == Automation.id)
    ended = oldest.order_by(col(Occurrence.index)).limit(1).correlate(Automation).scalar_subquery()
    query = select(Automation.id, ended).where(Automation.occurrence_count > 1).order_by(col(Automation.id))
    with desk.db.write() as session:
        user_alerts.delete_seen(session, before)
    after = ""
    while True:
        with desk.db.read() as session:
            page = session.exec(query.where(Automation.id > after).limit(AUTOMATIONS_AT_ONCE)).all()
        if not page:
            return
        for automation_id, at in page:
            if at and at < before:
                yield from prune_automation(desk, automation_id, before)
        after = page[-1][0]
        yield 0


def prune_automation(desk: Desk, automation_id: str, before: datetime) -> Iterator[int]:
    after = 0
    while True:
        with desk.db.read() as session:
            old = _old(session, automation_id, after, before)
            worth_a_write = old and _unneeded(session, automation_id, old, before)
        yield _drop(desk, automation_id, old, before) if worth_a_write else 0
        if len(old) < BATCH:
            return
        after = old[-1]


def _old(session: Session, automation_id: str, after: int, before: datetime) -> list[int]:
    """Occurrences end in the order of their numbers, so the first that is open or recent ends the search."""
    query = select(Occurrence.index, Occurrence.finished_at).where(Occurrence.automation_id == automation_id)
    rows = session.exec(query.where(Occurrence.index > after).order_by(col(Occurrence.index)).limit(BATCH)).all()
    return [index for index, _ in takewhile(lambda row: row[1] and row[1] < before, rows)]


def _unneeded(session: Session, automation_id: str, old: list[int], before: datetime) -> list[int]:
    automation = session.get(Automation, automation_id)
    # A legacy schedule's runs are turns of chats, and chats are kept.
    if automation is None or automation.legacy:
        return []
    unseen = select(Attention.index).where(Attention.automation_id == automation_id, col(Attention.index).in_(old))
    runs = select(Run.occurrence_index).where(Run.automation_id == automation_id, col(Run.occurrence_index).in_(old))
    needed = {
        automation.occurrence_count,
        automation.answered_index,
        *session.exec(unseen.where(col(Attention.seen).is_(False))),
        *session.exec(runs.where(_UNSETTLED)),
        *_discussed(session, automation, before),
    }
    remembered = _remembered(session, automation)
    return [index for index in old if index not in needed and index not in remembered]


def _discussed(session: Session, automation: Automation, before: datetime) -> set[int | None]:
    """The occurrences that live discussions are about, or have as their history."""
    recent = select(Run.automation_id, Run.session_id, Run.occurrence_index).distinct()
    recent = recent.where(Run.user_id == automation.user_id, Run.session_kind == "discussion")
    # Asked for one automation's, the database would read all its runs, and not just the user's discussions.
    rows = session.exec(recent.where(or_(col(Run.updated_at) >= before, _UNSETTLED)))
    live = {session_id: index for owner, session_id, index in rows if owner == automation.id}
    if not live:
        return set()
    turns = select(Run.occurrence_index).join(Turn, col(Turn.run_id) == Run.id)
    return {
        *live.values(),
        *session.exec(turns.where(Turn.user_id == automation.user_id, col(Turn.session_id).in_(live))),
    }


def _remembered(session: Session, automation: Automation) -> range:
    """The occurrences in the history of the open occurrence, or of the next one if that is growing."""
    window = history.window(session, session.get_one(Run, automation.id), history_tokens(automation.context))
    if not window["last"]:
        return range(0)
    first = window["first"]
    if automation.busy and (fixed := session.get_one(RunInput, last_occurrence(session, automation).run_id).history):
        first = min(first, fixed["first"])
    turns = select(Run.occurrence_index).join(Turn, col(Turn.run_id) == Run.id)
    turns = turns.where(Turn.user_id == automation.user_id, Turn.session_id == automation.session_id)
    oldest = session.exec(turns.where(Turn.number >= first).order_by(col(Turn.number)).limit(1)).one()
    newest = session.exec(turns.where(Turn.number == window["last"])).one()
    return range(oldest or 0, (newest or 0) + 1)


def _drop(desk: Desk, automation_id: str, old: list[int], before: datetime) -> int:
    with desk.db.write() as session:
        if not (doomed := _unneeded(session, automation_id, old, before)):
            return 0
        automation = session.get_one(Automation, automation_id)
        _forget_turns(session, automation, doomed)
        runs = select(Run.id).where(Run.automation_id == automation_id, col(Run.occurrence_index).in_(doomed))
        session.exec(delete(Handover).where(col(Handover.run_id).in_(runs)))
        items = col(Attention.automation_id) == automation_id, col(Attention.index).in_(doomed)
        session.exec(delete(Attention).where(*items))
        ledger.drop_oldest(session, automation_id, before, 10 * BATCH)
        bins = removal.discard(desk, removal.drop_runs(desk, session, automation, doomed, []))
        announce(session, automation.user_id, "automation", automation_id)
    removal.erase(bins)
    return len(doomed)


def _forget_turns(session: Session, automation: Automation, doomed: list[int]) -> None:
    """Every turn up to the last that loses its run goes, so that a larger budget later finds no gap."""
    kept = _remembered(session, automation)
    if not kept or not (earlier := [index for index in doomed if index < kept.start]):
        return
    own = col(Turn.user_id) == automation.user_id, col(Turn.session_id) == automation.session_id
    later = select(Turn.number).join(Run, col(Run.id) == Turn.run_id).where(col(Run.occurrence_index) > earlier[-1])
    first = session.exec(later.where(*own).order_by(col(Turn.number)).limit(1)).one()
    session.exec(delete(Turn).where(*own, col(Turn.number) < first))
