import asyncio
import json
import re
import shutil
import subprocess

import pytest

from nightdesk.programs import locate
from nightdesk.settings import Settings
from tests.support.server import ROOT


@pytest.fixture
def compose(tmp_path):
    """`docker-compose config` on a copy, which has none of the developer's own settings."""
    program = asyncio.run(locate("docker-compose", "docker-compose", Settings().cache_dir))
    folder = shutil.copytree(ROOT / "docker", tmp_path / "docker", ignore=shutil.ignore_patterns("*.env"))

    def config(*files, **variables):
        command = [program, *(f"--file={file}" for file in ("compose.yaml", *files)), "config", "--format=json"]
        environment = {"HOME": str(tmp_path), **variables}
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return config


def test_there_is_no_default_password(compose):
    refused = compose()
    assert refused.returncode
    assert "POSTGRES_PASSWORD" in refused.stderr


@pytest.mark.parametrize("files", [(), ("compose.sandbox.yaml",)])
def test_only_the_api_is_published_and_workers_share_its_data(compose, files):
    result = compose(*files, POSTGRES_PASSWORD="chosen", WORKERS="3")
    assert (result.returncode, result.stderr) == (0, "")
    services = json.loads(result.stdout)["services"]
    published = {
        name: [port.get("host_ip") for port in one["ports"]] for name, one in services.items() if "ports" in one
    }
    assert published == {"api": [None]}
    api, worker = services["api"], services["worker"]
    assert (worker["volumes"], worker["environment"]) == (api["volumes"], api["environment"])
    assert worker["deploy"]["replicas"] == 3
    assert ("seccomp=unconfined" in worker["security_opt"]) == bool(files)


def test_the_temporal_ui_profile_publishes_it_on_loopback(compose):
    services = json.loads(compose(POSTGRES_PASSWORD="chosen", COMPOSE_PROFILES="temporal-ui").stdout)["services"]
    assert [port["host_ip"] for port in services["temporal-ui"]["ports"]] == ["127.0.0.1"]


def test_every_variable_is_a_setting():
    text = (ROOT / "docker/Dockerfile").read_text() + (ROOT / "docker/compose.yaml").read_text()
    assert {name.lower() for name in re.findall(r"NIGHTDESK_(\w+)", text)} <= set(Settings.model_fields)
