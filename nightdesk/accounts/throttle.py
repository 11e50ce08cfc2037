"""Counting failed sign-ins by address. It is asked only after a failure, so it cannot lock out a valid token."""

import math
from collections import OrderedDict
from collections.abc import Hashable

MOST_FAILURES = 20
WINDOW_SECONDS = 60
MOST_ADDRESSES = 4096


class Throttle:
    """Not safe across threads."""

    def __init__(self) -> None:
        self._windows: OrderedDict[str, tuple[float, set[Hashable]]] = OrderedDict()

    def failed(self, address: str, attempt: Hashable, now: float) -> int:
        """Count a failure, equal attempts once. Returns the seconds to wait, or 0 within the limit."""
        ends, attempts = self._windows.pop(address, (now, set()))
        if ends <= now:
            ends, attempts = now + WINDOW_SECONDS, set()
        self._windows[address] = ends, attempts
        if len(self._windows) > MOST_ADDRESSES:
            self._windows.popitem(last=False)
        if len(attempts) >= MOST_FAILURES:
            return math.ceil(ends - now)
        attempts.add(attempt)
        return 0
