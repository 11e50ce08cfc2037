"""The checks that only the server can make. To add one, write a function and list it at the end."""

import asyncio
import logging
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal, TypedDict

from sqlalchemy.exc import DBAPIError

from nightdesk.browser.fence import SEALED
from nightdesk.browser.launch import launched
from nightdesk.desk import Desk
from nightdesk.errors import BrowserError, NightdeskError, RunError
from nightdesk.models.client import ask
from nightdesk.models.messages import Question, ToolSpec
from nightdesk.settings import Settings
from nightdesk.temporal_access import describe_access
from nightdesk.tools import mcp_servers
from nightdesk.tools.mcp_config import tool_name
from nightdesk.tools.shell import unavailable_reason

PATIENCE = 90
LITTLE_SPACE = 500 << 20
TEST_QUESTION = Question("", [], [{"role": "user", "content": "Reply with the word OK."}])
Status = Literal["ok", "warning", "failed"]
# The text of any but "ok" says how to fix it.
Result = tuple[Status, str]


class Finding(TypedDict):
    name: str
    status: Status
    message: str


async def examine(desk: Desk) -> list[Finding]:
    of_desk = asyncio.gather(*(_finding(name, check(desk)) for name, check in DESK_CHECKS))
    of_settings = await examine_settings(desk.settings)
    return [*await of_desk, *of_settings]


async def examine_settings(settings: Settings) -> list[Finding]:
    """Also works while no server runs."""
    return await asyncio.gather(*(_finding(name, check(settings)) for name, check in SETTINGS_CHECKS))


async def _finding(name: str, check: Awaitable[Result]) -> Finding:
    try:
        status, message = await asyncio.wait_for(check, PATIENCE)
    except TimeoutError:
        status, message = "failed", f"There was no answer within {PATIENCE} seconds. Check that it is up, and not busy."
    except NightdeskError as error:
        status, message = "failed", str(error)
    except Exception:  # one broken check must not hide the others
        logging.getLogger(__name__).exception("The %s check broke", name)
        status, message = "failed", "The check itself broke. The server's log has the cause."
    return {"name": name, "status": status, "message": message}


async def _database(desk: Desk) -> Result:
    def try_it() -> str | None:
        with desk.db.write():
            pass
        with desk.db.read() as session:
            return desk.db.backend.damage(session.connection())

    try:
        verdict = await asyncio.to_thread(try_it)
    except DBAPIError as error:
        return "failed", f"It cannot be used ({error.orig}). {desk.db.backend.advice}"
    if verdict:
        return "failed", f"It is damaged ({verdict}). Stop the server and run `nightdesk admin restore`."
    if (free := shutil.disk_usage(desk.settings.data_dir).free) < LITTLE_SPACE:
        return "warning", f"Only {free >> 20} MB are free for {desk.settings.data_dir}. Make room on that disk."
    return "ok", f"It can be read and written. The data folder has {free / 2**30:.1f} GB free."


async def _check_temporal_isolation(desk: Desk) -> Result:
    is_ok, description = describe_access(desk.settings)
    return "ok" if is_ok else "warning", description


async def _model(settings: Settings) -> Result:
    try:
        reply = await ask(settings, TEST_QUESTION)
    except RunError as error:
        return ("failed", str(error)) if settings.model else ("warning", f"{error} Only agents need one.")
    return "ok", f"{reply['model']} answers."


async def _check_mcp_servers(settings: Settings) -> Result:
    if not (checked := await mcp_servers.check_servers(settings)):
        return "ok", "None is configured."
    failures = [f"{server.name!r} is not available: {server.failure}." for server, _ in checked if server.failure]
    reasons = {
        tool_name(server.name, name): reason for server, _ in checked for name, reason in server.excluded_tools.items()
    }
    specs = [
        ToolSpec(name=tool.name, description=tool.description, parameters=tool.parameters)
        for _, tools in checked
        for tool in tools
    ]
    if specs:
        with suppress(RunError):  # the model has a check of its own
            reply = await ask(settings, replace(TEST_QUESTION, tools=specs, allow_empty_reply=True))
            reasons |= {name: f"the provider said: {text}" for name, text in reply.get("rejected_tools", {}).items()}
    exclusions = [f"The tool {name} is left out: {reason}." for name, reason in reasons.items()]
    if failures or exclusions:
        return "failed" if failures else "warning", " ".join([*failures, *exclusions, "Fix or disable it in mcp.json."])
    return "ok", f"Every server answers. Tools offered: {len(specs)}."


async def _sandbox(settings: Settings) -> Result:
    if reason := await unavailable_reason(settings, admin=False):
        return "warning", reason
    return "ok", "Shell commands run in bubblewrap."


async def _browser(settings: Settings) -> Result:
    try:
        async with launched(settings.browser_path, arguments=SEALED) as browser:
            return "ok", f"Chromium {browser.version} starts."
    except BrowserError as error:
        return "failed" if settings.browser_path else "warning", f"{error} Only automations that sign in here need one."


DESK_CHECKS: list[tuple[str, Callable[[Desk], Awaitable[Result]]]] = [
    ("Database", _database),
    ("Isolation", _check_temporal_isolation),
]
SETTINGS_CHECKS: list[tuple[str, Callable[[Settings], Awaitable[Result]]]] = [
    ("Model", _model),
    ("MCP servers", _check_mcp_servers),
    ("Sandbox", _sandbox),
    ("Browser", _browser),
]
