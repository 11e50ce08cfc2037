from datetime import timedelta

import pytest

from tests.support import flows, temporal
from tests.support.client import at, built_in, eventually, retries, schedule


def test_attempts_back_off_and_the_last_failure_raises_one_item(me):
    automation = me.create(me.publish(flows.FAILS), title="Disk", policy=retries(3, "1s", factor=3, max="2s"))
    row = automation.run()
    assert (row["status"], row["attempts"], row["notify"]) == ("failed", 3, None)
    assert row["failure"]["attempts"] == 3
    assert "the disk is full" in row["failure"]["message"]
    scheduled, dispatched = automation.events("retry_scheduled"), automation.events("dispatched")
    assert [at(e["retry_at"]) - at(e["at"]) for e in scheduled] == [timedelta(seconds=1), timedelta(seconds=2)]
    assert all(at(d["at"]) >= at(s["retry_at"]) for s, d in zip(scheduled, dispatched[1:], strict=True))
    assert len({event["run_id"] for event in dispatched}) == 3
    [item] = automation.summary()["attention"]["items"]
    assert (item["kind"], item["title"], item["at"]) == ("failure", "Disk failed", row["finished_at"])


def test_a_retry_that_succeeds_is_quiet(me):
    flaky = "test -e tried || { touch tried; exit 3; }; echo second"
    automation = me.create(built_in("command", command=flaky), policy=retries(3))
    row = automation.run()
    assert (row["status"], row["attempts"], row["answer"].strip()) == ("completed", 2, "second")
    assert automation.summary()["attention"]["unread"] is False


def test_backoff_shows_the_coming_attempt(me, either_server):
    automation = me.create(me.publish(flows.FAILS), schedule(every="1d"), policy=retries(2, "1h", max="10m"))
    row = automation.reaches(1, "backoff")
    summary, [scheduled] = automation.summary(), automation.events("retry_scheduled")
    assert (row["attempts"], "failure" in row) == (1, False)
    assert (summary["current_occurrence"]["attempt"], summary["next_fire_at"]) == (2, scheduled["retry_at"])
    assert at(scheduled["retry_at"]) - at(scheduled["at"]) == timedelta(minutes=10)
    child = f"automation/{automation.id}/occurrence/1"
    eventually(
        lambda: (
            temporal.history(either_server, child).events[0].workflow_execution_started_event_attributes.attempt == 2
        )
    )


@pytest.mark.parametrize("command", ["stop_current", "pause", "archive"])
def test_a_command_cancels_an_occurrence_in_backoff(me, either_server, command):
    automation = me.create(me.publish(flows.FAILS), schedule(every="1d"), policy=retries(2, "10m"))
    automation.reaches(1, "backoff")
    automation.command(command)
    assert automation.rows()[0]["status"] == "cancelled"
    assert automation.summary()["attention"]["unseen_count"] == 0
    eventually(lambda: temporal.status(either_server, f"automation/{automation.id}/occurrence/1") != "RUNNING")


def test_a_pause_denies_retries_to_a_scheduled_occurrence_but_not_a_manual_one(me):
    wait_then_fail = "until test -e go; do sleep 0.05; done; exit 1"
    target = built_in("command", command=wait_then_fail)
    automation = me.create(target, schedule(every="1d"), policy=retries(2))
    automation.reaches(1, "running")
    automation.command("pause")
    automation.write("go")
    assert automation.reaches(1)["attempts"] == 1
    assert automation.run()["attempts"] == 2
