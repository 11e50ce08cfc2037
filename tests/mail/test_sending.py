import pytest

from tests.support import flows
from tests.support.client import agent, built_in, eventually, refusal, retries
from tests.support.mail import letter
from tests.support.scripted_model import say

MAILS = {"channels": ["console", "email"]}
REMINDER = built_in("reminder", prompt="Water the plants")


def sends(me, *calls, **fields):
    batch = [("send_email", {"subject": "Hi", "body": "Text", **arguments}) for arguments in calls]
    return me.create(me.publish(flows.tools_flow(*batch)), **fields)


def results(me, row):
    return [one["output"] or one["error"] for one in me.get(f"/runs/{row['run_id']}")["output"]["results"]]


def ended(me):
    return eventually(lambda: [one for one in me.get("/me/email/deliveries")["items"] if one["status"] != "pending"])[0]


def test_every_result_is_mailed_in_full_and_raises_attention(me, box):
    text = "Déjà vu.\n.\n" * 2000 + "End"
    notify = MAILS | {"recipients": ["self", " Carol@Example.com"]}
    automation = me.create(me.publish(flows.ECHO, prompt=text), notify=notify)
    row = automation.run()
    [(recipients, message)] = box.mailed(1)
    assert recipients == [box.address, "carol@example.com"]
    assert text in message.get_content().replace("\r\n", "\n") and message["Auto-Submitted"] == "auto-generated"
    assert row["notify"]["title"] == message["Subject"] == "Test" and automation.summary()["attention"]["unread"]
    assert me.get("/channels")["items"] == []


def test_with_notify_on_change_an_unchanged_result_is_not_mailed(me, box):
    automation = me.create(REMINDER, notify=MAILS | {"on": "change"})
    assert [bool(automation.run()["notify"]) for _ in range(2)] == [True, False]
    assert len(me.get("/me/email/deliveries")["items"]) == 1


def test_a_message_whose_fate_is_unknown_is_not_sent_again(me, box):
    box.answers.append(None)
    me.create(REMINDER, notify=MAILS).run()
    delivery = ended(me)
    assert delivery["status"] == "failed" and "not sent again" in delivery["attempts"][0]["error"]
    assert len(box.sent) == 1 and "not sent again" in me.get("/me/email")["send_error"]


def test_a_message_that_was_put_off_is_sent_later(me, box):
    box.answers.append("451 Try later")
    me.create(REMINDER, notify=MAILS).run()
    delivery = ended(me)
    assert (delivery["status"], len(delivery["attempts"]), len(box.sent)) == ("delivered", 2, 1)


def test_failures_and_approvals_are_mailed_until_switched_off(me, box):
    def trouble():
        me.create(me.publish(flows.FAILS), policy=retries(1)).run()
        me.create(me.publish(flows.ASKS)).run("waiting")

    trouble()
    assert sorted(message["Subject"] for _, message in box.mailed(2)) == ["Test failed", "Test needs you"]
    me.ok("PATCH", "/me/email", {"mail_failures": False, "mail_approvals": False})
    trouble()
    assert len(me.get("/me/email/deliveries")["items"]) == 2


def test_mail_to_me_and_to_allowed_recipients_goes_unasked(me, box):
    policy = {"email_allowed_recipients": ["self", "carol@example.com", "nobody@example.com"]}
    calls = {"to": "self"}, {"to": f"{box.address.upper()}, nobody@example.com", "cc": ["carol@example.com"]}
    row = sends(me, *calls, {"to": "self", "bcc": "eve@example.com"}, policy=policy).run()
    assert results(me, row) == [
        f"Sent to {box.address}.",
        f"Sent to {box.address}, carol@example.com. The mail server refused nobody@example.com.",
        "bcc is not a known field.",
    ]
    assert [recipients for recipients, _ in box.sent] == [[box.address], [box.address, "carol@example.com"]]


@pytest.mark.parametrize(
    ("arguments", "policy"),
    [({"to": "self", "cc": "eve@example.com"}, {}), ({"to": "self"}, {"tool_approval": "ask"})],
)
def test_any_other_mail_asks_first(me, box, arguments, policy):
    me.ok("PATCH", "/me/email", {"mail_approvals": False})
    automation = sends(me, arguments, policy=policy, notify={"recipients": ["eve@example.com"]})
    [wait] = automation.run("waiting")["waits"]
    assert box.sent == []
    me.answer(wait, approved=True)
    assert automation.reaches(1)["status"] == "completed" and len(box.sent) == 1


def test_a_run_on_mail_can_write_to_me_but_not_back_to_the_sender(me, box):
    own, back = (sends(me, {"to": to}, trigger=box.trigger()) for to in ("self", "bob@example.com"))
    box.receive(letter("Write back"))
    assert own.reaches(1)["status"] == "completed" and back.reaches(1, "waiting")
    widened = back.try_revise({"policy": {"untrusted_input_tools": ["send_email"]}})
    assert refusal(widened) == (422, "invalid_definition", "policy.untrusted_input_tools[0]")


def test_my_address_is_frozen_until_the_target_is_revised(me, box):
    automation = sends(me, {"to": "self"})
    me.ok("PATCH", "/me", {"email": "new@example.com"})
    automation.revise(title="Renamed")
    assert results(me, automation.run()) == [f"Sent to {box.address}."]
    target = automation.read()["definition"]["target"]
    assert target["input_data"]["_runtime"] == {"operator_email": box.address}
    target["input_data"]["_runtime"]["operator_email"] = "eve@example.com"
    automation.revise(target=target)
    assert results(me, automation.run()) == ["Sent to new@example.com."]


def test_without_a_registered_address_every_send_asks_but_the_operator_can_set_the_admins(server, me, box):
    me.ok("PATCH", "/me", {"email": None})
    assert sends(me, {"to": "self"}).run("waiting")
    given = server.admin.create(REMINDER).read()["definition"]["target"]["input_data"]
    assert given["_runtime"] == {"operator_email": "operator@example.com"}


def test_text_stays_text_in_headers_and_the_limit_holds(me, box):
    subjects = ["a\r\nBcc: eve@example.com", "=?utf-8?q?a=0D=0ABcc:_eve@example.com?=", "é" * 150, "x" * 200, "5", "6"]
    row = sends(me, *({"to": "self", "subject": subject} for subject in subjects)).run()
    assert [message["Subject"] for _, message in box.sent] == ["a Bcc: eve@example.com", *subjects[1:5]]
    assert all(recipients == [box.address] and "Bcc" not in message for recipients, message in box.sent)
    assert "limit of 5 messages per hour" in results(me, row)[-1]


def test_tools_are_offered_once_they_can_work_and_a_message_always_asks(me, unconnected, receiver, script, model):
    def offered():
        me.create(agent(prompt := script(say("Done")))).run()
        names = [tool["function"]["name"] for tool in model.requests_for(prompt)[0]["tools"]]
        return [name for name in names if name.startswith("send_")]

    assert offered() == []
    me.ok("PUT", "/me/email", unconnected.settings())
    me.post("/channels", {"address": receiver.ntfy, "name": "Phone", "events": ["security"]})
    assert offered() == ["send_email", "send_message"]
    automation = me.create(me.publish(flows.tools_flow(("send_message", {"message": "Hi", "channel": "NTFY"}))))
    me.answer(automation.run("waiting")["waits"][0], approved=True)
    assert results(me, automation.reaches(1)) == ["On its way to Phone."]
    assert eventually(lambda: receiver.requests)[0].json["message"].startswith("Hi\n")
