"""Running a command in bubblewrap, and finding out whether this host can."""

import asyncio
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile

from nightdesk.errors import StartupError, ToolError
from nightdesk.programs import locate
from nightdesk.settings import Settings
from nightdesk.tools.capture import Outcome, Watch, capture
from nightdesk.tools.sandbox_layout import layout, list_unlistable_directories
from nightdesk.tools.sandbox_network import NEW_NETWORK, uplink
from nightdesk.tools.sandbox_remedy import find_remedy
from nightdesk.tools.sandbox_root import create_root, find_root_parent, remove_stale_roots
from nightdesk.tools.sandbox_system import build_account_files
from nightdesk.tools.zones import Zone

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
# No --new-session: `spawn` has left the terminal already, and the sandbox's init must stay in the group that is killed.
ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")
PROBE_TIMEOUT = 30.0
# A failure may pass (a download, a busy host), so it is believed only for this long.
FAILURE_LIFETIME = 300.0


@dataclass(frozen=True)
class Sandbox:
    bwrap: Path
    # Where each command's root directory is created. With None the root is a tmpfs.
    root_parent: Path | None
    slirp: Path | None = None

    async def run(
        self,
        command: Sequence[str],
        zones: Sequence[Zone],
        *,
        cwd: Path,
        env: Mapping[str, str],
        timeout: float,
        watch: Watch | None = None,
        overlays: Sequence[str] = (),
        pass_fds: Sequence[int] = (),
    ) -> Outcome:
        """`overlays` are further bubblewrap options, and the command inherits `pass_fds`."""
        with ExitStack() as cleanup:
            root = self.root_parent and create_root(cleanup, self.root_parent, list_unlistable_directories(zones))
            link = cleanup.enter_context(uplink(self.slirp)) if self.slirp else None
            overlays, pass_fds = [*overlays, *(link.options if link else ())], [*pass_fds, *(link.fds if link else ())]
            for path, content in (await asyncio.to_thread(build_account_files)).items():
                file = cleanup.enter_context(TemporaryFile(buffering=0))
                os.pwrite(file.fileno(), content, 0)
                overlays += ["--ro-bind-data", str(file.fileno()), path]
                pass_fds.append(file.fileno())
            mounts = await asyncio.to_thread(layout, zones, overlays, root)
            wrapped = [str(self.bwrap), *ISOLATION, *mounts, "--chdir", str(cwd), "--", *command]
            if link:
                wrapped = [*NEW_NETWORK, *wrapped]
            connect = link.connect if link else None
            return await capture(wrapped, env=env, timeout=timeout, pass_fds=pass_fds, alongside=connect, watch=watch)


@dataclass(frozen=True)
class Unavailable:
    """`only_network` means that the sandbox itself works. `remedy` tells the operator how to enable it."""

    cause: str
    only_network: bool = False
    remedy: str = ""


_probed: dict[tuple[Path, bool], tuple[Sandbox | Unavailable, float]] = {}
_running_probes: dict[tuple[Path, bool], asyncio.Task[Sandbox | Unavailable]] = {}


async def find_sandbox(settings: Settings) -> Sandbox | Unavailable:
    """Concurrent callers share one probe."""
    key = (settings.cache_dir, settings.shell_network)
    if key not in _probed or _probed[key][1] < time.monotonic():
        if key not in _running_probes:
            _running_probes[key] = asyncio.create_task(_probe(settings))
            _running_probes[key].add_done_callback(lambda _: _running_probes.pop(key))
        found = await asyncio.shield(_running_probes[key])
        _probed[key] = found, math.inf if isinstance(found, Sandbox) else time.monotonic() + FAILURE_LIFETIME
    return _probed[key][0]


async def _probe(settings: Settings) -> Sandbox | Unavailable:
    if sys.platform != "linux":
        return Unavailable("bubblewrap runs only on Linux")
    if root_parent := await asyncio.to_thread(find_root_parent, settings):
        await asyncio.to_thread(remove_stale_roots, root_parent)
    bwrap = offline = None
    try:
        bwrap = await locate("bwrap", "bubblewrap", settings.cache_dir)
        offline = await _tried(Sandbox(bwrap, root_parent))
        if not settings.shell_network:
            return offline
        return await _tried(replace(offline, slirp=await locate("slirp4netns", "slirp4netns", settings.cache_dir)))
    except (StartupError, ToolError) as error:
        remedy = find_remedy(bwrap, settings.shell_network) if bwrap and isinstance(error, ToolError) else ""
        return Unavailable(" ".join(str(error).split()).rstrip("."), offline is not None, remedy)


async def _tried(sandbox: Sandbox) -> Sandbox:
    outcome = await sandbox.run(["true"], (), cwd=Path("/"), env={"PATH": SYSTEM_PATH}, timeout=PROBE_TIMEOUT)
    if outcome.status != 0:
        raise ToolError(outcome.tail.strip() or f"{sandbox.bwrap} failed without saying why")
    return sandbox
