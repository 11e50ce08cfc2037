"""Our stored messages as pydantic-ai's, and its response as our Reply."""

import json
from dataclasses import replace
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from nightdesk.models.messages import Message, Question, Reply, ToolCall, Usage

RESPONSE = TypeAdapter(ModelResponse)


def storable(value: Any) -> Any:
    """`value` without NUL, and without lone surrogates, which UTF-8 cannot hold."""
    match value:
        case str():
            return value.replace("\0", "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case list():
            return [storable(item) for item in value]
        case dict():
            return {storable(key): storable(item) for key, item in value.items()}
    return value


def to_messages(question: Question) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    pending: list[ModelRequestPart] = [SystemPromptPart(storable(question.system))] if question.system else []
    for message in [*question.history, *question.messages]:
        content = storable(message["content"])
        if message["role"] == "user":
            pending.append(UserPromptPart(content))
        elif message["role"] == "tool":
            pending.append(ToolReturnPart(message["name"], content, tool_call_id=message["call_id"]))
        elif (raw := message.get("raw")) or content.strip():  # providers refuse an empty turn
            if pending:
                messages.append(ModelRequest(pending))
                pending = []
            messages.append(RESPONSE.validate_python(raw) if raw else ModelResponse([TextPart(content)]))
    return [*messages, ModelRequest(pending)] if pending else messages


def to_reply(response: ModelResponse, model: str, earlier: list[Message]) -> Reply:
    response = RESPONSE.validate_python(storable(RESPONSE.dump_python(response)))
    response = _with_unique_ids(response, {message["call_id"] for message in earlier if "call_id" in message})
    return Reply(
        text=response.text or "",
        calls=[
            ToolCall(call_id=call.tool_call_id, name=call.tool_name, arguments=parse_arguments(call))
            for call in response.tool_calls
        ],
        usage=Usage(input_tokens=response.usage.input_tokens, output_tokens=response.usage.output_tokens),
        model=model,
        raw=json.loads(RESPONSE.dump_json(response)),
    )


def _with_unique_ids(response: ModelResponse, taken: set[str]) -> ModelResponse:
    """Some servers send no call id, or `call_0` every time. Approvals and results are keyed by it."""
    parts = []
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            if not part.tool_call_id.strip() or part.tool_call_id in taken:
                part = replace(part, tool_call_id=f"call_{uuid4().hex[:24]}")
            taken.add(part.tool_call_id)
        parts.append(part)
    return replace(response, parts=parts)


def parse_arguments(call: ToolCallPart) -> dict[str, Any] | str:
    text = call.args if isinstance(call.args, str) else json.dumps(call.args or {})
    try:
        arguments = storable(json.loads(text.strip() or "{}"))
        json.dumps(arguments, allow_nan=False)  # Python reads NaN and 1e999, which no JSON column takes
    except ValueError, RecursionError:
        return text
    return arguments if isinstance(arguments, dict) else text
