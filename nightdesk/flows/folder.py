"""Loading the flows folder. Only the server does, so a worker with other settings cannot withdraw its bundles."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from sqlalchemy import delete
from sqlmodel import Session, col, select

from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.flows import bundles, outside
from nightdesk.flows.archive import read_packed, unpack
from nightdesk.flows.tables import EVERYONE, Bundle, SkippedFile
from nightdesk.presence import is_there
from nightdesk.settings import Settings
from nightdesk.values import Json, utc_now

# A bundle's source, manifest and flows.
Loaded = tuple[str, Json, dict[str, Json]]
log = logging.getLogger(__name__)


def _read_zip(path: Path) -> Loaded:
    with path.open("rb") as file:
        return "folder", *unpack(read_packed(file))


# Each raises Refusal for a file that cannot be used.
READERS: dict[str, Callable[[Path], Loaded]] = {
    ".flow": _read_zip,
    ".json": outside.read_manifest,
}


# Documentation, and the code of an operator's Temporal workflow, may be kept beside the flows.
IGNORED_NAMES = re.compile(
    r"\..*|.*(~|\.md|\.py|(?<!\.flow)(?<!\.json)\.txt)|__pycache__|readme|license", re.IGNORECASE
)


def flow_files(settings: Settings) -> list[Path]:
    """Return the files that have a reader. Raises OSError as `_list_entries` does."""
    return [path for path in _list_entries(settings) if path.suffix.lower() in READERS]


def _list_entries(settings: Settings) -> list[Path]:
    """Raises OSError for a folder that cannot be read. The default one need not exist."""
    folder = settings.flows_dir or settings.data_dir / "flows"
    paths = sorted(folder.iterdir()) if settings.flows_dir or is_there(folder) else []
    return [path for path in paths if not IGNORED_NAMES.fullmatch(path.name)]


def _read_entry(path: Path) -> Loaded:
    suffix = path.suffix.lower()
    if not (is_there(path) and path.is_file()):
        raise Refusal("bad_request", "It is not a file. Subdirectories are not searched.")
    if suffix in (".yaml", ".yml"):
        message = "YAML is not loaded from the flows folder. To create its automations, run `nightdesk apply` on it."
        raise Refusal("bad_request", message)
    if suffix not in READERS:
        raise Refusal("bad_request", f"Only files whose names end in {' or '.join(READERS)} are loaded.")
    return READERS[suffix](path)


def load_folder(desk: Desk) -> None:
    found, skipped = _read_folder(desk)
    with desk.db.write() as session:
        supplied_by: dict[tuple[str, str], str] = {}
        for name, (source, manifest, flows) in found.items():
            first = supplied_by.setdefault((manifest["bundle_id"], manifest["bundle_version"]), name)
            try:
                if first != name:
                    raise Refusal("bad_request", f"{first} has the same bundle_id and bundle_version.")
                bundles.store_bundle(session, EVERYONE, source, manifest, flows, utc_now(), overwrite=True)
            except Refusal as refusal:
                skipped[name] = refusal.message
        _withdraw_others(session, set(supplied_by))
        session.exec(delete(SkippedFile))
        session.add_all(SkippedFile(name=name, reason=reason) for name, reason in skipped.items())
    for name, reason in skipped.items():
        log.warning("Flows folder: skipped %s. %s", name, reason)


def _read_folder(desk: Desk) -> tuple[dict[str, Loaded], dict[str, str]]:
    """By file name: what was read, and why the rest was not."""
    try:
        paths = _list_entries(desk.settings)
    except OSError as error:
        return {}, {str(error.filename): f"The folder cannot be read ({error.strerror}). Check NIGHTDESK_FLOWS_DIR."}
    found, skipped = {}, {}
    for path in paths:
        name = path.name.encode(errors="replace").decode()
        try:
            found[name] = _read_entry(path)
        except Refusal as refusal:
            skipped[name] = refusal.message
        except OSError as error:
            skipped[name] = f"It cannot be read ({error.strerror})."
        except Exception as error:
            log.exception("Reading %s failed unexpectedly", name)
            skipped[name] = f"Reading it failed with {type(error).__name__}. The server's log has the cause."
    return found, skipped


def _withdraw_others(session: Session, present: set[tuple[str, str]]) -> None:
    from_folder = col(Bundle.source).not_in([bundles.BUILT_IN, *bundles.OVER_HTTP])
    for bundle in session.exec(select(Bundle).where(from_folder)):
        bundle.withdrawn = (bundle.bundle_id, bundle.version) not in present
