import asyncio
from dataclasses import asdict
from typing import Annotated, TypedDict

from fastapi import Query, Response
from pydantic import Field

from api import operations
from api.errors import ErrorEnvelope
from api.requests import Me, Temporal, TheDesk, as_json, described_by, gateway_router
from nightdesk.automations import overview, queries
from nightdesk.automations.definition import Context, Notify, Policy, Trigger
from nightdesk.automations.discussions import Discussion, DiscussRequest
from nightdesk.automations.inbox import Receipt
from nightdesk.automations.preview import Preview, preview, preview_revision
from nightdesk.automations.rules import CommandType
from nightdesk.automations.targets import Target
from nightdesk.automations.views import Summary
from nightdesk.errors import Refusal
from nightdesk.runs.plan import controller_workflow_id
from nightdesk.triggers.registry import SourceView, list_sources
from nightdesk.values import Instant, Json, Strict, parse_instant, utc_now
from workflows.controller import ControllerState

router = gateway_router("Automations", ErrorEnvelope)
Limit = Annotated[int, Query(ge=1, le=200)]
CommandId = Annotated[str, Field(min_length=1, max_length=200, pattern=r"\S", description="Your idempotency key.")]


class Changes(Strict):
    title: str | None = None
    target: Annotated[Json, described_by(Target)] | None = None
    trigger: Annotated[Json, described_by(Trigger)] | None = None
    context: Annotated[Json, described_by(Context)] | None = None
    policy: Annotated[Json, described_by(Policy)] | None = None
    notify: Annotated[Json, described_by(Notify)] | None = None


class CreateRequest(Changes):
    request_id: str = Field(description="Your idempotency key.")
    target: Annotated[Json, described_by(Target)]


class ReviseRequest(Strict):
    command_id: CommandId
    expected_revision: int | None = None
    changes: Annotated[Json, described_by(Changes)]


class CommandRequest(Strict):
    command_id: CommandId
    type: CommandType
    payload: Json | None = Field(None, description="{expected_revision?}, and for automation.revise {changes} too.")


class Seen(Strict):
    attention_cursor: str


class PreviewRequest(Strict):
    trigger: Annotated[Json, described_by(Trigger)]
    after: Instant | None = Field(None, description="List only the ticks later than this.")
    automation_id: str | None = Field(None, description="Preview `trigger` as a revision of this automation.")
    count: int | None = Field(None, ge=1, le=100, description="5 when left out.")


class Deleted(TypedDict):
    automation_id: str
    deleted: bool


class Sources(TypedDict):
    items: list[SourceView]


class Created(TypedDict):
    automation_id: str
    revision: int | None
    summary: Summary


class ControllerView(TypedDict):
    workflow_id: str
    phase: str
    next_wake: str | None
    current_child: str | None
    applied_seq: int
    ui_url: str | None


@router.get("/trigger-sources")
async def list_trigger_sources() -> Sources:
    return {"items": list_sources()}


@router.post("/trigger-sources/preview")
def preview_trigger(body: PreviewRequest, desk: TheDesk, me: Me) -> Preview:
    count, now = body.count or 5, utc_now()
    if body.automation_id is None:
        return preview(body.trigger, parse_instant(body.after) if body.after else None, count, now)
    if body.after:
        raise Refusal("invalid_request", "after cannot be combined with automation_id.", "after")
    return preview_revision(desk, me, body.automation_id, body.trigger, count, now)


@router.post("/automations")
async def create_automation(body: CreateRequest, desk: TheDesk, temporal: Temporal, me: Me) -> Created:
    summary = await operations.create(desk, temporal, me, body.model_dump(exclude_unset=True))
    return {"automation_id": summary["automation_id"], "revision": summary["revision"], "summary": summary}


@router.get("/automations", response_model=queries.AutomationPage)
async def list_automations(
    desk: TheDesk,
    me: Me,
    status: Annotated[str | None, Query(description="Comma-separated. All but archived, when left out.")] = None,
    archived_only: bool = False,
    cursor: str | None = None,
    limit: Limit = 50,
    search: Annotated[str, Query(max_length=200, description="Words of the title, in any case.")] = "",
    changed_since: Annotated[str | None, Query(include_in_schema=False)] = None,
) -> Response:
    if changed_since is not None:
        raise Refusal("unsupported_feature", "There is no change cursor. Poll whole pages.", "changed_since")
    statuses = queries.statuses_in(status, archived_only)
    return as_json(await desk.db.glance(queries.list_automations, desk, me, statuses, cursor, limit, search))


@router.get("/automations/{automation_id}", response_model=queries.AutomationDetail)
async def read_automation(automation_id: str, desk: TheDesk, me: Me) -> Response:
    return as_json(await desk.db.glance(queries.read_automation, desk, me, automation_id))


@router.patch("/automations/{automation_id}")
async def revise_automation(
    automation_id: str, body: ReviseRequest, desk: TheDesk, temporal: Temporal, me: Me
) -> Receipt:
    payload = {"changes": body.changes, "expected_revision": body.expected_revision}
    return await operations.command(desk, temporal, me, automation_id, body.command_id, "automation.revise", payload)


@router.delete("/automations/{automation_id}")
async def delete_automation(automation_id: str, desk: TheDesk, temporal: Temporal, me: Me) -> Deleted:
    """Removes an archived automation for good, with its history, its discussions and their files."""
    await operations.delete(desk, temporal, me, automation_id)
    return {"automation_id": automation_id, "deleted": True}


@router.post("/automations/{automation_id}/commands")
async def send_command(automation_id: str, body: CommandRequest, desk: TheDesk, temporal: Temporal, me: Me) -> Receipt:
    return await operations.command(desk, temporal, me, automation_id, body.command_id, body.type, body.payload or {})


@router.get("/automations/{automation_id}/controller")
async def read_controller(automation_id: str, desk: TheDesk, temporal: Temporal, me: Me) -> ControllerView:
    """The controller workflow's own account of what it is doing. This needs a worker."""
    await asyncio.to_thread(queries.read_automation, desk, me, automation_id)
    state = await temporal.controller_state(automation_id) or ControllerState("stopped")
    workflow_id = controller_workflow_id(automation_id)
    return {"workflow_id": workflow_id, "ui_url": temporal.controller_page(automation_id), **asdict(state)}  # type: ignore[typeddict-item]


@router.get("/automations/{automation_id}/overview")
def read_overview(automation_id: str, desk: TheDesk, me: Me) -> overview.Overview:
    """What the automation does: its target's name, its labelled inputs, and the tools that run without approval."""
    return overview.read_overview(desk, me, automation_id)


@router.get("/automations/{automation_id}/occurrences")
def list_occurrences(
    automation_id: str, desk: TheDesk, me: Me, cursor: str | None = None, limit: Limit = 50
) -> queries.OccurrencePage:
    return queries.list_occurrences(desk, me, automation_id, cursor, limit)


@router.get("/automations/{automation_id}/attention")
def list_attention(
    automation_id: str, desk: TheDesk, me: Me, cursor: str | None = None, limit: Limit = 50
) -> queries.AttentionPage:
    return queries.list_attention(desk, me, automation_id, cursor, limit)


@router.post("/automations/{automation_id}/seen")
def mark_seen(automation_id: str, body: Seen, desk: TheDesk, me: Me) -> Seen:
    return Seen(attention_cursor=queries.mark_seen(desk, me, automation_id, body.attention_cursor))


@router.post("/automations/{automation_id}/discuss")
async def discuss(automation_id: str, body: DiscussRequest, desk: TheDesk, temporal: Temporal, me: Me) -> Discussion:
    """Later turns go to POST /runs/start with this session_id."""
    return await operations.discuss(desk, temporal, me, automation_id, body)
