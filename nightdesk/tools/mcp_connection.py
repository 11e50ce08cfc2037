"""One connection to an MCP server. Only this module imports the SDK, which takes most of a second."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import ValidationError

from nightdesk.errors import OutcomeUnknownError, ToolError
from nightdesk.network.hosts import is_loopback_url
from nightdesk.network.tls import http_tls
from nightdesk.tools.mcp_config import Entry, StdioServer
from nightdesk.tools.mcp_schemas import normalize_root
from nightdesk.tools.results import RESULT_LIMIT, as_result
from nightdesk.values import Json


class Connection:
    """Starts to connect at once. It lives in a task of its own, since the SDK must be left by the task that entered."""

    def __init__(self, entry: Entry) -> None:
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._holder = asyncio.create_task(self._hold(entry))

    async def list_tools(self) -> list[types.Tool]:
        connected_or_ended: list[asyncio.Future[Any]] = [self._client, self._holder]
        await asyncio.wait(connected_or_ended, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
        tools: list[types.Tool] = []
        cursors: list[str | None] = [None]
        while True:
            page = await self._client.result().list_tools(cursor=cursors[-1], cache_mode="refresh")
            tools += page.tools
            if not page.next_cursor or page.next_cursor in cursors:
                return tools
            cursors.append(page.next_cursor)

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        """Never sent twice, since the server may have acted on a call that it did not answer."""
        try:
            result = await self._client.result().call_tool(tool, arguments)
        except (MCPError, ValidationError, RuntimeError, httpx2.TransportError) as error:
            if isinstance(error, MCPError) and error.code not in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT):
                raise ToolError(as_result(f"The MCP call failed: {error}")) from None
            message = f"The MCP call got no valid response, so its outcome is unknown: {error}"
            raise OutcomeUnknownError(as_result(message)) from None
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(as_result(text) or "The tool failed, and gave no reason.")
        return as_result(text)

    async def close(self) -> None:
        """Returns once a child process has ended."""
        if not self._holder.cancelling():  # A second cancel would cut the SDK's clean-up short.
            self._holder.cancel()
        await asyncio.shield(asyncio.gather(self._holder, return_exceptions=True))

    async def _hold(self, entry: Entry) -> None:
        async with AsyncExitStack() as stack:
            if isinstance(entry, StdioServer):
                # Of our own environment, the SDK passes on only HOME, LOGNAME, PATH, SHELL, TERM and USER.
                command = str(Path(entry.command).expanduser()) if entry.command.startswith("~") else entry.command
                cwd = entry.cwd and entry.cwd.expanduser()
                parameters = StdioServerParameters(command=command, args=entry.args, env=entry.env, cwd=cwd)
                client = Client(parameters, middleware=[_normalize_tool_list])
            else:
                timeout = httpx2.Timeout(None, connect=10)
                url = str(entry.url)
                http = httpx2.AsyncClient(
                    headers=entry.headers, timeout=timeout, verify=http_tls(), trust_env=not is_loopback_url(url)
                )
                await stack.enter_async_context(http)
                transport = streamable_http_client(url, http_client=http, max_sse_event_size=2 * RESULT_LIMIT)
                client = Client(transport, middleware=[_normalize_tool_list])
            # The check comes after the tool has acted. Told that the call failed, a model would make it again.
            client.validate_tool_results = False
            self._client.set_result(await stack.enter_async_context(client))
            await asyncio.Event().wait()


async def _normalize_tool_list(message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
    """The SDK rejects a server's whole list if the top level of one schema is not as the protocol specifies."""
    result = await call_next(message)
    if message.method == "tools/list":
        for tool in result.get("tools", ()):
            tool.pop("outputSchema", None)  # results are not validated
            tool["inputSchema"] = normalize_root(tool.get("inputSchema"))
    return result


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"{block.name} <{block.uri}>"
    return f"[Content of type {block.type} is left out: a result holds only text.]"
