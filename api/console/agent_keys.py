"""API keys and OAuth grants: what each agent may do, and with which passkeys."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from api.console.own_passkeys import owner_page
from api.console.pages import Outcome, console_router, fragment
from api.console.presence import OwnerPage, Present
from api.requests import Me, TheDesk
from nightdesk.browser.fence import domain_of
from nightdesk.errors import Refusal
from nightdesk.integers import parse_integer
from nightdesk.passkeys import grants, owner_grants, owner_lists
from nightdesk.values import utc_now

router = console_router(OwnerPage)


def _parse_days(value: object) -> object:
    return parse_integer(value) if isinstance(value, str) else value


Days = Annotated[int, Field(ge=1, le=grants.MAX_LIFETIME_DAYS), BeforeValidator(_parse_days)]


class Ticked(grants.NewGrant):
    """A form leaves out what is not ticked."""

    scopes: list[grants.Scope] = Field([])
    cover_enrolled: bool = False
    key_days: Days = grants.NewGrant.model_fields["key_days"].default
    grant_days: Days = grants.NewGrant.model_fields["grant_days"].default


class Covering(BaseModel):
    grant_id: str
    credential_ids: list[str] = Field([], max_length=1000)


@router.get("/passkeys/keys")
def show_keys(
    request: Request, desk: TheDesk, me: Me, ended: bool = False, skip: Annotated[int, Query(ge=0, le=10**9)] = 0
) -> Response:
    with desk.db.read() as session:
        found = owner_grants.listed(session, me.id, utc_now(), ended, skip)
        bearers = owner_grants.bearers(session, found.rows, utc_now())
        choices = owner_lists.choices(session, me.id)
    form = {"scopes": grants.SCOPES, "usual": grants.NewGrant(name="usual"), "most": grants.LONGEST_WINDOW_DAYS}
    return owner_page(
        request, "keys.html", found=found, bearers=bearers, choices=choices, ended=ended, skip=skip, **form
    )


@router.post("/passkeys/keys")
def mint(body: Ticked, desk: TheDesk, me: Present) -> Outcome:
    if not body.scopes:
        raise Refusal("invalid_request", "Tick at least one thing that it may do.", "scopes")
    minted = grants.create_key(desk, me.id, body, utc_now())
    return {"say": f"The key of {minted.grant.name}. It is shown only this once.", "secret": minted.secret}


@router.get("/passkeys/keys/{grant_id}")
def show_key(grant_id: str, request: Request, desk: TheDesk, me: Me, after: str = "") -> Response:
    with desk.db.read() as session:
        grant = owner_lists.grant_of(session, me.id, grant_id)
        shown = {
            "status": owner_grants.status_of(grant, utc_now()),
            "bearers": owner_grants.bearers(session, [grant], utc_now())[grant.id],
            "covered": owner_lists.coverage(session, grant, after),
            "choices": owner_lists.choices(session, me.id, grant)
            if owner_grants.can_be_widened(grant, utc_now())
            else None,
        }
    return owner_page(request, "key.html", grant=grant, scopes=grants.SCOPES, after=after, **shown)


@router.get("/passkeys/choices")
def show_choices(
    request: Request,
    desk: TheDesk,
    me: Me,
    grant: str = "",
    domains: bool = False,
    search: Annotated[str, Query(max_length=200)] = "",
    after: str = "",
) -> Response:
    """One page of a picker's checkboxes, without the passkeys that `grant` covers already."""
    with desk.db.read() as session:
        excluded_grant = owner_lists.grant_of(session, me.id, grant) if grant else None
        choices = owner_lists.choices(session, me.id, excluded_grant, search, after)
    return fragment(request, "passkey_choices.html", choices=choices, domain_of=domain_of if domains else None)


@router.post("/passkeys/coverage")
def cover(body: Covering, desk: TheDesk, me: Present) -> Outcome:
    owner_grants.cover(desk, me.id, body.grant_id, body.credential_ids, utc_now())
    return {"say": "Access given."}


@router.post("/passkeys/keys/{grant_id}/passkeys/{credential_id}/remove")
def uncover(grant_id: str, credential_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_grants.uncover(desk, me.id, grant_id, credential_id, utc_now())
    return {"say": "Access removed."}


@router.post("/passkeys/keys/{grant_id}/revoke")
def revoke(grant_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_grants.revoke(desk, me.id, grant_id, utc_now())
    return {"say": "Revoked."}
