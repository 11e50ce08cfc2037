import asyncio
from typing import Annotated
from uuid import uuid4

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field

from api import operations
from api.console.pages import Outcome, console_router, page
from api.requests import Me, Temporal, TheDesk
from nightdesk.automations import discussions
from nightdesk.errors import Refusal
from nightdesk.values import Instant, parse_instant

router = console_router()
TURNS = 30


class Question(BaseModel):
    prompt: str

    @property
    def text(self) -> str:
        if not self.prompt.strip():
            raise Refusal("invalid_request", "Type a question first.", "prompt")
        return self.prompt


class Opening(Question):
    index: int = Field(ge=1, lt=2**31)


@router.post("/automations/{automation_id}/discuss")
async def open_discussion(automation_id: str, body: Opening, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    itself = await asyncio.to_thread(discussions.answers_questions, desk, me, automation_id, body.index)
    request = discussions.DiscussRequest(
        request_id=str(uuid4()), occurrence_index=body.index, prompt=body.text, use_agent=not itself
    )
    opened = await operations.discuss(desk, temporal, me, automation_id, request)
    return {"go": f"/discussions/{opened['run_id']}"}


@router.get("/discussions/{run_id}")
def show_discussion(
    run_id: str, request: Request, desk: TheDesk, me: Me, before: Annotated[Instant | None, Query()] = None
) -> Response:
    talk = discussions.conversation(desk, me, run_id, parse_instant(before) if before else None, TURNS)
    return page(request, "discussion.html", talk=talk, before=before)


@router.post("/discussions/{run_id}")
async def follow_up(run_id: str, body: Question, desk: TheDesk, temporal: Temporal, me: Me) -> Outcome:
    request = await asyncio.to_thread(discussions.follow_up, desk, me, run_id, body.text)
    await operations.start_run(desk, temporal, me, request)
    return {}
