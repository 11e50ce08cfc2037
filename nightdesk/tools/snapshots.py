"""Upgrading the page snapshot of a watch that version 0.1.0 stored.

That version decoded some charsets differently, and left out the labels of <input> buttons.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nightdesk.errors import ToolError
from nightdesk.tools.base import ToolContext
from nightdesk.tools.files import read_bytes, write_text
from nightdesk.tools.results import as_result

# In the workspace: the URL on the first line, then the page's text.
SNAPSHOT_FILE = "last-page.txt"
# Exists once the snapshot is upgraded. Afterwards a label that the snapshot lacks is a button that has appeared.
UPGRADE_MARKER_FILE = ".last-page-upgraded"
LEGACY_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
LEGACY_DECLARATION = re.compile(rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
LEGACY_CODECS = {"iso8859-1": "cp1252", "ascii": "cp1252", "punycode": "utf-8"}


class LegacyTexts(NamedTuple):
    """The current page's text without the labels of <input> buttons."""

    with_legacy_decoding: str
    with_current_decoding: str


def decode_legacy(body: bytes, label: str | None) -> str:
    """Decode as version 0.1.0 did."""
    bom_codec = next((name for bom, name in LEGACY_BOMS.items() if body.startswith(bom)), None)
    declaration = LEGACY_DECLARATION.search(body[:2048])
    for name in filter(None, (bom_codec, label, declaration and declaration[1].decode())):
        with suppress(LookupError, ValueError):
            codec = codecs.lookup(name).name
            return body.decode(LEGACY_CODECS.get(codec, codec), errors="replace")
    return body.decode(errors="replace")


def upgrade_snapshot(context: ToolContext, text: str, get_legacy_texts: Callable[[], LegacyTexts]) -> None:
    """Rewrite the snapshot once, so that an unchanged page, whose text is now `text`, is not reported as changed."""
    if _read_text(context, UPGRADE_MARKER_FILE) is not None:
        return
    if content := _read_text(context, SNAPSHOT_FILE):
        url, _, snapshot = content.partition("\n")
        legacy_text, unlabelled_text = map(as_result, get_legacy_texts())
        if snapshot == legacy_text:
            upgraded = as_result(text)
        else:
            upgraded = _replace_lines(snapshot, legacy_text, unlabelled_text)
        if upgraded != snapshot:
            write_text(context, SNAPSHOT_FILE, f"{url}\n{upgraded}")
    with suppress(ToolError):  # a full workspace must not prevent the report of a change
        write_text(context, UPGRADE_MARKER_FILE, "")


def _read_text(context: ToolContext, path: str) -> str | None:
    """None for any error. The watch node reads the snapshot next, and reports it."""
    with suppress(ToolError):
        return read_bytes(context, path).decode(errors="replace")
    return None


def _replace_lines(snapshot: str, legacy_text: str, text: str) -> str:
    """Replace each line of `snapshot` that is in `legacy_text` with the corresponding line of `text`."""
    if legacy_text.count("\n") != text.count("\n"):
        return snapshot
    replacements: dict[str, list[str]] = defaultdict(list)
    for legacy_line, line in zip(reversed(legacy_text.split("\n")), reversed(text.split("\n")), strict=True):
        if legacy_line != line:
            replacements[legacy_line].append(line)
    return "\n".join(replacements[line].pop() if replacements.get(line) else line for line in snapshot.split("\n"))
