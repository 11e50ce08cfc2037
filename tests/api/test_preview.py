"""The preview lists the runs that then happen, and a retry waits as long as the user asked."""

from datetime import timedelta

import pytest

from nightdesk.automations.tables import Automation, Occurrence
from tests.support import flows
from tests.support.broker import desk_of
from tests.support.client import at, cron, in_seconds, refusal, retries, schedule

HOUR = 3600


def get_fire_times(client, trigger, **fields):
    return client.post("/trigger-sources/preview", {"trigger": trigger, "count": 20, **fields})["fire_times"]


def test_an_edited_schedule_restarts_its_count_in_the_preview_and_in_the_runs(me):
    start_at = in_seconds(-2.5 * HOUR)
    automation = me.create(trigger=schedule(start_at=start_at, every="1h", count=3))
    automation.reaches(1)
    unchanged_times = get_fire_times(me, automation.summary()["trigger"], automation_id=automation.id)
    assert (len(unchanged_times), unchanged_times[0]) == (2, automation.summary()["next_fire_at"])

    edited_trigger = schedule(start_at=start_at, every="1s", count=3)
    assert len(get_fire_times(me, edited_trigger, automation_id=automation.id)) == 3
    assert len(get_fire_times(me, edited_trigger, after=in_seconds(-1))) == 3
    automation.revise(trigger=edited_trigger)
    assert automation.becomes("completed")["occurrence_count"] == 1 + 3


def test_a_past_start_is_one_immediate_run_that_counts_and_shows_its_merged_ticks(server, me):
    trigger = schedule(start_at=in_seconds(-2.5 * HOUR), every="1h", count=2)
    immediate_time, next_time = get_fire_times(me, trigger)
    automation = me.create(trigger=trigger)
    assert at(immediate_time) <= at(automation.reaches(1)["started_at"])
    assert automation.summary()["next_fire_at"] == next_time
    with desk_of(server) as desk, desk.db.read() as session:
        coalesced = session.get_one(Occurrence, (automation.id, 1)).coalesced
    assert coalesced == {"first_tick": 0, "last_tick": 2, "missed_count": 2}


def test_a_revision_preview_is_refused_like_the_revision(server, me):
    automation = me.create()
    request = {"trigger": schedule(start_at=in_seconds(-60)), "automation_id": automation.id}
    assert refusal(me.send("POST", "/trigger-sources/preview", request))[:2] == (422, "invalid_definition")
    assert server.new_user().send("POST", "/trigger-sources/preview", request).status_code == 404


def test_a_stored_trigger_that_is_now_invalid_can_be_sent_back(server, me):
    automation = me.create(trigger=cron("@yearly"))
    with desk_of(server) as desk, desk.db.write() as session:
        row = session.get_one(Automation, automation.id)
        row.trigger = row.trigger | {"config": {"cron": "*/90 0 1 1 *", "tz": "UTC"}}
    automation.revise(title="Renamed", trigger=automation.summary()["trigger"])
    assert automation.summary()["trigger"]["config"]["cron"] == "*/90 0 1 1 *"


@pytest.mark.parametrize(
    ("created_policy", "revised_policy", "expected_minutes"),
    [
        (retries(2, "1h"), None, 60),
        (retries(2), retries(2, "1h"), 60),
        (retries(2, "1h"), retries(2, "2h"), 120),
    ],
)
def test_the_first_retry_waits_for_the_initial_delay(me, created_policy, revised_policy, expected_minutes):
    automation = me.create(me.publish(flows.FAILS), policy=created_policy)
    if revised_policy:
        automation.revise(policy=revised_policy)
    automation.run("backoff")
    [event] = automation.events("retry_scheduled")
    assert at(event["retry_at"]) - at(event["at"]) == timedelta(minutes=expected_minutes)
    automation.command("archive")
