"""Literals, objects and comparisons."""

import operator
from collections.abc import Callable
from typing import Any

from nightdesk.errors import RunError
from nightdesk.flows.nodes.base import Node, Visit, node_type
from nightdesk.flows.nodes.paths import parsed, steps_of, value_at, with_value
from nightdesk.values import Json, utc_now

EMPTY_LITERALS: Json = {
    "literal_string": "",
    "literal_number": 0,
    "literal_boolean": False,
    "literal_json": {},
    "literal_array": [],
    "json_schema": {},
}
COMPARISONS: dict[str, Callable[[Any, Any], object]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@node_type(*EMPTY_LITERALS, pure=True)
def literal(visit: Visit) -> Json:
    return {"value": visit.node.data.get("literalValue", EMPTY_LITERALS[visit.node.type.name])}


@node_type("get", pure=True)
def get(visit: Visit) -> Json:
    value = value_at(visit.inputs.get("object"), visit.text("key"))
    return {"value": visit.inputs.get("default") if value is None else value}


@node_type("set", pure=True)
def set_key(visit: Visit) -> Json:
    steps = steps_of(visit.text("key"))
    if not steps:
        raise RunError(f"Node {visit.node.id!r} needs a key to set.", retryable=False)
    return {"result": with_value(visit.inputs.get("object"), steps, visit.inputs.get("value"))}


@node_type("make_object", pure=True)
def make_object(visit: Visit) -> Json:
    return {"result": {pin: value for pin, value in visit.inputs.items() if not pin.startswith("_")}}


def _selected_paths(node: Node) -> list[str]:
    config = node.data.get("breakConfig") or {}
    paths = config.get("selectedPaths", []) if isinstance(config, dict) else None
    if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
        raise ValueError("its breakConfig must be {selectedPaths: [text]}")
    return [path.strip() for path in paths] or [pin["id"] for pin in node.data["outputs"] or []]


@node_type("break_object", pure=True, check=_selected_paths)
def break_object(visit: Visit) -> Json:
    whole = parsed(visit.inputs.get("object"))
    return {path: value_at(whole, path) for path in _selected_paths(visit.node)}


@node_type("coalesce", pure=True)
def coalesce(visit: Visit) -> Json:
    values = (visit.inputs.get(pin) for pin in visit.node.pins or sorted(visit.inputs))
    return {"result": next((value for value in values if value is not None), None)}


@node_type("compare", pure=True)
def compare(visit: Visit) -> Json:
    comparison = COMPARISONS.get(visit.text("op").strip() or "==")
    if comparison is None:
        raise RunError(f"Node {visit.node.id!r} needs `op` to be one of {' '.join(COMPARISONS)}.", retryable=False)
    try:
        return {"result": comparison(visit.inputs.get("a"), visit.inputs.get("b"))}
    except TypeError:
        return {"result": False}


@node_type("not", pure=True)
def negate(visit: Visit) -> Json:
    return {"result": not visit.inputs.get("value")}


@node_type("and", "or", pure=True)
def combine(visit: Visit) -> Json:
    holds = all if visit.node.type.name == "and" else any
    return {"result": holds(visit.inputs.get(pin) for pin in ("a", "b"))}


@node_type("system_datetime", pure=True)
def system_datetime(visit: Visit) -> Json:
    return {"iso": utc_now().isoformat(), "timezone": "UTC", "utc_offset_minutes": 0, "locale": ""}
