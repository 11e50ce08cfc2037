import asyncio
import json
import subprocess
from types import SimpleNamespace

import httpx2
import pytest

from cli.temporal_program import locate_temporal
from nightdesk.errors import StartupError
from nightdesk.settings import Settings
from tests.operations.test_monitoring import believes_forwarded_scheme, metrics
from tests.support.client import built_in, eventually, in_seconds, schedule
from tests.support.server import ADMIN_TOKEN, free_port
from tests.support.tls import Certificate, terminator
from workflows.connection import connect


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    ca, other = Certificate(folder, "ca"), Certificate(folder, "other")
    server, client = Certificate(folder, "temporal.test", ca), Certificate(folder, "client", ca)
    tls = {"temporal_tls_ca": ca.file, "temporal_tls_server_name": "temporal.test"}
    mutual = tls | {"temporal_tls_cert": client.file, "temporal_tls_key": client.key_file}
    return SimpleNamespace(ca=ca, other=other, server=server, tls=tls, mutual=mutual)


@pytest.fixture
def untuned(tmp_path):
    """The address of a Temporal with every default, and the namespace "elsewhere"."""
    program, port = asyncio.run(locate_temporal(Settings().cache_dir)), free_port()
    command = [program, "server", "start-dev", "--headless", f"--port={port}", "--namespace=elsewhere"]
    environment = {"HOME": str(tmp_path), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        yield f"127.0.0.1:{port}"
        process.kill()


def connected(address, **settings):
    return asyncio.run(connect(Settings(temporal_address=address, **settings), address))


def test_a_server_and_a_worker_wait_for_an_untuned_temporal_behind_mutual_tls(new_server, untuned, pki):
    port, health_port = free_port(), free_port()
    outside = {"temporal_address": f"127.0.0.1:{port}", "temporal_namespace": "elsewhere", "temporal_wait": 100}
    operated = {"log_format": "json", "log_level": "info", "worker_health_port": health_port, "retention_days": 1e-6}
    server = new_server(
        "--no-worker", temporal_task_queue="own", trusted_proxies="192.0.2.0/24", **outside, **operated, **pki.mutual
    )
    server.process, worker = server.spawn("serve", "--no-worker"), server.spawn("worker")
    eventually(lambda: all("Waiting up to" in one.output() for one in server.processes))

    def probe(url, name):
        return httpx2.get(f"{url}/api/health/{name}", headers={"Host": "any-name"}, timeout=60).status_code

    worker_url = f"http://127.0.0.1:{health_port}"
    with terminator(untuned, pki.server, pki.ca, port):
        assert [probe(url, "ready") for url in (server.url, worker_url)] == [200, 200]
        assert not believes_forwarded_scheme(server)
        automation = server.admin.create(trigger=schedule(start_at=in_seconds(1), every="1h"))
        automation.reaches(1)
        automation.revise(target=built_in("reminder", prompt="Private words"))
        last = automation.run()
        assert last["answer"] == "Private words"
        eventually(lambda: [row["index"] for row in automation.rows()] == [2])
        eventually(lambda: metrics(server)["nightdesk_occurrences_total", "completed"] == 2)
    assert [probe(worker_url, "ready"), probe(worker_url, "live"), probe(server.url, "ready")] == [503, 200, 200]

    output = server.process.output() + worker.output()
    lines = [json.loads(line) for line in output.splitlines()]
    [ended] = [line for line in lines if line.get("run_id") == last["run_id"]]
    assert (ended["automation_id"], ended["occurrence"], ended["outcome"]) == (automation.id, 2, "completed")
    assert not any(secret in output for secret in (ADMIN_TOKEN, "Private words", "/signin"))
    for process in server.processes:
        process.popen.kill()  # a worker with no Temporal is slow to stop


def test_an_api_key_is_sent_over_tls(server, pki):
    with terminator(server.temporal_address, pki.server) as address:
        assert connected(address, temporal_api_key="a-key", **pki.tls).api_key == "a-key"
    with pytest.raises(StartupError, match="does not speak TLS"):
        connected(server.temporal_address, temporal_api_key="a-key")


def test_each_mistake_in_tls_names_its_setting(server, pki):
    mistakes = [
        ({"temporal_tls_ca": pki.other.file}, "not trusted. Set NIGHTDESK_TEMPORAL_TLS_CA"),
        ({"temporal_tls_server_name": None}, "NIGHTDESK_TEMPORAL_TLS_SERVER_NAME"),
        ({"temporal_tls_server_name": "no such name!"}, "NIGHTDESK_TEMPORAL_TLS_SERVER_NAME"),
        ({"temporal_tls_cert": None, "temporal_tls_key": None}, "NIGHTDESK_TEMPORAL_TLS_CERT"),
        ({"temporal_tls_key": None}, "Set both"),
        ({"temporal_tls_key": pki.other.key_file}, "must be its certificate's"),
        ({"temporal_tls_ca": "absent.pem"}, "Cannot read the file in NIGHTDESK_TEMPORAL_TLS_CA"),
        ({"temporal_tls_ca": "/dev/null"}, "not a PEM file"),
        (dict.fromkeys(pki.mutual), "If it needs TLS"),
    ]
    with terminator(server.temporal_address, pki.server, pki.ca) as address:
        for mistake, advice in mistakes:
            with pytest.raises(StartupError, match=advice):
                connected(address, **pki.mutual | mistake)
        with pytest.raises(StartupError, match="no scheme"):
            connected(f"https://{address}")
