"""The passkeys with which the owner confirms what they do here."""

import asyncio

from fastapi import Request, Response
from pydantic import BaseModel, Field

from api import signin
from api.console.pages import Outcome, console_router, page
from api.console.presence import OwnerPage, Present, action_of, check_presence, session_hash
from api.requests import Admin, Me, TheDesk
from nightdesk.accounts import owner_keys, owner_setup
from nightdesk.errors import Refusal
from nightdesk.passkeys.wire import one_line
from nightdesk.values import Json, utc_now

router = console_router(OwnerPage)


class Named(BaseModel):
    name: str = Field("", max_length=80)


class Registration(Named):
    credential: str = Field(max_length=65_536)


def may_set_up(request: Request) -> bool:
    if signin.session_secret(request) is None:
        return False
    return owner_setup.may_set_up(request.app.state.desk, session_hash(request), utc_now())


def obstacle(request: Request) -> str | None:
    """Why no check could pass for this user now, and what to do about it."""
    desk = request.app.state.desk
    try:
        with desk.db.read() as session:
            owner_keys.usable_keys(session, request.state.user.id, owner_keys.home_of(desk.settings))
    except Refusal as refusal:
        return refusal.message
    return None


def owner_page(request: Request, template: str, /, **values: object) -> Response:
    """A page with forms that need the check. It says beforehand if they cannot work."""
    return page(request, template, obstacle=obstacle(request), setup=may_set_up(request), **values)


@router.get("/passkeys/yours")
def show_own(request: Request, desk: TheDesk, me: Me) -> Response:
    with desk.db.read() as session:
        keys = owner_keys.keys_of(session, me.id)
    return owner_page(request, "own_passkeys.html", own=keys)


@router.post("/passkeys/yours/begin")
async def begin(_body: Named, request: Request, desk: TheDesk) -> Json:
    if not await asyncio.to_thread(may_set_up, request):
        await check_presence(request)
    return await asyncio.to_thread(owner_setup.begin, desk, action_of(request, request.url.path), utc_now())


@router.post("/passkeys/yours")
def finish(body: Registration, request: Request, desk: TheDesk) -> Outcome:
    name = one_line(body.name) or "Passkey"
    owner_setup.finish(desk, action_of(request, request.url.path), name, body.credential, utc_now())
    return {"say": "Added. You confirm with it from now on."}


@router.post("/passkeys/yours/{key_id}/remove")
def remove(key_id: str, desk: TheDesk, me: Present) -> Outcome:
    owner_setup.remove(desk, me.id, key_id, utc_now())
    return {"say": "Removed."}


@router.post("/settings/users/{user_id}/setup-link")
def link_for_another(user_id: str, desk: TheDesk, admin: Admin, _me: Present) -> Outcome:
    link = owner_setup.setup_link(desk, user_id, utc_now(), admin.id)
    return {"say": f"With this link {user_id} signs in and adds their passkey, once, within an hour.", "secret": link}
