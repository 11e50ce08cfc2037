import asyncio

from fastapi import Request, Response
from pydantic import BaseModel

from api import signin
from api.console.pages import OpenPage, Outcome, console_router, fragment
from api.requests import TheDesk
from nightdesk.accounts import sessions

router = console_router(OpenPage)


class Credentials(BaseModel):
    token: str = ""
    link: str = ""
    remember: bool = False


@router.get("/signin")
async def show_sign_in(request: Request) -> Response:
    """A link's secret is in the fragment, which reaches no log. The script posts it."""
    return fragment(request, "signin.html")


@router.post("/signin")
async def sign_in(body: Credentials, request: Request, response: Response, desk: TheDesk) -> Outcome:
    with signin.throttled(request):
        if body.link:
            opened = await asyncio.to_thread(sessions.redeem_link, desk, body.link)
        else:
            opened = await asyncio.to_thread(sessions.sign_in, desk, None, body.token.strip(), remember=body.remember)
    signin.set_cookies(request, response, opened)
    return {}
