"""The model failures that a caller handles differently from other RunErrors."""

from datetime import timedelta

from nightdesk.errors import RunError


class ContextOverflowError(RunError):
    """The request, or the request and its reply together, exceeded the model's context."""

    def __init__(self, message: str, *, is_mostly_input: bool = True) -> None:
        super().__init__(message, retryable=False)
        self.is_mostly_input = is_mostly_input


class InvalidReplyError(RunError):
    """The reply is unusable. `correction` tells the model why, if the model was the cause."""

    def __init__(self, message: str, *, reply_text: str = "", correction: str | None = None) -> None:
        super().__init__(message)
        self.reply_text = reply_text
        self.correction = correction


class ProviderBusyError(RunError):
    """The provider rejected the request for lack of capacity. `is_rate_limit` is true for HTTP 429."""

    def __init__(self, message: str, *, retry_after: timedelta, is_rate_limit: bool) -> None:
        super().__init__(message, retry_after=retry_after)
        self.is_rate_limit = is_rate_limit
