"""The activities. Bookkeeping runs as local activities; an ordinary one hands each step to the `StepExecutor`."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.pacing import Pacer
from activities.step_executor import StepExecutor
from nightdesk.automations.plan import Plan, TurnInput
from nightdesk.automations.turn import take_turn
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.runs import engine, outside
from nightdesk.runs.plan import Next, OutsideCall, OutsideResult, PersonQuestion

HEARTBEAT_SECONDS = 2
FLOW_THREADS = 12


class Activities:
    def __init__(self, desk: Desk, step_executor: StepExecutor) -> None:
        self._desk, self.step_executor = desk, step_executor
        self.pacer = Pacer()
        self.turn_count = 0
        # Code nodes can hold a thread for seconds. Requests and controllers' turns must not queue behind them.
        self._flow_threads = ThreadPoolExecutor(FLOW_THREADS, "flow")

    async def _advance(self, run_id: str, *, after_step: bool = False) -> Next:
        work = partial(engine.advance, self._desk, run_id, after_step=after_step)
        return await asyncio.get_running_loop().run_in_executor(self._flow_threads, work)

    @activity.defn
    async def take_turn(self, turn: TurnInput) -> Plan:
        self.turn_count += 1
        take = partial(self._desk.db.briefly, partial(take_turn, self._desk, turn))
        return await (self.pacer.pace(turn.lane, take) if turn.lane else take())

    @activity.defn
    async def advance_run(self, run_id: str) -> Next:
        self.pacer.begun(run_id)
        return await self._advance(run_id)

    @activity.defn
    async def cancel_run(self, run_id: str) -> Next:
        return await asyncio.to_thread(engine.cancel, self._desk, run_id)

    @activity.defn
    async def perform_step(self, run_id: str) -> Next:
        heartbeats = asyncio.create_task(heartbeat())
        try:
            await self.step_executor.execute_step(run_id, str(activity.info().workflow_id))
            return await self._advance(run_id, after_step=True)
        finally:
            heartbeats.cancel()

    @activity.defn
    async def claim_outside(self, run_id: str) -> OutsideCall | None:
        return await asyncio.to_thread(outside.claim, self._desk, run_id, str(activity.info().workflow_run_id))

    @activity.defn
    async def settle_outside(self, result: OutsideResult) -> Next:
        await asyncio.to_thread(outside.settle, self._desk, result)
        return await self._advance(result.run_id, after_step=True)

    @activity.defn
    async def open_question(self, question: PersonQuestion) -> tuple[str, int]:
        """The question's run, and the turns that its workflow's history holds."""
        with _final():
            asker = str(activity.info().workflow_run_id)
            run_id = await asyncio.to_thread(outside.open_question, self._desk, question, asker)
        return run_id, self._desk.settings.turns_per_history

    @activity.defn
    async def read_answer(self, run_id: str) -> str | None:
        with _final():
            return await asyncio.to_thread(outside.answer_to, self._desk, run_id)


@contextmanager
def _final() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        expected = ApplicationErrorCategory.BENIGN  # keeps a traceback out of the log
        raise ApplicationError(refusal.message, type=refusal.code, non_retryable=True, category=expected) from None


async def heartbeat() -> None:
    with suppress(asyncio.CancelledError):
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            activity.heartbeat()
