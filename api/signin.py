"""Who sent a request: by bearer token, session header or session cookie. The names are the contract's."""

import hmac
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import ceil

from fastapi import Request, Response
from fastapi.security.utils import get_authorization_scheme_param

from api.errors import CsrfRequired, Throttled
from api.origins import cookie_counts
from nightdesk.accounts import sessions
from nightdesk.accounts.tables import User
from nightdesk.accounts.users import authenticate
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.values import utc_now

SESSION_COOKIE = "abstractgateway_session"
CSRF_COOKIE = "abstractgateway_csrf"
SESSION_HEADER = "X-AbstractGateway-Session"
CSRF_HEADER = "X-AbstractGateway-CSRF"


def bearer_of(request: Request) -> str:
    """Empty when there is none."""
    scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
    return token.strip() if scheme.lower() == "bearer" else ""


async def signed_in_user(request: Request) -> User:
    """Raises `unauthorized` for nobody. A route that changes anything must then call `check_csrf`."""
    desk: Desk = request.app.state.desk
    if token := bearer_of(request):
        secret = None
        # A client that polls with one stale token is not guessing, and goes on hearing 401.
        with throttled(request, hash(token)):
            user = await desk.db.glance(authenticate, desk, token)
    elif secret := request.headers.get(SESSION_HEADER) or _session_cookie(request):
        user = await desk.db.glance(sessions.user_of, desk, secret)
    else:
        raise Refusal("unauthorized", "Sign in, or send your token in the header Authorization: Bearer <token>.")
    request.state.user, request.state.session_secret = user, secret
    return user


def _session_cookie(request: Request) -> str | None:
    return request.cookies.get(SESSION_COOKIE) if cookie_counts(request) else None


def session_secret(request: Request) -> str | None:
    """After `signed_in_user`. None for a bearer token."""
    return request.state.session_secret  # type: ignore[no-any-return]


def check_csrf(request: Request) -> None:
    """After `signed_in_user`. A bearer token needs no CSRF value."""
    secret, sent = session_secret(request), request.headers.get(CSRF_HEADER, "")
    if secret and not hmac.compare_digest(sessions.csrf_of(secret).encode(), sent.encode(errors="replace")):
        raise CsrfRequired(f"Reload the page, or repeat the cookie {CSRF_COOKIE} in the header {CSRF_HEADER}.")


@contextmanager
def throttled(request: Request, attempt: Hashable | None = None) -> Iterator[None]:
    """Count a sign-in that fails in this block, and past the limit answer 429. Use it on the event loop."""
    try:
        yield
    except Refusal:
        address = request.client.host if request.client else ""
        if seconds := request.app.state.throttle.failed(address, attempt or object(), time.monotonic()):
            raise Throttled(seconds) from None
        raise


def set_cookies(request: Request, response: Response, session: sessions.BrowserSession) -> None:
    max_age = ceil((session.expires_at - utc_now()).total_seconds() / 60) * 60 if session.remembered else None
    _write_cookies(request, response, session.secret, sessions.csrf_of(session.secret), max_age)


def clear_cookies(request: Request, response: Response) -> None:
    _write_cookies(request, response, "", "", 0)


def _write_cookies(request: Request, response: Response, secret: str, csrf: str, max_age: int | None) -> None:
    secure = request.scope["scheme"] == "https" or request.app.state.desk.settings.url.lower().startswith("https:")
    response.set_cookie(SESSION_COOKIE, secret, max_age, secure=secure, httponly=True, samesite="lax")
    response.set_cookie(CSRF_COOKIE, csrf, max_age, secure=secure, samesite="lax")
    response.headers["Cache-Control"] = "no-store"
