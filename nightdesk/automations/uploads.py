"""Saving a delivery's files in its automation's workspace."""

import os

from nightdesk.automations.tables import Automation
from nightdesk.desk import Desk
from nightdesk.errors import Refusal, ToolError
from nightdesk.tools import paths, quota, usage
from nightdesk.tools.workspace import Workspace


def save_files(desk: Desk, automation: Automation, files: dict[str, bytes]) -> None:
    """Write and sync `files`, keyed by relative path. Raise Refusal if the workspace cannot take them."""
    root = desk.workspace(automation.folder)
    confinement = paths.confine(desk.settings, Workspace(root))
    total_size = sum(max(len(content), usage.ENTRY_SIZE) for content in files.values())
    try:
        quota.check_room(desk.settings, root, root / next(iter(files)), total_size)
        for path, content in files.items():
            with paths.explained(path), confinement.open_write(path) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
    except ToolError as error:
        raise Refusal("unavailable", f"The delivery's files could not be saved. {error}") from None
