"""Copies of automations. A completed automation cannot be revised or run, but its copy can. Pure functions."""

from collections.abc import Collection, Mapping
from typing import Any

from nightdesk.automations.titles import build_copy_title

ABSOLUTE_TIME_KEYS = ("start_at", "anchor", "until")


def build_manual_copy(definition: Mapping[str, Any], ignored_inputs: Collection[str]) -> dict[str, Any]:
    """The body that creates a copy with a manual trigger, except for its request_id."""
    return {
        **{part: definition[part] for part in ("context", "policy", "notify")},
        "target": _remove_inputs(definition["target"], ignored_inputs),
        "title": build_copy_title(definition["title"]),
        "trigger": {"source_id": "manual", "source_version": 1},
    }


def build_scheduled_copy(definition: Mapping[str, Any], ignored_inputs: Collection[str]) -> dict[str, Any]:
    """`definition` with a copy's title, and without the trigger's times, which have passed."""
    config = {key: value for key, value in definition["trigger"]["config"].items() if key not in ABSOLUTE_TIME_KEYS}
    trigger = definition["trigger"] | {"config": config}
    target = _remove_inputs(definition["target"], ignored_inputs)
    return {**definition, "title": build_copy_title(definition["title"]), "target": target, "trigger": trigger}


def _remove_inputs(target: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """A new automation is refused an ignored input, which only a stored one may keep."""
    return {**target, "input_data": {name: value for name, value in target["input_data"].items() if name not in names}}
