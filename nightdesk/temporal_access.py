"""Where the embedded Temporal server listens, and whether a request that arrives only through Temporal is trusted."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from nightdesk import locks
from nightdesk.settings import Settings


@dataclass
class Endpoints:
    """The content of temporal/endpoints.json. `pid` follows the server through restarts, and is 0 until it answers."""

    port: int
    ui_port: int
    pid: int = 0
    # Temporal's own Web UI server, to which `ui_port` forwards an admin's requests.
    ui_upstream_url: str = ""
    # Why the server has no private network namespace. None when it has one, and admits only its own OS user.
    isolation_error: str | None = "it has not started"

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui_url(self) -> str:
        return f"http://localhost:{self.ui_port}"


def read_endpoints(temporal_directory: Path) -> Endpoints | None:
    try:
        return Endpoints(**json.loads((temporal_directory / "endpoints.json").read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def write_endpoints(temporal_directory: Path, endpoints: Endpoints) -> None:
    temporary_path = temporal_directory / "endpoints.new"
    temporary_path.write_text(json.dumps(asdict(endpoints)))
    temporary_path.replace(temporal_directory / "endpoints.json")


def read_active_endpoints(data_dir: Path) -> Endpoints | None:
    """None unless an embedded server is starting or running on `data_dir`."""
    temporal_directory = data_dir / "temporal"
    return read_endpoints(temporal_directory) if locks.is_locked(temporal_directory / "lock") else None


def trusts_bare_requests(settings: Settings) -> bool:
    """Whether a signal or cancel that has no row in the database is applied.

    It is on an isolated embedded server, and on an external server, whose access control is the operator's.
    """
    if endpoints := read_active_endpoints(settings.data_dir):
        return endpoints.isolation_error is None
    # While the embedded server is stopped, any user can bind the port to which a separate worker reconnects.
    return settings.temporal_address is not None


def describe_access(settings: Settings) -> tuple[bool, str]:
    """Whether access to Temporal needs no attention from the operator, and a description of who has it."""
    endpoints = read_active_endpoints(settings.data_dir)
    if endpoints is None:
        return True, "The server is external. Its signals and cancels are trusted, so restrict who can connect to it."
    if endpoints.isolation_error is None:
        return True, "The embedded server admits only its own OS user, and its Web UI only an admin."
    return False, (
        f"The embedded Temporal has no network namespace ({endpoints.isolation_error}), so other users of this machine"
        " can read and interrupt its workflows. Signals and cancels are applied only from its Web UI."
        " See docs/operations.md#access."
    )
