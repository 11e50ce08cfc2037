"""Ask a model a question.

All calls run on one event loop in a thread of its own. The providers' libraries take seconds to import, import more
during their first request, and walk the whole transcript on every one; none of that may stall the caller's loop.
"""

import asyncio
from collections.abc import Callable
from functools import cache
from threading import Thread

from nightdesk.errors import RunError
from nightdesk.models.choice import Choice, choose
from nightdesk.models.messages import Question, Reply
from nightdesk.models.usage import UsageMeter, estimate_input_tokens
from nightdesk.settings import Settings


async def ask(
    settings: Settings,
    question: Question,
    on_text: Callable[[str], None] | None = None,
    *,
    meter: UsageMeter | None = None,
    timeout: asyncio.Timeout | None = None,
) -> Reply:
    """The model's reply, or a RunError. `on_text` is called on the caller's loop with each piece of text.

    `meter` receives the billed tokens, also on failure. `timeout` defaults to `settings.step_timeout`.
    """
    meter = meter or UsageMeter()
    choice = choose(settings, question.provider, question.model)
    caller = asyncio.get_running_loop()

    def deliver(text: str) -> None:
        if on_text and not reply.cancelled():
            on_text(text)

    def relay(text: str) -> None:
        caller.call_soon_threadsafe(deliver, text)

    exchanging = _exchange(choice, question, settings.model_context_tokens, meter, relay if on_text else None)
    reply = asyncio.run_coroutine_threadsafe(exchanging, _model_loop())
    try:
        async with timeout or asyncio.timeout(settings.step_timeout):
            return await asyncio.wrap_future(reply)
    except TimeoutError:
        meter.estimated_tokens += estimate_input_tokens(question)
        raise RunError(
            f"{choice} did not answer within {settings.step_timeout:g} seconds. "
            "Raise NIGHTDESK_STEP_TIMEOUT or choose a faster model."
        ) from None


@cache
def _model_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="models", daemon=True).start()
    return loop


async def _exchange(
    choice: Choice, question: Question, max_context: int, meter: UsageMeter, on_text: Callable[[str], None] | None
) -> Reply:
    from nightdesk.models.exchange import exchange

    return await exchange(choice, question, max_context, meter, on_text)
