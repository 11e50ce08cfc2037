"""The limits on a workspace's size and on a command's memory.

An ordinary user can set no disk quota and no cgroup, so a command is measured while it runs, and killed past a limit.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nightdesk.errors import ToolError
from nightdesk.processes import Child
from nightdesk.settings import Settings
from nightdesk.tools import usage
from nightdesk.tools.paths import Confinement
from nightdesk.tools.zones import Access

MOST_PROCESSES = 2000
SHORTEST_PAUSE = 0.2
# A pause is this many times as long as the measurement before it, which bounds the cost of watching.
PAUSE_FACTOR = 10
# The minimum pause per running command, which bounds the total rate of measurements however many commands run.
PAUSE_PER_COMMAND = 0.025
# A workspace that is measured in less than this is measured every time.
QUICK = 0.005
# Takes the largest file, in blocks of 512 bytes, and a command. A host that runs out of memory then kills that first.
LIMITED = '{ trap "" XFSZ; ulimit -f "$0"; echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; exec "$@"'
# For each large workspace: its size, and the time until which that stands.
_measured: dict[Path, tuple[int, float]] = {}
_watched_commands: set[Child] = set()


def _measure(root: Path, growth: int = 0) -> int:
    """Its size now, with `growth` added. That of a large workspace stands for a pause."""
    size, took = _timed(lambda: usage.disk_used(root))
    now = time.monotonic()
    for other, (_, until) in list(_measured.items()):
        if other == root or until < now:
            _measured.pop(other, None)
    if took > QUICK:
        _measured[root] = size + growth, now + PAUSE_FACTOR * took
    return size + growth


def _size_of(root: Path, limit: int, growth: int = 0) -> int:
    """With `growth` added. A size that still stands is used, but never to refuse anything."""
    size, until = _measured.get(root, (0, 0.0))
    if time.monotonic() >= until or size + growth >= limit:
        return _measure(root, growth)
    _measured[root] = size + growth, until
    return size + growth


def _workspace_limit(settings: Settings) -> str:
    return (
        f"A workspace can hold {settings.max_workspace_mb:,} MB (NIGHTDESK_MAX_WORKSPACE_MB)."
        " Delete files from it, or ask the operator to raise that."
    )


def check_room(settings: Settings, root: Path, file: Path, size: int, *, append: bool = False) -> None:
    """Refuse a write of `size` bytes that would grow the workspace past its limit. Extra folders have none."""
    if not file.is_relative_to(root):
        return
    growth = size if append else max(size, usage.ENTRY_SIZE)
    with suppress(OSError):
        growth -= 0 if append else usage.size_on_disk(file.stat())
    limit = settings.max_workspace_mb << 20
    if (growth > 0 or append) and _size_of(root, limit, growth) > limit:
        raise ToolError(f"There is no room, so nothing was written. {_workspace_limit(settings)}")


class Allowance:
    """What one command may use. Making one measures the workspace, so do that in a thread.

    In a full workspace a command can write to no file, but it can delete some.
    """

    def __init__(self, settings: Settings, confinement: Confinement) -> None:
        self._settings, self._confinement = settings, confinement
        self._disk = settings.max_workspace_mb << 20
        self._before = _size_of(confinement.root, self._disk)
        self._passed: str | None = None

    def limited(self, command: list[str]) -> list[str]:
        zones, root = self._confinement.zones, self._confinement.root
        if self._before >= self._disk:
            blocks = "0"
        elif any(zone.access is Access.WRITE and zone.path != root for zone in zones):
            blocks = "unlimited"  # the limit on a file's size would hold in the extra folders too
        else:
            blocks = str(self._disk // 512)
        return ["sh", "-c", LIMITED, blocks, *command]

    async def watch(self, child: Child) -> None:
        """Kills the command once it is past a limit."""
        _watched_commands.add(child)
        try:
            await asyncio.gather(
                self._enforce(child, self._past_disk),
                self._enforce(child, lambda: self._past_memory(child.process.pid)),
            )
        finally:
            _watched_commands.remove(child)

    def verdict(self, failure: str | None) -> str | None:
        """The limit that the ended command met, if any. `failure` is the last output of one that failed. It blocks."""
        past_disk = self._past_disk()  # measured in any case, since the next command starts from that size
        if failure is not None and not self._passed and (self._before >= self._disk or "File too large" in failure):
            return _workspace_limit(self._settings)
        return self._passed or past_disk

    async def _enforce(self, child: Child, measure: Callable[[], str | None]) -> None:
        passed, took = None, 0.0
        while not passed:
            await asyncio.sleep(max(SHORTEST_PAUSE, PAUSE_FACTOR * took, PAUSE_PER_COMMAND * len(_watched_commands)))
            passed, took = await asyncio.to_thread(_timed, measure)
        self._passed = passed
        await child.kill()

    def _past_disk(self) -> str | None:
        past = _measure(self._confinement.root) > max(self._disk, self._before)
        return _workspace_limit(self._settings) if past else None

    def _past_memory(self, pid: int) -> str | None:
        pids, most = usage.process_tree(pid, MOST_PROCESSES), self._settings.max_command_memory_mb
        if len(pids) > MOST_PROCESSES:
            return f"A command can have {MOST_PROCESSES:,} processes at a time."
        if usage.memory_used(pids) > most << 20:
            return f"A command can use {most:,} MB of memory, its /tmp included (NIGHTDESK_MAX_COMMAND_MEMORY_MB)."
        return None


def _timed[Measure](measure: Callable[[], Measure]) -> tuple[Measure, float]:
    """With the processor time that it took, which a busy host does not lengthen."""
    began = time.thread_time()
    return measure(), time.thread_time() - began
