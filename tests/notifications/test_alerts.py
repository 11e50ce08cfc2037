"""Alerts from the run that raises them to the channels that receive them."""

import threading

import pytest
from sqlmodel import select

from nightdesk.automations import telling, user_alerts
from nightdesk.automations.rules import should_report_result
from nightdesk.automations.tables import Attention, Occurrence
from nightdesk.values import utc_now
from tests.cli.conftest import cli, terminal  # noqa: F401
from tests.notifications.asking import add, settled
from tests.support import flows
from tests.support.client import Automation, agent, built_in, eventually, refusal, retries
from tests.support.scripted_model import call, fail, hold, say

FAILS_WITH = flows.code_flow("return {'success': not error, 'error': error}", "error")


def list_alerts(automation):
    return automation.client.get(f"{automation.path}/attention")["items"]


def list_pushes(user, channel, receiver):
    """(title, text without the link) of each ntfy message, once no delivery is pending."""
    settled(user, channel)
    return [(one.json["title"], one.json["message"].rpartition("\n\n")[0]) for one in receiver.requests]


def set_error(automation, error):
    target = automation.read()["definition"]["target"]
    automation.revise(target=target | {"input_data": {"error": error}})


def test_every_agent_alert_arrives_once_although_the_run_is_retried_and_fails(me, receiver, script):
    channel = add(me, receiver.ntfy)
    first, second = call("notify_user", title="Disk", message="91% full"), call("notify_user", message="Backup is late")
    automation = me.create(agent(script(first, fail(500), first, second, fail(401))), title="Host", policy=retries(5))
    assert automation.run()["status"] == "failed"
    assert [(one["event"], one["title"]) for one in list_alerts(automation)] == [
        ("notified", "Disk"),
        ("notified", "Host"),
        ("failed", "Host failed"),
    ]
    pushes = list_pushes(me, channel, receiver)
    assert len(pushes) == 3 and {("Host: Disk", "91% full"), ("Host", "Backup is late")} < set(pushes)
    assert [one["deliveries"][0]["status"] for one in list_alerts(automation)] == ["delivered"] * 3


def test_an_agent_alert_is_sent_during_the_run_and_survives_a_stop(me, receiver, script):
    add(me, receiver.ntfy)
    release = threading.Event()
    automation = me.create(agent(script(call("notify_user", message="Smoke"), hold(release, say("Done")))))
    automation.command("run_now")
    eventually(lambda: receiver.requests)
    automation.command("stop_current")
    release.set()
    assert automation.reaches(1, "cancelled")["notify"] is None
    assert [one["body"] for one in list_alerts(automation)] == ["Smoke"]


def test_on_change_drops_only_an_agent_alert_that_the_previous_run_raised(me, script):
    messages = ["Disk full", "Disk full", "Fan broken"]
    steps = [step for message in messages for step in (call("notify_user", message=message), say("Done"))]
    automation = me.create(agent(script(*steps)), notify={"on": "change"})
    assert [bool(automation.run()["notify"]) for _ in messages] == [True, False, True]
    assert [one["body"] for one in list_alerts(automation)] == ["Disk full", "Fan broken"]


@pytest.mark.parametrize(
    ("output", "on", "channel", "is_changed", "expected"),
    [
        ({"changed": False}, "change", "console", True, False),
        ({"changed": False}, None, "email", None, False),
        ({"changed": False}, "always", "console", None, True),
        ({"changed": True, "body": "Cheaper"}, "change", "console", False, True),
        (False, "change", "console", True, True),
        (False, None, "email", None, True),
        (True, "change", "email", False, False),
        (None, "change", "console", None, False),
    ],
)
def test_output_and_settings_decide_whether_a_result_is_reported(output, on, channel, is_changed, expected):
    assert should_report_result(output, {"on": on, "channels": [channel]}, is_changed=is_changed) is expected


def test_a_long_result_is_whole_and_a_retry_continues_after_the_accepted_parts(me, receiver, script):
    channel = add(me, receiver.ntfy)
    receiver.then(200)
    receiver.then(503)
    answer = " ".join(f"item{number}" for number in range(1200)) + " pay EUR 12500 by Friday"
    automation = me.create(agent(script(say(answer))), notify={"on": "always"})
    assert automation.run()["notify"]["body"] == answer[:280]
    first, rejected, *remaining = list_pushes(me, channel, receiver)
    assert rejected == remaining[0]
    assert [title for title, _ in (first, *remaining)] == ["Test (1/3)", "Test (2/3)", "Test (3/3)"]
    assert " ".join(text for _, text in (first, *remaining)) == answer
    assert [one["body"] for one in list_alerts(automation)] == [answer]


def test_a_long_failure_is_one_push_with_its_start_and_end(me, receiver):
    channel = add(me, receiver.ntfy)
    cause = "Exit status 3.\n" + "a line of output\n" * 3000 + "ERROR: no space left"
    automation = me.create(me.publish(FAILS_WITH, error=cause), policy=retries(1))
    automation.run()
    [(_, text)] = list_pushes(me, channel, receiver)
    assert text.startswith("Exit status 3.\n") and text.endswith("\nERROR: no space left") and "cut here" in text
    [alert] = list_alerts(automation)
    assert (alert["body"], alert["deliveries"][0]["truncated"]) == (cause, True)
    assert automation.summary()["attention"]["items"][0]["truncated"]
    assert me.http.get(f"{me.url}{automation.path}/alerts/1").text == cause


def test_a_failure_is_reported_once_on_each_channel(me, receivers):
    early, late, latest = (receivers.new() for _ in range(3))
    channels = [add(me, early.ntfy)]
    automation = me.create(me.publish(FAILS_WITH, error="Down"), policy=retries(1))
    automation.run()
    channels.append(add(me, late.ntfy))
    automation.run()
    automation.run()
    channels.append(add(me, latest.ntfy))
    set_error(automation, "")
    automation.run()
    titles = [
        sorted(title for title, _ in list_pushes(me, *pair))
        for pair in zip(channels, (early, late, latest), strict=True)
    ]
    assert titles == [["Test failed", "Test works again"]] * 2 + [[]]
    assert [one["resolution"] for one in list_alerts(automation)] == ["A later run completed."] * 3


def test_a_failure_that_a_channel_rejected_is_sent_again_with_the_next(me, receiver):
    channel = add(me, receiver.ntfy)
    receiver.then(403)
    automation = me.create(me.publish(FAILS_WITH, error="Down"), policy=retries(1))
    for _ in range(3):
        automation.run()
        settled(me, channel)
    assert [one["status"] for one in settled(me, channel)] == ["delivered", "failed"]


def test_a_retried_failure_says_that_it_is_resolved(me, receiver):
    channel = add(me, receiver.ntfy)
    automation = me.create(me.publish(FAILS_WITH, error="Down"), policy=retries(1))
    for _ in range(3):
        receiver.then(503)
    automation.run()
    eventually(lambda: receiver.requests)
    set_error(automation, "")
    automation.run()
    receiver.answers.clear()
    assert "Resolved: Test failed" in [title for title, _ in list_pushes(me, channel, receiver)]


def test_a_rejecting_channel_raises_one_alert_and_marks_each_occurrence(me, receivers, db, cli):  # noqa: F811
    phone, tablet = receivers.new(), receivers.new()
    channels = add(me, phone.ntfy, name="Phone"), add(me, tablet.ntfy, name="Tablet")
    for _ in range(2):
        phone.then(403)
    tablet.then(200)
    tablet.then(403)  # the notice about the phone, whose failure is not reported in turn
    automation = me.create(built_in("reminder", prompt="Stretch"))
    for _ in range(2):
        automation.run()
        for channel in channels:
            settled(me, channel)
    alerts = list_alerts(automation)
    assert [one["event"] for one in alerts] == ["notified", "undelivered", "notified"]
    assert alerts[1]["title"] == "A notification did not reach Phone" and "403" in alerts[1]["body"]
    assert {one["channel"]: one["status"] for one in alerts[2]["deliveries"]} == {
        "Phone": "failed",
        "Tablet": "delivered",
    }
    assert (len(phone.requests), len(tablet.requests)) == (2, 3)
    assert all("Phone" in [mark["channel"] for mark in row["undelivered"]] for row in automation.rows())
    assert "Not delivered to Phone. The server answered 403" in cli("inbox")


def test_alerts_without_an_automation_reach_the_inbox_and_the_channels(me, receiver, db, tell, cli):  # noqa: F811
    channel = add(me, receiver.ntfy, name="Phone")
    with db.write() as session:
        telling.tell_user(session, me.id, "downtime", {"title": "Nightdesk was down", "body": "For 3 h."}, utc_now())
    assert list_pushes(me, channel, receiver) == [("Nightdesk was down", "For 3 h.")]
    receiver.then(404)
    tell("key.expiring")
    settled(me, channel)
    downtime, undelivered = me.get("/inbox")["system"]["items"]
    assert (downtime["deliveries"][0]["status"], undelivered["event"]) == ("delivered", "undelivered")
    assert refusal(me.send("POST", "/inbox/seen", {"attention_cursor": "att1:3"}))[0] == 422
    assert "For 3 h." in cli("inbox", "--seen")
    assert "system" not in me.get("/inbox")
    assert "Nightdesk was down" in me.http.get(f"{me.url}/seen").text


def test_each_budget_hold_is_reported_and_resolved(me, script):
    automation = me.create(agent(script(say("done", tokens=40_000))), policy={"daily_tokens": 50_000})
    automation.run()
    for index, budget in ((2, 90_000), (3, 130_000)):
        automation.run("waiting")
        assert "resolution" not in list_alerts(automation)[-1]
        automation.revise(policy={"daily_tokens": budget})
        automation.reaches(index)
    assert [(one["event"], one["resolution"]) for one in list_alerts(automation)] == [
        ("held", "The run continued.")
    ] * 2


def test_resuming_resolves_the_pause_but_not_the_failure(me):
    automation = me.create(me.publish(flows.FAILS), policy=retries(1) | {"pause_after_failures": 1})
    automation.run()
    automation.command("resume")
    assert [one.get("resolution") for one in list_alerts(automation)] == [None, "It was resumed."]


def test_outgoing_events_carry_the_occurrence_depth_plus_one(me, receivers, db, held):
    webhook, phone = receivers.new(), receivers.new()
    webhook.subscribe(me)
    add(me, phone.ntfy)
    automation = me.create(held.target, notify={"on": "always"})
    automation.command("run_now")
    eventually(held.calls)
    with db.write() as session:
        session.get_one(Occurrence, (automation.id, 1)).event_depth = 2
    held.release()
    eventually(lambda: webhook.requests and phone.requests)
    assert [one.requests[0].headers["nightdesk-event-depth"] for one in (webhook, phone)] == ["3", "3"]
    assert webhook.events()[0]["depth"] == 3


def test_an_automation_created_again_under_the_same_id_still_notifies(me, receiver):
    channel, request = add(me, receiver.ntfy), me.request(built_in("reminder", prompt="Stretch"))
    for _ in range(2):
        automation = Automation(me, me.post("/automations", request)["automation_id"])
        automation.run()
        settled(me, channel)
        automation.command("archive")
        me.ok("DELETE", automation.path)
    assert len(receiver.requests) == 2


def test_a_separate_worker_links_to_the_server(new_server, server, receiver):
    api = new_server("--no-worker", private_addresses=receiver.address, **server.shared_temporal()).start()
    del api.settings["port"]
    api.start_worker()
    receiver.subscribe(api.admin)
    api.admin.create(built_in("reminder", prompt="Stretch")).run()
    assert eventually(receiver.events)[0]["url"].startswith(f"http://localhost:{api.port}/automations/")


def test_an_agent_alert_outside_an_automation_is_delivered_too(me, receiver, script):
    channel = add(me, receiver.ntfy)
    me.run_reaches(me.start(agent(script(call("notify_user", title="Build", message="It passed"), say("Done")))))
    assert list_pushes(me, channel, receiver) == [("Build", "It passed")]
    assert [one["kind"] for one in me.get("/inbox")["system"]["items"]] == ["notify"]


def test_retention_keeps_unseen_system_alerts_and_the_newest(me, db):
    def prune_after_seeing(seq):
        me.post("/inbox/seen", {"attention_cursor": f"att1:{seq}"})
        with db.write() as session:
            user_alerts.delete_seen(session, utc_now())
            return sorted(session.exec(select(Attention.seq).where(Attention.user_id == me.id)))

    with db.write() as session:
        for _ in range(3):
            telling.tell_user(session, me.id, "downtime", {"title": "Down", "body": ""}, utc_now())
    assert [prune_after_seeing(1), prune_after_seeing(3)] == [[2, 3], [3]]


def test_an_alert_that_the_previous_release_deferred_is_raised(me, db, held):
    automation = me.create(held.target)
    automation.command("run_now")
    eventually(held.calls)
    with db.write() as session:
        session.get_one(Occurrence, (automation.id, 1)).notify = {"title": None, "body": "Disk full"}
    held.release()
    assert automation.reaches(1)["notify"] == {"title": "Test", "body": "Disk full"}
    assert [one["body"] for one in list_alerts(automation)] == ["Disk full"]
