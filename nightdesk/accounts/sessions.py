"""Browser sessions, and the single-use links that open one."""

import hmac
import secrets
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, or_
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import SignIn, User
from nightdesk.accounts.users import authenticate, hashed
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.values import utc_now

LIFETIME = timedelta(hours=8)
REMEMBERED = timedelta(days=30)
LINK_LIFETIME = timedelta(minutes=10)
SETUP_TIME = timedelta(minutes=15)
MOST_PER_USER = 200

_HOLDER = select(User).where(
    SignIn.secret_hash == bindparam("hash"),
    SignIn.kind == bindparam("kind"),
    SignIn.expires_at > bindparam("now"),
    SignIn.user_id == User.id,
    SignIn.token_hash == User.token_hash,
    col(User.enabled),
)


@dataclass(frozen=True)
class BrowserSession:
    """A session as it is opened, the only time that the server knows its secret."""

    user: User
    secret: str = field(repr=False)
    expires_at: datetime
    remembered: bool


def sign_in(desk: Desk, user_id: str | None, token: str, *, remember: bool) -> BrowserSession:
    """With no `user_id`, as whoever holds the token."""
    try:
        user = authenticate(desk, token)
    except Refusal:
        user = None
    if user is None or user_id not in (None, user.id):
        message = "This token is not valid." if user_id is None else "This user id and token do not match."
        raise Refusal("unauthorized", message, "token")
    with desk.db.write() as session:
        return _open(session, user, remember=remember)


def user_of(desk: Desk, secret: str) -> User:
    with desk.db.read() as session:
        user = _holder(session, "session", secret)
    if user is None:
        raise Refusal("unauthorized", "Your session has ended. Sign in again.")
    return user


def find_session(desk: Desk, secret: str) -> SignIn | None:
    with desk.db.read() as session:
        return session.get(SignIn, hashed(secret))


def reopen_session(desk: Desk, user: User, previous: SignIn) -> BrowserSession:
    """Replace `previous`, which a token change has ended, by a session with a new secret and the same lifetime."""
    with desk.db.write() as session:
        secret = _add(
            session, user, "session", previous.expires_at, previous.setup_until, remembered=previous.remembered
        )
    return BrowserSession(user, secret, previous.expires_at, previous.remembered)


def sign_out(desk: Desk, secret: str) -> None:
    with desk.db.write() as session:
        _remove(session, secret)


def csrf_of(secret: str) -> str:
    """Derived from the session, so a cookie planted by a neighbouring site cannot stand in for it."""
    return hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()


def make_link(desk: Desk, user_id: str, lifetime: timedelta) -> str:
    """The secret of a link that signs the user in once."""
    with desk.db.write() as session:
        return add_link(session, user_id, utc_now() + lifetime)


def add_link(session: Session, user_id: str, expires_at: datetime, *, setup: bool = False) -> str:
    """With `setup`, the session that it opens may register the user's first passkey for SETUP_TIME."""
    user = session.get(User, user_id)
    if user is None or not user.enabled:
        raise Refusal("not_found", f"There is no enabled user {user_id}.")
    return _add(session, user, "link", expires_at, expires_at if setup else None)


def link_url(desk: Desk, user_id: str) -> str:
    return f"{desk.settings.url}/signin#{make_link(desk, user_id, LINK_LIFETIME)}"


def redeem_link(desk: Desk, secret: str) -> BrowserSession:
    """The session is remembered: a device that signs in by link has no token with which to sign in again."""
    with desk.db.write() as session:
        user = _holder(session, "link", secret)
        if user is None:
            raise Refusal("unauthorized", "This sign-in link has expired or has been used. Ask for a new one.")
        setup_until = utc_now() + SETUP_TIME if session.get_one(SignIn, hashed(secret)).setup_until else None
        _remove(session, secret)
        return _open(session, user, remember=True, setup_until=setup_until)


def _holder(session: Session, kind: str, secret: str) -> User | None:
    return session.exec(_HOLDER, params={"hash": hashed(secret), "kind": kind, "now": utc_now()}).first()


def _open(session: Session, user: User, *, remember: bool, setup_until: datetime | None = None) -> BrowserSession:
    expires_at = utc_now() + (REMEMBERED if remember else LIFETIME)
    secret = _add(session, user, "session", expires_at, setup_until, remembered=remember)
    return BrowserSession(user, secret, expires_at, remember)


def _add(
    session: Session,
    user: User,
    kind: str,
    expires_at: datetime,
    setup_until: datetime | None,
    *,
    remembered: bool = False,
) -> str:
    own = select(SignIn.secret_hash).where(SignIn.user_id == user.id, SignIn.kind == kind)
    surplus = own.order_by(col(SignIn.expires_at).desc()).offset(MOST_PER_USER - 1)
    session.exec(delete(SignIn).where(or_(col(SignIn.expires_at) <= utc_now(), col(SignIn.secret_hash).in_(surplus))))
    secret = secrets.token_urlsafe(32)
    session.add(
        SignIn(
            secret_hash=hashed(secret),
            kind=kind,
            user_id=user.id,
            token_hash=user.token_hash,
            expires_at=expires_at,
            remembered=remembered,
            setup_until=setup_until,
        )
    )
    return secret


def _remove(session: Session, secret: str) -> None:
    session.exec(delete(SignIn).where(col(SignIn.secret_hash) == hashed(secret)))
