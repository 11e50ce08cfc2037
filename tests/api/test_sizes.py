"""Input far past a limit is refused by a server that has little memory and processor time to spare."""

import json
import resource
from itertools import repeat

import psutil
import pytest

from tests.support.bundles import bundle_files, zipped
from tests.support.client import built_in, refusal
from tests.support.flows import ECHO, flow, node
from tests.support.server import Server

SPARE_BYTES, SPARE_CPU_SECONDS = 1 << 30, 60
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def capped(tmp_path_factory, server):
    with Server(tmp_path_factory.mktemp("capped"), "--no-worker", **server.shared_temporal()) as own:
        process = psutil.Process(own.start().process.popen.pid)
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + SPARE_BYTES,) * 2)
        process.rlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + SPARE_CPU_SECONDS,) * 2)
        yield own.admin


def test_a_body_of_two_gigabytes(capped):
    response = capped.http.post("/automations", content=repeat(b" " * 2**20, 2048), headers=JSON)
    assert refusal(response) == (413, "too_large", None)


@pytest.mark.parametrize("levels", [101, 4_000_000])
def test_nesting(capped, levels):
    body = json.dumps(capped.request(built_in("reminder", prompt="Stretch", more="HERE")))
    inside = levels - 3  # of the request, its target and their input
    response = capped.http.post(
        "/automations", content=body.replace('"HERE"', "[" * inside + "]" * inside), headers=JSON
    )
    assert refusal(response) == (422, "invalid_request", None)
    assert "100 levels" in response.text


@pytest.mark.parametrize(
    "nodes",
    [[node(f"n{number}", "make_object") for number in range(2001)], [{}] * 2_000_000],
    ids=["one more", "empty"],
)
def test_the_nodes_of_a_flow(capped, nodes):
    response = capped.send("POST", "/visualflows", flow() | {"nodes": nodes})
    assert response.status_code == 422
    assert "at most 2000" in response.text and len(response.text) < 1000


def test_the_flows_of_a_bundle(capped):
    def upload(count):
        packed = zipped(bundle_files(f"many@{count}", {f"f{number}": ECHO for number in range(count)}))
        return capped.http.post("/bundles/upload", files={"file": ("many.flow", packed)})

    assert upload(200).status_code == 200
    assert refusal(refused := upload(201)) == (422, "invalid_definition", "flows")
    assert "at most 200 flows" in refused.text
