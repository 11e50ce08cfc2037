"""Searching files in a process of its own, since a thread that is stuck in a regular expression cannot be stopped."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from nightdesk.charsets import open_text
from nightdesk.errors import ToolError
from nightdesk.tools.capture import capture
from nightdesk.tools.paths import Confinement, PathError
from nightdesk.tools.results import RESULT_LIMIT
from nightdesk.tools.zones import Access, Zone

TIMEOUT = 30.0
# A longer line is searched in pieces of this size.
LONGEST_LINE = 1024 * 1024


async def search(confinement: Confinement, pattern: str, path: str, glob: str | None) -> str:
    zones = [(str(zone.path), zone.access) for zone in confinement.zones]
    request = json.dumps([str(confinement.root), zones, pattern, path, glob])
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, request]
    outcome = await capture(command, env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}, timeout=TIMEOUT)
    if outcome.status is None:
        raise ToolError(f"The search was stopped after {TIMEOUT:g} s. Use a simpler pattern or a narrower path.")
    if outcome.status != 0:
        raise ToolError(outcome.tail.strip() or f"The search ended with status {outcome.status}.")
    return outcome.output.removesuffix("\n") or "No matches."


def _matches(confinement: Confinement, pattern: str, path: str, glob: str | None) -> Iterator[str]:
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ToolError(f"pattern is not a valid regular expression: {error}.") from None
    real = confinement.resolve(path)
    if real != confinement.root and not real.is_dir():
        with confinement.open_read(path) as file:
            yield from _matching_lines(regex, file, path)
        return
    for entry in confinement.entries(path, recursive=True):
        if not entry.is_dir and entry.matches(glob):
            with suppress(PathError, OSError), confinement.open_read(entry.path) as file:
                yield from _matching_lines(regex, file, entry.path)


def _matching_lines(regex: re.Pattern[str], file: BinaryIO, name: str) -> Iterator[str]:
    with open_text(file) as text_file:
        if "\0" in text_file.read(8192):
            return
        text_file.seek(0)
        number = 1
        while piece := text_file.readline(LONGEST_LINE):
            line = piece.rstrip("\r\n")
            if regex.search(line):
                yield f"{name}:{number}:{line}\n"
            number += piece.endswith("\n")


def _main(request: str) -> None:
    root, zones, pattern, path, glob = json.loads(request)
    confinement = Confinement(Path(root), tuple(Zone(Path(folder), Access(access)) for folder, access in zones))
    written = 0
    try:
        for match in _matches(confinement, pattern, path, glob):
            written += sys.stdout.buffer.write(match.encode(errors="replace"))
            if written > RESULT_LIMIT:
                sys.stdout.buffer.write(b"[The search stopped here: a result holds at most 16 MB.]")
                return
    except (ToolError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main(sys.argv[1])
