"""Child processes that cannot outlive this one, even when it is killed with SIGKILL."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# Becomes the command, and leaves a watcher in its process group. The watcher reads a pipe that only we hold open, and
# kills the group when that closes. Unlike a parent-death signal this works on any Unix, and from any thread.
TETHER = '( exec 3<&0; (trap "" HUP INT TERM; read _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" </dev/null'


@dataclass(frozen=True)
class Child:
    process: asyncio.subprocess.Process
    lifeline: IO[bytes]

    async def kill(self) -> None:
        """End the process and what is left of its group. Call it even when the process has ended by itself."""
        if self.process.returncode is None:
            # The watcher would do this, unless the command has stopped or killed it.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.lifeline.close()
        await self.process.wait()


async def spawn(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    output: int,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
) -> Child:
    """Start `command` in a session of its own, with no input, and with stdout and stderr on the descriptor `output`."""
    watched, held = os.pipe()
    lifeline = os.fdopen(held, "wb")
    try:
        process = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", TETHER, "sh", *command),
            stdin=watched,
            stdout=output,
            stderr=output,
            env=env,
            cwd=cwd,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except BaseException:
        lifeline.close()
        raise
    finally:
        os.close(watched)
    return Child(process, lifeline)
