"""An operator's own workflow. No worker serves it here: the tests ask its questions for it."""

import asyncio
import shutil
from datetime import timedelta

from temporalio.client import Client

from nightdesk.runs.outside import ASK_WORKFLOW, report_task_wait
from nightdesk.settings import load_settings
from tests.support import flows, temporal
from tests.support.broker import desk_of
from tests.support.browser import run_apart
from tests.support.client import PATIENCE, eventually, new_id
from workflows.dispatch import Dispatcher


def begun(server, me):
    """An automation whose workflow has been started, and its run's id."""
    automation = me.create(flows.UNSERVED)
    run_id = automation.run("running")["run_id"]
    for parent in (controller := f"automation/{automation.id}", f"{controller}/occurrence/1"):
        eventually(lambda parent=parent: "CHILD_WORKFLOW_EXECUTION_STARTED" in temporal.event_types(server, parent))
    return automation, run_id


def ask(server, me):
    """The id of the asking workflow, and its wait."""
    (automation, run_id), asker = begun(server, me), new_id()

    async def start():
        client = await Client.connect(server.temporal_address)
        await client.start_workflow(ASK_WORKFLOW, {"run_id": run_id, "prompt": "Go?"}, id=asker, task_queue="nightdesk")

    run_apart(start())
    return asker, automation.reaches(1, "waiting")["waits"][0]


def answer_of(server, asker):
    return temporal.on_workflow(server, asker, lambda handle: asyncio.wait_for(handle.result(), PATIENCE))["response"]


def test_a_question_outlives_its_workflow(server, me):
    asker, wait = ask(server, me)
    temporal.on_workflow(server, f"run/{wait['run_id']}", lambda handle: handle.terminate())
    eventually(lambda: temporal.is_running(server, f"run/{wait['run_id']}"))
    me.answer(wait, response="yes")
    assert answer_of(server, asker) == "yes"


def test_an_answer_and_a_stop_outlive_a_rollback_of_temporals_store(new_server, tmp_path):
    server = new_server().start()
    me, store = server.admin, server.data_dir / "temporal"
    (asker, wait), (stopped, run_id) = ask(server, me), begun(server, me)

    def both_arrive():
        eventually(lambda: "CANCEL_REQUESTED" in str(temporal.event_types(server, f"run/{run_id}/workflow")))
        return answer_of(server, asker) == "yes"

    server.process.stop()
    shutil.copytree(store, tmp_path / "earlier")
    server.start()
    me.answer(wait, response="yes"), stopped.command("stop_current")
    assert both_arrive()
    server.process.stop()
    shutil.rmtree(store)
    shutil.copytree(tmp_path / "earlier", store)
    server.start()
    assert both_arrive()


def test_a_workflow_that_no_worker_polls_raises_one_alert(server, me):
    automation, run_id = begun(server, me)

    async def get_task_wait():
        dispatcher = Dispatcher(await Client.connect(server.temporal_address), load_settings())
        return await dispatcher.get_task_wait(f"run/{run_id}/workflow")

    assert eventually(lambda: run_apart(get_task_wait())) > timedelta()
    with desk_of(server) as desk:
        for minutes in (1, 6, 7):
            report_task_wait(desk, run_id, timedelta(minutes=minutes))
        [item] = automation.summary()["attention"]["items"]
        assert "No worker has polled the Temporal task queue 'tidy' for 6 minutes" in item["body"]
        report_task_wait(desk, run_id, timedelta())
    [item] = automation.summary()["attention"]["items"]
    assert item["resolution"] == "A worker polls its task queue again."
