"""Deciding how many tokens a model call may use, so that calls made at once share what is left of a budget."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import OperationalError

from nightdesk.desk import Desk
from nightdesk.models.usage import MAX_OUTPUT_TOKENS, UsageMeter
from nightdesk.runs import budget
from nightdesk.runs.queueing import exclude_queue_time
from nightdesk.runs.step_job import StepJob
from nightdesk.runs.tables import Step


@dataclass
class UserCalls:
    """One user's budgeted calls in this process. An automation needs no such record, as its calls never overlap."""

    admission: asyncio.Lock = field(default_factory=asyncio.Lock)
    call_ended: asyncio.Event = field(default_factory=asyncio.Event)
    active_count: int = 0


_user_calls: defaultdict[str, UserCalls] = defaultdict(UserCalls)


@asynccontextmanager
async def allocate_tokens(desk: Desk, job: StepJob, meter: UsageMeter) -> AsyncIterator[int | None]:
    """Yields the tokens that the call may use, or None if it has no budget.

    The call waits while the user's active calls could use up the rest of the user's budget.
    """
    remaining = await asyncio.to_thread(_read_remaining_tokens, desk, job)
    if remaining.user is None:
        yield remaining.automation
        return
    calls = _user_calls[job.run.user_id]
    async with exclude_queue_time(desk, job.run), calls.admission:
        while True:
            calls.call_ended.clear()
            active_count = calls.active_count
            remaining = await asyncio.to_thread(_read_remaining_tokens, desk, job)
            required_tokens = (active_count + 1) * MAX_OUTPUT_TOKENS + job.step.reserved
            if not active_count or remaining.user is None or remaining.user >= required_tokens:
                break
            await calls.call_ended.wait()
        calls.active_count += 1
    try:
        yield min((tokens for tokens in remaining if tokens is not None), default=None)
        # The next call reads the spending before this step's result is stored.
        if meter.total_tokens:
            with suppress(OperationalError):  # storing the result charges it too, and is retried
                await asyncio.to_thread(_charge_tokens, desk, job, meter.total_tokens)
    finally:
        calls.active_count -= 1
        calls.call_ended.set()


def _read_remaining_tokens(desk: Desk, job: StepJob) -> budget.RemainingTokens:
    with desk.db.read() as session:
        return budget.get_remaining_tokens(session, job.run, job.step)


def _charge_tokens(desk: Desk, job: StepJob, tokens: int) -> None:
    with desk.db.write() as session:
        step = session.get(Step, (job.step.run_id, job.step.number))
        if step is not None and step.status != "done":
            budget.settle(session, job.run, step, tokens)
