from typing import NotRequired, TypedDict

from api.requests import Admin, Me, TheDesk, gateway_router
from nightdesk.accounts import users
from nightdesk.accounts.tables import User

router = gateway_router("Accounts")


class Identity(TypedDict):
    ok: bool
    principal: users.UserView
    auth: dict[str, str | bool]
    routing: dict[str, str]


class Account(TypedDict):
    user: users.UserView
    token: NotRequired[str]


class Accounts(TypedDict):
    users: list[users.UserView]
    kind: str


def identity(user: User) -> Identity:
    return {
        "ok": True,
        "principal": users.view(user),
        "auth": {"mode": "users", "user_auth_enabled": True},
        "routing": {"mode": "per-principal"},
    }


def _account(user: User, token: str | None) -> Account:
    return {"user": users.view(user), "token": token} if token else {"user": users.view(user)}


@router.get("/me")
async def read_me(me: Me) -> Identity:
    return identity(me)


@router.patch("/me")
def change_me(body: users.OwnChanges, desk: TheDesk, me: Me) -> Account:
    """A new token is shown once, and the old one stops working at once."""
    return _account(*users.change_user(desk, me.id, body))


@router.post("/admin/users")
def create_user(body: users.NewUser, desk: TheDesk, _admin: Admin) -> Account:
    """The token is shown once."""
    return _account(*users.create_user(desk, body))


@router.get("/admin/users")
def list_users(desk: TheDesk, _admin: Admin) -> Accounts:
    return {"users": [users.view(user) for user in users.list_users(desk)], "kind": "all"}


@router.patch("/admin/users/{user_id}")
def change_user(user_id: str, body: users.UserChanges, desk: TheDesk, admin: Admin) -> Account:
    return _account(*users.change_user(desk, user_id, body, admin.id))
