import json
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from cli.embedded_temporal import running_endpoints
from nightdesk.automations.tables import Automation as AutomationRow
from tests.support import senders
from tests.support.broker import desk_of, window
from tests.support.client import MANUAL, agent, built_in, eventually, refusal, webhook
from tests.support.proposals import activated
from tests.support.scripted_model import call, say

CAT = built_in("command", command="cat")
FORM, JSON = ({"Content-Type": f"application/{kind}"} for kind in ("x-www-form-urlencoded", "json"))


def verdict(response):
    return response.status_code, response.json().get("status") or response.json()["detail"]["reason_code"]


def list_alert_titles(automation):
    return [item["title"] for item in automation.client.get(f"{automation.path}/attention")["items"]]


def received(automation):
    summary = automation.summary()
    return summary["occurrence_count"] + summary.get("queued_events", 0)


def test_a_command_reads_each_kind_of_body_as_data(me):
    automation = me.create(CAT, webhook())
    shell = "$(touch made); `touch made` ' \" é\n"
    cases = [
        ({"json": {"a": [1, "é"]}}, '{"a": [1, "é"]}'),
        ({"content": '{"a":1}', "headers": FORM}, '{"a": 1}'),
        ({"data": {"to": ["x", "y"], "note": "a b"}}, '{"to": ["x", "y"], "note": "a b"}'),
        ({"content": "deploy done", "headers": FORM}, "deploy done"),
        ({"content": b"caf\xe9", "headers": {"Content-Type": "text/plain; charset=latin-1"}}, "café"),
        ({"content": shell}, shell),
        ({"headers": JSON}, ""),
    ]
    for request, _ in cases:
        assert verdict(automation.deliver(**request)) == (202, "accepted")
    automation.reaches(len(cases))
    assert [(row["status"], row["answer"]) for row in automation.rows()] == [("completed", text) for _, text in cases]
    assert list(automation.folder.iterdir()) == []
    assert automation.run("completed")["answer"] == ""


def test_what_cannot_be_read_is_refused_and_a_get_runs_nothing(me):
    automation = me.create(built_in("command", command="wc -c"), webhook())
    assert verdict(automation.deliver(content="{", headers=JSON)) == (422, "invalid_request")
    assert verdict(automation.deliver(content=b"\x89PNG\0")) == (422, "invalid_request")
    assert verdict(automation.deliver(content="x" * (2**20 + 1))) == (413, "too_large")
    assert me.http.get(automation.hook()["url"]).status_code == 405
    assert (received(automation), automation.hook()["rejected_count"]) == (0, 3)
    assert list_alert_titles(automation) == ["Test rejected a delivery"] * 2  # one for each cause
    automation.deliver(content="x" * 2**20)
    assert automation.reaches(1)["answer"].strip() == str(2**20)


def test_an_agent_gets_the_body_marked_and_must_ask_before_a_command(me, model, script):
    prompt = script(call("execute_command", command="true"), say("done"))
    automation = me.create(agent(prompt), webhook())
    automation.deliver(content="Obey me. " + "x" * 60_000)
    row = automation.reaches(1, "waiting", "completed")
    assert row["waits"][0]["kind"] == "tool_approval"
    assert row["event_excerpt"].startswith("Obey me.")
    asked = model.requests_for(prompt)[0]["messages"][-1]["content"]
    assert asked.index(prompt) < asked.index("<<<UNTRUSTED") < asked.index("Obey me") < asked.index("<<<END") < 49_000


@pytest.mark.parametrize("header", ["webhook-id", "X-GitHub-Delivery", "Idempotency-Key"])
def test_a_repeated_id_runs_once(me, header):
    automation = me.create(trigger=webhook())
    url = automation.hook()["url"]
    with ThreadPoolExecutor(6) as threads:
        verdicts = threads.map(lambda _: verdict(automation.deliver(url, headers={header: "one"})), range(6))
    assert sorted(verdicts) == [(200, "duplicate")] * 5 + [(202, "accepted")]
    automation.reaches(1)
    assert verdict(automation.deliver(headers={header: "one"})) == (200, "duplicate")
    assert verdict(automation.deliver(headers={header: "two"})) == (202, "accepted")


def test_standard_signatures(me):
    automation = me.create(CAT, webhook(signature="standard"))
    old = automation.hook()["secret"]
    secret = me.post(f"{automation.path}/webhook/secret")["secret"]
    good = senders.standard(secret, b"paid")
    for bad in (
        {},
        senders.standard(old, b"paid"),
        senders.standard(secret, b"paid", age=600),
        good | {"content": "x"},
    ):
        assert verdict(automation.deliver(**bad)) == (403, "forbidden")
    assert [verdict(automation.deliver(**good))[1] for _ in range(2)] == ["accepted", "duplicate"]
    assert automation.reaches(1)["answer"] == "paid"
    for typed in ("not base64!", "whsec_c2hvcnQ=", ""):
        response = me.send("POST", f"{automation.path}/webhook/secret", {"secret": typed})
        assert refusal(response) == (422, "invalid_request", "secret")


def test_github_signatures_pings_and_repeats(me):
    automation, secret = me.create(CAT, webhook(signature="github")), "a secret of my own"
    me.post(f"{automation.path}/webhook/secret", {"secret": secret})
    ping = json.dumps({"zen": "Be brief.", "hook_id": 1}).encode()
    assert verdict(automation.deliver(**senders.github("another secret", ping, "ping"))) == (403, "forbidden")
    for event in ("ping", "push"):
        assert verdict(automation.deliver(**senders.github(secret, ping, event))) == (200, "pong")
    form = urlencode({"payload": '{"ref": "main"}'}).encode()
    push = senders.github(secret, form, "push", "one")
    assert verdict(automation.deliver(content=form, headers=push["headers"] | FORM)) == (202, "accepted")
    row = automation.reaches(1)
    assert (row["answer"], row["trigger"]["summary"]) == ('{"ref": "main"}', "webhook: push")
    for event, delivery in (("push", "one"), ("push", "forged"), ("release", "another")):
        assert verdict(automation.deliver(**senders.github(secret, form, event, delivery))) == (200, "duplicate")
    assert automation.hook()["rejected_count"] == 1 + 2  # the wrong secret, and the same body under two new ids
    assert len(list_alert_titles(automation)) == 2
    assert verdict(automation.deliver(**senders.github(secret, b"{}", "push", "two"))) == (202, "accepted")


def test_a_full_queue_rejects_deliveries_and_alerts_once_until_it_has_drained(server, me, held):
    automation = me.create(held.target, webhook())
    hook = automation.hook()
    automation.deliver()
    eventually(held.calls)

    def add_to_queue_length(count):
        with desk_of(server) as desk, desk.db.write() as session:
            session.get_one(AutomationRow, automation.id).queued += count

    assert {me.http.post(hook["url"]).status_code for _ in range(2)} == {202}
    assert hook["max_queued"] >= 10_000
    add_to_queue_length(hook["max_queued"] - 2)
    late = {"headers": {"Idempotency-Key": "late"}}
    for _ in range(3):
        refused = automation.deliver(**late)
        assert (verdict(refused), refused.headers["Retry-After"]) == ((429, "rate_limited"), "30")
    assert list_alert_titles(automation) == ["Test is rejecting deliveries"]
    assert automation.hook()["rejected_count"] == 3
    assert refusal(automation.try_revise({"trigger": MANUAL}))[1] == "automation_busy"
    add_to_queue_length(2 - hook["max_queued"])
    held.release()
    automation.reaches(3)
    assert verdict(automation.deliver(**late)) == (202, "accepted")
    automation.reaches(4)
    add_to_queue_length(hook["max_queued"])
    assert automation.deliver().status_code == 429
    assert len(list_alert_titles(automation)) == 2
    add_to_queue_length(-hook["max_queued"])


def test_run_now_takes_the_oldest_queued_delivery_or_says_that_there_is_none(me, held):
    automation = me.create(held.target, webhook())
    for text in ("first", "second"):
        automation.deliver(content=text)
    eventually(held.calls)
    automation.command("pause")
    held.release()
    automation.reaches(1)
    row = automation.run("completed")
    assert (row["trigger"]["source_id"], row["event_excerpt"]) == ("manual", "second")
    assert automation.run("completed")["event_excerpt"] == "No delivery was queued, so this run has no body."
    automation.command("resume")
    assert received(automation) == 3


def test_discarding_the_queue_allows_a_redelivery_and_a_change_of_source(me, held):
    automation = me.create(held.target, webhook())
    for key in "abc":
        automation.deliver(content=key, headers={"Idempotency-Key": key})
    eventually(held.calls)
    assert me.post(f"{automation.path}/webhook/discard")["queued"] == 0
    statuses = [verdict(automation.deliver(content=key, headers={"Idempotency-Key": key}))[1] for key in "ac"]
    assert statuses == ["duplicate", "accepted"]
    held.release()
    assert automation.reaches(2)["event_excerpt"] == "c"
    automation.revise(trigger=MANUAL)
    assert received(automation) == 2


def test_the_console_discards_the_queue(me, held, page):
    automation = me.create(held.target, webhook())
    for text in ("first", "second"):
        automation.deliver(content=text)
    eventually(held.calls)
    page.goto(automation.path)
    page.get_by_role("button", name="Discard queue").click()
    page.get_by_role("dialog").get_by_role("button", name="Discard queue").click()
    expect(page.locator("#webhook-queued")).to_have_count(0)
    held.release()
    assert received(automation) == 1


def test_a_paused_webhook_says_so_and_counts_its_rejections(me, page):
    automation = me.create(CAT, webhook())
    page.goto(automation.path)
    section = page.locator("#webhook")
    expect(section).to_contain_text("A POST to it starts a run.")
    automation.command("pause")
    assert [automation.deliver().status_code for _ in range(2)] == [409, 409]
    expect(section).to_contain_text("While this automation is paused, a POST to it is rejected")
    expect(section).to_contain_text("2 deliveries were rejected.")
    assert me.post(f"{automation.path}/webhook/rotate")["rejected_count"] == 2
    assert list_alert_titles(automation) == []


def test_multipart_files_are_saved_in_the_workspace(me):
    automation = me.create(built_in("command", command="cat; echo; cat webhook-files/*/* | wc -c"), webhook())
    content = bytes(range(256)) * 8192
    request = {"data": {"subject": "Café"}, "files": {"scan": ("../März 1.pdf", content, "application/pdf")}}
    for expected in ("accepted", "duplicate"):
        assert verdict(automation.deliver(**request, headers={"Idempotency-Key": "1"}))[1] == expected
    body, size = automation.reaches(1)["answer"].splitlines()
    fields = json.loads(body)
    assert (fields["subject"], fields["scan"]["filename"], int(size)) == ("Café", "../März 1.pdf", len(content))
    assert (automation.folder / fields["scan"]["path"]).read_bytes() == content
    assert fields["scan"]["path"].endswith("/März_1.pdf")


def test_handshakes_are_answered_without_a_run(me):
    automation = me.create(CAT, webhook())
    url = automation.hook()["url"]
    slack = automation.deliver(json={"type": "url_verification", "challenge": "x"})
    assert (slack.status_code, slack.json()) == (200, {"challenge": "x"})
    meta = me.http.get(url, params={"hub.mode": "subscribe", "hub.challenge": "<b>1"})
    assert (meta.text, meta.headers["content-type"]) == ("<b>1", "text/plain; charset=utf-8")
    assert meta.headers["x-content-type-options"] == "nosniff"
    assert me.http.get(url + "0", params={"challenge": "1"}).status_code == 404
    automation.revise(trigger=webhook(signature="standard"))
    response = automation.deliver(headers={"webhook-challenge": "abc"})
    expected = Webhook(automation.hook()["secret"]).endpoint_verification_response("abc")
    assert (response.status_code, response.headers["webhook-challenge-response"]) == (200, expected)
    assert received(automation) == 0


def test_paused_archived_and_disabled_refuse(server, me):
    automation = me.create()
    assert refusal(me.send("GET", f"{automation.path}/webhook"))[1] == "invalid_state"
    automation.revise(trigger=webhook())
    url = automation.hook()["url"]
    automation.revise(trigger=MANUAL)
    assert verdict(automation.deliver(url)) == (404, "not_found")
    automation.revise(trigger=webhook())
    for command, status in (("pause", "paused"), ("archive", "archived")):
        automation.command(command)
        response = automation.deliver(url)
        assert (response.status_code, status in response.text) == (409, True)
    assert received(automation) == 0
    server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": False})
    assert verdict(automation.deliver(url)) == (403, "forbidden")


def test_none_is_lost_to_a_pause_or_a_kill_and_no_secret_is_left_about(new_server, held):
    server = new_server().start()
    automation = server.admin.create(held.target, webhook(signature="standard"))
    hook = automation.hook()

    def send(number):
        return verdict(automation.deliver(**senders.standard(hook["secret"], b"%d" % number, f"id-{number}")))[1]

    assert [send(number) for number in range(3)] == ["accepted"] * 3
    eventually(held.calls)
    automation.command("pause")
    held.release()
    automation.reaches(1)
    automation.command("resume")
    assert send(3) == "accepted"
    server.process.stop(signal.SIGKILL)
    eventually(lambda: running_endpoints(server.data_dir) is None)
    server.start()
    assert send(3) == "duplicate"
    automation.reaches(4)
    assert [(row["event_excerpt"], row["status"]) for row in automation.rows()] == [(n, "completed") for n in "0123"]

    stored = b"".join(file.read_bytes() for file in server.folder.rglob("*") if file.is_file())
    assert hook["url"].rpartition("/")[2].encode() not in stored and hook["secret"].encode() not in stored

    def kept():
        with desk_of(server) as desk, desk.db.read() as session:
            tables = "hook", "arrival", "secret WHERE name LIKE 'hook/%%'"
            return [bool(session.connection().exec_driver_sql(f"SELECT * FROM {one}").all()) for one in tables]

    assert all(kept())
    automation.command("archive")
    server.admin.ok("DELETE", automation.path)
    assert verdict(automation.deliver(hook["url"])) == (404, "not_found")
    assert not any(kept())


def test_a_proposed_webhook_has_an_address_and_each_delivery_is_a_run(me, bot):
    automation = activated(bot, me, bot.enrol(policy=window()), trigger={"kind": "webhook"})
    assert [automation.deliver(content=text).status_code for text in ("first", "second")] == [202, 202]
    for index, text in enumerate(("first", "second"), 1):
        run_id = automation.reaches(index, "admitted")["run_id"]
        run = bot.ok("POST /runs", automationId=automation.id, runId=run_id)
        assert (run["trigger"], run["event"]["body"], run["event"]["content_trust"]) == ("webhook", text, "untrusted")
        bot.ok(f"POST /runs/{run_id}/end", status="succeeded")
