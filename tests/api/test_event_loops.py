"""A channel that leads to a webhook: a loop stops with one alert, and a short chain runs."""

from nightdesk.triggers.event_depth import DEPTH_HEADER, MAX_EVENT_DEPTH
from tests.notifications.asking import add, settled
from tests.support.client import built_in, eventually, webhook

REMINDER = built_in("reminder", prompt="Again")


def list_loop_alerts(automation):
    items = automation.client.get(f"{automation.path}/attention")["items"]
    return [item for item in items if "loop" in item["title"]]


def test_an_event_above_the_maximum_depth_is_dropped_with_one_alert(me):
    automation = me.create(REMINDER, webhook())
    statuses = [
        automation.deliver(headers={DEPTH_HEADER: str(MAX_EVENT_DEPTH + excess)}).json()["status"]
        for excess in (0, 1, 2, 10**20)
    ]
    assert statuses == ["accepted", "dropped", "dropped", "dropped"]
    assert automation.reaches(1)["status"] == "completed"
    assert (len(automation.rows()), len(list_loop_alerts(automation))) == (1, 1)


def test_a_channel_that_points_at_its_own_automation_stops(new_server):
    client = new_server(private_addresses="127.0.0.1").start().admin
    automation = client.create(REMINDER, webhook())
    url = automation.hook()["url"].replace("//localhost", "//127.0.0.1")
    channel = add(client, url)
    automation.deliver()
    eventually(lambda: list_loop_alerts(automation))
    deliveries = settled(client, channel)
    assert {delivery["status"] for delivery in deliveries} == {"delivered"}
    assert [delivery["type"] for delivery in deliveries].count("automation.loop") == 1
    summary = automation.summary()
    assert (summary["occurrence_count"], summary.get("queued_events")) == (MAX_EVENT_DEPTH + 1, None)
    assert len(list_loop_alerts(automation)) == 1
