"""webhook@1: each delivery to the automation's secret address is one occurrence."""

from typing import ClassVar, Literal

from pydantic import Field

from nightdesk.triggers.source import Batch, EventSource
from nightdesk.values import Json, Strict, as_text

LARGEST_BODY = 1 << 20
# Including its files, which are saved in the workspace.
MAX_MULTIPART_BYTES = 32 << 20
MOST_QUEUED = 10_000
# A flow and a command get the whole body. A prompt gets this many characters.
LONGEST_IN_PROMPT = 48_000
SIGNATURES: Json = {"none": "None", "standard": "Standard Webhooks", "github": "GitHub"}


class WebhookConfig(Strict):
    signature: Literal["none", "standard", "github"] = Field(
        "none",
        title="Signature",
        description="How the sender signs. The address, and any secret, are on the automation's page.",
        json_schema_extra={"x-labels": SIGNATURES},
    )


class Webhook(EventSource):
    id = "webhook"
    label = "Webhook"
    config_model = WebhookConfig
    capabilities: ClassVar[Json] = EventSource.capabilities | {"max_body": LARGEST_BODY, "max_queued": MOST_QUEUED}
    event_schema: ClassVar[Json] = {
        "type": "object",
        "properties": {
            "delivery_id": {"type": ["string", "null"]},
            "event": {"type": ["string", "null"], "description": "The event's name, if a header has it."},
            "sender": {"type": ["string", "null"], "description": "The service whose header named the event."},
            "received_at": {"type": "string", "format": "date-time"},
            "body": {"description": "JSON as its value, a form as an object, anything else as text."},
        },
    }

    def keeps_keys(self, config: Json) -> bool:
        return bool(config["signature"] == "github")  # its signatures never expire

    def present(self, config: Json, events: list[Json]) -> Batch:
        [delivery] = events
        text, event = as_text(delivery["body"]), delivery["event"]
        if (over := len(text) - LONGEST_IN_PROMPT) > 0:
            text = f"{text[:LONGEST_IN_PROMPT]}\n[{over:,} more characters are left out]"
        heading = f"{delivery.get('sender', 'GitHub')} event: {event}\n" if event else ""  # 0.1.0 stored no sender
        return Batch(delivery, heading + (text or "[An empty body]"), f"webhook: {event or 'delivery'}")

    def describe(self, config: Json) -> str:
        signature = config["signature"]
        return "When its webhook is called" + ("" if signature == "none" else f" ({SIGNATURES[signature]} signature)")
