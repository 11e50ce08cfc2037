"""A webhook as its owner manages it, and the address that senders call."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import Field
from starlette.exceptions import HTTPException

from api.downloads import INERT
from api.errors import ErrorEnvelope
from api.rate import count_request
from api.requests import BoundedRequest, Me, TheDesk, gateway_router
from nightdesk.automations import hooks
from nightdesk.errors import Refusal
from nightdesk.triggers.bodies import MULTIPART, parse_content_type
from nightdesk.triggers.deliveries import Reply
from nightdesk.triggers.senders import WebhookRequest, find_handshake
from nightdesk.triggers.webhook import LARGEST_BODY, MAX_MULTIPART_BYTES
from nightdesk.values import Strict, utc_now

router = gateway_router("Automations", ErrorEnvelope)
# The address is the whole authority: no cookie counts here, so any origin may call.
senders_router = APIRouter(include_in_schema=False)


class NewSecret(Strict):
    secret: str | None = Field(None, max_length=500, description="The server makes one, when left out.")


class DeliveryRequest(BoundedRequest):
    largest = LARGEST_BODY


@router.get("/automations/{automation_id}/webhook")
def read_webhook(automation_id: str, response: Response, desk: TheDesk, me: Me) -> hooks.HookView:
    response.headers["Cache-Control"] = "no-store"
    return hooks.show(desk, me, automation_id)


@router.post("/automations/{automation_id}/webhook/rotate")
def rotate_webhook(automation_id: str, desk: TheDesk, me: Me) -> hooks.HookView:
    """Replace the address. The old one stops at once."""
    return hooks.rotate(desk, me, automation_id)


@router.post("/automations/{automation_id}/webhook/discard")
def discard_webhook_queue(automation_id: str, desk: TheDesk, me: Me) -> hooks.HookView:
    """Delete the queued deliveries. An occurrence that is in progress continues."""
    return hooks.discard_queue(desk, me, automation_id, utc_now())


@router.post("/automations/{automation_id}/webhook/secret")
def set_webhook_secret(automation_id: str, desk: TheDesk, me: Me, body: NewSecret | None = None) -> hooks.HookView:
    """Replace the secret that signatures are checked with."""
    return hooks.set_secret(desk, me, automation_id, body.secret if body else None)


@senders_router.post(hooks.PREFIX + "{token}")
async def deliver(token: str, request: Request, desk: TheDesk) -> Response:
    count_request(request)
    bounded_request = DeliveryRequest(request.scope, request.receive)
    if parse_content_type(request.headers.get("content-type", ""))[0] == MULTIPART:
        await asyncio.to_thread(hooks.check_address, desk, token)  # before a large body is held in memory
        bounded_request.largest = MAX_MULTIPART_BYTES
    try:
        webhook_request = WebhookRequest("POST", request.query_params, request.headers, await bounded_request.body())
        return _build_response(await asyncio.to_thread(hooks.receive, desk, token, webhook_request, utc_now()))
    except Refusal as error:
        await asyncio.to_thread(hooks.record_rejection, desk, token, error, utc_now())
        raise


@senders_router.get(hooks.PREFIX + "{token}")
async def answer_handshake(token: str, request: Request, desk: TheDesk) -> Response:
    webhook_request = WebhookRequest("GET", request.query_params, request.headers, b"")
    if find_handshake(webhook_request, verified=False) is None:
        raise HTTPException(405, "Opening a webhook's address runs nothing. Send it a POST.", {"Allow": "POST"})
    count_request(request)
    return _build_response(await asyncio.to_thread(hooks.receive, desk, token, webhook_request, utc_now()))


def _build_response(reply: Reply) -> Response:
    """A reply may echo a challenge on the console's origin, so a browser must not interpret it."""
    response_class = PlainTextResponse if isinstance(reply.content, str) else JSONResponse
    return response_class(reply.content, reply.status_code, INERT | reply.headers)
