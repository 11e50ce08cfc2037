"""My own account, and for admins everybody's."""

from fastapi import Request, Response
from pydantic import BaseModel

from api import signin
from api.console.fields import Input
from api.console.formats import Clock
from api.console.pages import Outcome, console_router, page, zone_of
from api.requests import Admin, Me, TheDesk
from nightdesk.accounts import owner_setup, sessions, users
from nightdesk.desk import Desk
from nightdesk.errors import Refusal, parse
from nightdesk.values import utc_now

router = console_router()


class Newcomer(BaseModel):
    user_id: str
    email: str = ""
    admin: bool = False


class Address(BaseModel):
    email: str


class Switch(BaseModel):
    enabled: bool | None = None
    admin: bool | None = None


def _roles(admin: bool) -> users.Roles:
    return ["admin", "user"] if admin else ["user"]


@router.get("/settings")
def show_account(request: Request) -> Response:
    return page(request, "account.html")


@router.post("/settings/email")
def set_address(body: Address, desk: TheDesk, me: Me) -> Outcome:
    users.change_user(desk, me.id, parse(users.OwnChanges, body.model_dump(), ""))
    return {"say": "Saved."}


@router.post("/settings/budget")
def set_budget(form: dict[str, str], request: Request, desk: TheDesk, me: Me) -> Outcome:
    field = Input("daily_tokens", ("daily_tokens",), "Daily token budget", "integer")
    tokens = field.read(form, Clock(zone_of(request), utc_now()))
    users.change_user(desk, me.id, parse(users.OwnChanges, {"daily_tokens": tokens}, ""))
    return {"say": "Saved."}


@router.post("/settings/link")
def link_for_me(desk: TheDesk, me: Me) -> Outcome:
    return _link(desk, me.id)


@router.post("/settings/token")
def new_token_for_me(request: Request, response: Response, desk: TheDesk, me: Me) -> Outcome:
    return _new_token(request, response, desk, me.id)


@router.post("/signout")
def sign_out(request: Request, response: Response, desk: TheDesk) -> Outcome:
    sessions.sign_out(desk, signin.session_secret(request) or "")
    signin.clear_cookies(request, response)
    return {"go": "/"}


@router.get("/settings/users")
def show_users(request: Request, desk: TheDesk, _admin: Admin) -> Response:
    return page(request, "users.html", users=users.list_users(desk), with_passkey=owner_setup.users_with_keys(desk))


@router.post("/settings/users")
def add_user(body: Newcomer, desk: TheDesk, _admin: Admin) -> Outcome:
    sent = {"user_id": body.user_id, "email": body.email, "roles": _roles(body.admin)}
    try:
        new = parse(users.NewUser, sent, "")
    except Refusal as refusal:
        if refusal.field == "user_id":
            refusal.message = "A name is up to 80 letters, digits and the signs . @ - _, with no spaces."
        raise
    user, token = users.create_user(desk, new)
    return {"say": f"The token of {user.id}. It is shown only this once.", "secret": token}


@router.post("/settings/users/{user_id}")
def switch_user(user_id: str, body: Switch, desk: TheDesk, admin: Admin) -> Outcome:
    roles = None if body.admin is None else _roles(body.admin)
    users.change_user(desk, user_id, users.UserChanges(enabled=body.enabled, roles=roles), admin.id)
    return {}


@router.post("/settings/users/{user_id}/token")
def new_token(user_id: str, request: Request, response: Response, desk: TheDesk, _admin: Admin) -> Outcome:
    return _new_token(request, response, desk, user_id)


def _link(desk: Desk, user_id: str) -> Outcome:
    return {"say": "This link signs one browser in, within 10 minutes.", "secret": sessions.link_url(desk, user_id)}


def _new_token(request: Request, response: Response, desk: Desk, user_id: str) -> Outcome:
    current_session = sessions.find_session(desk, signin.session_secret(request) or "")
    user, token = users.change_user(desk, user_id, users.OwnChanges(rotate_token=True))
    assert token is not None
    if current_session and current_session.user_id == user_id:  # a new token ends every session, this one included
        signin.set_cookies(request, response, sessions.reopen_session(desk, user, current_session))
    return {"say": f"The new token of {user_id}. It is shown only this once.", "secret": token}
