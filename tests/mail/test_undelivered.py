"""Mailed alerts: that each is sent, and that a rejected one is reported."""

import pytest

from nightdesk.mail.smtp import choose_ehlo_name
from tests.support.client import agent, built_in, eventually, retries
from tests.support.scripted_model import call, fail, say

EMAIL_CHANNEL = {"channels": ["console", "email"]}


def test_a_rejected_result_raises_an_alert_and_is_reported_to_the_user(me, box):
    notify = EMAIL_CHANNEL | {"recipients": ["nobody@example.com"]}
    automation = me.create(built_in("reminder", prompt="Invoice"), notify=notify)
    automation.run()
    [mark] = eventually(lambda: automation.rows()[0].get("undelivered"))
    assert mark["channel"] == "Mail" and "550" in mark["error"]
    result, undelivered = automation.summary()["attention"]["items"]
    assert (result["deliveries"][0]["status"], undelivered["kind"]) == ("failed", "failure")
    [(recipients, message)] = box.mailed(1)
    assert (recipients, message["Subject"]) == ([box.address], "Test: A notification did not reach Mail")


def test_agent_alerts_and_the_result_are_each_mailed_with_their_depth(me, box, script):
    steps = call("notify_user", title="Disk", message="91% full"), call("notify_user", message="Late"), say("Checked")
    me.create(agent(script(*steps)), notify=EMAIL_CHANNEL).run()
    messages = [message for _, message in box.mailed(3)]
    assert {(one["Subject"], one.get_content().splitlines()[0]) for one in messages} == {
        ("Test: Disk", "91% full"),
        ("Test", "Late"),
        ("Test", "Checked"),
    }
    assert {one["Nightdesk-Event-Depth"] for one in messages} == {"1"}


def test_a_retry_does_not_repeat_mail_whose_outcome_is_unknown(me, box, script):
    box.answers.append(None)
    send = call("send_email", to="self", subject="Hi", body="Text")
    me.ok("PATCH", "/me/email", {"mail_failures": False})
    row = me.create(agent(script(send, fail(500))), policy=retries(3)).run()
    assert (row["status"], row["attempts"], len(box.sent)) == ("failed", 1, 1)


@pytest.mark.parametrize(
    ("url", "machine_name", "expected"),
    [
        ("https://desk.example.org:8443", "nas", "desk.example.org"),
        ("http://localhost:8080", "NAS.example.net", "nas.example.net"),
        ("http://192.0.2.7:8080", "laptop.local", "example.com"),
        ("http://[::1]:8080", "localhost.localdomain", "example.com"),
        ("http://nas.lan:8080", "ip-10-0-0-1.ec2.internal", "example.com"),
        ("http://localhost:8080", "3f9c2a1b7d10", "example.com"),
    ],
)
def test_ehlo_uses_a_qualified_host_name(url, machine_name, expected):
    assert choose_ehlo_name(url, machine_name, "ada@example.com") == expected
