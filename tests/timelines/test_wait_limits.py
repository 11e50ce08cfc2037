"""Which waits count towards `policy.timeout` and `policy.wait_timeout`."""

from nightdesk.automations.tables import Occurrence
from nightdesk.values import utc_now
from tests.support.broker import desk_of
from tests.support.client import agent
from tests.support.flows import code_flow, flow, node
from tests.support.scripted_model import say


def build_waiting_flow(type, **pins):
    return flow(node("wait", type, pins), "start > wait > end")


def test_a_timer_counts_towards_neither_limit(me):
    target = me.publish(build_waiting_flow("wait_until", duration=6))
    assert me.create(target, policy={"timeout": "5s", "wait_timeout": "1s"}).run()["status"] == "completed"


def test_wait_timeout_limits_a_wait_for_an_event_but_not_a_budget_hold(me, script):
    held = me.create(agent(script(say("done", tokens=40_000))), policy={"daily_tokens": 50_000, "wait_timeout": "1s"})
    held.run()
    held.run("waiting")
    waiting = me.create(me.publish(build_waiting_flow("wait_event", event_key="go")), policy={"wait_timeout": "2s"})
    assert "2s for an event" in waiting.run()["failure"]["message"]
    held.revise(policy={"daily_tokens": None})
    assert held.reaches(2)["status"] == "completed"


def test_a_timeout_during_the_backoff_reports_the_error_of_the_last_attempt(me, either_server):
    target = me.publish(code_flow("return {'success': False, 'error': error}", "error"), error="No space left")
    automation = me.create(target, policy={"timeout": "30m", "retry": {"backoff": {"initial": "1h"}}})
    automation.run("backoff")
    with desk_of(either_server) as desk, desk.db.write() as session:
        session.get_one(Occurrence, (automation.id, 1)).deadline = utc_now()
    automation.revise(title="Renamed")  # wakes the controller
    message = automation.reaches(1, "failed")["failure"]["message"]
    assert message.startswith("No space left\n") and "policy.timeout" in message
