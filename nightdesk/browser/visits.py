"""The browsers that this process holds open, one for each run.

A run's next step may come to another worker, or after a restart. So after each step its cookies, storage and address
go into the vault, until the run ends, and whoever has no browser in that state starts one from there.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

lazy from playwright.async_api import Error

from nightdesk.browser.access import Access
from nightdesk.browser.arming import Arming
from nightdesk.browser.fence import Fence
from nightdesk.browser.passkey import Broker
from nightdesk.browser.tab import Tab
from nightdesk.db.tables import Secret
from nightdesk.desk import Desk
from nightdesk.errors import BrowserError
from nightdesk.runs import store
from nightdesk.runs.tables import Run
from nightdesk.values import Json

SAVE_SECONDS = 10


class Visit:
    """One run's browser. It closes when the run ends, or has not used it for a while."""

    def __init__(self, desk: Desk, run_id: str, saved: Json | None) -> None:
        self._desk, self._run_id = desk, run_id
        self.broker = Broker(desk, run_id)
        self.tab = Tab(Fence(desk.settings, []), Arming(self.broker.call))
        self.version = saved["version"] if saved else None
        # Where the run had got to in an earlier browser, until this one has caught up.
        self.left_off = saved
        # The passkeys with which the run has signed in. A state saved by 0.1.0 has no such list.
        self.signed_in_ids: set[str] = set(saved.get("signed_in_ids", ()) if saved else ())
        self.ready: asyncio.Future[None] = asyncio.Future()
        self._idle: asyncio.TimerHandle | None = None
        self._closing = False
        self.task = asyncio.create_task(self._keep(saved["storage"] if saved else None))

    async def _keep(self, storage: Json | None) -> None:
        try:
            async with _slot(self._desk), self.tab.opened(storage):
                self.ready.set_result(None)
                await self._desk.db.bell.until(self._run_id, lambda: store.has_ended(self._desk, self._run_id))
                self._closing = True
        except Exception as error:
            if not self.ready.done():
                self.ready.set_exception(error)
        finally:
            self._forget()

    def _forget(self) -> None:
        if _visits.get(self._run_id) is self:
            del _visits[self._run_id]

    def close(self) -> None:
        self._forget()
        if not self._closing:
            self._closing = True
            self.task.cancel()

    def set_busy(self, busy: bool) -> None:
        if self._idle:
            self._idle.cancel()
        idle = self._desk.settings.browser_idle
        self._idle = None if busy else asyncio.get_running_loop().call_later(idle, self.close)

    async def save(self) -> None:
        try:
            state = await asyncio.wait_for(self.tab.state(), SAVE_SECONDS)
        except Error, BrowserError, TimeoutError:
            return self.close()
        self.version = uuid4().hex
        state = (self.left_off or state) | {"version": self.version, "signed_in_ids": sorted(self.signed_in_ids)}
        return await asyncio.to_thread(_store, self._desk, self._run_id, state)


_visits: dict[str, Visit] = {}
_tasks: set[asyncio.Task[None]] = set()
_slots: dict[Desk, asyncio.Semaphore] = {}


@asynccontextmanager
async def _slot(desk: Desk) -> AsyncIterator[None]:
    most = desk.settings.max_browsers
    slots = _slots.setdefault(desk, asyncio.Semaphore(most))
    try:
        await asyncio.wait_for(slots.acquire(), desk.settings.step_timeout * 0.4)
    except TimeoutError:
        raise BrowserError(f"All {most} browsers of this worker stayed busy (NIGHTDESK_MAX_BROWSERS).") from None
    try:
        yield
    finally:
        slots.release()


def _load(desk: Desk, run_id: str) -> Json | None:
    with desk.db.read() as session:
        name = store.browser_secret_name(run_id)
        return json.loads(desk.vault.get(session, name)) if session.get(Secret, name) else None


def _store(desk: Desk, run_id: str, state: Json) -> None:
    with desk.db.write() as session:
        if (run := session.get(Run, run_id)) and not run.finished:
            desk.vault.put(session, store.browser_secret_name(run_id), json.dumps(state).encode())


@asynccontextmanager
async def visiting(desk: Desk, access: Access) -> AsyncIterator[Visit]:
    """The run's browser, for one step. A step that is cancelled, or that meets the unexpected, takes it down."""
    saved = await asyncio.to_thread(_load, desk, access.run_id)
    visit = _visits.get(access.run_id)
    if visit is None or visit.version != (saved["version"] if saved else None):
        close(access.run_id)
        visit = _visits[access.run_id] = Visit(desk, access.run_id, saved)
        _tasks.add(visit.task)
        visit.task.add_done_callback(_tasks.discard)
    visit.set_busy(True)
    visit.tab.fence.rp_ids = [one.rp_id for one in access.passkeys]
    try:
        await visit.ready
        yield visit
        await visit.save()
    except BaseException:
        visit.close()
        raise
    visit.set_busy(False)


def close(run_id: str) -> None:
    with suppress(KeyError):
        _visits[run_id].close()


async def close_all() -> None:
    for run_id in list(_visits):
        close(run_id)
    await asyncio.gather(*_tasks, return_exceptions=True)
    _slots.clear()
