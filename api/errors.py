"""The one place where an error becomes a response."""

import logging
from typing import Any, NotRequired, TypedDict

from fastapi import FastAPI, Request
from fastapi.encoders import jsonable_encoder
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from api.v1 import envelope
from nightdesk.errors import STATUS_OF, Refusal, TryLater, dotted, explain

ENVELOPED = ("/api/gateway/automations", "/api/gateway/trigger-sources", "/hooks/")
CRASHED = "Something went wrong. The server's log has the cause."
NO_DATABASE = "The database is locked, full or out of reach. The server's log has the cause. Send the request again."
log = logging.getLogger(__name__)


class CsrfRequired(Refusal):
    def __init__(self, advice: str) -> None:
        super().__init__("forbidden", f"This change lacks its session's CSRF value. {advice}")


class Throttled(TryLater):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"Too many failed sign-ins. Check the token, or wait {seconds} s.", seconds)


class ErrorDetail(TypedDict):
    reason_code: str
    message: str
    field: NotRequired[str]
    command_id: NotRequired[str]


class ErrorEnvelope(TypedDict):
    detail: ErrorDetail


class OtherError(TypedDict):
    """Outside the automation routes: text, the envelope for a refused definition or command, or a list of mistakes."""

    detail: str | ErrorDetail | list[dict[str, Any]]


def documented(model: type) -> dict[int | str, dict[str, Any]]:
    return {"4XX": {"model": model, "description": "Refused"}, "5XX": {"model": model, "description": "Failed"}}


def _for_oauth(refusal: Refusal, status: int) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": 'Basic realm="Nightdesk"'}, 429: {"Retry-After": "60"}}.get(status)
    body = {"error": refusal.code, "error_description": refusal.message}
    return JSONResponse(body, 400 if status == 422 else status, headers)


def render(request: Request, refusal: Refusal, status: int | None = None) -> JSONResponse:
    if f"{request.scope['path']}/".startswith(envelope.OAUTH_PATHS):
        return _for_oauth(refusal, status or STATUS_OF[refusal.code])
    if envelope.is_brokers(request.scope["path"]):
        return envelope.refused(refusal, status).response()
    status = status or STATUS_OF[refusal.code]
    enveloped = request.scope["path"].startswith(ENVELOPED) or status in (409, 422)
    body = {"detail": refusal.detail() if enveloped else refusal.message}
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if isinstance(refusal, TryLater):
        headers["Retry-After"] = str(refusal.seconds)
    if isinstance(refusal, CsrfRequired) and not enveloped:
        body["reason_code"] = "csrf_required"
    return JSONResponse(body, status, headers)


def install_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, refusal: Refusal) -> JSONResponse:
        return render(request, refusal)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, invalid: RequestValidationError) -> JSONResponse:
        errors = invalid.errors()
        if not request.url.path.startswith(ENVELOPED):
            # Without the input, which may be a token or megabytes long.
            listed = [{key: error[key] for key in ("type", "loc", "msg")} for error in errors]
            return JSONResponse({"detail": jsonable_encoder(listed)}, 422)
        field = dotted("", errors[0]["loc"][1:])
        message = explain(field, errors[0]) if field else "Send one JSON object, as Content-Type: application/json."
        refusal = Refusal("invalid_request", message, field or None)
        if isinstance(invalid.body, dict) and isinstance(invalid.body.get("command_id"), str):
            refusal.command_id = invalid.body["command_id"]
        return render(request, refusal)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> JSONResponse:
        if isinstance(error.__cause__, Refusal):  # FastAPI wraps whatever is raised while it reads a body
            return render(request, error.__cause__)
        code = "not_found" if error.status_code == 404 else "invalid_request"
        response = render(request, Refusal(code, str(error.detail)), error.status_code)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(OperationalError)
    async def unstored(request: Request, error: OperationalError) -> JSONResponse:
        log.error("The database failed: %s", error.orig)
        # The passkey contract has no 503.
        code = "internal_error" if envelope.is_brokers(request.scope["path"]) else "unavailable"
        return render(request, Refusal(code, NO_DATABASE))

    @app.exception_handler(Exception)
    async def crashed(request: Request, _error: Exception) -> JSONResponse:
        response = render(request, Refusal("internal_error", CRASHED))
        # Starlette re-raises the error and uvicorn then closes the connection, so the client must not reuse it.
        response.headers["Connection"] = "close"
        return response
