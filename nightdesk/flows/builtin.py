"""The bundles that every server has. A stored version never changes: raise `version` with any edit."""

import json
from importlib.resources import files

from sqlmodel import Session

from nightdesk.errors import Refusal
from nightdesk.flows.bundles import BUILT_IN, manifest_for, store_bundle, stored_version
from nightdesk.flows.tables import EVERYONE
from nightdesk.values import utc_now

BUILT_IN_IDS = ("basic-agent", "reminder", "command", "watch-url", "outside-agent")


def install_built_ins(session: Session) -> None:
    for name in BUILT_IN_IDS:
        document = json.loads(files("nightdesk.flows").joinpath("built_in", f"{name}.json").read_text("utf-8"))
        manifest = manifest_for(name, document["version"], name, document, document["metadata"])
        existing = stored_version(session, EVERYONE, manifest)
        # The flows folder may have supplied this version before Nightdesk reached it.
        if existing is None or existing.source == BUILT_IN:
            store_bundle(session, EVERYONE, BUILT_IN, manifest, {name: document}, utc_now(), overwrite=True)


def refuse_built_in(bundle_id: str) -> None:
    if bundle_id in BUILT_IN_IDS:
        message = f"{bundle_id} is a built-in bundle, which only the flows folder can replace. Choose another id."
        raise Refusal("bad_request", message, "bundle_id")
