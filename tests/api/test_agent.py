import threading

import pytest

from tests.support import temporal
from tests.support.client import agent, eventually, retries, schedule
from tests.support.scripted_model import call, calls, fail, hold, say, tool_results
from tests.support.small_model import small_model


def test_the_contracts_example_runs_and_shows_in_temporal(server, me, model):
    prompt = "Report the memory use of this computer."
    model.script(
        prompt, call("execute_command", command="grep MemTotal /proc/meminfo"), lambda body: say(tool_results(body)[0])
    )
    automation = me.create(agent(prompt), schedule(every="2m"), title="Memory every 2 minutes")
    row = automation.reaches(1)
    assert row["answer"].startswith("MemTotal:")
    assert (row["notify"], row["trigger"]["summary"]) == (None, "schedule: every 2 minutes (UTC), tick 0")
    controller = f"automation/{automation.id}"
    eventually(lambda: "TIMER_STARTED" in temporal.event_types(server, controller))
    automation.command("pause")
    assert {"CHILD_WORKFLOW_EXECUTION_COMPLETED", "WORKFLOW_EXECUTION_SIGNALED"} <= set(
        temporal.event_types(server, controller)
    )


def test_files_last_between_occurrences_and_the_agent_can_notify(me, model, script):
    prompt = script(
        call("write_file", file_path="notes/a.txt", content="first visit"),
        say("Noted."),
        calls(("search_files", {"pattern": "visit"}), ("notify_user", {"title": "Back", "message": "Seen before."})),
        say("Done."),
    )
    automation = me.create(agent(prompt))
    assert automation.run()["notify"] is None
    assert automation.run()["notify"] == {"title": "Back", "body": "Seen before."}
    assert "first visit" in tool_results(model.requests_for(prompt)[-1])[0]


def test_allowed_tools_narrows_what_is_offered_and_what_runs(me, model, script):
    prompt = script(calls(("write_file", {"file_path": "a", "content": "x"}), ("read_file", "{oops")), say("Done."))
    automation = me.create(agent(prompt, _runtime={"allowed_tools": ["read_file"]}))
    assert automation.run()["status"] == "completed"
    first, second = model.requests_for(prompt)
    assert [tool["function"]["name"] for tool in first["tools"]] == ["read_file"]
    assert "not among" in tool_results(second)[0]
    assert "JSON object" in tool_results(second)[1]
    assert not (automation.folder / "a").exists()


def test_a_refused_key_is_not_retried_and_names_the_setting(me, model, script):
    prompt = script(fail(401))
    row = me.create(agent(prompt), policy=retries(3)).run()
    assert (row["status"], row["attempts"], len(model.requests_for(prompt))) == ("failed", 1, 1)
    assert "NIGHTDESK_MODEL_API_KEY" in row["failure"]["message"]


def test_steps_are_capped_in_number_and_time(new_server, server, script, held):
    outside = server.shared_temporal()
    me = new_server(max_steps=4, step_timeout=8, **outside).start().admin
    row = me.create(agent(script(call("list_files")))).run()
    assert row["attempts"] == 1
    assert "NIGHTDESK_MAX_STEPS" in row["failure"]["message"]
    assert "NIGHTDESK_STEP_TIMEOUT" in me.create(held.target, policy=retries(1)).run()["failure"]["message"]


def test_a_huge_result_becomes_an_artifact_and_a_huge_prompt_works(server, me, model, script):
    key = script(call("execute_command", command="echo x >> runs; yes wallaby | head -c 4000000"), say("Done."))
    automation = me.create(agent(key + " numbat" * 430_000))
    row = automation.run()
    assert (row["answer"], (automation.folder / "runs").read_text()) == ("Done.", "x\n")
    assert len(row["user_turn"]) > 3_000_000
    assert len(tool_results(model.requests_for(key)[1])[0]) < 50_000
    assert me.http.get(me.url + row["artifacts"][0]["url"]).text.count("wallaby") == 500_000
    recorded = b"".join(
        e.SerializeToString() for e in temporal.history(server, f"automation/{automation.id}/occurrence/1").events
    )
    assert len(recorded) < 20_000
    assert b"wallaby" not in recorded
    assert b"numbat" not in recorded


def test_a_huge_result_that_cannot_be_saved_is_still_answered_and_its_tool_is_not_run_again(server, me, model, script):
    blocked = threading.Event()
    key = script(hold(blocked, call("execute_command", command="echo x >> runs; yes | head -c 400000")), say("Done."))
    automation = me.create(agent(key))
    run_id = automation.run("running")["run_id"]
    (server.data_dir / "artifacts").mkdir(exist_ok=True)
    (server.data_dir / "artifacts" / run_id).write_text("A file where its folder should be.")
    blocked.set()
    row = automation.reaches(1)
    assert (row["answer"], row["artifacts"], (automation.folder / "runs").read_text()) == ("Done.", [], "x\n")
    assert "The whole result could not be saved" in tool_results(model.requests_for(key)[1])[0]


@pytest.mark.timeout(900)
def test_a_long_conversation_stays_out_of_temporal(server, me, model, script):
    prompt = script(*[call("read_file", file_path="page.txt")] * 100, say("Read."))
    history = [{"role": role, "content": "word " * 4000} for _ in range(20) for role in ("user", "assistant")]
    automation = me.create(agent(prompt, context={"messages": history}))
    automation.write("page.txt", "line\n" * 1000)
    automation.command("run_now")
    # The timeout applies to each five steps, so a stalled run fails the test and a slow machine does not.
    for request_count in range(5, 101, 5):
        eventually(lambda request_count=request_count: len(model.requests_for(prompt)) >= request_count)
    eventually(lambda: automation.summary()["current_occurrence"] is None)
    assert automation.rows()[0]["answer"] == "Read."
    assert len(tool_results(model.requests_for(prompt)[-1])) == 100
    events = temporal.history(server, f"automation/{automation.id}/occurrence/1").events
    assert max(event.ByteSize() for event in events) < 2000


@pytest.mark.model
@pytest.mark.timeout(1200)
def test_a_real_model_calls_a_tool(new_server):
    with small_model() as url:
        me = new_server(model="openai-compatible:smol", model_base_url=url).start().admin
        automation = me.create(agent("Show me the file report.txt", _runtime={"allowed_tools": ["read_file"]}))
        automation.write("report.txt", "water the ferns")
        automation.command("run_now")
        eventually(lambda: automation.rows()[0].get("finished_at"), timeout=300)
    [row] = automation.rows()
    records = me.get(f"/runs/{row['run_id']}/ledger")["items"]
    results = [result for record in records for result in (record["result"] or {}).get("results", [])]
    assert (results[0]["name"], results[0]["output"]) == ("read_file", "water the ferns")
    assert "ferns" in row["answer"]
