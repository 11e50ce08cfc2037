"""What an operator can do in the Temporal Web UI."""

from temporalio.api.enums.v1 import EventType
from temporalio.client import Client

from tests.support.browser import run_apart


def on_workflow(server, workflow_id, action):
    async def act():
        client = await Client.connect(server.temporal_address)
        return await action(client.get_workflow_handle(workflow_id))

    return run_apart(act())


def history(server, workflow_id):
    return on_workflow(server, workflow_id, lambda handle: handle.fetch_history())


def event_types(server, workflow_id):
    return [EventType.Name(event.event_type)[11:] for event in history(server, workflow_id).events]


def status(server, workflow_id):
    return on_workflow(server, workflow_id, lambda handle: handle.describe()).status.name


def is_running(server, workflow_id):
    return status(server, workflow_id) in ("RUNNING", "CONTINUED_AS_NEW")
