import itertools
from datetime import timedelta

import pytest
from sqlmodel import select

from nightdesk.db.database import Database
from nightdesk.db.tables import Errand, Secret
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.notifications.tables import Attempt, Delivery
from nightdesk.values import utc_now
from tests.notifications.asking import add, log, only_channel, settled, tried
from tests.support.client import at, eventually, new_id


def test_a_webhook_gets_ids_signed_and_once_and_a_phone_gets_words(server, me, receivers, tell):
    hook, phone = receivers.new(), receivers.new()
    channels = hook.subscribe(me), add(me, phone.ntfy)
    for _ in range(2):
        tell(id="same", title="Señor\r\nX-Priority: 5", body="**Sign in** to <b>a site</b>?")
    tell("run.due")
    assert [len(settled(me, channel)) for channel in channels] == [2, 1]
    (event,) = hook.events("approval.requested")
    link = f"http://localhost:{server.port}/item"
    assert sorted(event) == ["data", "depth", "id", "timestamp", "type", "url"]
    assert (event["data"], event["url"]) == ({"approvalId": "a1"}, link)
    assert event["id"] in [one.headers["webhook-id"] for one in hook.requests]
    (message,) = phone.requests
    text = f"**Sign in** to <b>a site</b>?\n\n{link}"
    assert message.json == {"topic": phone.key, "title": "Señor X-Priority: 5", "message": text}
    assert {name: value for name, value in message.headers.items() if name.startswith("x-")} == {"x-click": link}


def test_only_my_enabled_channels_that_want_the_event_get_it(server, me, receivers, tell):
    stranger = server.new_user()
    theirs, paused = receivers.new().subscribe(stranger), receivers.new().subscribe(me)
    choosy = receivers.new().subscribe(me, events=["security"])
    me.ok("PATCH", paused, {"enabled": False})
    tell("approval.requested")
    tell("key.expiring")
    assert [one["type"] for one in log(me, choosy)] == ["key.expiring"]
    assert log(me, paused) == log(stranger, theirs) == []


def test_a_receiver_that_takes_an_event_and_stalls_gets_it_again_under_the_same_id(me, receiver, tell):
    channel = receiver.subscribe(me)
    receiver.then(None)
    tell()
    (delivery,) = settled(me, channel)
    assert [one["error"] for one in delivery["attempts"]] == ["The server did not answer in time.", None]
    first, second = receiver.events()
    assert first == second
    assert (first["id"], delivery["status"]) == (delivery["event_id"], "delivered")


def test_retry_after_is_honoured_and_pausing_or_removing_ends_the_wait(me, receivers, tell, db):
    hook, phone = receivers.new(), receivers.new()
    paused, removed = hook.subscribe(me), add(me, phone.ntfy)
    hook.then(503, Retry_After="3600")
    phone.then(429, Retry_After="3600")
    tell()
    ids = []
    for channel in (paused, removed):
        eventually(lambda channel=channel: log(me, channel)[0]["attempts"])
        (delivery,) = log(me, channel)
        assert at(delivery["next_at"]) >= at(delivery["attempts"][0]["at"]) + timedelta(hours=1)
        ids.append(delivery["delivery_id"])
    me.ok("PATCH", paused, {"enabled": False})
    me.ok("DELETE", removed)
    assert settled(me, paused)[0]["status"] == "cancelled"

    def left(table, *conditions):
        with db.read() as session:
            return session.exec(select(table).where(*conditions)).all()

    eventually(lambda: not left(Errand, Errand.subject.in_(ids)))
    assert left(Attempt, Attempt.delivery_id == ids[1]) == []
    assert left(Secret, Secret.name == "channel/" + removed.rpartition("/")[2]) == []
    assert len(hook.requests) == len(phone.requests) == 1


def test_a_refusal_is_not_retried_and_marks_the_channel_until_something_arrives(me, receiver, tell):
    channel = receiver.subscribe(me)
    receiver.then(410, b"gone\0 for\ngood")
    tell()
    (delivery,) = settled(me, channel)
    assert (delivery["status"], [one["reply"] for one in delivery["attempts"]]) == ("failed", ["gone for good"])
    assert (only_channel(me)["status"], only_channel(me)["last_error"]) == ("failing", "The server answered 410 Gone.")
    tried(me, channel)
    assert only_channel(me)["status"] == "working"


def test_three_failures_in_a_row_mark_a_channel_while_it_is_still_retried(me, receiver, tell):
    channel = receiver.subscribe(me)
    for _ in range(3):
        receiver.then(500, Retry_After="3600")
        tell()
    eventually(lambda: only_channel(me)["status"] == "failing")
    assert [one["status"] for one in log(me, channel)] == ["pending"] * 3


def test_a_stale_notice_is_not_sent_and_the_log_is_pruned(me, receiver, tell, db):
    channel = receiver.subscribe(me)
    now, channel_id = utc_now(), channel.rpartition("/")[2]
    old = {"channel_id": channel_id, "event_id": "e", "type": "t", "title": "", "body": "", "path": "/", "data": {}}

    def fill(count, age):
        with db.write() as session:
            session.add_all(Delivery(id=new_id(), status="failed", created_at=now - age, **old) for _ in range(count))

    fill(1, timedelta(days=31))
    tell(expires_at=now)
    assert [one["status"] for one in settled(me, channel)] == ["expired"]
    assert receiver.requests == []
    fill(250, timedelta(days=1))
    tried(me, channel)
    with db.read() as session:
        assert len(session.exec(select(Delivery).where(Delivery.channel_id == channel_id)).all()) == 200


@pytest.mark.parametrize("kind", ["url", "ntfy"])
def test_a_redirect_is_not_followed(me, receivers, kind):
    first, elsewhere = receivers.new(), receivers.new()
    first.then(307, Location=elsewhere.url)
    assert "Redirects are not followed" in tried(me, add(me, getattr(first, kind)))["attempts"][0]["error"]
    assert elsewhere.requests == []


@pytest.mark.parametrize("kind", ["url", "ntfy"])
def test_an_endless_reply_is_cut(me, receiver, kind):
    receiver.then(400, itertools.repeat(b"x" * 65536))
    assert tried(me, add(me, getattr(receiver, kind)))["attempts"][0]["reply"] == "x" * 300


def test_a_delivery_waits_for_the_server_to_start_and_the_guard_judges_it_then(new_server, receivers):
    server = new_server(private_addresses=receivers.address).start()
    user, hook, phone = server.new_user(), receivers.new(), receivers.new()
    channels = hook.subscribe(user), add(user, phone.ntfy)
    server.process.stop()
    db = Database(server.database_url)
    with db.write() as session:
        notify(session, user.id, Notice("n", "key.expiring", "Title", "Body", "/", {}), utc_now())
    db.close()
    server.settings["private_addresses"] = None
    server.start()
    for channel in channels:
        (attempt,) = settled(user, channel)[0]["attempts"]
        assert "NIGHTDESK_PRIVATE_ADDRESSES" in attempt["error"]
    assert hook.requests == phone.requests == []
