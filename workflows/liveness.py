"""Telling a workflow that is stuck from one that is slow. Only its own history can show that it is stuck."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio.api.enums.v1 import EventType, PendingWorkflowTaskState
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse
from temporalio.client import WorkflowHandle

from workflows.run import OUTSIDE_SUFFIX

# A workflow task that has reached this attempt is failing, not waiting.
FAILING_ATTEMPT = 3
# How far from now the end of a retry's backoff may lie, when SQL says that the retry is due.
MAX_BACKOFF_SKEW = timedelta(seconds=30)
_TASK_EVENTS = {
    EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,
}
_REQUEST_EVENTS = {
    EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED,
    EventType.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED,
    EventType.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED,
}
_RESPONSE_EVENTS = {
    EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED,
    EventType.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED,
    EventType.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED,
    EventType.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED,
    EventType.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED,
}


async def is_stuck(handle: WorkflowHandle[Any, Any], description: DescribeWorkflowExecutionResponse) -> bool:
    """Whether the running workflow fails its tasks, or has ignored its last wake signal."""
    has_operator_child = any(child.workflow_id.endswith(OUTSIDE_SUFFIX) for child in description.pending_children)
    if description.pending_activities or has_operator_child:
        return False
    task = description.pending_workflow_task
    if task.attempt >= FAILING_ATTEMPT:
        return True
    if task.attempt and task.state != PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED:
        return False
    event_types = [event.event_type async for event in handle.fetch_history_events()]
    if task.attempt:
        return count_task_attempts(event_types) >= FAILING_ATTEMPT
    if EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED not in event_types:  # in a retry's backoff, which no signal ends
        backoff_end = description.workflow_execution_info.execution_time.ToDatetime(UTC)
        return abs(backoff_end - datetime.now(UTC)) > MAX_BACKOFF_SKEW
    return has_ignored_signal(event_types)


def count_task_attempts(event_types: Sequence[int]) -> int:
    """Temporal counts from one again after any signal, so waking a workflow hides that its tasks time out."""
    last_events = _get_events_after(event_types, EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
    return last_events.count(EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED)


def has_ignored_signal(event_types: Sequence[int]) -> bool:
    """Each of our workflows answers a signal with an activity, unless it awaits Temporal's response to a request."""
    if sum((event_type in _REQUEST_EVENTS) - (event_type in _RESPONSE_EVENTS) for event_type in event_types) > 0:
        return False
    last_events = _get_events_after(event_types, EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED)
    return last_events[-1:] == [EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED] and _TASK_EVENTS.issuperset(last_events)


def _get_events_after(event_types: Sequence[int], marker: int) -> list[int]:
    """The events after the last `marker`, or all of them if there is none."""
    start = max((index + 1 for index, event_type in enumerate(event_types) if event_type == marker), default=0)
    return list(event_types[start:])
