"""The page on which the owner lets an app in over OAuth."""

from urllib.parse import urlencode

from fastapi import Request, Response

from api.console.agent_keys import Ticked
from api.console.pages import Outcome, console_router, page
from api.console.presence import OwnerPage, Present
from api.mcp.oauth import fields_of
from api.requests import Me, TheDesk
from nightdesk.errors import Refusal, parse
from nightdesk.oauth import consent
from nightdesk.oauth.addresses import destination
from nightdesk.passkeys import grants, owner_lists
from nightdesk.values import Json, utc_now

router = console_router(OwnerPage)


def _asked(request: Request) -> consent.Asked:
    return consent.read(request.app.state.desk, fields_of(request.scope["query_string"]))


@router.get("/authorize")
def show_request(request: Request, desk: TheDesk, me: Me) -> Response:
    asked = _asked(request)
    shown = {"asked": asked, "destination": destination(asked.redirect_uri)}
    try:
        consent.check(desk, asked)
    except Refusal as refusal:
        # Anybody can register a redirect, so the browser goes there only on a click.
        back = consent.way_back(desk, asked, error=refusal.code, error_description=refusal.message)
        response = page(request, "consent.html", mistake=refusal.message, back=back, **shown)
        response.status_code = 400
        return response
    with desk.db.read() as session:
        choices = owner_lists.choices(session, me.id)
    return page(
        request,
        "consent.html",
        query=urlencode(asked.fields),
        scopes=grants.SCOPES,
        usual=grants.USUAL_SCOPES,
        grant_days=grants.NewGrant.model_fields["grant_days"].default,
        choices=choices,
        **shown,
    )


@router.post("/authorize")
def allow(body: Json, request: Request, desk: TheDesk, owner: Present) -> Outcome:
    asked = _asked(request)
    chosen = parse(Ticked, {"cover_enrolled": True} | body | {"name": asked.client.name}, "", "invalid_request")
    return {"go": consent.allow(desk, owner.id, asked, chosen, utc_now())}


@router.post("/authorize/deny")
def deny(request: Request, desk: TheDesk) -> Outcome:
    return {"go": consent.way_back(desk, _asked(request), error="access_denied")}
