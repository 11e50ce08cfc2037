"""Translating an MCP tool's input schema to JSON Schema 2020-12, with property names that every provider accepts.

Providers reject a whole request for one invalid schema. A keyword that cannot be translated is dropped, so the result
may admit more than the original, which the tool's own server still enforces.
"""

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

lazy from jsonschema import Draft202012Validator

from nightdesk.models.schemas import portable
from nightdesk.tools.mcp_config import fit_name
from nightdesk.values import Json

# Anthropic's rule for property names.
VALID_PROPERTY = re.compile(r"[A-Za-z0-9_.-]+")
MAX_PROPERTY_LENGTH = 64
SCHEMA_KEYWORDS = ("items", "contains", "propertyNames", "not", "if", "then", "else")
SCHEMA_OR_BOOLEAN_KEYWORDS = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
SCHEMA_LIST_KEYWORDS = ("allOf", "anyOf", "oneOf", "prefixItems")
# Identifiers would change how references resolve, and definitions are copied when something refers to them.
DROPPED_KEYWORDS = frozenset(
    {"$schema", "$id", "id", "$anchor", "$defs", "definitions", "additionalItems", "dependencies", "dependentSchemas"}
)
TYPE_ALIASES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


@dataclass(frozen=True)
class TranslatedSchema:
    schema: Json
    # The server's own name for each property that was renamed.
    original_names: dict[str, str]

    def restore_names(self, value: Any) -> Any:
        """A model's arguments, with the property names that the server expects."""
        if isinstance(value, dict):
            return {self.original_names.get(key, key): self.restore_names(item) for key, item in value.items()}
        return [self.restore_names(item) for item in value] if isinstance(value, list) else value


def normalize_root(schema: object) -> Json:
    """`schema` with the top level that MCP requires: an object type, whose properties are all objects."""
    root = _upgrade_keywords(schema if isinstance(schema, dict) else {})
    root.pop("$schema", None)
    if isinstance(properties := root.pop("properties", None), dict):
        root["properties"] = {name: item if isinstance(item, dict) else {} for name, item in properties.items()}
    return root | {"type": "object"}


def translate_schema(schema: Json) -> TranslatedSchema:
    """Raises ValueError, with the reason, for a schema that has no usable translation."""
    translator = _Translator(schema)
    try:
        translated = translator.translate(schema)
        if translator.definitions:
            translated["$defs"] = translator.definitions
        translated = portable(translated)
    except RecursionError:
        raise ValueError("its input schema includes itself, or is nested too deeply") from None
    try:
        json.dumps(translated, allow_nan=False, ensure_ascii=False).encode()
    except ValueError as error:
        raise ValueError(f"its input schema is not valid JSON ({error})") from None
    return TranslatedSchema(translated, translator.original_names)


class _Translator:
    def __init__(self, root: Json) -> None:
        self.definitions: Json = {}
        self.original_names: dict[str, str] = {}
        self._root = root
        self._definition_names: dict[str, str] = {}
        self._validator = Draft202012Validator(
            Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER
        )

    def translate(self, schema: object) -> Json:
        """A boolean schema becomes {}, because Ollama and Gemini accept only objects."""
        if isinstance(schema, str):  # a type name in place of a schema
            schema = {"type": schema}
        if not isinstance(schema, dict):
            return {}
        schema = _upgrade_keywords(schema)
        plain: Json = {}
        nested: Json = {}
        for keyword, value in schema.items():
            if keyword in DROPPED_KEYWORDS:
                continue
            if keyword in SCHEMA_KEYWORDS or (keyword in SCHEMA_OR_BOOLEAN_KEYWORDS and not isinstance(value, bool)):
                nested[keyword] = self.translate(value)
            elif keyword in SCHEMA_LIST_KEYWORDS and isinstance(value, list) and value:
                nested[keyword] = [self.translate(item) for item in value]
            elif keyword == "properties" and isinstance(value, dict):
                nested[keyword] = {self._rename(name): self.translate(item) for name, item in value.items()}
            elif keyword == "patternProperties" and isinstance(value, dict):
                nested[keyword] = {pattern: self.translate(item) for pattern, item in value.items()}
            elif keyword == "required":
                nested[keyword] = [self._rename(name) for name in value]
            elif keyword == "$ref":
                nested |= self._translate_reference(str(value))
            else:
                plain[keyword] = value
        invalid_keywords = {error.absolute_path[0] for error in self._validator.iter_errors(plain)}
        return {keyword: value for keyword, value in plain.items() if keyword not in invalid_keywords} | nested

    def _rename(self, name: str) -> str:
        if (valid_name := fit_name(name, VALID_PROPERTY, MAX_PROPERTY_LENGTH)) != name:
            self.original_names[valid_name] = name
        return valid_name

    def _translate_reference(self, reference: str) -> Json:
        """A local target is copied to `$defs`. A remote or missing one admits any value."""
        if reference not in self._definition_names:
            if (target := _resolve_pointer(self._root, reference)) is None:
                return {}
            name = reference.rpartition("/")[2]
            if name in self.definitions or not VALID_PROPERTY.fullmatch(name):
                name = fit_name(reference, VALID_PROPERTY, MAX_PROPERTY_LENGTH)
            self._definition_names[reference], self.definitions[name] = name, {}
            self.definitions[name] = self.translate(target)
        return {"$ref": f"#/$defs/{self._definition_names[reference]}"}


def _upgrade_keywords(schema: Json) -> Json:
    """Rewrite the keywords whose form was different in drafts 3 to 7."""
    schema = dict(schema)
    listed = schema.pop("required", None)
    required = [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []
    if isinstance(properties := schema.get("properties"), dict):
        required += [
            name for name, item in properties.items() if isinstance(item, dict) and item.get("required") is True
        ]
    if required:
        schema["required"] = list(dict.fromkeys(required))
    if isinstance(items := schema.get("items"), list):
        schema |= {"prefixItems": items, "items": schema.get("additionalItems", {})}
        if schema["items"] is False:
            schema["maxItems"] = len(items)
    for exclusive, inclusive in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if schema.get(exclusive) is True and inclusive in schema:
            schema[exclusive] = schema.pop(inclusive)
    if isinstance(type_name := schema.get("type"), str):
        schema["type"] = TYPE_ALIASES.get(type_name.lower(), type_name.lower())
    return schema


def _resolve_pointer(root: Json, reference: str) -> object:
    document, *segments = unquote(reference).split("/")
    if document != "#":
        return None
    target: Any = root
    try:
        for segment in segments:
            target = target[int(segment) if isinstance(target, list) else segment.replace("~1", "/").replace("~0", "~")]
    except LookupError, TypeError, ValueError:
        return None
    return target
