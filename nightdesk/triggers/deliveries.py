"""Reading a call to a webhook: its signature, its handshake or event id, and its body."""

import base64
import hashlib
import hmac
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from uuid import uuid4

from standardwebhooks import Webhook, WebhookVerificationError

from nightdesk.errors import Refusal
from nightdesk.triggers import senders
from nightdesk.triggers.bodies import parse_body
from nightdesk.triggers.event_depth import DEPTH_HEADER, parse_depth_header
from nightdesk.triggers.senders import Handshake, Sender, WebhookRequest
from nightdesk.values import Json, digest, load_json

LONGEST_ID = 255
SHORTEST_SECRET = 16
UPLOAD_DIRECTORY = "webhook-files"
# A notification of Nightdesk's own, which a relay may forward without its headers.
OWN_NOTIFICATION = {
    "body:type": r"(automation|system|run|approval)\.\w+",
    "body:id": senders.PRESENT,
    "body:url": "https?://.+",
}


@dataclass(frozen=True)
class Delivery:
    key: str
    payload: Json
    files: dict[str, bytes]
    # The digest with which `key` starts, if only the body is signed. Another key with it may be a replayed request.
    signed_digest: str | None = None


@dataclass(frozen=True)
class Reply:
    """The response to a sender. `content` is JSON or plain text."""

    content: Json | str
    status_code: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def clean_secret(signature: str, typed: str) -> str:
    secret = typed.strip()
    key = secret.encode()
    if signature == "standard":
        encoded = secret.removeprefix("whsec_").rstrip("=")
        try:
            key = base64.b64decode(encoded, validate=True, padded=False)
        except ValueError:
            message = "A Standard Webhooks secret is whsec_ followed by base64."
            raise Refusal("invalid_request", message, "secret") from None
    if len(key) < SHORTEST_SECRET:
        raise Refusal("invalid_request", f"The secret must hold at least {SHORTEST_SECRET} bytes.", "secret")
    return secret


def read_request(signature: str, secrets: dict[str, str], request: WebhookRequest, now: datetime) -> Delivery | Reply:
    """Return the delivery, or the reply to a handshake. `secrets` has a secret for each kind of `signature`."""
    if handshake := senders.find_handshake(request, verified=False):
        return _answer_handshake(handshake, request, secrets)
    sender = None if signature == "none" else _verify_signature(signature, secrets[signature], request)
    body = parse_body(request.headers, request.body, f"{UPLOAD_DIRECTORY}/{now:%Y%m%d-%H%M%S}-{uuid4().hex[:8]}")
    value = body.value
    if "x-github-event" in request.headers and isinstance(value, dict) and value.keys() == {"payload"}:
        with suppress(ValueError, TypeError):  # GitHub's default is a form with the JSON in one field
            value = load_json(value["payload"])
    request = replace(request, value=value)
    if handshake := senders.find_handshake(request, verified=True):
        return _answer_handshake(handshake, request, secrets)
    sender = sender or senders.find_identifying_sender(request)
    event_id = request.get_text(sender.event_id) if sender else ""
    key = _build_key(sender, event_id, request) if sender else str(uuid4())
    signed_digest = hashlib.sha256(request.body).hexdigest() if signature == "github" else None
    sender_name, event_name = senders.find_event_name(request)
    payload = {
        "delivery_id": event_id or None,
        "event": event_name,
        "received_at": now.isoformat(),
        "body": value,
        "sender": sender_name,
        "depth": _read_depth(request),
    }
    return Delivery(f"{signed_digest}:{key}" if signed_digest else key, payload, body.files, signed_digest)


def _verify_signature(signature: str, secret: str, request: WebhookRequest) -> Sender:
    """Return the sender whose headers hold the signature. Raise Refusal if it is missing or wrong."""
    sender = senders.find_signing_sender(signature, request)
    values = [request.headers.get(name, "") for name in sender.signature_headers]
    if signature == "github":
        expected = b"sha256=" + hmac.digest(secret.encode(), request.body, "sha256").hex().encode()
        if not hmac.compare_digest(expected, values[0].encode()):
            raise Refusal("forbidden", "X-Hub-Signature-256 is missing, or was not made with this webhook's secret.")
        return sender
    headers = dict(zip(("webhook-id", "webhook-timestamp", "webhook-signature"), values, strict=True))
    try:
        Webhook(secret).verify(request.body, headers, json_parse=False)
    except WebhookVerificationError as error:
        raise Refusal("forbidden", f"The Standard Webhooks signature is refused. {error}.") from None
    return sender


def _answer_handshake(handshake: Handshake, request: WebhookRequest, secrets: dict[str, str]) -> Reply:
    challenge = request.get_text(handshake.challenge)
    match handshake.reply:
        case "text":
            return Reply(challenge)
        case "json":
            return Reply({"challenge": challenge})
        case "signed":
            response = Webhook(secrets["standard"]).endpoint_verification_response(challenge)
            return Reply({"status": "pong"}, headers={"webhook-challenge-response": response})
        case "pong":
            return Reply({"status": "pong"})


def _build_key(sender: Sender, event_id: str, request: WebhookRequest) -> str:
    """Return the idempotency key: equal for a redelivery, and different for any other event."""
    if sender.key_locations is not None:
        compared_body = request.value if sender.compares_body else None
        return digest([sender.name, event_id, *map(request.get_text, sender.key_locations), compared_body])
    if len(event_id) > LONGEST_ID:
        header_name = sender.event_id.removeprefix("header:")
        raise Refusal("invalid_request", f"{header_name} can hold at most {LONGEST_ID} characters.")
    return event_id


def _read_depth(request: WebhookRequest) -> int:
    body_depth = request.get_text("body:depth") if request.matches(OWN_NOTIFICATION) else ""
    return parse_depth_header(request.headers.get(DEPTH_HEADER.lower(), body_depth))
