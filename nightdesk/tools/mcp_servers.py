"""The tools of the operator's MCP servers. A server is connected on first use, kept, and connected again if lost."""

import asyncio
import importlib
import logging
import time
from collections.abc import Collection
from functools import partial
from typing import Any

lazy from mcp import types

from nightdesk.errors import RunError, ToolError
from nightdesk.settings import Settings
from nightdesk.tools.base import Tool, ToolContext
from nightdesk.tools.mcp_config import Entry, StdioServer, configured_servers, prefix_of, tool_name
from nightdesk.tools.mcp_schemas import TranslatedSchema, translate_schema
lazy from nightdesk.tools.mcp_connection import Connection

# Seconds: for a server to start and list its tools, that model calls wait for it, and that its answer holds for them.
ANSWER_SECONDS = 60.0
PATIENCE_SECONDS = 10.0
FRESH_SECONDS = 60.0
log = logging.getLogger(__name__)


class Server:
    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self.prefix, self._entry = name, prefix_of(name), entry
        self._connection: Connection | None = None
        # None while it does not answer.
        self._tools: dict[str, Tool] | None = None
        # Why it does not answer, and by tool name why a tool is not offered.
        self.failure: str | None = None
        self.excluded_tools: dict[str, str] = {}
        self._check: asyncio.Task[None] | None = None
        self._began = self._checked = 0.0
        self._calls = 0
        self._listing: list[types.Tool] = []
        self._schemas: dict[str, TranslatedSchema] = {}

    async def offered(self) -> list[Tool]:
        """All callers share one spell of patience, so a slow server does not hold up each of them."""
        check = self._checking(FRESH_SECONDS)
        await asyncio.wait([check], timeout=max(0, self._began + PATIENCE_SECONDS - time.monotonic()))
        return list((self._tools or {}).values()) if check.done() else []

    async def find(self, name: str) -> Tool | None:
        """Asks for the list first. That is safe to repeat, so a connection lost while idle costs no call."""
        await asyncio.wait([self._checking(0)])
        if self._tools is None:
            raise ToolError(f"The MCP server {self.name!r} is not available. Nightdesk's log has the cause.")
        return self._tools.get(name)

    async def check_availability(self, *, wait: bool) -> bool:
        """With `wait`, a server that is still starting gets its full timeout."""
        if wait:
            await asyncio.wait([self._checking(FRESH_SECONDS)])
        return bool(self._check and self._check.done() and self._tools is not None)

    async def list_tools(self) -> list[Tool]:
        """Asks the server now, and waits for its answer."""
        await asyncio.wait([self._checking(0)])
        return list((self._tools or {}).values())

    async def close(self) -> None:
        if self._check:
            self._check.cancel()
            await asyncio.wait([self._check])
        await self._disconnect()

    def _checking(self, fresh: float) -> asyncio.Task[None]:
        now = time.monotonic()
        # A server that is busy with a call may answer nothing else, and must not be dropped for that.
        if self._check is None or (self._check.done() and now - self._checked >= fresh and not self._calls):
            self._check, self._began = asyncio.create_task(self._refresh()), now
        return self._check

    async def _refresh(self) -> None:
        had_connection = self._connection is not None
        if not await self._list() and had_connection:
            await self._list()
        self._checked = time.monotonic()

    async def _list(self) -> bool:
        if self._connection is None:
            module = await asyncio.to_thread(importlib.import_module, "nightdesk.tools.mcp_connection")
            self._connection = module.Connection(self._entry)
        assert self._connection
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                listed = await self._connection.list_tools()
        except Exception as error:
            self.failure = _cause(error, self._entry)
            log.warning("The MCP server %r is not available: %s", self.name, self.failure)
            await self._disconnect()
            return False
        listed = [tool for tool in listed if self._entry.allows_tool(tool.name)]
        if listed != self._listing:  # the list is fetched before every call, and translation is slow
            self._schemas, self.excluded_tools = await asyncio.to_thread(self._translate_schemas, listed)
        self._listing, self._tools, self.failure = listed, {}, None
        for tool in listed:
            if schema := self._schemas.get(tool.name):
                name, run = tool_name(self.name, tool.name), partial(self._call, self._connection, tool.name, schema)
                description = tool.description or tool.title or tool.name
                self._tools[name] = Tool(name, description, schema.schema, "unclassified", run)
        return True

    def _translate_schemas(self, tools: list[types.Tool]) -> tuple[dict[str, TranslatedSchema], dict[str, str]]:
        schemas, reasons = {}, {}
        for tool in tools:
            try:
                schemas[tool.name] = translate_schema(tool.input_schema)
            except ValueError as error:
                log.warning("The tool %r of the MCP server %r is left out: %s", tool.name, self.name, error)
                reasons[tool.name] = str(error)
        return schemas, reasons

    async def _call(
        self,
        connection: Connection,
        tool: str,
        schema: TranslatedSchema,
        _context: ToolContext,
        arguments: dict[str, Any],
    ) -> str:
        self._calls += 1
        try:
            return await connection.call(tool, schema.restore_names(arguments))
        finally:
            self._calls -= 1

    async def _disconnect(self) -> None:
        self._tools = None
        if self._connection:
            await self._connection.close()
            self._connection = None


_servers: dict[Settings, list[Server]] = {}


async def offered(settings: Settings, allowed: Collection[str] | None) -> list[Tool]:
    """The tools of the servers that answer. A server that `allowed` does not mention is left alone."""
    wanted = [
        server
        for server in _servers_of(settings)
        if allowed is None or any(name.startswith(server.prefix) for name in allowed)
    ]
    return [tool for tools in await asyncio.gather(*(server.offered() for server in wanted)) for tool in tools]


async def require_servers(settings: Settings, allowed: Collection[str]) -> None:
    """Raises RunError if a server is unavailable and `allowed` names one of its tools."""
    for server in _servers_of(settings):
        is_required = any(name.startswith(server.prefix) for name in allowed)
        if is_required and not await server.check_availability(wait=True):
            raise RunError(
                f"The MCP server {server.name!r}, whose tools this run lists, is not available. "
                "`nightdesk doctor` shows the cause."
            )


async def list_unavailable_servers(settings: Settings) -> list[str]:
    return [server.name for server in _servers_of(settings) if not await server.check_availability(wait=False)]


async def find(settings: Settings, name: str) -> Tool | None:
    server = next((server for server in _servers_of(settings) if name.startswith(server.prefix)), None)
    return await server.find(name) if server else None


async def check_servers(settings: Settings) -> list[tuple[Server, list[Tool]]]:
    """Connects to each server anew and disconnects, so it works on any loop and disturbs no run."""
    servers = [Server(name, entry) for name, entry in configured_servers(settings).items()]
    try:
        return list(zip(servers, await asyncio.gather(*(server.list_tools() for server in servers)), strict=True))
    finally:
        await asyncio.gather(*(server.close() for server in servers))


async def close() -> None:
    """End every connection and child process. Call it on the loop that used them."""
    closing = [server.close() for servers in _servers.values() for server in servers]
    _servers.clear()
    await asyncio.gather(*closing)


def _servers_of(settings: Settings) -> list[Server]:
    if settings not in _servers:
        _servers[settings] = [Server(name, entry) for name, entry in configured_servers(settings).items()]
    return _servers[settings]


def _cause(error: BaseException, entry: Entry) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"it did not answer in {ANSWER_SECONDS:g} s"
    if isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError) and isinstance(entry, StdioServer):
        # uvloop's error names no path.
        return f"cannot start {entry.command}{f' in {entry.cwd}' if entry.cwd else ''} ({error.strerror})"
    return f"{type(error).__name__}: {error}"
