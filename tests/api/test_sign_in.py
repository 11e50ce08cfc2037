from datetime import timedelta

import httpx2
import pytest
from sqlmodel import select

from api.origins import trusted_by
from nightdesk.accounts import sessions, throttle
from nightdesk.accounts.tables import SignIn
from nightdesk.errors import Refusal, StartupError
from nightdesk.settings import Settings
from nightdesk.startup import open_desk
from nightdesk.values import utc_now
from tests.support.client import Client, at, new_id, refusal

SESSION, CSRF, CSRF_HEADER = "abstractgateway_session", "abstractgateway_csrf", "X-AbstractGateway-CSRF"


def log_in(user, **fields):
    browser = Client(user.url, None)
    response = browser.send("POST", "/session/login", {"user_id": user.id, "token": user.token, **fields})
    return browser, response


def status(client, method="GET", path="/me", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return client.http.request(method, path, headers=headers, json=None if method == "GET" else {}).status_code


@pytest.fixture
def browser(me):
    return log_in(me)[0]


@pytest.fixture
def desk(tmp_path):
    opened = open_desk(Settings(data_dir=tmp_path))
    yield opened
    opened.db.close()


@pytest.mark.parametrize(("remember", "hours"), [(False, 8), (True, 720)])
def test_login_sets_both_cookies(me, remember, hours):
    before = utc_now()
    browser, response = log_in(me, remember=remember, token=f" {me.token}\n")
    assert before <= at(response.json()["session"]["expires_at"]) - timedelta(hours=hours) <= utc_now()
    session, csrf = response.headers.get_list("set-cookie")
    assert ("HttpOnly" in session, "HttpOnly" in csrf, "Max-Age" in session) == (True, False, remember)
    assert "SameSite=lax" in session and "Secure" not in session
    assert browser.http.cookies[SESSION] not in response.text
    assert browser.get("/me")["principal"]["user_id"] == me.id


def test_login_needs_the_users_own_token(me):
    assert [log_in(me, **wrong)[1].status_code for wrong in ({"token": "no"}, {"user_id": "admin"})] == [401, 401]


def test_a_write_needs_the_csrf_value_of_its_own_session(me, browser):
    assert browser.send("PATCH", "/me", {}).json()["reason_code"] == "csrf_required"
    assert refusal(browser.send("POST", "/automations", {})) == (403, "forbidden", None)
    secret, other = browser.http.cookies[SESSION], log_in(me)[0].http.cookies[CSRF]
    planted = {"Cookie": f"{SESSION}={secret}; {CSRF}={other}", CSRF_HEADER: other}
    assert status(Client(me.url, None), "PATCH", **planted) == 403
    assert status(browser, "PATCH", **{CSRF_HEADER: b"\xff"}) == 403
    assert status(browser, "PATCH", **{CSRF_HEADER: browser.http.cookies[CSRF]}) == 200


def test_the_session_header_works_until_logout(me, browser):
    program = Client(me.url, None)
    program.http.headers["X-AbstractGateway-Session"] = browser.http.cookies[SESSION]
    assert (status(program), status(program, "PATCH")) == (200, 403)
    browser.http.headers[CSRF_HEADER] = browser.http.cookies[CSRF]
    assert me.post("/session/logout") == {"ok": True, "deleted": False}
    assert browser.post("/session/logout") == {"ok": True, "deleted": True}
    assert (status(program), list(browser.http.cookies)) == (401, [])


def test_a_cookie_counts_only_from_the_servers_own_origin(server, me, browser):
    neighbour = f"http://127.0.0.1:{server.port + 1}"
    assert status(browser, Origin=server.url) == status(browser, Sec_Fetch_Site="same-origin") == 200
    for origin in (neighbour, "null", "http://["):
        assert status(browser, Origin=origin) == status(me, Origin=origin) == 403
    assert status(Client(me.url, None), "POST", "/session/login", Origin=neighbour) == 403
    for destination, expected in {"image": 401, "iframe": 401, "document": 200}.items():
        assert status(browser, Sec_Fetch_Site="same-site", Sec_Fetch_Dest=destination, Referer=neighbour) == expected


def test_sessions_end_for_good_with_the_token_or_the_user(server, me, browser):
    for enabled in (False, True):
        server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": enabled})
    assert status(browser) == 401
    again = log_in(me)[0]
    for token in (new_id(), me.token):
        server.admin.ok("PATCH", f"/admin/users/{me.id}", {"token": token})
    assert (status(again), status(me)) == (401, 200)


def test_an_unknown_host_name_is_refused_except_by_health(server, me):
    for host in ("localhost:1", "LOCALHOST.", "desk.localhost", "[::1]:80", "192.0.2.7"):
        assert status(me, Host=host) == 200
    for host in ("rebound.example", "localhost.example", "127.0.0.1.example", "["):
        assert "NIGHTDESK_ALLOWED_HOSTS" in me.http.get("/me", headers={"Host": host}).text
    assert status(me, path=f"{server.url}/docs", Host="rebound.example") == 403
    assert status(me, path=f"{server.url}/api/health", Host="rebound.example") == 200


def test_a_server_behind_a_proxy(new_server, server, browser):
    app = "https://app.example"
    lists = {"public_url": "https://desk.example", "allowed_hosts": "Other.lan:80", "allowed_origins": f"{app}:443/"}
    own = new_server("--no-worker", temporal_address=server.temporal_address, **lists).start()
    admin = own.admin
    assert all("Secure" in cookie for cookie in log_in(admin)[1].headers.get_list("set-cookie"))
    assert status(admin, Host="other.lan") == status(admin, Host="desk.example", Origin="https://desk.example") == 200
    assert status(admin, Host="desk.example", Origin="http://desk.example") == 403
    assert status(browser, path=f"{own.url}/api/gateway/me") == 401  # the other server's cookie

    asks = {"Access-Control-Request-Method": "PATCH", "Access-Control-Request-Headers": CSRF_HEADER}
    for method in ("OPTIONS", "GET"):
        listed, other = (admin.http.request(method, "/me", headers=asks | {"Origin": o}) for o in (app, f"{app}:444"))
        assert (listed.status_code, listed.headers["access-control-allow-origin"]) == (200, app)
        assert (other.status_code, other.headers.get("access-control-allow-origin")) == (403, None)

    stale = Client(own.url, "a-token-that-was-replaced")
    assert {status(stale) for _ in range(30)} == {401}
    login = f"{own.url}/api/gateway/session/login"
    with httpx2.Client(verify=False) as http:
        failures = [http.post(login, json={"user_id": "admin", "token": "wrong"}) for _ in range(41)]
    assert failures[0].status_code == 401
    assert next(int(one.headers["retry-after"]) for one in failures if one.status_code == 429) > 0
    assert log_in(admin)[1].status_code == status(admin) == 200


@pytest.mark.parametrize("lists", [{"allowed_origins": "*"}, {"allowed_origins": "a.example"}, {"allowed_hosts": "*"}])
def test_a_bad_list_stops_the_start(lists):
    with pytest.raises(StartupError, match=next(iter(lists)).upper()):
        trusted_by(Settings(**lists))


def test_the_throttle_forgets_with_time_and_past_its_size():
    counter = throttle.Throttle()
    assert [counter.failed("a", attempt, 0) for attempt in range(21)] == [0] * 20 + [60]
    assert [counter.failed("b", 0, 1), counter.failed("a", 21, 59.5), counter.failed("a", 22, 60)] == [0, 1, 0]
    assert max(counter.failed("a", attempt, 60) for attempt in range(21)) == 60
    for address in range(throttle.MOST_ADDRESSES):
        counter.failed(str(address), 0, 60)
    assert counter.failed("a", 0, 60) == 0


def test_a_link_is_not_a_session(server, me):
    address, secret = me.post("/session/link")["url"].split("#")
    assert address == f"http://localhost:{server.port}/signin"
    assert status(Client(me.url, None), X_AbstractGateway_Session=secret) == 401


def test_a_link_opens_one_session_while_it_lasts(desk):
    expired = sessions.make_link(desk, "admin", timedelta(0))
    with pytest.raises(Refusal, match="expired"):
        sessions.redeem_link(desk, expired)
    link = sessions.make_link(desk, "admin", timedelta(minutes=10))
    opened = sessions.redeem_link(desk, link)
    assert sessions.user_of(desk, opened.secret).id == "admin"
    for useless in (link, opened.secret):
        with pytest.raises(Refusal, match="has been used"):
            sessions.redeem_link(desk, useless)
    with desk.db.read() as session:
        assert session.exec(select(SignIn.kind)).all() == ["session"]
