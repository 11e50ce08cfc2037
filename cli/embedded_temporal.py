"""The Temporal server that runs beside `nightdesk serve` when no address is configured."""

import asyncio
import logging
import secrets
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import IO

from cli.network_namespace import NetworkNamespace
from cli.ports import LOOPBACK, claim_port
from cli.temporal_process import TemporalProcess
from cli.temporal_program import locate_temporal
from nightdesk import locks
from nightdesk.errors import StartupError
from nightdesk.settings import Settings
from nightdesk.temporal_access import (
    Endpoints,
    describe_access,
    read_active_endpoints,
    read_endpoints,
    write_endpoints,
)

logger = logging.getLogger(__name__)

USUAL_PORT = 7233
USUAL_UI_PORT = 8233
# Long enough for the server of a parent that was just killed to go too.
LOCK_PATIENCE = 2.0
LONGEST_RESTART_DELAY = 30.0


def running_endpoints(data_dir: Path) -> Endpoints | None:
    """Where the embedded server of another process listens, or None if none has started on this folder."""
    endpoints = read_active_endpoints(data_dir)
    return endpoints if endpoints and endpoints.pid else None


@asynccontextmanager
async def embedded_temporal(settings: Settings) -> AsyncIterator[Endpoints]:
    """Run Temporal on the data folder, and keep it running, until the block ends."""
    folder = settings.data_dir / "temporal"
    async with AsyncExitStack() as stack:
        lock = stack.enter_context(_open_lock(folder))
        try:
            await asyncio.wait_for(locks.acquire(lock), LOCK_PATIENCE)
        except TimeoutError:
            other = read_endpoints(folder) or Endpoints(USUAL_PORT, USUAL_UI_PORT)
            raise StartupError(
                f"Another Nightdesk server is using {settings.data_dir}. Stop it, or set another NIGHTDESK_DATA_DIR. "
                f"To serve the same data beside it, set NIGHTDESK_TEMPORAL_ADDRESS={other.address}."
            ) from None

        before = read_endpoints(folder) or Endpoints(USUAL_PORT, USUAL_UI_PORT)
        ui_address = _choose_ui_upstream_host(), stack.enter_context(claim_port())
        endpoints = Endpoints(
            port=stack.enter_context(claim_port(before.port, USUAL_PORT)),
            ui_port=stack.enter_context(claim_port(before.ui_port, USUAL_UI_PORT)),
            ui_upstream_url=f"http://{ui_address[0]}:{ui_address[1]}",
        )
        write_endpoints(folder, endpoints)

        program = await locate_temporal(settings.cache_dir)
        server = TemporalProcess(
            program,
            folder,
            settings.temporal_namespace,
            endpoints.port,
            ui_address,
            lock,
            timedelta(minutes=settings.temporal_retention_minutes),
        )
        stack.push_async_callback(server.stop)
        endpoints.isolation_error = await _isolate(server, stack)
        endpoints.pid = await server.start()
        write_endpoints(folder, endpoints)
        if endpoints.isolation_error:
            logger.warning("%s", describe_access(settings)[1])

        supervisor = asyncio.create_task(_keep_running(server, endpoints))
        try:
            yield endpoints
        finally:
            supervisor.cancel()
            await asyncio.wait([supervisor])


def _choose_ui_upstream_host() -> str:
    """A web page in the owner's browser connects as the owner, so the address must be one that it cannot guess.

    Only Linux has more than one loopback address.
    """
    return str(ip_address("127.1.0.0") + secrets.randbelow(254 << 16)) if sys.platform == "linux" else LOOPBACK


async def _isolate(server: TemporalProcess, stack: AsyncExitStack) -> str | None:
    """Give `server` a network namespace that lasts until `stack` closes. Returns the cause if that is impossible."""
    addresses = (LOOPBACK, server.port), server.ui_address
    try:
        listeners = [stack.enter_context(socket.create_server(address, backlog=1024)) for address in addresses]
    except OSError as error:
        raise StartupError(f"Cannot listen for the embedded Temporal: {error.strerror}.") from None
    network = NetworkNamespace(listeners, server.log, server.lock)
    stack.push_async_callback(network.stop)
    try:
        await network.start()
    except OSError as error:
        for listener in listeners:
            listener.close()
        return str(error)
    server.network = network
    return None


async def _keep_running(server: TemporalProcess, endpoints: Endpoints) -> None:
    delay = 0.0
    while True:
        status = await server.wait()
        logger.warning("Temporal ended with status %s and is being restarted. Its log is %s.", status, server.log)
        await asyncio.sleep(delay)
        try:
            endpoints.pid = await server.start()
            write_endpoints(server.folder, endpoints)
            delay = 0.0
        except (StartupError, OSError) as error:
            logger.error("%s", error)
            await server.stop()
            delay = min(2 * delay + 0.5, LONGEST_RESTART_DELAY)


def _open_lock(folder: Path) -> IO[bytes]:
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        return (folder / "lock").open("ab")
    except OSError as error:
        raise StartupError(f"Cannot write to {folder} ({error.strerror}). Check NIGHTDESK_DATA_DIR.") from None
