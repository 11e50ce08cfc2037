"""Today's workflows replay the histories of every release. CONTRIBUTING.md says what to do when one does not."""

import json

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from tests.support.browser import run_apart
from tests.upgrades.releases import FOLDER
from worker import WORKFLOWS
from workflows.controller import Controller, ControllerStart
from workflows.payloads import CONVERTER

FILES = sorted([*FOLDER.glob("*/histories/*.json"), *FOLDER.with_name("unreleased").glob("histories/*.json")])


def start_of(file):
    return json.loads(file.read_text())["events"][0]["workflowExecutionStartedEventAttributes"]


def replay(file, workflows):
    replayer = Replayer(workflows=workflows, data_converter=CONVERTER, workflow_runner=UnsandboxedWorkflowRunner())
    history = WorkflowHistory.from_json(start_of(file)["workflowId"], file.read_text())
    return run_apart(replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parents[1].name}-{file.stem}")
def test_a_recorded_history_replays(file):
    assert replay(file, WORKFLOWS) is None


def test_every_workflow_has_a_recorded_history():
    recorded = {start_of(file)["workflowType"]["name"] for file in FILES}
    assert recorded == {workflow._Definition.must_from_class(one).name for one in WORKFLOWS}


@workflow.defn(name="AutomationController")
class Changed(Controller):
    @workflow.run
    async def run(self, start: ControllerStart) -> str:
        await workflow.sleep(1)
        return await super().run(start)


@workflow.defn(name="AutomationController")
class Patched(Controller):
    @workflow.run
    async def run(self, start: ControllerStart) -> str:
        if workflow.patched("sleep-first"):
            await workflow.sleep(1)
        return await super().run(start)


def test_a_new_step_fails_the_replay_unless_it_is_patched():
    asleep = FOLDER / "0.1.0/histories/controller-asleep.json"
    assert isinstance(replay(asleep, [Changed]), workflow.NondeterminismError)
    assert replay(asleep, [Patched]) is None
