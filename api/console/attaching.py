"""Activating a proposal, and giving an automation passkeys."""

import asyncio
from typing import Annotated, Literal

from fastapi import Request, Response
from pydantic import BaseModel, Field

from api.console.fields import IntegerInput
from api.console.own_passkeys import owner_page
from api.console.pages import Outcome, console_router
from api.console.presence import OwnerPage, Present
from api.requests import Me, TheDesk
from nightdesk.automations import consenting, proposals
from nightdesk.browser.fence import domain_of
from nightdesk.browser.launch import check_installed
from nightdesk.desk import Desk
from nightdesk.errors import BrowserError, Refusal
from nightdesk.values import Json, TokenBudget, utc_now

router = console_router(OwnerPage)
PAGE = "/automations/{automation_id}/passkeys"


class Choice(BaseModel):
    runner: Literal["outside", "here"]


class Activation(Choice):
    only_changes: bool = False
    daily_tokens: Annotated[TokenBudget | None, IntegerInput] = None
    minutes: Annotated[Annotated[int, Field(ge=1, le=10_000)] | None, IntegerInput] = None

    def settings(self) -> Json:
        policy = {"daily_tokens": self.daily_tokens, "timeout": self.minutes and f"{self.minutes}m"}
        return {"policy": policy, "notify": {"on": "change"} if self.only_changes else {}}


class Confirmation(Choice):
    shown: str
    credential_ids: list[str] = Field([], max_length=1000)


async def _runs_here(desk: Desk, choice: Choice) -> bool:
    if choice.runner == "here":
        try:
            await check_installed(desk.settings.browser_path)
        except BrowserError as error:
            raise Refusal("unsupported_feature", str(error), "runner") from None
    return choice.runner == "here"


@router.get(PAGE)
def show_terms(automation_id: str, request: Request, desk: TheDesk, me: Me) -> Response:
    terms = consenting.terms_of(desk, me, automation_id, utc_now())
    return owner_page(request, "attaching.html", terms=terms, domain_of=domain_of)


@router.post(f"{PAGE}/activate")
async def activate(automation_id: str, body: Activation, desk: TheDesk, me: Present) -> Outcome:
    here = await _runs_here(desk, body)

    def write() -> None:
        with desk.db.write() as session:
            settings = body.settings() if here else {}
            proposals.activate(desk, session, me, automation_id, utc_now(), here=here, settings=settings)

    await asyncio.to_thread(write)
    return {"go": f"/automations/{automation_id}"}


@router.post(f"{PAGE}/dismiss")
def dismiss(automation_id: str, desk: TheDesk, me: Me) -> Outcome:
    with desk.db.write() as session:
        proposals.dismiss(session, me, automation_id, utc_now())
    return {"go": "/"}


@router.post(f"{PAGE}/confirm")
async def confirm(automation_id: str, body: Confirmation, desk: TheDesk, me: Present) -> Outcome:
    here, chosen = await _runs_here(desk, body), body.credential_ids
    await asyncio.to_thread(consenting.confirm, desk, me, automation_id, body.shown, chosen, utc_now(), here=here)
    return {"go": f"/automations/{automation_id}"}


@router.post(f"{PAGE}/detach")
def detach(automation_id: str, desk: TheDesk, me: Me) -> Outcome:
    consenting.detach(desk, me, automation_id, utc_now())
    return {"go": f"/automations/{automation_id}"}


@router.post(f"{PAGE}/token")
def mint_token(automation_id: str, desk: TheDesk, me: Present) -> Outcome:
    secret = consenting.mint_token(desk, me, automation_id, utc_now())
    return {"say": "This automation's token. It is shown only this once.", "secret": secret}
