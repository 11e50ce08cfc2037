"""The small workflows. Each takes a step, and sleeps until the time that the step names or until it is woken."""

from contextlib import suppress
from typing import Any, ClassVar

from temporalio import workflow

from workflows.options import PERSIST, WAKE
from workflows.run import HEARTBEAT_TIMEOUT, LONGEST_STEP

with workflow.unsafe.imports_passed_through():
    from activities.errands import ErrandActivities
    from nightdesk.db import errands

STEPS_PER_HISTORY = 100


class Errand:
    kind: ClassVar[str]

    def __init__(self) -> None:
        self._woken = False

    async def run(self, subject: str) -> None:
        for _ in range(STEPS_PER_HISTORY):
            self._woken = False
            seconds = await workflow.execute_activity_method(
                ErrandActivities.take_step,
                args=[self.kind, subject],
                start_to_close_timeout=LONGEST_STEP,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=PERSIST,
                summary=self.kind,
            )
            if seconds is None and not self._woken:
                return
            if seconds:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        workflow.continue_as_new(subject)

    @workflow.signal(name=WAKE)
    def wake(self, *_arguments: Any) -> None:
        self._woken = True


@workflow.defn
class Approval(Errand):
    """Tells the owner of a signature that waits for them, and closes the question at its deadline."""

    kind = errands.APPROVAL

    @workflow.run
    async def run(self, subject: str) -> None:
        await super().run(subject)


@workflow.defn
class KeyExpiry(Errand):
    """Warns seven days and one day before a key expires."""

    kind = errands.KEY

    @workflow.run
    async def run(self, subject: str) -> None:
        await super().run(subject)


@workflow.defn
class Delivery(Errand):
    """Brings one event to one channel, with retries."""

    kind = errands.DELIVERY

    @workflow.run
    async def run(self, subject: str) -> None:
        await super().run(subject)


@workflow.defn
class Mailbox(Errand):
    """Polls one user's mailbox, for as long as they have an active mail automation."""

    kind = errands.MAILBOX

    @workflow.run
    async def run(self, subject: str) -> None:
        await super().run(subject)


@workflow.defn(name="Watchdog")
class Watchdog(Errand):
    """Pings the operator's outside monitor at an interval."""

    kind = errands.WATCHDOG

    @workflow.run
    async def run(self, subject: str) -> None:
        await super().run(subject)


ERRANDS: dict[str, type[Errand]] = {
    errand.kind: errand for errand in (Approval, KeyExpiry, Delivery, Mailbox, Watchdog)
}
