"""A FIFO queue for one provider's calls, under a concurrency limit that adapts to the provider's rejections."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from nightdesk.models.errors import ProviderBusyError
from nightdesk.models.usage import UsageMeter

INITIAL_LIMIT = 4
# After a rejection the limit is raised once per this many replies, which bounds the share of rejected requests.
REPLIES_PER_PROBE = 16
# The limit is also raised when calls are queued and nothing has happened for this long, so slow calls block no others.
INITIAL_PROBE_SECONDS = 0.25
MIN_PROBE_SECONDS_AFTER_REJECTION = 5.0
MAX_PROBE_SECONDS = 120.0
# After this much idle time the provider's capacity is measured again.
IDLE_RESET_SECONDS = 30.0
# A longer Retry-After fails the attempt, and delays the next one.
MAX_PAUSE_SECONDS = 120.0
# The pauses after consecutive 429s with no Retry-After. Their sum exceeds a per-minute rate limit's window.
RATE_LIMIT_PAUSES = (0.5, 2.0, 4.0, 8.0, 16.0, 16.0, 16.0)
# Requests that are sent within this interval may reach the provider in either order.
REORDER_SECONDS = 1.0


@dataclass(eq=False)
class Slot:
    """One call's place in the queue, and then its share of the limit."""

    meter: UsageMeter
    # Called when the provider answers a request that may have been ahead of this one in the provider's own queue.
    on_queue_progress: Callable[[], None] = lambda: None
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    granted_at: float = 0

    @property
    def sent_at(self) -> float:
        return max(self.granted_at, self.meter.last_request_at)


class ProviderLimiter:
    """Not thread-safe: all methods are called on one event loop."""

    def __init__(self, max_limit: int) -> None:
        self._max_limit = max_limit
        self._active: set[Slot] = set()
        self._queued: deque[Slot] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._paused_until = self._last_event_at = self._decreased_at = 0.0
        self._reset()

    def _reset(self) -> None:
        self.limit = min(INITIAL_LIMIT, self._max_limit)
        self._replies_per_probe, self._probe_seconds = 1, INITIAL_PROBE_SECONDS
        self._reply_count = self._pause_count = 0
        self._is_probing = False

    async def acquire(self, slot: Slot, *, is_retry: bool = False) -> None:
        """Wait until `slot` may send. A retry goes to the front of the queue. Call `release` even if this raises."""
        if not self._active and not self._queued:
            if time.monotonic() - self._last_event_at > IDLE_RESET_SECONDS:
                self._reset()
            if not is_retry:
                self._pause_count = 0
        if is_retry:
            self._queued.appendleft(slot)
        else:
            self._queued.append(slot)
        self._dispatch()
        await slot.granted.wait()

    def release(self, slot: Slot) -> None:
        if slot in self._active:
            self._active.remove(slot)
            self._last_event_at = time.monotonic()
        else:
            self._queued.remove(slot)
        # Deferred, so that a rejected call is back at the front of the queue before its slot is handed on.
        asyncio.get_running_loop().call_soon(self._dispatch)

    def record_reply(self, slot: Slot) -> None:
        self._pause_count = 0
        for other in self._active - {slot}:
            if slot.sent_at <= other.sent_at + REORDER_SECONDS:
                other.on_queue_progress()
        if self._queued:
            self._reply_count += 1
            if self._reply_count >= self._replies_per_probe:
                self._increase_limit()

    def record_rejection(self, slot: Slot, error: ProviderBusyError) -> bool:
        """Lower the limit. Returns whether load explains the rejection, in which case the call should queue again."""
        now, pause_seconds = time.monotonic(), error.retry_after.total_seconds()
        if pause_seconds > MAX_PAUSE_SECONDS:
            return False
        other_count = len(self._active) - 1
        if other_count or self._queued:
            self._decrease_limit(slot, other_count)
        can_pause = bool(self._queued) and error.is_rate_limit and self._pause_count < len(RATE_LIMIT_PAUSES)
        if can_pause and not other_count:
            pause_seconds = max(pause_seconds, RATE_LIMIT_PAUSES[self._pause_count])
            self._pause_count += 1
        self._paused_until = max(self._paused_until, now + pause_seconds)
        return bool(other_count) or can_pause

    def _decrease_limit(self, slot: Slot, accepted_count: int) -> None:
        if slot.granted_at >= self._decreased_at:  # the rejections of one batch count once
            self._probe_seconds = min(
                max(self._probe_seconds * 2, MIN_PROBE_SECONDS_AFTER_REJECTION), MAX_PROBE_SECONDS
            )
        self.limit = max(1, min(self.limit, accepted_count))
        self._replies_per_probe, self._reply_count, self._is_probing = REPLIES_PER_PROBE, 0, False
        self._decreased_at = time.monotonic()

    def _increase_limit(self) -> None:
        if self._is_probing:  # the previous increase was accepted
            self._replies_per_probe = max(1, self._replies_per_probe // 2)
            self._probe_seconds = max(INITIAL_PROBE_SECONDS, self._probe_seconds / 2)
        self.limit = min(self.limit + 1, self._max_limit)
        self._reply_count, self._is_probing = 0, True

    def _dispatch(self) -> None:
        if self._timer:
            self._timer.cancel()
        now = time.monotonic()
        wake_at = self._paused_until
        if now >= self._paused_until:
            if self._queued and len(self._active) >= self.limit and now >= self._last_event_at + self._probe_seconds:
                self._increase_limit()
                self._last_event_at = now
            while self._queued and len(self._active) < self.limit:
                slot = self._queued.popleft()
                slot.granted_at = self._last_event_at = now
                slot.granted.set()
                self._active.add(slot)
            if self.limit == self._max_limit:
                return
            wake_at = self._last_event_at + self._probe_seconds
        if self._queued:
            self._timer = asyncio.get_running_loop().call_later(wake_at - now, self._dispatch)
