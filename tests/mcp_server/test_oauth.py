from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx2
import pytest
from sqlmodel import select

from nightdesk.errors import Refusal
from nightdesk.oauth import clients, consent, tokens
from nightdesk.oauth.tables import OAuthClient
from nightdesk.passkeys import grants
from nightdesk.passkeys.revocation import revoke_grant
from nightdesk.passkeys.tables import Grant
from nightdesk.values import utc_now
from tests.mcp_server.apps import CALLBACK, App, error_of, query_of, register
from tests.mcp_server.calls import rpc, tool
from tests.support.broker import SITE, desk_of, verdict, window
from tests.support.owner import Owner, home_of

REFUSED = (400, "invalid_grant")
SIGNIN = {"scopes": ["signin"]}


def grants_of(server, app):
    with desk_of(server) as desk, desk.db.read() as session:
        return session.exec(select(Grant).where(Grant.holder_id == app.id)).all()


@pytest.mark.parametrize(
    "uri",
    [
        *("javascript:alert(1)", "javascript://a.example/%0aalert(1)", "data:text/html,x", "file:///etc/hosts"),
        *("http://app.example/cb", "http://localhost.app.example/cb", "http://localhost@app.example/", "/cb"),
        *("https://a.example\\@b.example/", "https://app.example/cb#x", "https://äpp.example/", "https://a.example/\n"),
    ],
)
def test_a_redirect_that_could_leak_a_code_is_not_registered(server, uri):
    assert error_of(register(server, redirect_uris=[CALLBACK, uri])) == (400, "invalid_redirect_uri")


@pytest.mark.parametrize(
    "uri", ["https://app.example/cb?a=1", "http://[::1]:9/", "com.example.app:/cb", "cursor://a/b"]
)
def test_the_code_goes_to_the_registered_redirect_with_state_and_issuer(server, owner, uri):
    app = App(server, redirect_uris=[uri])
    back = owner.confirm(app.request(), SIGNIN).json()["go"]
    assert back.startswith(uri)
    assert query_of(back).items() >= (query_of(uri) | {"state": "a b&c", "iss": home_of(server)}).items()
    assert app.works(app.redeem(query_of(back)["code"], redirect_uri=uri).json())


def test_malformed_calls_get_oauths_errors(server, app):
    assert error_of(register(server, redirect_uris=[])) == (400, "invalid_client_metadata")
    assert register(server, logo_uri="x" * 70_000).status_code == 413
    assert error_of(app.post("/token", grant_type="password")) == (400, "unsupported_grant_type")
    assert error_of(app.post("/token", grant_type="refresh_token")) == (400, "invalid_request")
    assert error_of(app.redeem("x", client_id="nobody")) == (401, "invalid_client")
    assert error_of(app.redeem(["x", "y"])) == (400, "invalid_request")
    assert error_of(app.http.post("/token", content=b"\xff")) == (400, "invalid_request")
    assert error_of(app.http.post("/token", headers={"Authorization": "Basic !"})) == (401, "invalid_client")
    assert error_of(app.refresh({"refresh_token": "unknown"})) == REFUSED


def test_only_the_apps_routes_are_open_to_other_pages(app):
    for path in ("/token", "/register", "/revoke", "/.well-known/oauth-authorization-server"):
        headers = app.http.options(path).headers
        assert (headers["access-control-allow-origin"], headers["cache-control"]) == ("*", "no-store")
    assert "access-control-allow-origin" not in app.http.get(app.request()).headers


def test_registration_is_rate_limited_capped_and_pruned(server, owner, app, monkeypatch):
    app.connect(owner)
    sent, now = clients.Registration(redirect_uris=[CALLBACK]), utc_now()
    with desk_of(server) as desk:

        def stored():
            with desk.db.read() as session:
                return {one.id: one.allowed for one in session.exec(select(OAuthClient))}

        flood = [clients.register(desk, sent, "192.0.2.1", now)["client_id"] for _ in range(clients.MOST_A_MINUTE)]
        assert error_of(register(server, "192.0.2.1")) == (429, "rate_limited")
        assert register(server).status_code == 201
        monkeypatch.setattr(clients, "MOST_UNUSED", 5)
        clients.register(desk, sent, "192.0.2.2", now)
        assert list(stored().values()).count(False) == 5
        clients.register(desk, sent, "192.0.2.2", now + timedelta(days=8))
        assert not stored().keys() & set(flood)
        assert stored()[app.id]


def test_a_client_secret_is_checked_and_no_secret_is_stored(server, owner):
    app = App(server, token_endpoint_auth_method=None)
    secret, code = app.registered["client_secret"], app.code(owner)
    assert error_of(app.redeem(code)) == error_of(app.redeem(code, client_secret="no")) == (401, "invalid_client")
    first = app.redeem(code, auth=(app.id, secret)).json()
    assert app.works(app.refresh(first, client_secret=secret).json())
    kept = server.stored() + server.process.log.read_bytes()
    assert app.id.encode() in kept
    for one in (secret, code, first["access_token"], *first["refresh_token"].split(".")):
        assert one.encode() not in kept


def test_only_a_loopback_redirect_may_change_and_only_its_port(server, owner):
    app = App(server, redirect_uris=[CALLBACK, "https://app.example/cb"])
    moved = CALLBACK.replace("7777", "50123")
    assert app.redeem(app.code(owner, redirect_uri=moved), redirect_uri=moved).status_code == 200
    for uri in (f"{CALLBACK}/more", "https://app.example:8443/cb", "https://other.example/cb", None):
        shown = owner.http.get(app.request(redirect_uri=uri))
        assert (shown.status_code, "not one that this app registered" in shown.text) == (400, True)
        assert owner.post(app.request(redirect_uri=uri).replace("?", "/deny?")).status_code == 400


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
def test_a_faulty_request_is_explained_and_cannot_be_allowed(server, owner, app, changes, error):
    shown = owner.http.get(app.request(**changes))
    assert (shown.status_code, f"{CALLBACK}?error={error}" in shown.text) == (400, True)
    assert owner.confirm(app.request(**changes), SIGNIN).is_client_error
    assert grants_of(server, app) == []


def test_only_the_owners_passkey_allows_and_only_what_it_signed_for(server, me, bot, owner, app):
    request = app.request()
    assert "frame-ancestors 'none'" in owner.http.get(request).headers["content-security-policy"]
    assert owner.post(request, SIGNIN).status_code == 403
    assert owner.post(request, {"scopes": ["enrol"]}, owner.assertion(request, SIGNIN)).status_code == 403
    assert owner.post(App(server).request(), SIGNIN, owner.assertion(request, SIGNIN)).status_code == 403
    for bearer, status in ((me.token, 403), (bot.key, 401)):
        assert app.http.post(request, json=SIGNIN, headers={"Authorization": f"Bearer {bearer}"}).status_code == status
    assert grants_of(server, app) == []


def test_the_owner_chooses_among_the_scopes_asked_for_and_their_own_passkeys(server, bot, owner):
    app = App(server, scope="signin")
    code = app.code(owner, {"scopes": ["audit:read"]}, scope="signin audit:read offline_access")
    assert app.redeem(code).json()["scope"] == "audit:read"
    for chosen in ({}, {"scopes": ["enrol"]}):
        assert owner.confirm(app.request(scope="signin"), chosen).json()["field"] == "scopes"
    theirs = SIGNIN | {"credential_ids": [bot.enrol()["credentialId"]]}
    assert Owner(server, server.new_user()).confirm(app.request(), theirs).status_code == 404


def test_an_app_opens_no_window_and_rotates_no_key(owner, app):
    agent = app.agent(app.connect(owner, {"scopes": ["enrol"]}))
    assert verdict(agent.send("POST /enrol/begin", domain=SITE, policy=window()))[2] == "policy_refused"
    assert "passkey_rotate_key" not in [one["name"] for one in rpc(agent, "tools/list").json()["result"]["tools"]]
    assert tool(agent, "rotate_key")["structuredContent"]["state"] == "denied"
    assert agent.http.get("/api/gateway/automations").status_code == 401


def test_a_code_needs_its_client_verifier_redirect_and_resource(server, owner, app):
    code = app.code(owner)
    for wrong in ({"code_verifier": "x" * 43}, {"client_id": App(server).id}, {"redirect_uri": f"{CALLBACK}2"}):
        assert error_of(app.redeem(code, **wrong)) == REFUSED
    assert error_of(app.redeem(code, resource="https://other.example/mcp")) == (400, "invalid_target")
    assert app.redeem(code, resource=f"{server.url}/mcp").json()["expires_in"] == 3600


def test_a_code_is_redeemed_once_and_its_reuse_revokes(owner, app):
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(app.redeem, [app.code(owner)] * 20))
    (won,) = [one.json() for one in answers if error_of(one) != REFUSED]
    assert not app.works(won)


def test_codes_tokens_and_grants_end(server, owner, app):
    code, issued = app.code(owner), app.connect(owner, SIGNIN | {"grant_days": "2"})
    with desk_of(server) as desk:
        client, now = clients.authenticate(desk, app.id, ""), utc_now()
        redeem = {"grant_type": "authorization_code", "code": code, "code_verifier": app.verifier}
        refresh = {"grant_type": "refresh_token", "refresh_token": issued["refresh_token"]}
        with pytest.raises(Refusal, match="expired"):
            tokens.exchange(desk, client, redeem, now + consent.CODE_LIFETIME)
        with pytest.raises(Refusal, match="expired"):
            grants.authenticate(desk, issued["access_token"], now + tokens.ACCESS_LIFETIME)
        assert tokens.exchange(desk, client, refresh, now + timedelta(days=1))["scope"] == "signin"
        with pytest.raises(Refusal, match="has ended"):
            tokens.exchange(desk, client, refresh, now + timedelta(days=2))
    assert sum(one.ends_at > now + consent.CODE_LIFETIME for one in grants_of(server, app)) == 1


def test_a_spent_refresh_token_revokes_the_grant(owner, app):
    chain = [app.connect(owner)]
    for _ in range(4):
        chain.append(app.refresh(chain[-1]).json())
    assert len({one["refresh_token"] for one in chain}) == 5
    assert app.works(chain[-1])
    assert error_of(app.refresh(chain[0])) == REFUSED
    assert not app.works(chain[-1])
    assert error_of(app.refresh(chain[-1])) == REFUSED


def test_a_lost_reply_locks_nobody_out_and_a_copy_is_still_caught(owner, app):
    first = app.connect(owner)
    replies = [app.refresh(first).json() for _ in range(tokens.MOST_UNCONFIRMED + 1)]
    assert [app.works(one) for one in replies[:2]] == [False, True]
    latest = app.refresh(replies[-2]).json()
    assert (app.works(latest), app.works(replies[-1])) == (True, False)
    assert error_of(app.refresh(replies[-1])) == REFUSED
    assert not app.works(latest)


def test_refresh_honours_a_disabled_user_and_the_owners_revocation(server, me, owner, app):
    issued = app.connect(owner)
    for enabled, status in ((False, 400), (True, 200)):
        server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": enabled})
        assert app.refresh(issued).status_code == status
    with desk_of(server) as desk, desk.db.write() as session:
        revoke_grant(session, session.get(Grant, grants_of(server, app)[0].id), utc_now())
    assert error_of(app.refresh(issued)) == REFUSED


def test_an_app_revokes_only_its_own_tokens(server, bot, owner, app):
    issued, other = app.connect(owner), App(server)
    for token in (issued["access_token"], issued["refresh_token"], bot.key, "unknown"):
        assert other.post("/revoke", token=token).status_code == 200
    assert error_of(other.refresh(issued)) == REFUSED
    assert app.works(issued) and bot.ok("GET /access")
    app.post("/revoke", token=issued["access_token"])
    renewed = app.refresh(issued).json()
    assert (app.works(issued), app.works(renewed)) == (False, True)
    app.post("/revoke", token=renewed["refresh_token"])
    assert not app.works(renewed)
    assert grants_of(server, app)[0].revoked_at


def test_a_second_process_on_a_plain_lan_name_shares_the_state(server, new_server, owner, app):
    url, host = "http://desk.lan:8080", {"Host": "desk.lan:8080"}
    shared = {"data_dir": server.data_dir, "temporal_address": server.temporal_address}
    lan = new_server("--no-worker", public_url=url, **shared).start()
    resource = httpx2.get(f"{lan.url}/.well-known/oauth-protected-resource/mcp", headers=host).json()
    assert (resource["resource"], resource["authorization_servers"]) == (f"{url}/mcp", [url])
    assert httpx2.get(f"{lan.url}/.well-known/oauth-authorization-server", headers=host).json()["issuer"] == url
    code = app.code(owner)
    app.server, app.http.base_url = lan, lan.url
    agent = app.agent(app.redeem(code, resource=f"{url}/mcp").json())
    assert rpc(agent, "tools/list", host).status_code == 200
    assert rpc(agent, "tools/list", {"Host": "other.example"}).status_code == 403
