"""A client for Ollama's native chat API. Its OpenAI-compatible API cannot set the context size or forbid truncation."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import httpx2
from pydantic_ai import exceptions as errors
from pydantic_ai import messages as parts
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from nightdesk.models.choice import Choice, thinking_level
from nightdesk.models.failures import create_http_error, is_overflow
from nightdesk.models.messages import Question
from nightdesk.models.providers import get_http_client
from nightdesk.models.transcript import parse_arguments, storable, to_messages
from nightdesk.models.usage import UsageMeter, estimate_input_tokens, measure_input_bytes
from nightdesk.values import Json

MIN_CONTEXT_TOKENS = 4096
RESERVED_OUTPUT_TOKENS = 1024
# English prose has about this many. Code, numbers and other languages have fewer.
MAX_BYTES_PER_TOKEN = 4.5
# How long Ollama keeps an idle model loaded, by default.
KEEP_ALIVE_SECONDS = 300
# Ollama has no thinking level below "low", or between "high" and "max".
THINKING_LEVELS: dict[object, str] = {"minimal": "low", "xhigh": "high"}
OUT_OF_MEMORY = re.compile(r"requires more system memory")
# Where Ollama has no parser for a model's thinking, it stays at the start of the content.
THINKING_PREFIX = re.compile(r"\A\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)
WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class LoadedContext:
    tokens: int
    expires_at: float


# Ollama reloads a model whenever `num_ctx` changes, so a size is reused for as long as the model stays loaded.
_loaded_contexts: dict[Choice, LoadedContext] = {}


async def request_chat(
    choice: Choice, question: Question, max_context: int, meter: UsageMeter, on_text: Callable[[str], None] | None
) -> ModelResponse:
    """Send `question` with a context that holds it, and double the context up to `max_context` while it overflows."""
    # Versions that lack the `truncate` parameter would drop messages instead of rejecting the request.
    if measure_input_bytes(question) > max_context * MAX_BYTES_PER_TOKEN:
        raise _create_overflow_error(choice, f"The request exceeds the limit of {max_context:,} tokens.")
    context_tokens = _select_context_tokens(choice, question, max_context)
    while True:
        _loaded_contexts[choice] = LoadedContext(context_tokens, time.monotonic() + KEEP_ALIVE_SECONDS)
        meter.last_request_at = time.monotonic()
        try:
            response = await _post_chat(choice, _build_body(choice, question, context_tokens, bool(on_text)), on_text)
            _check_input_was_read(choice, question, response)
        except errors.ModelAPIError as error:
            if OUT_OF_MEMORY.search(str(error.body)) and context_tokens > MIN_CONTEXT_TOKENS:
                _loaded_contexts.pop(choice, None)
                raise _create_overflow_error(choice, error.body) from None
            if not is_overflow(error):
                raise
            if context_tokens >= max_context:
                _loaded_contexts.pop(choice, None)
                raise
        else:
            is_context_full = response.finish_reason == "length" and response.usage.total_tokens >= context_tokens - 1
            if not is_context_full or context_tokens >= max_context:
                return response
            meter.input_tokens += response.usage.input_tokens
            meter.output_tokens += response.usage.output_tokens
        context_tokens = min(context_tokens * 2, max_context)


def _select_context_tokens(choice: Choice, question: Question, max_context: int) -> int:
    required_tokens = estimate_input_tokens(question) + RESERVED_OUTPUT_TOKENS
    loaded = _loaded_contexts.get(choice)
    loaded_tokens = loaded.tokens if loaded and loaded.expires_at > time.monotonic() else 0
    return min(max(MIN_CONTEXT_TOKENS, loaded_tokens, 1 << (required_tokens - 1).bit_length()), max_context)


def _build_body(choice: Choice, question: Question, context_tokens: int, stream: bool) -> Json:
    options = {"temperature": question.temperature, "num_predict": question.max_output_tokens}
    body: Json = {
        "model": choice.name,
        "messages": [converted for message in to_messages(question) for converted in _convert_message(message)],
        "tools": [{"type": "function", "function": tool} for tool in question.tools],
        "options": {"num_ctx": context_tokens} | {name: value for name, value in options.items() if value is not None},
        "stream": stream,
        # By default Ollama drops the oldest messages of a long request, and the oldest tokens during a long reply.
        "truncate": False,
        "shift": False,
    }
    if (thinking := thinking_level(question.thinking)) is not None:
        body["think"] = THINKING_LEVELS.get(thinking, thinking)
    return body


def _convert_message(message: parts.ModelMessage) -> list[Json]:
    if isinstance(message, ModelResponse):
        calls = [
            {"id": call.tool_call_id, "function": {"name": call.tool_name, "arguments": _get_argument_object(call)}}
            for call in message.tool_calls
        ]
        optional_fields = {"thinking": message.thinking, "tool_calls": calls}
        fields = {name: value for name, value in optional_fields.items() if value}
        return [{"role": "assistant", "content": message.text or ""} | fields]
    converted: list[Json] = []
    for part in message.parts:
        match part:
            case parts.SystemPromptPart(content=content):
                converted.append({"role": "system", "content": content})
            case parts.UserPromptPart(content=content):
                converted.append({"role": "user", "content": content})
            case parts.ToolReturnPart(content=content, tool_name=name, tool_call_id=call_id):
                converted.append({"role": "tool", "content": content, "tool_name": name, "tool_call_id": call_id})
    return converted


def _get_argument_object(call: parts.ToolCallPart) -> Json:
    """Ollama rejects the whole request if an earlier call's arguments are not an object."""
    return arguments if isinstance(arguments := parse_arguments(call), dict) else {}


async def _post_chat(choice: Choice, body: Json, on_text: Callable[[str], None] | None) -> ModelResponse:
    url = choice.base_url.removesuffix("/v1") + "/api/chat"
    headers = {"Authorization": f"Bearer {choice.key}"} if choice.key else {}
    chunks: list[Json] = []
    try:
        async with get_http_client(choice).stream("POST", url, json=body, headers=headers) as response:
            if not response.is_success:
                await response.aread()
                raise create_http_error(choice.name, response.status_code, _parse_error(response), response.headers)
            # Not aiter_lines(), which also splits at U+0085 and other line breaks that JSON strings may hold.
            pending = bytearray()
            async for data in response.aiter_bytes():
                pending += data
                if b"\n" in data:
                    *lines, pending = pending.split(b"\n")
                    chunks += [_parse_chunk(choice, line, on_text) for line in lines if line.strip()]
            if pending.strip():
                chunks.append(_parse_chunk(choice, pending, on_text))
    except httpx2.TransportError as error:
        was_sent = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
        raise errors.ModelConnectionError(choice.name, str(error), phase="read" if was_sent else "connect") from None
    return _merge_chunks(choice, chunks)


def _parse_error(response: httpx2.Response) -> object:
    with suppress(ValueError):
        return response.json()
    return response.text


def _parse_chunk(choice: Choice, line: bytearray, on_text: Callable[[str], None] | None) -> Json:
    chunk: Json = json.loads(line)
    if chunk.get("error"):  # the status was sent before the failure
        raise create_http_error(choice.name, 500, chunk)
    if on_text and (text := chunk.get("message", {}).get("content")):
        on_text(storable(text))
    return chunk


def _merge_chunks(choice: Choice, chunks: list[Json]) -> ModelResponse:
    messages, last = [chunk.get("message", {}) for chunk in chunks], chunks[-1]
    response_parts: list[parts.ModelResponsePart] = []
    if thinking := "".join(message.get("thinking", "") for message in messages):
        response_parts.append(parts.ThinkingPart(thinking))
    if text := THINKING_PREFIX.sub("", "".join(message.get("content", "") for message in messages)):
        response_parts.append(parts.TextPart(text))
    response_parts += [
        parts.ToolCallPart(call["function"]["name"], call["function"].get("arguments"), call.get("id", ""))
        for message in messages
        for call in message.get("tool_calls") or ()
    ]
    return ModelResponse(
        response_parts,
        usage=RequestUsage(input_tokens=last.get("prompt_eval_count", 0), output_tokens=last.get("eval_count", 0)),
        model_name=choice.name,
        provider_name="ollama",
        provider_details={"finish_reason": last.get("done_reason")},
        finish_reason="length" if last.get("done_reason") == "length" else None,
        state="complete" if last.get("done") else "incomplete",
    )


def _check_input_was_read(choice: Choice, question: Question, response: ModelResponse) -> None:
    """A word is at least one token, so fewer tokens than words prove that `truncate` was ignored."""
    texts = question.system, *(message["content"] for message in question.messages)
    if 0 < (read_count := response.usage.input_tokens) < sum(1 for text in texts for _ in WORD.finditer(text)):
        raise _create_overflow_error(choice, f"Ollama read only {read_count:,} tokens, and dropped the rest.")


def _create_overflow_error(choice: Choice, body: object) -> errors.ModelContextWindowExceededError:
    return errors.ModelContextWindowExceededError(choice.name, str(body), body=body)
