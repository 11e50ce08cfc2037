"""Every tool that this server has, by name."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from nightdesk.errors import ToolError
from nightdesk.models.messages import ToolSpec
from nightdesk.settings import Settings
from nightdesk.tools import mcp_servers
from nightdesk.tools.attention import ASK_USER, NOTIFY
from nightdesk.tools.base import Calling, Kind, Tool
from nightdesk.tools.browser import BROWSER_TOOLS
from nightdesk.tools.failure import REPORT_FAILURE
from nightdesk.tools.fetch import FETCH
from nightdesk.tools.files import FILE_TOOLS
from nightdesk.tools.mcp_config import MCP_PREFIX
from nightdesk.tools.sending import SEND_EMAIL, SEND_MESSAGE
from nightdesk.tools.shell import SHELL, describe_sandbox
from nightdesk.tools.system_status import GET_SYSTEM_STATUS

TOOLS: dict[str, Tool] = {
    tool.name: tool
    for tool in (
        *(*FILE_TOOLS, SHELL, GET_SYSTEM_STATUS, FETCH, *BROWSER_TOOLS),
        *(NOTIFY, ASK_USER, REPORT_FAILURE, SEND_EMAIL, SEND_MESSAGE),
    )
}


def kind_of(name: str) -> Kind | None:
    """None when there can be no such tool. It goes by the name alone, so that a run replays the same way."""
    if name in TOOLS:
        return TOOLS[name].kind
    return "unclassified" if name.startswith(MCP_PREFIX) else None


async def find(settings: Settings, name: str) -> Tool:
    tool = TOOLS.get(name) or await mcp_servers.find(settings, name)
    if tool is None:
        raise ToolError(f"There is no tool named {name!r}.")
    return tool


def _offered(tools: list[Tool], calling: Calling | None) -> list[Tool]:
    tests = {tool.offered for tool in tools if tool.offered}
    passed = {test for test in tests if calling and test(calling)}
    return [tool for tool in tools if tool.offered is None or tool.offered in passed]


async def specs(settings: Settings, allowed: Collection[str] | None, calling: Calling | None = None) -> list[ToolSpec]:
    """What a model is told about the tools that it may call. None allows all."""
    known = [*TOOLS.values(), *await mcp_servers.offered(settings, allowed)]
    permitted = [tool for tool in known if allowed is None or tool.name in allowed]
    offered = await asyncio.to_thread(_offered, permitted, calling)
    if SHELL in offered:
        offered[offered.index(SHELL)] = replace(SHELL, description=SHELL.description + await describe_sandbox(settings))
    return [{"name": tool.name, "description": tool.description, "parameters": tool.parameters} for tool in offered]
