from typing import Annotated
from uuid import uuid4

from fastapi import Path, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from api import operations
from api.console.own_passkeys import may_set_up
from api.console.pages import Outcome, console_router, page
from api.requests import Me, Temporal, TheDesk
from nightdesk.automations import attention, consenting, queries, user_alerts
from nightdesk.errors import Refusal
from nightdesk.passkeys import owner_approvals
from nightdesk.values import Instant, Json, load_json, parse_instant, utc_now

router = console_router()
AUTOMATIONS_SHOWN, ITEMS_SHOWN, PAGE = 20, 5, 50


class Marks(BaseModel):
    # "<automation id> <cursor of the last item on the page>"
    marks: list[str] = []
    system_cursor: str | None = Field(None, pattern=user_alerts.CURSOR_PATTERN)


class Answer(BaseModel):
    wait_key: str
    kind: str
    choice: str | None = None
    response: str = ""
    approved: bool = False
    tool_ids: list[str] = []


@router.get("/")
def show_inbox(request: Request, desk: TheDesk, me: Me, automation: str | None = None) -> Response:
    item_limit = PAGE if automation else ITEMS_SHOWN
    found = attention.needed(desk, me, AUTOMATIONS_SHOWN, item_limit, automation, group=not automation)
    approvals = [] if automation else owner_approvals.waiting(desk, me.id, utc_now())
    proposals = [] if automation else consenting.proposed(desk, me.id)
    empty = not (approvals or proposals or found["waits"] or found["automations"] or "system" in found)
    newcomer = empty and not queries.list_automations(desk, me, [], None, 1)["items"]
    setup = may_set_up(request)
    asked = {"approvals": approvals, "proposals": proposals}
    return page(request, "inbox.html", only=automation, newcomer=newcomer, setup=setup, **asked, **found)


@router.get("/seen")
def show_seen(request: Request, desk: TheDesk, me: Me, before: Annotated[Instant | None, Query()] = None) -> Response:
    items, older = attention.seen_before(desk, me, parse_instant(before) if before else utc_now(), PAGE)
    return page(request, "seen.html", seen=items, older=older and older.isoformat())


@router.post("/seen")
def mark_seen(body: Marks, desk: TheDesk, me: Me) -> Outcome:
    for mark in body.marks:
        automation_id, _, cursor = mark.partition(" ")
        queries.mark_seen(desk, me, automation_id, cursor)
    if body.system_cursor:
        user_alerts.mark_seen(desk, me, body.system_cursor)
    return {"say": "Marked as seen."}


@router.get("/automations/{automation_id}/alerts/{seq}")
def show_alert_text(automation_id: str, seq: Annotated[int, Path(ge=1, lt=2**31)], desk: TheDesk, me: Me) -> Response:
    return PlainTextResponse(attention.get_alert_text(desk, me, automation_id, seq))


@router.post("/runs/{run_id}/answer")
async def answer(run_id: str, body: Answer, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    payload = {"wait_key": body.wait_key, "payload": _payload_of(body)}
    await operations.run_command(desk, temporal, me, run_id, str(uuid4()), "resume", payload)
    return {"say": "Answered."}


def _payload_of(answer: Answer) -> Json:
    if answer.kind == "tool_approval":
        if answer.approved and not answer.tool_ids:
            raise Refusal("invalid_request", "Tick the calls to approve, or deny them all.")
        return {"approved": True, "tool_ids": answer.tool_ids} if answer.approved else {"approved": False}
    text = answer.response if answer.choice is None else answer.choice
    if answer.kind == "event":
        return {"payload": _event_of(text)}
    if not text.strip():
        raise Refusal("invalid_request", "Type an answer first.", "response")
    return {"response": text}


def _event_of(text: str) -> Json:
    """An event's payload is an object. Anything else that is typed goes under `response`."""
    try:
        value = load_json(text or "{}")
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"response": text}
