"""The browser scripts in extension/, which the wheel ships inside this package."""

import re
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
FOLDER = _PACKAGE / "extension" if (_PACKAGE / "extension").is_dir() else _PACKAGE.parent / "extension"
_TEXT_OR_SPACE = re.compile(r'("[^"\n]*"|`[^`]*`)|(?<=\w)(\s+)(?=\w)|\s+')


@cache
def source(*names: str) -> str:
    return "\n".join((FOLDER / name).read_text(encoding="utf-8") for name in names)


@cache
def squeezed(*names: str) -> str:
    """On one line, with no comments and only the spaces that JavaScript needs."""
    code = re.sub(r"(?m)^\s*//.*$", "", source(*names))
    return _TEXT_OR_SPACE.sub(lambda found: found[1] or (" " if found[2] else ""), code)


def enclosed(code: str) -> str:
    """As one expression that leaves no name behind in the page."""
    return f"(()=>{{{code}}})()"
