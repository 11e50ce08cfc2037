"""Leases on the steps that a worker is executing. While a step is leased, no other worker executes it."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import batched

from sqlalchemy import tuple_, update
from sqlalchemy.exc import SQLAlchemyError
from sqlmodel import col

from nightdesk.db.database import Database
from nightdesk.runs.store import LEASE
from nightdesk.runs.tables import Run, Step
from nightdesk.values import utc_now

RENEWAL_INTERVAL_SECONDS = 2
MAX_STEPS_PER_UPDATE = 500
log = logging.getLogger(__name__)


def is_leased(step: Step, now: datetime) -> bool:
    """An expiry further ahead than any worker sets was written before a clock correction, and does not count."""
    return step.leased_until is not None and now < step.leased_until <= now + 2 * LEASE


class StepLeases:
    """Renews this process's leases from a thread, so that a congested event loop does not let them expire."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._step_keys: set[tuple[str, int]] = set()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._renew_until_closed, name="leases", daemon=True)
        self._thread.start()

    @contextmanager
    def hold(self, step: Step) -> Iterator[None]:
        """A step that ends before the next renewal is never written to."""
        self._step_keys.add(step_key := (step.run_id, step.number))
        try:
            yield
        finally:
            if not self._closed.is_set():
                self._step_keys.discard(step_key)

    def renew(self, run_id: str) -> None:
        self._write_expiry([key for key in self._step_keys.copy() if key[0] == run_id], utc_now() + LEASE)

    def stop_renewing(self) -> None:
        """Steps that are held now keep their leases until `release_all`."""
        self._closed.set()

    def release_all(self) -> None:
        self._thread.join()
        self._write_expiry(list(self._step_keys), utc_now())

    def _renew_until_closed(self) -> None:
        while not self._closed.wait(RENEWAL_INTERVAL_SECONDS):
            try:
                self._write_expiry(list(self._step_keys), utc_now() + LEASE)
            except SQLAlchemyError as error:
                log.warning("Cannot renew the leases of running steps: %s", getattr(error, "orig", error))

    def _write_expiry(self, step_keys: list[tuple[str, int]], expires_at: datetime) -> None:
        """The run's `due_at` follows the lease, so the reconciler wakes the run once its worker is gone."""
        for batch in batched(step_keys, MAX_STEPS_PER_UPDATE, strict=False):
            run_ids = [run_id for run_id, _ in batch]
            # SQLite uses the primary key for the first condition, but not for a list of row values.
            is_held = col(Step.run_id).in_(run_ids), tuple_(col(Step.run_id), col(Step.number)).in_(batch)
            is_running = col(Run.id).in_(run_ids), col(Run.status) == "running", col(Run.paused).is_(False)
            with self._db.write() as session:
                session.exec(update(Step).where(*is_held).values(leased_until=expires_at))
                session.exec(update(Run).where(*is_running).values(due_at=expires_at))
