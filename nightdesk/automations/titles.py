"""Titles that are derived from a target's input. Pure functions."""

from collections.abc import Mapping, Sequence
from textwrap import shorten
from typing import Any

TITLE_LENGTH = 120
DERIVED_TITLE_LENGTH = 60
COPY_SUFFIX = " (copy)"
PREFERRED_INPUTS = ("prompt", "command")


def derive_title(input_data: Mapping[str, Any], preferred_inputs: Sequence[str] = PREFERRED_INPUTS) -> str | None:
    """The first line of the first input that holds text, trying `preferred_inputs` first."""
    texts = _get_text_inputs(input_data)
    return next((_shorten_first_line(texts[name]) for name in (*preferred_inputs, *texts) if name in texts), None)


def update_derived_title(title: str, old_input: Mapping[str, Any], new_input: Mapping[str, Any]) -> str:
    """The title after `old_input` is revised to `new_input`. A title that matches no old input is the user's own."""
    for name, text in _get_text_inputs(old_input).items():
        for suffix in ("", COPY_SUFFIX):
            if text != new_input.get(name) and title.endswith(suffix) and _is_derived(title.removesuffix(suffix), text):
                new_title = derive_title(new_input, (name, *PREFERRED_INPUTS))
                return new_title + suffix if new_title else title
    return title


def build_copy_title(title: str) -> str:
    return title.removesuffix(COPY_SUFFIX)[: TITLE_LENGTH - len(COPY_SUFFIX)] + COPY_SUFFIX


def _get_text_inputs(input_data: Mapping[str, Any]) -> dict[str, str]:
    return {name: value for name, value in input_data.items() if _is_text(value)}


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _shorten_first_line(text: str) -> str:
    line = " ".join(text.strip().splitlines()[0].split())
    return line if len(line) <= DERIVED_TITLE_LENGTH else line[: DERIVED_TITLE_LENGTH - 1].rstrip() + "…"


def _is_derived(title: str, text: str) -> bool:
    # The console of 0.1.0 truncated at a word boundary, or else at TITLE_LENGTH.
    stored_form = shorten(text, DERIVED_TITLE_LENGTH, placeholder="…").lstrip("…") or text.strip()[:TITLE_LENGTH]
    return title in (_shorten_first_line(text), stored_form.strip())
