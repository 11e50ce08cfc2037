import socket
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import httpx2
import pytest
from alembic import command

from cli.embedded_temporal import running_endpoints
from nightdesk.db.database import Database
from nightdesk.db.schema import alembic_config, migrate
from tests.support import postgres
from tests.support.client import Client, agent, built_in, eventually, refusal, schedule
from tests.support.server import PROGRAM, ROOT, free_port


def complaint(server, *arguments):
    process = server.spawn(*arguments or ["serve"], program=PROGRAM)
    assert process.popen.wait(60) == 1
    [line] = process.output().splitlines()
    return line


def test_a_first_start_makes_the_admin_and_says_where_everything_is(new_server):
    server = new_server(admin_token=None, model=None, model_base_url=None).start(program=PROGRAM)
    token_file = server.data_dir / "auth" / "bootstrap-admin-token"
    admin = Client(server.url, token := token_file.read_text().strip())
    assert admin.get("/me")["principal"]["admin"] is True
    assert [stat.S_IMODE(path.stat().st_mode) for path in (server.data_dir, token_file)] == [0o700, 0o600]
    assert token.encode() not in server.stored()
    ui_url = running_endpoints(server.data_dir).ui_url
    assert f"http://localhost:{server.port}" in server.process.output()
    assert ui_url in server.process.output()
    assert [client.get(ui_url).status_code for client in (httpx2, admin.http)] == [401, 200]

    assert admin.create(built_in("reminder", prompt="Stretch"), schedule()).reaches(1)["notify"]["body"] == "Stretch"
    no_model = admin.send("POST", "/automations", admin.request(agent("Hello")))
    assert refusal(no_model) == (422, "invalid_definition", "target.input_data._runtime.model")
    assert "NIGHTDESK_MODEL" in no_model.text


def test_a_busy_port_gives_one_line(new_server):
    server = new_server()
    with socket.create_server(("127.0.0.1", server.port)):
        assert "--port" in complaint(server)


def test_a_second_embedded_temporal_on_one_folder_gives_one_line(new_server, server):
    assert str(server.data_dir) in complaint(new_server(data_dir=server.data_dir))


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"data_dir": "/dev/null/data"}, "NIGHTDESK_DATA_DIR"),
        ({"temporal_address": f"127.0.0.1:{free_port()}"}, "NIGHTDESK_TEMPORAL_ADDRESS"),
        ({"max_steps": "many"}, "NIGHTDESK_MAX_STEPS"),
        ({"admin_token": "short"}, "NIGHTDESK_ADMIN_TOKEN"),
    ],
    ids=["folder", "temporal", "number", "token"],
)
def test_a_bad_setting_gives_one_line_that_names_it(new_server, settings, named):
    assert named in complaint(new_server(**settings))


def test_an_unknown_namespace_gives_one_line(new_server, server):
    lost = new_server(temporal_address=server.temporal_address, temporal_namespace="absent")
    assert "NIGHTDESK_TEMPORAL_NAMESPACE" in complaint(lost)


def test_a_worker_with_no_server_gives_one_line(new_server):
    assert "serve --no-worker" in complaint(new_server(), "worker")


def test_worker_py_runs_a_worker_with_its_arguments(new_server, server, tmp_path):
    split = new_server("--no-worker", temporal_address=server.temporal_address, temporal_task_queue="split").start()
    del split.settings["data_dir"]
    split.settings["database_url"] = postgres.databases.get(split.data_dir)
    split.spawn(
        "--data-dir", str(split.data_dir), program=("env", f"XDG_DATA_HOME={tmp_path}", sys.executable, "worker.py")
    )
    assert split.admin.create(trigger=schedule()).reaches(1)["status"] == "completed"
    eventually(lambda: split.health()["status"] == "healthy")


def test_the_migrations_equal_the_tables(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/test.db")) as db:
        migrate(db)
        with db.write() as session:
            assert command.check(alembic_config(session.connection())) is None


@pytest.mark.sqlite
def test_data_from_a_newer_release_is_refused(new_server):
    server = new_server()
    server.data_dir.mkdir()
    with closing(sqlite3.connect(server.data_dir / "nightdesk.db")) as db:
        db.executescript("CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999');")
    assert "newer Nightdesk" in complaint(server)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(new_server, server, tmp_path, source):
    def uv(*arguments):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True, cwd=tmp_path)

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", "--constraint", ROOT / "constraints.txt", package)
    installed = new_server(temporal_address=server.temporal_address, temporal_task_queue=source)
    installed.start(program=[tmp_path / "env/bin/nightdesk"], cwd=tmp_path)
    assert installed.admin.create(built_in("reminder", prompt="Hi"), schedule()).reaches(1)["answer"] == "Hi"
    assert installed.admin.http.get(f"{installed.url}/extension.zip").content.startswith(b"PK")
