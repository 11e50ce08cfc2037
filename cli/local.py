"""How client commands find a server on this machine: it holds the lock on a file that names its address."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from platformdirs import user_data_path

from nightdesk.locks import is_locked

FOLDER = "addresses"
# Where people reached the last server that started alone. `nightdesk admin` makes its links with it.
LAST_URL = "url"


def data_dir() -> Path:
    """As in Settings, which takes too long to import."""
    return Path(os.environ.get("NIGHTDESK_DATA_DIR") or user_data_path("nightdesk")).expanduser()


def shared_user_warning() -> str | None:
    """For whoever can read the data folder, as could any agent that they start."""
    if not os.access(data_dir() / "auth", os.R_OK):
        return None
    return (
        f"You can read {data_dir()}, so an agent that runs as you holds every passkey in it."
        " Run the server as a user of its own: see docs/security.md."
    )


@contextmanager
def recorded_address(folder: Path, listener: socket.socket) -> Iterator[None]:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    (folder / FOLDER).mkdir(exist_ok=True)
    for record in (folder / FOLDER).iterdir():
        with suppress(FileNotFoundError):
            if record.read_text() and not is_locked(record):
                record.unlink()
    with NamedTemporaryFile("w", dir=folder / FOLDER) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(f"http://{f'[{host}]' if ':' in host else host}:{port}", file=file, flush=True)
        yield


def running_urls(folder: Path) -> list[str]:
    """A record that a killed server left has no lock, so whatever took its port gets no token."""
    urls = []
    for record in folder.glob(f"{FOLDER}/*"):
        with suppress(OSError):
            if is_locked(record) and (url := record.read_text().strip()):
                urls.append(url)
    return sorted(urls)
