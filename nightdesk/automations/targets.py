"""Resolving a target to one version of one flow, and cleaning its input."""

from pydantic import Field
from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.errors import Refusal, parse
from nightdesk.flows import bundles
from nightdesk.runs.built_in_inputs import check_built_in_inputs
from nightdesk.runs.inputs import check_can_run, check_required, clean_input
from nightdesk.settings import Settings
from nightdesk.values import Json, Strict


class Target(Strict):
    bundle_ref: str | None = Field(None, description="`id` or `id@version`. Left out with @default.")
    flow_id: str = Field(description="One of the bundle's entrypoints, or `@default` with `interface`.")
    interface: str | None = None
    input_data: Json | None = None
    workflow_id: str | None = Field(None, description="Set by the server. Ignored when sent back.")


def resolve_target(
    session: Session, settings: Settings, user: User, value: object, field: str
) -> tuple[bundles.Entrypoint, Json]:
    """The entrypoint, and the target as it is stored."""
    sent = parse(Target, value, field)
    if sent.flow_id == "@default" and (sent.bundle_ref or not sent.interface):
        message = f'@default takes an interface, such as "{bundles.AGENT_INTERFACE}", and no bundle_ref.'
        raise Refusal("invalid_definition", message, field)
    if sent.flow_id != "@default" and not sent.bundle_ref:
        raise Refusal("invalid_definition", "The target needs a bundle_ref, or flow_id @default.", field)
    try:
        entrypoint = bundles.find_entrypoint(session, user, sent.bundle_ref, sent.flow_id, sent.interface)
    except Refusal as missing:
        at = f"{field}.flow_id" if missing.field == "flow_id" else field
        raise Refusal("invalid_definition", missing.message, at) from None
    input_data = clean_input(settings, sent.input_data or {}, f"{field}.input_data")
    return entrypoint, {
        "workflow_id": entrypoint.workflow_id,
        "bundle_ref": entrypoint.bundle.ref,
        "flow_id": entrypoint.flow_id,
        "input_data": input_data,
    }


def accept_target(
    session: Session,
    settings: Settings,
    entrypoint: bundles.Entrypoint,
    target: Json,
    at: str,
    stored_target: Json | None = None,
) -> None:
    """Refuse a target that could never run, and freeze the version of one that can.

    A revision passes `stored_target`, whose inputs stay valid for the same bundle while they are unchanged.
    """
    stored_inputs = {}
    if stored_target and stored_target["bundle_ref"].partition("@")[0] == entrypoint.bundle.bundle_id:
        stored_inputs = stored_target["input_data"]
    check_built_in_inputs(session, entrypoint, target["input_data"], f"{at}.input_data", exempt=stored_inputs)
    check_can_run(session, settings, entrypoint, target["input_data"], f"{at}.input_data")
    check_required(session, entrypoint, target["input_data"], f"{at}.input_data")
    entrypoint.bundle.in_use = True
