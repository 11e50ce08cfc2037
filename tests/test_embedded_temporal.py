import asyncio
import os
import shutil
import signal
import socket
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest
from temporalio.client import Client

from cli import embedded_temporal as embedded
from cli import network_namespace
from cli.embedded_temporal import embedded_temporal, running_endpoints
from cli.ports import claim_port
from nightdesk.errors import StartupError
from nightdesk.settings import Settings
from tests.support.client import until

pytestmark = pytest.mark.anyio

PARENT = """
import asyncio, sys
from cli.embedded_temporal import embedded_temporal
from nightdesk.settings import Settings
from tests.support.client import until

async def main():
    async with embedded_temporal(Settings(data_dir=sys.argv[1])) as endpoints:
        print(endpoints.pid, flush=True)
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def settings(tmp_path) -> Settings:
    return Settings(data_dir=tmp_path / "data")


@pytest.fixture(autouse=True)
def usual_ports(monkeypatch) -> tuple[int, int]:
    """Usual ports of this test's own, which the servers of parallel tests do not compete for."""
    with claim_port() as port, claim_port() as ui_port:
        monkeypatch.setattr(embedded, "USUAL_PORT", port)
        monkeypatch.setattr(embedded, "USUAL_UI_PORT", ui_port)
    return port, ui_port


async def start_workflow(endpoints, namespace="default") -> None:
    client = await Client.connect(endpoints.address, namespace=namespace)
    await client.start_workflow("Anything", id="kept", task_queue="nobody")


async def has_workflow(endpoints) -> bool:
    client = await Client.connect(endpoints.address)
    return (await client.get_workflow_handle("kept").describe()).id == "kept"


async def test_it_serves_on_the_usual_ports_until_the_block_ends(settings, usual_ports):
    assert running_endpoints(settings.data_dir) is None
    async with embedded_temporal(settings) as endpoints:
        assert (endpoints.address, endpoints.ui_url) == (
            f"127.0.0.1:{usual_ports[0]}",
            f"http://localhost:{usual_ports[1]}",
        )
        assert running_endpoints(settings.data_dir) == endpoints
        await start_workflow(endpoints)
    assert running_endpoints(settings.data_dir) is None
    with pytest.raises(ProcessLookupError):
        os.kill(endpoints.pid, 0)


async def test_a_restart_keeps_its_ports_and_workflows_and_adds_a_namespace(settings, usual_ports):
    with socket.create_server(("127.0.0.1", usual_ports[0])):
        async with embedded_temporal(settings) as first:
            assert first.port != usual_ports[0]
            await start_workflow(first)
    async with embedded_temporal(settings.model_copy(update={"temporal_namespace": "night"})) as second:
        assert (second.address, second.ui_url) == (first.address, first.ui_url)
        assert await has_workflow(second)
        await start_workflow(second, "night")


async def test_two_servers_can_start_at_the_same_instant(tmp_path):
    async with AsyncExitStack() as stack:
        servers = [embedded_temporal(Settings(data_dir=tmp_path / name)) for name in "ab"]
        a, b = await asyncio.gather(*map(stack.enter_async_context, servers))
        assert len({a.port, a.ui_port, b.port, b.ui_port}) == 4
        await start_workflow(a)
        await start_workflow(b)


async def test_a_second_server_on_the_same_folder_is_refused(settings, monkeypatch):
    monkeypatch.setattr(embedded, "LOCK_PATIENCE", 0.1)
    async with embedded_temporal(settings) as endpoints:
        with pytest.raises(StartupError, match="Another Nightdesk server is using"):
            await embedded_temporal(settings).__aenter__()
        assert running_endpoints(settings.data_dir) == endpoints


async def test_a_server_that_dies_comes_back_on_the_same_ports(settings):
    async with embedded_temporal(settings) as endpoints:
        await start_workflow(endpoints)
        killed = endpoints.pid
        os.kill(killed, signal.SIGKILL)
        await until(lambda: endpoints.pid != killed)
        assert running_endpoints(settings.data_dir) == endpoints
        assert await has_workflow(endpoints)


@pytest.mark.skipif(sys.platform != "linux", reason="Network namespaces need Linux.")
async def test_a_relay_that_dies_is_restarted_with_its_server(settings):
    async with embedded_temporal(settings) as endpoints:
        await start_workflow(endpoints)
        first_pid = endpoints.pid
        [relay] = [child for child in psutil.Process().children() if "relay" in child.cmdline()]
        relay.kill()
        await until(lambda: endpoints.pid != first_pid)
        assert await has_workflow(endpoints)


@pytest.mark.skipif(os.geteuid() != 0, reason="For another user, every test takes this path.")
async def test_an_unprivileged_server_is_isolated_in_a_user_namespace(settings, monkeypatch):
    command = ("setpriv", "--bounding-set=-sys_admin,-net_admin", *network_namespace._SCRIPT_COMMAND)
    monkeypatch.setattr(network_namespace, "_SCRIPT_COMMAND", command)
    async with embedded_temporal(settings) as endpoints:
        assert endpoints.isolation_error is None
        assert not Path(f"/proc/{endpoints.pid}/ns/user").samefile("/proc/self/ns/user")
        await start_workflow(endpoints)


async def test_it_does_not_outlive_a_killed_parent(settings):
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PARENT, settings.data_dir, stdout=asyncio.subprocess.PIPE, cwd=Path(__file__).parents[1]
    )
    try:
        pid = int(await parent.stdout.readline())
        orphan = running_endpoints(settings.data_dir)
        assert orphan.pid == pid
        await start_workflow(orphan)
    finally:
        parent.kill()
        await parent.wait()
    # The server holds the lock too, so this is its own end and not only its parent's.
    await until(lambda: running_endpoints(settings.data_dir) is None)
    async with embedded_temporal(settings) as endpoints:
        assert await has_workflow(endpoints)


async def test_a_damaged_store_is_explained_and_deleting_the_folder_cures_it(settings):
    folder = settings.data_dir / "temporal"
    folder.mkdir(parents=True)
    (folder / "temporal.db").write_text("not a database" * 100)
    with pytest.raises(StartupError, match=f"delete {folder}") as failure:
        await embedded_temporal(settings).__aenter__()
    assert "\n" not in str(failure.value)
    shutil.rmtree(folder)
    async with embedded_temporal(settings) as endpoints:
        await start_workflow(endpoints)


async def test_a_first_start_that_was_cut_short_is_done_again(settings):
    starting = asyncio.create_task(embedded_temporal(settings).__aenter__())
    await until(lambda: starting.done() or (settings.data_dir / "temporal/temporal.db").exists())
    starting.cancel()
    await asyncio.wait([starting])
    async with embedded_temporal(settings) as endpoints:
        await start_workflow(endpoints)
