"""Automations in states that take several steps to reach."""

from nightdesk.automations.tables import Revision
from tests.support.broker import desk_of
from tests.support.client import at, built_in, eventually, in_seconds, retries, schedule


def create_failed_one_off(client):
    target = built_in("command", command="echo no space left; exit 3")
    automation = client.create(target, schedule(), title="Backup", policy=retries(1))
    automation.becomes("completed")
    return automation


def create_skipped_one_off(client):
    automation = client.create(built_in("reminder", prompt="Stretch"), schedule(start_at="2040-01-01T00:00:00Z"))
    automation.command("pause")
    start_at = in_seconds(3)
    automation.revise(trigger=schedule(start_at=start_at))
    eventually(lambda: at(in_seconds(0)) > at(start_at))
    automation.command("resume")
    automation.becomes("completed")
    return automation


def store_inputs(server, automation, **inputs):
    """Add `inputs` to the first revision without validation, as release 0.1.0 stored them."""
    with desk_of(server) as desk, desk.db.write() as session:
        revision = session.get_one(Revision, (automation.id, 1))
        target = revision.definition["target"]
        revision.definition = revision.definition | {"target": target | {"input_data": target["input_data"] | inputs}}
