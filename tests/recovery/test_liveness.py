"""A slow workflow or step is never taken for a dead one."""

import pytest
from temporalio.api.enums.v1 import EventType

from tests.support import temporal
from tests.support.client import built_in, eventually, schedule
from workflows.liveness import has_ignored_signal

TASK = "WORKFLOW_TASK_SCHEDULED WORKFLOW_TASK_STARTED WORKFLOW_TASK_COMPLETED"
WOKEN = f"WORKFLOW_EXECUTION_SIGNALED {TASK}"
CHILD_REQUESTED = "START_CHILD_WORKFLOW_EXECUTION_INITIATED"
BLOCKING_COMMAND = "echo start >> log; mkfifo gate; cat gate"


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (f"{TASK} TIMER_STARTED {WOKEN}", True),
        (f"{TASK} {CHILD_REQUESTED} CHILD_WORKFLOW_EXECUTION_STARTED {WOKEN}", True),
        (f"{TASK} {WOKEN} MARKER_RECORDED", False),
        (f"{TASK} {WOKEN} MARKER_RECORDED TIMER_STARTED", False),
        (f"{TASK} {CHILD_REQUESTED} {WOKEN}", False),
        (f"{TASK} SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED {WOKEN}", False),
        (f"{TASK} WORKFLOW_EXECUTION_SIGNALED WORKFLOW_TASK_SCHEDULED", False),
        (TASK, False),
    ],
)
def test_only_a_signal_that_led_to_no_command_shows_a_stuck_workflow(events, expected):
    event_types = [EventType.Value(f"EVENT_TYPE_{name}") for name in ["WORKFLOW_EXECUTION_STARTED", *events.split()]]
    assert has_ignored_signal(event_types) is expected


def wait_for_detached_step(server, automation):
    eventually((automation.folder / "gate").exists)
    workflow_id = f"automation/{automation.id}/occurrence/1"
    eventually(lambda: "TIMER_STARTED" in temporal.event_types(server, workflow_id))
    return workflow_id


def test_a_command_outlives_its_terminated_workflow(server, me):
    automation = me.create(built_in("command", command=BLOCKING_COMMAND), schedule())
    workflow_id = wait_for_detached_step(server, automation)
    first_run_id = temporal.on_workflow(server, workflow_id, lambda handle: handle.describe()).run_id
    temporal.on_workflow(server, workflow_id, lambda handle: handle.terminate())
    eventually(lambda: temporal.on_workflow(server, workflow_id, lambda h: h.describe()).run_id != first_run_id)
    (automation.folder / "gate").write_text("end")
    row = automation.reaches(1)
    assert (row["status"], row["attempts"], row["answer"]) == ("completed", 1, "end")
    assert (automation.folder / "log").read_text() == "start\n"


def test_a_second_worker_leaves_a_leased_step_to_its_worker(new_server, server):
    own_server = new_server("--no-worker", **server.shared_temporal()).start()
    own_server.start_worker()
    automation = own_server.admin.create(built_in("command", command=BLOCKING_COMMAND), schedule())
    workflow_id = wait_for_detached_step(own_server, automation)
    own_server.start_worker()
    for _ in range(4):  # either worker may get the rebuilt workflow
        temporal.on_workflow(own_server, workflow_id, lambda handle: handle.terminate())
        eventually(lambda: temporal.status(own_server, workflow_id) == "RUNNING")
        wait_for_detached_step(own_server, automation)
    (automation.folder / "gate").write_text("end")
    assert automation.reaches(1)["answer"] == "end"
