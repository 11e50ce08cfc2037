"""Deciding whether a finished command did its job, and explaining a failure that the sandbox may have caused.

An error message is one line with the status and the cause, followed by the end of the output.
"""

import re
import signal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

lazy import psutil

from nightdesk.errors import OutcomeUnknownError, ToolError
from nightdesk.tools.capture import TAIL_SIZE
from nightdesk.tools.results import as_result
from nightdesk.tools.sandbox import SYSTEM_PATH
from nightdesk.tools.sandbox_layout import list_unlistable_directories
from nightdesk.tools.sandbox_system import PROGRAM_DIRECTORIES
from nightdesk.tools.terminal_output import get_tail
from nightdesk.tools.zones import Zone, access_to

# The shell's $0, which prefixes its own error messages and tells them from those in a log that the command prints.
SHELL_NAME = "shell"
SHELL_ERROR = re.compile(
    rf"^{SHELL_NAME}: (?:line \d+: )?"
    r"(?:cd: )?(.{1,300}): (?:command not found|No such file or directory|Permission denied|Read-only file system)$",
    re.MULTILINE,
)
PATH_ERROR = re.compile(
    r"""(?<![\w./])(/[^\s:'"\u2019]+)[^/\n]{0,40}: (?:No such file or directory|Permission denied)"""
)
PRIVATE_FILESYSTEMS = ("/tmp", "/dev", "/proc")
SANDBOX_DIRECTORIES = (*PROGRAM_DIRECTORIES, *PRIVATE_FILESYSTEMS)
FAILURE_HANDLING = re.compile(r"\|\||\bexit 0\b|\b(?:el)?if +(?:! +)?(?![ !\[(]|test\b)[^;\n]{1,300}[;\n]\s*then\b")
DISCARDED_ERRORS = re.compile(r"[2&]> */dev/null")
# Crontab entries source these for their environment. The sandbox has none, and sets its own.
PROFILE_FILE = re.compile(r"/\.?(?:profile|bash_profile|bashrc|bash\.bashrc)$")
# The statuses of a pipeline stage that are no failure when the command's text matches the pattern.
BENIGN_STATUSES = {
    # xargs maps grep's status for no match to its own.
    re.compile(r"\bxargs\b[^|]{0,300}(?:grep|\brg)\b"): ("123",),
    # No match, a difference, and Python's and curl's statuses for a pipe that a later stage closed.
    re.compile(r"grep\b|\b(?:head|rg|diff|cmp)\b|\bsed\b[^|]{0,300}[\d/;]q\b"): ("1", "23", "120"),
    # A loop or group has the status of its last command, which is often a false condition.
    re.compile(r"&&[^|]{1,300}[;\n] *(?:done|\}) *\|"): ("1",),
}
# ls exits with status 2 for a glob that matches no file.
UNMATCHED_GLOB = re.compile(r"^ls: cannot access '[^'*?\n]*+[*?][^'\n]*+': No such file or directory$", re.MULTILINE)
# Sent from outside the command, for example by the OOM killer or at shutdown.
TERMINATION_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)

PROGRAM_HINT = (
    f"The sandbox has only the programs in {SYSTEM_PATH}. Install the program there, or add its directory to the"
    " automation's folders (NIGHTDESK_FOLDERS) and call it by its full path."
)
FILE_HINT = (
    "The sandbox has only the system's programs, the workspace and the automation's folders. The operator allows"
    " folders in NIGHTDESK_FOLDERS, with :rw for writing."
)
NETWORK_HINT = "The sandbox has no network unless the operator sets NIGHTDESK_SHELL_NETWORK=true."
LOOPBACK_HINT = "The sandbox's localhost is its own, so it cannot reach a service on the host's loopback."
SERVICE_HINT = "The sandbox has no sudo and no access to the host's services, such as systemd or Docker."
NETWORK_ERROR = re.compile(
    r"resolve host|name resolution|Name or service not known|Network is unreachable|Connection refused"
    r"|(?:Failed|Couldn't|Unable) to connect to (?!\w* ?(?:scope )?bus)|getaddrinfo|UnknownHostException|^ping:",
    re.IGNORECASE | re.MULTILINE,
)
LOOPBACK_ADDRESS = re.compile(r"\blocalhost\b|\b127\.0\.0\.1\b|\[::1\]")
SERVICE_ERROR = re.compile(r"booted with systemd|connect to .{0,20}bus|docker\.sock|\bsudo: ")
FILE_ERROR = re.compile(r"No such file or directory|Permission denied|Read-only file system")


@dataclass(frozen=True)
class SandboxView:
    """What a sandboxed command had access to."""

    zones: tuple[Zone, ...]
    has_network: bool


@dataclass(frozen=True)
class FinishedCommand:
    text: str
    status: int
    output: str
    # The lines that shell_prelude.bash reported.
    events: list[str]
    sandbox: SandboxView | None

    def get_events(self, name: str) -> list[str]:
        """The arguments of each distinct event called `name`."""
        parts = (event.partition(" ") for event in dict.fromkeys(self.events))
        return [argument for event_name, _, argument in parts if event_name == name]


def format_failure(summary: str, output: str) -> str:
    return as_result(f"{summary}\n{get_tail(output, TAIL_SIZE)}".rstrip())


def judge_command(command: FinishedCommand) -> str:
    """Return the tool's result, or raise ToolError. It blocks."""
    summary = f"The command exited with status {command.status}"
    for number in TERMINATION_SIGNALS:
        if command.status in (-number, 128 + number):
            raise OutcomeUnknownError(format_failure(f"The command was killed by {number.name}.", command.output))
    if command.status != 0:
        sentences = [f"{summary}.", *_list_hints(command), *_list_false_readings(command)]
        raise ToolError(format_failure(" ".join(sentences), command.output))
    if command.get_events("background-job"):
        cause = "but its background jobs were still running and were killed. End it with `wait`, or kill them."
        raise OutcomeUnknownError(format_failure(f"{summary}, {cause}", command.output))
    sentences = list(_list_false_readings(command))
    if failure := _find_masked_failure(command):
        sentences = [failure, *_list_hints(command), *sentences]
    if sentences:
        raise ToolError(format_failure(" ".join([f"{summary}, but part of it failed.", *sentences]), command.output))
    if command.sandbox and command.get_events("filesystem-list") and _has_hidden_disks(command.sandbox):
        return f"{command.output}[The host has other disks. The sandbox sees only those of / and the run's folders.]\n"
    return command.output


def _find_masked_failure(command: FinishedCommand) -> str | None:
    """A sentence about a failure that a later command or pipeline stage hid behind an exit status of 0."""
    sandbox = command.sandbox
    if sandbox and not sandbox.has_network and (programs := command.get_events("no-connection")):
        return f"{programs[0]} could not connect."
    if sandbox and (path := _find_hidden_path(command, sandbox)):
        return f"It cannot access {path}."
    if FAILURE_HANDLING.search(command.text):
        return None
    for name in SHELL_ERROR.findall(command.output):
        if not PROFILE_FILE.search(name):
            return f"The shell could not run or open {name!r}."
    if DISCARDED_ERRORS.search(command.text):
        return None
    benign_statuses = _get_benign_statuses(command)
    for statuses in command.get_events("pipeline"):
        for stage, status in enumerate(statuses.split()[:-1], 1):
            if status not in benign_statuses:
                return f"Stage {stage} of its last pipeline exited with status {status}."
    return None


def _get_benign_statuses(command: FinishedCommand) -> set[str]:
    benign_statuses = {"0", str(128 + signal.SIGPIPE)}
    for pattern, statuses in BENIGN_STATUSES.items():
        if pattern.search(command.text):
            benign_statuses.update(statuses)
    if UNMATCHED_GLOB.search(command.output):
        benign_statuses.add("2")
    return benign_statuses


def _find_hidden_path(command: FinishedCommand, sandbox: SandboxView) -> str | None:
    """An absolute path that the command names, that a program failed to open, and that is outside the sandbox."""
    for error in PATH_ERROR.finditer(command.output[-TAIL_SIZE:]):
        path = Path(error[1])
        is_visible = access_to(path, sandbox.zones) or any(map(path.is_relative_to, SANDBOX_DIRECTORIES))
        if error[1] in command.text and not is_visible and not PROFILE_FILE.search(error[1]):
            return error[1]
    return None


def _list_hints(command: FinishedCommand) -> Iterator[str]:
    if command.sandbox is None:
        return
    error_text = command.output[-TAIL_SIZE:]
    if SERVICE_ERROR.search(error_text):
        yield SERVICE_HINT
    elif command.status == 127 or "command not found" in error_text:
        yield PROGRAM_HINT
    elif FILE_ERROR.search(error_text):
        yield FILE_HINT
    if command.get_events("no-connection") or NETWORK_ERROR.search(error_text):
        if LOOPBACK_ADDRESS.search(command.text + error_text):
            yield LOOPBACK_HINT
        elif not command.sandbox.has_network:
            yield NETWORK_HINT


def _list_false_readings(command: FinishedCommand) -> Iterator[str]:
    """A sentence for each query that was answered with the sandbox's state in place of the host's."""
    if command.sandbox is None:
        return
    if programs := command.get_events("host-query"):
        yield (
            f"{', '.join(programs)} saw only the sandbox, not the host. An admin's agent gets the host's disks, memory"
            " and processes from get_system_status."
        )
    for event in command.get_events("filesystem"):
        device, _, path = event.partition(" ")
        if not _is_host_filesystem(command.sandbox, Path(path), device):
            yield f"df gave the sandbox's figures for {path}, not the host's. Use / or one of the run's folders."
            return


def _is_host_filesystem(sandbox: SandboxView, path: Path, device: str) -> bool:
    """Whether `path`, which is on `device` in the sandbox, is on the same filesystem on the host."""
    if access_to(path, sandbox.zones):
        return True
    if any(map(path.is_relative_to, PRIVATE_FILESYSTEMS)):
        return False
    # The command wrote `path`, so only directories that it already knows of are looked up on the host.
    is_synthetic = path in (Path("/"), Path("/etc"), *list_unlistable_directories(sandbox.zones))
    return not is_synthetic or device == str(_get_device(path))


def _has_hidden_disks(sandbox: SandboxView) -> bool:
    visible_devices = {_get_device(path) for path in (Path("/"), *(zone.path for zone in sandbox.zones if zone.access))}
    disks = (disk for disk in psutil.disk_partitions() if "rw" in disk.opts.split(","))
    return any(_get_device(Path(disk.mountpoint)) not in visible_devices for disk in disks)


def _get_device(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_dev
    return None
