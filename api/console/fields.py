"""Form fields made from a JSON Schema, and what was typed into them read back as JSON."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from pydantic import BeforeValidator

from api.console.formats import Clock
from nightdesk.errors import Refusal
from nightdesk.integers import parse_integer
from nightdesk.json_schema import without_null
from nightdesk.values import UNITS, Json, as_text, load_json

Typed = Mapping[str, str | list[str]]
LONG_NAMES = ("prompt", "system", "command", "instructions", "text", "message", "body")
DEEPEST = 4


def _parse_integer_input(value: object) -> object:
    if not isinstance(value, str):
        return value
    return parse_integer(value) if value.strip() else None


# Annotates an integer of a form's model: `50,000` is 50000, and an empty field is None.
IntegerInput = BeforeValidator(_parse_integer_input)


@dataclass
class Input:
    """`name` is the dotted path by which a Refusal names it."""

    name: str
    path: tuple[str, ...]
    label: str
    kind: str
    value: Any = None
    required: bool = False
    help: str = ""
    example: str = ""
    # Each choice's label, by its value as text.
    choices: dict[str, str] = field(default_factory=dict)
    values: list[Any] = field(default_factory=list)

    def shown(self, clock: Clock) -> str:
        value = self.value
        if self.kind == "boolean":
            return "on" if value else ""
        if value is None:
            return clock.zone.key if self.kind == "zone" else ""
        try:
            if self.kind == "instant":
                return clock.local(datetime.fromisoformat(value)).strftime("%04Y-%m-%dT%H:%M")
            if self.kind == "lines":
                return "\n".join(value)
        except TypeError, ValueError:
            pass  # stored through the API in another shape than its schema gives
        if self.kind == "json":
            return json.dumps(value, indent=2, ensure_ascii=False)
        return as_text(value).replace("\r\n", "\n").replace("\r", "\n")

    def read(self, typed: Typed, clock: Clock) -> Any:
        """None when it was left empty. What was not touched keeps its stored value, to the last digit."""
        text = str(typed.get(self.name, ""))
        if self.kind == "duration" and text.strip():
            text = text.strip() + str(typed.get(f"{self.name}:unit", "m"))
        if self.required and self.kind != "boolean" and not text.strip():
            raise Refusal("invalid_request", "Fill this in.", self.name)
        if self.kind == "zone":
            return text.strip() or clock.zone.key
        if text == self.shown(clock):
            return bool(self.value) if self.required and self.kind == "boolean" else self.value
        if self.kind == "boolean":
            return bool(text)
        try:
            return self._converted(text, clock) if text.strip() else None
        except (ValueError, KeyError, InvalidOperation, OverflowError) as error:
            expected = {
                "integer": "Type a whole number.",
                "number": "Type a number, such as 2.5.",
                "duration": "Type a number above 0, such as 8 or 1.5.",
                "instant": "Give both the date and the time.",
                "json": f"This is not valid JSON: {error}.",
            }
            raise Refusal("invalid_request", expected.get(self.kind, "Pick one of the choices."), self.name) from None

    def _converted(self, text: str, clock: Clock) -> Any:
        match self.kind:
            case "integer":
                return parse_integer(text)
            case "number":
                if not math.isfinite(number := float(_with_point(text))):
                    raise ValueError(text)
                return int(number) if number.is_integer() else number
            case "duration":
                return _duration(Decimal(_with_point(text[:-1])), text[-1])
            case "instant":
                return datetime.fromisoformat(text).replace(tzinfo=clock.zone).isoformat()
            case "lines":
                return [line.strip() for line in text.splitlines() if line.strip()]
            case "json":
                return load_json(text)
            case "anything":
                return text
            case "choice":
                return self.values[list(self.choices).index(text)]
        return text.strip() if self.kind == "text" else text


def _with_point(text: str) -> str:
    """1,5 is 1.5. 1,500 could be either of two numbers, so it stays unreadable.

    Numbers are typed as text, because Chromium's number input drops a comma and makes that 15.
    """
    if re.fullmatch(r"\s*-?\d{1,3}(,\d{3})+(,\d{3}|\.\d+)\s*", text):
        return text.replace(",", "")  # 1,000,000 and 1,500.25 are unambiguous
    return text if re.search(r",\d{3}\b", text) else text.replace(",", ".")


def _duration(amount: Decimal, unit: str) -> str:
    """1.5 hours is "90m"."""
    if not 0 < amount < 10**9 or (seconds := round(amount * UNITS[unit][0])) < 1:
        raise ValueError(amount)
    size, letter = max((size, one) for one, (size, _) in UNITS.items() if size <= UNITS[unit][0] and not seconds % size)
    return f"{seconds // size}{letter}"


def inputs_of(schema: Json, prefix: str, values: Json) -> list[Input]:
    """One for each property. Those of a nested object are listed in its place."""
    return list(_walk(schema, schema, prefix, (), values))


def _walk(root: Json, schema: Json, prefix: str, above: tuple[str, ...], values: Json) -> Iterator[Input]:
    for key, listed in schema.get("properties", {}).items():
        own, path = _plain(root, listed), (*above, key)
        value = values.get(key, None if own.get("format") == "time-zone" else own.get("default"))
        if own.get("readOnly"):
            continue
        if isinstance(own.get("properties"), dict) and own["properties"] and len(path) < DEEPEST:
            yield from _walk(root, own, prefix, path, value if isinstance(value, dict) else {})
            continue
        choices = own["enum"] if isinstance(own.get("enum"), list) else []
        choices = [*choices, value] if choices and value not in (*choices, None) else choices
        labels = own.get("x-labels", {})
        yield Input(
            name=".".join(filter(None, (prefix, *path))),
            path=path,
            label=str(own.get("title") or key),
            kind="choice" if choices else _kind(key, own, value),
            value=value,
            required=key in schema.get("required", ()) and (not above or bool(values)),
            help=str(own.get("description", "")),
            example=as_text(next(iter(own.get("examples") or ()), None)),
            choices={as_text(one): labels.get(as_text(one), as_text(one)) for one in choices},
            values=choices,
        )


def _plain(root: Json, schema: object) -> Json:
    """Without the wrappers that pydantic puts round an optional value and a nested model."""
    if not isinstance(schema, dict):
        return {}
    schema = without_null(schema)
    named = root.get("$defs", {}).get(str(schema.get("$ref")).rpartition("/")[2], {})
    return {**named, **schema}


def _kind(key: str, schema: Json, value: object) -> str:
    match schema.get("type"):
        case "string" if schema.get("format") == "date-time":
            return "instant"
        case "string" if schema.get("format") == "time-zone":
            return "zone"
        case "string" if schema.get("x-duration"):
            return "duration"
        case "string":
            long = key in LONG_NAMES or schema.get("x-abstract-type") in ("text", "markdown")
            return "long" if long or any(end in as_text(value) for end in "\r\n") else "text"
        case "boolean" | "integer" | "number" as kind:
            return str(kind)
        case "array" if (
            schema.get("x-abstract-type") == "tools" or _plain({}, schema.get("items")).get("type") == "string"
        ):
            return "lines"
        case "array" | "object":
            return "json"
    return "anything" if value is None or isinstance(value, str) else "json"


def read_all(inputs: list[Input], typed: Typed, clock: Clock, base: Json) -> Json:
    """`base` with what was typed laid over it. A key that has no field stays."""
    result = dict(base)
    for one in inputs:
        result = _with(result, one.path, one.read(typed, clock))
    return result


def _with(values: Json, path: tuple[str, ...], value: object) -> Json:
    key, *below = path
    if below:
        inner = values[key] if isinstance(values.get(key), dict) else {}
        if (value := _with(inner, tuple(below), value)) == inner:
            return values
        value = value or None
    return values | {key: value} if value is not None else {k: v for k, v in values.items() if k != key}
