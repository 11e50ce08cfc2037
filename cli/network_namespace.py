"""Starting and stopping the relay of namespace_relay.py."""

import asyncio
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from cli import namespace_relay
from nightdesk.processes import Child, spawn

_SCRIPT_COMMAND = (sys.executable, "-I", "-S", namespace_relay.__file__)


@dataclass
class NetworkNamespace:
    """A private network. `listeners` are sockets on the host, which only this OS user can connect through.

    The caller keeps them open across restarts, so no other user can bind their ports meanwhile.
    """

    listeners: Sequence[socket.socket]
    log: Path
    lock: IO[bytes]
    _relay: Child | None = None

    async def start(self) -> None:
        """Raises OSError with the cause if the system does not allow the namespace."""
        if sys.platform != "linux":
            raise OSError("network namespaces need Linux")
        await self.stop()
        status_reader, status_writer = socket.socketpair(type=socket.SOCK_DGRAM)
        status_reader.setblocking(False)
        with status_reader, status_writer, self.log.open("ab") as log:
            descriptors = [one.fileno() for one in (status_writer, *self.listeners)]
            self._relay = await spawn(
                [*_SCRIPT_COMMAND, "relay", *map(str, descriptors)],
                env=get_loader_environment(),
                output=log.fileno(),
                pass_fds=[*descriptors, self.lock.fileno()],
            )
            status = await self._read_status(status_reader)
        if status != namespace_relay.READY_MESSAGE:
            await self.stop()
            raise OSError(status)

    async def _read_status(self, status_reader: socket.socket) -> str:
        while True:
            has_exited = not self.is_running
            with suppress(BlockingIOError):
                return status_reader.recv(1024).decode(errors="replace")
            if has_exited:
                return f"the relay exited during its start, see {self.log}"
            await asyncio.sleep(0.005)

    def wrap_command(self, command: Sequence[str]) -> list[str]:
        """A command line that executes `command` inside the namespace, under the same process id."""
        assert self._relay
        return [*_SCRIPT_COMMAND, "enter", str(self._relay.process.pid), *command]

    @property
    def is_running(self) -> bool:
        return self._relay is not None and self._relay.process.returncode is None

    async def wait(self) -> int:
        assert self._relay
        return await self._relay.process.wait()

    async def stop(self) -> None:
        if self._relay:
            await self._relay.kill()


def get_loader_environment() -> dict[str, str]:
    """What the script's interpreter may need in order to start."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
