"""MCP on stdio: the server's own tools, passed through, and passkey_signin."""

import asyncio
import itertools
import json
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from cli import signin_tool
from cli.broker import Broker
from cli.client import READ_SECONDS, Json, verification_for
from nightdesk.network.hosts import is_loopback_url

INSTRUCTIONS = (
    "Signs you in to sites with your owner's passkeys, which you never hold. Call passkey_signin to do it in one step."
    " passkey_howto explains the other tools."
)
PROGRESS_SECONDS = 5


def _result(body: Json) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(body, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=body, is_error=body["state"] != "ok")


def _result_of(reply: Json) -> Any:
    if "result" in reply:
        return reply["result"]
    error = reply.get("error") or {"code": types.INTERNAL_ERROR, "message": reply["because"]}
    raise MCPError(error["code"], error["message"])


async def _show_life(context: ServerRequestContext[Any]) -> None:
    """A client that hears of progress goes on waiting, and an owner can take minutes."""
    for beat in itertools.count(1):
        await asyncio.sleep(PROGRESS_SECONDS)
        await context.session.report_progress(beat, message="Signing in. The owner may have to approve it.")


def _server(broker: Broker, choice: signin_tool.BrowserChoice) -> Server[Any]:
    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        listed = types.ListToolsResult.model_validate(_result_of(await broker.rpc("tools/list", {})))
        schema = signin_tool.Arguments.model_json_schema()
        own = types.Tool(name=signin_tool.NAME, description=signin_tool.DESCRIPTION, input_schema=schema)
        return types.ListToolsResult(tools=[own, *listed.tools])

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        if call.name != signin_tool.NAME:
            reply = await broker.rpc("tools/call", {"name": call.name, "arguments": call.arguments or {}})
            return _result(reply) if "state" in reply else types.CallToolResult.model_validate(_result_of(reply))
        beating = asyncio.create_task(_show_life(context))
        # The SDK cancels a handler at every await. A task of its own is cancelled once, and can then clean up.
        signing = asyncio.create_task(signin_tool.passkey_signin(broker, choice, call.arguments or {}))
        try:
            return _result(await asyncio.shield(signing))
        finally:
            beating.cancel()
            signing.cancel()

    return Server("nightdesk", instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool)


async def serve(url: str, key: str, choice: signin_tool.BrowserChoice, *, direct: bool) -> None:
    timeout = httpx2.Timeout(READ_SECONDS, connect=10)
    async with httpx2.AsyncClient(
        base_url=url, timeout=timeout, trust_env=not (direct or is_loopback_url(url)), verify=verification_for(url)
    ) as http:
        server = _server(Broker(http, key), choice)
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
        # A sign-in that was cut short still has its question to withdraw, and its browser to close.
        if unfinished := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(unfinished, timeout=PROGRESS_SECONDS)
