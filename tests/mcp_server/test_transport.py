import json

import httpx2
import pytest

from api.origins import OPEN_HEADERS
from api.v1.rest import OPERATIONS
from tests.mcp_server.calls import ACCEPT, connected, in_thread, rpc, tool
from tests.support.broker import SITE, Agent, new_agent, verdict


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_lists_and_calls_tools_with_a_key(server, bot, mode):
    async def use():
        async with connected(server.url, mode, headers={"Authorization": f"Bearer {bot.key}"}) as client:
            return (await client.list_tools()).tools, await client.call_tool("passkey_list_connectors", {})

    bot.enrol()
    tools, result = in_thread(use()).result()
    hints = {one.name: (one.annotations.read_only_hint, one.annotations.destructive_hint) for one in tools}
    assert set(hints) == set(OPERATIONS)
    assert hints["passkey_audit"] == (True, False)
    assert hints["passkey_begin_signin"] == (False, False)
    assert hints["passkey_revoke_credential"] == (False, True)
    assert result.structured_content == json.loads(result.content[0].text) == bot.ok("GET /connectors")


def test_a_tool_gives_the_body_of_its_route(server, me, bot):
    made, narrow = bot.enrol(), new_agent(server, me, scopes=["signin"])
    request = bot.request(made)
    foreign = bot.request(made, "https://elsewhere.example")
    for agent, name, route, arguments, in_path, state in [
        (bot, "complete_signin", "POST /signin/complete", request, {}, "pending"),
        (bot, "complete_signin", "POST /signin/complete", foreign, {}, "denied"),
        (bot, "access", "GET /access", {}, {}, "ok"),
        (bot, "audit", "GET /audit", {"limit": 1}, {}, "ok"),
        (bot, "connector_status", f"GET /connectors/{SITE}", {}, {"domain": SITE}, "ok"),
        (bot, "get_credential", "GET /credentials/AAAA", {}, {"credentialId": "AAAA"}, "error"),
        (bot, "begin_signin", "POST /signin/begin", {}, {}, "error"),
        (bot, "begin_enrol", "POST /enrol/begin", {"domain": SITE, "subjectID": "x"}, {}, "error"),
        (narrow, "begin_enrol", "POST /enrol/begin", {"domain": []}, {}, "needs_authorization"),
    ]:
        result = tool(agent, name, **arguments | in_path)
        assert result["structuredContent"] == agent.send(route, **arguments).json()
        assert result["structuredContent"]["state"] == state
        assert result["isError"] == (state not in ("ok", "pending"))


def test_an_unknown_tool_is_answered_in_the_envelope(bot):
    result = tool(bot, "export")
    assert (result["isError"], result["structuredContent"]["code"]) == (True, "not_found")


def test_without_a_brokers_bearer_the_answer_points_to_oauth(server):
    metadata = f'resource_metadata="{server.url}/.well-known/oauth-protected-resource/mcp"'
    assert httpx2.post(f"{server.url}/mcp").headers["www-authenticate"] == f"Bearer {metadata}"
    for wrong in ("apk_key_unknown", server.settings["admin_token"]):
        response = rpc(Agent(server, wrong), "tools/list")
        assert verdict(response) == (401, "error", "unauthorized")
        assert response.headers["www-authenticate"] == f'Bearer error="invalid_token", {metadata}'


@pytest.mark.parametrize("origin", ["https://inspector.example", "http://localhost:1", "null"])
def test_a_foreign_origin_gets_403_whatever_the_bearer(server, bot, origin):
    for agent in (bot, Agent(server, "apk_key_unknown")):
        assert verdict(rpc(agent, "ping", {"Origin": origin})) == (403, "denied", "forbidden")


def test_the_servers_own_origin_may_call_and_nothing_is_cached(server, bot):
    page = {"Origin": server.url}
    answers = [httpx2.options(f"{server.url}/mcp", headers=page), rpc(bot, "ping", page), bot.http.get("/mcp")]
    assert [one.status_code for one in answers] == [204, 200, 405]
    for one in answers:
        assert {name: one.headers[name] for name in OPEN_HEADERS} == OPEN_HEADERS


@pytest.mark.parametrize(("body", "status"), [(b"{", 400), (b'{"a": NaN}', 400), (b"[]", 400), (None, 413)])
def test_a_body_that_is_no_message_is_refused(bot, body, status):
    headers = ACCEPT | {"Content-Type": "application/json"}
    assert bot.http.post("/mcp", content=body or b" " * (11 << 20), headers=headers).status_code == status
