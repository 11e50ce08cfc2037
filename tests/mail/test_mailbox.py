import asyncio

import pytest
from playwright.sync_api import expect

from nightdesk.errors import MailError
from nightdesk.mail.account import addresses_of, permitted_for
from nightdesk.settings import Settings
from tests.support.browser import fits, press
from tests.support.client import built_in, eventually, refusal
from tests.support.mail import PASSWORD, USERNAME, letter

REMINDER = built_in("reminder", prompt="Mail")


def place(box, name, security, host="localhost"):
    return {"host": host, "port": box.servers.ports[name], "security": security}


def test_a_mail_trigger_or_channel_needs_a_mailbox(me, unconnected):
    def refused():
        requests = me.request(REMINDER, unconnected.trigger()), me.request(REMINDER, notify={"channels": ["email"]})
        answers = [me.send("POST", "/automations", request) for request in requests]
        return [refusal(answer)[2] for answer in answers if answer.status_code == 422]

    assert [me.get("/me/email")[key] for key in ("configured", "can_read", "can_send")] == [False] * 3
    assert refused() == ["trigger.source_id", "notify.channels"]
    assert refusal(me.create(REMINDER).try_revise({"trigger": unconnected.trigger()}))[2] == "trigger.source_id"
    me.ok("PUT", "/me/email", unconnected.settings(imap=None))
    assert refused() == ["trigger.source_id"]


@pytest.mark.parametrize(("imap", "smtp"), [("starttls", ("smtps", "tls")), ("none", ("smtp_plain", "none"))])
def test_each_kind_of_connection_works(me, unconnected, imap, smtp):
    me.ok(
        "PUT", "/me/email", unconnected.settings(imap=place(unconnected, "imap", imap), smtp=place(unconnected, *smtp))
    )
    assert me.post("/me/email/test")["ok"]


def test_what_cannot_work_is_refused_with_its_cause_and_not_stored(me, unconnected):
    box = unconnected
    for changes, field, cause in [
        ({"password": "wrong"}, "imap", "refused the user name or password"),
        ({"password": "wrong", "imap": None}, "smtp", "refused the user name or password"),
        ({"imap": box.settings()["imap"] | {"host": "127.0.0.1"}}, "imap", "certificate"),
        ({"imap": place(box, "imap", "starttls", "127.0.0.1")}, "imap", "certificate"),
        ({"smtp": place(box, "smtp", "starttls", "127.0.0.1")}, "smtp", "certificate"),
        ({"smtp": place(box, "smtps", "tls", "127.0.0.1")}, "smtp", "certificate"),
        ({"imap": place(box, "imap", "tls")}, "imap", "did not agree on TLS"),
        ({"smtp": place(box, "smtp_plain", "starttls")}, "smtp", "STARTTLS"),
        ({"imap": place(box, "smtp", "none")}, "imap", "failed"),
    ]:
        answer = me.send("PUT", "/me/email", box.settings(**changes))
        assert refusal(answer) == (422, "invalid_request", field) and cause in answer.text, answer.text
    for changes, cause in [
        ({"password": "long\r\n"}, "one line"),
        ({"imap": {"host": "localhost:993"}}, "a host name"),
    ]:
        answer = me.send("PUT", "/me/email", box.settings(**changes))
        assert answer.status_code == 422 and cause in answer.text and "long" not in answer.text
    assert not me.get("/me/email")["configured"]


def test_a_private_server_must_be_listed_and_a_public_one_must_encrypt(unconnected):
    server = place(unconnected, "imap", "none", "127.0.0.1")
    with pytest.raises(MailError, match="NIGHTDESK_PRIVATE_ADDRESSES"):
        asyncio.run(addresses_of(Settings(private_addresses=()), server))
    with pytest.raises(MailError, match="needs TLS"):
        permitted_for(server, ["93.184.216.34"])


def test_the_password_is_never_shown_stored_in_the_clear_or_sent_elsewhere(server, me, box):
    assert "long" not in me.send("GET", "/me/email").text
    assert not any(PASSWORD.encode() in file.read_bytes() for file in server.data_dir.glob("nightdesk.*"))
    assert me.ok("PUT", "/me/email", box.settings(password=None, smtp=None))["can_send"] is False
    moved = box.settings(password=None, imap=place(box, "imap", "none"), smtp=None)
    assert refusal(me.send("PUT", "/me/email", moved))[2] == "password"
    stranger = server.new_user()
    assert not stranger.get("/me/email")["configured"] and stranger.send("DELETE", "/me/email").status_code == 404


def test_disconnecting_under_an_active_automation_is_not_silent(me, box, watch):
    automation = watch()
    assert not me.ok("DELETE", "/me/email")["configured"]
    assert "no mailbox" in eventually(lambda: automation.summary()["attention"]["items"])[0]["body"]


def test_the_command_line_connects_and_applies_a_file(me, unconnected, cli):
    box = unconnected
    servers = ["--imap", f"localhost:{box.relay.port}", "--smtp", f"localhost:{box.servers.ports['smtps']}"]
    connect = ["mail", "connect", box.address, "--username", USERNAME, *servers]
    assert "app password" in cli.attempt(*connect, stdin="wrong\n").stderr
    assert "Reads through localhost" in cli(*connect, stdin=PASSWORD + "\n")
    assert cli("mail", "test") == "IMAP works. SMTP works.\n"
    assert "failures off, approvals on" in cli("mail", "set", "--no-failures")
    me.ok("PATCH", "/me", {"email": box.address})
    (cli.folder / "mail.yaml").write_text(
        "- key: invoices\n  target: reminder\n  prompt: Pay.\n  notify: {channels: [console, email]}\n"
        "  trigger:\n    source: email.received\n    config:\n      uses_model: false\n"
        "      filter: {from_domain_in: [Example.com], subject_contains: 2024, has_attachment: true}\n"
    )
    cli("apply", "mail.yaml")
    cli("apply", "mail.yaml")
    (cli.folder / "exported.yaml").write_text(cli("export"))
    cli("apply", "exported.yaml")
    assert [one["revision"] for one in me.get("/automations")["items"]] == [1]
    assert "watching" in cli("mail", "show")
    assert cli.attempt("mail", "disconnect").stderr == "These get no mail until you connect one:\n  Pay.\n"


def test_the_console_connects_a_mailbox_and_makes_a_mail_automation(me, unconnected, page):
    box = unconnected
    page.goto("/settings/mail")
    typed = {"address": box.address, "username": USERNAME, "password": "wrong", "imap.port": box.relay.port}
    typed |= {"imap.host": "localhost", "smtp.host": "localhost", "smtp.port": box.servers.ports["smtps"]}
    for name, value in typed.items():
        page.locator(f'[name="{name}"]').fill(str(value))
    press(page, "Test and connect")
    expect(page.get_by_role("alert")).to_contain_text("refused the user name or password")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Test and connect")
    page.get_by_label("Mail me when an automation fails").uncheck()
    press(page, "Save")
    eventually(lambda: not me.get("/me/email")["mail_failures"])
    expect(page.get_by_label("Password")).to_have_value("")

    page.goto("/automations/new")
    page.get_by_role("radio", name="Reminder").check()
    page.get_by_label("What should it say?").fill("Pay")
    page.get_by_role("radio", name="Mail", exact=True).check()
    page.get_by_label("Folder", exact=True).fill(box.folder)
    page.get_by_label("Subject contains").fill("Invoice")
    page.get_by_label("Attachments").select_option("With")
    page.get_by_text("More options").click()
    page.get_by_label("Mail the result").select_option("Yes, in full")
    page.get_by_label("Mail it to").fill("carol@example.com")
    page.get_by_label("Whom it may mail unasked").fill("self\ndan@example.com")
    press(page, "Create")
    [made] = eventually(lambda: me.get("/automations")["items"])
    definition = me.get(f"/automations/{made['automation_id']}")["definition"]
    assert definition["trigger"]["config"]["filter"] == {"subject_contains": "Invoice", "has_attachment": True}
    assert definition["notify"] == {"channels": ["console", "email"], "recipients": ["carol@example.com"]}
    assert definition["policy"]["email_allowed_recipients"] == ["self", "dan@example.com"]

    box.polled()
    box.receive(letter("Invoice", attach="invoice.pdf"))
    box.mailed(1)
    page.goto("/settings/mail")
    page.set_viewport_size({"width": 380, "height": 800})
    expect(page.locator("#mailbox")).to_contain_text("watching")
    assert fits(page)
    me.ok("DELETE", "/me/email")
