"""Deciding whether an agent may sign in."""

from fastapi import Request, Response

from api.console.own_passkeys import owner_page
from api.console.pages import Outcome, console_router
from api.console.presence import OwnerPage, Present
from api.requests import Me, TheDesk
from nightdesk.passkeys import owner_approvals
from nightdesk.values import utc_now

router = console_router(OwnerPage)


@router.get("/approvals/{approval_id}")
def show_approval(approval_id: str, request: Request, desk: TheDesk, me: Me) -> Response:
    return owner_page(request, "approval.html", one=owner_approvals.read(desk, me.id, approval_id, utc_now()))


@router.post("/approvals/{approval_id}/approve")
def approve(approval_id: str, desk: TheDesk, me: Present) -> Outcome:
    owner_approvals.decide(desk, me.id, approval_id, True, utc_now())
    return {"say": "Approved, for this one sign-in."}


@router.post("/approvals/{approval_id}/deny")
def deny(approval_id: str, desk: TheDesk, me: Me) -> Outcome:
    owner_approvals.decide(desk, me.id, approval_id, False, utc_now())
    return {"say": "Denied."}
