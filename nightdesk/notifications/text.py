"""Fitting text to a size limit without cutting a word, a number or a URL. Pure functions."""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

OMISSION_MARK = "\n[… cut here, the link has the full text …]\n"
RESOLVED_PREFIX = "Resolved: "
# In order of preference. The last is for scripts that are written without spaces.
_BOUNDARIES = [re.compile(pattern) for pattern in (r"\n", r"\s", r"[^\x00-\x7f]")]


@dataclass(frozen=True)
class SizeLimit:
    # An upper bound in characters, so that `accepts` is never called on a much longer text.
    max_length: int
    accepts: Callable[[str], bool] = lambda _text: True

    def fits(self, text: str) -> bool:
        return len(text) <= self.max_length and self.accepts(text)


def shorten_text(text: str, max_length: int) -> str:
    """Return `text`, or its start and an ellipsis in at most `max_length` characters."""
    return text if len(text) <= max_length else _cut_at_boundary(text, max_length - 1).rstrip() + "…"


def split_text(text: str, limit: SizeLimit, max_parts: int) -> tuple[list[str], bool]:
    """Return the parts, and whether text was omitted. If so, the last part has a mark and then the end of `text`."""
    parts: list[str] = []
    while not limit.fits(text):
        if len(parts) == max_parts - 1:
            return [*parts, _omit_middle(text, limit)], True
        part = _find_longest_prefix(text, limit.max_length, limit.fits)
        parts.append(part.rstrip())
        text = text[len(part) :].removeprefix(" ").lstrip("\n")
    return [*parts, text], False


def _omit_middle(text: str, limit: SizeLimit) -> str:
    """The start gets up to a third of the limit, and the end gets the remainder."""
    head = _find_longest_prefix(text, limit.max_length, lambda prefix: limit.fits(3 * prefix)).rstrip() + OMISSION_MARK
    reversed_end = text.rstrip()[: -limit.max_length - 2 : -1]
    tail = _find_longest_prefix(reversed_end, limit.max_length, lambda suffix: limit.fits(head + suffix[::-1]))
    return head + tail[::-1].lstrip()


def _find_longest_prefix(text: str, max_length: int, fits: Callable[[str], bool]) -> str:
    length = bisect_left(range(1, max_length + 1), True, key=lambda length: not fits(text[:length]))
    return _cut_at_boundary(text, max(length, 1))


def _cut_at_boundary(text: str, max_length: int) -> str:
    """A boundary in the first half is not used, since it would waste most of the limit."""
    if len(text) <= max_length:
        return text
    for boundary in _BOUNDARIES:
        if matches := list(boundary.finditer(text, max_length // 2 + 1, max_length + 1)):
            return text[: matches[-1].start()]
    return text[:max_length]
