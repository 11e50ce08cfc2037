"""The services that call webhooks: where each puts its event id, how it signs, and the handshake that it expects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

# A location is "header:<lower-case name>", "query:<name>", "body:<dotted path>" or "method:".
# Conditions map each location to a regular expression that its whole value must match. A missing value is "".
Conditions = Mapping[str, str]
PRESENT = ".+"


@dataclass(frozen=True)
class WebhookRequest:
    method: str
    query: Mapping[str, str]
    # By lower-case name.
    headers: Mapping[str, str]
    body: bytes
    # The parsed body. None until the signature has been verified.
    value: Any = None

    def get_text(self, location: str) -> str:
        """Return the string or number at `location` as text, or "" if there is none."""
        part, _, name = location.partition(":")
        if part == "method":
            return self.method
        if part != "body":
            return (self.headers if part == "header" else self.query).get(name, "")
        value = self.value
        for key in name.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return str(value) if type(value) in (str, int, float) else ""

    def matches(self, conditions: Conditions) -> bool:
        return all(re.fullmatch(pattern, self.get_text(at), re.DOTALL) for at, pattern in conditions.items())


@dataclass(frozen=True)
class Handshake:
    """A request that tests the address. It is answered, and starts no run."""

    conditions: Conditions
    # "pong" has no challenge. "text" and "json" echo it. "signed" answers it with the Standard Webhooks secret.
    reply: Literal["pong", "text", "json", "signed"] = "pong"
    challenge: str = ""
    # If false, it is answered before the signature is verified and the body is parsed.
    needs_verification: bool = True


@dataclass(frozen=True)
class Sender:
    name: str
    # The location of the id that a redelivery keeps. It is read only if `conditions` match.
    event_id: str = ""
    conditions: Conditions = field(default_factory=dict)
    # Further locations that must be equal in a redelivery. None means that the id is the idempotency key as it stands.
    key_locations: tuple[str, ...] | None = ()
    # Whether the body must be equal too. True unless the id is known to be unique to one event.
    compares_body: bool = True
    # The location of the event's name, for a sender that does not put it in the body.
    event_name: str = ""
    # The trigger's `signature` that verifies this sender, and the headers which that needs.
    signature: str = ""
    signature_headers: tuple[str, ...] = ()
    handshakes: tuple[Handshake, ...] = ()


def _build_echo(challenge: str, conditions: Conditions) -> tuple[Handshake]:
    return (Handshake({**conditions, challenge: PRESENT}, "text", challenge, needs_verification=False),)


# The first sender whose event id is present identifies the delivery.
SENDERS = (
    Sender(
        "Standard Webhooks",
        "header:webhook-id",
        key_locations=None,
        signature="standard",
        signature_headers=("webhook-id", "webhook-timestamp", "webhook-signature"),
        handshakes=(
            Handshake(
                {"method:": "POST", "header:webhook-challenge": PRESENT},
                "signed",
                "header:webhook-challenge",
                needs_verification=False,
            ),
        ),
    ),
    Sender(
        "Svix",
        "header:svix-id",
        key_locations=None,
        signature="standard",
        signature_headers=("svix-id", "svix-timestamp", "svix-signature"),
    ),
    Sender(
        "GitHub",
        "header:x-github-delivery",
        key_locations=None,
        event_name="header:x-github-event",
        signature="github",
        signature_headers=("x-hub-signature-256",),
        handshakes=(
            Handshake({"header:x-github-event": "ping"}),
            # The event's name is not signed, so a ping is also recognised by its body.
            Handshake({"header:x-hub-signature-256": PRESENT, "body:zen": PRESENT, "body:hook_id": PRESENT}),
        ),
    ),
    Sender("Idempotency-Key", "header:idempotency-key", key_locations=None),
    # Before 17.4 it sends no Idempotency-Key. Events that cause each other share this UUID.
    Sender("GitLab", "header:x-gitlab-event-uuid", event_name="header:x-gitlab-event"),
    # A retry changes `pending_webhooks` in the body.
    Sender("Stripe", "body:id", {"body:id": "evt_.+", "body:object": r"(v2\.core\.)?event"}, compares_body=False),
    Sender("Stripe", "body:id", {"body:id": "evt_.+", "header:stripe-signature": PRESENT}, compares_body=False),
    Sender(
        "Slack",
        "body:event_id",
        {"body:type": "event_callback"},
        compares_body=False,
        handshakes=(
            Handshake({"body:type": "url_verification", "body:challenge": PRESENT}, "json", "body:challenge"),
            Handshake({"body:ssl_check": "1", "body:token": PRESENT}),
        ),
    ),
    # One action in a shop sends several topics under one event id.
    Sender(
        "Shopify",
        "header:x-shopify-event-id",
        key_locations=("header:x-shopify-topic",),
        event_name="header:x-shopify-topic",
    ),
    Sender("Shopify", "header:x-shopify-webhook-id", compares_body=False),
    # Its signature is part of the body. An event id is unique within one day only.
    Sender(
        "Mailgun",
        "body:event-data.id",
        {"body:signature.token": PRESENT},
        ("body:event-data.timestamp", "body:event-data.event", "body:event-data.message.headers.message-id"),
        compares_body=False,
    ),
    Sender(
        "Mailgun",
        "body:Message-Id",
        {"body:token": PRESENT, "body:recipient": PRESENT},
        ("body:recipient", "body:message-headers", "body:subject", "body:body-plain"),
        compares_body=False,
    ),
    Sender(
        "Twitch",
        "header:twitch-eventsub-message-id",
        compares_body=False,
        handshakes=(
            Handshake(
                {"header:twitch-eventsub-message-type": "webhook_callback_verification"}, "text", "body:challenge"
            ),
        ),
    ),
    Sender("Jira", "header:x-atlassian-webhook-identifier"),
    Sender("Bitbucket", "header:x-request-uuid", {"header:x-event-key": PRESENT}, event_name="header:x-event-key"),
    Sender("Linear", "header:linear-delivery"),
    Sender("Twilio", "header:i-twilio-idempotency-token"),
    Sender("Telegram", "body:update_id"),
    Sender("Amazon SNS", "header:x-amz-sns-message-id", compares_body=False),
    Sender(
        "Pub/Sub", "body:message.messageId", {"body:subscription": PRESENT}, ("body:subscription",), compares_body=False
    ),
    Sender(
        "Paddle", "body:event_id", {"body:event_id": "evt_.+", "body:notification_id": PRESENT}, compares_body=False
    ),
    Sender("Square", "body:event_id", {"body:merchant_id": PRESENT}),
    Sender("PayPal", "body:id", {"body:id": "WH-.+", "body:event_type": PRESENT}),
    Sender("Typeform", "body:event_id", {"body:event_type": "form_response.*"}),
    Sender("CloudEvents", "header:ce-id", key_locations=("header:ce-source",), event_name="header:ce-type"),
    Sender("CloudEvents", "body:id", {"body:specversion": PRESENT}),
    Sender(
        "MCP Events",
        handshakes=(
            Handshake(
                {"header:webhook-id": PRESENT, "body:type": "verification", "body:challenge": PRESENT},
                "json",
                "body:challenge",
            ),
        ),
    ),
    Sender("Microsoft Graph", handshakes=_build_echo("query:validationToken", {"method:": "POST"})),
    Sender(
        "Meta and WebSub",
        handshakes=_build_echo("query:hub.challenge", {"method:": "GET", "query:hub.mode": "subscribe"}),
    ),
    Sender("Dropbox", handshakes=_build_echo("query:challenge", {"method:": "GET"})),
)


def find_handshake(request: WebhookRequest, *, verified: bool) -> Handshake | None:
    """Return the handshake that `request` is, among those that are answered before or after verification."""
    handshakes = (handshake for sender in SENDERS for handshake in sender.handshakes)
    candidates = (handshake for handshake in handshakes if handshake.needs_verification == verified)
    return next((handshake for handshake in candidates if request.matches(handshake.conditions)), None)


def find_signing_sender(signature: str, request: WebhookRequest) -> Sender:
    """Return the sender whose headers for `signature` are all present, or else the first that uses `signature`."""
    senders = [sender for sender in SENDERS if sender.signature == signature]
    return next((sender for sender in senders if all(map(request.headers.get, sender.signature_headers))), senders[0])


def find_identifying_sender(request: WebhookRequest) -> Sender | None:
    candidates = (sender for sender in SENDERS if sender.event_id and request.get_text(sender.event_id))
    return next((sender for sender in candidates if request.matches(sender.conditions)), None)


def find_event_name(request: WebhookRequest) -> tuple[str, str] | tuple[None, None]:
    """Return the sender's name and the event's name. An event name with unexpected characters is ignored."""
    for sender in SENDERS:
        if sender.event_name and re.fullmatch(r"[A-Za-z0-9_ ./:-]{1,60}", name := request.get_text(sender.event_name)):
            return sender.name, name
    return None, None
