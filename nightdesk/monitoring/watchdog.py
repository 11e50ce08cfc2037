"""Pinging an outside monitor for as long as ticks run, so that the monitor reports when they do not.

A ping is an outbox job: it needs a Temporal timer to fire, a worker to take the task and the database to take a write.
"""

import asyncio
import logging
from datetime import datetime, timedelta

import httpx2
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations.tables import Automation
from nightdesk.db import errands
from nightdesk.db.tables import Errand
from nightdesk.desk import Desk
from nightdesk.network.hosts import is_loopback_url
from nightdesk.network.tls import http_tls
from nightdesk.runs.tables import Run
from nightdesk.settings import Settings
from nightdesk.values import utc_now

PING_TIMEOUT_SECONDS = 10
# No ping is sent while a tick or a run is overdue by this many intervals.
MAX_OVERDUE_INTERVALS = 5
# The reconciler keeps the due time of whatever is overdue below this distance from now.
CLAIM_HORIZON = timedelta(seconds=2)
log = logging.getLogger(__name__)


def start_watchdog(session: Session, settings: Settings, now: datetime) -> None:
    if settings.watchdog_url:
        errands.wake(session, errands.WATCHDOG, settings.temporal_task_queue, now)


async def run_watchdog_step(desk: Desk, task_queue: str) -> datetime | None:
    if desk.settings.watchdog_url is None:
        return None
    now, interval = utc_now(), timedelta(seconds=desk.settings.watchdog_interval)
    if stalled_work := await asyncio.to_thread(_check_health, desk, task_queue, now, interval):
        log.warning("NIGHTDESK_WATCHDOG_URL is not pinged, because %s is overdue.", stalled_work)
    else:
        await _send_ping(str(desk.settings.watchdog_url.get_secret_value()))
    return now + interval


def _check_health(desk: Desk, task_queue: str, now: datetime, interval: timedelta) -> str | None:
    """Commit a write, which raises if the database is locked or its disk is full, and name any work that is stalled."""
    with desk.db.write() as session:
        session.get_one(Errand, (errands.WATCHDOG, task_queue)).due_at = now + timedelta(seconds=PING_TIMEOUT_SECONDS)
        return find_stalled_work(session, now, now - MAX_OVERDUE_INTERVALS * interval)


def find_stalled_work(session: Session, now: datetime, overdue_before: datetime) -> str | None:
    stalled_ticks = select(Automation.id).where(
        col(Automation.wake_at) < now + CLAIM_HORIZON,
        col(Automation.tick_at) < overdue_before,
        Automation.status == "active",
        ~col(Automation.busy) & ~col(Automation.unconfirmed),
        (col(User.id) == Automation.user_id) & col(User.enabled),
    )
    stalled_runs = select(Run.id).where(
        col(Run.due_at) < now + CLAIM_HORIZON, Run.status == "running", Run.updated_at < overdue_before
    )
    if automation_id := session.exec(stalled_ticks.limit(1)).first():
        return f"a tick of automation {automation_id}"
    if run_id := session.exec(stalled_runs.limit(1)).first():
        return f"a step of run {run_id}"
    return None


async def _send_ping(url: str) -> None:
    """The URL is the operator's, so the address guard does not apply. It is a secret, so the log omits it."""
    client = httpx2.AsyncClient(verify=http_tls(), trust_env=not is_loopback_url(url))
    try:
        async with client, asyncio.timeout(PING_TIMEOUT_SECONDS):
            response = await client.get(url, follow_redirects=True, timeout=None)
    except (httpx2.HTTPError, TimeoutError) as error:
        log.warning("The ping of NIGHTDESK_WATCHDOG_URL failed: %s", type(error).__name__)
    else:
        if not response.is_success:
            log.warning("NIGHTDESK_WATCHDOG_URL answered the ping with HTTP %s.", response.status_code)
