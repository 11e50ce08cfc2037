"""Running a command to its end or its deadline, and keeping a bounded part of what it prints."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from nightdesk.errors import ToolError
from nightdesk.processes import Child, spawn
from nightdesk.tools.results import RESULT_LIMIT, as_result

TAIL_SIZE = 4000
HEAD_SIZE = RESULT_LIMIT - TAIL_SIZE - 100
# The most that a pipe can be made to hold, so one read empties it.
PIPE_SIZE = 1024 * 1024
Watch = Callable[[Child], Coroutine[None, None, None]]


@dataclass(frozen=True)
class Outcome:
    """`status` is None when time ran out."""

    status: int | None
    output: str

    @property
    def tail(self) -> str:
        return as_result(self.output[-TAIL_SIZE:])


class Output:
    """A pipe that is drained while it is open. It keeps the start and the end of what comes through."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        self._head = bytearray()
        self._tail = b""
        self._size = 0

    def __enter__(self) -> Output:
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self._read)
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.get_running_loop().remove_reader(self._reader)
        os.close(self._reader)
        os.close(self.writer)

    def text(self) -> str:
        # It does not wait for the pipe's end, which a stray background process could put off for ever.
        self._read()
        missing = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{missing} bytes are left out.]\n".encode() if missing else b""
        return (self._head + gap + self._tail).decode(errors="backslashreplace")

    def _read(self) -> None:
        with suppress(BlockingIOError):
            data = os.read(self._reader, PIPE_SIZE)
            room = HEAD_SIZE - len(self._head)
            self._head += data[:room]
            self._tail = (self._tail + data[room:])[-TAIL_SIZE:]
            self._size += len(data)


async def capture(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    timeout: float,
    cwd: Path | None = None,
    pass_fds: Sequence[int] = (),
    alongside: Callable[[Child], AbstractAsyncContextManager[None]] | None = None,
    watch: Watch | None = None,
) -> Outcome:
    """However this ends, the command's process group ends with it.

    While the command runs, `alongside` is entered and `watch` runs too.
    """
    status = None
    with Output() as output:
        try:
            async with AsyncExitStack() as stack:
                child = await spawn(command, env=env, output=output.writer, cwd=cwd, pass_fds=pass_fds)
                stack.push_async_callback(child.kill)
                if watch:
                    stack.callback(asyncio.create_task(watch(child)).cancel)
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        if alongside:
                            await stack.enter_async_context(alongside(child))
                        status = await child.process.wait()
        except OSError as error:
            raise ToolError(f"The command could not be started: {error.strerror}.") from None
        return Outcome(status, output.text())
