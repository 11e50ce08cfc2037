"""Users and their bearer tokens. Only a token's hash is stored."""

import hashlib
import re
import secrets
import unicodedata
from pathlib import Path
from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import AfterValidator, Field, StringConstraints
from sqlalchemy import bindparam, delete
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import SignIn, User
from nightdesk.desk import Desk
from nightdesk.durable_files import rename_durably, write_private_file
from nightdesk.errors import Refusal, StartupError
from nightdesk.mail.addresses import plain
from nightdesk.passkeys import audit, windows
from nightdesk.passkeys.tables import Credential
from nightdesk.runs import store
from nightdesk.settings import Settings
from nightdesk.values import Strict, TokenBudget, utc_now

ADMIN = "admin"
TENANT = "default"


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]{16,500}", text := text.strip()):
        raise ValueError("a token is 16 to 500 ASCII characters with no spaces")
    return text


def _email(text: str) -> str | None:
    return plain(text) if text.strip() else None


Token = Annotated[str, AfterValidator(_token)]
Email = Annotated[str, AfterValidator(_email)]
Roles = list[Literal["admin", "user"]]


class NewUser(Strict):
    user_id: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^\w[\w.@-]*$", max_length=80)]
    email: Email | None = None
    roles: Roles | None = None
    tenant_id: Literal["default"] | None = None
    token: Token | None = Field(None, description="Made by the server when left out.")


class OwnChanges(Strict):
    email: Email | None = Field(None, description="The registered address. null removes it.")
    token: Token | None = None
    daily_tokens: TokenBudget | None = Field(None, description="For all the user's runs in a UTC day. null removes it.")
    rotate_token: bool = Field(False, description="Replace the token with one that the server makes.")


class UserChanges(OwnChanges):
    roles: Roles | None = None
    enabled: bool | None = None


class UserView(TypedDict):
    user_id: str
    tenant_id: str
    email: str | None
    roles: list[str]
    admin: bool
    enabled: bool
    daily_tokens: NotRequired[int]
    created_at: str


def view(user: User) -> UserView:
    shown: UserView = {
        "user_id": user.id,
        "tenant_id": TENANT,
        "email": user.email,
        "roles": user.roles,
        "admin": user.admin,
        "enabled": user.enabled,
        "created_at": user.created_at.isoformat(),
    }
    return {**shown, "daily_tokens": user.daily_tokens} if user.daily_tokens else shown


def hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def new_token() -> str:
    return "agw_" + secrets.token_urlsafe(32)


def admin_token_file(settings: Settings) -> Path:
    return settings.data_dir / "auth" / "bootstrap-admin-token"


def _get_staged_token_file(settings: Settings) -> Path:
    return admin_token_file(settings).with_suffix(".staged")


def publish_admin_token(desk: Desk) -> None:
    """Call this after a transaction that may have changed the token of user `admin`.

    The new token is staged in a file before the commit, so a crash on either side of the commit loses no valid token.
    """
    if _get_staged_token_file(desk.settings).exists():
        with desk.db.write() as session:
            _resolve_staged_token(desk.settings, session.get_one(User, ADMIN))


def _resolve_staged_token(settings: Settings, admin: User) -> None:
    """The caller holds the write lock, so the transaction that staged the file has committed or has failed."""
    staged_file = _get_staged_token_file(settings)
    if staged_file.exists() and hashed(staged_file.read_text().strip()) == admin.token_hash:
        rename_durably(staged_file, admin_token_file(settings))
    staged_file.unlink(missing_ok=True)


_BY_TOKEN = select(User).where(User.token_hash == bindparam("hash"))


def authenticate(desk: Desk, token: str) -> User:
    with desk.db.read() as session:
        user = session.exec(_BY_TOKEN, params={"hash": hashed(token)}).first()
    if user is None or not user.enabled:
        raise Refusal("unauthorized", "This token is not valid.")
    return user


def bootstrap_admin(session: Session, settings: Settings) -> None:
    """Make user `admin` on the first start, and apply NIGHTDESK_ADMIN_TOKEN whenever it has a new value."""
    try:
        preset = _token(settings.admin_token.get_secret_value()) if settings.admin_token else None
    except ValueError as error:
        raise StartupError(f"NIGHTDESK_ADMIN_TOKEN: {error}.") from None
    admin = session.get(User, ADMIN)
    if admin is not None and (preset is None or hashed(preset) == admin.preset_hash):
        return
    admin = admin or User(id=ADMIN, roles=["admin", "user"], token_hash="", created_at=utc_now())
    admin.preset_hash = preset and hashed(preset)
    _set_token(session, settings, admin, preset or new_token())
    session.add(admin)


def _normalize_user_id(user_id: str) -> str:
    """Ids that differ only in case or in Unicode form would be mistaken for each other."""
    return unicodedata.normalize("NFKC", user_id).casefold()


def create_user(desk: Desk, new: NewUser) -> tuple[User, str]:
    token = new.token or new_token()
    with desk.db.write() as session:
        for existing_id in session.exec(select(User.id)).all():
            if _normalize_user_id(existing_id) == _normalize_user_id(new.user_id):
                raise Refusal("bad_request", f"User {existing_id} already exists.", "user_id")
        user = User(
            id=new.user_id, email=new.email, roles=[*(new.roles or ["user"])], token_hash="", created_at=utc_now()
        )
        _set_token(session, desk.settings, user, token)
        session.add(user)
    return user, token


def list_users(desk: Desk) -> list[User]:
    with desk.db.read() as session:
        return list(session.exec(select(User).order_by(User.id)))


def change_user(desk: Desk, user_id: str, changes: OwnChanges, admin_id: str | None = None) -> tuple[User, str | None]:
    """The user as changed, and the new token if there is one. `admin_id` is the admin who makes the change."""
    token = changes.token or (new_token() if changes.rotate_token else None)
    with desk.db.write() as session:
        user = session.get(User, user_id)
        if user is None:
            raise Refusal("not_found", f"There is no user {user_id}.")
        if "email" in changes.model_fields_set:
            user.email = changes.email
        if "daily_tokens" in changes.model_fields_set:
            user.daily_tokens = changes.daily_tokens
            store.release_held(session, user.id, utc_now())
        if isinstance(changes, UserChanges):
            user.roles = list(changes.roles) if changes.roles else user.roles
            if changes.enabled is not None and changes.enabled != user.enabled:
                _set_enabled(session, user, changes.enabled, audit.build_administrator(user.id, admin_id))
            if user.id == ADMIN and not (user.admin and user.enabled):
                raise Refusal("bad_request", "User admin stays an enabled admin, so that the server always has one.")
        if token:
            _set_token(session, desk.settings, user, token)
    publish_admin_token(desk)
    return user, token


def _set_enabled(session: Session, user: User, enabled: bool, actor: audit.Actor) -> None:
    """A disabled user's agents have no access, so the user's windows end."""
    user.enabled, now = enabled, utc_now()
    if not enabled:
        _sign_out_everywhere(session, user)
        windows.end_all_windows(session, actor, now)
    reason = "the owner's account was " + ("enabled" if enabled else "disabled, so no agent has access")
    audit.record_for_passkeys(session, actor, "owner", reason, now, col(Credential.user_id) == user.id)


def _sign_out_everywhere(session: Session, user: User) -> None:
    """Deleted, so that enabling the user again or going back to an old token revives none."""
    session.exec(delete(SignIn).where(col(SignIn.user_id) == user.id))


def _set_token(session: Session, settings: Settings, user: User, token: str) -> None:
    holder = session.exec(_BY_TOKEN, params={"hash": hashed(token)}).first()
    if holder is not None and holder.id != user.id:
        raise Refusal("bad_request", "Choose another token, or let the server make one.", "token")
    if user.id == ADMIN:
        _resolve_staged_token(settings, user)
        write_private_file(_get_staged_token_file(settings), f"{token}\n".encode())
    user.token_hash = hashed(token)
    _sign_out_everywhere(session, user)
