"""The Chat Completions model, extended with the fields that OpenRouter, Gemini and xAI add to OpenAI's format."""

from dataclasses import dataclass, field
from typing import Any, cast, override

from openai.types import CompletionUsage
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessageParam
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIStreamedResponse
from pydantic_ai.usage import RequestUsage

from nightdesk.models.failures import create_http_error
from nightdesk.values import Json

ENDING_FIELDS = ("finish_reason", "native_finish_reason", "error")
# The fields of a `reasoning_details` entry that a stream delivers in fragments.
FRAGMENTED_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class CompatibleModel(OpenAIChatModel):
    @property
    @override
    def streamed_response_cls(self) -> type[OpenAIStreamedResponse]:
        return CompatibleStreamedResponse

    @override
    def validate_completion(self, response: ChatCompletion) -> Any:
        # OpenRouter reports an upstream failure in the body once it has sent the status 200.
        match getattr(response, "error", None):
            case {"code": int(status)} as error if 400 <= status < 600:
                raise create_http_error(self.model_name, status, error)
        return super().validate_completion(response)

    @override
    def _process_provider_details(self, response: ChatCompletion) -> Json:
        choice = response.choices[0]
        details = _get_ending_fields(choice)
        if reasoning_details := getattr(choice.message, "reasoning_details", None):
            details["reasoning_details"] = reasoning_details
        return details

    @override
    def _map_usage(self, response: ChatCompletion) -> RequestUsage:
        return _add_thinking_tokens(super()._map_usage(response), response.usage)

    @override
    def _map_model_response(self, message: ModelResponse) -> ChatCompletionMessageParam | None:
        """Upstream providers reject a tool result unless the signed reasoning before the call is sent back."""
        mapped = super()._map_model_response(message)
        if mapped and (reasoning_details := (message.provider_details or {}).get("reasoning_details")):
            cast(Json, mapped)["reasoning_details"] = reasoning_details
        return mapped


@dataclass
class CompatibleStreamedResponse(OpenAIStreamedResponse):
    _reasoning_details: list[Json] = field(default_factory=list, init=False)

    @override
    def _map_chunk_provider_details(self, chunk: ChatCompletionChunk) -> Json | None:
        if not chunk.choices:
            return None
        choice = chunk.choices[0]
        for fragment in getattr(choice.delta, "reasoning_details", None) or ():
            self._append_reasoning(fragment)
        reasoning = {"reasoning_details": self._reasoning_details} if self._reasoning_details else {}
        return _get_ending_fields(choice) | reasoning

    @override
    def _map_usage(self, response: ChatCompletionChunk) -> RequestUsage:
        return _add_thinking_tokens(super()._map_usage(response), response.usage)

    def _append_reasoning(self, fragment: Json) -> None:
        """A signature covers the whole text of its entry, so the fragments of one entry are joined."""
        previous = self._reasoning_details[-1] if self._reasoning_details else {}
        text_field = FRAGMENTED_FIELDS.get(fragment.get("type", ""))
        is_same_entry = all(previous.get(key) == fragment.get(key) for key in ("type", "index"))
        if text_field and is_same_entry and not previous.get("signature"):
            text = (previous.get(text_field) or "") + (fragment.get(text_field) or "")
            previous |= {key: value for key, value in fragment.items() if value} | {text_field: text}
        else:
            self._reasoning_details.append(dict(fragment))


def _get_ending_fields(choice: object) -> Json:
    return {name: value for name in ENDING_FIELDS if (value := getattr(choice, name, None))}


def _add_thinking_tokens(usage: RequestUsage, reported: CompletionUsage | None) -> RequestUsage:
    """Gemini and xAI count thinking in `total_tokens`, but not in `completion_tokens`."""
    if reported and reported.total_tokens:
        usage.output_tokens = max(usage.output_tokens, reported.total_tokens - usage.input_tokens)
    return usage
