from datetime import UTC, datetime, timedelta

from tests.support import flows, temporal
from tests.support.client import at, eventually, in_seconds, refusal, retries, schedule


def ticks(automation):
    return [event["trigger_envelope"]["payload"]["tick"] for event in automation.events("admitted")]


def test_a_counted_schedule_fires_on_its_grid_and_completes(me, either_server):
    automation = me.create(trigger=schedule(every="1s", count=3))
    summary = automation.becomes("completed")
    start, rows = at(summary["trigger"]["config"]["start_at"]), automation.rows()
    assert [(row["index"], row["status"]) for row in rows] == [(1, "completed"), (2, "completed"), (3, "completed")]
    assert [at(row["fired_at"]) for row in rows] == [start + timedelta(seconds=tick) for tick in ticks(automation)]
    assert ticks(automation) == sorted(set(ticks(automation)))
    assert rows[2]["user_turn"] == rows[2]["answer"]
    assert rows[2]["user_turn"] == f"[Trigger schedule@1 · occurrence 3 · fired {rows[2]['fired_at']}]\nhello"
    assert "next_fire_at" not in summary
    assert summary["capabilities"] == ["discuss"]
    eventually(lambda: temporal.status(either_server, f"automation/{automation.id}") == "COMPLETED")


def test_a_one_shot_waits_for_its_time(me):
    start = in_seconds(2)
    automation = me.create(trigger=schedule(start_at=start))
    row = automation.reaches(1)
    assert (row["fired_at"], row["trigger"]["summary"]) == (start, "schedule: once, tick 0")
    assert at(automation.events("admitted")[0]["at"]) >= at(start)
    assert automation.summary()["status"] == "completed"


def test_six_hours_of_missed_ticks_are_one_occurrence_and_then_the_old_grid(me):
    start = datetime.now(UTC) - timedelta(hours=6, seconds=1)
    automation = me.create(trigger=schedule(every="1m", start_at=start.isoformat()))
    assert at(automation.reaches(1)["fired_at"]) == start + timedelta(hours=6)
    [coalesced] = automation.events("coalesced")
    assert (coalesced["first_tick"], coalesced["last_tick"], coalesced["missed_count"]) == (0, 360, 360)
    assert at(automation.summary()["next_fire_at"]) == start + timedelta(minutes=361)


def test_a_schedule_that_is_over_fires_its_last_tick_once(me):
    automation = me.create(trigger=schedule(every="1h", start_at="2020-01-01T00:00:00Z", until="2020-01-01T03:00:00Z"))
    automation.becomes("completed")
    assert [row["fired_at"] for row in automation.rows()] == ["2020-01-01T02:00:00+00:00"]


def test_ticks_during_a_long_occurrence_coalesce(me, held):
    automation = me.create(held.target, schedule(every="1s", count=2))
    pending = at(eventually(lambda: held.calls() and automation.summary())["next_fire_at"])
    eventually(lambda: datetime.now(UTC) > pending + timedelta(seconds=2))
    assert len(automation.rows()) == 1
    held.release()
    automation.becomes("completed")
    assert len(automation.rows()) == 2
    assert automation.events("coalesced")[-1]["missed_count"] >= 2


def test_resume_skips_the_ticks_of_the_pause(me):
    automation = me.create(trigger=schedule(every="1h", start_at=in_seconds(3600)))
    automation.command("pause")
    automation.revise(trigger=schedule(every="1h", start_at=(start := in_seconds(2))))
    assert automation.run()["trigger"]["source_id"] == "manual"
    assert "next_fire_at" not in automation.becomes("paused")
    eventually(lambda: datetime.now(UTC) > at(start))
    automation.command("resume")
    summary = automation.summary()
    assert (summary["status"], summary["occurrence_count"]) == ("active", 1)
    assert at(summary["next_fire_at"]) == at(start) + timedelta(hours=1)


def test_a_one_shot_missed_in_a_pause_completes_without_running(me):
    automation = me.create()
    automation.command("pause")
    automation.revise(trigger=schedule(start_at=(start := in_seconds(3))))
    eventually(lambda: datetime.now(UTC) > at(start))
    automation.command("resume")
    assert (automation.summary()["status"], automation.rows()) == ("completed", [])


def test_a_revised_schedule_never_fires_a_past_tick(me):
    automation = me.create(trigger=schedule(every="1h"))
    automation.reaches(1)
    before = automation.summary()["trigger"]
    automation.revise(trigger=schedule(every="2s", count=1))
    after = automation.becomes("completed")["trigger"]
    assert after["binding_id"] != before["binding_id"]
    assert ticks(automation)[1] >= 1
    assert automation.rows()[0]["trigger"]["summary"] == "schedule: every hour (UTC), tick 0"
    assert automation.rows()[1]["trigger"]["summary"].startswith("schedule: every 2 seconds (UTC), tick ")


def test_a_failed_last_occurrence_still_completes_the_automation(me):
    automation = me.create(me.publish(flows.FAILS), schedule(), policy=retries(1))
    automation.becomes("completed")
    assert automation.rows()[0]["status"] == "failed"
    assert refusal(automation.try_command("run_now")) == (409, "invalid_state", None)
    automation.command("archive")
    automation.command("unarchive")
    assert automation.summary()["status"] == "completed"
