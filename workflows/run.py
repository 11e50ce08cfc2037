"""One run, or one occurrence with all its attempts: ask what comes next, and do it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    FailureError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from workflows.options import BOOKKEEPING, PERSIST, WAKE

with workflow.unsafe.imports_passed_through():
    from activities.work import Activities
    from nightdesk.runs.plan import Next, OutsideResult, run_workflow_id

# The step's own time limit is kept by the activity. This one only has to lie beyond it.
LONGEST_STEP = timedelta(days=7)
# How soon a step moves to another worker when its own has died.
HEARTBEAT_TIMEOUT = timedelta(seconds=8)
# Ends the id of an operator's own workflow.
OUTSIDE_SUFFIX = "/workflow"
# The action that `cancel_run` returns for a run that continues.
CANCEL_REFUSED = "advance"


@dataclass
class RunStart:
    run_id: str
    turns_per_history: int


def _json_in(result: RawValue | None) -> str:
    is_json = result is not None and result.payload.metadata.get("encoding", b"").startswith(b"json/")
    return result.payload.data.decode(errors="replace") if result and is_json else ""


@workflow.defn(name="Run")
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False
        self._outside: workflow.ChildWorkflowHandle[Any, Any] | None = None
        self._outside_for = ""

    @workflow.run
    async def run(self, start: RunStart) -> Next:
        try:
            last = await self._drive(start)
        except (asyncio.CancelledError, ActivityError) as error:
            if is_cancelled_exception(error):
                last = await self._request_cancel(start.run_id)
                if last.action == CANCEL_REFUSED:
                    # Temporal delivers one cancel request to each execution, so an authorized one needs a new one.
                    workflow.continue_as_new(start)
                await self._wake_supervisor(last)
            raise
        await self._wake_supervisor(last)
        if last.action in ("retry", "failed"):
            # The cause may quote a prompt or a result, so it stays in SQL.
            message = f"Run {last.run_id} failed. Its ledger has the cause."
            raise ApplicationError(message, type="RunFailed", non_retryable=last.action == "failed")
        return last

    async def _drive(self, start: RunStart) -> Next:
        step = await self._advance(start.run_id)
        turns = 0
        while step.action in ("advance", "perform", "wait", "child", "outside"):
            full = turns >= start.turns_per_history or workflow.info().is_continue_as_new_suggested()
            if full and self._outside is None:  # only this Temporal run can hear how the operator's workflow ends
                workflow.continue_as_new(RunStart(step.run_id, start.turns_per_history))
            turns += 1
            if step.action == "perform":
                step = await self._perform(step)
                continue
            if step.action == "outside":
                step = await self._await_outside(step.run_id)
                continue
            if step.action == "child":
                await self._start_below(step, start.turns_per_history)
            if step.action in ("wait", "child"):
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=step.seconds, timeout_summary=step.label)
            step = await self._advance(step.run_id)
        return step

    async def _advance(self, run_id: str) -> Next:
        self._woken = False
        return await workflow.execute_local_activity_method(Activities.advance_run, run_id, **BOOKKEEPING)

    async def _perform(self, step: Next) -> Next:
        self._woken = False
        activity = workflow.start_activity_method(
            Activities.perform_step,
            step.run_id,
            start_to_close_timeout=LONGEST_STEP,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=PERSIST,
            summary=step.label,
        )
        try:
            await workflow.wait_condition(activity.done)
        except asyncio.CancelledError:
            # Since 0.2.0, so that an unauthorized cancel does not interrupt the step.
            checks_authority = workflow.patched("authorize-cancel")
            if checks_authority and (await self._request_cancel(step.run_id)).action == CANCEL_REFUSED:
                await activity
                raise
            activity.cancel()
        return await activity

    async def _request_cancel(self, run_id: str) -> Next:
        return await workflow.execute_local_activity_method(Activities.cancel_run, run_id, **BOOKKEEPING)

    async def _start_below(self, step: Next, turns_per_history: int) -> None:
        """The child stores its result in this run's step, and sends a wake signal."""
        with suppress(WorkflowAlreadyStartedError):
            child = await workflow.start_child_workflow(
                RunWorkflow.run,
                RunStart(step.child_run_id, turns_per_history),
                id=run_workflow_id(step.child_run_id),
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
                static_summary=step.label,
            )
            child.add_done_callback(lambda ended: ended.cancelled() or ended.exception())

    async def _await_outside(self, run_id: str) -> Next:
        """The operator's workflow is asked to cancel if this one ends first."""
        if self._outside is None or self._outside_for != run_id:  # a retry is another run
            self._outside, self._outside_for = None, run_id
            call = await workflow.execute_local_activity_method(Activities.claim_outside, run_id, **BOOKKEEPING)
            if call is None:
                return await self._settle(OutsideResult(run_id))
            self._outside = await workflow.start_child_workflow(
                call.workflow_type,
                call.argument,
                id=run_workflow_id(run_id) + OUTSIDE_SUFFIX,
                task_queue=call.task_queue,
                result_type=RawValue,
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            )
        outside = self._outside
        await workflow.wait_condition(lambda: self._woken or outside.done())
        if not outside.done():
            return await self._advance(run_id)
        self._outside = None
        try:
            result = OutsideResult(run_id, _json_in(outside.result()))
        except FailureError as error:
            causes = [error.cause or error]
            while causes[-1].__cause__:
                causes.append(causes[-1].__cause__)
            final = any(isinstance(cause, ApplicationError) and cause.non_retryable for cause in causes)
            result = OutsideResult(run_id, error=str(causes[-1]), retryable=not final)
        return await self._settle(result)

    async def _settle(self, result: OutsideResult) -> Next:
        return await workflow.execute_local_activity_method(Activities.settle_outside, result, **BOOKKEEPING)

    async def _wake_supervisor(self, last: Next) -> None:
        """A parent that still holds this child's handle hears of its end from Temporal."""
        parent = workflow.info().parent
        if last.supervisor and (parent is None or parent.run_id != last.supervisor_run):
            with suppress(FailureError):  # it is gone, and the reconciler starts it again
                await workflow.get_external_workflow_handle(last.supervisor).signal(WAKE)

    @workflow.signal(name=WAKE)
    def wake(self, *_arguments: Any) -> None:
        self._woken = True
