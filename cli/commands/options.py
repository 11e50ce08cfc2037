"""The arguments and options that several commands take."""

import os
from pathlib import Path
from typing import Annotated

import typer

from cli.client import connect
from cli.exits import Failure
from cli.output import harmless, one_line


class _BashWord(str):
    """Typer matches it as it is, and then formats it for bash, which inserts a completion without quoting it."""

    def __format__(self, _: str) -> str:
        return self.replace(" ", "\\ ")


def _titles(incomplete: str) -> list[str]:
    try:
        titles = [harmless(one_line(one["title"])) for one in connect().pages("/automations", search=incomplete)]
    except Failure:
        return []
    # A shell may expand what it completes, so a title that holds its syntax is not offered.
    titles = [title for title in titles if all(letter.isalnum() or letter in " -_.," for letter in title)]
    bash_line = os.environ.get("COMP_WORDS", "")
    in_quotes = bash_line.count('"') % 2 or bash_line.count("'") % 2
    return list(map(_BashWord, titles)) if bash_line and not in_quotes else titles


Name = Annotated[str, typer.Argument(help="The automation's title, or the start of its id.", autocompletion=_titles)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DataDir = Annotated[Path | None, typer.Option(help="Where everything is stored.")]
