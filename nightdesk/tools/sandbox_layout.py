"""The file system that a sandboxed command sees, as bubblewrap options."""

import os
from collections.abc import Sequence
from pathlib import Path

from nightdesk.errors import ToolError
from nightdesk.presence import is_there
from nightdesk.tools import sandbox_system
from nightdesk.tools.zones import KERNEL_FOLDERS, Access, Zone, access_to

DEVICES = ("--proc", "/proc", "--dev", "/dev")
EMPTY_FILE = ("--ro-bind", "/dev/null")
# Programs read where these links point: the time zone's name is the target of /etc/localtime.
PRESERVED_LINKS = {"/etc/localtime": "/usr", "/etc/mtab": "/proc"}
# Created on every host that has them, so that `df` can be given these paths.
STANDARD_DIRECTORIES = (Path("/home"), Path("/var"), Path("/var/lib"), Path("/var/cache"))


def list_unlistable_directories(zones: Sequence[Zone]) -> set[Path]:
    """The directories that exist in the sandbox only to hold mount points, with none of their content on the host."""
    directories = {parent for zone in zones if zone.access for parent in zone.path.parents[:-1]}
    directories.update(path for path in STANDARD_DIRECTORIES if path.is_dir() and path.resolve() == path)
    return directories - {Path("/etc")}


def _mount_system(zones: Sequence[Zone]) -> tuple[list[str], list[Zone]]:
    """The options, and the zones that they mount."""
    options: list[str] = []
    mounted = []
    configuration = sandbox_system.list_configuration()
    # Checked first, because access_to is slow.
    open_paths = tuple(f"{zone.path}/".replace("//", "/") for zone in zones if zone.access)
    for path in (*sandbox_system.PROGRAM_DIRECTORIES, *configuration, *sandbox_system.DATA_PATHS):
        source = Path(path)
        if not os.access(path, os.R_OK) or (f"{path}/".startswith(open_paths) and access_to(source, zones)):
            continue
        is_preserved = path in PRESERVED_LINKS and source.resolve().is_relative_to(PRESERVED_LINKS[path])
        if (is_preserved or path in sandbox_system.PROGRAM_DIRECTORIES) and source.is_symlink():
            options += ["--symlink", str(source.readlink()), path]
            continue
        options += ["--ro-bind", path, path]
        mounted.append(Zone(source, Access.READ))
        for private in configuration.get(path, ()):
            is_directory = Path(private).is_dir()
            options += ["--tmpfs", private, "--remount-ro", private] if is_directory else [*EMPTY_FILE, private]
    return options, mounted


def layout(zones: Sequence[Zone], overlays: Sequence[str] = (), root: Path | None = None) -> list[str]:
    """Mount `root` (or a tmpfs), the system, `zones` (outermost first) and then the options in `overlays`."""
    system_options, mounted = _mount_system(zones)
    options = [*(("--bind", str(root), "/") if root else ()), "--tmpfs", "/tmp", *system_options]
    sealed = [] if access_to(Path("/"), zones) else ["/"]
    for zone in zones:
        path = str(zone.path)
        around = access_to(zone.path, mounted)
        if not (zone.access or around) or not is_there(zone.path):
            continue
        if zone.path.resolve() != zone.path:
            raise ToolError(f"The folder {path!r} is reached through a symlink, so it cannot be mounted.")
        if around is Access.WRITE:
            for folder in _folders_between(mounted, zone.path):
                options += ["--bind", str(folder), str(folder)]
                mounted.append(Zone(folder, Access.WRITE))
        if zone.access:
            options += ["--bind" if zone.access is Access.WRITE else "--ro-bind", path, path]
        elif zone.path.is_dir():
            options += ["--tmpfs", path]
            sealed += [] if path in KERNEL_FOLDERS else [path]
        else:
            options += [*EMPTY_FILE, path]
        mounted.append(zone)
    # Sealed last, as the mount points of deeper zones have to be made in them first.
    return [*options, *DEVICES, *overlays, *(word for path in sealed for word in ("--remount-ro", path))]


def _folders_between(mounted: Sequence[Zone], path: Path) -> list[Path]:
    """The folders from the nearest mount down to `path`.

    Each becomes a mount point, which cannot be renamed. Otherwise one command could move a hidden or read-only
    folder by renaming its parent, and the next would find it unprotected.
    """
    nearest = [zone for zone in mounted if zone.covers(path)][-1]
    return [folder for folder in reversed(path.parents) if nearest.path in folder.parents]
