"""An entry is an automation as `add` and YAML files spell it. This turns one into the API's definition, and back."""

import re
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any
from urllib.parse import quote

from cli import times
from cli.client import Api, Json
from cli.exits import Exit, Failure
from cli.output import note
from cli.scalars import Bare, typed, unpacked
from nightdesk.automations.titles import derive_title
from nightdesk.json_schema import without_null
from nightdesk.local_times import in_zone

BUILT_IN = "built_in"
AGENT = "abstractcode.agent.v1"
# Short for a key of one trigger source's config. Any other source is written out under `trigger`.
TRIGGER_FIELDS = {
    "every": ("schedule", "every"),
    "at": ("schedule", "start_at"),
    "until": ("schedule", "until"),
    "count": ("schedule", "count"),
    "cron": ("cron", "cron"),
    "tz": ("cron", "tz"),
    "signature": ("webhook", "signature"),
}
RENAMED = {
    "target.input_data": "input",
    "target.flow_id": "flow",
    "trigger.source_id": "trigger.source",
    "trigger.source_version": "trigger.version",
}
INPUT_FIELDS = ("prompt", "command")
PASSED_ON = ("context", "policy", "notify")
POLICY_DURATIONS = ("timeout", "wait_timeout", "max_lateness", "retry.backoff.initial", "retry.backoff.max")
POLICY_SCHEMA = {"properties": {name: {"type": "integer"} for name in ("daily_tokens", "pause_after_failures")}}
FIELDS = ("key", "title", "target", "flow", *INPUT_FIELDS, "input", *TRIGGER_FIELDS, "trigger", *PASSED_ON)


def text_of(entry: Json, field: str) -> str | None:
    value = entry.get(field)
    if isinstance(value, dict | list):
        raise Failure("This must be text. Put quotes around it.", field=field)
    return None if value in (None, "") else str(value)


def _mapping(value: Any, field: str) -> Json:
    if value and not isinstance(value, dict):
        raise Failure("This must be a set of `name: value` fields.", field=field)
    return dict(value or {})


def _only_known(mapping: Json, known: tuple[str, ...], prefix: str = "") -> None:
    for key in mapping:
        if key not in known:
            close = get_close_matches(key.lower(), known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"The fields are {', '.join(known)}."
            raise Failure(f"There is no such field. {advice}", field=prefix + key)


def field_for(entry: Json, api_field: str) -> str:
    """What the entry calls a field that the server names."""
    field = api_field.removeprefix("changes.")
    for theirs, ours in RENAMED.items():
        field = field.replace(theirs, ours)
    for short, (_, key) in TRIGGER_FIELDS.items():
        if field == f"trigger.config.{key}" and (short in entry or "trigger" not in entry):
            return short
    if field == "trigger.config" and "trigger" not in entry:
        return next((short for short in ("until", "at") if short in entry), "trigger")
    return field.removeprefix("input.") if field.removeprefix("input.") in INPUT_FIELDS else field


def in_own_words(entry: Json, failure: Failure) -> Failure:
    message = re.sub(r"\b(changes\.)?(target|trigger)(\.\w+)+", lambda at: field_for(entry, at[0]), failure.message)
    field = failure.field and field_for(entry, failure.field)
    servers_own = field == "input._runtime.model" and "_runtime" not in (entry.get("input") or {})
    return Failure(in_zone(message), failure.code, None if servers_own else field)


class Translator:
    """It asks the server what the bundles and trigger sources take. `relative` allows times such as "in 2h"."""

    def __init__(self, api: Api, *, relative: bool = False) -> None:
        self._api, self._relative = api, relative
        self._bundles: dict[str, Json] = {}

    @cached_property
    def _catalog(self) -> Json:
        return self._api.get("/bundles")

    @cached_property
    def _latest(self) -> dict[str, Json]:
        return {bundle["bundle_ref"]: bundle for bundle in self._catalog["items"]}

    @cached_property
    def _sources(self) -> list[Json]:
        return list(self._api.get("/trigger-sources")["items"])

    @property
    def _agent(self) -> str:
        return str(self._catalog["default_agent_workflows"][AGENT]["bundle_ref"])

    def definition(self, entry: Json) -> Json:
        _only_known(entry, FIELDS)
        # An unset shell variable must not turn a command into an agent, or a schedule into none.
        for field in ("command", "target", *TRIGGER_FIELDS):
            if field in entry and not text_of(entry, field):
                raise Failure("This has no value. Give it one, or remove it.", field=field)
        target = self._target(entry)
        if isinstance(context := entry.get("context"), str) and context:
            entry = entry | {"context": {"mode": context}}
        schemas = {"policy": POLICY_SCHEMA}
        passed = {part: typed(_mapping(entry.get(part), part), schemas.get(part)) for part in PASSED_ON}
        for path in POLICY_DURATIONS:
            _normalize_duration(passed["policy"], path)
        title = text_of(entry, "title") or derive_title(target["input_data"]) or target["bundle_ref"].partition("@")[0]
        return {"title": title, "target": target, "trigger": self._trigger(entry), **passed}

    def _bundle(self, ref: str) -> Json:
        if ref not in self._bundles:
            try:
                self._bundles[ref] = self._api.get(f"/bundles/{quote(ref, safe='').replace('.', '%2E')}")
            except Failure as failure:
                if failure.code != Exit.NOT_FOUND:
                    raise
                if ref == "agent":
                    return self._bundle(self._agent)
                known = ", ".join(bundle["bundle_id"] for bundle in self._catalog["items"])
                raise Failure(f"There is no target {ref!r}. These exist: {known}.", field="target") from None
        return self._bundles[ref]

    def _target(self, entry: Json) -> Json:
        given = _mapping(entry.get("input"), "input")
        for field in INPUT_FIELDS:
            if text := text_of(entry, field):
                if field in given:
                    raise Failure(f"{field} is also set among the inputs. Keep one.", field=field)
                given[field] = text
        bundle = self._bundle(text_of(entry, "target") or ("command" if entry.get("command") else self._agent))
        flow_id = text_of(entry, "flow") or bundle["default_entrypoint"]
        inputs: list[Json] = next((one["inputs"] for one in bundle["entrypoints"] if one["flow_id"] == flow_id), [])
        schemas = {one["id"]: one["schema"] for one in inputs}
        for name in given.keys() - schemas.keys():
            # A flow may read inputs that it does not declare. The server refuses those of a built-in target.
            if bundle["source"] != BUILT_IN and (close := get_close_matches(name, schemas, 1, cutoff=0.8)):
                note((f"{bundle['bundle_id']} declares no input {name}. Did you mean {close[0]}?", "yellow"))
        given = {name: unpacked(value, schemas.get(name, {})) for name, value in given.items()}
        input_data = typed(given, {"properties": schemas})
        return {"bundle_ref": bundle["bundle_ref"], "flow_id": flow_id, "input_data": input_data}

    def _trigger(self, entry: Json) -> Json:
        written = entry.get("trigger") or {}
        written = {"source": written} if isinstance(written, str) else _mapping(written, "trigger")
        _only_known(written, ("source", "version", "config"), "trigger.")
        source_id, config = text_of(written, "source"), _mapping(written.get("config"), "trigger.config")
        if written and not source_id:
            raise Failure("trigger.source is required.", field="trigger.source")
        for short, (source, key) in TRIGGER_FIELDS.items():
            if short in entry:
                if source_id not in (None, source) or key in config:
                    raise Failure(f"{short} cannot be combined with this trigger. Keep one.", field=short)
                source_id, config[key] = source, entry[short]
        source_id = source_id or "manual"
        versions = {one["version"]: one for one in self._sources if one["id"] == source_id}
        version = typed(Bare(text_of(written, "version") or "")) or max(versions, default=1)
        schemas = versions.get(version, {}).get("config_schema", {}).get("properties", {})
        for key in schemas.keys() - config.keys():
            if schemas[key].get("format") == "time-zone":
                if (zone := times.own_zone()) is None:
                    raise Failure("This machine's time zone has no name. Give one, such as Europe/Paris.", field=key)
                config[key] = zone
        for key, value in config.items():
            try:
                config[key] = self._setting(key, value, without_null(schemas.get(key, {})))
            except ValueError as error:
                raise in_own_words(entry, Failure(str(error), field=f"trigger.config.{key}")) from None
        return {"source_id": source_id, "source_version": version, "config": config}

    def _setting(self, key: str, value: Any, schema: Json) -> Any:
        if isinstance(value := unpacked(value, schema), list):
            return [self._setting(key, one, without_null(schema.get("items", {}))) for one in value]
        value = typed(value, schema)
        if isinstance(value, str) and schema.get("format") == "date-time":
            return times.instant(value, datetime.now(UTC), relative=self._relative)
        return times.duration(value) if isinstance(value, str) and key == "every" else value

    def entry(self, definition: Json) -> Json:
        """The shortest entry that gives this definition, without its key."""
        entry = {"title": definition["title"], **self._target_fields(definition["target"])}
        if entry["title"] == derive_title(definition["target"]["input_data"]):
            del entry["title"]  # so that it follows an edit of the file
        entry |= self._trigger_fields(definition["trigger"])
        entry |= {part: definition[part] for part in PASSED_ON if definition[part]}
        if entry.get("context", {}).keys() == {"mode"}:
            entry["context"] = entry["context"]["mode"]
        return entry

    def _target_fields(self, target: Json) -> Json:
        ref, given = target["bundle_ref"], dict(target["input_data"])
        latest = self._latest.get(ref, {})
        fields = {"target": latest.get("bundle_id", ref), "flow": target["flow_id"]}
        fields |= {name: given.pop(name) for name in INPUT_FIELDS if given.get(name) and isinstance(given[name], str)}
        if fields["flow"] == latest.get("default_entrypoint"):
            del fields["flow"]
        if fields["target"] == "command" if "command" in fields else ref == self._agent:
            del fields["target"]
        return fields | ({"input": given} if given else {})

    def _trigger_fields(self, trigger: Json) -> Json:
        source_id, version, config = trigger["source_id"], trigger["source_version"], trigger["config"]
        is_latest = version == max((one["version"] for one in self._sources if one["id"] == source_id), default=0)
        short = {name: config[key] for name, (of, key) in TRIGGER_FIELDS.items() if of == source_id and key in config}
        if is_latest and source_id == "webhook":
            return {"trigger": source_id} | ({} if short["signature"] == "none" else short)
        if is_latest and len(short) == len(config):
            return short or ({} if source_id == "manual" else {"trigger": source_id})
        return {"trigger": {"source": source_id, **({} if is_latest else {"version": version}), "config": config}}


def _normalize_duration(policy: Json, path: str) -> None:
    """Rewrites a duration such as "1 hour" at the dotted `path` in the API's form."""
    *parents, key = path.split(".")
    container: Any = policy
    for parent in parents:
        container = container.get(parent) if isinstance(container, dict) else None
    if isinstance(container, dict) and isinstance(container.get(key), str):
        try:
            container[key] = times.duration(container[key])
        except ValueError as error:
            raise Failure(str(error), field=f"policy.{path}") from None
