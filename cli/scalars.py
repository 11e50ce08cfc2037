"""Values that were typed without quotes. Whether `no` or `1.10` is text depends on where it stands."""

import json
import math
from contextlib import suppress
from typing import Any

from nightdesk.integers import parse_integer
from nightdesk.json_schema import without_null

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Bare(str):
    """Text that had no quotes around it."""


def guess(text: str) -> Any:
    """Only true, false, null and JSON's numbers are anything but text."""
    if text.lower() in ("", "~", "null"):
        return None
    if text.lower() in ("true", "false"):
        return SWITCHES[text.lower()]
    with suppress(ValueError, OverflowError):
        if text[0] in "-0123456789" and math.isfinite(number := json.loads(text)):
            return number
    return str(text)


def unpacked(value: Any, schema: dict[str, Any]) -> Any:
    """A list or an object is given on the command line as JSON."""
    if isinstance(value, Bare) and value.startswith(("{", "[")) and schema.get("type") != "string":
        with suppress(ValueError):
            return json.loads(value, parse_constant=str)
    return value


def typed(value: Any, schema: dict[str, Any] | None = None) -> Any:
    """The JSON value, with what is bare read as the JSON schema expects it."""
    schema = without_null(schema or {})
    if isinstance(value, dict):
        return {key: typed(one, schema.get("properties", {}).get(key)) for key, one in value.items()}
    if isinstance(value, list):
        return [typed(one, schema.get("items")) for one in value]
    if isinstance(value, str) and schema.get("type") == "integer":
        with suppress(ValueError):
            return parse_integer(value)
    if not isinstance(value, Bare):
        return value
    if schema.get("type") == "string" and value not in ("", "~", "null"):
        return str(value)
    return SWITCHES.get(value.lower(), guess(value)) if schema.get("type") == "boolean" else guess(value)
