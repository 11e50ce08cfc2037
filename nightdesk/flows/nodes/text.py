"""The nodes that make text."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from nightdesk.flows.nodes.base import Visit, node_type
from nightdesk.flows.nodes.paths import parsed, steps_of, value_at
from nightdesk.flows.nodes.variables import variable
from nightdesk.flows.sizes import check_size, joined
from nightdesk.values import Json, as_text

PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
TEXT_FILTERS: dict[str, Callable[[str], str]] = {"trim": str.strip, "lower": str.lower, "upper": str.upper}
WIDEST_INDENT = 16


def _shown(value: object) -> str:
    return str(value) if isinstance(value, bool) else as_text(value)


def _filtered(node_id: str, value: object, name: str) -> object:
    if name == "json":
        return joined(node_id, json.JSONEncoder(ensure_ascii=False, sort_keys=True).iterencode(value))
    if name in TEXT_FILTERS:
        return TEXT_FILTERS[name](_shown(value))
    if name.partition("(")[0] == "join" and isinstance(value, list):
        between = name[len("join(") : -1].strip() if "(" in name else ", "
        if between[:1] in ("'", '"') and between.endswith(between[0]):
            between = between[1:-1]
        return joined(node_id, ((between if place else "") + _shown(one) for place, one in enumerate(value)))
    return value


def _rendered(visit: Visit, names: Json) -> Iterator[str]:
    for place, part in enumerate(PLACEHOLDER.split(visit.text("template"))):
        if place % 2 == 0:
            yield part
            continue
        path, *filters = (word.strip() for word in part.split("|"))
        root = next(iter(steps_of(path)), "_")
        value: Any = None
        if root in names:
            value = value_at(names, path)
        elif not root.startswith("_"):
            value = variable(visit, path)
        if value is not None:
            for name in filters:
                value = _filtered(visit.node.id, value, name)
            yield _shown(value)


@node_type("string_template", pure=True, reads_input=True)
def string_template(visit: Visit) -> Json:
    """A name is one of the node's own pins, else a key of `vars`, else a variable."""
    given = visit.inputs.get("vars")
    pins = {pin: value for pin, value in visit.inputs.items() if pin not in ("template", "vars")}
    return {"result": joined(visit.node.id, _rendered(visit, (given if isinstance(given, dict) else {}) | pins))}


@node_type("stringify_json", pure=True)
def stringify_json(visit: Visit) -> Json:
    indent = visit.inputs.get("indent")
    width = int(min(indent, WIDEST_INDENT)) if isinstance(indent, int | float) else 2
    mode = visit.text("mode").strip().lower() or ("beautify" if width > 0 else "minified")
    encoder = json.JSONEncoder(
        ensure_ascii=False,
        sort_keys=visit.inputs.get("sort_keys") is True,
        indent=None if mode in ("minified", "none") else width if width > 0 else 2,
        separators=(",", ":") if mode == "minified" else None,
    )
    return {"result": joined(visit.node.id, encoder.iterencode(parsed(visit.inputs.get("value"))))}


@node_type("replace", pure=True)
def replace(visit: Visit) -> Json:
    text, pattern, replacement = (visit.text(pin) for pin in ("text", "pattern", "replacement"))
    mode, times = visit.text("mode").strip().lower(), text.count(pattern) if pattern else 0
    if mode in ("first", "once") or mode.isdecimal():
        times = min(times, int(mode) if mode.isdecimal() else 1)
    check_size(visit.node.id, len(text) + times * (len(replacement) - len(pattern)))
    return {"result": text.replace(pattern, replacement, times)}
