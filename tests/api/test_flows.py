import pytest

from tests.support.client import built_in, refusal, retries
from tests.support.flows import ECHO, code_flow, flow, node


def test_publishing_names_and_numbers_the_bundle(me):
    saved = me.post("/visualflows", ECHO | {"name": "My flow"})
    assert saved["nodes"] == ECHO["nodes"]
    publish = f"/visualflows/{saved['id']}/publish"
    assert [me.post(publish)["bundle_ref"] for _ in range(2)] == ["My-flow@0.0.0", "My-flow@0.0.1"]
    assert me.send("POST", publish, {"bundle_version": "0.0.1"}).status_code == 400
    assert me.send("POST", publish, {"bundle_id": "basic-agent"}).status_code == 400


def test_a_version_that_is_used_cannot_be_overwritten(me):
    first, second = (me.post("/visualflows", ECHO)["id"] for _ in range(2))
    same = {"bundle_id": "b", "bundle_version": "1.0.0", "overwrite": True}
    me.post(f"/visualflows/{first}/publish", same)
    me.post(f"/visualflows/{second}/publish", same)
    me.create({"bundle_ref": "b", "flow_id": second})
    assert me.send("POST", f"/visualflows/{first}/publish", same).status_code == 400


@pytest.mark.parametrize(
    ("document", "field", "named"),
    [
        (flow(node("x", "teleport")), "nodes[2].type", "teleport"),
        (flow("start > ghost"), "edges[0].target", "ghost"),
        (flow("start.prompt > end"), "edges[0].sourceHandle", "exec-in"),
        (flow("start.a > end.x", "start.b > end.x"), "edges[1]", "two edges"),
        (flow() | {"entryNode": "absent"}, "entryNode", "entryNode"),
        (code_flow("x = 1\nreturn (1"), "nodes[2].data", "line 2"),
        (flow(node("a", "code"), node("b", "code"), "a.output > b.x", "b.output > a.x"), "edges", "a > b"),
    ],
)
def test_a_flow_that_cannot_run_is_not_published(me, document, field, named):
    response = me.send("POST", f"/visualflows/{me.post('/visualflows', document)['id']}/publish")
    assert refusal(response) == (422, "invalid_definition", field)
    assert named in response.json()["detail"]["message"]


def test_a_code_node_reads_its_pins_and_keeps_its_strings(me):
    body = "import json\nprint('unseen')\nreturn {'response': '''a\n  b''' + json.dumps([n * 2 for n in numbers])}"
    assert me.create(me.publish(code_flow(body, "numbers"), numbers=[1, 2])).run()["answer"] == "a\n  b[2, 4]"


@pytest.mark.parametrize(
    ("body", "cause"),
    [("return open('notes.txt').read()", "notes.txt"), ("return [0] * 10**9", "memory"), ("while True: pass", "time")],
)
def test_a_code_node_is_confined(me, body, cause):
    row = me.create(me.publish(code_flow(body)), policy=retries(1)).run()
    assert cause in row["failure"]["message"].lower()


def test_a_failed_tool_call_does_not_fail_the_flow(me):
    call = node("call", "call_tool", {"tool_call": {"name": "read_file", "arguments": {"file_path": "absent.txt"}}})
    row = me.create(me.publish(flow(call, "start > call > end", "call.result > end.response"))).run()
    assert row["status"] == "completed"
    assert "absent.txt" in row["answer"]


def test_the_command_bundle_answers_with_its_output_and_fails_when_it_does(me):
    assert me.create(built_in("command", prompt="echo $((6 * 7))")).run()["answer"].strip() == "42"
    row = me.create(built_in("command", command="echo 'no space' >&2; exit 3"), policy=retries(1)).run()
    assert row["status"] == "failed"
    assert "no space" in row["failure"]["message"]
    assert "3" in row["failure"]["message"]
