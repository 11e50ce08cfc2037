"""Outbound network for a sandbox, through slirp4netns, with no way to the host's loopback."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from nightdesk.errors import ToolError
from nightdesk.processes import Child, spawn
from nightdesk.tools.capture import Output

# --disable-host-loopback closes only the gateway's alias. A socket bound to the uplink could still address 127.0.0.1
# through it. This rule comes after the one for the sandbox's own loopback, which keeps working.
NO_LOOPBACK_ON_UPLINK = "ip rule add to 127.0.0.0/8 prohibit priority 1"
# The network belongs to a user namespace outside the sandbox's, so a command can never reconfigure it.
NEW_NETWORK = (
    "unshare",
    "--user",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    f'{NO_LOOPBACK_ON_UPLINK} && exec "$@"',
    "sh",
)
# slirp4netns passes queries to this address on to the host's resolver.
RESOLV_CONF = b"nameserver 10.0.2.3\n"


@dataclass(frozen=True)
class Uplink:
    """The network of one command. Bubblewrap, run under NEW_NETWORK, takes `options` and inherits `fds`."""

    slirp: Path
    options: list[str]
    fds: list[int]
    _started: socket.socket
    _gate: socket.socket

    @asynccontextmanager
    async def connect(self, sandbox: Child) -> AsyncIterator[None]:
        """Bring the network up, and only then let the command begin."""
        if not await _reports(sandbox, self._started):
            yield  # Its own status and output say why.
            return
        ready, theirs = socket.socketpair()
        with ready, theirs, Output() as output:
            options = ["--configure", "--mtu=65520", "--disable-host-loopback", f"--ready-fd={theirs.fileno()}"]
            command = [str(self.slirp), *options, "--enable-seccomp", str(sandbox.process.pid), "tap0"]
            slirp = await spawn(command, env={}, output=output.writer, pass_fds=[theirs.fileno()])
            try:
                if not await _reports(slirp, ready):
                    raise ToolError(f"slirp4netns failed: {' '.join(output.text().split())[-300:]}")
                self._gate.send(b"1")
                yield
            finally:
                await slirp.kill()


@contextmanager
def uplink(slirp: Path) -> Iterator[Uplink]:
    started, info = socket.socketpair()
    gate, block = socket.socketpair()
    with started, info, gate, block, TemporaryFile(buffering=0) as resolver:
        resolver.write(RESOLV_CONF)
        resolver.seek(0)
        options = [
            *("--share-net", "--uid", str(os.getuid()), "--gid", str(os.getgid())),
            *("--info-fd", str(info.fileno()), "--block-fd", str(block.fileno())),
            *("--ro-bind-data", str(resolver.fileno()), "/etc/resolv.conf"),
        ]
        yield Uplink(slirp, options, [info.fileno(), block.fileno(), resolver.fileno()], started, gate)


async def _reports(child: Child, channel: socket.socket) -> bool:
    """Whether `child` writes to `channel` before it ends."""
    channel.setblocking(False)
    written = asyncio.ensure_future(asyncio.get_running_loop().sock_recv(channel, 1))
    ended = asyncio.ensure_future(child.process.wait())
    try:
        done, _ = await asyncio.wait([written, ended], return_when=asyncio.FIRST_COMPLETED)
        return ended not in done
    finally:
        written.cancel()
        ended.cancel()
        await asyncio.wait([written, ended])
