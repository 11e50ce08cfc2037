"""Many long commands that are due at once. Each must complete exactly once, with no workflow terminated."""

import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from benchmarks import report
from benchmarks.gateway import BenchmarkError, has_completed, schedule, until
from benchmarks.rows import milliseconds
from benchmarks.servers import NIGHTDESK, running

COMMAND_COUNT = 300
SLEEP_SECONDS = 45
COMMAND = f"echo start >> log; sleep {SLEEP_SECONDS}; echo end >> log"


def measure_overload() -> str:
    with running(NIGHTDESK) as gateway:
        target = {"bundle_ref": "command", "flow_id": "command", "input_data": {"command": COMMAND}}
        probe_id = gateway.create()
        due_at = datetime.now(UTC) + timedelta(seconds=15)
        with closing(replace(gateway, target=target)) as client:
            automation_ids = client.create_many(COMMAND_COUNT, schedule(start_at=due_at.isoformat()))
        time.sleep(max(due_at.timestamp() + SLEEP_SECONDS / 2 - time.time(), 0))
        run_now_ms = milliseconds(gateway.run_now, probe_id, 1)

        def is_completed(automation_id: str) -> bool:
            return has_completed(gateway.request(f"/automations/{automation_id}")["summary"], 1)

        until(lambda: all(map(is_completed, automation_ids)), "the commands", 2, COMMAND_COUNT * SLEEP_SECONDS / 10)
        elapsed_seconds = time.time() - due_at.timestamp()
        logs = [path.read_text() for path in gateway.folder.glob("data/workspaces/*/log")]
        if logs != ["start\nend\n"] * COMMAND_COUNT:
            raise BenchmarkError(f"{logs.count('start\nend\n')} of {COMMAND_COUNT} commands ran exactly once.")
        terminated_count = (gateway.folder / "server.log").read_text().count("It is rebuilt from the database")
    rows = [
        ["All completed, each once, after", f"{elapsed_seconds:.0f} s"],
        ["Workflows terminated", str(terminated_count)],
        ["Run now of an echo flow meanwhile", f"{run_now_ms:.0f} ms"],
    ]
    return report.table([f"{COMMAND_COUNT} `sleep {SLEEP_SECONDS}` commands due at once", "Nightdesk"], rows)
