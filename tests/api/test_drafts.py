import pytest

from tests.support.client import MANUAL, at, in_seconds, new_id, refusal, schedule
from tests.support.flows import ECHO, flow, node

DEFAULTS = {"schema_version": 1, "title": "Hourly", "trigger": schedule(every="1h")}
STORED = DEFAULTS | {"context": {"mode": "independent"}, "input_data": {}}


def test_an_update_changes_only_what_it_sends(server, me):
    saved = me.post("/visualflows", ECHO | {"automation_defaults": DEFAULTS})
    path = f"/visualflows/{saved['id']}"
    renamed = me.ok("PUT", path, {"name": "New"})
    assert (renamed["name"], renamed["nodes"], renamed["automation_defaults"]) == ("New", ECHO["nodes"], STORED)
    assert me.get("/visualflows") == [me.get(path)] == [renamed]
    assert me.ok("PUT", path, renamed)["automation_defaults"] == STORED
    assert "automation_defaults" not in me.ok("PUT", path, {"automation_defaults": None})
    assert [server.admin.send(method, path, {}).status_code for method in ("GET", "PUT")] == [404, 404]
    assert server.new_user().get("/visualflows") == []


@pytest.mark.parametrize(
    ("mistake", "code", "field"),
    [
        ({"policy": {}}, "invalid_definition", "policy"),
        ({"schema_version": 2}, "invalid_definition", "schema_version"),
        ({"title": "x" * 121}, "invalid_definition", "title"),
        ({"trigger": MANUAL | {"binding_id": "b"}}, "invalid_definition", "trigger.binding_id"),
        ({"trigger": schedule(every="1w")}, "invalid_definition", "trigger.config.every"),
        ({"trigger": MANUAL | {"source_id": "moon"}}, "unknown_trigger_source", "trigger.source_id"),
        ({"context": {"mode": "long"}}, "invalid_definition", "context.mode"),
        ({"input_data": {"_meta": {}}}, "invalid_definition", "input_data._meta"),
        ({"input_data": {"workspace_read_only": True}}, "invalid_definition", "input_data.workspace_read_only"),
        ({"input_data": {"_runtime": {"tool_policy": {}}}}, "invalid_definition", "input_data._runtime.tool_policy"),
    ],
)
def test_bad_defaults_are_not_saved(me, mistake, code, field):
    path = f"/visualflows/{me.post('/visualflows', ECHO)['id']}"
    for method, to in (("POST", "/visualflows"), ("PUT", path)):
        response = me.send(method, to, ECHO | {"automation_defaults": DEFAULTS | mistake})
        assert refusal(response) == (422, code, f"automation_defaults.{field}")


def test_published_defaults_fill_what_a_request_leaves_out(me):
    defaults = DEFAULTS | {"context": {"mode": "growing"}, "input_data": {"prompt": "theirs", "extra": 1}}
    target = me.publish(ECHO | {"automation_defaults": defaults})
    assert me.get(f"/bundles/{target['bundle_ref']}")["automation_defaults"] == {target["flow_id"]: defaults}
    before = in_seconds(0)
    made = me.post("/automations", {"request_id": new_id(), "target": target})
    definition = me.get(f"/automations/{made['automation_id']}")["definition"]
    assert (definition["title"], definition["context"]["mode"]) == ("Hourly", "growing")
    assert at(definition["trigger"]["config"]["start_at"]) >= at(before)
    assert definition["target"]["input_data"].items() >= {"prompt": "hello", "extra": 1}.items()
    assert "extra" not in me.create(target).read()["definition"]["target"]["input_data"]


def test_a_subflow_must_be_one_of_my_drafts(server, me):
    theirs = server.new_user().post("/visualflows", ECHO)["id"]
    middle = me.post("/visualflows", flow(node("call", "subflow", subflowId=theirs)))["id"]
    top = me.post("/visualflows", flow(node("call", "subflow", subflowId=middle)))["id"]
    response = me.send("POST", f"/visualflows/{top}/publish")
    assert refusal(response) == (422, "invalid_definition", "nodes[2].data.subflowId")
    assert theirs in response.text


def test_a_loop_keeps_its_place_across_steps(me):
    calls = [{"name": "read_file", "arguments": {"file_path": name}} for name in "abc"]
    nodes = node("loop", "loop", {"items": calls}), node("call", "call_tool"), node("keep", "set_var", {"name": "log"})
    add = node("add", "string_template", {"template": "{{log}}{{ok}} "})
    order = "start > loop", "loop.loop > call > keep", "loop.done > end"
    wires = "loop.item > call.tool_call", "call.success > add.ok", "add.result > keep.value"
    automation = me.create(me.publish(flow(*nodes, add, *order, *wires, "keep.value > end.response")))
    automation.write("b", "text")
    assert automation.run()["answer"] == "False True False "
