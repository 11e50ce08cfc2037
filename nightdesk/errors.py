"""The errors that Nightdesk raises on purpose. Each message is written for the person who has to act on it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from pydantic import BaseModel, ValidationError

STATUS_OF = {
    "bad_request": 400,
    "policy_refused": 400,
    "invalid_client_metadata": 400,
    "invalid_grant": 400,
    "invalid_redirect_uri": 400,
    "invalid_target": 400,
    "unsupported_grant_type": 400,
    "unsupported_response_type": 400,
    "invalid_client": 401,
    "unauthorized": 401,
    "forbidden": 403,
    "insufficient_scope": 403,
    "policy_denied": 403,
    "origin_rejected": 403,
    "subject_mismatch": 403,
    "argument_mismatch": 403,
    "approval_denied": 403,
    "approval_timeout": 403,
    "not_found": 404,
    "ticket_unknown": 404,
    "ticket_expired": 404,
    "automation_not_found": 404,
    "occurrence_not_found": 404,
    "revision_conflict": 409,
    "automation_busy": 409,
    "invalid_state": 409,
    "identity_conflict": 409,
    "session_attribution_failed": 409,
    "too_large": 413,
    "invalid_request": 422,
    "invalid_definition": 422,
    "unsupported_feature": 422,
    "unknown_trigger_source": 422,
    "rate_limited": 429,
    "too_many_tickets": 429,
    "internal_error": 500,
    "unavailable": 503,
}


class NightdeskError(Exception):
    """The root of the family."""


class StartupError(NightdeskError):
    """A process cannot start. The message is one line that says what to do."""


class Refusal(NightdeskError):
    """A request that is not carried out. `code` is a key of STATUS_OF, and `field` names the input at fault."""

    def __init__(self, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.field = field
        self.command_id: str | None = None

    def detail(self) -> dict[str, str]:
        found = {"reason_code": self.code, "message": self.message, "field": self.field, "command_id": self.command_id}
        return {key: value for key, value in found.items() if value is not None}


class Declined(Refusal):
    """The passkey broker's verdict. What led to it, such as its audit row, is kept. `facts` go into the answer."""

    def __init__(self, code: str, message: str, **facts: Any) -> None:
        super().__init__(code, message)
        self.facts = facts


class TryLater(Refusal):
    """The same request may succeed after this many seconds."""

    def __init__(self, message: str, seconds: int) -> None:
        super().__init__("rate_limited", message)
        self.seconds = seconds


class RunError(NightdeskError):
    """A run cannot go on. `retryable` is false when another attempt would meet the same error."""

    def __init__(self, message: str, *, retryable: bool = True, retry_after: timedelta = timedelta()) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after


class ToolError(NightdeskError):
    """One tool call failed. The flow or agent is told, and goes on."""


class PermanentToolError(ToolError):
    """The same call would fail again, so a node that fails because of it is not retried."""


class OutcomeUnknownError(ToolError):
    """A tool with side effects did not finish, so any part of its effect may have happened. No retry repeats it.

    `interrupted` is true when the server stopped during the call, and false for a timeout or a lost connection.
    """

    def __init__(self, message: str, *, interrupted: bool = False) -> None:
        super().__init__(message)
        self.interrupted = interrupted


class AddressError(NightdeskError):
    """An address is refused, or its host was not found. Only the latter is `retryable`."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class BrowserError(NightdeskError):
    """A browser cannot start, or cannot do what it was asked. `code` is a stable token for agents."""

    def __init__(self, message: str, code: str = "browser_failed") -> None:
        super().__init__(message)
        self.code = code


class MailError(NightdeskError):
    """A mailbox could not be read, or a message sent. When it is `permanent`, another attempt must not be made."""

    def __init__(self, message: str, *, permanent: bool = False, retry_after: timedelta = timedelta()) -> None:
        super().__init__(message)
        self.permanent = permanent
        self.retry_after = retry_after


def dotted(prefix: str, location: Sequence[int | str]) -> str:
    """`("channels", 0)` under `notify` reads `notify.channels[0]`."""
    path = prefix + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    return path.removeprefix(".")


def explain(field: str, error: Any) -> str:
    """One of pydantic's error records as a sentence."""
    match error["type"]:
        case "missing":
            return f"{field or 'The body'} is required."
        case "extra_forbidden":
            return f"{field} is not a known field."
        case "model_type" | "dict_type" | "model_attributes_type":
            return f"{field or 'The body'} must be a JSON object."
    return f"{field}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."


def parse[Model: BaseModel](model: type[Model], value: object, field: str, code: str = "invalid_definition") -> Model:
    """Validate `value`, which was sent as `field`, and refuse its first mistake by its dotted name."""
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        at = dotted(field, error["loc"])
        raise Refusal(code, explain(at, error), at) from None
