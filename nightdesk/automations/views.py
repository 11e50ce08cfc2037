"""Automations and occurrences as the contract shows them."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

from sqlmodel import Session, col, select

from nightdesk.automations import rules
from nightdesk.automations.attention_views import AttentionItem, unseen_items
from nightdesk.automations.definition import history_tokens
from nightdesk.automations.state import last_occurrence
from nightdesk.automations.tables import Automation, Occurrence
from nightdesk.db.rows import Glance
from nightdesk.desk import Desk
from nightdesk.runs.inputs import server_keys
from nightdesk.runs.store import cause_of_hold
from nightdesk.runs.tables import LedgerRecord
from nightdesk.triggers.registry import describe
from nightdesk.values import Json

# The contract's name for the controller. Clients compare against it.
CONTROLLER = {"bundle_ref": "abstractframework.automation-controller@1.0.0", "flow_id": "controller"}
CONTROLLER_WORKFLOW_ID = f"{CONTROLLER['bundle_ref']}:{CONTROLLER['flow_id']}"
ITEMS_IN_SUMMARY = 20


class TriggerView(TypedDict):
    binding_id: str
    source_id: str
    source_version: int
    config: Json


class TargetView(TypedDict):
    workflow_id: str
    bundle_ref: str
    flow_id: str
    input_data: Json


class Definition(TypedDict):
    schema_version: int
    revision: int
    title: str
    controller: dict[str, str]
    target: TargetView
    trigger: TriggerView
    context: Json
    policy: Json
    notify: Json
    session_id: str
    workspace_root: str
    created_at: str
    archived_at: str | None


class Wait(TypedDict):
    run_id: str
    wait_key: str
    kind: Literal["ask_user", "tool_approval", "event"]
    reason: str
    prompt: NotRequired[str]
    choices: NotRequired[list[Any]]
    details: NotRequired[Any]
    index: NotRequired[int]


class AttentionBlock(TypedDict):
    pending_waits: int
    unread: bool
    unseen_count: int
    cursor: str
    items: list[AttentionItem]
    waits: list[Wait]


class CurrentOccurrence(TypedDict):
    index: int
    run_id: str
    attempt: int
    status: str


class ScheduledRetry(TypedDict):
    error: str
    at: str


class OccurrenceFacts(TypedDict):
    run_id: str
    index: int
    status: str
    attempts: int
    fired_at: str
    started_at: str
    finished_at: NotRequired[str]
    tokens: int
    notify: dict[str, str] | None
    # Why a token budget holds it.
    held: NotRequired[str]
    # In backoff: the last attempt's error, and the next attempt's time.
    retry: NotRequired[ScheduledRetry]
    # `channel` and `error` for each channel that one of its notifications did not reach.
    undelivered: NotRequired[list[dict[str, str]]]


class LastOccurrence(OccurrenceFacts):
    excerpt: str
    # The end of the failure message.
    error: NotRequired[str]


class Summary(TypedDict):
    automation_id: str
    title: str
    status: str
    trigger: TriggerView
    trigger_text: str
    recent_outcomes: list[str]
    # With status "completed": the last occurrence's status, or "skipped" when no tick of the schedule fired.
    final_outcome: NotRequired[str]
    context_mode: str
    growing_max_tokens: NotRequired[int]
    workspace_root: str
    next_fire_at: NotRequired[str]
    queued_events: NotRequired[int]
    passkeys: NotRequired[Literal["confirmed", "unconfirmed"]]
    occurrence_count: int
    current_occurrence: CurrentOccurrence | None
    last_occurrence: NotRequired[LastOccurrence]
    attention: AttentionBlock
    legacy: bool
    revision: int | None
    updated_at: str
    capabilities: list[str]
    session_kind: str


def definition_view(desk: Desk, automation: Automation, stored: Json) -> Definition:
    root = desk.workspace(automation.folder)
    added = server_keys(desk.settings, root, use_context=stored["context"]["mode"] == "growing")
    given = added | stored["target"]["input_data"]
    if address := stored.get("registered_address"):
        given["_runtime"] = given.get("_runtime", {}) | {"operator_email": address}
    return {
        "schema_version": 2,
        "revision": automation.revision,
        "title": stored["title"],
        "controller": CONTROLLER,
        "target": stored["target"] | {"input_data": given},
        "trigger": stored["trigger"],
        "context": stored["context"],
        "policy": stored["policy"],
        "notify": stored["notify"],
        "session_id": automation.session_id,
        "workspace_root": str(root),
        "created_at": automation.created_at.isoformat(),
        "archived_at": automation.archived_at.isoformat() if automation.archived_at else None,
    }


def occurrence_facts(session: Session, automation_id: str, occurrence: Occurrence) -> OccurrenceFacts:
    facts: OccurrenceFacts = {
        "run_id": occurrence.run_id,
        "index": occurrence.index,
        "status": occurrence.status,
        "attempts": occurrence.attempts,
        "fired_at": occurrence.fired_at.isoformat(),
        "started_at": occurrence.started_at.isoformat(),
        "tokens": occurrence.tokens,
        "notify": occurrence.notify if occurrence.status == "completed" else None,
    }
    if occurrence.finished_at:
        facts["finished_at"] = occurrence.finished_at.isoformat()
    waits_unasked = occurrence.status == "waiting" and not occurrence.wait
    if waits_unasked and (cause := cause_of_hold(session, automation_id, occurrence.index)):
        facts["held"] = cause
    if occurrence.undelivered:
        facts["undelivered"] = occurrence.undelivered
    if occurrence.retry_at:
        error = _read_attempt_error(session, automation_id, occurrence.run_id)
        facts["retry"] = {"error": error, "at": occurrence.retry_at.isoformat()}
    return facts


def _read_attempt_error(session: Session, automation_id: str, run_id: str) -> str:
    """From the retry_scheduled record, because an attempt can fail although its run has no error."""
    record = col(LedgerRecord.record)
    is_retry_record = record["step_id"].as_string() == f"automation:retry_scheduled:{automation_id}:{run_id}"
    query = select(record).where(LedgerRecord.run_id == automation_id, is_retry_record)
    found = session.exec(query.order_by(col(LedgerRecord.seq).desc()).limit(1)).first()
    return str(found["effect"]["payload"]["payload"]["error"]) if found else "Retention has deleted the error."


# What a summary reads.
AUTOMATION = Glance(
    Automation,
    *("id", "title", "status", "trigger", "context", "recent", "revision", "legacy", "busy", "queued", "tick_at"),
    "fired",
    *("occurrence_count", "attention_count", "seen_count", "urgency", "attached", "unconfirmed", "updated_at"),
)
OCCURRENCE = Glance(
    Occurrence,
    *("index", "run_id", "status", "attempts", "tokens", "excerpt", "notify", "wait", "failure", "undelivered"),
    *("fired_at", "started_at", "finished_at", "retry_at"),
)


def summary_of(desk: Desk, session: Session, automation: Automation) -> Summary:
    last = last_occurrence(session, automation) if automation.occurrence_count else None
    return summaries(desk, session, [(automation, last)])[0]


def summaries(desk: Desk, session: Session, rows: Sequence[tuple[Automation, Occurrence | None]]) -> list[Summary]:
    unseen = unseen_items(session, [automation for automation, _ in rows], ITEMS_IN_SUMMARY)
    workspaces = str(desk.workspace(""))
    return [_summary(session, automation, last, unseen[automation.id], workspaces) for automation, last in rows]


def _summary(
    session: Session, automation: Automation, last: Occurrence | None, unseen: list[AttentionItem], workspaces: str
) -> Summary:
    waits = [cast(Wait, last.wait | {"index": last.index})] if last and last.wait else []
    summary: Summary = {
        "automation_id": automation.id,
        "title": automation.title,
        "status": automation.status,
        "trigger": cast(TriggerView, automation.trigger),
        "trigger_text": describe(automation.trigger),
        "recent_outcomes": automation.recent,
        "context_mode": automation.context["mode"],
        "growing_max_tokens": history_tokens(automation.context),
        "workspace_root": f"{workspaces}/{automation.folder}",
        "occurrence_count": automation.occurrence_count,
        "current_occurrence": None,
        "attention": {
            "pending_waits": len(waits),
            "unread": bool(unseen),
            "unseen_count": automation.attention_count - automation.seen_count,
            "cursor": f"att1:{automation.attention_count}",
            "items": unseen,
            "waits": waits,
        },
        "legacy": False,
        "revision": automation.revision,
        "updated_at": automation.updated_at.isoformat(),
        "capabilities": rules.capabilities(automation.status),
        "session_kind": "automation",
    }
    next_fire_at = (last and last.retry_at) or automation.tick_at
    if automation.queued:
        summary["queued_events"] = automation.queued
    if automation.attached:
        summary["passkeys"] = "unconfirmed" if automation.unconfirmed else "confirmed"
    if automation.status == "active" and next_fire_at and not automation.unconfirmed:
        summary["next_fire_at"] = next_fire_at.isoformat()
    if automation.status == "completed":
        summary["final_outcome"] = _get_final_outcome(automation, last)
    if last:
        facts = occurrence_facts(session, automation.id, last)
        summary["last_occurrence"] = cast(LastOccurrence, {**facts, "excerpt": last.excerpt})
        if last.failure:
            is_truncated = len(last.failure) > rules.EXCERPT_LENGTH
            summary["last_occurrence"]["error"] = "…" * is_truncated + last.failure[-rules.EXCERPT_LENGTH :]
    if last and automation.busy:
        summary["current_occurrence"] = {
            "index": last.index,
            "run_id": last.run_id,
            "attempt": last.attempts + (last.status == "backoff"),
            "status": "running" if last.status == "waiting" else last.status,
        }
    return _as_legacy(automation, summary) if automation.legacy else summary


def _get_final_outcome(automation: Automation, last: Occurrence | None) -> str:
    """A manual run that succeeded does not stand for a tick that never fired."""
    return last.status if last and (automation.fired or last.status != "completed") else "skipped"


def _as_legacy(automation: Automation, summary: Summary) -> Summary:
    del summary["growing_max_tokens"]
    summary.update({"legacy": True, "revision": None, "capabilities": ["legacy"]})
    summary["trigger"] = {**summary["trigger"], "binding_id": automation.id}
    if automation.status == "paused" and automation.tick_at:
        summary["next_fire_at"] = automation.tick_at.isoformat()
    return summary
