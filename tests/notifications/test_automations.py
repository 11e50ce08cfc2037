"""What automations send to their user's channels."""

import pytest

from tests.support import flows
from tests.support.client import agent, built_in, eventually, retries
from tests.support.scripted_model import fail, say


@pytest.fixture
def sent(me, receiver):
    """The types of all that was queued for the channel, oldest first."""
    channel = receiver.subscribe(me)
    return lambda: [one["type"] for one in me.get(f"{channel}/deliveries")["items"]][::-1]


def test_a_notable_result_arrives_with_a_link_to_it(me, receiver, sent):
    me.create().run()
    automation = me.create(built_in("reminder", prompt="Stretch"))
    automation.run()
    [event] = eventually(receiver.events)
    assert event["url"].endswith(f"{automation.path}?upto=1#turn-1")
    assert sent() == ["automation.notified"]


def test_identical_failures_send_one_notice_and_one_on_recovery(me, model, script, sent):
    prompt = script(fail(401))
    automation = me.create(agent(prompt), policy=retries(3))
    assert [automation.run()["attempts"] for _ in range(3)] == [1, 1, 1]
    model.script(prompt, say("fine"))
    automation.run()
    automation.run()
    assert sent() == ["automation.failed", "automation.recovered"]
    assert automation.summary()["attention"]["unseen_count"] == 3


def test_a_wait_sends_one_notice_however_many_ticks_pass(me, sent):
    trigger = {"source_id": "schedule", "source_version": 1, "config": {"every": "1s", "count": 2}}
    automation = me.create(me.publish(flows.ASKS), trigger)
    wait = automation.reaches(1, "waiting")["waits"][0]
    me.create(trigger=trigger | {"config": {"every": "1s", "count": 4}}).becomes("completed")
    me.post(f"{automation.path}/seen", {"attention_cursor": "att1:0"})
    assert (automation.summary()["attention"]["pending_waits"], sent()) == (1, ["automation.waiting"])
    me.answer(wait, response="yes")
    automation.reaches(2, "waiting")
    assert automation.events("coalesced")[0]["missed_count"] >= 2


def test_a_failed_delivery_is_sent_again_and_the_agent_is_not_run_again(me, model, script, receiver, sent):
    receiver.then(503, Retry_After="1")
    prompt = script(say("news"))
    automation = me.create(agent(prompt), notify={"on": "always"})
    automation.run()
    first, second = eventually(lambda: len(receiver.requests) == 2 and receiver.events())
    assert first["id"] == second["id"]
    assert (len(model.requests_for(prompt)), automation.summary()["attention"]["unseen_count"]) == (1, 1)
