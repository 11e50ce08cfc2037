"""The two long-running processes: the server and a worker alone."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from typing import Any

import uvicorn
import uvloop
from fastapi import FastAPI
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from api.app import create_app
from api.probes import worker_app
from api.temporal_ui import create_temporal_ui_app
from cli.embedded_temporal import embedded_temporal, running_endpoints
from cli.local import LAST_URL, recorded_address, running_urls
from cli.ports import LOOPBACK
from cli.upkeep import upkeep
from cli.worker_settings import WorkerSettings
from nightdesk.accounts.owner_setup import first_link
from nightdesk.accounts.users import admin_token_file
from nightdesk.desk import Desk, prepare_data_dir
from nightdesk.errors import StartupError
from nightdesk.flows.folder import load_folder
from nightdesk.monitoring import logs
from nightdesk.settings import Settings, load_settings
from nightdesk.startup import open_desk
from nightdesk.values import utc_now
from worker import running_worker
from workflows.connection import connect
from workflows.dispatch import Dispatcher

THREADS = 48
STOP_SECONDS = 20
# A request that is sent while the server closes the idle connection gets no response. So the client must be the side
# that closes, and this exceeds the idle timeouts of clients and proxies, which range from 5 to 900 seconds.
KEEP_ALIVE_SECONDS = 960
log = logging.getLogger(__name__)


def run(process: Callable[[Settings], Coroutine[Any, Any, None]], flags: dict[str, Any]) -> None:
    settings = None
    try:
        settings = load_settings(**flags)
        _configure_logs(settings)
        uvloop.run(process(settings))
    except StartupError as error:
        if settings and settings.log_format == "json":
            log.error("%s", error)
            sys.exit(1)
        sys.exit(f"nightdesk: {error}")


def _configure_logs(settings: Settings) -> None:
    logs.configure(settings)
    if settings.log_format == "json":  # the SDK's core would print lines of its own
        forwarded = LoggingConfig(LoggingConfig.default.filter, LogForwardingConfig(logging.getLogger("temporalio")))
        Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=forwarded)))


def _prepare_loop() -> asyncio.Event:
    """Returns the event that SIGTERM and Ctrl-C set."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))

    def begin_stop() -> None:
        stop.set()
        loop.call_later(STOP_SECONDS, _give_up)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, begin_stop)
    return stop


def _give_up() -> None:
    """A worker waits for its activities, and one that is retried while the database is in trouble never ends."""
    log.error("Work in progress did not stop in time. The next start carries on with it.")
    os._exit(1)


def _listen(host: str, port: int, remedy: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise StartupError(f"Cannot listen on {host}:{port} ({cause}). Choose another with {remedy}.") from None


class _WebServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process handles signals itself, to stop its parts in order."""
        yield


async def _answer(app: FastAPI, desk: Desk, listener: socket.socket, stop: asyncio.Event) -> None:
    """Until `stop` is set."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
        forwarded_allow_ips=list(desk.settings.trusted_proxies),
    )
    server = _WebServer(config)
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    server.should_exit = True
    desk.db.bell.announce_stop()
    await serving


async def serve(settings: Settings, *, with_worker: bool) -> None:
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(_listen(settings.host, settings.port, "--port or --host"))
        prepare_data_dir(settings.data_dir)
        address, ui_url = settings.temporal_address, settings.temporal_ui_url
        embedded = None
        if address is None:
            embedded = await stack.enter_async_context(embedded_temporal(settings))
            ui_listener = stack.enter_context(_listen(LOOPBACK, embedded.ui_port, "a restart"))
            address, ui_url = embedded.address, ui_url or embedded.ui_url
        dispatcher = Dispatcher(await connect(settings, address), settings, ui_url)
        first_start = not admin_token_file(settings).exists()
        desk = open_desk(settings)
        stack.enter_context(closing(desk.db))
        stack.enter_context(recorded_address(settings.data_dir, listener))
        if len(running_urls(settings.data_dir)) == 1:
            (settings.data_dir / LAST_URL).write_text(settings.url)
        dispatcher.carry_errands(desk.db)
        load_folder(desk)
        await stack.enter_async_context(upkeep(desk, is_worker=with_worker))
        if with_worker:
            await stack.enter_async_context(running_worker(desk, dispatcher))
        apps = {listener: create_app(desk, dispatcher)}
        if embedded:
            apps[ui_listener] = create_temporal_ui_app(desk, embedded.ui_upstream_url)
        stop = _prepare_loop()
        _greet(settings, ui_url, first_link(desk, utc_now()) if first_start else None)
        await asyncio.gather(*(_answer(app, desk, app_listener, stop) for app_listener, app in apps.items()))


def _greet(settings: Settings, ui_url: str | None, link: str | None) -> None:
    if settings.log_format == "json":  # these lines are collected, and the link signs its holder in
        log.info("Serving at %s. To sign in, run `nightdesk open`.", settings.url)
        return
    lines = [f"Nightdesk        {settings.url}"]
    if ui_url:
        lines.append(f"Temporal Web UI  {ui_url}")
    lines.append(f"Admin token      {admin_token_file(settings)}")
    lines.append(f"Sign in          {link or 'run `nightdesk open`'}")
    print(*lines, sep="\n", flush=True)


async def work(settings: Settings) -> None:
    settings = WorkerSettings.from_settings(settings)
    embedded = running_endpoints(settings.data_dir)
    address = settings.temporal_address or (embedded and embedded.address)
    if not address:
        raise StartupError(
            f"No server is running on {settings.data_dir}. "
            "Start `nightdesk serve --no-worker` first, or set NIGHTDESK_TEMPORAL_ADDRESS."
        )
    async with AsyncExitStack() as stack:
        port = settings.worker_health_port
        listener = stack.enter_context(_listen(settings.host, port, "NIGHTDESK_WORKER_HEALTH_PORT")) if port else None
        dispatcher = Dispatcher(await connect(settings, address), settings)
        desk = open_desk(settings)
        stack.enter_context(closing(desk.db))
        dispatcher.carry_errands(desk.db)
        stop = _prepare_loop()
        await stack.enter_async_context(upkeep(desk, is_worker=True))
        await stack.enter_async_context(running_worker(desk, dispatcher))
        if settings.log_format == "json":
            log.info("Working for Temporal at %s", address)
        else:
            print(f"Working for Temporal at {address}", flush=True)
        await (_answer(worker_app(desk, dispatcher), desk, listener, stop) if listener else stop.wait())
