"""Counting what transactions did. A process counts in memory, and adds that to the shared totals now and then."""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from sqlalchemy import event, update
from sqlmodel import Session, col

from nightdesk.db.database import Database
from nightdesk.monitoring.tables import Tally

# The upper bounds of a histogram's buckets, in seconds.
BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0, 21600.0)
BUCKETS = (*map(str, BOUNDS), "+Inf")
SUM = "sum"

_unsaved: defaultdict[tuple[str, str], float] = defaultdict(float)
_lock = threading.Lock()


def once_committed(session: Session, action: Callable[[], None]) -> None:
    session.info.setdefault("committed", []).append(action)


@event.listens_for(Session, "after_commit")
def _committed(session: Session) -> None:
    if session.in_nested_transaction():  # the event also fires when a savepoint is released
        return
    for action in session.info.pop("committed", ()):
        action()


def count(session: Session, name: str, label: str, amount: float = 1) -> None:
    """`label` is one of a few fixed words, never a user's text."""
    once_committed(session, partial(_add, {(name, label): amount}))


def observe(session: Session, name: str, seconds: float) -> None:
    bucket = BUCKETS[bisect_left(BOUNDS, seconds)]
    once_committed(session, partial(_add, {(name, bucket): 1, (name, SUM): max(seconds, 0)}))


def _add(amounts: Mapping[tuple[str, str], float]) -> None:
    with _lock:
        for key, amount in amounts.items():
            _unsaved[key] += amount


def save(db: Database) -> None:
    with _lock:
        taken = dict(_unsaved)
        _unsaved.clear()
    if not taken:
        return
    try:
        with db.write() as session:
            for (name, label), amount in sorted(taken.items()):
                row = update(Tally).where(col(Tally.name) == name, col(Tally.label) == label)
                if not session.connection().execute(row.values(value=Tally.value + amount)).rowcount:
                    session.add(Tally(name=name, label=label, value=amount))
    except Exception:
        _add(taken)
        raise
