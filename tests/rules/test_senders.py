"""Requests in the form that each service documents, with invented values."""

import json
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest

from nightdesk.errors import Refusal
from nightdesk.triggers.deliveries import Reply, read_request
from nightdesk.triggers.event_depth import parse_mail_depth
from nightdesk.triggers.senders import WebhookRequest
from tests.support import senders

NOW = datetime(2027, 1, 4, tzinfo=UTC)
SECRET = "whsec_bmlnaHRkZXNrIHRlc3Qgc2VjcmV0IDAx"
FORM = "application/x-www-form-urlencoded"


def build_request(body=b"", headers=None, content_type="application/json", method="POST", query=None):
    all_headers = {"content-type": content_type} | {name.lower(): value for name, value in (headers or {}).items()}
    return WebhookRequest(
        method, query or {}, all_headers, body if isinstance(body, bytes) else json.dumps(body).encode()
    )


def build_multipart(*parts):
    """Each part is its Content-Disposition parameters, which further headers may follow, and its content."""
    body = b"".join(
        b"--edge\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % (head.encode(), content)
        for head, content in parts
    )
    return build_request(body + b"--edge--\r\n", content_type="multipart/form-data; boundary=edge")


def read(request, signature="none"):
    return read_request(signature, {"standard": SECRET, "github": SECRET}, request, NOW)


def build_mailgun_route(event, attempt):
    fields = {"Message-Id": "<reused@example.com>", "recipient": "in@example.org", "body-plain": f"Order {event}"}
    fields |= {"token": f"token-{attempt}", "timestamp": str(attempt), "signature": f"{attempt}f"}
    return build_multipart(*((f'name="{name}"', value.encode()) for name, value in fields.items()))


# Each builds one attempt to deliver one event. Events differ as little as the service allows.
DELIVERIES = {
    "GitHub": lambda event, attempt: build_request({"ref": "main"}, {"X-GitHub-Delivery": f"guid-{event}"}),
    "GitLab": lambda event, attempt: build_request(
        {"object_kind": "push"},
        {"Idempotency-Key": f"k{event}", "X-Gitlab-Event-UUID": "shared", "X-Gitlab-Webhook-UUID": f"w{attempt}"},
    ),
    "GitLab 16, recursive": lambda event, attempt: build_request(
        {"object_kind": "note", "note": event}, {"X-Gitlab-Event-UUID": "shared", "X-Gitlab-Event": "Note Hook"}
    ),
    "Stripe": lambda event, attempt: build_request(
        {"id": f"evt_{event}", "object": "event", "pending_webhooks": attempt, "data": {"object": {"id": "in_1"}}},
        {"Stripe-Signature": f"t={attempt},v1=00"},
    ),
    "Stripe thin event": lambda event, attempt: build_request({"id": f"evt_test_{event}", "object": "v2.core.event"}),
    "Standard Webhooks": lambda event, attempt: build_request(
        {"type": "paid"}, {"webhook-id": f"msg_{event}", "webhook-timestamp": str(attempt)}
    ),
    "Svix": lambda event, attempt: build_request(
        {"type": "paid"}, {"svix-id": f"msg_{event}", "svix-timestamp": str(attempt)}
    ),
    "Slack": lambda event, attempt: build_request(
        {"type": "event_callback", "event_id": f"Ev{event}", "event": {"type": "app_mention"}},
        {"X-Slack-Retry-Num": str(attempt)},
    ),
    "Shopify": lambda event, attempt: build_request({"id": 7}, {"X-Shopify-Webhook-Id": f"w{event}"}),
    "Shopify, two topics of one action": lambda event, attempt: build_request(
        {"id": 7},
        {
            "X-Shopify-Event-Id": "shared",
            "X-Shopify-Webhook-Id": f"w{event}-{attempt}",
            "X-Shopify-Topic": ["orders/create", "orders/paid"][event],
        },
    ),
    "Mailgun event, id reused on another day": lambda event, attempt: build_request(
        {"signature": {"token": f"t{attempt}"}, "event-data": {"id": "a", "timestamp": 1.5 + 86400 * event}}
    ),
    "Mailgun route": build_mailgun_route,
    "Twitch": lambda event, attempt: build_request({"event": {}}, {"Twitch-Eventsub-Message-Id": f"m{event}"}),
    "Jira, id reused by another site": lambda event, attempt: build_request(
        {"issue": event}, {"X-Atlassian-Webhook-Identifier": "1", "X-Atlassian-Webhook-Retry": str(attempt)}
    ),
    "Bitbucket": lambda event, attempt: build_request({}, {"X-Request-UUID": f"u{event}", "X-Event-Key": "repo:push"}),
    "Linear": lambda event, attempt: build_request({"action": "update"}, {"Linear-Delivery": f"u{event}"}),
    "Twilio": lambda event, attempt: build_request(
        b"MessageSid=SM1", {"I-Twilio-Idempotency-Token": f"t{event}"}, FORM
    ),
    "Telegram, two bots": lambda event, attempt: build_request({"update_id": 1, "message": {"text": f"{event}"}}),
    "Amazon SNS": lambda event, attempt: build_request(b"up", {"x-amz-sns-message-id": f"m{event}"}, "text/plain"),
    "Pub/Sub": lambda event, attempt: build_request(
        {"message": {"messageId": "1"}, "subscription": f"projects/p/subscriptions/{event}", "deliveryAttempt": attempt}
    ),
    "Paddle, replayed": lambda event, attempt: build_request(
        {"event_id": f"evt_{event}", "notification_id": f"ntf_{attempt}"}
    ),
    "Square": lambda event, attempt: build_request({"merchant_id": "M", "event_id": f"e{event}"}),
    "PayPal": lambda event, attempt: build_request({"id": f"WH-{event}", "event_type": "PAYMENT.SALE.COMPLETED"}),
    "Typeform": lambda event, attempt: build_request({"event_id": f"e{event}", "event_type": "form_response"}),
    "CloudEvents, binary": lambda event, attempt: build_request({}, {"ce-id": "1", "ce-source": f"/sensor/{event}"}),
    "CloudEvents, structured": lambda event, attempt: build_request(
        {"specversion": "1.0", "id": "1", "source": f"/{event}"}
    ),
}


@pytest.mark.parametrize("sender", DELIVERIES)
def test_a_redelivery_has_the_same_key_and_another_event_has_not(sender):
    first_key, redelivery_key, other_key = (read(DELIVERIES[sender](*case)).key for case in ((0, 1), (0, 2), (1, 1)))
    assert first_key == redelivery_key != other_key


@pytest.mark.parametrize(
    "body",
    [{"id": 7, "status": "down"}, {"id": "evt_1"}, {"event_id": "7"}, {"challenge": "x"}, [{"id": "evt_1"}], "up"],
)
def test_a_request_without_a_known_event_id_is_never_a_repeat(body):
    assert read(build_request(body)).key != read(build_request(body)).key


@pytest.mark.parametrize(
    ("webhook_request", "expected"),
    [
        (build_request({"token": "t", "type": "url_verification", "challenge": "x"}), {"challenge": "x"}),
        (build_request(b"ssl_check=1&token=t", content_type=FORM), {"status": "pong"}),
        (build_request({"zen": "Be brief.", "hook_id": 1}, {"X-GitHub-Event": "ping"}), {"status": "pong"}),
        (build_request({"type": "verification", "challenge": "x"}, {"webhook-id": "m"}), {"challenge": "x"}),
        (build_request({"challenge": "x"}, {"Twitch-Eventsub-Message-Type": "webhook_callback_verification"}), "x"),
        (build_request(query={"validationToken": "a b"}, content_type="text/plain"), "a b"),
        (build_request(method="GET", query={"hub.mode": "subscribe", "hub.challenge": "12"}), "12"),
        (build_request(method="GET", query={"challenge": "x"}), "x"),
    ],
)
def test_a_handshake_gets_its_reply(webhook_request, expected):
    assert read(webhook_request) == Reply(expected)


@pytest.mark.parametrize("prefix", ["webhook", "svix"])
def test_a_standard_signature_verifies_and_only_the_signed_id_is_the_key(prefix):
    headers = senders.standard(SECRET, b"{}", "msg_1", prefix=prefix)["headers"]
    assert (
        read(build_request(b"{}", {"webhook-id": "unsigned", "svix-id": "unsigned"} | headers), "standard").key
        == "msg_1"
    )
    with pytest.raises(Refusal, match="signature is refused"):
        read(build_request(b"[]", headers), "standard")


def test_an_event_name_that_is_only_in_a_header_reaches_the_run():
    payload = read(DELIVERIES["Shopify, two topics of one action"](1, 1)).payload
    assert (payload["sender"], payload["event"]) == ("Shopify", "orders/paid")


QUOTED_META = "<meta charset=iso-8859-1> Café"


@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("application/json", f'"{QUOTED_META}"'.encode(), QUOTED_META),
        ("application/vnd.api+json; charset=iso-8859-1", '"Café"'.encode(), "Café"),
        ("application/json", '"Café"'.encode("utf-8-sig"), "Café"),
        ("text/plain", QUOTED_META.encode(), QUOTED_META),
        (FORM, f'["{QUOTED_META}"]'.encode(), [QUOTED_META]),
        ("text/html", QUOTED_META.encode("latin-1"), QUOTED_META),
        ("text/plain; charset=gb2312", "朱镕基".encode("gbk"), "朱镕基"),
        (FORM, "a=Café+%C3%A9&a=".encode(), {"a": ["Café é", ""]}),
        (f"{FORM}; charset=windows-1251", urlencode({"a": "чай"}, encoding="cp1251").encode(), {"a": "чай"}),
        (FORM, b"_charset_=windows-1252&a=%80", {"_charset_": "windows-1252", "a": "€"}),
    ],
)
def test_a_body_is_decoded_by_its_own_type(content_type, body, expected):
    assert read(build_request(body, content_type=content_type)).payload["body"] == expected


def test_a_sendgrid_inbound_message_has_its_fields_and_files():
    delivery = read(
        build_multipart(
            ('name="text"', "Reçu".encode("latin-1")),
            ('name="subject"\r\nContent-Type: text/plain; charset=koi8-r', "чай".encode("koi8-r")),
            ('name="charsets"', b'{"text": "iso-8859-1"}'),
            ('name="attachment1"; filename="a.pdf"\r\nContent-Type: application/pdf', b"%PDF\0\r\n"),
            ('name="attachment2"; filename="../../a.pdf"', b"second"),
            ('name="attachment3"; filename=".."', b""),
            ('name="unused"; filename=""\r\nContent-Type: application/octet-stream', b""),
        )
    )
    body = delivery.payload["body"]
    assert (body["text"], body["subject"], body["unused"]) == ("Reçu", "чай", "")
    paths = [body[f"attachment{number}"].pop("path") for number in (1, 2, 3)]
    assert body["attachment1"] == {"filename": "a.pdf", "content_type": "application/pdf", "size": 7}
    assert [path.split("/")[2:] for path in paths] == [["a.pdf"], ["2~a.pdf"], ["file"]]
    assert [delivery.files[path] for path in paths] == [b"%PDF\0\r\n", b"second", b""]


@pytest.mark.parametrize(
    ("webhook_request", "reason"),
    [
        (build_request('"Café"'.encode("latin-1")), "JSON in UTF-8"),
        (build_request(b"x", content_type="multipart/form-data"), "no boundary"),
        (build_request(b"--e\r\nbroken\r\n\r\n", content_type="multipart/form-data; boundary=e"), "not valid"),
        (build_request(b"--e\r\nA: b\r\n\r\ncut", content_type="multipart/form-data; boundary=e"), "closing boundary"),
        (build_multipart(*[('name="a"', b"")] * 1001), "1,000 parts"),
        (build_multipart(('name="a"', b"x" * 2**20)), "at most 1 MB"),
    ],
)
def test_a_malformed_body_is_rejected_with_its_cause(webhook_request, reason):
    with pytest.raises(Refusal, match=reason):
        read(webhook_request)


@pytest.mark.parametrize(
    ("webhook_request", "expected"),
    [
        (build_request({}, {"Nightdesk-Event-Depth": "3"}), 3),
        (build_request({}, {"Nightdesk-Event-Depth": "-1"}), 0),
        (build_request({"type": "automation.notified", "id": "e", "url": "https://example.com/", "depth": 2}), 2),
        (build_request({"type": "quake.measured", "id": "e", "url": "https://example.com/", "depth": 30}), 0),
    ],
)
def test_the_depth_of_a_delivery(webhook_request, expected):
    assert read(webhook_request).payload["depth"] == expected


@pytest.mark.parametrize(
    ("message", "automatic", "expected"),
    [
        (b"nightdesk-event-depth: 2\r\n\r\nResult", True, 2),
        (b"Subject: Bounce\r\n\r\n--b\r\n\r\nNightdesk-Event-Depth: 4\r\n--b--", True, 4),
        (b"In-Reply-To: <%s.depth3@example.com>\r\n\r\nAway" % (b"a" * 32), True, 3),
        (b"In-Reply-To: <%s.depth3@example.com>\r\n\r\nThanks" % (b"a" * 32), False, 0),
    ],
)
def test_the_depth_of_a_mail_message(message, automatic, expected):
    assert parse_mail_depth(message, automatic=automatic) == expected
