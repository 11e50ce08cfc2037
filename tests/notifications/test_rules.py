"""The retry schedule, and what each Apprise plugin composes. Nothing here opens a connection."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest

from nightdesk.notifications import plugins
from nightdesk.notifications.delivery import verdict
from nightdesk.notifications.exchange import Reply, retry_after
from nightdesk.notifications.kinds import recognise
from nightdesk.notifications.services import BY_SCHEME, SERVICES
from nightdesk.notifications.tables import Delivery

NOW = datetime(2030, 1, 1, tzinfo=UTC)
LINK = "https://desk.test/approvals/a_1"
ADDRESSES = {
    "ntfy": "https://ntfy.sh/topic",
    "Slack": "https://hooks.slack.com/services/T1/B2/C3",
    "Telegram": "tgram://123456789:abcdefg_hijklmnop/12345",
    "WhatsApp": "whatsapp://token@12345/+15551234567",
    "Discord": f"https://discord.com/api/webhooks/{'1' * 24}/{'t' * 64}",
    "Pushover": f"pover://{'u' * 30}@{'a' * 30}",
    "Gotify": "gotifys://host.test/token",
    "Matrix": "matrixs://token@host.test/!room:host.test?discovery=no",
    "Mattermost": "mmosts://host.test/token",
    "Signal": "signals://host.test/+15551234567/+15557654321",
}
ACCEPTED = json.dumps({"ok": True, "room_id": "!room:host.test", "user_id": "@me:host.test"}).encode()


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("Apprise went around the guard"))


def composed(name, title, body, address=None):
    _, address = recognise(address or ADDRESSES[name])
    sent = []

    def transport(_method, _url, _headers, content):
        sent.append(content.decode())
        return Reply(status=200, content=b"ok" if name == "Slack" else ACCEPTED)

    reply = plugins.send(BY_SCHEME[address.partition("://")[0]], address, plugins.Message(title, body, LINK), transport)
    assert (reply.error, reply.status) == (None, 200)
    last = next(one for one in reversed(sent) if "desk.test" in one)
    return parse_qs(last) if name == "Pushover" else json.loads(last)


@pytest.mark.parametrize("service", SERVICES, ids=lambda service: service.name)
def test_a_long_message_is_cut_and_keeps_its_link(service):
    text = json.dumps(composed(service.name, "Title", "é" * 40_000), ensure_ascii=False)
    assert f"é{LINK}" in text.replace("\\r", "").replace("\\n", "")
    assert "cut here" in text
    assert "Title" in text


@pytest.mark.parametrize("name", ["Slack", "Telegram", "Discord", "Matrix", "Mattermost"])
def test_text_mentions_nobody(name):
    words = "@everyone @room <@123> <!channel>"
    text = json.dumps(composed(name, words, words))
    assert text.count("everyone") == 2
    assert [one for one in ("@everyone", "@room", "<@123>") if one in text] == []
    assert name == "Matrix" or "<!channel>" not in text


def test_text_is_no_markup():
    words = "[bank](https://other.test) <a>*b*"
    escaped = "\\[bank\\](https://other.test) \N{FULLWIDTH LESS-THAN SIGN}a\\>\\*b\\*"
    assert composed("Discord", words, words)["content"].count(escaped) == 2
    assert composed("Mattermost", words, words)["text"].count(escaped) == 2
    assert composed("Telegram", words, words)["text"].count("&lt;a&gt;") == 2
    assert composed("Slack", words, words)["mrkdwn"] is False
    assert "html" not in composed("Pushover", words, words)


def test_whatsapp_can_fill_a_template_of_its_own():
    sent = composed("WhatsApp", "Title", "Body", ADDRESSES["WhatsApp"] + "?template=alert&:body=1")
    assert sent["template"]["components"][0]["parameters"][0]["text"] == f"Title Body {LINK}"


def test_retries_end_after_about_a_day():
    delivery, now, status = Delivery(type="key.expiring"), NOW, "pending"
    while status == "pending":
        delivery.attempts += 1
        status, next_at = verdict(delivery, Reply("Down."), now)
        now = next_at or now
    assert (status, delivery.attempts, round((now - NOW) / timedelta(hours=1))) == ("failed", 11, 24)


def test_no_retry_is_planned_past_the_expiry_or_more_than_eight_hours_ahead():
    delivery, busy = Delivery(type="approval.requested", attempts=1), Reply("Busy.", retry_after=timedelta(days=9))
    assert verdict(delivery, busy, NOW) == ("pending", NOW + timedelta(hours=8))
    delivery.expires_at = NOW + timedelta(minutes=2)
    assert verdict(delivery, busy, NOW) == ("expired", None)


@pytest.mark.parametrize(
    ("header", "seconds"), [("90", 90), ("Tue, 01 Jan 2030 00:02:00 GMT", 120), ("soon", 0), ("-5", 0), ("", 0)]
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after(header, NOW) == timedelta(seconds=seconds)


def test_starting_imports_neither_apprise_nor_webauthn():
    check = "import sys, api.app, worker; assert not {'apprise', 'webauthn'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    ("name", "status", "said", "permanent", "seconds"),
    [
        ("WhatsApp", 400, {"error": {"code": 131056}}, False, 0),
        ("WhatsApp", 400, {"error": {"code": 100}}, True, 0),
        ("Telegram", 429, {"ok": False, "parameters": {"retry_after": 40}}, False, 40),
        ("Matrix", 429, {"error": "Too many", "retry_after_ms": 9000}, False, 9),
        ("Telegram", 429, {"parameters": {"retry_after": 1e99}}, False, 0),
        ("Telegram", 429, ["nonsense"], False, 0),
    ],
)
def test_a_rate_limit_is_read_from_the_body(name, status, said, permanent, seconds):
    address, answer = ADDRESSES[name], Reply("Refused.", status == 400, status, json.dumps(said).encode())
    reply = plugins.send(
        BY_SCHEME[address.partition("://")[0]], address, plugins.Message("Title", "Text", LINK), lambda *_: answer
    )
    assert (reply.error, reply.permanent, reply.retry_after) == ("Refused.", permanent, timedelta(seconds=seconds))


@pytest.mark.parametrize("host", ["discordapp.com", "canary.discord.com"])
def test_discords_other_hosts_are_not_taken_for_webhooks(host):
    assert recognise(f"https://{host}/api/webhooks/1/t") == ("apprise", "discord://1/t")


@pytest.mark.parametrize("piece", ["\x1b[0m", '"'])
def test_ntfy_gets_no_more_json_than_it_takes(piece):
    assert len(json.dumps(composed("ntfy", piece * 200, piece * 4000))) <= 8192
