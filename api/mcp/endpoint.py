"""/mcp: lets a request in as /v1 does, and hands it to the MCP SDK."""

import asyncio
import importlib
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.types import Message

from api.errors import render
from api.mcp.oauth import RESOURCE_METADATA, address_used
from api.origins import check_origin
from api.requests import BoundedRequest
from api.v1.rest import call_of
from nightdesk.errors import Refusal


def install_mcp(app: FastAPI) -> None:
    tools: Any = None

    async def endpoint(request: Request) -> Any:
        nonlocal tools
        check_origin(request)  # the transport specification requires 403 for a foreign Origin, whatever the bearer
        try:
            request.state.call = await call_of(request)
        except Refusal as refusal:
            return _challenge(request, refusal)
        bounded = BoundedRequest(request.scope, request.receive)
        if request.method == "POST":
            await bounded.json()
        unread: list[Message] = [{"type": "http.request", "body": await bounded.body()}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        # The SDK takes a second to import, which no start of the server should wait for.
        tools = tools or await asyncio.to_thread(importlib.import_module, "api.mcp.tools")
        return lambda scope, _receive, send: tools.serve(scope, receive, send)

    for path in ("/mcp", "/mcp/"):
        app.add_route(path, endpoint, ["GET", "POST", "DELETE"], include_in_schema=False)


def _challenge(request: Request, refusal: Refusal) -> Response:
    response = render(request, refusal)
    if response.status_code == 401:
        error = 'error="invalid_token", ' if "authorization" in request.headers else ""
        metadata = f"{address_used(request)}{RESOURCE_METADATA}/mcp"
        response.headers["WWW-Authenticate"] = f'Bearer {error}resource_metadata="{metadata}"'
    return response
