"""Whether memory, Temporal's store and a controller's history level off over many occurrences.

Temporal keeps ended workflows for one minute here, where the default of a day would outlast the soak.
"""

import asyncio
import time
from functools import partial

from temporalio.client import Client

from benchmarks import report, usage
from benchmarks.gateway import Gateway, schedule, until
from benchmarks.rows import Sizes
from benchmarks.servers import running, with_settings
from cli.embedded_temporal import running_endpoints
from nightdesk.runs.plan import controller_workflow_id

AUTOMATIONS, MARKS = 50, 8


async def _longest_history(gateway: Gateway, automations: list[str]) -> int:
    endpoints = running_endpoints(gateway.folder / "data")
    assert endpoints is not None
    client = await Client.connect(endpoints.address)
    handles = [client.get_workflow_handle(controller_workflow_id(one)) for one in automations[:10]]
    return max([(await handle.describe()).history_length for handle in handles])


def _occurrences(gateway: Gateway) -> int:
    return sum(one["occurrence_count"] for one in gateway.request("/automations?limit=200")["items"])


def _has_run(gateway: Gateway, count: int) -> bool:
    return _occurrences(gateway) >= count


def measure(sizes: Sizes) -> str:
    rows = []
    with running(with_settings(TEMPORAL_RETENTION_MINUTES="1")) as gateway:
        data, began, cpu = gateway.folder / "data", time.monotonic(), usage.cpu_seconds(gateway)
        automations = gateway.create_many(AUTOMATIONS, schedule(every="1s"))
        for mark in range(1, MARKS + 1):
            until(partial(_has_run, gateway, sizes.soak * mark // MARKS), "occurrences", 1, sizes.soak / 10)
            done = _occurrences(gateway)
            figures = (
                done,
                time.monotonic() - began,
                (usage.cpu_seconds(gateway) - cpu) / done * 1000,
                usage.memory_mib(gateway),
                usage.disk_mib(*data.glob("temporal/temporal.db*")),
                asyncio.run(_longest_history(gateway, automations)),
                usage.disk_mib(*data.glob("nightdesk.db*")),
            )
            rows.append([f"{figure:,.0f}" for figure in figures])
    header = [
        "Occurrences",
        "Seconds",
        "CPU each, ms",
        "Memory, MiB",
        "Temporal's store, MiB",
        "Longest history, events",
    ]
    return report.table([*header, "Database, MiB"], rows)
