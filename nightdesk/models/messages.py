"""A conversation with a model, as plain values that can be stored."""

from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict


class ToolCall(TypedDict):
    call_id: str
    name: str
    arguments: dict[str, Any] | str  # text when the model's arguments were not a JSON object


class Usage(TypedDict):
    input_tokens: int
    output_tokens: int


class Reply(TypedDict):
    text: str
    calls: list[ToolCall]
    usage: Usage
    model: str
    raw: Any  # the provider's whole reply as JSON, which it needs back unchanged (thinking signatures)
    rejected_tools: NotRequired[dict[str, str]]  # by name, why the provider rejected each tool that was left out


class Message(TypedDict):
    role: Literal["user", "assistant", "tool"]
    content: str
    raw: NotRequired[Any]  # on an assistant message: the `raw` of its Reply
    call_id: NotRequired[str]  # on a tool message
    name: NotRequired[str]  # on a tool message


class ToolSpec(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Question:
    """One request to a model. `history` is earlier turns, which may be dropped; `messages` is this run's own."""

    system: str
    history: list[Message]
    messages: list[Message]
    tools: list[ToolSpec] = field(default_factory=list)
    provider: str | None = None
    model: str | None = None
    thinking: bool | str | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    # The input and output tokens that all requests for this question may use together.
    token_budget: int | None = None
    allow_empty_reply: bool = False
