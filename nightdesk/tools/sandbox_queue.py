"""The limit on concurrent commands in one process, and the queue of those above it."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cache

from nightdesk.settings import Settings


class SandboxQueue:
    """A free slot goes to the user with the fewest running commands, round-robin on a tie. FIFO within a user."""

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._running_counts: Counter[str] = Counter()
        # Insertion order is the round-robin order. A waiter's future is resolved when it is granted a slot.
        self._waiters: dict[str, deque[asyncio.Future[None]]] = {}
        self._is_paused = False

    @asynccontextmanager
    async def hold_slot(
        self, user_id: str, while_queued: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    ) -> AsyncIterator[None]:
        """`while_queued()` is entered for the duration of the wait, and only if there is one."""
        granted = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(user_id, deque()).append(granted)
        self._grant_slots()
        try:
            if not granted.done():
                async with while_queued():
                    await granted
            yield
        finally:
            granted.cancel()  # has no effect once a slot has been granted
            if not granted.cancelled():
                self._running_counts -= Counter([user_id])
                self._grant_slots()

    def pause(self) -> None:
        """Grant no slots. A stopping worker would kill a command that it started, and leave its outcome unknown."""
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._grant_slots()

    def _grant_slots(self) -> None:
        while self._waiters and not self._is_paused and self._running_counts.total() < self._slot_count:
            user_id = min(self._waiters, key=self._running_counts.__getitem__)
            waiters = self._waiters.pop(user_id)
            granted = waiters.popleft()
            if waiters:
                self._waiters[user_id] = waiters
            if not granted.cancelled():
                self._running_counts[user_id] += 1
                granted.set_result(None)


@cache
def get_sandbox_queue(settings: Settings) -> SandboxQueue:
    return SandboxQueue(settings.max_sandboxes)
