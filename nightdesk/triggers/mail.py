"""email.received@1: which messages an automation wants, and how a run is given them. mail/watcher.py reads them."""

import unicodedata
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, StringConstraints, WithJsonSchema

from nightdesk.errors import Refusal
from nightdesk.mail.addresses import Address, Domain, each_once
from nightdesk.triggers.source import Batch, EventSource
from nightdesk.values import Duration, Instant, Json, Strict, duration_in_words, parse_duration

SHORTEST = timedelta(seconds=60)
# Of one batch, in characters: what follows the prompt, and the HTML that only a flow sees.
BATCH_TEXT = 200_000
BATCH_HTML = 4_000_000


def _folder(name: str) -> str:
    if not name.isprintable():
        raise ValueError("a folder's name is one line")
    return "INBOX" if name.upper() == "INBOX" else name


Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Addresses = Annotated[list[Address], Field(min_length=1, max_length=200), AfterValidator(each_once)]
Domains = Annotated[list[Domain], Field(min_length=1, max_length=200), AfterValidator(each_once)]


class Filter(Strict):
    from_in: Addresses | None = Field(None, title="From", description="One address on each line.")
    from_domain_in: Domains | None = Field(None, title="From a domain", description="Exactly: no subdomains.")
    to_in: Addresses | None = Field(None, title="To or Cc", description="One address on each line.")
    subject_contains: Words | None = Field(None, title="Subject contains", description="In any case. No patterns.")
    has_attachment: bool | None = Field(
        None,
        title="Attachments",
        json_schema_extra={"enum": [True, False, None], "x-labels": {"true": "With", "false": "Without", "": "Either"}},
    )


class MailConfig(Strict):
    account: Literal["self"] = Field("self", json_schema_extra={"readOnly": True})
    folder: Annotated[Words, AfterValidator(_folder)] = Field("INBOX", title="Folder")
    # Its schema is written in place, for clients that follow no $ref.
    filter: Annotated[Filter, WithJsonSchema(Filter.model_json_schema())] = Field(default_factory=Filter)
    every: Duration | None = Field(
        None, title="At most every", description="Without it: an hour with a model, a minute without."
    )
    uses_model: bool = Field(True, title="It uses a model")
    max_batch: int = Field(100, ge=1, le=1000, title="Messages in one run", description="The rest wait for the next.")
    auto_submitted: Literal["skip", "admit"] = Field(
        "skip",
        title="Automatic mail",
        description="Such as out-of-office replies, bounces and some alerts.",
        json_schema_extra={"x-labels": {"skip": "Skip it", "admit": "Run on it too"}},
    )
    start_at: Instant | None = Field(None, title="Start at", description="Without it, now. Never earlier than that.")


def _comparable(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def matches(wanted: Json, message: Json, recipients: set[str]) -> bool:
    """Whether the message meets every condition of a filter."""
    sender, attached = message["from_address"], bool(message["attachments"])
    domain = sender.rpartition("@")[2]
    return (
        sender in wanted.get("from_in", [sender])
        and domain in wanted.get("from_domain_in", [domain])
        and ("to_in" not in wanted or not recipients.isdisjoint(wanted["to_in"]))
        and _comparable(wanted.get("subject_contains", "")) in _comparable(message["subject"])
        and wanted.get("has_attachment", attached) == attached
    )


def _as_text(message: Json) -> str:
    names = ", ".join(one["filename"] or one["content_type"] for one in message["attachments"])
    heads = {name.title(): message[name] for name in ("from", "to", "cc", "date", "subject")} | {"Attachments": names}
    head = "".join(f"{name}: {value}\n" for name, value in heads.items() if value)
    return f"{head}\n{message['body_text']}" + ("\n[The rest is left out.]" if message["truncated"] else "")


class MailReceived(EventSource):
    id = "email.received"
    label = "Mail"
    config_model = MailConfig
    capabilities: ClassVar[Json] = {"inbox": "email", **EventSource.capabilities}
    event_schema: ClassVar[Json] = {
        "type": "object",
        "properties": {"count": {"type": "integer"}, "emails": {"type": "array", "items": {"type": "object"}}},
    }

    def normalise(self, config: Json, now: datetime) -> Json:
        config = super().normalise(config, now)
        config.setdefault("start_at", now.isoformat())
        if parse_duration(config.setdefault("every", "1h" if config["uses_model"] else "60s")) < SHORTEST:
            raise Refusal("invalid_definition", "trigger.config.every is at least 60s.", "trigger.config.every")
        return config

    def batch_size(self, config: Json) -> int:
        return int(config["max_batch"])

    def fitting(self, events: list[Json]) -> int:
        texts = accumulate(len(_as_text(event)) for event in events)
        pages = accumulate(len(event["body_html"]) for event in events)
        return max(1, sum(text <= BATCH_TEXT and html <= BATCH_HTML for text, html in zip(texts, pages, strict=True)))

    def spacing(self, config: Json) -> timedelta:
        return parse_duration(config["every"])

    def present(self, config: Json, events: list[Json]) -> Batch:
        count = len(events)
        text = "\n\n".join(f"--- Message {n} of {count} ---\n{_as_text(one)}" for n, one in enumerate(events, 1))
        summary = f"email: {count} new message{'s' * (count != 1)} in {config['folder']}"
        return Batch({"count": count, "emails": events}, text, summary)

    def describe(self, config: Json) -> str:
        wanted = config["filter"]
        parts = ["On mail" if config["folder"] == "INBOX" else f"On mail in {config['folder']}"]
        for key, word in {"from_in": "from", "from_domain_in": "from anyone at", "to_in": "to"}.items():
            if names := wanted.get(key):
                parts.append(f"{word} {names[0]}" + (f" or {len(names) - 1} more" if names[1:] else ""))
        if "subject_contains" in wanted:
            parts.append(f"about “{wanted['subject_contains']}”")
        if "has_attachment" in wanted:
            parts.append("with an attachment" if wanted["has_attachment"] else "with no attachment")
        return f"{' '.join(parts)}, at most every {duration_in_words(config['every'])}"
