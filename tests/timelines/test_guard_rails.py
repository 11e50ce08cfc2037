import threading
from dataclasses import replace

import pytest

from cli.views import state_of
from tests.support import flows
from tests.support.client import agent, eventually, in_seconds, retries, schedule
from tests.support.scripted_model import call, hold, say


def inbox(automation):
    return automation.summary()["attention"]["items"]


def test_an_occurrence_is_stopped_at_its_timeout_and_not_retried(me, held):
    automation = me.create(held.target, policy={"timeout": "2s"})
    row = automation.run()
    assert (row["status"], row["attempts"]) == ("failed", 1)
    assert "policy.timeout" in row["failure"]["message"]
    assert me.get(f"/runs/{row['run_id']}")["status"] == "failed"
    assert [item["body"] for item in inbox(automation)] == [row["failure"]["message"]]
    held.release()
    automation.revise(policy={"timeout": None})
    assert automation.run()["answer"] == "released"
    assert "timeout" not in automation.read()["definition"]["policy"]


def test_a_wait_has_its_own_limit_and_does_not_count_towards_the_timeout(me):
    patient = me.create(me.publish(flows.ASKS), policy={"timeout": "4s"})
    wait = patient.run("waiting")["waits"][0]
    hasty = me.create(me.publish(flows.ASKS), policy={"wait_timeout": "5s"})
    assert "policy.wait_timeout" in hasty.run()["failure"]["message"]
    assert hasty.summary()["attention"]["waits"] == []
    me.answer(wait, response="at last")
    assert patient.reaches(1)["answer"] == "at last"


@pytest.mark.parametrize(("seconds_late", "status"), [(78, "completed"), (48_600, "missed")])
def test_a_tick_later_than_max_lateness_is_recorded_as_missed(me, seconds_late, status):
    trigger = schedule(start_at=in_seconds(-seconds_late), every="1d")
    automation = me.create(trigger=trigger, policy={"max_lateness": "1h"})
    row = automation.reaches(1, "completed", "missed")
    assert (row["status"], row["answer"] != "") == (status, status == "completed")
    assert ["policy.max_lateness" in item["body"] for item in inbox(automation)] == [True] * (status == "missed")
    assert automation.summary()["next_fire_at"] > in_seconds(0)
    assert automation.run()["status"] == "completed"


def test_it_pauses_after_failures_in_a_row(me):
    automation = me.create(
        me.publish(flows.FAILS), schedule(every="1s"), policy=retries(1) | {"pause_after_failures": 2}
    )
    summary = automation.becomes("paused")
    assert summary["recent_outcomes"] == ["failed", "failed"]
    assert summary["attention"]["items"][-1]["body"].endswith("then resume it.")
    automation.command("resume")
    automation.reaches(4)
    assert automation.becomes("paused")["occurrence_count"] == 4


@pytest.mark.parametrize("whose", ["automation", "user"])
def test_a_call_that_would_pass_the_daily_budget_is_held_before_it_is_made(me, model, script, whose):
    prompt = script(say("done", tokens=40_000))
    automation = me.create(agent(prompt))

    def set_budget(tokens):
        if whose == "user":
            return me.ok("PATCH", "/me", {"daily_tokens": tokens})
        return automation.revise(policy={"daily_tokens": tokens})

    set_budget(100_000)
    assert [automation.run()["tokens"] for _ in range(2)] == [40_000, 40_000]
    cause = automation.run("waiting")["held"]
    assert "80,000 are spent" in cause
    [summary] = me.get("/automations")["items"]
    assert summary["last_occurrence"]["held"] == cause
    assert ("held by a token budget", "yellow") in state_of(summary)
    assert "over budget" in me.http.get(f"{me.url}/automations").text
    assert "80,000 are spent" in me.http.get(f"{me.url}{automation.path}").text
    set_budget(110_000)
    automation.command("stop_current")
    automation.run("waiting")
    first, second = inbox(automation)
    assert (first["resolution"], "resolution" in second) == ("The run ended.", False)
    assert "110,000 tokens. 80,000 are spent" in second["body"]
    assert len(model.requests_for(prompt)) == 2
    set_budget(None)
    assert automation.reaches(4)["answer"] == "done"


def test_a_call_that_fits_on_no_day_fails_and_holds_up_nothing(me, model, script):
    prompt = script(say("no"))
    row = me.create(agent(prompt), policy={"daily_tokens": 5}).run()
    assert (row["status"], row["attempts"], model.requests_for(prompt)) == ("failed", 1, [])
    assert "policy.daily_tokens" in row["failure"]["message"]


def test_an_archived_automation_that_meets_its_budget_ends_without_saying_it_is_held(me, model, script):
    archived = threading.Event()
    prompt = script(hold(archived, replace(call("read_file", file_path="a.txt"), tokens=90_000)), say("done"))
    automation = me.create(agent(prompt), policy={"daily_tokens": 100_000})
    automation.command("run_now")
    eventually(lambda: model.requests_for(prompt))
    automation.command("archive")
    archived.set()
    automation.reaches(1, "cancelled")
    assert inbox(automation) == []


def test_a_chat_past_the_users_budget_fails_with_the_reason(me, script):
    me.ok("PATCH", "/me", {"daily_tokens": 5})
    assert "daily budget is 5 tokens" in me.run_reaches(me.start(agent(script(say("no")))))["error"]


def test_on_change_notifies_only_when_the_answer_differs(me, model, script):
    prompt = script(say("3 bounces"))
    automation = me.create(agent(prompt), notify={"on": "change"})
    assert [automation.run()["notify"] for _ in range(2)] == [None, None]
    model.script(prompt, say("4 bounces"))
    assert automation.run()["notify"] == {"title": "Test", "body": "4 bounces"}
    assert "3 bounces" in eventually(lambda: model.requests_for(prompt))[-1]["messages"][0]["content"]
    assert len(inbox(automation)) == 1
