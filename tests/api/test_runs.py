import json
import threading

import pytest

from tests.support import flows
from tests.support.client import agent, eventually, in_seconds, new_id, refusal, retries
from tests.support.flows import flow, node
from tests.support.scripted_model import say, stall_after_a_word


def ids(me, **filters):
    return [row["run_id"] for row in me.get("/runs", **filters)["items"]]


def events_of(me, path, **headers):
    with me.http.stream("GET", path, headers=headers) as response:
        for line in response.iter_lines():
            if line.startswith("event: "):
                name = line[7:]
            elif line.startswith("data: "):
                yield name, json.loads(line[6:])


def test_runs_are_attributed_and_filtered(me):
    echo = me.publish(flows.ECHO)
    growing, failing = (
        me.create(echo, context={"mode": "growing"}),
        me.create(me.publish(flows.FAILS), policy=retries(2)),
    )
    turn, failed = growing.run()["run_id"], failing.run()["run_id"]
    chat = me.run_reaches(me.start(echo))["run_id"]
    body = {"request_id": "r", "occurrence_index": 1, "prompt": "Why?"}
    discussion = me.run_reaches(me.post(f"{growing.path}/discuss", body)["run_id"])["run_id"]

    rows = {row["run_id"]: row for row in me.get("/runs")["items"]}
    facts = {run: [rows[run][key] for key in ("session_kind", "role", "automation_id")] for run in rows}
    assert facts[growing.id] == ["automation", "controller", growing.id]
    assert facts[turn] == ["automation", "occurrence", growing.id]
    assert facts[failed] == ["occurrence", "occurrence", failing.id]
    assert (facts[chat], facts[discussion]) == (["chat", None, None], ["discussion", "discussion", growing.id])
    assert ("workspace_root" in rows[growing.id], rows[turn]["workspace_root"]) == (False, str(growing.folder))
    assert rows[chat]["ledger_len"] == len(me.get(f"/runs/{chat}/ledger")["items"])

    assert ids(me, root_only=True) == [discussion, chat, failed, turn]
    assert ids(me, root_only=True, session_kind="chat,discussion") == [discussion, chat]
    assert ids(me, status="failed") == ids(me, parent_run_id=failing.id)
    assert len(ids(me, status="failed")) == 2
    assert ids(me, workflow_id=rows[chat]["workflow_id"], offset=1, limit=1) == [chat]
    assert [me.get("/runs", root_only=True, limit=limit)["has_more"] for limit in (3, 4)] == [True, False]
    assert [me.send("GET", "/runs", **bad).status_code for bad in ({"session_kind": "x"}, {"sort": 1})] == [400, 400]


def test_history_is_read_in_blocs_without_a_model(me, model, script):
    prompt = script(say("Fine."))
    automation = me.create(agent(prompt), context={"mode": "growing"})
    runs = [automation.run()["run_id"] for _ in range(3)]
    path = f"/sessions/automation:{automation.id}/history/bloc"
    first = me.get(path, limit=2)
    rest = me.get(path, limit=2, before=first["cursor_after"])
    assert [turn["run_id"] for turn in first["turns"] + rest["turns"]] == runs[::-1]
    assert (first["older_remaining"], rest["older_remaining"]) == (1, 0)
    bundle = me.get(f"/runs/{runs[2]}/history_bundle", include_session=True)
    assert len(bundle["input_data"]["context"]["messages"]) == 4
    assert [moment["effect_type"] for moment in bundle["timeline"]][:2] == ["llm_call", "llm_call"]
    assert [turn["answer"] for turn in bundle["session"]["turns"]] == ["Fine."] * 3
    assert me.get(f"/runs/{runs[2]}/history_bundle", ledger_max_items=1)["warnings"][0]["code"] == "ledger_tail_window"
    assert len(model.requests_for(prompt)) == 3
    assert me.get("/sessions/unknown/history/bloc")["turns"] == []


def test_the_ledger_streams_live_and_resumes(me):
    run_id = me.start(me.publish(flows.ASKS))
    heard = []
    for name, data in events_of(me, f"/runs/{run_id}/ledger/stream"):
        heard.append((name, data["cursor"]))
        if name == "step" and data["record"]["status"] == "waiting":
            me.answer({"run_id": run_id, **data["record"]["result"]["wait"]}, response="yes")
    assert heard == [("step", 1), ("step", 2), ("step", 3), ("step", 4), ("done", 4)]
    again = events_of(me, f"/runs/{run_id}/ledger/stream", **{"Last-Event-ID": "3"})
    assert [(name, data["cursor"]) for name, data in again] == heard[3:]


def test_a_streaming_run_sends_text_before_its_answer(me, model):
    gate = threading.Event()
    model.script(prompt := new_id(), stall_after_a_word(gate, "Slow and steady"))
    run_id = me.start(agent(prompt, _runtime={"stream": True, "model": "other", "thinking": "low"}))
    heard = []
    for name, data in events_of(me, f"/runs/{run_id}/ledger/stream"):
        heard.append((name, data.get("text")))
        if name == "llm.delta":
            gate.set()
    assert heard[1] == ("llm.delta", "Slow ")
    assert (heard.count(("llm.delta_end", None)), heard[-1]) == (1, ("done", None))
    assert [model.requests_for(prompt)[0][key] for key in ("model", "reasoning_effort")] == ["other", "low"]


def test_llm_call_gives_structured_data_and_files_pass_between_nodes(me, script):
    document = flow(
        node("ask", "llm_call", {"resp_schema": {"type": "object"}}),
        node("write", "write_file", {"file_path": "out/a.json"}),
        node("read", "read_file"),
        "start > ask > write > read > end",
        *("start.prompt > ask.prompt", "ask.data > write.content", "write.file_path > read.file_path"),
        "read.content > end.response",
    )
    run = me.run_reaches(me.start(me.publish(document, prompt=script(say('```json\n{"full": 93}\n```')))))
    assert json.loads(run["output"]["response"]) == {"full": 93}


def test_an_emitted_event_reaches_the_sessions_waiting_run(me):
    listens = flow(
        node("event", "wait_event", {"event_key": "go"}), "start > event > end", "event.event_data > end.got"
    )
    waiting = me.run_reaches(me.start(me.publish(listens), session_id="s"), "waiting")["run_id"]
    me.start(
        me.publish(flow(node("emit", "emit_event", {"name": "go", "payload": 7}), "start > emit > end")), session_id="s"
    )
    assert me.run_reaches(waiting)["output"]["got"] == {"payload": 7}


@pytest.mark.parametrize(
    ("body", "status"),
    [({"bundle_id": "absent"}, 404), ({"bundle_id": "reminder", "flow_id": "x"}, 404), ({"flow_id": "@default"}, 400)],
)
def test_a_start_that_names_no_workflow_is_refused(me, body, status):
    assert me.send("POST", "/runs/start", body).status_code == status


def test_a_legacy_schedule_is_a_last_page_row_with_its_own_controls(me):
    first, second = me.create(), me.create()
    root = me.start(me.publish(flows.RECALLS), "/runs/schedule", start_at="now", interval="1s", repeat_count=1000)

    def row(**filters):
        return me.get("/automations", **filters)["items"][-1]

    children = eventually(lambda: len(found := ids(me, parent_run_id=root, status="completed")) >= 2 and found)
    second_run = me.get(f"/runs/{children[-2]}")
    assert (json.loads(second_run["output"]["result"]), second_run["session_kind"]) == (["hello", "[]"], "chat")
    assert [row()[key] for key in ("legacy", "revision", "capabilities")] == [True, None, ["legacy"]]
    assert row()["trigger"]["binding_id"] == root
    page = me.get("/automations", limit=1)
    last = me.get("/automations", limit=2, cursor=page["next_cursor"])
    assert [[item["automation_id"] for item in p["items"]] for p in (page, last)] == [[second.id], [first.id, root]]
    [listed] = me.get("/runs", root_only=True)["items"]
    assert [listed[key] for key in ("role", "session_kind", "is_scheduled")] == ["legacy_schedule", "automation", True]
    assert refusal(me.send("GET", f"/automations/{root}"))[0] == me.tell(root, "automation.pause").status_code == 404

    me.tell(root, "pause")
    assert eventually(lambda: row()["status"] == "paused" and row())["next_fire_at"]
    me.tell(root, "cancel")
    me.run_reaches(root, "cancelled")
    assert row(archived_only=True)["status"] == "archived"


@pytest.mark.parametrize(
    "fields",
    [{"repeat_count": 2}, {"interval": "often"}, {"repeat_until": in_seconds(-9)}],
    ids=["count", "interval", "until"],
)
def test_a_schedule_that_cannot_work_is_refused(me, fields):
    body = {"bundle_id": "reminder", "input_data": {"prompt": "Hi"}, **fields}
    assert me.send("POST", "/runs/schedule", body).status_code == 400


def test_a_failing_legacy_schedule_raises_one_alert(me):
    root = me.start(me.publish(flows.FAILS), "/runs/schedule", interval="1s", repeat_count=2)
    me.run_reaches(root)
    assert len(ids(me, parent_run_id=root)) == 2
    [item] = me.get("/inbox")["system"]["items"]
    assert "the disk is full" in item["body"]
