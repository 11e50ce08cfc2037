"""What differs between two versions of a page's text."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import unified_diff

WIDTH = 160
# difflib's time grows with the square of the lines.
MOST_LINES_ALIGNED = 2000
LONGEST_DETAIL = 24_000
CONTEXT_LINES = 3
MAX_UNSPLIT_LINE_LENGTH = 1000
# After a sentence, a clause or a JSON value, and never inside a number.
SEGMENT_BOUNDARY = re.compile(r'(?<=[.,;!?]) |(?<=,)(?=["{\[])|(?<=[。>])')


def lines_of(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def shows(text: str, wanted: str) -> bool:
    """Case, spacing and the addresses of links aside."""
    without_links = re.sub(r" <(https?|mailto):[^ <>]*>", "", text)
    return any(_plain(wanted) in _plain(one) for one in (text, without_links))


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def in_brief(old: list[str], new: list[str], most: int = 8) -> str:
    """Up to `most` removed lines, and as many added."""
    removed, added = _missing(old, new), _missing(new, old)
    shown = _excerpt("- ", removed, added, most) + _excerpt("+ ", added, removed, most)
    return "\n".join(shown) or "Its lines are in another order."


def in_detail(old: list[str], new: list[str]) -> tuple[str, bool]:
    """Return the changes with their context, and whether that text shows every change."""
    old, new = _split_long_lines(old), _split_long_lines(new)
    if max(len(old), len(new)) <= MOST_LINES_ALIGNED:
        detail, is_complete = "\n".join(list(unified_diff(old, new, lineterm=""))[2:]), True
    else:
        removed, added = _find_missing_indexes(old, new), _find_missing_indexes(new, old)
        detail = "\n".join([*_format_hunks("-", old, removed), *_format_hunks("+", new, added)])
        # The hunks do not show a line that has only moved.
        is_complete = _drop_indexes(old, removed) == _drop_indexes(new, added)
    if 0 < len(detail) <= LONGEST_DETAIL:
        return detail, is_complete
    return in_brief(old, new, LONGEST_DETAIL // WIDTH // 2), False


def _split_long_lines(lines: list[str]) -> list[str]:
    return [
        segment
        for line in lines
        for segment in (SEGMENT_BOUNDARY.split(line) if len(line) > MAX_UNSPLIT_LINE_LENGTH else [line])
    ]


def _format_hunks(sign: str, lines: list[str], changed_indexes: list[int]) -> Iterator[str]:
    changed, end = set(changed_indexes), -1
    for changed_index in changed_indexes:
        if changed_index - CONTEXT_LINES > end:
            yield "@@"
        start, end = max(changed_index - CONTEXT_LINES, end, 0), min(changed_index + CONTEXT_LINES + 1, len(lines))
        yield from ((sign if index in changed else " ") + lines[index] for index in range(start, end))


def _drop_indexes(lines: list[str], indexes: list[int]) -> list[str]:
    dropped = set(indexes)
    return [line for index, line in enumerate(lines) if index not in dropped]


def _missing(these: list[str], those: list[str]) -> list[str]:
    return [these[index] for index in _find_missing_indexes(these, those)]


def _find_missing_indexes(lines: list[str], other_lines: list[str]) -> list[int]:
    remaining, indexes = Counter(other_lines), []
    for index, line in enumerate(lines):
        remaining[line] -= 1
        if remaining[line] < 0:
            indexes.append(index)
    return indexes


def _excerpt(sign: str, changed: list[str], others: list[str], most: int) -> list[str]:
    shown = [sign + _window(line, others[at] if at < len(others) else "") for at, line in enumerate(changed[:most])]
    return shown + [f"{sign}and {len(changed) - most} more lines"] * (len(changed) > most)


def _window(line: str, other: str) -> str:
    """A long line, such as JSON, is shown from just before it differs."""
    start, half = 0, WIDTH // 2
    while len(line) > max(WIDTH, start + half) and line[start : start + half] == other[start : start + half]:
        start += half // 2
    return "..." * bool(start) + line[start : start + WIDTH] + "..." * (len(line) > start + WIDTH)
