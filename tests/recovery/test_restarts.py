import shutil
import signal
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from cli.embedded_temporal import running_endpoints
from nightdesk.runs.tables import Run
from tests.support import flows, temporal
from tests.support.broker import desk_of
from tests.support.client import at, built_in, eventually, in_seconds, refusal, retries, schedule
from tests.support.server import PROGRAM


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_during_a_model_call_continues_the_occurrence(new_server, held, how):
    server = new_server().start(program=PROGRAM)
    automation = server.admin.create(held.target, schedule(every="1h"))
    distant = server.admin.create(trigger=schedule(start_at="2130-01-01T13:30:45-08:00"))
    asking = server.admin.create(server.admin.publish(flows.ASKS))
    [wait] = asking.run("waiting")["waits"]
    first = eventually(lambda: held.calls() and automation.rows())[0]
    assert server.process.stop(how) == (0 if how == signal.SIGTERM else -how)
    eventually(lambda: running_endpoints(server.data_dir) is None)
    held.release()
    server.start()
    row = automation.reaches(1)
    assert (row["run_id"], row["attempts"], row["answer"]) == (first["run_id"], 1, "released")
    assert len(automation.rows()) == len(automation.events("dispatched")) == 1
    assert distant.summary()["next_fire_at"] == "2130-01-01T21:30:45+00:00"
    server.admin.answer(wait, response="still here")
    assert asking.reaches(1)["answer"] == "still here"


def test_a_commands_result_outlasts_the_database_and_one_cut_short_is_not_run_again(new_server):
    server = new_server("--no-worker").start()
    worker = server.start_worker()
    slow = server.admin.create(built_in("command", command="mkfifo gate; cat gate"), schedule(), policy=retries(1))
    eventually((slow.folder / "gate").exists)
    with closing(sqlite3.connect(server.data_dir / "nightdesk.db", timeout=30)) as database:
        database.execute("CREATE TRIGGER broken BEFORE UPDATE ON step BEGIN DELETE FROM nowhere; END")
        (slow.folder / "gate").write_text("kept")
        eventually(lambda: "is held until the database takes it" in worker.output())
        database.execute("DROP TRIGGER broken")
    assert slow.reaches(1)["answer"] == "kept"

    automation = server.admin.create(
        built_in("command", command="echo once >> log; sleep 600"), schedule(), policy=retries(1)
    )
    eventually((automation.folder / "log").exists)
    worker.stop(signal.SIGKILL)
    server.start_worker()
    assert "outcome is unknown" in automation.reaches(1)["failure"]["message"]
    assert (automation.folder / "log").read_text() == "once\n"


def test_with_no_worker_reads_answer_and_commands_queue(new_server):
    server = new_server("--no-worker").start()
    me = server.admin
    automation = me.create(trigger=schedule(every="1h", start_at=in_seconds(3600)))
    for name in ("pause", "resume", "pause", "run_now"):
        assert automation.try_command(name).json()["accepted"] is True
    assert refusal(automation.try_command("run_now")) == (409, "automation_busy", None)
    assert [item["status"] for item in me.get("/automations")["items"]] == ["active"]
    assert refusal(me.send("GET", f"{automation.path}/controller")) == (503, "unavailable", None)
    health = server.health()
    assert (health["status"], health["runner"]["runners"]) == ("degraded", [])
    assert "nightdesk worker" in health["problems"][0]

    worker = server.start_worker(program=PROGRAM)
    assert automation.reaches(1)["status"] == "completed"
    assert automation.summary()["status"] == "paused"
    assert [runner["status"] for runner in server.health()["runner"]["runners"]] == ["active"]
    assert worker.stop() == 0
    assert server.health()["status"] == "degraded"


def test_everything_carries_on_when_temporals_store_is_deleted(new_server, held):
    server = new_server().start()
    me = server.admin
    ticking, working, idle = me.create(trigger=schedule(every="1s")), me.create(held.target, schedule()), me.create()
    failing = me.create(me.publish(flows.FAILS), schedule(), policy=retries(2, "8s") | {"timeout": "1h"})
    outside = me.create(flows.UNSERVED, schedule(), policy=retries(1))
    ticking.reaches(2), eventually(held.calls), failing.reaches(1, "backoff")
    with desk_of(server) as desk:
        eventually(lambda: "START_CHILD" in str(temporal.event_types(server, f"automation/{outside.id}/occurrence/1")))
        with desk.db.write() as session:  # as if it had run for months
            session.get_one(Run, outside.rows()[0]["run_id"]).due_at += timedelta(days=1)
    server.process.stop()
    shutil.rmtree(server.data_dir / "temporal")
    held.release()
    server.start()

    ticking.reaches(len(ticking.rows()) + 2)
    rows = ticking.rows()
    assert [row["index"] for row in rows] == list(range(1, len(rows) + 1))
    assert [at(row["fired_at"]) for row in rows] == sorted({at(row["fired_at"]) for row in rows})
    assert (working.reaches(1)["answer"], working.rows()[0]["attempts"]) == ("released", 1)
    assert failing.reaches(1)["attempts"] == 2
    assert "lost" in outside.reaches(1)["failure"]["message"]
    assert idle.run()["status"] == "completed"


def test_everything_carries_on_when_temporals_store_is_rolled_back(new_server, held, tmp_path):
    """A power cut can do this, because Temporal's store is not synced at each commit."""
    server = new_server().start()
    me, store = server.admin, server.data_dir / "temporal"
    ticking, working = me.create(trigger=schedule(every="1s")), me.create(held.target, schedule())
    asking, paused = me.create(me.publish(flows.ASKS), schedule()), me.create(trigger=schedule(every="1s"))
    wait = asking.reaches(1, "waiting")["waits"][0]
    paused.command("pause"), eventually(held.calls)
    server.process.stop()
    shutil.copytree(store, tmp_path / "earlier")
    held.release()
    server.start()
    paused.command("resume"), working.reaches(1)
    later = me.create(trigger=schedule(every="1s"))
    later.reaches(2)
    server.process.stop()
    shutil.rmtree(store)
    shutil.copytree(tmp_path / "earlier", store)
    calls = held.calls()
    server.start()

    me.answer(wait, response="yes")
    for automation in (ticking, paused, later):
        automation.reaches(len(automation.rows()) + 2)
        rows = automation.rows()
        assert [row["index"] for row in rows] == list(range(1, len(rows) + 1))
        assert [at(row["fired_at"]) for row in rows] == sorted({at(row["fired_at"]) for row in rows})
    assert (asking.reaches(1)["answer"], len(working.rows()), held.calls()) == ("yes", 1, calls)


def test_terminated_workflows_are_started_again(server, me, held):
    automation = me.create(held.target, schedule(every="1s", count=2))
    eventually(held.calls)
    for workflow_id in (f"automation/{automation.id}", f"automation/{automation.id}/occurrence/1"):
        temporal.on_workflow(server, workflow_id, lambda handle: handle.terminate())
    held.release()
    automation.becomes("completed")
    assert [(row["status"], row["attempts"]) for row in automation.rows()] == [("completed", 1)] * 2
