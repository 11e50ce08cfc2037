"""A tool's JSON Schema in a form that every provider takes. One that is refused fails the whole request.

MCP allows any schema. The result may admit more than the original, which the tool's own server still enforces.
"""

from typing import Any

from nightdesk.values import Json

# Anthropic and OpenAI refuse these at the top, and OpenAI the others too.
COMBINATIONS = ("allOf", "anyOf", "oneOf")
NOT_AT_THE_TOP = (*COMBINATIONS, "enum", "const", "not")
HOLD_SCHEMAS = (*COMBINATIONS, "items", "prefixItems", "additionalProperties")
HOLD_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def portable(schema: Json) -> Json:
    if "$ref" in schema:
        schema = {key: value for key, value in _resolved(schema, schema).items() if key != "$ref"}
    top = {key: value for key, value in schema.items() if key not in NOT_AT_THE_TOP}
    choices: dict[str, list[Any]] = {}
    required = _listed(schema, "required")
    for combination in COMBINATIONS:
        for branch in _listed(schema, combination):
            # A branch may have references of its own.
            branch = portable({"$defs": _named(schema, "$defs")} | _resolved(branch, schema))
            for name, described in branch["properties"].items():
                if described not in choices.setdefault(name, []):
                    choices[name].append(described)
            required += _listed(branch, "required") if combination == "allOf" else []
    merged = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in choices.items()}
    top |= {"type": "object", "properties": merged | _named(schema, "properties")}
    if required:
        top["required"] = list(dict.fromkeys(map(str, required)))
    return dict(_with_items(top))


def _listed(schema: Json, key: str) -> list[Any]:
    return list(value) if isinstance(value := schema.get(key), list) else []


def _named(schema: Json, key: str) -> Json:
    return value if isinstance(value := schema.get(key), dict) else {}


def _resolved(branch: object, schema: Json) -> Json:
    if not isinstance(branch, dict):
        return {}
    place, _, name = str(branch.get("$ref")).removeprefix("#/").partition("/")
    return _named(_named(schema, place), name) | branch


def _with_items(schema: Any) -> Any:
    """OpenAI refuses an array that does not say what it holds."""
    if isinstance(schema, list):
        return [_with_items(one) for one in schema]
    if not isinstance(schema, dict):
        return schema
    fitted = schema | {key: _with_items(schema[key]) for key in HOLD_SCHEMAS if key in schema}
    for key in HOLD_NAMED_SCHEMAS:
        if named := _named(schema, key):
            fitted[key] = {name: _with_items(one) for name, one in named.items()}
    if "array" in (schema.get("type"), *_listed(schema, "type")):
        fitted.setdefault("items", {})
    return fitted
