"""A run's variables. Until one is set, it reads as the input of the same name."""

from typing import Any

from nightdesk.errors import RunError
from nightdesk.flows.nodes.base import Visit, node_type
from nightdesk.flows.nodes.paths import parsed, steps_of, value_at, with_value
from nightdesk.values import Json


def variable(visit: Visit, path: str, default: object = None) -> Any:
    is_set = next(iter(steps_of(path)), None) in visit.variables
    return value_at(visit.variables if is_set else visit.given.values, path, default)


def _assign(visit: Visit, path: str, value: object) -> None:
    name, *rest = steps_of(path) or ["_"]
    if name.startswith("_"):
        message = f"Node {visit.node.id!r} cannot set {path[:100]!r}: give a name that does not start with _."
        raise RunError(message, retryable=False)
    visit.variables[name] = with_value(variable(visit, name), rest, value)


@node_type("get_var", pure=True, reads_input=True)
def get_var(visit: Visit) -> Json:
    return {"value": variable(visit, visit.text("name"), visit.inputs.get("default"))}


@node_type("get_vars", pure=True, reads_input=True)
def get_vars(visit: Visit) -> Json:
    return {pin["id"]: variable(visit, pin["id"]) for pin in visit.node.data["outputs"] or []}


@node_type("set_var", reads_input=True)
def set_var(visit: Visit) -> Json:
    _assign(visit, visit.text("name"), visit.inputs.get("value"))
    return {"value": visit.inputs.get("value")}


@node_type("set_vars", reads_input=True)
def set_vars(visit: Visit) -> Json:
    updates = parsed(visit.inputs.get("updates")) or {}
    if not isinstance(updates, dict):
        raise RunError(f"Node {visit.node.id!r} needs `updates` as an object of names and values.", retryable=False)
    updates = updates | {pin: value for pin, value in visit.inputs.items() if pin != "updates"}
    for path, value in updates.items():
        _assign(visit, path, value)
    return {"updates": updates}
