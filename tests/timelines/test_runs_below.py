"""Subflows, and the operator's own Temporal workflow."""

import subprocess
import sys

import pytest

from tests.support import flows, temporal
from tests.support.bundles import bundle
from tests.support.client import Client, eventually, new_id, refusal, retries
from tests.support.flows import flow, node
from tests.support.server import ADMIN_TOKEN, EXAMPLE


def calling(me, child, *wires, **defaults):
    below = node("below", "subflow", defaults, subflowId=me.post("/visualflows", child)["id"])
    return flow(below, "start > below > end", *(wires or ["below.response > end.response"]))


def test_a_wait_two_levels_down_is_the_occurrences(me):
    automation = me.create(me.publish(calling(me, calling(me, flows.ASKS))))
    row = automation.run("waiting")
    [wait] = row["waits"]
    asking = me.get(f"/runs/{wait['run_id']}")
    assert (asking["role"], asking["occurrence_index"], "workspace_root" in asking) == ("descendant", 1, False)
    assert len(me.get(f"/runs/{row['run_id']}/history_bundle")["ledgers"]) == 3
    me.answer(wait, response="deep")
    assert automation.reaches(1)["answer"] == "deep"


def test_a_flow_that_calls_itself_is_stopped(me):
    ref, below = f"{new_id()}@1", node("below", "subflow", subflowId="main")
    packed = bundle(ref, flow(below, "start > below > end"))
    assert Client(me.url, ADMIN_TOKEN).http.post("/bundles/upload", files={"file": ("self.flow", packed)}).is_success
    row = me.create({"bundle_ref": ref, "flow_id": "main"}, policy=retries(1)).run()
    assert "nested more than 16 deep" in row["failure"]["message"]


def shown_wait(me, run_id):
    records = eventually(lambda: [r for r in me.get(f"/runs/{run_id}/ledger")["items"] if r["status"] == "waiting"])
    return records[-1]["result"]["wait"]


def test_the_ledgers_alone_lead_a_client_to_an_approval_below(me):
    child = flows.tools_flow(("write_file", {"file_path": "a", "content": "x"}))
    root = me.start(me.publish(calling(me, child, "below.results > end.results")))
    below = shown_wait(me, root)["details"]["sub_run_id"]
    wait = shown_wait(me, below)
    assert wait["details"] == me.get(f"/runs/{below}")["waiting"]["details"]
    assert [call["name"] for call in wait["details"]["tool_calls"]] == ["write_file"]
    assert me.answer(wait | {"run_id": below}, approved=False, reason="Not now", tool_ids=None).status_code == 200
    assert me.run_reaches(root)["output"]["results"][0]["error"] == "Denied by user"
    answered = me.get(f"/runs/{below}/ledger")["items"][1]
    assert answered["effect"] == {"type": "resume", "payload": {"wait_key": wait["wait_key"]}}
    assert sum("output" in (record["result"] or {}) for record in me.get(f"/runs/{root}/ledger")["items"]) == 1


def test_a_subflow_whose_model_cannot_work_is_refused_at_once(me):
    child = flow(node("ask", "llm_call", {"provider": "nobody", "model": "m"}), "start > ask > end")
    response = me.send("POST", "/automations", me.request(me.publish(calling(me, child))))
    assert refusal(response) == (422, "invalid_definition", "target.input_data._runtime.model")


def test_stop_reaches_the_runs_below(me, either_server):
    automation = me.create(me.publish(calling(me, flows.ASKS)))
    [wait] = automation.run("waiting")["waits"]
    automation.command("stop_current")
    assert (me.get(f"/runs/{wait['run_id']}")["status"], me.answer(wait, response="x").status_code) == (
        "cancelled",
        409,
    )
    eventually(lambda: temporal.status(either_server, f"run/{wait['run_id']}") != "RUNNING")


def test_a_subflows_failure_or_cancellation_fails_its_parent(me):
    row = me.create(me.publish(calling(me, flows.FAILS)), policy=retries(2)).run()
    assert (row["attempts"], "the disk is full" in row["failure"]["message"]) == (2, True)
    automation = me.create(me.publish(calling(me, flows.ASKS)))
    me.tell(automation.run("waiting")["waits"][0]["run_id"], "cancel")
    assert "cancelled" in automation.reaches(1)["failure"]["message"]


def test_a_subflow_cannot_widen_its_tools(me):
    child = flows.tools_flow(("execute_command", {"command": "true"}))
    parent = calling(me, child, "below.results > end.results", _runtime={"allowed_tools": ["execute_command"]})
    row = me.create(me.publish(parent, _runtime={"allowed_tools": ["read_file"]})).run()
    assert "not among" in me.get(f"/runs/{row['run_id']}")["output"]["results"][0]["error"]


@pytest.fixture(scope="module")
def tidy_worker(server):
    with subprocess.Popen([sys.executable, EXAMPLE / "tidy.py", server.temporal_address]) as worker:
        yield
        worker.kill()


@pytest.fixture
def tidy(me, tidy_worker, tmp_path):
    (tmp_path / "old.tmp").touch()
    target = {"bundle_ref": "tidy", "flow_id": "main", "input_data": {"prompt": "Tidy", "folder": str(tmp_path)}}
    return me.create(target, context={"mode": "growing"}, policy=retries(2))


def test_the_example_workflow_asks_answers_and_gets_history(me, tidy, tmp_path):
    [wait] = tidy.run("waiting")["waits"]
    assert (wait["prompt"], wait["choices"]) == (f"Delete {tmp_path}/old.tmp?", ["yes", "no"])
    assert shown_wait(me, tidy.rows()[0]["run_id"])["details"]["sub_run_id"] == wait["run_id"]
    me.answer(wait, response="yes")
    assert (tidy.reaches(1)["notify"]["body"], list(tmp_path.iterdir())) == ("Deleted 1.", [])
    assert tidy.run()["answer"] == "Nothing to tidy. Earlier turns: 1."


def test_cancelling_the_question_fails_the_operators_workflow_quietly(me, tidy, either_server):
    me.tell(tidy.run("waiting")["waits"][0]["run_id"], "cancel")
    assert "The question was cancelled" in tidy.reaches(1)["failure"]["message"]
    assert "The question was cancelled" not in either_server.process.output()


def test_stop_cancels_the_operators_workflow(tidy, either_server):
    row = tidy.run("waiting")
    tidy.command("stop_current")
    eventually(lambda: temporal.status(either_server, f"run/{row['run_id']}/workflow") != "RUNNING")
    assert tidy.summary()["attention"]["pending_waits"] == 0


def test_the_operators_workflow_is_retried_unless_its_error_is_final(tidy, either_server):
    first = tidy.run("waiting")["run_id"]
    temporal.on_workflow(either_server, f"run/{first}/workflow", lambda handle: handle.terminate())
    assert eventually(lambda: (row := tidy.rows()[0])["attempts"] == 2 and row["waits"])
    tidy.command("stop_current")
    tidy.revise(target={"bundle_ref": "tidy", "flow_id": "main", "input_data": {"folder": "/absent"}})
    row = tidy.run()
    assert (row["attempts"], "/absent is not a folder" in row["failure"]["message"]) == (1, True)
