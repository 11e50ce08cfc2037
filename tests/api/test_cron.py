from datetime import UTC, datetime, timedelta

from tests.support.client import at, cron, eventually, refusal


def test_a_new_one_waits_for_its_first_tick_and_says_when(me):
    summary = me.create(trigger=cron("0 9 1 jan *", tz="europe/paris")).summary()
    assert summary["trigger_text"] == "At 09:00 on January 1 (Europe/Paris)"
    assert summary["occurrence_count"] == 0
    assert summary["next_fire_at"].endswith("-01-01T08:00:00+00:00") and at(summary["next_fire_at"]) > datetime.now(UTC)
    assert me.create(trigger=cron("@yearly")).summary()["trigger"]["config"] == {"cron": "0 0 1 1 *", "tz": "UTC"}
    impossible = me.send("POST", "/automations", me.request(trigger=cron("0 0 31 4 *")))
    assert refusal(impossible) == (422, "invalid_definition", "trigger.config.cron")


def test_it_fires_on_the_minute(me):
    automation = me.create(trigger=cron("* * * * *", tz="Asia/Kathmandu"))
    [row, *_] = eventually(automation.rows, timeout=100)
    assert (at(row["fired_at"]).second, row["trigger"]["summary"]) == (0, "cron: * * * * * (Asia/Kathmandu)")
    assert automation.reaches(1)["status"] == "completed"
    assert at(automation.summary()["next_fire_at"]) == at(row["fired_at"]) + timedelta(minutes=1)
    automation.command("archive")
