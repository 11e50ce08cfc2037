"""Times, sizes and Markdown as the console shows them."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markupsafe import Markup

from api.console.labels import label_policy_fields
from nightdesk.failure_text import remove_repeated_error
from nightdesk.local_times import in_zone
from nightdesk.models import untrusted
from nightdesk.values import digest

NEAR_DAYS = {-1: "Yesterday", 0: "Today", 1: "Tomorrow"}
LONGEST_SHOWN = 20_000
MAX_ERROR_LENGTH = 10_000
OPERATOR_ASTERISKS = re.compile(r"(?<=[0-9A-Za-z])\*+(?=[0-9A-Za-z])")
# By the id of a built-in bundle. Any other target's answer is Markdown.
ANSWER_FORMATS = {"command": "preformatted", "watch-url": "preformatted", "reminder": "text"}
# Variation selectors and fillers count as printable, and show as nothing.
_BLANK = re.compile("[\u115f\u1160\u3164\ufe00-\ufe0e\uffa0\U000e0100-\U000e01ef]")


@lru_cache(maxsize=64)
def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        return ZoneInfo("UTC")


@dataclass(frozen=True)
class Clock:
    zone: ZoneInfo
    now: datetime

    def local(self, instant: datetime) -> datetime:
        try:
            return instant.astimezone(self.zone)
        except OverflowError:
            return instant

    def sentence(self, text: str) -> str:
        return in_zone(text, self.zone)

    def __call__(self, instant: str | datetime, seconds: bool = False) -> Markup:
        """A <time> element that reads "Today 14:05" or "Mon 3 Feb 14:05"."""
        exact = datetime.fromisoformat(instant) if isinstance(instant, str) else instant
        local, today = self.local(exact), self.local(self.now).date()
        day = NEAR_DAYS.get((local.date() - today).days) or f"{local:%a} {local.day} {local:%b}"
        if local.year != today.year and day not in NEAR_DAYS.values():
            day += f" {local.year}"
        shown = f"{day} {local:%H:%M:%S}" if seconds else f"{day} {local:%H:%M}"
        element = Markup('<time datetime="{}" title="{}">{}</time>')
        return element.format(exact.isoformat(timespec="seconds"), f"{local:%Y-%m-%d %H:%M:%S %Z}", shown)


def seconds_between(start: str, end: str) -> float:
    return max((datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds(), 0)


def length_of_time(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for size, unit, up_to in ((1, "s", 120), (60, "min", 7200), (3600, "h", 172_800)):
        if seconds < up_to:
            return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"
    return f"{seconds / 86400:.0f} days"


def _tame(state: StateCore) -> None:
    """Headings go below the page's own, links tell their site nothing, and alignment needs no inline style."""
    for token in state.tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + 2, 6)}"
        if style := token.attrs.pop("style", None):
            token.attrs["class"] = str(style).removeprefix("text-align:")
        for child in token.children or []:
            if child.type == "link_open":
                child.attrs |= {"rel": "noopener noreferrer nofollow", "target": "_blank"}


def _parse_operator_asterisks(state: StateInline, silent: bool) -> bool:
    """CommonMark reads `5*3*2` as emphasis and shows 532. Asterisks between letters or digits stay text."""
    match = OPERATOR_ASTERISKS.match(state.src, state.pos, state.posMax)
    if match:
        state.pending += "" if silent else match[0]
        state.pos = match.end()
    return match is not None


_MARKDOWN = MarkdownIt("js-default", {"html": False, "breaks": True}).disable("image")
_MARKDOWN.core.ruler.push("tame", _tame)
_MARKDOWN.inline.ruler.before("emphasis", "operator_asterisks", _parse_operator_asterisks)


@lru_cache(maxsize=256)
def markdown(text: str) -> Markup:
    """HTML in `text` stays text, and an image becomes a link."""
    return Markup(_MARKDOWN.render(text))


def revealed(text: str) -> str:
    """A model reads characters that a person does not see, so those are spelled out."""
    unseen = {one for one in set(text) - set("\r\n\t") if not one.isprintable() or _BLANK.match(one)}
    return text.translate({ord(one): f"<U+{ord(one):04X}>" for one in unseen})


def truncate_error(error: str) -> str:
    """Keeps both ends: a command's error starts with its exit status and ends with the cause."""
    if len(error) <= MAX_ERROR_LENGTH:
        return error
    head_length = MAX_ERROR_LENGTH // 8
    return f"{error[:head_length]}\n[…]\n{error[head_length - MAX_ERROR_LENGTH :]}"


FILTERS = {
    "answer_format": lambda workflow_id: ANSWER_FORMATS.get(workflow_id.partition("@")[0], "markdown"),
    "remove_repeated_error": remove_repeated_error,
    "truncate_error": truncate_error,
    "label_policy_fields": label_policy_fields,
    "without_event": lambda turn: untrusted.apart(turn)[0],
    "revealed": revealed,
    "markdown": markdown,
    "shortened": lambda text: text[:LONGEST_SHOWN],
    "seconds_until": seconds_between,
    "length_of_time": length_of_time,
    "thousands": "{:,}".format,
    "pretty": lambda value: value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False),
    "key": lambda value: digest(value)[:16],
}
