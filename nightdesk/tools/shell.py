"""The tool that runs a shell command."""

import asyncio
import os
import shutil
from functools import partial
from pathlib import Path
from tempfile import mkstemp

from pydantic import BaseModel, Field, JsonValue, field_validator
from pydantic.json_schema import SkipJsonSchema

from nightdesk.errors import OutcomeUnknownError, ToolError
from nightdesk.settings import Settings
from nightdesk.tools.base import Tool, ToolContext, define_tool
from nightdesk.tools.capture import Output, capture
from nightdesk.tools.paths import Confinement, confine, explained
from nightdesk.tools.quota import Allowance
from nightdesk.tools.sandbox import SYSTEM_PATH, Sandbox, find_sandbox
from nightdesk.tools.shell_verdict import SHELL_NAME, FinishedCommand, SandboxView, format_failure, judge_command
from nightdesk.tools.terminal_output import render_output
from nightdesk.values import as_text

# Linux passes no single argument of 128 KiB or more.
LONGEST_COMMAND = 128 * 1024 - 1
SHELL_PROGRAM = "bash" if shutil.which("bash", path=SYSTEM_PATH) else "sh"
# Takes a file and a command. The file is gone by the time that the command reads it as its input.
FED = ("sh", "-c", 'exec <"$0" && rm -f "$0" && exec "$@"')
PRELUDE = Path(__file__).with_name("shell_prelude.bash")
# /dev is the one directory in which a mount point can be created whatever the run's folders are.
PRELUDE_IN_SANDBOX = "/dev/.shell_prelude.bash"
INHERITED_VARIABLES = ("TZ", "USER", "LOGNAME")


class ExecuteCommand(BaseModel):
    command: str = Field(min_length=1)
    working_directory: str = Field(".", description="Relative to the workspace, or absolute in a mounted folder.")
    timeout: float | None = Field(None, gt=0, description="Seconds after which the command is killed.")
    # For flows, which hand a command an event as data. What is not text goes as JSON.
    stdin: SkipJsonSchema[JsonValue] = None

    @field_validator("command")
    @classmethod
    def _passable(cls, command: str) -> str:
        if command.isspace():
            raise ValueError("a command cannot be blank")
        if "\0" in command:
            raise ValueError("a command cannot hold a NUL character")
        if len(command.encode()) > LONGEST_COMMAND:
            raise ValueError("a command must be shorter than 128 KiB; write it to a file and run that")
        return command


async def unavailable_reason(settings: Settings, admin: bool) -> str | None:
    """Why a run has no shell, and what the operator can do about it. None if it has one."""
    found = await find_sandbox(settings)
    if isinstance(found, Sandbox):
        return None
    if found.only_network:
        reason = (
            f"There is no shell, because its network cannot start ({found.cause}). NIGHTDESK_SHELL_NETWORK needs "
            "slirp4netns, unshare, ip and /dev/net/tun: provide them, or unset it."
        )
    elif settings.allow_unsandboxed_shell and admin:
        return None
    else:
        reason = f"There is no shell, because no sandbox can start on this host ({found.cause})."
        if not found.remedy:
            reason += (
                " A sandbox needs Linux, bubblewrap and unprivileged user namespaces; in Docker, add"
                " compose.sandbox.yaml. NIGHTDESK_ALLOW_UNSANDBOXED_SHELL=true allows a shell without one, for admins'"
                " runs only."
            )
    return f"{reason} {found.remedy}".rstrip()


async def describe_sandbox(settings: Settings) -> str:
    """What a model is told that its shell cannot see."""
    if settings.allow_unsandboxed_shell and not isinstance(await find_sandbox(settings), Sandbox):
        return ""
    network = "its own localhost" if settings.shell_network else "no network"
    return (
        f" It runs in a sandbox with {network}, which cannot see the host's processes, services, logs, other disks or"
        " files outside your folders. `df /`, `free` and load averages are the host's."
    )


async def _execute(context: ToolContext, call: ExecuteCommand) -> str:
    settings = context.settings
    found = await find_sandbox(settings)
    sandbox = found if isinstance(found, Sandbox) else None
    if sandbox is None and (reason := await unavailable_reason(settings, context.admin)):
        raise ToolError(reason)
    confinement, cwd = await asyncio.to_thread(_prepare, context, call.working_directory)
    timeout, timeout_source = _select_timeout(context, call.timeout)
    allowance = await asyncio.to_thread(Allowance, settings, confinement)
    command = allowance.limited([SHELL_PROGRAM, "-c", call.command, SHELL_NAME])
    if call.stdin is not None:
        command = [*FED, await asyncio.to_thread(_input_file, confinement.root, as_text(call.stdin)), *command]
    with Output() as event_pipe:
        env = _build_environment(confinement.root, event_pipe.writer, is_sandboxed=sandbox is not None)
        run = partial(capture, command)
        if sandbox:
            overlays = ("--ro-bind", str(PRELUDE), PRELUDE_IN_SANDBOX)
            run = partial(sandbox.run, command, confinement.zones, overlays=overlays)
        outcome = await run(cwd=cwd, env=env, timeout=timeout, watch=allowance.watch, pass_fds=[event_pipe.writer])
        events = event_pipe.text().splitlines()

    output = await asyncio.to_thread(render_output, outcome.output)
    if limit := await asyncio.to_thread(allowance.verdict, None if outcome.status == 0 else outcome.tail):
        raise OutcomeUnknownError(format_failure(f"The command met a limit. {limit}", output))
    if outcome.status is None:
        raise OutcomeUnknownError(format_failure(f"The command was killed {timeout_source}.", output))
    view = SandboxView(confinement.zones, has_network=sandbox.slirp is not None) if sandbox else None
    return await asyncio.to_thread(judge_command, FinishedCommand(call.command, outcome.status, output, events, view))


def _build_environment(home: Path, event_fd: int, *, is_sandboxed: bool) -> dict[str, str]:
    env = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    env |= {"HOME": str(home), "LANG": "C.UTF-8", "TERM": "dumb", "NIGHTDESK_EVENT_FD": str(event_fd)}
    if is_sandboxed:
        return env | {"PATH": SYSTEM_PATH, "BASH_ENV": PRELUDE_IN_SANDBOX, "NIGHTDESK_SANDBOXED": "1"}
    return env | {"PATH": os.getenv("PATH", SYSTEM_PATH), "BASH_ENV": str(PRELUDE)}


def _select_timeout(context: ToolContext, requested: float | None) -> tuple[float, str]:
    """The timeout in seconds, and a phrase that names its source."""
    if context.policy_timeout is not None:
        limit, source = context.policy_timeout, "at its time limit. To give it longer, raise policy.timeout"
    else:
        limit = context.settings.step_timeout
        source = f"after {limit:g} s (NIGHTDESK_STEP_TIMEOUT). To give it longer, set the automation's policy.timeout"
    if requested is not None and requested < limit:
        return requested, f"after {requested:g} s, the call's timeout"
    return limit, source


def _input_file(folder: Path, text: str) -> str:
    with explained("The command's input"):
        descriptor, path = mkstemp(prefix=".input-", dir=folder)
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode())
    return path


def _prepare(context: ToolContext, working_directory: str) -> tuple[Confinement, Path]:
    confinement = confine(context.settings, context.workspace)
    confinement.make_root()
    try:
        cwd = confinement.resolve(working_directory)
        with explained(working_directory):
            if not cwd.is_dir():
                raise ToolError(f"{working_directory!r} is not a folder.")
    except ToolError as error:
        raise ToolError(f"working_directory: {error}") from None
    return confinement, cwd


SHELL: Tool = define_tool(
    "execute_command",
    "Run a shell command in the workspace and return what it prints. Wait for or kill any background job.",
    "command",
    ExecuteCommand,
    _execute,
)
