"""Proof that the owner is there. A cookie is none, because an agent may drive the browser that holds it.

Put `data-passkey` on a form, and give its route a parameter of type `Present`. When only one button needs the check,
put `data-passkey` on that button, and either send it to a route of its own with `formaction`, or have the shared route
await `check_presence` in that case.
"""

import asyncio
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Request
from pydantic import BaseModel

from api import signin
from api.console.pages import Page, console_router
from api.requests import TheDesk
from nightdesk.accounts import owner_keys
from nightdesk.accounts.tables import User
from nightdesk.accounts.users import hashed
from nightdesk.errors import Refusal
from nightdesk.values import Json, utc_now

PASSKEY_HEADER = "X-Nightdesk-Passkey"


def session_hash(request: Request) -> str:
    if (secret := signin.session_secret(request)) is None:
        raise Refusal("forbidden", "No token works here. Only the owner can do this, signed in to the console.")
    return hashed(secret)


class OwnerPage(Page):
    """Lets no bearer token in."""

    async def let_in(self, request: Request) -> None:
        await super().let_in(request)
        session_hash(request)


def action_of(request: Request, address: str, values: object = None) -> owner_keys.Action:
    path, _, query = address.partition("?")
    action = owner_keys.Action(request.state.user.id, session_hash(request), f"{unquote(path)}?{query}", values)
    home = owner_keys.home_of(request.app.state.desk.settings)
    if request.headers.get("origin", home.origin) != home.origin:
        raise Refusal("forbidden", f"Your passkey works only at {home.origin}. Open this page there.")
    return action


async def check_presence(request: Request) -> User:
    """Refuses unless the owner's passkey has just signed for this session, address and body."""
    address = f"{request.scope['raw_path'].decode('latin-1')}?{request.url.query}"
    action = action_of(request, address, await request.json())
    desk, assertion = request.app.state.desk, request.headers.get(PASSKEY_HEADER)
    await asyncio.to_thread(owner_keys.check, desk, action, assertion, utc_now())
    return request.state.user  # type: ignore[no-any-return]


Present = Annotated[User, Depends(check_presence)]
router = console_router(OwnerPage)


class Intent(BaseModel):
    action: str
    values: Json


@router.post("/presence")
def challenge(body: Intent, request: Request, desk: TheDesk) -> Json:
    return owner_keys.ask(desk, action_of(request, body.action, body.values), utc_now())
