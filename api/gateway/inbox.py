from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Query, Request
from pydantic import Field

from api.requests import Me, TheDesk, gateway_router
from api.signin import signed_in_user
from api.streams import STREAMED, EventStream, event_stream
from nightdesk.accounts.news import follow_user
from nightdesk.automations import attention, consenting, user_alerts
from nightdesk.errors import Refusal
from nightdesk.passkeys import owner_approvals
from nightdesk.runs.following import Event
from nightdesk.values import Strict, utc_now

router = gateway_router("Inbox")
MOST = 2**63 - 1


class Inbox(attention.Needed):
    approvals: list[owner_approvals.Question]
    proposals: list[consenting.Proposed]


@router.get("/inbox")
def read_inbox(
    desk: TheDesk,
    me: Me,
    limit: Annotated[int, Query(ge=1, le=200, description="Automations.")] = 20,
    items: Annotated[int, Query(ge=1, le=200, description="Items of each.")] = 20,
    group: Annotated[bool, Query(description="List repeated failures as the latest one with a `count`.")] = False,
) -> Inbox:
    """Sign-ins to approve, proposals, your open waits, and each automation's oldest unseen items.

    Reading marks nothing as seen. A sign-in or a proposal is answered only in the console, at its `url`.
    """
    return {
        "approvals": owner_approvals.waiting(desk, me.id, utc_now()),
        "proposals": consenting.proposed(desk, me.id),
        **attention.needed(desk, me, limit, items, group=group),
    }


class SeenCursor(Strict):
    attention_cursor: str = Field(pattern=user_alerts.CURSOR_PATTERN, examples=["att1:0"])


@router.post("/inbox/seen")
def mark_system_alerts_seen(body: SeenCursor, desk: TheDesk, me: Me) -> SeenCursor:
    """Marks the inbox's `system` alerts as seen, up to this cursor."""
    user_alerts.mark_seen(desk, me, body.attention_cursor)
    return body


@router.get("/changes", **STREAMED)
async def stream_changes(
    request: Request,
    desk: TheDesk,
    me: Me,
    after: Annotated[int | None, Query(ge=0, le=MOST)] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=MOST)] = None,
) -> EventStream:
    """`change` events, `{kind, id}`, for whatever of yours changes.

    A new stream begins with `ready`. One that resumes from over an hour ago begins with `reset`: read everything again.
    """

    async def events() -> AsyncIterator[Event | None]:
        async with aclosing(follow_user(desk, me.id, after if last_event_id is None else last_event_id)) as batches:
            async for batch in batches:
                try:
                    await signed_in_user(request)
                except Refusal:
                    return
                for event in batch:
                    yield event
                if not batch:
                    yield None

    return event_stream(events())
