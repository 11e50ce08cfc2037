"""A bundle's manifest, as someone else may have written it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints

from nightdesk.errors import Refusal, parse
from nightdesk.values import Json

Name = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\w[\w.+-]*$", max_length=100)]
FlowId = Annotated[str, StringConstraints(pattern=r"^[^/@][^/]*$", max_length=200)]


class EntrypointEntry(BaseModel):
    flow_id: FlowId
    name: str | None = None
    description: str | None = None
    interfaces: list[str] | None = None


class Metadata(BaseModel, extra="allow"):
    """The keys that the server acts on. Each flow's defaults are checked when they are used."""

    needs_one_of: list[str] | None = None
    needs_tool: str | None = None
    automation_defaults: Json | None = None


class Manifest(BaseModel):
    bundle_format_version: Literal["1", 1] = "1"
    bundle_id: Name
    bundle_version: Name = "0.0.0"
    default_entrypoint: str | None = None
    entrypoints: list[EntrypointEntry] = Field(min_length=1)
    flows: dict[FlowId, str] = {}
    metadata: Metadata | None = None


def clean_manifest(value: object) -> tuple[Json, dict[str, str]]:
    """The manifest as it is stored, and where each flow's file is."""
    sent = parse(Manifest, value, "manifest")
    entrypoints = {
        entry.flow_id: {
            "flow_id": entry.flow_id,
            "name": entry.name or entry.flow_id,
            "description": entry.description or "",
            "interfaces": entry.interfaces or [],
        }
        for entry in sent.entrypoints
    }
    default = sent.default_entrypoint or next(iter(entrypoints))
    if default not in entrypoints:
        message = f"default_entrypoint {default!r} is not among the entrypoints."
        raise Refusal("invalid_definition", message, "manifest.default_entrypoint")
    manifest = {
        "bundle_id": sent.bundle_id,
        "bundle_version": sent.bundle_version,
        "default_entrypoint": default,
        "entrypoints": list(entrypoints.values()),
        "metadata": sent.metadata.model_dump(exclude_unset=True) if sent.metadata else {},
    }
    return manifest, sent.flows


def published_defaults(manifest: Json) -> dict[str, Any]:
    """By the flow id of an entrypoint."""
    found = manifest["metadata"].get("automation_defaults") or {}
    return {entry["flow_id"]: found[entry["flow_id"]] for entry in manifest["entrypoints"] if entry["flow_id"] in found}
