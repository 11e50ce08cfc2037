"""One question put to a model. A request that is too large, or has a tool that is rejected, is reduced and resent."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace

from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from nightdesk.errors import RunError
from nightdesk.models import failures, ollama
from nightdesk.models.choice import Choice, thinking_level
from nightdesk.models.endings import validate_ending
from nightdesk.models.errors import ContextOverflowError
from nightdesk.models.messages import Message, Question, Reply
from nightdesk.models.providers import model_for
from nightdesk.models.schemas import portable
from nightdesk.models.transcript import storable, to_messages, to_reply
from nightdesk.models.usage import MAX_OUTPUT_TOKENS, MIN_OUTPUT_TOKENS, UsageMeter, estimate_input_tokens

log = logging.getLogger(__name__)


async def exchange(
    choice: Choice, question: Question, max_context: int, meter: UsageMeter, on_text: Callable[[str], None] | None
) -> Reply:
    thinking_level(question.thinking)  # raises for an invalid value before any request is made
    question = replace(question, tools=[tool | {"parameters": portable(tool["parameters"])} for tool in question.tools])
    rejected_tools: dict[str, str] = {}
    is_budget_limit_rejected = False
    while True:
        budget_limit = _get_budget_limit(choice, question, meter)
        budget_limit = None if is_budget_limit_rejected else budget_limit
        request = replace(question, max_output_tokens=budget_limit or question.max_output_tokens)
        try:
            response = await _send_request(choice, request, max_context, meter, on_text)
        except Exception as error:  # a server that answers nonsense can make the libraries raise anything
            if failures.was_processed(error):
                meter.estimated_tokens += estimate_input_tokens(question)
            # The model's own limit is then below the budget's, so the budget holds without sending one.
            if budget_limit and not choice.is_ollama and failures.is_output_limit_too_large(error, budget_limit):
                is_budget_limit_rejected = True
                continue
            # Without its cause, which may quote the key and would be copied into Temporal's history.
            failure = failures.explain_failure(choice, error)
            if name := failures.find_rejected_tool(error, question.tools):
                log.warning("The tool %s is left out of a request: %s", name, failure)
                rejected_tools[name] = failures.quote_error(choice, error)
                question = replace(question, tools=[tool for tool in question.tools if tool["name"] != name])
                continue
        else:
            _record_usage(meter, question, response)
            try:
                validate_ending(choice, question, response, budget_limit)
            except ContextOverflowError as overflow:
                failure = overflow
            else:
                reply = to_reply(response, str(choice), [*question.history, *question.messages])
                if rejected_tools:
                    reply["rejected_tools"] = rejected_tools
                return reply
        if not (isinstance(failure, ContextOverflowError) and question.history):
            raise failure
        # A long reply is billed on every request, so it gets one more, with the most room that there can be.
        question = replace(question, history=_newer_half(question.history) if failure.is_mostly_input else [])
        is_budget_limit_rejected = False


def _get_budget_limit(choice: Choice, question: Question, meter: UsageMeter) -> int | None:
    """The output tokens that `question.token_budget` leaves, or None if another limit is lower."""
    if question.token_budget is None:
        return None
    remaining_tokens = question.token_budget - meter.total_tokens - estimate_input_tokens(question)
    if meter.total_tokens and remaining_tokens < MIN_OUTPUT_TOKENS:
        raise RunError(
            f"{choice} used {meter.total_tokens:,} tokens without finishing, and the daily budget leaves too few for "
            "another request. Raise or remove the budget (policy.daily_tokens, or yours under Settings).",
            retryable=False,
        )
    limit = max(remaining_tokens, MIN_OUTPUT_TOKENS)
    return limit if limit < (question.max_output_tokens or MAX_OUTPUT_TOKENS) else None


def _record_usage(meter: UsageMeter, question: Question, response: ModelResponse) -> None:
    meter.input_tokens += response.usage.input_tokens
    meter.output_tokens += response.usage.output_tokens
    if not response.usage.total_tokens:
        output_tokens = estimate_input_tokens(Question(f"{response.thinking or ''}{response.text or ''}", [], []))
        meter.estimated_tokens += estimate_input_tokens(question) + output_tokens


def _options(question: Question) -> ModelSettings:
    options = ModelSettings()
    if (thinking := thinking_level(question.thinking)) is not None:
        options["thinking"] = thinking
    if question.temperature is not None:
        options["temperature"] = question.temperature
    if question.max_output_tokens is not None:
        options["max_tokens"] = question.max_output_tokens
    return options


async def _send_request(
    choice: Choice, question: Question, max_context: int, meter: UsageMeter, on_text: Callable[[str], None] | None
) -> ModelResponse:
    if choice.is_ollama:
        return await ollama.request_chat(choice, question, max_context, meter, on_text)
    model, messages, options = model_for(choice), to_messages(question), _options(question)
    # Strict mode would make every optional argument required.
    tools = [
        ToolDefinition(
            name=tool["name"], description=tool["description"], parameters_json_schema=tool["parameters"], strict=False
        )
        for tool in question.tools
    ]
    parameters = ModelRequestParameters(function_tools=tools)
    meter.last_request_at = time.monotonic()
    if on_text is None:
        return await model_request(model, messages, model_settings=options, model_request_parameters=parameters)

    async with model_request_stream(
        model, messages, model_settings=options, model_request_parameters=parameters
    ) as stream:
        async for event in stream:
            match event:
                case (
                    PartStartEvent(part=TextPart(content=text))
                    | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
                ) if text:
                    on_text(storable(text))
        return stream.get()


def _newer_half(history: list[Message]) -> list[Message]:
    """Whole turns only. Halving finds a fit in a few requests, however long the history is."""
    starts = [index for index, message in enumerate(history) if message["role"] == "user"]
    return history[starts[(len(starts) + 1) // 2] :] if len(starts) > 1 else []
