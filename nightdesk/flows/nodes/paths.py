"""Reaching into a value by a path such as `rows[0].name` or `rows.0.name`."""

import re
from typing import Any

from nightdesk.errors import RunError
from nightdesk.values import DEEPEST, Json, load_json


def steps_of(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path.strip())


def value_at(value: object, path: str, default: object = None) -> Any:
    steps = steps_of(path)
    for step in steps:
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return default
    return value if steps else default


def with_value(base: object, steps: list[str], value: object) -> Any:
    """A copy of `base`, since other nodes still hold the original. Objects are made along the way."""
    if len(steps) > DEEPEST:
        raise RunError(f"A path can have at most {DEEPEST} parts.", retryable=False)
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(base, list) and step.isdecimal() and (index := int(step)) < len(base):
        return [*base[:index], with_value(base[index], rest, value), *base[index + 1 :]]
    found: Json = base if isinstance(base, dict) else {}
    return found | {step: with_value(found.get(step), rest, value)}


def parsed(value: object) -> Any:
    """Text that holds JSON, bare or in a code fence as models write it, is read. Anything else stays as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.startswith("```"):
        text = text.partition("\n")[2].removesuffix("```")
    try:
        return load_json(text)
    except ValueError:
        return value
