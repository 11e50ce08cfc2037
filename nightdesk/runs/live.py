"""A model's reply while it is being written. It passes through the step's row, so any process can serve it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from sqlalchemy import update
from sqlmodel import Session, col

from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.runs.tables import Run, Step

WRITE_EVERY = 0.1


class LiveText:
    def __init__(self, desk: Desk, session: Session, run: Run, step: Step) -> None:
        self._desk, self._user_id = desk, run.user_id
        self._step = col(Step.run_id) == run.id, col(Step.number) == step.number
        # A run's stream also carries the text of the runs below it.
        self._listeners = [run.id]
        while run.depth:
            run = session.get_one(Run, run.parent_run_id)
            self._listeners.append(run.id)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[Callable[[str], None]]:
        """Gives the function that takes each piece of one attempt's text."""
        pieces: list[str] = []
        grown = asyncio.Event()

        def add(piece: str) -> None:
            pieces.append(piece)
            grown.set()

        async def keep_saving() -> None:
            while await grown.wait():
                grown.clear()
                await asyncio.to_thread(self._save, "".join(pieces))
                await asyncio.sleep(WRITE_EVERY)

        saving = asyncio.create_task(keep_saving())
        try:
            yield add
        finally:
            saving.cancel()

    def _save(self, text: str) -> None:
        with self._desk.db.write() as session:
            session.exec(update(Step).where(*self._step).values(partial=text))
            for run_id in self._listeners:
                announce(session, self._user_id, "text", run_id)
