"""An OAuth client whose every step a test can alter."""

import hashlib
import itertools
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2

from nightdesk.base64url import encoded
from tests.support.broker import Agent

CALLBACK = "http://127.0.0.1:7777/callback"
_visitors = itertools.count()


def register(server, visitor=None, **metadata):
    """As a proxy on this machine would pass it on, each time from another address unless one is given."""
    usual = {"client_name": "Desk helper", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"}
    forwarded = {"X-Forwarded-For": visitor or f"2001:db8::{next(_visitors):x}"}
    return httpx2.post(f"{server.url}/register", json=usual | metadata, headers=forwarded)


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def error_of(response):
    return response.status_code, response.json().get("error")


class App:
    def __init__(self, server, **metadata):
        self.server, self.verifier = server, secrets.token_urlsafe(48)
        self.registered = register(server, **metadata).json()
        self.id = self.registered["client_id"]
        self.http = httpx2.Client(base_url=server.url, timeout=60)

    def request(self, **changes):
        fields = {
            "response_type": "code",
            "client_id": self.id,
            "redirect_uri": self.registered["redirect_uris"][0],
            "code_challenge": encoded(hashlib.sha256(self.verifier.encode()).digest()),
            "code_challenge_method": "S256",
            "state": "a b&c",
        }
        return "/authorize?" + urlencode({name: value for name, value in (fields | changes).items() if value})

    def code(self, owner, chosen=None, **changes):
        allowed = owner.confirm(self.request(**changes), chosen or {"scopes": ["signin"]})
        assert allowed.status_code == 200, allowed.text
        return query_of(allowed.json()["go"])["code"]

    def post(self, path, auth=None, **fields):
        return self.http.post(path, data={"client_id": self.id} | fields, auth=auth)

    def redeem(self, code, **changes):
        usual = {"grant_type": "authorization_code", "code": code, "code_verifier": self.verifier}
        return self.post("/token", **usual | changes)

    def connect(self, owner, chosen=None):
        return self.redeem(self.code(owner, chosen)).json()

    def refresh(self, tokens, **more):
        return self.post("/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **more)

    def agent(self, tokens):
        return Agent(self.server, tokens["access_token"])

    def works(self, tokens):
        return self.agent(tokens).send("GET /access").status_code == 200
