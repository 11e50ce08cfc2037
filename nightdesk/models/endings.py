"""Validating how a reply ended. Only a known good finish reason, with text or a tool call, is accepted."""

import re

from pydantic_ai.messages import ModelResponse

from nightdesk.errors import RunError
from nightdesk.models.choice import Choice
from nightdesk.models.errors import ContextOverflowError, InvalidReplyError
from nightdesk.models.failures import OVERFLOW, describe_overflow, describe_refusal, format_provider_text
from nightdesk.models.messages import Question
from nightdesk.models.text_calls import find_text_calls, has_call_delimiter

# Finish reasons as the providers spell them, in lower case.
STOP_REASONS = frozenset({"stop", "completed", "complete", "end_turn", "stop_sequence", "eos", "eos_token"})
CALL_REASONS = frozenset({"tool_calls", "tool_call", "tool_use", "function_call"})
CONTEXT_REASONS = frozenset({"model_context_window_exceeded", "model_length"})
LENGTH_REASONS = CONTEXT_REASONS | {"length", "max_tokens", "max_output_tokens"}
FILTER_REASON = re.compile(r"content_filter|refusal|safety|recitation|prohibited|blocklist|guardrail|sensitive|spii")
MALFORMED_CALL_REASON = re.compile(r"malformed|unexpected_tool_call")
# Providers report slightly fewer output tokens than the limit at which they stopped.
OUTPUT_LIMIT_TOLERANCE = 0.9

EMPTY_CORRECTION = "Your last reply was empty. Continue the task, and finish with an answer."
CALL_CORRECTION = (
    "Your last reply held no valid tool call, so nothing was run. To use a tool, call it through the tool-calling"
    " interface, and do not write the call as text. Otherwise give your answer."
)


def validate_ending(choice: Choice, question: Question, response: ModelResponse, budget_limit: int | None) -> None:
    """Raise a RunError unless `response` is complete. `budget_limit` is the output limit that a budget imposed."""
    details = response.provider_details or {}
    reason = _get_finish_reason(response)
    error_text = format_provider_text(choice, details.get("error") or details.get("refusal"))
    cause = f"finish reason: {format_provider_text(choice, reason) or 'none'}{error_text and f'; {error_text}'}"
    reason = reason.lower()

    if response.finish_reason == "content_filter" or FILTER_REASON.search(reason):
        raise RunError(f"{describe_refusal(choice)} The provider said: {cause}", retryable=False)
    if OVERFLOW.search(error_text):
        raise ContextOverflowError(f"{describe_overflow(choice)} The provider said: {error_text}")
    if MALFORMED_CALL_REASON.search(reason) or (reason in CALL_REASONS and not response.tool_calls):
        raise InvalidReplyError(
            f"{choice} failed to produce a valid tool call ({cause}). If this lasts, choose another model.",
            reply_text=response.text or "",
            correction=CALL_CORRECTION,
        )
    if response.finish_reason == "length" or reason in LENGTH_REASONS:
        _validate_length_ending(choice, question, response, budget_limit, is_context_full=reason in CONTEXT_REASONS)
    elif not reason and response.state != "complete":
        raise RunError(f"The reply of {choice} broke off. If this lasts, check the provider's status or log.")
    elif error_text or not (reason in STOP_REASONS | CALL_REASONS or (not reason and response.tool_calls)):
        raise InvalidReplyError(
            f"The reply of {choice} ended abnormally ({cause}). If this lasts, check the provider's status or log."
        )
    _validate_content(choice, question, response, cause)


def _get_finish_reason(response: ModelResponse) -> str:
    """OpenRouter normalizes some upstream failures to "stop", and keeps the original in `native_finish_reason`."""
    details = response.provider_details or {}
    native_reason = str(details.get("native_finish_reason") or "")
    lowered = native_reason.lower()
    if lowered in LENGTH_REASONS or FILTER_REASON.search(lowered) or MALFORMED_CALL_REASON.search(lowered):
        return native_reason
    return str(details.get("finish_reason") or "")


def _validate_length_ending(
    choice: Choice, question: Question, response: ModelResponse, budget_limit: int | None, *, is_context_full: bool
) -> None:
    """Most providers give one finish reason for the output limit and for a full context. Usage tells them apart."""
    usage, output_limit = response.usage, budget_limit or question.max_output_tokens
    reached_limit = (
        output_limit is not None
        and not is_context_full
        and (not usage.output_tokens or usage.output_tokens >= output_limit * OUTPUT_LIMIT_TOLERANCE)
    )
    if reached_limit and budget_limit:
        raise RunError(
            f"{choice} ran out of tokens before it finished: the daily budget left {budget_limit:,} for this reply. "
            "Raise or remove the budget (policy.daily_tokens, or yours under Settings), or lower thinking.",
            retryable=False,
        )
    if reached_limit and (response.text or "").strip() and not response.tool_calls:
        return  # the flow asked for text of at most this length
    message = (
        f"{choice} ran out of tokens before it finished. Raise max_output_tokens or the model's context, "
        "lower thinking, or ask for less."
    )
    if reached_limit:
        raise RunError(message, retryable=False)
    raise ContextOverflowError(message, is_mostly_input=usage.output_tokens <= usage.input_tokens)


def _validate_content(choice: Choice, question: Question, response: ModelResponse, cause: str) -> None:
    text, called_names = response.text or "", {call.tool_name for call in response.tool_calls}
    written_names = find_text_calls(text, {tool["name"] for tool in question.tools}) - called_names
    if written_names or (question.tools and not called_names and has_call_delimiter(text)):
        raise InvalidReplyError(
            f"{choice} wrote a tool call as text, so {', '.join(sorted(written_names)) or 'the tool'} was not run. "
            "Choose a model that supports tool calls, or enable tool call parsing on its server.",
            reply_text=text,
            correction=CALL_CORRECTION,
        )
    if not (text.strip() or called_names or question.allow_empty_reply):
        raise InvalidReplyError(
            f"{choice} gave an empty reply, with no text and no tool call ({cause}). "
            "If this lasts, reword the prompt or choose another model.",
            correction=EMPTY_CORRECTION,
        )
