"""Finding the programs that Nightdesk runs, and fetching the missing ones from conda-forge."""

import asyncio
import glob
import shutil
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from nightdesk import locks
from nightdesk.errors import StartupError

CHANNEL = "conda-forge"
# Written last, so that an interrupted fetch is never taken for a finished one.
COMPLETION_MARKER = ".complete"


async def locate(
    program: str,
    package: str,
    cache_dir: Path,
    *,
    version: str | None = None,
    is_supported: Callable[[Path], Awaitable[bool]] | None = None,
) -> Path:
    """`program` from PATH, else from `package`, a conda-forge name or match spec that is fetched into `cache_dir` once.

    A program on PATH is skipped if `is_supported` rejects it. `version` pins a package name to an exact version.
    Each spec has its own prefix, so changing a pin never replaces a program that is running.
    """
    if found := shutil.which(program):
        path = Path(found).absolute()
        if is_supported is None or await is_supported(path):
            return path
    unpinned_prefix = cache_dir / "programs" / package
    if version is None or (_is_installed(unpinned_prefix, program) and _has_version(unpinned_prefix, version)):
        return await _install_once(program, package, cache_dir)
    return await _install_once(program, f"{package}=={version}", cache_dir)


def _is_installed(prefix: Path, program: str) -> bool:
    return (prefix / COMPLETION_MARKER).exists() and (prefix / "bin" / program).exists()


def _has_version(prefix: Path, version: str) -> bool:
    return any(prefix.glob(f"conda-meta/{glob.escape(prefix.name)}-{version}-*.json"))


async def _install_once(program: str, spec: str, cache_dir: Path) -> Path:
    prefix = cache_dir / "programs" / spec
    path = prefix / "bin" / program
    if _is_installed(prefix, program):
        return path
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{spec}.lock").open("ab") as lock:
            await locks.acquire(lock)
            if not _is_installed(prefix, program):
                print(f"Fetching {program} from conda-forge into {prefix} (first use only)...", file=sys.stderr)
                await _fetch_package(spec, prefix)
                path.stat()
                (prefix / COMPLETION_MARKER).touch()
                print(f"Fetched {program}.", file=sys.stderr)
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split()).rstrip(".")[:300]
        raise StartupError(
            f"Cannot fetch {spec} from conda-forge ({cause}). Put `{program}` on PATH, or check that "
            f"conda.anaconda.org can be reached and {cache_dir} can be written."
        ) from None
    return path


async def _fetch_package(spec: str, prefix: Path) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    downloads = prefix / ".downloads"
    await asyncio.to_thread(shutil.rmtree, prefix, ignore_errors=True)
    gateway = Gateway(cache_dir=downloads / "index")
    records = await solve([CHANNEL], [spec], gateway=gateway, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    await asyncio.to_thread(shutil.rmtree, downloads, ignore_errors=True)
