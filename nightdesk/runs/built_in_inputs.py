"""Rejecting the inputs that a built-in flow would ignore. Other flows may read inputs that they do not declare."""

from difflib import get_close_matches

from sqlmodel import Session

from nightdesk.errors import Refusal
from nightdesk.flows import bundles
from nightdesk.flows.input_schema import inputs_of
from nightdesk.flows.tables import Bundle
from nightdesk.tools import catalog
from nightdesk.values import Json

# The server, not the flow, reads these.
SERVER_INPUTS = ("_runtime", "workspace")
# A chat client sends these to whichever flow it starts.
CHAT_INPUTS = ("context", "use_context", "use_session_history")
# The contract's clients send these to any agent, as well as keys that start with "_". They have no effect here.
AGENT_CLIENT_INPUTS = (
    *("attachments", "media", "memory", "skills", "goal", "max_cycles", "gating_mode", "seed", "thinking"),
    *("max_in_tokens", "max_out_tokens", "resp_schema", "session_history_max_messages", "session_history_max_chars"),
)
# The types of inputs that are wired from a start node but not declared on it, so that forms do not show them.
UNDECLARED_TYPES = {
    "prompt": "string",
    "provider": "string",
    "model": "string",
    "tools": "array",
    "max_iterations": "number",
    "temperature": "number",
}
PYTHON_TYPES = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def check_built_in_inputs(
    session: Session, entrypoint: bundles.Entrypoint, input_data: Json, field: str, *, exempt: Json
) -> None:
    """Raise Refusal for an unknown input or a value of the wrong type, unless `exempt` has the same key and value."""
    bundle = entrypoint.bundle
    if bundle.source != bundles.BUILT_IN:
        return
    input_types = _get_input_types(session, entrypoint)
    for name in _list_flow_inputs(bundle, input_data):
        if (value := input_data[name]) == exempt.get(name):
            continue
        if name not in input_types:
            names = ", ".join(known for known in input_types if known != "trigger")
            message = f"{bundle.bundle_id} has no input {name[:100]!r}. Its inputs are: {names}."
            if matches := get_close_matches(name[:100], input_types, 1, cutoff=0.8):
                message += f" Did you mean {matches[0]}?"
            raise Refusal("invalid_definition", message, f"{field}.{name}")
        _check_value(name, value, input_types[name], f"{field}.{name}")


def list_ignored_inputs(session: Session, entrypoint: bundles.Entrypoint, input_data: Json) -> list[str]:
    """The keys of a stored `input_data` that have no effect, and that a new automation could not have."""
    bundle = entrypoint.bundle
    if bundle.source != bundles.BUILT_IN:
        return []
    input_types = _get_input_types(session, entrypoint)
    return [name for name in _list_flow_inputs(bundle, input_data) if name not in input_types]


def _list_flow_inputs(bundle: Bundle, input_data: Json) -> list[str]:
    """The keys that have a value, except those for the server and those that clients send to any agent."""
    names = [name for name, value in input_data.items() if value is not None and name not in SERVER_INPUTS]
    if any(bundles.AGENT_INTERFACE in entry["interfaces"] for entry in bundle.manifest["entrypoints"]):
        return [name for name in names if name not in (*CHAT_INPUTS, *AGENT_CLIENT_INPUTS) and not name.startswith("_")]
    return names


def check_tool_names(names: list[str]) -> list[str]:
    """Clients written for other servers also list tools that this one lacks, so only a useless list is refused."""
    if names and not any(map(catalog.kind_of, names)):
        raise ValueError(f"none of these is a tool. The tools are {', '.join(catalog.TOOLS)}")
    return names


def _get_input_types(session: Session, entrypoint: bundles.Entrypoint) -> dict[str, str | None]:
    """Return the JSON type, if known, of each input that the start node declares or has an edge from."""
    flow = bundles.load_flow(session, entrypoint.bundle.key, entrypoint.flow_id)
    types = {pin["id"]: pin["schema"].get("type") for pin in inputs_of(session, entrypoint.bundle, entrypoint.flow_id)}
    for node in flow.nodes.values():
        for source, pin in node.wires.values():
            if source == flow.entry:
                name = "prompt" if pin == "plain_prompt" else pin
                types.setdefault(name, UNDECLARED_TYPES.get(name))
    return types


def _check_value(name: str, value: object, json_type: str | None, field: str) -> None:
    if json_type is not None and type(value) not in PYTHON_TYPES[json_type]:
        raise Refusal("invalid_definition", f"{field} must be a JSON {json_type}.", field)
    if name == "tools" and isinstance(value, list):
        try:
            check_tool_names([str(tool.get("name") if isinstance(tool, dict) else tool) for tool in value])
        except ValueError as error:
            raise Refusal("invalid_definition", f"{field}: {error}.", field) from None
