"""An effect whose outcome is unknown is not repeated, and a job that was not done is not reported as done."""

from tests.support.client import agent, built_in, eventually, retries, schedule
from tests.support.scripted_model import call, say

LONG_COMMAND = "echo start >> log; sleep 600"


def get_attention_items(automation):
    return automation.summary()["attention"]["items"]


def test_a_restart_repeats_no_command_and_tells_the_owner(new_server, server, script):
    own_server = new_server(**server.shared_temporal()).start()
    command = own_server.admin.create(built_in("command", command=LONG_COMMAND), schedule(), policy=retries(3))
    prompt = script(call("execute_command", command=LONG_COMMAND), say("All done."))
    careless_agent = own_server.admin.create(agent(prompt), schedule(), policy=retries(3))
    for automation in (command, careless_agent):
        eventually((automation.folder / "log").exists)
    own_server.process.stop()
    own_server.start()

    row = command.reaches(1)
    assert (row["status"], row["attempts"]) == ("failed", 1)
    [item] = get_attention_items(command)
    assert "outcome is unknown" in item["body"] and "No retry follows" in item["body"]

    assert careless_agent.reaches(1)["status"] == "completed"
    [item] = get_attention_items(careless_agent)
    assert "during a call of execute_command" in item["body"]
    for automation in (command, careless_agent):
        assert (automation.folder / "log").read_text() == "start\n"


def test_an_agent_can_report_that_it_could_not_do_its_task(me, script):
    automation = me.create(agent(script(call("report_failure", reason="The report page is gone."))), policy=retries(3))
    row = automation.run()
    assert (row["status"], row["attempts"]) == ("failed", 1)
    [item] = get_attention_items(automation)
    assert "could not do its task: The report page is gone." in item["body"]
