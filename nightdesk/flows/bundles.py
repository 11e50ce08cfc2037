"""Published bundles: storing a version, and finding the one that a reference means."""

import re
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, delete
from sqlmodel import Session, col, or_, select

from nightdesk.accounts.tables import User
from nightdesk.errors import Refusal
from nightdesk.flows import outside
from nightdesk.flows.graph import Flow, build_flow
from nightdesk.flows.tables import EVERYONE, Bundle, BundleFlow
from nightdesk.values import Json, digest

AGENT_INTERFACE = "abstractcode.agent.v1"
DEFAULT_BUNDLES = {AGENT_INTERFACE: "basic-agent"}
# Any other source is a kind of file in the flows folder.
BUILT_IN, OVER_HTTP = "built_in", ("published", "uploaded")
FLOWS_CACHED = 256
_flows: dict[tuple[str, str], Flow] = {}


@dataclass(frozen=True)
class Entrypoint:
    bundle: Bundle
    flow_id: str

    @property
    def workflow_id(self) -> str:
        return f"{self.bundle.ref}:{self.flow_id}"


def owner_for(user: User) -> str:
    return EVERYONE if user.admin else user.id


def version_order(version: str) -> tuple[list[int], bool, str]:
    """1.10.0 follows 1.9.0, and 2.0.0 follows 2.0.0-beta."""
    numbers, rest = re.fullmatch(r"v?([0-9.]*)(.*)", version, re.DOTALL).groups()  # type: ignore[union-attr]
    return [int(part) for part in numbers.split(".") if part], not rest, rest


_VISIBLE = select(Bundle).where(
    or_(Bundle.owner == bindparam("user"), Bundle.owner == EVERYONE), ~col(Bundle.withdrawn)
)
_NAMED = _VISIBLE.where(Bundle.bundle_id == bindparam("id"))


def versions_of(session: Session, user: User, bundle_id: str | None) -> list[Bundle]:
    """Oldest first; of every bundle, given None.

    The user's own bundle hides a shared one of the same id, so that neither can be swapped in.
    """
    found = session.exec(_VISIBLE if bundle_id is None else _NAMED, params={"user": user.id, "id": bundle_id})
    return sorted(found, key=lambda bundle: (bundle.owner == user.id, version_order(bundle.version)))


def find_bundle(session: Session, user: User, ref: str) -> Bundle:
    bundle_id, _, version = ref.strip().partition("@")
    found = [bundle for bundle in versions_of(session, user, bundle_id) if version in ("", bundle.version)]
    if not found:
        raise Refusal("not_found", f"There is no bundle {ref!r}.")
    return found[-1]


def find_entrypoint(session: Session, user: User, ref: str | None, flow_id: str, interface: str | None) -> Entrypoint:
    if flow_id == "@default":
        if interface not in DEFAULT_BUNDLES:
            raise Refusal("not_found", f"Interface {interface!r} has no default. {AGENT_INTERFACE} has one.")
        bundle = find_bundle(session, user, DEFAULT_BUNDLES[interface])
        return Entrypoint(bundle, default_entrypoint(bundle))
    bundle = find_bundle(session, user, ref or "")
    known = [entrypoint["flow_id"] for entrypoint in bundle.manifest["entrypoints"]]
    if flow_id not in known:
        raise Refusal(
            "not_found", f"{bundle.ref} has no entrypoint {flow_id!r}. It has: {', '.join(known)}.", "flow_id"
        )
    return Entrypoint(bundle, flow_id)


def default_entrypoint(bundle: Bundle) -> str:
    return str(bundle.manifest.get("default_entrypoint") or bundle.manifest["entrypoints"][0]["flow_id"])


def load_flow(session: Session, bundle_key: str, flow_id: str) -> Flow:
    key = bundle_key, flow_id
    if (flow := _flows.get(key)) is None:
        if len(_flows) >= FLOWS_CACHED:
            _flows.clear()
        operators = flow_id == outside.MAIN_FLOW and session.get_one(Bundle, bundle_key).source == outside.SOURCE
        flow = _flows[key] = outside.FLOW if operators else build_flow(session.get_one(BundleFlow, key).document)
    return flow


def manifest_for(bundle_id: str, version: str, flow_id: str, document: Json, metadata: Json) -> Json:
    """The manifest of a bundle whose one entrypoint is this flow."""
    entrypoint = {
        "flow_id": flow_id,
        "name": document["name"],
        "description": document.get("description") or "",
        "interfaces": document.get("interfaces") or [],
    }
    return {
        "bundle_id": bundle_id,
        "bundle_version": version,
        "default_entrypoint": flow_id,
        "entrypoints": [entrypoint],
        "metadata": metadata,
    }


def stored_version(session: Session, owner: str, manifest: Json) -> Bundle | None:
    same = Bundle.bundle_id == manifest["bundle_id"], Bundle.version == manifest["bundle_version"]
    return session.exec(select(Bundle).where(Bundle.owner == owner, *same)).first()


def _origin(source: str) -> str:
    if source == BUILT_IN:
        return "is built in"
    return "was published or uploaded" if source in OVER_HTTP else "comes from the flows folder"


def _why_kept(existing: Bundle, source: str, overwrite: bool) -> str | None:
    if not existing.withdrawn and _origin(existing.source) != _origin(source):
        return f"already exists and {_origin(existing.source)}"
    if not existing.withdrawn and not overwrite:
        return "already exists"
    return "has been used, so it cannot change" if existing.in_use else None


def store_bundle(
    session: Session, owner: str, source: str, manifest: Json, flows: dict[str, Json], now: datetime, *, overwrite: bool
) -> Bundle:
    """With `overwrite`, a version that nothing has used yet is replaced."""
    bundle_id, version = manifest["bundle_id"], manifest["bundle_version"]
    key = digest([owner, manifest, flows])
    if existing := stored_version(session, owner, manifest):
        if existing.key == key and existing.withdrawn:
            existing.withdrawn, existing.source = False, source
            return existing
        if existing.key == key and overwrite:
            return existing
        if reason := _why_kept(existing, source, overwrite):
            raise Refusal("bad_request", f"{existing.ref} {reason}. Give it a new version.", "bundle_version")
        session.exec(delete(BundleFlow).where(col(BundleFlow.bundle_key) == existing.key))
        session.delete(existing)
        session.flush()
    bundle = Bundle(
        key=key, owner=owner, bundle_id=bundle_id, version=version, source=source, manifest=manifest, created_at=now
    )
    session.add(bundle)
    session.add_all(BundleFlow(bundle_key=key, flow_id=name, document=document) for name, document in flows.items())
    return bundle
