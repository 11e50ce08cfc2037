"""One model call of a run: queueing for the provider, retrying transient failures, and re-asking for a valid reply."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field, replace

from nightdesk.errors import RunError
from nightdesk.models import untrusted
from nightdesk.models.choice import choose
from nightdesk.models.client import ask
from nightdesk.models.errors import InvalidReplyError, ProviderBusyError
from nightdesk.models.limiter import MAX_PAUSE_SECONDS, ProviderLimiter, Slot
from nightdesk.models.messages import Message, Question, Reply
from nightdesk.models.usage import UsageMeter
from nightdesk.settings import Settings

RETRY_DELAYS = (0.5, 2.0)
EXCERPT_LENGTH = 1000
# Shorter waits in a provider's queue accumulate, because each exclusion may cost a database write.
MIN_EXCLUDED_SECONDS = 0.2

_limiters: dict[str, ProviderLimiter] = {}


@dataclass
class ModelCall:
    settings: Settings
    meter: UsageMeter = field(default_factory=UsageMeter)
    # Entered for each request. Its value receives the reply's text while it is generated.
    stream_text: Callable[[], AbstractAsyncContextManager[Callable[[str], None] | None]] = nullcontext
    # Entered while the call waits for the provider.
    exclude_queue_time: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    # Called with the seconds that a request turns out to have waited in the provider's own queue.
    exclude_elapsed_queue_time: Callable[[float], None] = lambda _seconds: None
    _request_seconds: float = field(default=0, init=False)

    async def execute(self, question: Question) -> Reply:
        """The model's reply, or a RunError. Retrying a transient failure here keeps the run's earlier steps."""
        base_url = choose(self.settings, question.provider, question.model).base_url
        limiter = _limiters.setdefault(base_url, ProviderLimiter(self.settings.model_concurrency))
        retry_delays, has_asked_again = iter(RETRY_DELAYS), False
        while True:
            try:
                return await self._request_when_admitted(limiter, question)
            except InvalidReplyError as error:
                if has_asked_again:
                    raise
                question, has_asked_again = _append_correction(question, error), True
            except RunError as error:
                delay, retry_after = next(retry_delays, None), error.retry_after.total_seconds()
                was_slow = self._request_seconds > self.settings.step_timeout / 4
                if not error.retryable or delay is None or was_slow or retry_after > MAX_PAUSE_SECONDS:
                    raise
                async with self.exclude_queue_time() if isinstance(error, ProviderBusyError) else nullcontext():
                    await asyncio.sleep(max(delay, retry_after))

    async def _request_when_admitted(self, limiter: ProviderLimiter, question: Question) -> Reply:
        is_retry = False
        while True:
            slot = Slot(self.meter)
            try:
                async with self.exclude_queue_time():
                    await limiter.acquire(slot, is_retry=is_retry)
                reply = await self._request(slot, question)
            except ProviderBusyError as error:
                if not (is_retry := limiter.record_rejection(slot, error)):
                    raise
            except InvalidReplyError:
                limiter.record_reply(slot)
                raise
            else:
                limiter.record_reply(slot)
                return reply
            finally:
                limiter.release(slot)

    async def _request(self, slot: Slot, question: Question) -> Reply:
        """A provider that queues requests starts on this one when an earlier one ends, so the timeout restarts then."""
        timeout, started_at = asyncio.timeout(self.settings.step_timeout), time.monotonic()

        def restart_timeout() -> None:
            nonlocal started_at
            queued_seconds, deadline = time.monotonic() - started_at, timeout.when()
            if queued_seconds >= MIN_EXCLUDED_SECONDS and deadline is not None and not timeout.expired():
                started_at += queued_seconds
                timeout.reschedule(deadline + queued_seconds)
                self.exclude_elapsed_queue_time(queued_seconds)

        async with self.stream_text() as on_text:
            slot.on_queue_progress = restart_timeout
            try:
                return await ask(self.settings, question, on_text, meter=self.meter, timeout=timeout)
            finally:
                slot.on_queue_progress = lambda: None
                self._request_seconds = time.monotonic() - started_at


def _append_correction(question: Question, error: InvalidReplyError) -> Question:
    if error.correction is None:
        return question
    task = untrusted.apart(question.messages[0]["content"])[0]
    messages: list[Message] = [
        # Some providers reject an empty assistant message, and others a user message directly after a tool result.
        {"role": "assistant", "content": error.reply_text.strip()[:EXCERPT_LENGTH] or "(empty)"},
        {"role": "user", "content": f"{error.correction}\n\nThe task begins:\n{task[:EXCERPT_LENGTH]}"},
    ]
    return replace(question, messages=[*question.messages, *messages])
