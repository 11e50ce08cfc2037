"""A small site with passkey sign-in, to try Nightdesk against. It keeps everything in memory."""

import argparse
import secrets
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Annotated, Any

import uvicorn
import webauthn
from fastapi import Body, FastAPI, Form, HTTPException, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from webauthn.helpers import bytes_to_base64url, options_to_json_dict
from webauthn.helpers.exceptions import WebAuthnException
from webauthn.helpers.structs import AuthenticatorSelectionCriteria, PublicKeyCredentialDescriptor
from webauthn.helpers.structs import ResidentKeyRequirement as ResidentKey

STRICT_CSP = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; form-action 'self'; require-trusted-types-for 'script'"
)
Json = dict[str, Any]


@dataclass
class Passkey:
    user: str
    id: bytes
    public_key: bytes


@dataclass
class Visit:
    user: str | None = None
    joining: str = ""
    challenge: bytes | None = None

    def take_challenge(self) -> bytes:
        challenge, self.challenge = self.challenge, None
        if challenge is None:
            raise HTTPException(400, "No passkey was asked for.")
        return challenge


@dataclass
class Records:
    report: str = "3 orders are waiting."
    handles: dict[str, bytes] = field(default_factory=dict)
    passkeys: dict[str, Passkey] = field(default_factory=dict)
    visits: dict[str, Visit] = field(default_factory=dict)


def page(title: str, body: str) -> HTMLResponse:
    return HTMLResponse(
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><h1>{title}</h1>{body}'
        '<p role="status" id="status"></p><script src="/site.js"></script></html>'
    )


def make_site(origin: str, *, strict_csp: bool = False) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.records = records = Records()
    rp_id = origin.partition("://")[2].partition(":")[0]
    expected: Json = {"expected_rp_id": rp_id, "expected_origin": origin, "require_user_verification": True}

    @app.middleware("http")
    async def keep_visit(request: Request, call_next: Any) -> Any:
        if (cookie := request.cookies.get("visit")) not in records.visits:
            records.visits[cookie := secrets.token_urlsafe()] = Visit()
        request.state.visit = records.visits[cookie]
        response = await call_next(request)
        response.set_cookie("visit", cookie, httponly=True)
        if strict_csp:
            response.headers["Content-Security-Policy"] = STRICT_CSP
        return response

    @app.get("/site.js")
    def script() -> Response:
        return FileResponse(Path(__file__).with_name("site.js"))

    @app.get("/")
    @app.get("/login")
    def login_page() -> Response:
        return page("Sign in", '<button id="login">Sign in with a passkey</button> <a href="/join">Join</a>')

    @app.get("/join")
    def join_page() -> Response:
        return page(
            "Join", '<label>Name <input id="name" value="ada"></label> <button id="join">Add a passkey</button>'
        )

    @app.post("/join/options")
    def join_options(request: Request, name: Annotated[str, Body(embed=True, min_length=1)]) -> Json:
        """Anybody may add a passkey to any name. A real site would ask who you are first."""
        known = [PublicKeyCredentialDescriptor(id=one.id) for one in records.passkeys.values() if one.user == name]
        options = webauthn.generate_registration_options(
            rp_id=rp_id,
            rp_name="Example site",
            user_name=name,
            user_id=records.handles.setdefault(name, secrets.token_bytes(16)),
            exclude_credentials=known,
            authenticator_selection=AuthenticatorSelectionCriteria(resident_key=ResidentKey.REQUIRED),
        )
        request.state.visit.challenge, request.state.visit.joining = options.challenge, name
        return options_to_json_dict(options)

    @app.post("/join")
    def join(request: Request, credential: Json) -> None:
        visit = request.state.visit
        try:
            made = webauthn.verify_registration_response(
                credential=credential, expected_challenge=visit.take_challenge(), **expected
            )
        except WebAuthnException as error:
            raise HTTPException(400, str(error)) from None
        passkey = Passkey(visit.joining, made.credential_id, made.credential_public_key)
        records.passkeys[bytes_to_base64url(passkey.id)] = passkey

    @app.post("/login/options")
    def login_options(request: Request) -> Json:
        options = webauthn.generate_authentication_options(rp_id=rp_id)
        request.state.visit.challenge = options.challenge
        return options_to_json_dict(options)

    @app.post("/login")
    def login(request: Request, credential: Json) -> None:
        visit = request.state.visit
        if not (passkey := records.passkeys.get(str(credential.get("id")))):
            raise HTTPException(400, "This site does not know that passkey.")
        try:
            webauthn.verify_authentication_response(
                credential=credential,
                expected_challenge=visit.take_challenge(),
                credential_public_key=passkey.public_key,
                credential_current_sign_count=0,
                **expected,
            )
        except WebAuthnException as error:
            raise HTTPException(400, str(error)) from None
        if credential["response"].get("userHandle") != bytes_to_base64url(records.handles[passkey.user]):
            raise HTTPException(400, "The passkey names another user.")
        visit.user = passkey.user

    @app.get("/report")
    def report(request: Request) -> Response:
        if not (user := request.state.visit.user):
            return RedirectResponse("/login")
        return page("Report", f"<p>Signed in as {escape(user)}.</p><p>{escape(records.report)}</p>")

    @app.post("/report")
    def change_report(text: Annotated[str, Form()]) -> None:
        """Stands for the world changing, so it needs no sign-in."""
        records.report = text

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8090)
    parser.add_argument("--strict-csp", action="store_true", help="Let pages call nothing but this site.")
    chosen = parser.parse_args()
    address = f"http://site.localhost:{chosen.port}"
    print(f"The site is at {address}", flush=True)
    uvicorn.run(make_site(address, strict_csp=chosen.strict_csp), port=chosen.port, log_level="warning")
