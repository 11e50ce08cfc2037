"""What holds on every route: bearers, scopes, the envelope, CORS and the OpenAPI document."""

import re

import httpx2
import pytest
from fastapi.openapi.models import OpenAPI
from jsonschema import Draft202012Validator

from nightdesk.passkeys.grants import SCOPES
from nightdesk.passkeys.tables import Credential
from tests.support.broker import (
    INVALID,
    NOT_FOUND,
    OK,
    UNAUTHORIZED,
    Agent,
    desk_of,
    new_agent,
    verdict,
    window,
)
from tests.support.client import Client

CONTRACT = {
    None: ["GET /access", "POST /keys/rotate"],
    "connectors:read": ["GET /connectors", "GET /connectors/x", "POST /connectors/x/notes", "GET /credentials/x"],
    "signin": ["POST /signin/begin", "GET /signin/x", "POST /signin/complete"],
    "approvals:read": ["GET /approvals", "GET /approvals/x"],
    "audit:read": ["GET /audit"],
    "enrol": [
        *("POST /enrol/begin", "GET /enrol/x", "POST /enrol/complete", "POST /credentials"),
        *("POST /subjects", "GET /subjects", "GET /subjects/x"),
    ],
    "credentials:write": ["POST /credentials/x/revoke", "POST /subjects/x/revoke"],
}
ROUTES = [route for routes in CONTRACT.values() for route in routes]


def open_verdict(response):
    assert response.headers["access-control-allow-origin"] == "*"
    assert "access-control-allow-credentials" not in response.headers and response.json()["because"]
    return verdict(response)


@pytest.fixture
def anyone(server):
    with httpx2.Client(base_url=server.url, verify=False) as client:
        yield client


def test_a_broker_key_and_a_gateway_token_do_not_open_each_others_routes(server, me, bot):
    with_token = Agent(server, me.token)
    for route in ROUTES:
        response = with_token.send(route)
        assert open_verdict(response) == UNAUTHORIZED and response.headers["www-authenticate"].startswith("Bearer")
    assert {Client(server.url, bot.key).send("GET", path).status_code for path in ("/me", "/automations")} == {401}


def test_the_owners_session_opens_no_route(anyone, me):
    signed_in = anyone.post("/api/gateway/session/login", json={"user_id": me.id, "token": me.token})
    assert signed_in.status_code == anyone.get("/api/gateway/me").status_code == 200
    assert open_verdict(anyone.get("/v1/access")) == UNAUTHORIZED


def test_any_number_of_unknown_keys_get_401(anyone, bot):
    sent = [f"Bearer apk_key_{number}" for number in range(25)] + ["Bearer", f"Basic {bot.key}", bot.key]
    assert {open_verdict(anyone.get("/v1/access", headers={"Authorization": one})) for one in sent} == {UNAUTHORIZED}
    assert open_verdict(anyone.get("/v1/access", params={"key": bot.key})) == UNAUTHORIZED


@pytest.mark.parametrize("scope", SCOPES)
def test_each_route_needs_its_scope_and_no_other(server, me, scope):
    without, only = new_agent(server, me, [one for one in SCOPES if one != scope]), new_agent(server, me, [scope])
    for route in CONTRACT[scope]:
        response = without.send(route)
        assert open_verdict(response) == (403, "needs_authorization", "insufficient_scope")
        assert response.headers["www-authenticate"].startswith('Bearer error="insufficient_scope"')
        assert response.json()["next"].items() >= {"kind": "authorize", "scope": scope}.items()
        assert verdict(only.send(route))[0] in (200, 400, 404)


def test_access_and_rotation_need_no_scope(server, me):
    agent = new_agent(server, me, [])
    assert [verdict(agent.send(route)) for route in CONTRACT[None]] == [OK, OK]


def test_next_names_only_tools_that_the_grant_may_call(server, me, bot):
    made = bot.enrol()
    agent = new_agent(server, me, ["signin"], credential_ids=[made["credentialId"]])
    agent.present(ticket := agent.ticket(made))
    usable = {one["name"] for one in agent.ok("GET /access")["tools"] if one["usable"]}
    assert {
        one.json()["next"]["tool"] for one in (agent.sign(agent.request(made)), agent.send(f"GET /signin/{ticket}"))
    } <= usable


def test_mistakes_have_the_envelope_and_the_headers(bot):
    for path in "/v1", "/v1/", "/v1/nothing", "/v1/signin/", "/v1/credentials/x/export", "/ticket/nothing":
        assert open_verdict(bot.http.get(path)) == NOT_FOUND, path
    for method, path in ("DELETE", "/v1/access"), ("GET", "/v1/keys/rotate"), ("GET", "/ticket/assert"):
        response = bot.http.request(method, path)
        assert open_verdict(response)[:2] == (405, "error") and response.headers["allow"]
    for path in "/v1/subjects", "/ticket/inspect":
        assert open_verdict(bot.http.post(path, content=b" " * ((10 << 20) + 1))) == (413, "error", "too_large")
        for body in b"{", b"[]", b"null", b"\xff", b'{"ticket": "\\ud800"}', b"[" * 5000:
            assert open_verdict(bot.http.post(path, content=body)) == INVALID
    assert verdict(bot.send("GET /access/")) == OK
    assert "credentialId" in bot.send("POST /signin/begin").json()["because"]


def test_a_crash_has_the_envelope_and_the_headers(server, bot):
    made = bot.enrol(policy=window())
    with desk_of(server) as desk, desk.db.write() as session:
        desk.vault.put(session, bot.rows(Credential)[0].secret_name, b"not a key")
    assert open_verdict(bot.sign(bot.request(made))) == (500, "error", "internal_error")


def test_a_preflight_needs_no_bearer_and_only_the_broker_is_open(anyone):
    asking = {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    for path in "/v1/signin/begin", "/ticket/assert":
        response = anyone.options(path, headers=asking)
        assert (response.status_code, response.headers["cache-control"]) == (204, "no-store")
        assert response.headers["access-control-allow-origin"] == "*"
        assert "Authorization" in response.headers["access-control-allow-headers"]
    for path in "/", "/api/gateway/me":
        assert "access-control-allow-origin" not in anyone.options(path, headers=asking).headers


def test_the_openapi_document_is_valid_and_has_every_route(anyone):
    response = anyone.get("/v1/openapi.json")
    document = response.json()
    assert response.headers["cache-control"] == "no-store"
    OpenAPI.model_validate(document)
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"\$ref":"#/components/schemas/([^"]+)"', response.text)) <= set(schemas)
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    found = {}
    for path, methods in document["paths"].items():
        for method, one in methods.items():
            in_path = [parameter["name"] for parameter in one["parameters"] if parameter["in"] == "path"]
            assert in_path == re.findall(r"{(\w+)}", path) and one["description"]
            found[f"{method.upper()} {re.sub('{.*}', 'x', path.removeprefix('/v1'))}"] = one
    assert set(found) >= set(ROUTES) and len({one["operationId"] for one in found.values()}) == len(found)
    body = found["POST /signin/complete"]["requestBody"]["content"]["application/json"]["schema"]
    assert body["required"] == ["credentialId", "clientDataJSON", "origin"]
    assert {one["name"] for one in found["GET /audit"]["parameters"]} == {
        "limit",
        "before",
        "subjectId",
        "credentialId",
    }
