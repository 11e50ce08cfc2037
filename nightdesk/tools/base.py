"""What a tool is, and what it is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from nightdesk.desk import Desk
from nightdesk.errors import Refusal, ToolError, parse
from nightdesk.json_schema import without_null
from nightdesk.runs.tables import Run
from nightdesk.settings import Settings
from nightdesk.tools.results import as_result
from nightdesk.tools.workspace import Workspace

# What a tool can do, which decides whether it needs consent and whether it may be repeated after a crash.
Kind = Literal["read", "write", "command", "network", "browser", "message", "unclassified"]


@dataclass(frozen=True)
class Calling:
    """The run that calls, for a tool that needs its user's own things."""

    desk: Desk
    run: Run


@dataclass(frozen=True)
class ToolContext:
    settings: Settings
    workspace: Workspace
    admin: bool
    calling: Calling | None = None
    # For a command: the seconds left of `policy.timeout`. If set, it replaces `settings.step_timeout`.
    policy_timeout: float | None = None


@dataclass(frozen=True)
class Tool:
    """`run` answers with text, or raises ToolError, or RunError to end the run.

    It stops what it started when it is cancelled.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    kind: Kind
    run: Callable[[ToolContext, dict[str, Any]], Awaitable[str]]
    # Whether a model is told of it in this run. It is called in a thread, and may read the database.
    offered: Callable[[Calling], bool] | None = None


def define_tool[Arguments: BaseModel](
    name: str,
    description: str,
    kind: Kind,
    arguments: type[Arguments],
    run: Callable[[ToolContext, Arguments], Awaitable[str]],
) -> Tool:
    """A tool whose schema and checks both come from the model `arguments`. A null counts as an argument left out."""

    async def checked(context: ToolContext, given: dict[str, Any]) -> str:
        try:
            valid = parse(arguments, {key: value for key, value in given.items() if value is not None}, "")
        except Refusal as refusal:
            raise ToolError(refusal.message) from None
        return as_result(await run(context, valid))

    schema = arguments.model_json_schema()
    properties = {key: _plain(value) for key, value in schema["properties"].items()}
    parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
    return Tool(name, description, parameters, kind, checked)


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """Without titles and `| None` unions, which cost tokens and which some providers refuse."""
    return {key: value for key, value in without_null(schema).items() if key != "title" and value is not None}
