"""What went wrong with a model call, what to do about it, and whether another attempt could help."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai import exceptions as errors

from nightdesk.errors import RunError
from nightdesk.models.choice import COMPATIBLE, Choice
from nightdesk.models.errors import ContextOverflowError, ProviderBusyError
from nightdesk.models.messages import ToolSpec
from nightdesk.models.transcript import storable
from nightdesk.tools.mcp_config import MCP_PREFIX

QUOTE_LIMIT = 300
LONGEST_WAIT_SECONDS = 86_400
TOO_MANY_TOOLS = re.compile(r"tools\W+(array too long|maximum number of items)")
# The wordings that pydantic-ai reports as a plain rejection or a server error.
OVERFLOW = re.compile(
    r"context[ _](size|length|window|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (prompt|model) length|input token count.{0,30}exceeds|max_new_tokens` must be|no user query found",
    re.IGNORECASE,
)
# A 429 for one request that is larger than the whole per-minute token limit, which no wait resolves.
REQUEST_TOO_LARGE = re.compile(r"request too large", re.IGNORECASE)
OUTPUT_LIMIT_PARAMETER = re.compile(r"max_?(completion_?|output_?|new_?)?tokens", re.IGNORECASE)
# Every model accepts an output limit this large, so a lower one was rejected for another reason.
UNIVERSAL_OUTPUT_LIMIT = 2048
# The path of a tool definition in the errors of Anthropic, OpenAI and Gemini.
TOOL_PATH = re.compile(
    r"(?:tools|function_declarations)[.\[](\d+)\]?\.(?:custom\.|function\.)?(?:input_schema|parameters|description)"
)
CATEGORY_OF_STATUS: dict[int, Any] = {
    400: errors.ModelRequestRejectedError,
    401: errors.ModelAuthenticationError,
    402: errors.ModelQuotaExceededError,
    403: errors.ModelAuthenticationError,
    404: errors.ModelNotFoundError,
    429: errors.ModelRateLimitError,
    503: errors.ModelUnavailableError,
}


def create_http_error(
    model_name: str, status: int, body: object, headers: Mapping[str, str] | None = None
) -> errors.ModelHTTPError:
    """The error that pydantic-ai's own clients raise for `status`."""
    category = CATEGORY_OF_STATUS.get(status)
    return errors.ModelHTTPError.for_category(
        category, status_code=status, model_name=model_name, body=body, headers=headers
    )


def is_overflow(error: Exception) -> bool:
    if not isinstance(error, errors.ModelAPIError):
        return False
    if isinstance(error, errors.ModelContextWindowExceededError) or getattr(error, "status_code", None) == 413:
        return True
    if isinstance(error, errors.ModelRateLimitError):
        return bool(REQUEST_TOO_LARGE.search(str(error)))
    return bool(OVERFLOW.search(str(error)))


def is_output_limit_too_large(error: Exception, output_limit: int) -> bool:
    """Some servers count the output limit towards the context, so an overflow may mean this too."""
    names_limit = isinstance(error, errors.ModelRequestRejectedError) and OUTPUT_LIMIT_PARAMETER.search(str(error))
    return is_overflow(error) or (bool(names_limit) and output_limit > UNIVERSAL_OUTPUT_LIMIT)


def was_processed(error: Exception) -> bool:
    """Whether the provider had begun its reply, and so may bill the request."""
    if isinstance(error, errors.ModelConnectionError):
        return error.phase == "read"
    return isinstance(error, errors.ModelAPIError) and error.in_stream and not is_overflow(error)


def find_rejected_tool(error: Exception, tools: list[ToolSpec]) -> str | None:
    """The name of the MCP tool whose definition the provider rejected, if the error identifies one."""
    if not isinstance(error, errors.ModelRequestRejectedError):
        return None
    text, names = str(error), [tool["name"] for tool in tools]
    candidates = re.findall(r"schema for (?:function|tool) \W*([\w-]+)", text)
    candidates += [names[int(index)] for index in TOOL_PATH.findall(text) if int(index) < len(names)]
    return next((name for name in candidates if name in names and name.startswith(MCP_PREFIX)), None)


def explain_failure(choice: Choice, error: Exception) -> RunError:
    message, retryable = _diagnose(choice, error)
    if quote := quote_error(choice, error):
        message += f" The provider said: {quote}"
    if is_overflow(error):
        return ContextOverflowError(message)
    seconds = error.retry_after if isinstance(error, errors.ModelAPIError) else None
    retry_after = timedelta(seconds=min(seconds or 0, LONGEST_WAIT_SECONDS))
    if isinstance(error, errors.ModelRateLimitError | errors.ModelUnavailableError):
        is_rate_limit = isinstance(error, errors.ModelRateLimitError)
        return ProviderBusyError(message, retry_after=retry_after, is_rate_limit=is_rate_limit)
    return RunError(message, retryable=retryable, retry_after=retry_after)


def describe_overflow(choice: Choice) -> str:
    setting = " raise NIGHTDESK_MODEL_CONTEXT_TOKENS," if choice.is_ollama else ""
    return f"This run does not fit the context of {choice}. Shorten its input,{setting} or choose a larger model."


def _diagnose(choice: Choice, error: Exception) -> tuple[str, bool]:
    host = urlsplit(choice.base_url).netloc.rpartition("@")[2]
    status = error.status_code if isinstance(error, errors.ModelHTTPError) else None
    match error:
        case _ if is_overflow(error):
            return describe_overflow(choice), False
        case errors.ModelAuthenticationError():
            cause = "refused the key" if choice.key else "needs a key"
            return f"{host} {cause} for {choice}. Check {choice.key_setting} and restart the server.", False
        case errors.ModelNotFoundError():
            return f"{host} does not know the model {choice}. {_not_found_fix(choice)}", False
        case errors.ModelQuotaExceededError():
            return f"The quota for {choice} is used up. Add credit to the account behind {choice.key_setting}.", False
        case errors.ContentFilterError():
            return describe_refusal(choice), False
        case errors.ModelRequestRejectedError() if TOO_MANY_TOOLS.search(str(error)):
            return f"{choice} takes fewer tools than this run offers. List those that it needs in `tools`.", False
        case errors.ModelRequestRejectedError() | errors.UserError():
            return f"{choice} rejected the request. Change the run's settings or choose another model.", False
        case errors.ModelRateLimitError():
            return f"{host} is limiting requests to {choice}. If this lasts, run less often or raise the limit.", True
        case errors.ModelConnectionError():
            return f"The connection to {host} failed. Check that it is up and that {choice.url_setting} is right.", True
        case _ if status and status < 500 and status not in (409, 425):
            return f"{host} answered HTTP {status} for {choice}. Check {choice.url_setting}.", False
        case _ if status:
            return f"{host} failed with HTTP {status} for {choice}. If this lasts, check its status or log.", True
    return f"{host} sent no usable reply ({type(error).__name__}). If this lasts, check {choice.url_setting}.", True


def describe_refusal(choice: Choice) -> str:
    return f"{choice} declined to answer. Reword the prompt or choose another model."


def _not_found_fix(choice: Choice) -> str:
    fix = f"Check the name in NIGHTDESK_MODEL or the run's model, and the address in {choice.url_setting}."
    if choice.is_ollama:
        return f"Run `ollama pull {choice.name}`. {fix}"
    if choice.provider == "openai" and "api.openai.com" not in choice.base_url:
        return f"{fix} A server without OpenAI's Responses API needs the provider {COMPATIBLE}."
    return fix


def quote_error(choice: Choice, error: Exception) -> str:
    if isinstance(error, errors.ModelHTTPError) and error.status_code == 401:
        return ""  # these often quote part of the key
    body = error.body if isinstance(error, errors.ModelAPIError) else None
    if isinstance(error, errors.UserError):
        body = body or error.message
    return format_provider_text(choice, body)


def format_provider_text(choice: Choice, body: object) -> str:
    """The message in a provider's error `body`, on one line and with no secret in it."""
    text = " ".join(storable(_extract_message(body)).split())
    for secret in filter(None, (choice.key, urlsplit(choice.base_url).password)):
        text = text.replace(secret, "[hidden]")
    return text[:QUOTE_LIMIT]


def _extract_message(body: object) -> str:
    match body:
        # OpenRouter's own message is only "Provider returned error".
        case {"metadata": {"raw": raw} as metadata} if raw:
            with suppress(TypeError, ValueError):
                raw = json.loads(raw)
            return f"{metadata.get('provider_name') or 'upstream'}: {_extract_message(raw)}"
        case {"error": inner} if inner:
            return _extract_message(inner)
        case {"message": inner} | [inner] if inner:  # Gemini wraps its error in a list
            return _extract_message(inner)
    return str(body or "")
