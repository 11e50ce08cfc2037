"""Everything that is printed passes through here, so that no text can act as markup or as a terminal escape."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache

lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

# Text, or text and its style.
Piece = str | tuple[str, str]
# Control characters, line separators, marks that reorder text, and halves of surrogate pairs.
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
STYLES = {
    **dict.fromkeys(("active", "completed", "ok", "working", "delivered"), "green"),
    **dict.fromkeys(("paused", "waiting", "backoff", "missed", "warning", "did not run"), "yellow"),
    **dict.fromkeys(("failed", "failure", "failing"), "red"),
    **dict.fromkeys(("archived", "cancelled", "skipped"), "dim"),
}


def harmless(text: str) -> str:
    return UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return " ".join(text.split())


def indented(text: str) -> str:
    return "  " + text.strip("\r\n").replace("\n", "\n  ")


def status(name: str) -> Piece:
    return name, STYLES.get(name, "cyan")


def when(instant: str | None) -> str:
    """In this machine's time zone."""
    return f"{datetime.fromisoformat(instant).astimezone():%Y-%m-%d %H:%M %Z}" if instant else "-"


@cache
def _console(*, stderr: bool) -> Console:
    on_screen = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=None if on_screen else 10_000)


def _text(*pieces: Piece) -> Text:
    return Text.assemble(*(harmless(one) if isinstance(one, str) else (harmless(one[0]), one[1]) for one in pieces))


def say(*pieces: Piece, stderr: bool = False) -> None:
    """`stderr` is for progress and advice, which a pipe should not get."""
    stream = sys.stderr if stderr else sys.stdout
    if stream.isatty():
        _console(stderr=stderr).print(_text(*pieces), soft_wrap=True)
    else:
        print(harmless("".join(one if isinstance(one, str) else one[0] for one in pieces)), file=stream, flush=True)


def note(*pieces: Piece) -> None:
    say(*pieces, stderr=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Piece | list[Piece]]], wrap: Sequence[int] = ()) -> None:
    """Only the columns numbered in `wrap` give way on a narrow screen. With no `header`, they all do but the first."""
    grid = Table(box=None, pad_edge=False, show_header=bool(header), header_style="dim")
    for number, name in enumerate(header or [""]):
        grid.add_column(name, no_wrap=number not in wrap)
    for row in rows:
        grid.add_row(*(_text(*cell) if isinstance(cell, list) else _text(cell) for cell in row))
    for column in grid.columns:
        column.overflow = "fold"
    console = _console(stderr=False)
    with console.capture() as drawn:
        console.print(grid)
    print(*(line.rstrip(" ") for line in drawn.get().splitlines()), sep="\n", flush=True)


def print_json(value: object, *, compact: bool = False) -> None:
    print(json.dumps(value, indent=None if compact else 2), flush=True)
