"""The workflows on real Temporal, and what a server leaves on disk. It has its own, which one test restarts."""

import asyncio
import base64
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.serialization import load_der_private_key
from temporalio.client import Client

from nightdesk.base64url import encoded
from nightdesk.db import errands, vault
from nightdesk.passkeys.tables import Approval, Bearer, Credential
from nightdesk.values import utc_now
from tests.support import temporal
from tests.support.broker import OK, SITE, denied, desk_of, new_agent, site_accepts, verdict, window
from tests.support.client import eventually
from tests.support.server import Server
from tests.support.terminal import Terminal
from workflows.options import WAKE


@pytest.fixture(scope="module")
def own(tmp_path_factory, server, receivers):
    outside = server.shared_temporal() | {"workflow_sandbox": True}
    with Server(tmp_path_factory.mktemp("broker"), private_addresses=receivers.address, **outside) as started:
        yield started.start()


@pytest.fixture
def bot(own, receiver):
    receiver.subscribe(owner := own.new_user())
    return new_agent(own, owner)


def told(receiver):
    return [event["type"] for event in receiver.events()]


def completed(bot, workflow_id):
    return eventually(lambda: temporal.status(bot.server, workflow_id) == "COMPLETED")


def test_the_approval_workflow_notifies_once_and_times_out(own, bot, receiver):
    request, approval = bot.ask(bot.enrol())
    eventually(lambda: told(receiver))
    bot.sign(request)
    bot.age(Approval, seconds=(bot.rows(Approval)[0].expires_at - utc_now()).total_seconds() - 1)
    temporal.on_workflow(own, f"approval/{approval}", lambda handle: handle.signal(WAKE))
    completed(bot, f"approval/{approval}")
    assert [row.status for row in bot.rows(Approval)] == ["timeout"]
    assert verdict(bot.sign(request)) == denied("approval_timeout")
    assert (told(receiver), bot.verdicts()) == (["approval.requested"], ["denied"])


def test_a_key_minted_beside_the_server_gets_its_workflow_which_warns_and_ends_on_rotation(bot, receiver):
    [key] = bot.rows(Bearer)
    bot.age(Bearer, days=84)
    with desk_of(bot.server) as desk, desk.db.write() as session:
        errands.wake(session, errands.KEY, key.id, utc_now() - timedelta(minutes=1))
    assert eventually(lambda: told(receiver)) == ["key.expiring"]
    bot.ok("POST /keys/rotate")
    completed(bot, f"key/{key.id}")


def test_the_master_key_is_rotated_under_a_running_server_and_signatures_outlast_a_restart(own, bot, tmp_path):
    file, made = own.data_dir / "auth" / "master-key", bot.enrol(policy=window())
    before, first, second = file.read_text(), bot.request(made), bot.request(made)
    Terminal(tmp_path, data_dir=own.data_dir)("admin", "rotate-master-key")
    assert before not in file.read_text()
    [retired] = file.parent.glob("master-key.retired-*")
    assert retired.read_text() == before
    retired.unlink()
    signed, later = bot.sign(first).json(), bot.enrol()
    waiting, approval = bot.ask(later)
    own.process.stop()
    own.start()
    assert site_accepts(made, second, bot.sign(second).json()).credential_backed_up
    assert site_accepts(made, first, signed).credential_backed_up
    bot.decide(approval)
    assert verdict(bot.sign(waiting)) == OK


async def histories(server):
    client = await Client.connect(server.temporal_address)
    found = client.list_workflows(f"TaskQueue = '{server.settings['temporal_task_queue']}'")
    return {one.workflow_id: one.events async for one in found.map_histories()}


def test_no_private_key_bearer_or_ticket_is_left_in_clear(server, own, bot):
    enrolling = bot.ok("POST /enrol/begin", domain=SITE)["ticket"]
    ticket = bot.ticket(bot.create(enrolling).json())
    bot.decide(approval := bot.present(ticket).json()["approvalId"])
    assert verdict(bot.present(ticket)) == OK
    bot.ok(f"GET /signin/{ticket}")
    bot.ok(f"GET /enrol/{enrolling}")
    with desk_of(own) as desk, desk.db.read() as session:
        der = desk.vault.get(session, bot.rows(Credential)[0].secret_name)
        master = base64.b64decode(vault.key_file(desk.settings).read_text())
    scalar = load_der_private_key(der, None).private_numbers().private_value.to_bytes(32)
    secrets = [one.encode() for one in (bot.key, bot.ok("POST /keys/rotate")["key"], ticket, enrolling)]
    for raw in scalar, der, master:
        secrets += [raw, raw.hex().encode(), encoded(raw).encode(), base64.b64encode(raw)]

    eventually(lambda: f"approval/{approval}" in asyncio.run(histories(own)))
    kept = [event.SerializeToString() for events in asyncio.run(histories(own)).values() for event in events]
    files = [*own.folder.glob("*.log"), *server.data_dir.glob("temporal/*.*")]
    everything = own.stored() + b"".join(kept + [file.read_bytes() for file in files])
    assert approval.encode() in everything
    assert [secret for secret in secrets if secret in everything] == []
