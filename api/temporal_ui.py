"""A reverse proxy that admits only admins to the embedded Temporal's Web UI, which has no authentication."""

import asyncio
import re
from collections.abc import Iterable
from html import escape
from urllib.parse import unquote

import httpx2
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from api import signin
from api.errors import install_error_handlers
from api.origins import check_origin, trusted_by
from nightdesk.accounts import sessions
from nightdesk.accounts.tables import User
from nightdesk.accounts.throttle import Throttle
from nightdesk.db.changes import Bell
from nightdesk.desk import Desk
from nightdesk.errors import STATUS_OF, Refusal, StartupError
from nightdesk.network.hosts import answers_to
from nightdesk.runs import temporal_requests
from nightdesk.temporal_access import trusts_bare_requests

# Longer than Temporal's long polls, which take up to a minute.
UPSTREAM_TIMEOUT_SECONDS = 90
MAX_SIGN_IN_BYTES = 8192
SIGN_IN_QUERY = "nightdesk-sign-in"
# Hop-by-hop headers, those that each side of the proxy sets itself, and credentials.
DROPPED_HEADERS = frozenset(
    {
        *("connection", "keep-alive", "transfer-encoding", "upgrade", "content-length", "date", "server"),
        *("authorization", "cookie", "set-cookie", "x-csrf-token", signin.SESSION_HEADER.lower()),
    }
)
# The Web UI's script takes the console's CSRF cookie for its own, so its check would fail for every signed-in user.
# The proxy satisfies that check, and relies on its own: a session cookie counts only from the Web UI's origin.
UPSTREAM_CSRF_HEADERS = ((b"cookie", b"_csrf=proxied"), (b"x-csrf-token", b"proxied"))
_WORKFLOW_ACTION = re.compile(
    r"/api/v1/namespaces/(?P<namespace>[^/]+)/workflows/(?P<workflow_id>.+)"
    r"/(?:cancel|signal(?:-with-start)?/(?P<signal_name>[^/]+))"
)
_SIGN_IN_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Sign in to the Temporal Web UI</title>
<body style="font: 1rem/1.5 system-ui; max-width: 30rem; margin: 4rem auto; padding: 0 1rem">
<h1>Temporal Web UI</h1>
<p role="alert">{message}</p>
<form method="post" action="?{query}">
<label>Admin token <input name="token" type="password" autocomplete="current-password" required autofocus></label>
<button>Sign in</button>
</form>
<p>An admin's console session on this host name works too.</p>
</html>
"""


def create_temporal_ui_app(desk: Desk, upstream_url: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.desk, app.state.upstream_url, app.state.throttle = desk, upstream_url, Throttle()
    # The session cookie counts from the Web UI's own origin only, and not from those that may call the API.
    own_origin = {"public_url": desk.settings.temporal_ui_url, "allowed_origins": ()}
    try:
        app.state.trusted = trusted_by(desk.settings.model_copy(update=own_origin))
    except StartupError:
        raise StartupError(
            f"NIGHTDESK_TEMPORAL_UI_URL: {desk.settings.temporal_ui_url!r} is not a URL with a scheme."
        ) from None
    install_error_handlers(app)
    app.add_route("/{path:path}", _handle_request, methods=["GET", "POST", "PUT", "PATCH", "DELETE"])
    return app


async def _handle_request(request: Request) -> Response:
    if not answers_to(request.headers.get("host", ""), request.app.state.trusted.hosts):
        message = "The Web UI answers to localhost, IP addresses and the name in NIGHTDESK_TEMPORAL_UI_URL."
        raise Refusal("forbidden", message)
    is_sign_in = request.method == "POST" and request.url.query == SIGN_IN_QUERY
    try:
        if is_sign_in:
            return await _sign_in(request)
        _require_admin(await signin.signed_in_user(request))
    except Refusal as refusal:
        return _render_refusal(request, refusal)
    desk: Desk = request.app.state.desk
    if request.method == "POST" and not trusts_bare_requests(desk.settings):
        if re.match(r"/api/v1/namespaces/[^/]+/batch-operations", request.scope["path"]):
            message = "Batch operations need an isolated Temporal server. Signal or cancel one workflow at a time."
            return JSONResponse({"message": message}, 409)
        await _record_workflow_action(desk, request.scope["path"])
    return await _forward_until_shutdown(request, desk.db.bell)


def _require_admin(user: User) -> None:
    if not user.admin:
        raise Refusal("forbidden", f"The Temporal Web UI is for admins, and {user.id} is not one.")


def _render_refusal(request: Request, refusal: Refusal) -> Response:
    status, headers = STATUS_OF[refusal.code], {"Cache-Control": "no-store", "X-Frame-Options": "DENY"}
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"message": refusal.message}, status, headers)
    has_credentials = request.method == "POST" or refusal.code != "unauthorized"
    message = refusal.message if has_credentials else "Sign in as an admin of Nightdesk."
    return HTMLResponse(_SIGN_IN_PAGE.format(message=escape(message), query=SIGN_IN_QUERY), status, headers)


async def _sign_in(request: Request) -> Response:
    """For a Web UI on another host name than the console, to which browsers do not send the console's cookie."""
    check_origin(request)
    if int(request.headers.get("content-length", MAX_SIGN_IN_BYTES)) >= MAX_SIGN_IN_BYTES:
        raise Refusal("bad_request", f"The sign-in form needs a Content-Length below {MAX_SIGN_IN_BYTES}.")
    token = str((await request.form()).get("token", "")).strip()
    with signin.throttled(request):
        session = await asyncio.to_thread(sessions.sign_in, request.app.state.desk, None, token, remember=False)
    _require_admin(session.user)
    # With more than one leading slash, a browser would read the path as another host.
    response = RedirectResponse("/" + request.scope["raw_path"].decode("latin-1").lstrip("/\\"), 303)
    signin.set_cookies(request, response, session)
    return response


async def _record_workflow_action(desk: Desk, path: str) -> None:
    action = _WORKFLOW_ACTION.fullmatch(unquote(path))  # the Web UI encodes a workflow id twice
    if action is None or action["namespace"] != desk.settings.temporal_namespace:
        return
    if action["signal_name"]:
        await asyncio.to_thread(temporal_requests.record_signal, desk, action["workflow_id"], action["signal_name"])
    else:
        await asyncio.to_thread(temporal_requests.record_cancel, desk, action["workflow_id"])


async def _forward_until_shutdown(request: Request, bell: Bell) -> Response:
    """An open page always has a long poll in progress, which must not delay the server's shutdown."""
    response = asyncio.create_task(_forward_request(request))
    shutdown = asyncio.create_task(bell.until("shutdown", lambda: bell.stopping or None))
    try:
        await asyncio.wait([response, shutdown], return_when=asyncio.FIRST_COMPLETED)
        return response.result() if response.done() else JSONResponse({"message": "The server is stopping."}, 503)
    finally:
        response.cancel()
        shutdown.cancel()


async def _forward_request(request: Request) -> Response:
    headers = [*_filter_headers(request.headers.raw), *UPSTREAM_CSRF_HEADERS]
    query = request.scope["query_string"]
    url = httpx2.URL(request.app.state.upstream_url, raw_path=request.scope["raw_path"] + (query and b"?" + query))
    upstream_request = httpx2.Request(request.method, url, headers=headers, content=await request.body())
    try:
        async with asyncio.timeout(UPSTREAM_TIMEOUT_SECONDS), httpx2.AsyncHTTPTransport(verify=False) as transport:
            upstream = await transport.handle_async_request(upstream_request)
            body = b"".join([chunk async for chunk in upstream.aiter_raw()])
    except httpx2.TransportError, TimeoutError:
        return JSONResponse({"message": "The embedded Temporal server did not respond. It may be restarting."}, 502)
    response = Response(body, upstream.status_code)
    response.raw_headers.extend(_filter_headers(upstream.headers.raw))
    return response


def _filter_headers(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower().decode("latin-1") not in DROPPED_HEADERS]
