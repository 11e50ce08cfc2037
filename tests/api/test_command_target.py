import shutil
import signal

import pytest

from tests.support import flows
from tests.support.client import agent, built_in, eventually, retries
from tests.support.scripted_model import call, say, tool_results


def build_command(command):
    return built_in("command", command=command)


def start_command(user, command, **policy):
    automation = user.create(build_command(command), policy=policy)
    automation.command("run_now")
    return automation


def wait_until_queued(automation):
    run_id = automation.reaches(1, "running")["run_id"]
    eventually(lambda: any(item["effect"] for item in automation.client.get(f"/runs/{run_id}/ledger")["items"]))


def test_a_failed_commands_output_is_in_its_row_once(me):
    occurrence = start_command(me, "echo no space left; exit 3", **retries(1)).reaches(1)
    assert occurrence["failure"]["message"] == "The command exited with status 3.\nno space left"
    assert occurrence["answer"] == ""


def test_policy_timeout_replaces_the_step_timeout_and_a_killed_command_is_not_retried(new_server, server):
    me = new_server(step_timeout=0.5, **server.shared_temporal()).start().admin
    long_command = start_command(me, "sleep 3; echo finished", timeout="2h")
    default_timeout = start_command(me, "echo once | tee -a log; sleep 600", **retries(3))
    short_timeout = start_command(me, "echo once | tee -a log; sleep 600", timeout="5s", **retries(3))
    assert long_command.reaches(1)["answer"] == "finished\n"
    for automation in (default_timeout, short_timeout):
        occurrence = automation.reaches(1)
        assert (occurrence["status"], occurrence["attempts"]) == ("failed", 1)
        assert "policy.timeout" in occurrence["failure"]["message"]
        assert (automation.folder / "log").read_text() == "once\n"


def test_a_queued_command_spends_no_timeout_and_runs_once_after_a_restart(new_server, server):
    own_server = new_server(max_sandboxes=1, **server.shared_temporal()).start()
    running = start_command(own_server.admin, "touch started; sleep 600", **retries(1))
    eventually((running.folder / "started").exists)
    queued = start_command(own_server.admin, "echo once >> log", timeout="5s", **retries(1))
    wait_until_queued(queued)
    # An occurrence that is admitted later with the same timeout, and that does spend it, serves as the clock.
    clock = own_server.admin.create(own_server.admin.publish(flows.ASKS), policy={"wait_timeout": "5s"})
    assert clock.run()["status"] == "failed"
    assert not (queued.folder / "log").exists()
    own_server.process.stop(signal.SIGKILL)
    own_server.start()
    assert "outcome is unknown" in running.reaches(1)["failure"]["message"]
    assert queued.reaches(1)["status"] == "completed"
    assert (queued.folder / "log").read_text() == "once\n"


@pytest.mark.parametrize("is_admin", [True, False])
def test_only_an_admins_agent_gets_the_system_status(server, me, model, script, is_admin):
    prompt = script(call("get_system_status"), say("done"))
    user = server.admin if is_admin else me
    user.run_reaches(user.start(agent(prompt)))
    first_request, second_request = model.requests_for(prompt)
    descriptions = {tool["function"]["name"]: tool["function"]["description"] for tool in first_request["tools"]}
    assert "no network, which cannot see the host's processes" in descriptions["execute_command"]
    assert ("get_system_status" in descriptions) == is_admin
    [result] = tool_results(second_request)
    if is_admin:
        assert f"{shutil.disk_usage('/').total / 2**30:,.1f} GiB in total" in result
        assert "Top processes by memory:" in result
    else:
        assert result == "Error: get_system_status is available only to an admin's runs."
