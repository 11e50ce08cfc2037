"""What an automation does, as the console and the CLI present it."""

from typing import Literal, TypedDict

from nightdesk.accounts.tables import User
from nightdesk.automations.preview import consented_tools
from nightdesk.automations.state import current_revision, owned
from nightdesk.desk import Desk
from nightdesk.flows import bundles
from nightdesk.flows.input_schema import Input, inputs_of
from nightdesk.flows.tables import Bundle
from nightdesk.runs.built_in_inputs import list_ignored_inputs
from nightdesk.tools import catalog, consent
from nightdesk.values import Json, as_text

UNDECLARED_INPUT_LABELS = {"prompt": "Prompt", "workspace": "Extra folders"}
RUNTIME_LABELS = {"provider": "Provider", "model": "Model", "allowed_tools": "Only these tools", "thinking": "Thinking"}
ApprovalMode = Literal["no_tools", "never", "sometimes", "always"]


class LabelledInput(TypedDict):
    name: str
    label: str
    text: str


class Overview(TypedDict):
    target_name: str
    inputs: list[LabelledInput]
    # The names of stored inputs that the built-in target does not read.
    ignored_inputs: list[str]
    # When a tool with side effects waits for approval, under the current revision.
    approval: ApprovalMode
    granted_tools: list[str]


def read_overview(desk: Desk, user: User, automation_id: str) -> Overview:
    with desk.db.read() as session:
        automation = owned(session, user, automation_id)
        revision = current_revision(session, automation)
        bundle, target = session.get_one(Bundle, revision.bundle_key), revision.definition["target"]
        declared_inputs = inputs_of(session, bundle, target["flow_id"])
        entrypoint = bundles.Entrypoint(bundle, target["flow_id"])
        ignored_inputs = list_ignored_inputs(session, entrypoint, target["input_data"])
    granted_tools = consented_tools(desk, user, revision.definition, attached=automation.attached)
    return {
        "target_name": _format_target_name(bundle, target["flow_id"]),
        "inputs": _label_inputs(declared_inputs, target["input_data"]),
        "ignored_inputs": ignored_inputs,
        "approval": _get_approval_mode(bundle, target["input_data"], granted_tools),
        "granted_tools": granted_tools or [],
    }


def _format_target_name(bundle: Bundle, flow_id: str) -> str:
    name = next((entry["name"] for entry in bundle.manifest["entrypoints"] if entry["flow_id"] == flow_id), None)
    return (name or flow_id) + ("" if bundle.source == bundles.BUILT_IN else f", version {bundle.version}")


def _label_inputs(declared_inputs: list[Input], input_data: Json) -> list[LabelledInput]:
    labels = {pin["id"]: pin["label"] for pin in declared_inputs if pin["label"] != pin["id"]}
    labels |= {name: UNDECLARED_INPUT_LABELS.get(name, name) for name in input_data if name not in labels}
    entries = [(name, label, input_data.get(name)) for name, label in labels.items() if name != "_runtime"]
    runtime = input_data.get("_runtime", {})
    entries += [(name, label, runtime.get(name)) for name, label in RUNTIME_LABELS.items()]
    return [{"name": name, "label": label, "text": text} for name, label, value in entries if (text := _format(value))]


def _format(value: object) -> str:
    return ("Yes" if value else "No") if isinstance(value, bool) else as_text(value)


def _get_approval_mode(bundle: Bundle, input_data: Json, granted_tools: list[str] | None) -> ApprovalMode:
    if granted_tools is None:
        return "no_tools"
    callable_tools = input_data.get("_runtime", {}).get("allowed_tools")
    if bundle.source == bundles.BUILT_IN and "needs_tool" in bundle.manifest["metadata"]:
        callable_tools = [bundle.manifest["metadata"]["needs_tool"]]
    if callable_tools is not None and all(
        name in granted_tools or catalog.kind_of(name) == consent.NEVER_ASKS for name in callable_tools
    ):
        return "never"
    return "sometimes" if granted_tools else "always"
