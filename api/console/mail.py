"""My mailbox."""

from fastapi import Request, Response
from pydantic import BaseModel

from api.console.channels import DELIVERIES_SHOWN
from api.console.pages import Outcome, console_router, page
from api.requests import Me, TheDesk
from nightdesk.errors import Refusal, parse
from nightdesk.mail import mailboxes
from nightdesk.mail.account import PAGE
from nightdesk.values import Json

router = console_router()


class Ticked(BaseModel):
    on: list[str] = []


@router.get(PAGE)
def show_mailbox(request: Request, desk: TheDesk, me: Me) -> Response:
    sent = mailboxes.deliveries(desk, me.id, DELIVERIES_SHOWN)
    return page(request, "mail.html", mailbox=mailboxes.view(desk, me), deliveries=sent)


def _server(typed: dict[str, str], protocol: str) -> Json | None:
    host, port, security = (typed.get(f"{protocol}.{key}", "").strip() for key in ("host", "port", "security"))
    if port and not (port.isdecimal() and len(port) <= 5):
        raise Refusal("invalid_request", "Type a port from 1 to 65535, or leave it empty.", f"{protocol}.port")
    return {"host": host, "port": int(port) if port else None, "security": security or None} if host else None


@router.post(PAGE)
async def connect_mailbox(body: dict[str, str], desk: TheDesk, me: Me) -> Outcome:
    sent: Json = {key: body[key] for key in ("address", "username", "password") if body.get(key)}
    sent |= {protocol: _server(body, protocol) for protocol in mailboxes.PORTS}
    await mailboxes.connect(desk, me.id, parse(mailboxes.NewMailbox, sent, "", "invalid_request"))
    return {"say": "Connected."}


@router.post(PAGE + "/switches")
def switch_mail(body: Ticked, desk: TheDesk, me: Me) -> Outcome:
    mailboxes.switch(
        desk, me.id, mailboxes.Switches(**{key: key in body.on for key in mailboxes.Switches.model_fields})
    )
    return {"say": "Saved."}


@router.post(PAGE + "/test")
async def test_mailbox(desk: TheDesk, me: Me) -> Outcome:
    checks = await mailboxes.test(desk, me.id)
    return {"say": " ".join(check["error"] or f"{name.upper()} works." for name, check in checks.items())}


@router.post(PAGE + "/disconnect")
def disconnect_mailbox(desk: TheDesk, me: Me) -> Outcome:
    mailboxes.disconnect(desk, me.id)
    return {"say": "Disconnected."}
