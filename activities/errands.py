"""The one activity of the small workflows, and the step that it takes for each kind."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime

from temporalio import activity

from activities.work import heartbeat
from nightdesk.db import errands
from nightdesk.desk import Desk
from nightdesk.mail import watcher
from nightdesk.monitoring import watchdog
from nightdesk.notifications import delivery
from nightdesk.passkeys import approvals, keys
from nightdesk.values import LONGEST, utc_now

STEPS: dict[str, Callable[[Desk, str], Awaitable[datetime | None]]] = {
    errands.APPROVAL: approvals.step,
    errands.DELIVERY: delivery.step,
    errands.KEY: keys.step,
    errands.MAILBOX: watcher.step,
    errands.WATCHDOG: watchdog.run_watchdog_step,
}


class ErrandActivities:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    @activity.defn
    async def take_step(self, kind: str, subject: str) -> float | None:
        """The seconds until the next step, or None when there is none."""
        db, heartbeats = self._desk.db, asyncio.create_task(heartbeat())
        try:
            if (wakes := await asyncio.to_thread(errands.wakes_of, db, kind, subject)) is None:
                return None
            next_at = await STEPS[kind](self._desk, subject)
            if not await asyncio.to_thread(errands.stepped, db, kind, subject, wakes, next_at):
                return 0
            return None if next_at is None else max(min(next_at - utc_now(), LONGEST).total_seconds(), 0)
        finally:
            heartbeats.cancel()
