"""Who can reach the embedded Temporal server when it has a network namespace."""

import os
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import quote

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from api.signin import SESSION_COOKIE
from cli.embedded_temporal import running_endpoints
from cli.namespace_relay import get_socket_owner, open_diagnostics
from nightdesk.automations.plan import BareCommand, TurnInput
from nightdesk.automations.turn import take_turn
from nightdesk.errors import Refusal
from nightdesk.runs import outside
from nightdesk.runs.plan import OutsideResult
from nightdesk.settings import Settings
from nightdesk.temporal_access import trusts_bare_requests
from tests.support import flows
from tests.support.broker import desk_of
from tests.support.browser import press
from tests.support.client import new_id

WORKFLOWS = "/api/v1/namespaces/default/workflows"
OTHER_UID = 65534
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="Network namespaces need Linux.")


@pytest.fixture
def web_ui(server):
    with httpx2.Client(base_url=f"http://127.0.0.1:{running_endpoints(server.data_dir).ui_port}", timeout=30) as client:
        yield client


def create_session_headers(server, user):
    cookies = httpx2.post(f"{server.url}/signin", json={"token": user.token}).cookies
    return {"Cookie": f"{SESSION_COOKIE}={cookies[SESSION_COOKIE]}"}


def count_response_bytes(host, port, uid):
    """Up to 1, for a request by a process of `uid`."""
    script = r'exec 3<>"/dev/tcp/$0/$1" && printf "GET / HTTP/1.1\r\n\r\n" >&3 && head -c 1 <&3'
    return len(subprocess.run(["bash", "-c", script, host, str(port)], user=uid, cwd="/", capture_output=True).stdout)


@needs_linux
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can start a process as another user.")
def test_only_the_servers_user_gets_a_response_from_temporal(server):
    endpoints = running_endpoints(server.data_dir)
    upstream = httpx2.URL(endpoints.ui_upstream_url)
    for address in (("127.0.0.1", endpoints.port), (upstream.host, upstream.port)):
        assert [count_response_bytes(*address, uid) for uid in (OTHER_UID, os.geteuid())] == [0, 1]
    assert f"uid {OTHER_UID} to port {endpoints.port}" in (server.data_dir / "temporal/temporal.log").read_text()


@needs_linux
def test_temporal_has_no_socket_on_the_hosts_network(server):
    endpoints = running_endpoints(server.data_dir)
    assert endpoints.isolation_error is None
    assert [one for one in psutil.net_connections() if one.pid == endpoints.pid] == []


@needs_linux
def test_a_socket_that_was_closed_has_no_owner():
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(open_diagnostics()) as diagnostics:
        with socket.create_connection(listener.getsockname()) as client:
            addresses = client.getsockname(), client.getpeername()
            assert get_socket_owner(*addresses, diagnostics) == os.geteuid()
        assert get_socket_owner(*addresses, diagnostics) is None
        assert get_socket_owner(listener.getsockname(), addresses[0], diagnostics) is None


def test_bare_requests_are_not_trusted_while_the_embedded_server_is_stopped(tmp_path):
    assert not trusts_bare_requests(Settings(data_dir=tmp_path))
    assert trusts_bare_requests(Settings(data_dir=tmp_path, temporal_address="127.0.0.1:7233"))


def test_the_web_ui_needs_an_admins_session_for_each_request(server, me, web_ui):
    admin = server.new_user(roles=["admin"])
    session = create_session_headers(server, admin)
    assert web_ui.get(WORKFLOWS, headers=session).status_code == 200
    assert web_ui.get(WORKFLOWS).status_code == 401
    assert web_ui.get(WORKFLOWS, headers=create_session_headers(server, me)).status_code == 403
    assert web_ui.get(WORKFLOWS, headers=session | {"Origin": "http://127.0.0.1:3000"}).status_code == 401
    server.admin.ok("PATCH", f"/admin/users/{admin.id}", {"enabled": False})
    assert web_ui.get(WORKFLOWS, headers=session).status_code == 401


def test_the_web_ui_refuses_an_unknown_host_name(server, web_ui):
    refused = web_ui.get(WORKFLOWS, headers=create_session_headers(server, server.admin) | {"Host": "other.test"})
    assert (refused.status_code, "NIGHTDESK_TEMPORAL_UI_URL" in refused.text) == (403, True)


def test_an_admin_signs_in_to_the_web_ui_and_returns_to_the_requested_page(server, me, tabs):
    automation = me.create()
    page = tabs.open(server.url)
    page.goto(automation.controller()["ui_url"])
    for token, message in (("wrong", "This token is not valid."), (me.token, f"{me.id} is not one")):
        page.get_by_label("Admin token").fill(token)
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text(message)
    page.get_by_label("Admin token").fill(server.admin.token)
    press(page, "Sign in")
    expect(page.get_by_text("AutomationController").first).to_be_visible()


def test_a_long_poll_of_the_web_ui_ends_when_the_server_stops(new_server):
    server = new_server("--no-worker").start()
    workflow_id = quote(f"automation/{server.admin.create().id}", safe="")
    endpoints = running_endpoints(server.data_dir)
    with closing(HTTPConnection("127.0.0.1", endpoints.ui_port)) as connection:
        query = "waitNewEvent=true&historyEventFilterType=HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"
        path = f"{WORKFLOWS}/{workflow_id}/history?{query}"
        connection.request("GET", path, headers=create_session_headers(server, server.admin))
        assert server.admin.http.get(endpoints.ui_url).status_code == 200
        assert server.process.stop() == 0
        assert connection.getresponse().status == 503
    assert "ERROR" not in server.process.output()


def test_an_activity_reaches_no_other_run_than_one_of_an_operators_workflow(server, me):
    asking = me.create(me.publish(flows.ASKS))
    [wait] = asking.run("waiting")["waits"]
    with desk_of(server) as desk:
        assert outside.claim(desk, wait["run_id"], "forged") is None
        outside.settle(desk, OutsideResult(wait["run_id"], '{"response": "forged"}'))
        assert me.answer(wait, response="private").status_code == 200
        assert asking.reaches(1)["answer"] == "private"
        with pytest.raises(Refusal, match="not that of a question"):
            outside.answer_to(desk, wait["run_id"])


def test_a_turn_takes_no_bare_command_that_is_not_a_signal(server, me):
    automation = me.create()
    bare = [BareCommand(new_id(), f"automation.{name}") for name in ("archive", "pause")]
    with desk_of(server) as desk:
        take_turn(desk, TurnInput(automation.id, "forged", bare))
    assert automation.summary()["status"] == "paused"
