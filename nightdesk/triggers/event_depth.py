"""An event's depth: the number of Nightdesk notifications in the chain of events that caused it."""

import re

DEPTH_HEADER = "Nightdesk-Event-Depth"
# An event with a greater depth is treated as part of a loop, and starts no run.
MAX_EVENT_DEPTH = 5

_MAIL_HEADER = re.compile(rb"^%s:[ \t]*([0-9]{1,9})\r?$" % DEPTH_HEADER.encode(), re.IGNORECASE | re.MULTILINE)
_MESSAGE_ID = re.compile(rb"<[0-9a-f]{32}\.depth([0-9]{1,9})@")


def parse_depth_header(value: str) -> int:
    """Return 0 unless `value` is a non-negative integer."""
    return int(value) if re.fullmatch(r"[0-9]{1,100}", value) else 0


def parse_mail_depth(raw_message: bytes, *, automatic: bool) -> int:
    """Return the greatest depth in the message, including the original headers that a bounce quotes.

    An `automatic` reply inherits the depth in the Message-ID that it refers to. A person's reply starts a new chain.
    """
    depths = _MAIL_HEADER.findall(raw_message) + (_MESSAGE_ID.findall(raw_message) if automatic else [])
    return max(map(int, depths), default=0)
