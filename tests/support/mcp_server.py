"""An MCP server for tests: on stdio, or on the loopback port given as its argument."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="about.me")
def about(context: Context) -> dict:
    return {
        "pid": os.getpid(),
        "env": dict(os.environ),
        "cwd": os.path.realpath("."),
        "headers": dict(context.headers or {}),
    }


@server.tool()
def refuse() -> str:
    raise ToolError("Out of stock")


@server.tool()
def picture() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
async def hang() -> None:
    await asyncio.Event().wait()


@server.tool()
def crash() -> None:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
