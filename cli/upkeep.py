"""What a process does in the background: saving its counts, and deleting what retention no longer keeps."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

from nightdesk.automations import retention
from nightdesk.desk import Desk
from nightdesk.monitoring import tallies
from nightdesk.values import utc_now

SAVE_SECONDS = 2
PRUNE_SECONDS = 3600
# Between two batches, so that other writers get their turn.
REST_SECONDS = 0.05
log = logging.getLogger(__name__)


@asynccontextmanager
async def upkeep(desk: Desk, *, is_worker: bool) -> AsyncIterator[None]:
    async def save_counts() -> None:
        await asyncio.to_thread(tallies.save, desk.db)

    async def prune() -> None:
        batches, deleted = retention.prune(desk, utc_now() - kept), 0
        while (count := await asyncio.to_thread(next, batches, None)) is not None:
            deleted += count
            await asyncio.sleep(REST_SECONDS if count else 0)
        if deleted:
            log.info("Retention deleted %d occurrences", deleted)

    tasks = [asyncio.create_task(_repeat(save_counts, SAVE_SECONDS))]
    if is_worker and (kept := timedelta(days=desk.settings.retention_days or 0)):
        tasks.append(asyncio.create_task(_repeat(prune, min(max(kept.total_seconds(), 1), PRUNE_SECONDS))))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await _try(save_counts)


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await _try(chore)
        await asyncio.sleep(seconds)


async def _try(chore: Callable[[], Awaitable[None]]) -> None:
    try:
        await chore()
    except Exception:
        log.exception("The chore %s failed", chore.__name__)
