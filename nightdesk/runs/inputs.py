"""A run's input as a client sends it: what the server owns is dropped, and what cannot work is refused."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict
from sqlmodel import Session

from nightdesk.errors import Refusal, RunError, parse
from nightdesk.flows.bundles import Entrypoint, load_flow
from nightdesk.flows.graph import Flow
from nightdesk.flows.input_schema import inputs_of
from nightdesk.flows.nodes.base import Node
from nightdesk.models.choice import choose, thinking_level
from nightdesk.runs.built_in_inputs import check_tool_names
from nightdesk.runs.folders import clean_choice
from nightdesk.settings import Settings
from nightdesk.values import Json, as_text

SERVER_OWNED = ("_meta", "use_context", "workspace")
# Inputs that a run may get from its trigger, its history or the server.
SUPPLIED = ("trigger", "context", "_runtime")


def _known_thinking(value: object) -> object:
    try:
        thinking_level(value)
    except RunError as error:
        raise ValueError(str(error)) from None
    return value


class Runtime(BaseModel):
    """The `_runtime` keys that a client may set. Any other is dropped."""

    model_config = ConfigDict(strict=True)

    allowed_tools: Annotated[list[str], AfterValidator(check_tool_names)] | None = None
    provider: str | None = None
    model: str | None = None
    thinking: Annotated[Any, AfterValidator(_known_thinking)] = None
    speculation: Any = None
    stream: bool | None = None


def is_server_owned(key: str) -> bool:
    return key in SERVER_OWNED or key.startswith("workspace_")


def clean_input(settings: Settings, input_data: Json, field: str) -> Json:
    cleaned = {key: value for key, value in input_data.items() if not is_server_owned(key) and key != "_runtime"}
    runtime = parse(Runtime, input_data.get("_runtime") or {}, f"{field}._runtime").model_dump(exclude_none=True)
    if choice := clean_choice(settings, input_data.get("workspace"), f"{field}.workspace"):
        cleaned["workspace"] = choice
    return cleaned | {"_runtime": runtime} if runtime else cleaned


def server_keys(settings: Settings, root: Path, *, use_context: bool) -> Json:
    """What the server adds to the input that it shows."""
    return {
        "use_context": use_context,
        "workspace_root": str(root),
        "workspace_access_mode": "workspace_only",
        "workspace": {"configured": False},
        "workspace_builtin_deny_prefixes": [str(settings.data_dir)],
        "workspace_builtin_allow": [str(root)],
    }


def missing_inputs(session: Session, entrypoint: Entrypoint, input_data: Json) -> list[str]:
    """Those that the flow requires, and that neither a default nor the server gives it."""
    bundle, missing = entrypoint.bundle, []
    excused = (*SUPPLIED, *(bundle.manifest["metadata"].get("needs_one_of") or ()))
    for pin in inputs_of(session, bundle, entrypoint.flow_id):
        name = "prompt" if pin["id"] == "plain_prompt" else pin["id"]
        absent = input_data.get(name, pin.get("default")) is None
        if pin["required"] and absent and name not in excused and not is_server_owned(name):
            missing.append(name)
    return missing


def check_required(session: Session, entrypoint: Entrypoint, input_data: Json, field: str) -> None:
    if missing := missing_inputs(session, entrypoint, input_data):
        at = f"{field}.{missing[0]}"
        raise Refusal("invalid_definition", f"{entrypoint.bundle.bundle_id} needs {at}.", at)


def check_can_run(session: Session, settings: Settings, entrypoint: Entrypoint, input_data: Json, field: str) -> None:
    needed = entrypoint.bundle.manifest["metadata"].get("needs_one_of")
    if needed and not any(isinstance(input_data.get(key), str) and input_data[key].strip() for key in needed):
        at = f"{field}.{needed[0]}"
        raise Refusal("invalid_definition", f"{entrypoint.bundle.bundle_id} needs text in {at}.", at)
    runtime = input_data.get("_runtime", {})
    flows = _reached(session, entrypoint)
    node_tools = (tool for flow in flows.values() for node in flow.nodes.values() for tool in node.type.required_tools)
    for tool in filter(None, (entrypoint.bundle.manifest["metadata"].get("needs_tool"), *node_tools)):
        if tool not in runtime.get("allowed_tools", [tool]):
            at = f"{field}._runtime.allowed_tools"
            raise Refusal("invalid_definition", f"{entrypoint.bundle.bundle_id} needs {tool} in {at}.", at)
    for flow_id, flow in flows.items():
        for node in flow.nodes.values():
            start = flow.entry if flow_id == entrypoint.flow_id else None
            _check_pins(node, start, input_data, field)
            only_with = node.type.model_only_with
            if not node.type.needs_model or (only_with and not _text_on(node, only_with, start, input_data)):
                continue
            pins = _model_pins(node, runtime, start, input_data)
            try:
                if pins is not None:
                    choose(settings, *pins)
            except RunError as error:
                raise Refusal("invalid_definition", str(error), f"{field}._runtime.model") from None


def _reached(session: Session, entrypoint: Entrypoint) -> dict[str, Flow]:
    """The entrypoint's flow and its subflows, at any depth."""
    found: dict[str, Flow] = {}
    unread = [entrypoint.flow_id]
    while unread:
        if (flow_id := unread.pop()) not in found:
            flow = found[flow_id] = load_flow(session, entrypoint.bundle.key, flow_id)
            unread += [node.data["subflowId"] for node in flow.nodes.values() if node.type.name == "subflow"]
    return found


def _text_on(node: Node, pin: str, start: str | None, input_data: Json) -> str:
    """Empty also when it is only known while the flow runs."""
    source, name = node.wires.get(pin, (None, pin))
    given = input_data | {"plain_prompt": input_data.get("prompt")} if source == start else {}
    return as_text((given if source else node.defaults).get(name)).strip()


def _check_pins(node: Node, start: str | None, input_data: Json, field: str) -> None:
    for pin, check in node.type.pin_checks.items():
        try:
            if text := _text_on(node, pin, start, input_data):
                check(text)
        except ValueError as error:
            name = node.wires[pin][1] if pin in node.wires else pin
            raise Refusal("invalid_definition", str(error), f"{field}.{name}") from None


def _model_pins(node: Node, runtime: Json, start: str | None, input_data: Json) -> list[str | None] | None:
    """The node's provider and model. None when they are chosen while the flow runs."""
    values = []
    for pin in ("provider", "model"):
        source, name = node.wires.get(pin, (None, pin))
        if source not in (None, start):
            return None
        value = runtime.get(pin) or (input_data.get(name) if source else node.defaults.get(pin))
        values.append(str(value) if value else None)
    return values
