"""An embedded Temporal on a system that allows no network namespace."""

import sys
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from cli.embedded_temporal import running_endpoints
from tests.support import flows, temporal
from tests.support.client import eventually
from tests.support.server import PROGRAM, Server

# The limit applies only inside the user namespace that this command creates.
FORBID_NAMESPACES = (
    *("unshare", "--map-root-user", "sh", "-c"),
    *('echo 0 > /proc/sys/user/max_net_namespaces && exec "$@"', "sh"),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory, model_settings):
    with Server(tmp_path_factory.mktemp("unisolated"), **model_settings) as unisolated:
        yield unisolated.start(program=(*FORBID_NAMESPACES, *PROGRAM) if sys.platform == "linux" else PROGRAM)


def open_workflow_page(tabs, server, workflow_id):
    page = tabs.signed_in(server.admin)
    ui_url = running_endpoints(server.data_dir).ui_url
    page.goto(f"{ui_url}/namespaces/default/workflows/{quote(workflow_id, safe='')}")
    return page


def cancel_in_temporal(server, workflow_id, run_id):
    temporal.on_workflow(server, workflow_id, lambda handle: handle.cancel())
    eventually(lambda: f"Ignored a Temporal cancel of run {run_id}" in server.process.output())


def test_the_log_and_doctor_say_that_temporal_is_not_isolated(server):
    [check] = [one for one in server.admin.post("/admin/doctor")["checks"] if one["name"] == "Isolation"]
    assert (check["status"], "other users of this machine" in check["message"]) == ("warning", True)
    assert "The embedded Temporal has no network namespace" in server.process.output()


def test_a_bare_signal_is_ignored(server, me):
    automation = me.create()
    automation.command("pause")
    for name in ("automation.run_now", "automation.resume"):
        temporal.on_workflow(server, f"automation/{automation.id}", lambda handle, name=name: handle.signal(name))
    automation.revise(title="Applied after the signals")
    assert [result["actor"] for result in automation.events("command_result")] == [me.id, me.id]
    assert (automation.summary()["status"], automation.rows()) == ("paused", [])


def test_a_bare_cancel_does_not_interrupt_a_step(server, me, held):
    automation = me.create(held.target)
    run_id = automation.run("running")["run_id"]
    eventually(held.calls)
    cancel_in_temporal(server, f"automation/{automation.id}/occurrence/1", run_id)
    held.release()
    assert (automation.reaches(1)["status"], held.calls()) == ("completed", 1)


def test_a_waiting_run_can_be_answered_after_a_bare_cancel(server, me):
    automation = me.create(me.publish(flows.ASKS))
    [wait] = automation.run("waiting")["waits"]
    cancel_in_temporal(server, f"automation/{automation.id}/occurrence/1", wait["run_id"])
    assert me.answer(wait, response="yes").status_code == 200
    assert automation.reaches(1)["answer"] == "yes"


def test_the_owner_can_stop_a_run_after_a_bare_cancel(server, me):
    automation = me.create(me.publish(flows.ASKS))
    workflow_id = f"automation/{automation.id}/occurrence/1"
    cancel_in_temporal(server, workflow_id, automation.run("waiting")["run_id"])
    eventually(lambda: "WORKFLOW_EXECUTION_CANCEL_REQUESTED" not in temporal.event_types(server, workflow_id))
    automation.command("stop_current")
    eventually(lambda: temporal.status(server, workflow_id) == "CANCELED")


def test_an_admins_signal_from_the_web_ui_is_applied_once(server, me, tabs):
    automation = me.create()
    automation.controller()
    page = open_workflow_page(tabs, server, f"automation/{automation.id}")
    page.get_by_role("button", name="More Actions").click()
    page.get_by_role("menuitem", name="Send a Signal").click()
    page.get_by_role("button", name="Select a signal").click()
    page.get_by_role("dialog").get_by_text("automation.pause").click()
    page.get_by_role("dialog").get_by_role("button", name="Submit").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    automation.becomes("paused")
    assert [(one["type"], one["actor"]) for one in automation.events("command_result")] == [
        ("automation.pause", "temporal")
    ]


def test_an_admins_cancel_from_the_web_ui_is_applied(server, me, held, tabs):
    automation = me.create(held.target)
    automation.run("running")
    page = open_workflow_page(tabs, server, f"automation/{automation.id}/occurrence/1")
    page.get_by_role("button", name="Request Cancellation").click()
    page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
    assert automation.reaches(1)["status"] == "cancelled"
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_batch_operation_is_refused(server):
    url = f"{running_endpoints(server.data_dir).ui_url}/api/v1/namespaces/default/batch-operations/job"
    response = server.admin.http.post(url, json={"cancellationOperation": {}})
    assert (response.status_code, "one workflow at a time" in response.json()["message"]) == (409, True)
