"""AbstractGateway: installing it, and the settings it is measured with."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.gateway import BenchmarkError
from benchmarks.servers import Launch, Server

VERSION = "0.15.11"
REQUIREMENTS = [f"abstractgateway=={VERSION}", "abstractruntime==0.13.0"]

# The default comes first. No one setting wins every row, so each row is also compared with its own best.
VARIANTS = {
    "default": {},
    "SQLite": {"STORE_BACKEND": "sqlite"},
    "20 ms poll": {"POLL_S": "0.02"},
    "SQLite, 20 ms poll": {"STORE_BACKEND": "sqlite", "POLL_S": "0.02"},
}


def install() -> Path:
    """An environment of the peer's own, made once: it takes about 1 GB."""
    environment = user_cache_path("nightdesk") / f"abstractgateway-{VERSION}"
    complete, python = environment / ".complete", str(environment / "bin" / "python")
    if complete.exists():
        return environment
    print(f"Installing AbstractGateway {VERSION} into {environment} (first use only)...", file=sys.stderr)
    uv = shutil.which("uv")
    installer = [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]
    create = [sys.executable, "-m", "venv", "--clear", *(["--without-pip"] if uv else []), str(environment)]
    for command in (create, [*installer, "--quiet", *REQUIREMENTS]):
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise BenchmarkError("Cannot install the peer. Install it yourself and pass --peer-env.")
    complete.touch()
    return environment


def variants(environment: Path) -> list[Server]:
    program = environment.absolute() / "bin" / "abstractgateway"
    if not program.exists():
        raise BenchmarkError(f"{program} does not exist. --peer-env takes a virtual environment that holds the peer.")
    return [Server(name, partial(_launch, program, settings)) for name, settings in VARIANTS.items()]


def _launch(program: Path, settings: dict[str, str], folder: Path, port: int, token: str) -> Launch:
    home, flows, data = folders = [folder / name for name in ("home", "flows", "data")]
    for path in folders:
        path.mkdir()
    settings = settings | {"DATA_DIR": str(data), "FLOWS_DIR": str(flows), "AUTH_TOKEN": token}
    # A bare environment keeps the user's settings and keys from it. Without --host it would listen on every address.
    return Launch(
        [str(program), "serve", "--host", "127.0.0.1", "--port", str(port), "--no-tray", "--no-print-token"],
        {"PATH": "/usr/bin:/bin", "HOME": str(home)} | {f"ABSTRACTGATEWAY_{k}": v for k, v in settings.items()},
        folder,
    )
