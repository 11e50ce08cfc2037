import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import workflow
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from nightdesk.runs.plan import occurrence_workflow_id
from nightdesk.settings import load_settings
from tests.support import flows, temporal
from tests.support.browser import run_apart
from tests.support.client import at, eventually, in_seconds, new_id, retries, schedule
from workflows.dispatch import Dispatcher


@workflow.defn(name="AutomationController")
class AnotherController:
    @workflow.run
    async def run(self, start: dict) -> None:
        for _ in range(3):
            await asyncio.sleep(0.01)
        await workflow.wait_condition(lambda: False)


@workflow.defn
class Deaf:
    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)


def test_a_controller_whose_history_does_not_replay_is_rebuilt(new_server, server):
    queue = new_id()
    own = new_server("--no-worker", temporal_address=server.temporal_address, temporal_task_queue=queue).start()
    automation = own.admin.create()

    async def run_other_code():
        client = await Client.connect(server.temporal_address)
        options = {"workflows": [AnotherController], "workflow_runner": UnsandboxedWorkflowRunner()}
        async with Worker(client, task_queue=queue, max_cached_workflows=0, **options):
            events = client.get_workflow_handle(f"automation/{automation.id}").fetch_history_events(wait_new_event=True)
            async for event in events:
                if event.HasField("timer_fired_event_attributes"):
                    return

    run_apart(run_other_code())
    own.start_worker()
    assert automation.run()["status"] == "completed"


def test_a_workflow_whose_worker_takes_its_tasks_and_never_answers_is_ended_on_the_third(server):
    """Each wake signal sets Temporal's own count of attempts back to one."""
    name = new_id()

    async def tasks_until_it_is_ended():
        client = await Client.connect(server.temporal_address)
        dispatcher = Dispatcher(client, load_settings())
        await client.start_workflow("Run", id=name, task_queue=name, task_timeout=timedelta(seconds=1))
        poll = PollWorkflowTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name=name))
        for tasks in range(1, 15):
            assert (await client.workflow_service.poll_workflow_task_queue(poll)).task_token
            await dispatcher.wake(name)
            if await dispatcher.terminate_if_stuck(name):
                return tasks
        return 0

    assert run_apart(tasks_until_it_is_ended()) >= 3
    assert temporal.status(server, name) == "TERMINATED"


def test_an_occurrence_whose_workflow_goes_deaf_between_two_attempts_is_rebuilt(server, me):
    automation = me.create(me.publish(flows.FAILS), policy=retries(2, "6s"))

    async def replace_its_workflow():
        client, queue = await Client.connect(server.temporal_address), new_id()
        async with Worker(client, task_queue=queue, workflows=[Deaf], workflow_runner=UnsandboxedWorkflowRunner()):
            await asyncio.to_thread(automation.run, "backoff", "failed")
            await client.start_workflow(
                Deaf.run,
                id=occurrence_workflow_id(automation.id, 1),
                task_queue=queue,
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
            )
            return await asyncio.to_thread(automation.reaches, 1)

    row = run_apart(replace_its_workflow())
    assert (row["status"], row["attempts"]) == ("failed", 2)


def test_commands_and_ticks_that_race_with_ends_and_new_histories_all_count(new_server, server):
    """With the settings of a real server, but for the length of a history."""
    outside = server.shared_temporal()
    own = new_server(turns_per_history=4, **outside).start()
    by_hand = own.admin.create(trigger=schedule(every="1h", start_at=in_seconds(3600)))
    ticking = own.admin.create(trigger=schedule(every="1s", count=4))
    with ThreadPoolExecutor(1) as thread:
        renamed = thread.submit(lambda: [by_hand.revise(title=f"Name {number}") for number in range(15)])
        assert [by_hand.run()["status"] for _ in range(15)] == ["completed"] * 15
        renamed.result()
    assert (by_hand.summary()["title"], len(by_hand.rows())) == ("Name 14", 15)
    due = by_hand.summary()["next_fire_at"]
    eventually(lambda: by_hand.controller()["next_wake"] == due)
    assert len(temporal.event_types(own, f"automation/{by_hand.id}")) < 60
    ticking.becomes("completed")
    assert len({at(row["fired_at"]) for row in ticking.rows()}) == len(ticking.rows()) == 4
