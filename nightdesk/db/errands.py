"""The outbox of small workflows: an approval, a delivery, a key's expiry. Each repeats one step until it is done.

A step is an async function of the desk and a row's id. It reads what to do from SQL, is safe to repeat and to call
early, and returns when it should next be called, or None when it is done.
"""

from datetime import datetime

from sqlmodel import Session, col, select

from nightdesk.db.database import Database
from nightdesk.db.tables import Errand

# The kinds. Each is stored in its rows, and begins the ids of its workflows.
APPROVAL = "approval"
DELIVERY = "delivery"
KEY = "key"
MAILBOX = "mailbox"
WATCHDOG = "watchdog"
# An automation's controller is woken in the same way, and a run by its workflow's id. Their rows say when they are due.
CONTROLLER = "controller"
RUN = "run"


def wake(session: Session, kind: str, subject: str, now: datetime) -> None:
    """Have the errand take a step once this transaction commits, starting its workflow if there is none."""
    errand = session.get(Errand, (kind, subject)) or Errand(kind=kind, subject=subject, due_at=now)
    errand.due_at, errand.wakes = now, errand.wakes + 1
    session.add(errand)
    after_commit(session, kind, subject)


def after_commit(session: Session, kind: str, subject: str) -> None:
    session.info.setdefault("errands", {})[kind, subject] = None


def wakes_of(db: Database, kind: str, subject: str) -> int | None:
    with db.read() as session:
        errand = session.get(Errand, (kind, subject))
    return None if errand is None else errand.wakes


def stepped(db: Database, kind: str, subject: str, wakes: int, next_at: datetime | None) -> bool:
    """Record a step that began at this count of `wakes`. False if it has been woken again since."""
    with db.write() as session:
        errand = session.get(Errand, (kind, subject))
        if errand is None or errand.wakes != wakes:
            return False
        if next_at is None:
            session.delete(errand)
        else:
            errand.due_at = next_at
        return True


def claim_late(session: Session, before: datetime, until: datetime, most: int) -> list[Errand]:
    late = session.exec(select(Errand).where(Errand.due_at < before).order_by(col(Errand.due_at)).limit(most)).all()
    for errand in late:
        errand.due_at = until
    return list(late)
