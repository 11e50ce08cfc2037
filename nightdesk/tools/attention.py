"""The tools by which an agent reaches its owner."""

from pydantic import BaseModel, Field

from nightdesk.errors import ToolError
from nightdesk.tools.base import ToolContext, define_tool


class Notice(BaseModel):
    message: str = Field(min_length=1, description="What the user needs to know.")
    title: str | None = Field(None, description="A few words.")


async def _accept(_context: ToolContext, _notice: Notice) -> str:
    """The engine raises the alert in the transaction that stores this result."""
    return "The user has been notified."


NOTIFY = define_tool(
    "notify_user",
    "Notify the user. They are not told of your answer otherwise, so call this when, and only when, "
    "the task asks for it or something needs their attention.",
    "read",
    Notice,
    _accept,
)


class Question(BaseModel):
    question: str = Field(min_length=1)
    choices: list[str] | None = Field(None, description="Answers to offer. The user may still write another.")


async def _unasked(_context: ToolContext, _question: Question) -> str:
    """A well-formed call becomes a wait instead, so only the check of the arguments is ever run."""
    raise ToolError("The question could not be put to the user.")


ASK_USER = define_tool(
    "ask_user",
    "Ask the user a question and wait for the answer, which may take hours. Only when you cannot go on without it.",
    "read",
    Question,
    _unasked,
)
