"""Whether anything slows as one automation's history grows. To add a read, list it in READS."""

import json
from collections import defaultdict
from pathlib import Path

from benchmarks.gateway import Gateway
from benchmarks.rows import Sizes, milliseconds
from benchmarks.servers import NIGHTDESK, running

BASELINE = 100
# About 60 turns, so the history is already full at the baseline.
HISTORY_TOKENS = 3000
READS = {
    "Read the automation": "/automations/{automation}",
    "List automations": "/automations?limit=50",
    "A page of 50 occurrences": "/automations/{automation}/occurrences?limit=50",
    "Attention": "/automations/{automation}/attention",
    "A page of the controller's ledger": "/runs/{automation}/ledger?limit=50",
    "The latest run": "/runs/{run}",
    "Its ledger": "/runs/{run}/ledger",
    "Its history bundle": "/runs/{run}/history_bundle",
    "Its files": "/runs/{run}/workspace/files",
    "Its session's history bloc": "/sessions/{session}/history/bloc",
    "A page of 50 turns": "/runs?root_only=true",
    "The chat list": "/runs?root_only=true&session_kind=chat,discussion",
}

Samples = dict[str, list[float]]


def _grown(gateway: Gateway, mode: str, count: int) -> str:
    """An automation of the echo flow, made to read its history too, that has run `count` times."""
    flow = json.loads(Path(__file__).with_name("echo-flow.json").read_bytes())
    start, end = (node["id"] for node in flow["nodes"])
    flow["nodes"].append(
        {"id": "count", "type": "code", "data": {"codeBody": "return len((context or {}).get('messages', []))"}}
    )
    flow["edges"].append({"source": start, "sourceHandle": "context", "target": "count", "targetHandle": "context"})
    flow["edges"].append({"source": "count", "sourceHandle": "output", "target": end, "targetHandle": "messages"})
    gateway.publish("recall", flow)
    automation = gateway.create(context={"mode": mode, "growing": {"max_tokens": HISTORY_TOKENS}})
    for index in range(1, count + 1):
        gateway.run_now(automation, index)
    return automation


def _paths(gateway: Gateway, automation: str) -> dict[str, str]:
    run = gateway.request(f"/automations/{automation}")["summary"]["last_occurrence"]["run_id"]
    session = gateway.request(f"/runs/{run}")["session_id"]
    return {title: path.format(automation=automation, run=run, session=session) for title, path in READS.items()}


def measure(sizes: Sizes, mode: str) -> tuple[Samples, Samples]:
    """Milliseconds by row, at the baseline occurrence and at the last. Two servers are asked in turn."""
    found: tuple[Samples, Samples] = defaultdict(list), defaultdict(list)
    with running(NIGHTDESK) as short, running(NIGHTDESK) as long:
        counts = (max(count - sizes.samples, 0) for count in (BASELINE, sizes.history))
        sides = [
            (gateway, _grown(gateway, mode, count), count, times)
            for gateway, count, times in zip((short, long), counts, found, strict=True)
        ]
        for number in range(1, sizes.samples + 1):
            for gateway, automation, count, times in sides:
                times["Run now to completed"].append(milliseconds(gateway.run_now, automation, count + number))
        reads = [(gateway, _paths(gateway, automation), times) for gateway, automation, _, times in sides]
        for title in [*READS] * 3 * sizes.samples:
            for gateway, paths, times in reads:
                times[title].append(milliseconds(gateway.request, paths[title]))
    return found
