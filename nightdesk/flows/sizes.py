"""Bounding what a flow holds. Values share their parts, so one that is small in memory can be vast once saved."""

from collections.abc import Iterable

from nightdesk.errors import RunError
from nightdesk.values import DEEPEST, Json

LARGEST_VALUE = 32 << 20
LARGEST_STATE = 128 << 20
# Counted for each value, on top of its text.
OVERHEAD = 8
SHORT_TEXT = 1000


def _too_much(node_id: str, what: str) -> RunError:
    return RunError(f"Node {node_id!r} {what}. Look for a loop that grows a value on each pass.", retryable=False)


def check_size(node_id: str, size: int) -> None:
    if size > LARGEST_VALUE:
        raise _too_much(node_id, f"has a value of over {LARGEST_VALUE >> 20} MB")


def joined(node_id: str, parts: Iterable[str]) -> str:
    """Stops as soon as the text is too long."""
    kept, size = [], 0
    for part in parts:
        check_size(node_id, size := size + len(part))
        kept.append(part)
    return "".join(kept)


class Scale:
    """Weighs each value once, however often it is passed on. This relies on nodes never changing one in place."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        # The value is kept so that its id is not given to another.
        self._known: dict[int, tuple[object, int, int]] = {}
        self._held = 0

    @property
    def full(self) -> bool:
        """So much has been made since the last `check_all` that it is time for another."""
        return self._held > LARGEST_STATE

    def check_pins(self, node_id: str, pins: Json) -> None:
        sizes = [self._weigh(node_id, value, DEEPEST)[0] for value in pins.values()]
        check_size(node_id, max(sizes, default=0))
        self._check_total(node_id, sum(sizes))

    def check_all(self, node_id: str, state: object) -> None:
        """The state does change in place, so nothing about it is remembered."""
        self._check_total(node_id, self._weigh(node_id, state, DEEPEST + 10)[0])
        self._forget()

    def _check_total(self, node_id: str, size: int) -> None:
        if size > LARGEST_STATE:
            raise _too_much(node_id, f"takes the flow's values to over {LARGEST_STATE >> 20} MB in all")

    def _weigh(self, node_id: str, value: object, room: int) -> tuple[int, int]:
        """Its size and depth."""
        if isinstance(value, str) and len(value) < SHORT_TEXT:
            self._held += len(value)
            return OVERHEAD + len(value), 0
        if not isinstance(value, str | list | dict):
            return OVERHEAD, 0
        if id(value) not in self._known and room >= 0:
            size, depth = OVERHEAD, 0
            if isinstance(value, str):
                size += len(value)
                self._held += size
            else:
                for part in [*value, *value.values()] if isinstance(value, dict) else value:
                    part_size, part_depth = self._weigh(node_id, part, room - 1)
                    size, depth = size + part_size, max(depth, part_depth + 1)
                self._held += OVERHEAD * (1 + len(value))
            self._known[id(value)] = value, size, depth
        if room < 0 or self._known[id(value)][2] > room:
            raise _too_much(node_id, f"has a value nested more than {DEEPEST} levels deep")
        return self._known[id(value)][1:]
