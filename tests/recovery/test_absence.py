"""The watchdog's pings, and the notice after downtime."""

from datetime import timedelta

import pytest

from nightdesk.automations.downtime import UPTIME_ID, Delay, build_downtime_notice
from nightdesk.automations.tables import Automation
from nightdesk.errors import StartupError
from nightdesk.monitoring.tables import Uptime
from nightdesk.monitoring.watchdog import find_stalled_work
from nightdesk.settings import load_settings
from nightdesk.values import utc_now
from tests.support.broker import desk_of
from tests.support.client import at, eventually, in_seconds, schedule, webhook


def test_the_watchdog_pings_only_while_ticks_run(new_server, server, receiver):
    settings = {"watchdog_url": receiver.url, "watchdog_interval": 0.2, **server.shared_temporal()}
    own_server = new_server("--no-worker", **settings).start()
    automation = own_server.admin.create(trigger=schedule(every="1h", start_at=in_seconds(3600)))
    assert receiver.requests == []
    receiver.then(500)
    worker = own_server.start_worker()
    eventually(lambda: len(receiver.requests) >= 3)
    assert "answered the ping with HTTP 500" in worker.output() and receiver.key not in worker.output()

    # A tick that its controller has not admitted, until the reconciler wakes it.
    with desk_of(own_server) as desk:
        with desk.db.write() as session:
            row = session.get_one(Automation, automation.id)
            row.tick_at, row.wake_at = utc_now() - timedelta(minutes=10), utc_now()
        eventually(lambda: f"a tick of automation {automation.id} is overdue" in worker.output())
        automation.reaches(1)
        with desk.db.read() as session:
            assert find_stalled_work(session, utc_now(), utc_now()) is None
    ping_count = len(receiver.requests)
    eventually(lambda: len(receiver.requests) > ping_count)


def test_a_watchdog_url_that_cannot_work_is_refused():
    with pytest.raises(StartupError, match="NIGHTDESK_WATCHDOG_URL"):
        load_settings(watchdog_url="hc-ping.example/1234")


def test_each_affected_user_gets_one_notice_after_downtime(new_server, server, receivers):
    own_server = new_server("--no-worker", private_addresses=receivers.address, **server.shared_temporal()).start()
    affected_user, other_user = own_server.new_user(), own_server.new_user()
    affected_receiver, other_receiver = receivers.new(), receivers.new()
    affected_receiver.subscribe(affected_user), other_receiver.subscribe(other_user)
    hourly = schedule(every="1h", start_at=in_seconds(-2.5 * 3600))
    merged = affected_user.create(trigger=hourly, title="Backup")
    skipped = affected_user.create(trigger=hourly, title="Alarm", policy={"max_lateness": "5m"})
    affected_user.create(trigger=webhook(), title="Idle")
    unaffected = other_user.create(trigger=schedule(every="1d", start_at=in_seconds(3600)))
    with desk_of(own_server) as desk, desk.db.write() as session:
        session.add(Uptime(id=UPTIME_ID, running_at=utc_now() - timedelta(hours=3, minutes=5)))
    own_server.start_worker()

    assert (merged.reaches(1)["status"], skipped.reaches(1, "missed")["status"]) == ("completed", "missed")
    eventually(lambda: affected_receiver.events("system.downtime"))
    [item] = affected_user.get("/inbox")["system"]["items"]
    assert item["title"].startswith("Nightdesk was down for 3 hours")
    assert item["body"].splitlines()[2:] == [
        "- Alarm: 3 runs were skipped, as policy.max_lateness requires.",
        "- Backup: 3 runs were merged into one.",
    ]
    assert unaffected.run()["status"] == "completed"
    assert other_receiver.events() == []
    assert len(affected_receiver.events("system.downtime")) == 1


def test_the_notice_lists_the_worst_delays_first_and_counts_the_rest():
    delays = [Delay(f"Job {index:02}", timedelta(seconds=90)) for index in range(25)]
    delays.append(Delay("Orders", timedelta(hours=26), event_count=1200))
    delays.append(Delay("Sync", timedelta(), tick_count=4))
    notice = build_downtime_notice(delays[-3:], at("2030-01-01T08:00:00Z"), at("2030-01-02T10:00:30Z"))
    assert notice == {
        "title": "Nightdesk was down for 1 day 2 hours",
        "body": "No automation could run from 1 Jan 2030 08:00 UTC to 2 Jan 2030 10:00 UTC.\n\n"
        "- Sync: 4 runs were merged into one.\n"
        "- Job 24: 1 run was delayed by 1 minute 30 seconds.\n"
        "- Orders: 1,200 events were delayed by 1 day 2 hours.",
    }
    long_notice = build_downtime_notice(delays, at("2030-01-01T08:00:00Z"), at("2030-01-01T09:00:00Z"))
    assert long_notice["body"].endswith("- 7 more automations were late.")
