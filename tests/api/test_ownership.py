"""Every route, tried as nobody, as another user and as the owner."""

import re

import pytest

from tests.support import flows
from tests.support.client import Client, built_in, new_id, refusal, webhook

OPEN_TO_ALL = {"/api/health", "/api/health/live", "/api/health/ready", "/api/gateway/session/login"}


def bodies(automation_id):
    return {
        "PATCH /automations/{automation_id}": {"command_id": new_id(), "changes": {"title": "New"}},
        "POST /automations/{automation_id}/commands": {"command_id": new_id(), "type": "automation.pause"},
        "POST /automations/{automation_id}/seen": {"attention_cursor": "att1:0"},
        "POST /commands": {"command_id": new_id(), "run_id": automation_id, "type": "automation.resume"},
        "POST /automations/{automation_id}/discuss": {"request_id": "r", "occurrence_index": 1, "prompt": "Why?"},
        "PUT /visualflows/{flow_id}": flows.ECHO,
        "PATCH /channels/{channel_id}": {"name": "New"},
    }


@pytest.fixture
def routes(me):
    paths = me.http.get(f"{me.url}/openapi.json").json()["paths"]
    return [
        (method.upper(), path.removeprefix("/api/gateway"))
        for path, methods in paths.items()
        for method in methods
        if path not in OPEN_TO_ALL
    ]


@pytest.mark.parametrize("token", [None, "agw_not-a-real-token"])
def test_nobody_gets_in(server, routes, token):
    nobody = Client(server.url, token)
    for method, path in routes:
        response = nobody.http.request(method, re.sub(r"{\w+}", "x", path), content="{")
        assert response.status_code == 401, (method, path)
    assert refusal(nobody.send("GET", "/trigger-sources")) == (401, "unauthorized", None)


def test_what_is_mine_does_not_exist_for_anyone_else(server, me, routes, receiver):
    automation = me.create(built_in("command", command="seq 400000"), webhook(signature="github"))
    row = automation.run()
    mine = {
        "automation_id": automation.id,
        "run_id": row["run_id"],
        "artifact_id": row["artifacts"][0]["artifact_id"],
        "flow_id": me.post("/visualflows", flows.ECHO)["id"],
        "channel_id": receiver.subscribe(me).rpartition("/")[2],
    }
    mine["bundle_id"] = me.post(f"/visualflows/{mine['flow_id']}/publish", {"bundle_id": new_id()})["bundle_id"]
    automation.write("note")
    stranger = server.new_user()
    for method, path in sorted(routes, key=lambda route: route[0] == "DELETE"):
        body = bodies(automation.id).get(f"{method} {path}")
        query = {"path": "note"} if path.endswith("workspace/content") else {}
        if path.startswith("/me/"):
            continue  # it names nothing that could be another user's
        if method == "DELETE":
            statuses = [user.send(method, path.format(**mine)).status_code for user in (stranger, server.admin, me)]
            assert statuses == [404, 404, 200 if path.startswith("/channels") else 409]
        elif ("{" in path or body) and not path.startswith(("/admin", "/sessions")):
            filled = path.format(**mine)
            statuses = [user.send(method, filled, body, **query).status_code for user in (stranger, server.admin, me)]
            assert statuses == [404, 404, 200], (method, path)
    bloc = f"/sessions/{row['run_id']}/history/bloc"
    assert [len(user.get(bloc)["turns"]) for user in (stranger, me)] == [0, 1]
    assert [stranger.get(path)["items"] for path in ("/automations", "/runs")] == [[], []]
    assert stranger.get("/runs", parent_run_id=automation.id)["items"] == stranger.get("/visualflows") == []
    assert stranger.tell(row["run_id"], "cancel").status_code == 404


def test_a_users_bundle_is_private_and_an_admins_is_shared(server, me):
    stranger = server.new_user()
    assert refusal(stranger.send("POST", "/automations", stranger.request(me.publish(flows.ECHO))))[0] == 422
    assert stranger.create(server.admin.publish(flows.ECHO)).run()["status"] == "completed"
