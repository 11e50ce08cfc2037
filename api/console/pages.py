"""How a console request is let in and answered.

A GET is answered with HTML. A form is posted by console.js as a JSON object of text, and answered with an Outcome, or
with `{message, field}`, which errors.js puts beside that field,
with its label in place of its name. The page stays, so nothing typed is lost.
"""

import hashlib
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypedDict
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, FileSystemLoader

from api.console import formats
from api.requests import OpenRoute, SignedInRoute
from nightdesk.automations.attention import MOST_COUNTED, count_needed
from nightdesk.automations.consenting import count_proposed
from nightdesk.db.housekeeping import any_working
from nightdesk.errors import STATUS_OF, Refusal, dotted, explain
from nightdesk.passkeys.owner_approvals import count_waiting
from nightdesk.values import utc_now

STATIC = Path(__file__).with_name("static")
ZONE_COOKIE = "nightdesk_zone"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= formats.FILTERS
_VERSION = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:10]
templates.globals |= {"static": lambda name: f"/static/{name}?v={_VERSION}", "most_counted": MOST_COUNTED}


class Outcome(TypedDict, total=False):
    """What the script does after a form succeeds. With no `go`, it refreshes the page in place."""

    go: str
    say: str
    # Shown once, with a button to copy it.
    secret: str
    # Scroll to the newest run after the refresh.
    show_latest: bool


def zone_of(request: Request) -> ZoneInfo:
    """The browser's time zone, which the script keeps in a cookie."""
    return formats.zone_named(request.cookies.get(ZONE_COOKIE, "UTC"))


def fragment(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    clock = formats.Clock(zone_of(request), utc_now())
    html = templates.get_template(template).render(clock=clock, path=request.url.path, **values)
    return HTMLResponse(html, status, HEADERS)


def page(request: Request, template: str, /, **values: Any) -> HTMLResponse:
    """A whole page for the signed-in user. It reads the database, so call it from a thread."""
    desk, me = request.app.state.desk, request.state.user
    with desk.db.read() as session:
        working = any_working(session, utc_now())
        asked = count_waiting(session, me.id, utc_now()) + count_proposed(session, me.id)
    needed = min(asked + count_needed(desk, me), MOST_COUNTED)
    return fragment(request, template, me=me, needed=needed, working=working, **values)


def refusal_page(request: Request, refusal: Refusal) -> HTMLResponse:
    status = STATUS_OF[refusal.code]
    if status == 401:
        return fragment(request, "signin.html", 200 if request.url.path == "/" else status)
    return fragment(request, "refused.html", status, message=refusal.message)


class OpenPage(OpenRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_for_people(request: Request) -> Response:
            try:
                return await handle(request)
            except Exception as error:
                if (refusal := _as_refusal(error)) is None:
                    raise
            if request.method == "GET":
                return refusal_page(request, refusal)
            return JSONResponse({"message": refusal.message, "field": refusal.field}, STATUS_OF[refusal.code], HEADERS)

        return handle_for_people


class Page(OpenPage, SignedInRoute):
    """Shows the sign-in form in its place to somebody who is signed out."""


def _as_refusal(error: Exception) -> Refusal | None:
    if isinstance(error, RequestValidationError):
        field = dotted("", error.errors()[0]["loc"][1:])
        return Refusal("invalid_request", explain(field, error.errors()[0]), field)
    return next((one for one in (error, error.__cause__) if isinstance(one, Refusal)), None)


def console_router(route_class: type[OpenPage] = Page) -> APIRouter:
    return APIRouter(route_class=route_class, include_in_schema=False)
