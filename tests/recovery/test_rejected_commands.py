"""An error that is caught inside a transaction leaves none of the failed operation's changes."""

from contextlib import suppress
from datetime import timedelta

import pytest
from sqlalchemy.exc import IntegrityError
from sqlmodel import select

from nightdesk.automations import admission, turn
from nightdesk.automations.plan import BareCommand, TurnInput
from nightdesk.db import errands
from nightdesk.db.database import announce, savepoint
from nightdesk.db.tables import Change
from nightdesk.errors import Refusal
from nightdesk.monitoring.tallies import once_committed
from nightdesk.values import utc_now
from tests.support.broker import desk_of
from tests.support.client import in_seconds, new_id, schedule


def fail_after(monkeypatch, module, function_name, error):
    original = getattr(module, function_name)

    def call_then_raise(*arguments, **options):
        original(*arguments, **options)
        raise error

    monkeypatch.setattr(module, function_name, call_then_raise)


@pytest.mark.parametrize(
    "error", [KeyError("bug"), Refusal("invalid_state", "Refused late."), IntegrityError(None, None, ValueError())]
)
def test_a_rejected_command_changes_nothing(server, me, monkeypatch, error):
    automation = me.create()
    fail_after(monkeypatch, admission, "admit_manual", error)
    commands = [BareCommand(new_id(), f"automation.{name}") for name in ("pause", "run_now", "resume")]
    with desk_of(server) as desk:
        plan = turn.take_turn(desk, TurnInput(automation.id, "test", commands))
    assert plan.occurrence is None
    assert [result["status"] for result in automation.events("command_result")] == ["applied", "rejected", "applied"]
    assert (automation.rows(), automation.events("admitted")) == ([], [])
    assert automation.run()["status"] == "completed"


def test_a_refused_tick_admits_nothing(server, me, monkeypatch):
    automation = me.create(trigger=schedule(every="1h", start_at=in_seconds(3600)))
    fail_after(monkeypatch, admission, "admit_tick", Refusal("invalid_state", "The source is broken."))
    monkeypatch.setattr(turn, "utc_now", lambda: utc_now() + timedelta(minutes=61))
    with desk_of(server) as desk:
        turn.take_turn(desk, TurnInput(automation.id, "test"))
    assert (automation.summary()["status"], automation.rows()) == ("paused", [])


def test_a_savepoint_discards_only_what_its_failed_block_queued(server, me):
    started_errands, committed_actions = [], []

    def queue_effects(session, subject):
        announce(session, me.id, "test", subject)
        errands.after_commit(session, errands.RUN, subject)
        once_committed(session, lambda: committed_actions.append(subject))

    with desk_of(server) as desk:
        desk.db.on_errand = lambda _kind, subject: started_errands.append(subject)
        with desk.db.write() as session:
            queue_effects(session, "before")
            with suppress(KeyError), savepoint(session):
                queue_effects(session, "failed")
                raise KeyError
            with savepoint(session):
                queue_effects(session, "released")
            assert committed_actions == []
        with desk.db.read() as session:
            announced = session.exec(select(Change.subject).where(Change.user_id == me.id, Change.kind == "test")).all()
    assert sorted(announced) == started_errands == committed_actions == ["before", "released"]
