"""The tool that reports the host's disks, memory, load and processes, most of which a sandbox cannot see."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from operator import attrgetter
from pathlib import Path

from pydantic import BaseModel
lazy import psutil

from nightdesk.accounts.tables import User
from nightdesk.errors import ToolError
from nightdesk.tools.base import Calling, ToolContext, define_tool

CPU_SAMPLE_SECONDS = 0.5
TOP_PROCESS_COUNT = 8
# An unreachable network filesystem blocks statvfs indefinitely.
DISK_TIMEOUT_SECONDS = 10
# psutil lists only filesystems on a block device, unless it is asked for all.
DEVICELESS_FILESYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "ceph", "virtiofs", "9p", "fuse.sshfs", "fuse.mergerfs")
# Read-only images, which are always full.
IMAGE_FILESYSTEMS = ("squashfs", "iso9660", "erofs")


@dataclass(frozen=True)
class ProcessSample:
    label: str
    cpu_percent: float
    resident_size: int


class StatusRequest(BaseModel):
    pass


async def _get_system_status(context: ToolContext, _request: StatusRequest) -> str:
    if not context.admin:
        raise ToolError("get_system_status is available only to an admin's runs.")
    disks = await asyncio.gather(*map(_describe_disk, await asyncio.to_thread(_list_mount_points)))
    activity = await asyncio.to_thread(lambda: list(_describe_activity()))
    return "\n".join(["Disks:", *disks, *activity])


def _list_mount_points() -> list[str]:
    disks = psutil.disk_partitions()
    disks += [disk for disk in psutil.disk_partitions(all=True) if disk.fstype in DEVICELESS_FILESYSTEMS]
    mount_point_by_device: dict[str, str] = {}
    for disk in sorted(disks, key=lambda disk: len(disk.mountpoint)):
        # A container has single files, such as /etc/hosts, as mount points.
        if disk.fstype in DEVICELESS_FILESYSTEMS or (
            disk.fstype not in IMAGE_FILESYSTEMS and not Path(disk.mountpoint).is_file()
        ):
            mount_point_by_device.setdefault(disk.device, disk.mountpoint)
    return sorted({"/", *mount_point_by_device.values()})


async def _describe_disk(mount_point: str) -> str:
    try:
        usage = await asyncio.wait_for(asyncio.to_thread(psutil.disk_usage, mount_point), DISK_TIMEOUT_SECONDS)
    except OSError as error:
        return f"  {mount_point}: cannot be read ({error.strerror or f'no response in {DISK_TIMEOUT_SECONDS} s'})"
    used, free, total = map(_format_size, (usage.used, usage.free, usage.total))
    return f"  {mount_point}: {usage.percent:.0f}% full, {used} used, {free} free, {total} in total"


def _describe_activity() -> Iterator[str]:
    memory, swap = psutil.virtual_memory(), psutil.swap_memory()
    available, total = _format_size(memory.available), _format_size(memory.total)
    yield f"Memory: {memory.percent:.0f}% used, {available} of {total} available"
    yield f"Swap: {_format_size(swap.used)} of {_format_size(swap.total)} used"
    load_averages = ", ".join(f"{load:.2f}" for load in psutil.getloadavg())
    yield f"Load over 1, 5 and 15 minutes: {load_averages}, on {psutil.cpu_count()} CPUs"
    yield f"Host: {socket.gethostname()}, up {timedelta(seconds=int(time.time() - psutil.boot_time()))}"
    samples = _sample_processes()
    yield f"Processes: {len(samples)}"
    for resource, sort_key in (("CPU", attrgetter("cpu_percent")), ("memory", attrgetter("resident_size"))):
        yield f"Top processes by {resource}:"
        for sample in sorted(samples, key=sort_key, reverse=True)[:TOP_PROCESS_COUNT]:
            yield f"  {sample.label}: {sample.cpu_percent:.0f}% CPU, {_format_size(sample.resident_size)}"


def _sample_processes() -> list[ProcessSample]:
    """Command lines are left out, because they can hold credentials."""
    processes, samples = [], []
    for pid in psutil.pids():  # not process_iter, whose cached objects concurrent calls would share
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            process.cpu_percent()  # starts the sample
            processes.append(process)
    time.sleep(CPU_SAMPLE_SECONDS)
    for process in processes:
        with suppress(psutil.Error), process.oneshot():
            label = f"{process.name()} (pid {process.pid})"
            samples.append(ProcessSample(label, process.cpu_percent(), process.memory_info().rss))
    return samples


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 2**30:,.1f} GiB" if byte_count >= 2**30 else f"{byte_count / 2**20:.0f} MiB"


def _is_admin(calling: Calling) -> bool:
    with calling.desk.db.read() as session:
        return session.get_one(User, calling.run.user_id).admin


GET_SYSTEM_STATUS = replace(
    define_tool(
        "get_system_status",
        "Get the host's disk usage, memory, load, uptime and top processes. Prefer it to the shell for these.",
        "read",
        StatusRequest,
        _get_system_status,
    ),
    offered=_is_admin,
)
