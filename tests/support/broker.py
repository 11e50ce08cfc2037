"""An agent that calls /v1, and the owner's decisions made straight in the data folder."""

import json
import os
from contextlib import closing, contextmanager
from datetime import datetime, timedelta

import httpx2
import webauthn
from sqlmodel import select

from nightdesk.base64url import decoded, encoded
from nightdesk.db.database import Database
from nightdesk.desk import Desk
from nightdesk.passkeys import approvals, grants, revocation
from nightdesk.passkeys.tables import Bearer, Grant
from nightdesk.settings import Settings
from nightdesk.values import utc_now
from tests.support.client import in_seconds

SITE, ORIGIN = "example.com", "https://example.com"
OK, PENDING = (200, "ok", None), (202, "pending", "waiting_for_approval")
UNAUTHORIZED, NOT_FOUND = (401, "error", "unauthorized"), (404, "error", "not_found")
INVALID = 400, "error", "invalid_request"


def denied(code):
    return 403, "denied", code


@contextmanager
def desk_of(server):
    settings = Settings.model_construct(data_dir=server.data_dir, port=server.port)
    with closing(Database(server.database_url)) as db:
        yield Desk(settings, db)


def client_data(origin=ORIGIN, type="webauthn.get", challenge=None, **more):
    data = {"type": type, "challenge": challenge or encoded(os.urandom(32)), "origin": origin, "crossOrigin": False}
    return encoded(json.dumps(data | more, separators=(",", ":")).encode())


def window(seconds=3600):
    return {"mode": "session", "expiresAt": in_seconds(seconds)}


def verdict(response):
    """(status, state, code) of an answer, which must be in the envelope."""
    body = response.json()
    assert list(body)[:4] == ["state", "retryable", "terminal", "next"]
    assert body["retryable"] == (body["state"] == "pending") != body["terminal"]
    assert response.headers["cache-control"] == "no-store"
    return response.status_code, body["state"], body.get("code")


def site_accepts(made, sent, signed, site=SITE):
    """py_webauthn registers what `made` attests, then verifies the assertion. Returns what it found."""
    origin, challenge = sent["origin"], os.urandom(16)
    common = {"id": made["credentialId"], "rawId": made["credentialId"], "type": "public-key"}
    expected = {"expected_rp_id": site, "expected_origin": origin, "require_user_verification": True}
    created = {
        "clientDataJSON": client_data(origin, "webauthn.create", encoded(challenge)),
        "attestationObject": made["attestationObject"],
    }
    registered = webauthn.verify_registration_response(
        credential=common | {"response": created}, expected_challenge=challenge, **expected
    )
    response = {
        "clientDataJSON": sent["clientDataJSON"],
        "authenticatorData": signed["authData"],
        "signature": signed["signature"],
    }
    return webauthn.verify_authentication_response(
        credential=common | {"response": response},
        expected_challenge=decoded(json.loads(decoded(sent["clientDataJSON"]))["challenge"]),
        credential_public_key=registered.credential_public_key,
        credential_current_sign_count=0,
        **expected,
    )


class Agent:
    def __init__(self, server, key, user_id=None, grant_id=None):
        self.server, self.key, self.user_id, self.grant_id = server, key, user_id, grant_id
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx2.Client(base_url=server.url, headers=headers, timeout=60, verify=False)

    def send(self, route, **arguments):
        """`route` is such as "POST /signin/begin"."""
        method, path = route.split()
        where = "json" if method == "POST" else "params"
        return self.http.request(method, f"/v1{path}", **{where: arguments})

    def ok(self, route, **arguments):
        response = self.send(route, **arguments)
        assert verdict(response)[:2] == (200, "ok"), response.text
        return response.json()

    def enrol(self, **fields):
        usual = {"domain": SITE, "origin": ORIGIN, "userName": "ada", "userHandle": encoded(b"user-1")}
        return self.ok("POST /credentials", **usual | fields)

    def request(self, made, origin=ORIGIN, **fields):
        """The arguments of a fallback sign-in with a fresh challenge."""
        return {"credentialId": made["credentialId"], "clientDataJSON": client_data(origin), "origin": origin} | fields

    def sign(self, request, **more):
        return self.send("POST /signin/complete", **request | more)

    def pending(self):
        return self.ok("GET /approvals")["approvals"]

    def ask(self, made, **fields):
        """A fallback sign-in that now waits for the owner, and its approval's id."""
        request = self.request(made, **fields)
        response = self.sign(request)
        assert verdict(response) == PENDING, response.text
        return request, response.json()["approvalId"]

    def ticket(self, made, **fields):
        return self.ok("POST /signin/begin", credentialId=made["credentialId"], **fields)["ticket"]

    def present(self, ticket, **fields):
        """What the site's page does with a sign-in ticket."""
        return as_page(self.server, "assert", **{"ticket": ticket, "origin": ORIGIN, "challenge": "AAAA"} | fields)

    def create(self, ticket, **fields):
        """What the site's page does with an enrolment ticket."""
        usual = {"ticket": ticket, "origin": ORIGIN, "challenge": "AAAA", "user": {"id": "dXNlcg", "name": "ada"}}
        return as_page(self.server, "create", **usual | fields)

    def subject(self, external_id="cust_1", **fields):
        return self.ok("POST /subjects", externalId=external_id, consent={"text": "I agree."}, **fields)["subjectId"]

    def verdicts(self):
        """Of the signatures that it asked for, oldest first."""
        rows = self.ok("GET /audit", limit=200)["entries"]
        return [row["verdict"] for row in reversed(rows) if row["action"] == "assert"]

    def rows(self, table):
        with desk_of(self.server) as desk, desk.db.read() as session:
            return session.exec(self._own(table)).all()

    def age(self, table, **duration):
        """Move every time in its rows of this table back, as if that long had passed."""
        with desk_of(self.server) as desk, desk.db.write() as session:
            for row in session.exec(self._own(table)).all():
                times = {name: value for name, value in row.model_dump().items() if isinstance(value, datetime)}
                row.sqlmodel_update({name: value - timedelta(**duration) for name, value in times.items()})

    def _own(self, table):
        if table is Bearer:
            return select(table).where(table.grant_id == self.grant_id)
        return select(table).where(table.user_id == self.user_id)

    def revoke_grant(self):
        with desk_of(self.server) as desk, desk.db.write() as session:
            revocation.revoke_grant(session, session.get_one(Grant, self.grant_id), utc_now())

    def decide(self, approval_id, approved=True):
        with desk_of(self.server) as desk, desk.db.write() as session:
            approvals.decide(session, self.user_id, approval_id, approved, utc_now())


def new_agent(server, user, scopes=tuple(grants.SCOPES), name="agent", **choices):
    """`choices` are those of NewGrant, such as credential_ids."""
    with desk_of(server) as desk:
        minted = grants.create_key(desk, user.id, grants.NewGrant(name=name, scopes=scopes, **choices), utc_now())
    return Agent(server, minted.secret, user.id, minted.grant.id)


def as_page(server, action, **body):
    return httpx2.post(f"{server.url}/ticket/{action}", json=body, timeout=60, verify=False)
