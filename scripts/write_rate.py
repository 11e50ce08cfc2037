"""Measure small write transactions a second, from several processes: `python scripts/write_rate.py URL PROCESSES`.

Give it a scratch database. Each write reads a row, changes it and announces the change.
"""

import multiprocessing
import sys
import time
from contextlib import closing
from uuid import uuid4

from nightdesk.db.database import Database, announce
from nightdesk.db.schema import migrate
from nightdesk.db.tables import WorkerSeen
from nightdesk.values import utc_now

SECONDS = 3


def write(url: str) -> int:
    name, writes = uuid4().hex, 0
    with closing(Database(url)) as db:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            with db.write() as session:
                session.merge(WorkerSeen(id=name, seen_at=utc_now(), connected=False))
                announce(session, name, "worker", name)
            writes += 1
    return writes


if __name__ == "__main__":
    url, processes = sys.argv[1], int(sys.argv[2])
    with closing(Database(url)) as db:
        migrate(db)
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        print(f"{sum(pool.map(write, [url] * processes, 1)) / SECONDS:.0f} writes a second")
