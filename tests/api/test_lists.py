import pytest

from tests.support import flows
from tests.support.client import built_in, eventually, new_id, refusal, retries

REMINDER = built_in("reminder", prompt="Stretch")


def ids(page):
    return [item["automation_id"] for item in page["items"]]


def test_automations_page_newest_first_and_filter_by_status(me):
    a, b, c, d, e = (me.create(REMINDER) for _ in range(5))
    b.command("pause")
    c.command("archive")
    first = me.get("/automations", limit=2)
    second = me.get("/automations", limit=2, cursor=first["next_cursor"])
    assert (ids(first), ids(second), second["next_cursor"]) == ([e.id, d.id], [b.id, a.id], None)
    assert first["archived_automations"] == second["archived_automations"] == 1
    assert ids(me.get("/automations", archived_only=True)) == [c.id]
    assert ids(me.get("/automations", status="paused,archived")) == [c.id, b.id]


@pytest.mark.parametrize(
    ("params", "code", "field"),
    [
        ({"limit": 0}, "invalid_request", "limit"),
        ({"limit": 201}, "invalid_request", "limit"),
        ({"status": "asleep"}, "invalid_request", "status"),
        ({"cursor": "auto1:é"}, "invalid_request", "cursor"),
        ({"status": "active", "archived_only": True}, "invalid_request", "archived_only"),
        ({"changed_since": "2026-01-01T00:00:00Z"}, "unsupported_feature", "changed_since"),
    ],
)
def test_a_bad_list_parameter_is_refused(me, params, code, field):
    assert refusal(me.send("GET", "/automations", **params)) == (422, code, field)


def test_occurrences_and_attention_page_and_seen_only_moves_forward(me):
    automation = me.create(REMINDER, title="Move")
    rows = [automation.run() for _ in range(4)]
    page = me.get(f"{automation.path}/occurrences", limit=2)
    assert (page["items"], page["next_cursor"]) == ([rows[3], rows[2]], "occ1:3")
    assert me.get(f"{automation.path}/occurrences", limit=2, cursor="occ1:3") == {
        "items": [rows[1], rows[0]],
        "next_cursor": None,
    }

    page = me.get(f"{automation.path}/attention", limit=3)
    assert page["next_cursor"] == "att1:3"
    assert page["items"][0] == {
        "kind": "notify",
        "automation_id": automation.id,
        "run_id": rows[0]["run_id"],
        "index": 1,
        "at": rows[0]["finished_at"],
        "title": "Move",
        "body": "Stretch",
        "cursor": "att1:1",
        "event": "notified",
        "deliveries": [],
    }

    def seen(cursor):
        return me.send("POST", f"{automation.path}/seen", {"attention_cursor": cursor})

    assert seen("att1:2").json() == seen("att1:1").json() == {"attention_cursor": "att1:2"}
    attention = automation.summary()["attention"]
    assert (attention["unseen_count"], attention["cursor"]) == (2, "att1:4")
    assert attention["items"] == me.get(f"{automation.path}/attention", cursor="att1:1")["items"]
    assert [item["index"] for item in attention["items"]] == [3, 4]
    for bad in ("att1:5", "att1:01", "2"):
        assert refusal(seen(bad)) == (422, "invalid_request", "attention_cursor")


@pytest.mark.parametrize(
    ("output", "answer", "notify", "failure"),
    [
        ({"response": "a" * 300, "notify": True}, "a" * 300, {"title": "Test", "body": "a" * 280}, None),
        ({"answer": "x", "notify": {"title": "t" * 200}}, "x", {"title": "t" * 120, "body": ""}, None),
        ({"response": {"an": "object"}, "notify": "yes"}, "", None, None),
        ({"response": "kept", "success": False, "error": "No luck", "notify": True}, "kept", None, "No luck"),
    ],
    ids=["true", "title", "quiet", "failure"],
)
def test_the_output_decides_the_row(me, output, answer, notify, failure):
    automation = me.create(me.publish(flows.code_flow("return output", "output"), output=output), policy=retries(1))
    row = automation.run()
    assert (row["answer"], row["notify"], row.get("failure", {}).get("message")) == (answer, notify, failure)
    summary = automation.summary()
    assert summary["last_occurrence"]["excerpt"] == answer[:280]
    assert summary["attention"]["unseen_count"] == bool(notify or failure)


def test_a_command_id_belongs_to_one_command(me):
    first, second = me.create(REMINDER), me.create(REMINDER)
    first.command("pause", "c-1")
    assert first.try_command("pause", "c-1", ignored=1).json()["duplicate"] is True
    assert refusal(first.try_command("resume", "c-1")) == (409, "identity_conflict", "command_id")
    assert refusal(second.try_command("pause", "c-1")) == (409, "identity_conflict", "command_id")
    assert refusal(first.try_command("explode")) == (422, "invalid_request", "type")


def test_the_run_command_door_queues_what_the_state_rules_out(me):
    automation = me.create(REMINDER)

    def send(type, run_id=automation.id):
        return me.send("POST", "/commands", {"command_id": new_id(), "run_id": run_id, "type": type})

    assert send("automation.resume").json() == {"accepted": True, "duplicate": False, "seq": 1}
    [result] = eventually(lambda: automation.events("command_result"))
    assert (result["status"], result["error"]["reason_code"]) == ("rejected", "invalid_state")
    assert (send("automation.pause", new_id()).status_code, send("explode").status_code) == (404, 400)


def test_the_ledger_tells_the_story_in_order(me):
    automation = me.create()
    row = automation.run()
    ledger = me.get(f"/runs/{automation.id}/ledger")
    names = [record["effect"]["payload"]["name"].removeprefix("automation.") for record in ledger["items"]]
    assert names == ["created", "admitted", "dispatched", "command_result", "completed"]
    assert ledger["items"][0]["effect"].keys() == {"type", "payload", "result_key"}
    assert me.get(f"/runs/{automation.id}/ledger", after=3, limit=1) == {"items": ledger["items"][3:4], "next_after": 4}
    ending = me.get(row["ledger_url"].removeprefix("/api/gateway"))["items"][0]
    assert ending["result"] == {"completed": True, "output": {"response": row["answer"], "success": True}}


def test_clients_can_discover_the_server(me):
    sources = {source["id"]: source for source in me.get("/trigger-sources")["items"]}
    assert (sources["schedule"]["capabilities"], sources["manual"]["available"]) == ({"kind": "time"}, True)
    assert "every" in sources["schedule"]["config_schema"]["properties"]
    automations = me.get("/discovery/capabilities")["capabilities"]["contracts"]["common"]["automations"]
    assert (automations["available"], len(automations["command_types"])) == (True, 7)
    assert me.get("/ping")["ok"] is True
    schemas = me.http.get(f"{me.url}/openapi.json").json()["components"]["schemas"]
    assert "max_attempts" in schemas["Retry"]["properties"]
    assert "next_fire_at" not in schemas["Summary"]["required"]
