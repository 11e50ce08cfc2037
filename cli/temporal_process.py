"""One `temporal server start-dev` process: its command line, its start and its end."""

import asyncio
import json
import os
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, UpdateNamespaceRequest
from temporalio.service import ConnectConfig, RPCError, ServiceClient

from cli import temporal_store
from cli.network_namespace import NetworkNamespace, get_loader_environment
from cli.ports import LOOPBACK
from nightdesk.errors import StartupError
from nightdesk.presence import is_there
from nightdesk.processes import Child, spawn

START_TIMEOUT = 60.0
LOG_LIMIT = 10 * 1024 * 1024

DYNAMIC_CONFIG = {
    # With the defaults, a timer fires up to a second late and a burst of tasks is throttled.
    "history.timerProcessorMaxTimeShift": "20ms",
    "history.timerProcessorMaxPollRPS": 2000,
    "history.transferProcessorMaxPollRPS": 2000,
    # A queue goes over every task since its last checkpoint each time it reads new ones. The default is 30 s.
    **{f"history.{queue}ProcessorUpdateAckInterval": "2s" for queue in ("timer", "transfer", "visibility")},
    # With timers this exact, a healthy queue is taken for stuck many times a second, and its timers are demoted.
    "history.queueReaderStuckCriticalAttempts": 1_000_000,
    # With one slot, steady work starves the deletion of ended workflows. No later timer is cleared while that waits,
    # and each read of the timers scans them all, until that takes the whole processor and none fires.
    "history.shardIOConcurrency": 64,
    # Each queue would start 512 workers, and the store has one connection.
    **{f"history.{queue}ProcessorSchedulerWorkerCount": 32 for queue in ("timer", "transfer")},
    **{
        f"history.{queue}ProcessorSchedulerWorkerCount": 1
        for queue in ("archival", "Replication", "ReplicationLowPriority")
    },
    # On a single server, more partitions only add forwarding between them.
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    "frontend.enableServerVersionCheck": False,
    # Its HTTP API cannot be switched off, and would take a signal from any web page. No browser sends this name.
    "frontend.httpAllowedHosts": ["no host"],
    # The Web UI's list then yields to the work in a burst, and catches up as that ends.
    "history.visibilityProcessorSchedulerWorkerCount": 1,
    # So that NIGHTDESK_TEMPORAL_RETENTION_MINUTES holds as it is given.
    "system.namespaceMinRetentionLocal": "1m",
    "history.retentionTimerJitterDuration": "10s",
    # The development server would read its search attributes from the store seven times for each occurrence.
    "system.forceSearchAttributesCacheRefreshOnRead": False,
    # It serves replication between clusters.
    "history.enableTransitionHistory": False,
    # The defaults keep 128,000 workflows in memory.
    "history.hostLevelCacheMaxSize": 1000,
    "history.eventsHostLevelCacheMaxSizeBytes": 8 << 20,
}
# A power cut may cost this store its last commits. Our own database is synced, and the workflows are rebuilt from it.
PRAGMAS = (
    *("journal_mode=WAL", "synchronous=NORMAL", "wal_autocheckpoint=10000", "locking_mode=EXCLUSIVE"),
    *("cache_size=-8000", "temp_store=MEMORY"),
)


@dataclass
class TemporalProcess:
    """The process inherits `lock`, so the folder stays locked for as long as it could write there."""

    program: Path
    folder: Path
    namespace: str
    port: int
    ui_address: tuple[str, int]
    lock: IO[bytes]
    retention: timedelta = timedelta(days=1)
    # Without one, the server listens on the host's loopback interface, where every user can connect.
    network: NetworkNamespace | None = None
    _child: Child | None = None

    @property
    def log(self) -> Path:
        return self.folder / "temporal.log"

    @property
    def store(self) -> Path:
        return self.folder / "temporal.db"

    async def start(self) -> int:
        """Start the server, wait until it answers, and return its process id."""
        await self.stop()
        # Temporal creates its tables only when the file is absent, so it never mends a first start that was cut short.
        unfinished = self.folder / "creating"
        if unfinished.exists() or not is_there(self.store):
            unfinished.touch()
            temporal_store.delete(self.store)
            await self._launch()
            await self.stop()
            unfinished.unlink()
        temporal_store.drop_spare_indexes(self.store)
        return await self._launch()

    async def _launch(self) -> int:
        if self.log.exists() and self.log.stat().st_size > LOG_LIMIT:
            self.log.replace(self.log.with_suffix(".log.1"))
        command = self._command()
        if self.network:
            if not self.network.is_running:
                await self.network.start()
            command = self.network.wrap_command(command)
        with self.log.open("ab") as log:
            self._child = child = await spawn(
                command, env=self._environment(), output=log.fileno(), pass_fds=[self.lock.fileno()]
            )
        try:
            async with asyncio.timeout(START_TIMEOUT):
                while not await self._answers():
                    if child.process.returncode is not None:
                        raise StartupError(f"Temporal did not start ({self._last_words()}). {self._advice()}")
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise StartupError(f"Temporal did not answer within {START_TIMEOUT:g} s. {self._advice()}") from None
        return child.process.pid

    async def wait(self) -> int:
        """The exit status of the server, or of its relay if that ends first."""
        assert self._child
        waiters = [asyncio.create_task(part.wait()) for part in (self._child.process, self.network) if part]
        try:
            done, _ = await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        finally:
            for waiter in waiters:
                waiter.cancel()

    async def stop(self) -> None:
        # Asked politely, it idles for over a second and leaves the same files: all that it acknowledged is written.
        if self._child:
            await self._child.kill()

    def _command(self) -> list[str]:
        options = [
            f"--ip={LOOPBACK}",
            f"--port={self.port}",
            f"--ui-ip={self.ui_address[0]}",
            f"--ui-port={self.ui_address[1]}",
            f"--namespace={self.namespace}",
            f"--db-filename={self.store}",
            *(f"--sqlite-pragma={pragma}" for pragma in PRAGMAS),
            *(f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in DYNAMIC_CONFIG.items()),
        ]
        return [str(self.program), "server", "start-dev", *options]

    def _environment(self) -> dict[str, str]:
        # Its own HOME keeps it from reading or writing the operator's Temporal configuration.
        return {
            **get_loader_environment(),
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.folder),
            "USER": "nightdesk",  # without one, it fails to start for a user who is not in /etc/passwd
            # Collect seldom while the heap is small, and more often as it nears this soft limit.
            # With its caches full, about 70 MiB are alive and 35 are the runtime's own. Run the soak after a change.
            "GOGC": "400",
            "GOMEMLIMIT": "170MiB",
            "TEMPORAL_VERSION_CHECK_DISABLED": "1",
        }

    async def _answers(self) -> bool:
        try:
            # The SDK logs and backs off when a connection is refused, so it is asked only once both ports are open.
            for address in ((LOOPBACK, self.port), self.ui_address):
                if not await _is_responding(address):
                    return False
            client = await ServiceClient.connect(ConnectConfig(f"{LOOPBACK}:{self.port}"))
            known = await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self.namespace))
            if known.config.workflow_execution_retention_ttl.ToTimedelta() != self.retention:
                change = UpdateNamespaceRequest(namespace=self.namespace)
                change.config.workflow_execution_retention_ttl.FromTimedelta(self.retention)
                await client.workflow_service.update_namespace(change)
        except OSError, RuntimeError, RPCError:
            return False
        return True

    def _last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else "it logged nothing"

    def _advice(self) -> str:
        return f"See {self.log}. If its store is damaged, delete {self.folder}: automations are rebuilt without it."


async def _is_responding(address: tuple[str, int]) -> bool:
    """The relay accepts a connection even while the server is down, so this waits for the server's first byte.

    A gRPC server sends its HTTP/2 settings, and the Web UI an error for the missing Host header.
    """
    reader, writer = await asyncio.open_connection(*address)
    with closing(writer):
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        return bool(await reader.read(1))
