"""Input that would have no effect is refused when it is sent."""

import pytest

from tests.support import flows
from tests.support.client import agent, built_in, new_id, refusal
from tests.support.outcomes import store_inputs


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (built_in("watch-url", url="a.test", selector="#price"), "selector"),
        (built_in("watch-url", url="a.test", contains=["a", "b"]), "contains"),
        (built_in("command", command="true", env={"A": "1"}), "env"),
        (built_in("command", command="true", notify="no"), "notify"),
        (built_in("reminder", prompt="Tea", url="a.test"), "url"),
        (agent("Hello", sytem="Be brief"), "sytem"),
        (agent("Hello", tools="fetch_url"), "tools"),
        (agent("Hello", tools=["fetch"]), "tools"),
        (agent("Hello", max_iterations="5"), "max_iterations"),
    ],
)
def test_built_in_target_refuses_an_input_that_it_would_ignore(me, target, name):
    created = me.send("POST", "/automations", me.request(target))
    assert refusal(created) == (422, "invalid_definition", f"target.input_data.{name}")
    body = {"bundle_id": target.get("bundle_ref"), **target}
    started = me.send("POST", "/runs/start", body)
    assert started.status_code == 422
    assert name in started.text
    assert me.send("POST", "/runs/schedule", body).status_code == 400


def test_refusal_lists_the_valid_inputs(me):
    response = me.send("POST", "/automations", me.request(built_in("watch-url", url="a.test", selector="p")))
    expected = "watch-url has no input 'selector'. Its inputs are: url, contains, prompt."
    assert response.json()["detail"]["message"] == expected


def test_contract_clients_and_published_flows_keep_their_inputs(me):
    inputs = {"context": {"task": "Hi"}, "use_session_history": True, "skills": [], "_limits": {"max_tokens": 9}}
    assert me.create(agent("Hi", tools=[], max_iterations=20, **inputs)).summary()["status"] == "active"
    assert me.create(me.publish(flows.ECHO, undeclared=1)).summary()["status"] == "active"
    chat = me.start(built_in("reminder", prompt="Hi", context={"task": "Hi"}, use_session_history=True))
    assert me.run_reaches(chat)["status"] == "completed"


def test_stored_unknown_input_can_be_sent_back_but_not_changed(server, me):
    automation = me.create(built_in("reminder", prompt="Tea"))
    store_inputs(server, automation, colour="red")
    target = automation.read()["definition"]["target"]
    automation.revise(target=target | {"input_data": target["input_data"] | {"prompt": "Coffee"}})
    assert automation.run()["answer"] == "Coffee"
    response = automation.try_revise({"target": built_in("reminder", prompt="Tea", colour="blue")})
    assert refusal(response) == (422, "invalid_definition", "changes.target.input_data.colour")


@pytest.mark.parametrize(
    ("name", "key"), [("run_now", "input_data"), ("run_now", "url"), ("pause", "until"), ("resume", "changes")]
)
def test_command_refuses_a_payload_key_that_it_would_ignore(me, name, key):
    automation = me.create(built_in("reminder", prompt="Tea"))
    expected = (422, "unsupported_feature", f"payload.{key}")
    assert refusal(automation.try_command(name, **{key: {"prompt": "Coffee"}})) == expected
    assert refusal(me.tell(automation.id, f"automation.{name}", new_id(), **{key: "x"})) == expected
    assert automation.summary()["occurrence_count"] == 0


def test_run_command_refuses_a_payload_key_that_it_would_ignore(me):
    run_id = me.start(built_in("reminder", prompt="Tea"))
    assert refusal(me.tell(run_id, "pause", until="tomorrow")) == (422, "unsupported_feature", "payload.until")
