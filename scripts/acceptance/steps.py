"""The steps of the check, in order. Each returns what it saw, or raises."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from scripts.acceptance.stage import BUNDLE, Json, Stage, until

ENDED = ("completed", "failed", "cancelled")


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what} is {found!r}, not {wanted!r}")


def _schedule(every: str) -> Json:
    return {"source_id": "schedule", "source_version": 1, "config": {"every": every}}


class Steps:
    ORDER = (
        *("creation", "scheduled_ticks", "quiet_and_notable", "pause", "run_now_while_paused", "resume_without_firing"),
        *("revise", "independent_and_growing", "restart_mid_occurrence", "discussion", "attention_items"),
        *("unattended_tool", "tool_approval", "replay"),
    )

    def __init__(self, stage: Stage, interval: str, seconds: float) -> None:
        self._stage, self._call, self._interval = stage, stage.call, interval
        self._patience = 4 * seconds + 60

    def _create(self, flow_id: str, inputs: Json, bundle: str = BUNDLE, **fields: Any) -> str:
        request = {
            "request_id": str(uuid4()),
            "title": flow_id,
            "target": {"bundle_ref": bundle, "flow_id": flow_id, "input_data": {"prompt": "Check.", **inputs}},
            "trigger": {"source_id": "manual", "source_version": 1},
        }
        return f"/automations/{self._call('/automations', request | fields)['automation_id']}"

    def _summary(self, automation: str) -> Any:
        return self._call(automation)["summary"]

    def _command(self, automation: str, name: str) -> None:
        self._call(f"{automation}/commands", {"command_id": str(uuid4()), "type": f"automation.{name}"})

    def _switch(self, automation: str, name: str, status: str) -> None:
        self._command(automation, name)
        until(status, lambda: self._summary(automation)["status"] == status, 60)

    def _row(self, automation: str, index: int, statuses: tuple[str, ...] = ENDED) -> Any:
        def look() -> Any:
            rows = self._call(f"{automation}/occurrences?limit=1&cursor=occ1:{index + 1}")["items"]
            return next((row for row in rows if row["index"] == index and row["status"] in statuses), None)

        return until(f"occurrence {index}", look, self._patience)

    def _ended(self, run_id: str) -> Any:
        return until("a run", lambda: (run := self._call(f"/runs/{run_id}"))["status"] in ENDED and run, 60)

    def _answer(self, wait: Json, answer: Json) -> int:
        command = {"command_id": str(uuid4()), "run_id": wait["run_id"], "type": "resume"}
        payload = {"wait_key": wait["wait_key"], "payload": answer}
        return self._stage.http.post("/commands", json=command | {"payload": payload}).status_code

    def creation(self) -> str:
        trigger = _schedule(self._interval)
        self._quiet = self._create("recall", {}, trigger=trigger)
        self._loud = self._create("recall", {"loud": True}, trigger=trigger, context={"mode": "growing"})
        expect(len(self._call("/automations")["items"]), 2, "the number of automations")
        return f"two monitors, every {self._interval}"

    def scheduled_ticks(self) -> str:
        rows = [self._row(monitor, 2) for monitor in (self._quiet, self._loud)]
        expect([row["status"] for row in rows], ["completed"] * 2, "the second occurrences' status")
        return str(rows[0]["trigger"]["summary"])

    def quiet_and_notable(self) -> str:
        expect(
            [self._summary(one)["attention"]["unread"] for one in (self._quiet, self._loud)], [False, True], "unread"
        )
        return "only the monitor that asks is unread"

    def pause(self) -> str:
        self._switch(self._quiet, "pause", "paused")
        self._count = self._summary(self._quiet)["occurrence_count"]
        self._row(self._loud, self._summary(self._loud)["occurrence_count"] + 2)
        expect(self._summary(self._quiet)["occurrence_count"], self._count, "the paused monitor's count")
        return "nothing fired while the other monitor fired twice"

    def run_now_while_paused(self) -> str:
        self._command(self._quiet, "run_now")
        expect(self._row(self._quiet, self._count + 1)["trigger"]["source_id"], "manual", "the trigger")
        expect(self._summary(self._quiet)["status"], "paused", "the status")
        return "one manual occurrence, still paused"

    def resume_without_firing(self) -> str:
        resumed = datetime.now(UTC)
        self._switch(self._quiet, "resume", "active")
        fired = datetime.fromisoformat(self._row(self._quiet, self._count + 2)["fired_at"])
        expect(fired > resumed, True, "whether the next occurrence is for a later tick")
        return f"next fired at {fired.isoformat()}"

    def revise(self) -> str:
        was = self._summary(self._quiet)["trigger"]["binding_id"]
        change = {"command_id": str(uuid4()), "expected_revision": 1, "changes": {"trigger": _schedule("1d")}}
        self._call(self._quiet, change, "PATCH")
        now = until("revision 2", lambda: (found := self._summary(self._quiet))["revision"] == 2 and found, 60)
        expect((now["trigger"]["config"]["every"], now["trigger"]["binding_id"] == was), ("1d", False), "the trigger")
        stale = self._stage.http.patch(self._quiet, json=change | {"command_id": str(uuid4())})
        expect(stale.status_code, 409, "the answer to a stale revision")
        return "revision 2 with a new binding; a stale one refused"

    def independent_and_growing(self) -> str:
        counts = [self._row(monitor, 3)["answer"].split()[0] for monitor in (self._quiet, self._loud)]
        expect(counts, ["0", "4"], "the history of each third occurrence")
        return "0 and 4 earlier messages"

    def restart_mid_occurrence(self) -> str:
        self._command(asking := self._create("question", {}), "run_now")
        waiting = self._row(asking, 1, ("waiting",))
        self._stage.stop()
        self._stage.start()
        expect(self._answer(waiting["waits"][0], {"response": "go on"}), 200, "the answer's status")
        expect(self._row(asking, 1)["answer"], "go on", "the answer")
        runs = self._call(f"/runs?parent_run_id={asking.rpartition('/')[2]}")["items"]
        expect([run["run_id"] for run in runs], [waiting["run_id"]], "the automation's runs")
        return "the one run went on after the restart"

    def discussion(self) -> str:
        self._command(writer := self._create("write", {"file_path": "note", "content": "kept"}), "run_now")
        self._row(writer, 1)
        opened = self._call(f"{writer}/discuss", {"request_id": "1", "occurrence_index": 1, "prompt": "Why?"})
        expect(self._ended(opened["run_id"])["status"], "completed", "the first turn")
        expect(Path(opened["workspace_root"], "note").read_text(), "kept", "the discussion's own note")
        self._session, note = opened["session_id"], Path(opened["mounted_workspace"], "note")

        def turn(flow_id: str, **inputs: str) -> Any:
            start = {"bundle_id": BUNDLE, "flow_id": flow_id, "session_id": self._session, "input_data": inputs}
            return self._ended(self._call("/runs/start", start)["run_id"])

        expect(turn("recall", prompt="And?")["output"]["result"]["response"][:2], "4 ", "the second turn's history")
        expect(turn("write", file_path=str(note), content="lost")["status"], "failed", "a write into the mount")
        expect(note.read_text(), "kept", "the automation's note")
        return "the second turn saw the first; the automation's folder is read-only"

    def attention_items(self) -> str:
        def oldest() -> Any:
            return self._call(f"{self._loud}/attention?limit=1")["items"][0]["cursor"]

        expect(oldest(), "att1:1", "the oldest unseen item")
        self._call(f"{self._loud}/seen", {"attention_cursor": "att1:1"})
        expect(oldest(), "att1:2", "the oldest unseen item after /seen")
        return "seen moves past what was shown, and no further"

    def unattended_tool(self) -> str:
        self._command(shell := self._create("command", {"command": "echo ran"}, "command"), "run_now")
        expect(self._row(shell, 1)["answer"], "ran\n", "the command's output")
        return "execute_command ran with no wait"

    def tool_approval(self) -> str:
        shell = self._create("command", {"command": "echo ran"}, "command", policy={"tool_approval": "ask"})
        self._command(shell, "run_now")
        [wait] = self._row(shell, 1, ("waiting",))["waits"]
        expect([self._answer(wait, {"response": "ok"}), self._answer(wait, {"approved": True})], [422, 200], "answers")
        expect(self._row(shell, 1)["answer"], "ran\n", "the command's output")
        return "the wrong shape was refused, and the right one ran the call"

    def replay(self) -> str:
        def lengths() -> list[int]:
            return [run["ledger_len"] for run in self._call(f"/runs?session_id={self._session}")["items"]]

        before = lengths()
        turns = self._call(f"/sessions/{self._session}/history/bloc")["turns"]
        for turn in turns:
            self._call(f"/runs/{turn['run_id']}/history_bundle?detail=replay")
        expect((len(turns), lengths(), self._stage.model_calls), (3, before, []), "turns, ledgers and model calls")
        return "3 turns read with no new record and no model call"
