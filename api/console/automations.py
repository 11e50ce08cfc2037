import asyncio
from typing import Annotated
from uuid import uuid4

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field

from api import operations
from api.console.formats import seconds_between
from api.console.pages import Outcome, console_router, page
from api.requests import Me, Temporal, TheDesk
from nightdesk.automations import discussions, handovers, hooks, queries, rules
from nightdesk.automations.copies import build_manual_copy
from nightdesk.automations.overview import read_overview
from nightdesk.automations.views import Summary
from nightdesk.triggers.webhook import Webhook
from nightdesk.values import utc_now

router = console_router()
LISTED, TURNS = 50, 20


class Order(BaseModel):
    type: rules.CommandType
    # Whether the page shows earlier runs, among which a new one would not appear.
    on_earlier_page: bool = False


class TypedSecret(BaseModel):
    secret: str = Field(max_length=500)


@router.get("/automations")
def show_list(
    request: Request,
    desk: TheDesk,
    me: Me,
    status: str = "",
    search: Annotated[str, Query(max_length=200)] = "",
    cursor: str | None = None,
) -> Response:
    found = queries.list_automations(desk, me, queries.statuses_in(status, False), cursor, LISTED, search)
    return page(request, "automations.html", status=status, search=search, cursor=cursor, found=found)


@router.get("/automations/{automation_id}")
def show_automation(
    automation_id: str,
    request: Request,
    desk: TheDesk,
    temporal: Temporal,
    me: Me,
    upto: Annotated[int | None, Query(ge=1, lt=10**8)] = None,
) -> Response:
    detail = queries.read_automation(desk, me, automation_id)
    cursor = f"occ1:{upto + 1}" if upto else None
    listed = queries.list_occurrences(desk, me, automation_id, cursor, TURNS)
    turns = listed["items"][::-1]
    ended = [turn for turn in turns if "finished_at" in turn]
    # The embedded server's Web UI admits only admins.
    can_open_temporal_ui = me.admin or desk.settings.temporal_address is not None
    return page(
        request,
        "automation.html",
        **detail,
        turns=turns,
        upto=upto,
        has_earlier=listed["next_cursor"] is not None,
        later=queries.numbers_after(desk, me, automation_id, upto, TURNS + 1) if upto else [],
        page_size=TURNS,
        hook=detail["summary"]["trigger"]["source_id"] == Webhook.id and hooks.show(desk, me, automation_id),
        offered=_offered(detail["summary"]),
        overview=read_overview(desk, me, automation_id),
        outside=handovers.is_outside(dict(detail["definition"]["target"])),
        durations=[(turn, seconds_between(turn["started_at"], turn["finished_at"])) for turn in ended],
        tokens=[(turn, turn["tokens"]) for turn in ended],
        discussions=discussions.of_occurrences(desk, me, automation_id, [turn["index"] for turn in turns]),
        controller_url=can_open_temporal_ui and temporal.controller_page(automation_id),
    )


def _offered(summary: Summary) -> set[str]:
    """The commands that the state allows, by their short names."""
    status = summary["status"]
    busy = summary["current_occurrence"] is not None
    state = rules.State(1, status == "paused", status == "archived", busy, status == "completed")
    names = {name.removeprefix("automation.") for name in rules.COMMAND_TYPES if not rules.refusal_of(state, name)}
    if status == "archived":
        return names - {"archive"} | (set() if busy else {"delete"})
    return names - {"run_now"} if summary.get("passkeys") == "unconfirmed" else names


@router.post("/automations/{automation_id}/commands")
async def send_command(automation_id: str, body: Order, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    await operations.command(desk, temporal, me, automation_id, str(uuid4()), body.type, {})
    if body.type != "automation.run_now":
        return {}
    return {"go": f"/automations/{automation_id}"} if body.on_earlier_page else {"show_latest": True}


@router.post("/automations/{automation_id}/copy")
async def run_copy(automation_id: str, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    """A copy has no consent to use the original's passkeys, so it then waits for that instead of running."""
    detail = await asyncio.to_thread(queries.read_automation, desk, me, automation_id)
    overview = await asyncio.to_thread(read_overview, desk, me, automation_id)
    request = build_manual_copy(detail["definition"], overview["ignored_inputs"]) | {"request_id": str(uuid4())}
    copy_id = (await operations.create(desk, temporal, me, request))["automation_id"]
    if "passkeys" in detail:
        return {"go": f"/automations/{copy_id}/passkeys"}
    await operations.command(desk, temporal, me, copy_id, str(uuid4()), "automation.run_now", {})
    return {"go": f"/automations/{copy_id}"}


@router.post("/automations/{automation_id}/delete")
async def delete(automation_id: str, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    await operations.delete(desk, temporal, me, automation_id)
    return {"go": "/automations"}


@router.post("/automations/{automation_id}/webhook/rotate")
def rotate_webhook(automation_id: str, desk: TheDesk, me: Me) -> Outcome:
    hooks.rotate(desk, me, automation_id)
    return {"say": "The address is replaced. Give senders the new one."}


@router.post("/automations/{automation_id}/webhook/discard")
def discard_webhook_queue(automation_id: str, desk: TheDesk, me: Me) -> Outcome:
    hooks.discard_queue(desk, me, automation_id, utc_now())
    return {"say": "The queued deliveries are discarded."}


@router.post("/automations/{automation_id}/webhook/secret")
def set_webhook_secret(automation_id: str, body: TypedSecret, desk: TheDesk, me: Me) -> Outcome:
    hooks.set_secret(desk, me, automation_id, body.secret.strip() or None)
    return {"say": "The secret is replaced."}
