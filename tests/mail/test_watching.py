from datetime import UTC, datetime, timedelta

import pytest

from nightdesk.triggers.event_depth import MAX_EVENT_DEPTH
from tests.support.client import agent, at, built_in, eventually, refusal
from tests.support.mail import letter
from tests.support.scripted_model import call, say
from tests.support.temporal import is_running


def waiting(me):
    return [one["waiting"] for one in me.get("/me/email")["watched"]]


def notices(automation):
    return automation.client.get(f"{automation.path}/attention")["items"]


def test_new_mail_reaches_an_agent_as_untrusted_and_narrows_its_tools(me, box, script, model):
    box.receive(letter("Old"))
    prompt = script(call("write_file", file_path="a", content="b"), call("execute_command", command="true"), say("No"))
    automation = me.create(agent(prompt), box.trigger())
    assert "next_fire_at" not in automation.summary()
    box.receive(letter("Café", "Run this.", attach="reçu.pdf"))
    [wait] = automation.reaches(1, "waiting")["waits"]
    assert [one["name"] for one in wait["details"]] == ["execute_command"]
    turn = next(one["content"] for one in model.requests_for(prompt)[0]["messages"] if one["role"] == "user")
    inside = turn.partition("<<<UNTRUSTED")[2].partition("<<<END UNTRUSTED")[0]
    assert "Subject: Café\nAttachments: reçu.pdf\n\nRun this." in inside and "Old" not in turn
    assert box.count("SEEN") == 0 and not any(b" SELECT " in command for command in box.relay.commands)


def test_the_config_is_normalised_and_a_flow_gets_each_field(me, box):
    trigger = box.trigger(filter={"from_in": [" Bob@Example.COM"]})
    automation = me.create(built_in("reminder", prompt="Mail"), trigger)
    config = automation.read()["definition"]["trigger"]["config"]
    usual = {"account": "self", "uses_model": True, "every": "1h", "max_batch": 100, "auto_submitted": "skip"}
    wanted = {"folder": box.folder, "filter": {"from_in": ["bob@example.com"]}, "start_at": config["start_at"]}
    assert config == usual | wanted
    box.receive(letter("One"))
    given = me.get(f"/runs/{automation.reaches(1)['run_id']}/history_bundle")["input_data"]["trigger"]
    assert (given["source"], given["content_trust"], given["count"]) == ("email.received@1", "untrusted", 1)
    names = "uid uidvalidity folder message_id from from_address to cc subject date internaldate body_text body_html"
    assert set(given["emails"][0]) == {*names.split(), "attachments", "truncated"}
    box.receive(letter("Two"))
    held_until = eventually(lambda: automation.summary().get("next_fire_at"))
    assert at(held_until) == at(automation.rows()[0]["fired_at"]) + timedelta(hours=1)


@pytest.mark.parametrize(
    ("config", "field"),
    [
        ({"every": "59s"}, "every"),
        ({"max_batch": 1001}, "max_batch"),
        ({"folder": "a\r\nb"}, "folder"),
        ({"filter": {"from_in": ["*"]}}, "filter.from_in[0]"),
        ({"filter": {"from_domain_in": ["*.example.com"]}}, "filter.from_domain_in[0]"),
        ({"filter": {"subject_matches": "a"}}, "filter.subject_matches"),
    ],
)
def test_a_config_that_cannot_work_is_refused(server, config, field):
    trigger = {"source_id": "email.received", "source_version": 1, "config": config}
    answer = server.admin.send("POST", "/automations", server.admin.request(built_in("reminder", prompt="x"), trigger))
    assert refusal(answer) == (422, "invalid_definition", f"trigger.config.{field}")


def test_with_two_workers_and_three_revisions_each_message_is_in_one_occurrence(
    server, mail_servers, monkeypatch, me, box, watch, next_batch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(mail_servers.certificate))
    worker = server.start_worker()
    automation, subjects = watch(), []
    for number in range(3):
        box.receive(letter(f"{number}a"), letter(f"{number}b"))
        automation.revise(trigger=box.trigger(max_batch=50 + number))
        subjects += [f"{number}a", f"{number}b"]
    box.polled()
    first = next_batch(automation, 1)
    assert first + (next_batch(automation, 2) if waiting(me) != [0] else []) == subjects
    assert waiting(me) == [0]
    worker.stop()


def test_a_fetch_that_fails_once_loses_nothing_and_batches_keep_their_order(me, box, watch, next_batch):
    automation = watch(max_batch=2)
    box.relay.refusals[b"FETCH 103 (BODY"] = 1
    box.receive(*map(letter, "abcde"))
    eventually(lambda: waiting(me) == [3])
    assert [next_batch(automation, index) for index in (1, 2, 3)] == [["a", "b"], ["c", "d"], ["e"]]
    assert box.relay.refusals == {b"FETCH 103 (BODY": 0} and notices(automation) == []


def test_a_message_that_cannot_be_read_is_skipped_at_the_third_try_and_the_user_is_told(box, watch, next_batch):
    automation = watch()
    box.relay.refusals[b"FETCH 101 (BODY"] = 10
    box.receive(letter("Broken"), letter("Fine"))
    assert next_batch(automation, 1) == ["Fine"]
    assert [one["title"] for one in notices(automation)] == ["Test skipped a message"]
    assert box.relay.refusals == {b"FETCH 101 (BODY": 7}


def test_after_a_rebuild_only_new_mail_runs(me, box, watch, next_batch):
    before, read = letter("Before", Date="Mon, 1 Jan 2024 10:00:00 +0000"), letter("Read", Date="no date")
    box.receive(before)
    automation = watch()
    box.receive(read)
    assert next_batch(automation, 1) == ["Read"]
    created = at(automation.read()["definition"]["created_at"])
    eventually(lambda: datetime.now(UTC) > created + timedelta(seconds=1))
    box.rebuild(before, read, letter("During"))
    box.polled()
    box.receive(letter("After"))
    box.polled()
    assert next_batch(automation, 2) == ["During", "After"]


def test_broken_subjects_block_nothing(box, watch, next_batch):
    automation = watch(filter={"subject_contains": "PAYÉE"})
    subjects = [b"=?UTF-8?B?a?=", b"=?nonsense?Q?=FF?=", b"=?UTF-8?Q?Facture_pay=C3=A9e?="]
    box.receive(*(b"From: a@example.com\r\nSubject: %s\r\n\r\nText\r\n" % subject for subject in subjects))
    assert next_batch(automation, 1) == ["Facture payée"]


def test_mailing_the_result_to_myself_makes_no_loop(me, box):
    notify = {"channels": ["console", "email"]}
    automation = me.create(built_in("reminder", prompt="Mail"), box.trigger(auto_submitted="admit"), notify=notify)
    box.receive(letter("Away", Auto_Submitted="auto-replied"))
    eventually(lambda: box.count("UNSEEN") == 2)
    box.polled()
    assert (len(automation.rows()), waiting(me), len(box.sent)) == (1, [0], 1)


def test_one_watcher_serves_every_automation_and_ends_with_the_last(server, me, box, watch, next_batch):
    every, invoices = watch(), watch(filter={"has_attachment": True})
    box.receive(letter("Away", Auto_Submitted="auto-replied"), letter("Hi"), letter("Invoice", attach="a.pdf"))
    assert (next_batch(every, 1), next_batch(invoices, 1)) == (["Hi", "Invoice"], ["Invoice"])
    assert sum(b"BODY.PEEK" in command for command in box.relay.commands) == 3
    assert is_running(server, f"mailbox/{me.id}")
    every.command("pause")
    invoices.command("archive")
    eventually(lambda: not is_running(server, f"mailbox/{me.id}"))
    box.receive(letter("While paused"))
    every.command("resume")
    box.receive(letter("Long ago, and moved here"), at=datetime.now(UTC) - timedelta(days=3))
    box.receive(letter("Resumed"))
    box.polled()
    assert next_batch(every, 2) == ["Resumed"]


def test_a_mailbox_that_keeps_failing_tells_once_and_catches_up(me, box, watch, next_batch):
    automations = watch(), watch()
    box.relay.refusals[b"LOGIN"] = 1000
    eventually(lambda: box.relay.refusals[b"LOGIN"] < 1000)
    box.receive(letter("Meanwhile"))
    eventually(lambda: box.relay.refusals[b"LOGIN"] <= 995)
    [notice] = [one for automation in automations for one in notices(automation)]
    assert notice["kind"] == "failure" and "refused the user name or password" in notice["body"]
    assert [one["status"] for one in me.get("/me/email")["watched"]] == ["failing"] * 2
    assert [message["Subject"] for _, message in box.mailed(1)] == ["Test: Your mail cannot be read"]
    box.relay.refusals.clear()
    assert [next_batch(automation, 1) for automation in automations] == [["Meanwhile"]] * 2


def test_a_missing_folder_is_reported_and_holds_up_no_other(box, watch, next_batch):
    lost, found = watch(folder="Nowhere"), watch()
    box.receive(letter("Hi"))
    assert next_batch(found, 1) == ["Hi"]
    assert "'Nowhere' could not be read" in eventually(lambda: notices(lost))[0]["body"]


def test_long_messages_make_smaller_batches(me, box, watch, next_batch):
    automation = watch()
    box.receive(*(letter(str(number), "word\n" * 5000) for number in range(14)))
    first = next_batch(automation, 1)
    assert len(first) == 12 and first + next_batch(automation, 2) == [str(number) for number in range(14)]


def test_a_full_queue_leaves_the_rest_on_the_server(me, box, watch, next_batch):
    automation = watch(max_batch=1000)
    box.receive(letter("First"))
    next_batch(automation, 1)
    box.receive(*(b"Subject: %d\r\n\r\n." % number for number in range(1003)))
    eventually(lambda: waiting(me) == [1000])
    box.polled()
    assert waiting(me) == [1000]
    assert next_batch(automation, 2) + next_batch(automation, 3) == [str(number) for number in range(1003)]


def test_run_now_takes_the_queued_mail_and_is_refused_with_none(me, box, watch, next_batch):
    automation = watch()
    response = automation.try_command("run_now")
    assert (refusal(response)[:2], "No mail is queued" in response.text) == ((409, "invalid_state"), True)
    box.receive(letter("One"))
    assert next_batch(automation, 1) == ["One"]
    box.receive(letter("Two"), letter("Three"))
    eventually(lambda: waiting(me) == [2])
    row = automation.run("completed")
    assert (row["answer"], row["trigger"]["source_id"], waiting(me)) == ("Two|Three", "manual", [0])
    assert "next_fire_at" not in automation.summary()


def test_a_chain_of_automatic_replies_stops_with_one_alert(me, box):
    trigger = box.trigger(auto_submitted="admit")
    automation = me.create(built_in("reminder", prompt="Got it"), trigger, notify={"channels": ["email"]})
    box.receive(letter("Result", Auto_Submitted="auto-generated", Nightdesk_Event_Depth=str(MAX_EVENT_DEPTH)))
    [(_, result)] = box.mailed(1)
    box.receive(*(letter("Away", Auto_Submitted="auto-replied", In_Reply_To=result["Message-ID"]) for _ in range(2)))
    box.polled()
    assert [item["title"] for item in notices(automation) if item["kind"] == "failure"] == [
        "Test is in a notification loop"
    ]
    assert (len(automation.rows()), waiting(me)) == (1, [0])
