"""A Temporal workflow of your own as an automation's target. It imports nothing from Nightdesk.

Copy tidy.json into the flows folder, restart Nightdesk, and run: python tidy.py localhost:7233
"""

import asyncio
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

A_MINUTE = timedelta(minutes=1)


@activity.defn
async def find_leftovers(folder: str) -> list[str]:
    if not Path(folder).is_dir():
        raise ApplicationError(f"{folder} is not a folder.", non_retryable=True)
    return sorted(map(str, Path(folder).glob("*.tmp")))


@activity.defn
async def delete(files: list[str]) -> None:
    for file in files:
        Path(file).unlink(missing_ok=True)


@workflow.defn(failure_exception_types=[KeyError])
class Tidy:
    @workflow.run
    async def run(self, call: dict[str, Any]) -> dict[str, Any]:
        files = await workflow.execute_activity(
            find_leftovers, call["inputs"]["folder"], start_to_close_timeout=A_MINUTE
        )
        if not files:
            return {"response": f"Nothing to tidy. Earlier turns: {len(call['history']) // 2}."}
        question = {"run_id": call["run_id"], "prompt": f"Delete {', '.join(files)}?", "choices": ["yes", "no"]}
        ask = call["ask"]
        answer = await workflow.execute_child_workflow(ask["workflow_type"], question, task_queue=ask["task_queue"])
        if answer["response"] != "yes":
            return {"response": "Left as it was."}
        await workflow.execute_activity(delete, files, start_to_close_timeout=A_MINUTE)
        return {"response": f"Deleted {len(files)}.", "notify": True}


async def main(address: str) -> None:
    client = await Client.connect(address)
    await Worker(client, task_queue="tidy", workflows=[Tidy], activities=[find_leftovers, delete]).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
