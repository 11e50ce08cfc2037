import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.notifications.asking import add, only_channel, tried
from tests.support.browser import PHONE, fits, follow, is_live, press
from tests.support.client import new_id, refusal
from tests.support.receiver import Receivers
from tests.support.terminal import Terminal


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("my phone", "no spaces"),
        ("phone", "ntfy://TOPIC"),
        ("ntfy://nas:2586", "a host but no topic"),
        ("ntfy://localhost", "a host but no topic"),
        ("json://{at}/x", "can begin with"),
        ("http://{at}:x/", "not a web address"),
        ("http:///hook", "not a host name"),
        ("ntfys://{at}/topic?verify=no", "only options"),
        ("ntfy://{at}/topic?x=1;VERIFY=no", "only options"),
        ("ntfy://{at}/topic?format=markdown", "only options"),
        ("ntfy://{at}/topic?+X-Header=1", "only options"),
        ("slack://T1/B2/C3?template=notes.json", "only options"),
        ("tgram://nonsense", "tgram://BOT_TOKEN/CHAT_ID"),
        ("gotify://{at}", "gotifys://HOST/TOKEN"),
    ],
)
def test_a_bad_address_is_refused_with_the_cause(me, receiver, address, cause):
    response = me.send("POST", "/channels", {"address": address.format(at=receiver.address)})
    assert refusal(response) == (422, "invalid_request", "address")
    assert cause in response.text


@pytest.mark.parametrize("scheme", ["http", "ntfy", "gotify", "mmost", "matrix"])
def test_a_private_address_that_the_operator_did_not_list_is_refused(me, scheme):
    with Receivers() as unlisted:
        response = me.send("POST", "/channels", {"address": f"{scheme}://user:word@{unlisted.address}/token"})
    assert f"adding {unlisted.address} to NIGHTDESK_PRIVATE_ADDRESSES" in response.text


def test_events_must_be_known_and_channels_are_limited(me, receiver):
    for events in ([], ["everything"]):
        assert me.send("POST", "/channels", {"address": receiver.url, "events": events}).status_code == 422
    statuses = [me.send("POST", "/channels", {"address": receiver.url}).status_code for _ in range(21)]
    assert statuses == [200] * 20 + [409]


def test_no_secret_is_shown_stored_or_logged_in_clear(server, me, receivers):
    hook, phone, token = receivers.new(), receivers.new(), new_id()
    channels = hook.subscribe(me), add(me, f"{phone.ntfy}?token={token}")
    hook.then(404, f"Cannot POST /{hook.key}".encode())
    phone.then(403, json.dumps({"error": f"{token} may not write to {phone.key}"}).encode())
    shown = [tried(me, channel) for channel in channels]
    assert shown[0]["attempts"][0]["reply"] == "Cannot POST /…"
    assert phone.requests[0].headers["authorization"] == f"Bearer {token}"
    page = me.http.get(f"{me.url}/settings/channels").text
    assert "403 Forbidden" in page
    stored = [
        data.decode("latin-1")
        for data in (server.stored(), *map(Path.read_bytes, server.data_dir.glob("temporal/*.db*")))
    ]
    everything = "".join([json.dumps([shown, me.get("/channels")]), page, server.process.output(), *stored])
    assert [secret for secret in (hook.key, hook.secret, phone.key, token) if secret in everything] == []


def test_the_commands(tmp_path, me, receiver):
    cli = Terminal(tmp_path, data_dir=tmp_path / "none", url=me.url, token=me.token)
    receiver.secret = cli("channels", "add", "-", "--name", "Hook", "--events", "machine", stdin=receiver.url).strip()
    receiver.then(500, b"oops")
    assert "500 Internal Server Error. oops" in cli.fails(1, "channels", "test", "hook")
    assert "failing" in cli("channels", "list")
    assert cli("channels", "test", only_channel(me)["channel_id"][:8]) == "Delivered.\n"
    assert len(receiver.events("channel.test")) == 2
    assert [line.split()[4] for line in cli("channels", "log", "Hook").splitlines()[1:]] == ["delivered", "failed"]
    cli("channels", "remove", "Hook")
    assert "No channel has" in cli.fails(3, "channels", "log", "Hook")


def test_the_page(tabs, me, receiver):
    page = tabs.signed_in(me, viewport=PHONE)
    follow(page, "Settings")
    follow(page, "Notifications")
    is_live(page)
    form = page.locator("#add-channel")
    form.get_by_label("Address").fill("phone")
    press(form, "Add")
    expect(form.get_by_role("alert")).to_contain_text("Write an address like")
    form.get_by_label("Address").fill(receiver.url)
    form.get_by_label("Name").fill("<i>Hook</i>")
    press(form, "Add")
    expect(page.locator("#reveal-secret")).to_contain_text("whsec_")
    receiver.secret = page.locator("#reveal-secret").inner_text()
    press(page, "Done")

    card = page.get_by_role("region", name="<i>Hook</i>")
    receiver.then(502, b"<script>alert(1)</script>")
    press(card, "Send a test")
    expect(card.get_by_role("status")).to_contain_text("502 Bad Gateway")
    expect(card.locator("form[aria-busy]")).to_have_count(0)
    press(card, "Send a test")
    expect(card.get_by_role("status")).to_contain_text("delivered")
    assert len(receiver.events("channel.test")) == 2
    card.get_by_text("Delivery log").click()
    expect(card.get_by_text("<script>alert(1)</script>")).to_be_visible()

    card.get_by_text("Name and events").click()
    card.get_by_label("Runs that are due").uncheck()
    press(card, "Save")
    expect(page.locator("#toast")).to_have_text("Saved.")
    press(card, "Pause")
    expect(card.get_by_role("heading")).to_contain_text("paused")
    assert only_channel(me)["events"] == ["approvals", "security", "automations"]
    assert fits(page)
    press(card, "Remove")
    press(page.locator("#ask"), "Remove")
    expect(card).to_have_count(0)
