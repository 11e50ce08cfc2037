"""Connections and transactions. Sessions are synchronous, so async code uses them from a thread."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from sqlmodel import Session

from nightdesk.db.backend import Backend
from nightdesk.db.changes import Bell
from nightdesk.db.rows import Transaction
from nightdesk.db.sqlite import SQLite
from nightdesk.errors import StartupError
from nightdesk.values import utc_now

# On a disk that takes longer than this to sync, writes stay off the event loop.
BRIEF_SECONDS = 0.008


class _WouldWait(Exception):
    pass


def _backend(url: str) -> Backend:
    if url.startswith("sqlite:///"):
        return SQLite(url)
    if not url.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
        raise StartupError("NIGHTDESK_DATABASE_URL must start with sqlite:/// or postgresql://.")
    try:
        from nightdesk.db.postgres import Postgres
    except ImportError as error:
        cause = str(error).partition("\n")[0]
        raise StartupError(
            f"PostgreSQL needs psycopg ({cause}). Install the `postgres` extra: see docs/operations.md."
        ) from None
    return Postgres(url)


class Database:
    def __init__(self, url: str) -> None:
        self.backend = _backend(url)
        self.engine = self.backend.engine
        self.bell = Bell(self.backend)
        # There is one writer at a time. Queueing here is fair and prompt, and holds no connection.
        self._writer = threading.Lock()
        # For `briefly`: the thread that must not wait, and a running mean of how long it has been kept.
        self._in_turn = asyncio.Lock()
        self._hurried: int | None = None
        self._usual_seconds = 0.0
        # Set by a process that can reach Temporal. Any other leaves its errands to the reconciler.
        self.on_errand: Callable[[str, str], None] = lambda _kind, _subject: None

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent view of the database."""
        with Transaction(self.engine, expire_on_commit=False) as session:
            self.backend.begin_read(session)
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction, on disk when the block ends. What it announced is then rung."""
        with self._writing(wait=self._hurried != threading.get_ident()) as session:
            yield session
            changes = session.info.get("changes", {})
            if changes:
                now = utc_now()
                rows = [{"user_id": user, "kind": kind, "subject": key, "at": now} for user, kind, key in changes]
                self.backend.add_changes(session.connection(), rows)
            session.commit()
        self.bell.ring(key for user, _, subject in changes for key in (user, subject))
        for errand in session.info.get("errands", ()):
            self.on_errand(*errand)

    @contextmanager
    def _writing(self, *, wait: bool) -> Iterator[Session]:
        if not self._writer.acquire(wait):
            raise _WouldWait
        try:
            with Transaction(self.engine, expire_on_commit=False) as session:
                if wait:
                    self.backend.begin_write(session)
                elif not self.backend.begin_write_at_once(session):
                    raise _WouldWait
                yield session
        finally:
            self._writer.release()

    async def briefly[Found](self, work: Callable[[], Found]) -> Found:
        """Run work that is one short write transaction: on the event loop if it need not wait, else in a thread.

        A thread gives up the GIL at each statement, and holds the write lock while it waits to get it back.
        """
        if self.backend.in_process:
            async with self._in_turn:
                await asyncio.sleep(0)  # requests are served between one and the next
                self._usual_seconds *= 0.95
                if self._usual_seconds < BRIEF_SECONDS:
                    self._hurried, began = threading.get_ident(), time.perf_counter()
                    try:
                        return work()
                    except _WouldWait:
                        pass
                    finally:
                        self._hurried = None
                        self._usual_seconds += 0.05 * (time.perf_counter() - began)
        return await asyncio.to_thread(work)

    async def glance[Found](self, read: Callable[..., Found], *arguments: Any) -> Found:
        """Run a read of a few indexed rows. On SQLite it waits for nothing, and is quicker than the way to a thread."""
        return read(*arguments) if self.backend.in_process else await asyncio.to_thread(read, *arguments)

    def close(self) -> None:
        self.bell.close()
        self.engine.dispose()


@contextmanager
def savepoint(session: Session) -> Iterator[None]:
    """Undo the block if it raises: its writes, and the announcements, errands and counters queued for the commit.

    Use it wherever an error is caught inside a write transaction that goes on to commit.
    """
    queued = {key: copy(value) for key, value in session.info.items()}
    nested = session.begin_nested()  # flushes, so the changes made before the block are kept
    try:
        with nested:
            yield
    except BaseException:
        session.expire_all()
        session.info.clear()
        session.info.update(queued)
        raise


def announce(session: Session, user_id: str, kind: str, subject: str) -> None:
    """Tell whoever waits on this user or subject, once the transaction commits."""
    session.info.setdefault("changes", {})[user_id, kind, subject] = None
