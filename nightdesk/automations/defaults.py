"""What a flow suggests for the automations that are made from it."""

from datetime import datetime
from typing import Literal

from nightdesk.automations.definition import Context, Trigger, clean_context, clean_title, clean_trigger
from nightdesk.errors import Refusal, parse
from nightdesk.flows.bundles import Entrypoint
from nightdesk.flows.manifest import published_defaults
from nightdesk.runs.inputs import Runtime, clean_input, is_server_owned
from nightdesk.settings import Settings
from nightdesk.values import Json, Strict

FIELD = "automation_defaults"


class Defaults(Strict):
    schema_version: Literal[1] = 1
    title: str | None = None
    trigger: Trigger
    context: Context | None = None
    input_data: Json | None = None


def clean_defaults(value: object, now: datetime) -> Json:
    """As they are stored. The trigger's config stays as sent, so a schedule starts when each automation does."""
    sent = parse(Defaults, value, FIELD)
    trigger = sent.trigger.model_dump(exclude={"binding_id"}) | {"config": sent.trigger.config or {}}
    context = (sent.context or Context()).model_dump(exclude_none=True)
    input_data = sent.input_data or {}
    try:
        if "binding_id" in sent.trigger.model_fields_set:
            raise _server_owned("trigger.binding_id")
        title = {} if sent.title is None else {"title": clean_title(sent.title)}
        clean_trigger(trigger, now)
        clean_context(context)
        _check_input(input_data)
    except Refusal as refusal:
        raise Refusal(refusal.code, refusal.message, f"{FIELD}.{refusal.field or 'trigger'}") from None
    return {"schema_version": 1, **title, "trigger": trigger, "context": context, "input_data": input_data}


def _server_owned(field: str) -> Refusal:
    return Refusal("invalid_definition", f"The server sets {field}. Remove it from {FIELD}.", field)


def _check_input(input_data: Json) -> None:
    for key in filter(is_server_owned, input_data):
        raise _server_owned(f"input_data.{key}")
    runtime = input_data.get("_runtime") or {}
    parse(Runtime, runtime, "input_data._runtime")
    for key in runtime:
        if key not in Runtime.model_fields:
            raise _server_owned(f"input_data._runtime.{key}")


def with_defaults(
    settings: Settings, request: Json, entrypoint: Entrypoint, target: Json, now: datetime
) -> tuple[Json, Json]:
    """The request and its resolved target, filled in. One with its own title and trigger takes nothing."""
    sent = {key: value for key, value in request.items() if value is not None}
    published = published_defaults(entrypoint.bundle.manifest).get(entrypoint.flow_id)
    if published is not None and not {"title", "trigger"} <= sent.keys():
        defaults = clean_defaults(published, now)
        suggested = clean_input(settings, defaults.pop("input_data"), f"{FIELD}.input_data")
        sent, target = defaults | sent, target | {"input_data": suggested | target["input_data"]}
    for key in ("title", "trigger"):
        if key not in sent:
            raise Refusal("invalid_request", f"{key} is required: the target publishes no default for it.", key)
    return sent, target
