"""Branches and loops."""

from pydantic import BaseModel, ValidationError

from nightdesk.flows.nodes.base import Node, Visit, node_type
from nightdesk.values import Json


class Case(BaseModel, coerce_numbers_to_str=True):
    id: str
    value: object = None


class SwitchConfig(BaseModel):
    cases: list[Case] = []


@node_type("if", exits=("true", "false"))
def branch(visit: Visit) -> Json:
    condition = visit.inputs.get("condition")
    visit.exit = "true" if condition else "false"
    return {"condition": condition}


def _cases(node: Node) -> list[Case]:
    try:
        return SwitchConfig.model_validate(node.data.get("switchConfig") or {}).cases
    except ValidationError:
        raise ValueError("its switchConfig must be {cases: [{id, value}]}") from None


@node_type("switch", exits=("case:", "default"), check=_cases)
def switch(visit: Visit) -> Json:
    value = visit.inputs.get("value")
    text = "" if value is None else str(value)
    matches = (case for case in _cases(visit.node) if case.value is not None and str(case.value) == text)
    visit.exit = next((f"case:{case.id}" for case in matches), "default")
    return {"value": value}


def _next_pass(visit: Visit) -> int:
    index: int = visit.memo.get("passes", 0)
    visit.memo["passes"] = index + 1
    return index


def _go_round(visit: Visit, again: bool) -> None:
    visit.repeat = again and "loop" in visit.node.exits
    visit.exit = "loop" if visit.repeat else "done"


@node_type("while", exits=("loop", "done"))
def while_true(visit: Visit) -> Json:
    again, index = bool(visit.inputs.get("condition")), _next_pass(visit)
    _go_round(visit, again)
    return {"index": index if again else max(index - 1, 0)}


@node_type("loop", exits=("loop", "done"))
def for_each(visit: Visit) -> Json:
    """After the last pass its pins keep that pass's values."""
    visit.memo["inputs"] = visit.inputs
    items = visit.inputs.get("items")
    if not isinstance(items, list):
        items = [] if items is None else [items]
    index = _next_pass(visit)
    _go_round(visit, index < len(items))
    if not items:
        return {"total": 0}
    index = min(index, len(items) - 1)
    return {"item": items[index], "index": index, "total": len(items)}


@node_type("sequence", "parallel", exits=("then:", "completed"))
def in_turn(visit: Visit) -> Json:
    branches = sorted((pin for pin in visit.node.exits if pin != "completed"), key=lambda pin: (len(pin), pin))
    index = _next_pass(visit)
    visit.repeat = index < len(branches)
    visit.exit = branches[index] if visit.repeat else "completed"
    return {}
