"""The directory that a sandbox has as `/`. It is on the host's root filesystem, so `df /` reports that."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import mkdtemp

from nightdesk.runs import folder_policy
from nightdesk.settings import Settings
from nightdesk.tools.zones import Access, access_to, always_denied, layered

PREFIX = "nightdesk-sandbox-"
# Searchable but not listable, so `du /home` or `tar c /var` fails where it would find an almost empty directory.
UNLISTABLE_MODE = 0o311
# A younger directory may be about to be locked by the process that created it.
MIN_STALE_SECONDS = 60


def find_root_parent(settings: Settings) -> Path | None:
    """A writable directory on the host's root filesystem that no run can write to."""
    zones = layered([*folder_policy.allowed(settings), *always_denied(settings)])
    for candidate in (settings.cache_dir, settings.data_dir, Path("/var/tmp").resolve(), Path("/tmp").resolve()):
        is_usable = os.access(candidate, os.W_OK) and access_to(candidate, zones) is not Access.WRITE
        if is_usable and candidate.stat().st_dev == Path("/").stat().st_dev:
            return candidate
    return None


def create_root(cleanup: ExitStack, parent: Path, unlistable_directories: Iterable[Path]) -> Path | None:
    """A directory that is locked until `cleanup` removes it. None if it cannot be created, as on a full disk."""
    try:
        root = Path(mkdtemp(prefix=PREFIX, dir=parent))
        cleanup.callback(_remove_root, root)
        _lock_root(cleanup, root)
        for directory in sorted(unlistable_directories):
            (root / directory.relative_to("/")).mkdir(UNLISTABLE_MODE)
    except OSError:
        return None
    return root


def remove_stale_roots(parent: Path) -> None:
    """Remove the roots that a killed process left behind."""
    for root in parent.glob(f"{PREFIX}*"):
        with suppress(OSError), ExitStack() as cleanup:
            status = root.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - MIN_STALE_SECONDS:
                _lock_root(cleanup, root)
                _remove_root(root)


def _lock_root(cleanup: ExitStack, root: Path) -> None:
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    cleanup.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_root(root: Path) -> None:
    with suppress(OSError):
        for directory, subdirectory_names, _ in root.walk():  # which lists no symlink as a subdirectory
            for name in subdirectory_names:
                (directory / name).chmod(0o700)
        shutil.rmtree(root)
