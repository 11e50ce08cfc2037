"""MCP calls, by the official client and as bare JSON-RPC."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

ACCEPT = {"Accept": "application/json, text/event-stream"}


def in_thread(coroutine):
    """Playwright may hold this thread's event loop."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(asyncio.run, coroutine)
    pool.shutdown(wait=False)
    return future


@asynccontextmanager
async def connected(url, mode="auto", **options):
    async with (
        httpx2.AsyncClient(timeout=60, **options) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def rpc(agent, method, headers=None, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return agent.http.post("/mcp", json=message, headers=ACCEPT | (headers or {}))


def tool(agent, name, /, **arguments):
    return rpc(agent, "tools/call", name=f"passkey_{name}", arguments=arguments).json()["result"]
