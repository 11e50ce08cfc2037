"""The parts of a definition as clients send them, and as they are stored."""

from datetime import datetime
from typing import Annotated, Any, Literal, cast

from pydantic import Field, PlainSerializer

from nightdesk.automations.titles import TITLE_LENGTH as TITLE_LENGTH
from nightdesk.errors import Refusal, parse
from nightdesk.mail.addresses import SELF, Recipients
from nightdesk.runs import history
from nightdesk.tools import consent
from nightdesk.triggers.registry import source_of
from nightdesk.values import Duration, Json, Strict, TokenBudget, merged, parse_duration


class Trigger(Strict):
    source_id: str
    source_version: int
    config: Json | None = Field(None, description="As the source's config_schema describes.")
    binding_id: str | None = Field(None, description="Set by the server. Ignored when sent back.")


class Growing(Strict):
    max_tokens: int | None = Field(None, ge=1, le=100_000_000, description="50,000 when left out.")
    summary: Any = Field(None, description="Not supported.")


class Context(Strict):
    mode: Literal["independent", "growing"] = "independent"
    growing: Growing | None = None


class Backoff(Strict):
    initial: Duration = "30s"
    factor: Annotated[float, PlainSerializer(lambda n: int(n) if n == int(n) else n)] = Field(2, ge=1, le=10)
    max: Duration = Field("10m", description="When left out, it is raised to a longer `initial`.")


class Retry(Strict):
    max_attempts: int = Field(3, ge=1, le=10)
    backoff: Backoff = Backoff()


class Policy(Strict):
    serial: bool = True
    misfire: str = "coalesce"
    failure: str = "continue"
    tool_approval: Literal["auto", "ask"] = "auto"
    retry: Retry = Retry()
    email_allowed_recipients: Recipients = Field([SELF], description="Whom send_email may write to without asking.")
    untrusted_input_tools: list[str] = Field(default_factory=list, max_length=20)
    timeout: Duration | None = Field(None, description="Fail an occurrence that works for longer. Waits do not count.")
    wait_timeout: Duration | None = Field(None, description="Fail an occurrence that waits for a person for longer.")
    max_lateness: Duration | None = Field(None, description="Record a tick as missed when it would start later.")
    pause_after_failures: int | None = Field(None, ge=1, le=1000, description="This many in a row.")
    daily_tokens: TokenBudget | None = Field(None, description="Hold a model call that would pass this in a UTC day.")


class Notify(Strict):
    channels: list[Literal["console", "email"]] = Field(["console"], min_length=1)
    recipients: Recipients | None = Field(None, min_length=1, description="Of the email channel. Without it, self.")
    on: Literal["request", "change", "always"] | None = Field(
        None, description="When a result notifies: if the run asks to (the default), only if it differs, or always."
    )


FIXED_POLICY = {
    "serial": True,
    "misfire": "coalesce",
    "failure": "continue",
}


def clean_title(title: object) -> str:
    if not isinstance(title, str) or not 1 <= len(title.strip()) <= TITLE_LENGTH:
        raise Refusal("invalid_definition", f"The title must be text of 1 to {TITLE_LENGTH} characters.", "title")
    return title.strip()


def clean_trigger(value: object, now: datetime) -> Json:
    sent = parse(Trigger, value, "trigger")
    trigger: Json = {"source_id": sent.source_id, "source_version": sent.source_version}
    return trigger | {"config": source_of(trigger).normalise(sent.config or {}, now)}


def clean_context(value: object) -> Json:
    context = parse(Context, value, "context")
    growing = context.growing or Growing()
    if growing.summary is not None:
        message = "History is never summarised: the oldest turns are dropped."
        raise Refusal("unsupported_feature", message, "context.growing.summary")
    return {"mode": context.mode, "growing": growing.model_dump(exclude_none=True)}


def history_tokens(context: Json) -> int:
    return int(context["growing"].get("max_tokens", history.DEFAULT_TOKENS))


def clean_policy(value: object) -> Json:
    return merge_policy(Policy().model_dump(exclude_none=True), value)


def merge_policy(stored: Json, patch: object) -> Json:
    """The valid policy that results from merging `patch` into `stored` at every depth."""
    sent_bounds = parse(Policy, patch, "policy").retry.backoff.model_fields_set
    policy = parse(Policy, merged(stored, cast(Json, patch)), "policy").model_dump(exclude_none=True)
    backoff = policy["retry"]["backoff"]
    if "initial" in sent_bounds and "max" not in sent_bounds:
        backoff["max"] = max(backoff["max"], backoff["initial"], key=parse_duration)
    for place, name in enumerate(policy["untrusted_input_tools"]):
        if name not in (grantable := consent.unattended() + consent.browsing()):
            message = f"{name[:100]!r} cannot run without asking. These can: {', '.join(grantable)}."
            raise Refusal("invalid_definition", message, f"policy.untrusted_input_tools[{place}]")
    for key, only in FIXED_POLICY.items():
        if policy[key] != only:
            raise Refusal("unsupported_feature", f"policy.{key} can only be {only!r}.", f"policy.{key}")
    return policy


def clean_notify(value: object) -> Json:
    return parse(Notify, value, "notify").model_dump(exclude_none=True)
