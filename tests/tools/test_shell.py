import asyncio
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest
import uvloop

from nightdesk.errors import ToolError
from nightdesk.tools.base import ToolContext
from nightdesk.tools.results import RESULT_LIMIT
from nightdesk.tools.sandbox import SYSTEM_PATH
from nightdesk.tools.shell import SHELL, unavailable_reason
from nightdesk.tools.workspace import Mount
from tests.support.client import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")


def sh(context, command, **arguments) -> str:
    return uvloop.run(SHELL.run(context, {"command": command, **arguments}))


def failure(context, command, **arguments) -> str:
    with pytest.raises(ToolError) as failed:
        sh(context, command, **arguments)
    return str(failed.value)


def has_reader(fifo: Path) -> bool:
    """Tells from outside any namespace whether the process that holds `fifo` open is alive."""
    try:
        os.close(os.open(fifo, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


@pytest.fixture
def without_sandbox(context_with, host, monkeypatch):
    """Builds contexts on a host where `bwrap` cannot start anything."""
    (host / "bin").mkdir()
    (host / "bin/bwrap").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{host / 'bin'}:{os.environ['PATH']}")
    return lambda **changes: context_with(cache_dir=host / "cache", **changes)


@pytest.fixture(params=["sandboxed", "unsandboxed"])
def any_shell(request, context) -> ToolContext:
    if request.param == "sandboxed":
        return context
    return request.getfixturevalue("without_sandbox")(admin=True, allow_unsandboxed_shell=True)


def test_it_answers_with_both_streams_and_keeps_files(any_shell):
    assert sh(any_shell, r"mkdir d; echo out; echo err >&2; cat; printf 'a\0b\377'") == "out\nerr\nab\\xff"
    assert sh(any_shell, "pwd", working_directory="d") == f"{any_shell.workspace.root}/d\n"


def test_a_failure_gives_the_status_and_the_end_of_the_output(any_shell):
    message = failure(any_shell, "seq 100000; exit 3")
    assert message.startswith("The command exited with status 3.")
    assert message.endswith("\n100000")
    assert len(message) < 5000


def test_the_environment_is_clean(any_shell, monkeypatch):
    monkeypatch.setenv("NIGHTDESK_MODEL_API_KEY", "hunter2")
    assert "hunter2" not in sh(any_shell, "env")


def test_long_output_keeps_its_start_and_its_end(context):
    output = sh(context, "echo first; yes | head -c 40000000; echo last")
    assert RESULT_LIMIT - 100 < len(output) <= RESULT_LIMIT
    assert output.startswith("first\n") and output.endswith("last\n") and "bytes are left out" in output


@pytest.mark.parametrize("ending", ["exit", "cancel"])
def test_background_processes_end_with_the_call(any_shell, root, ending):
    os.mkfifo(root / "held")
    command = "sleep 100 <>held & until [ -e go ]; do sleep 0.01; done"

    async def scenario():
        call = asyncio.create_task(SHELL.run(any_shell, {"command": command}))
        await until(lambda: has_reader(root / "held"))
        call.cancel() if ending == "cancel" else (root / "go").touch()
        await asyncio.wait([call])
        await until(lambda: not has_reader(root / "held"))

    asyncio.run(scenario())


def test_the_step_timeout_bounds_the_timeout_and_kills_even_a_daemon(context_with, root):
    os.mkfifo(root / "held")
    message = failure(context_with(step_timeout=1), "setsid sleep 100 <>held & echo begun; sleep 100", timeout=50)
    assert message.startswith("The command was killed after 1 s (NIGHTDESK_STEP_TIMEOUT).")
    assert message.endswith("\nbegun")
    asyncio.run(until(lambda: not has_reader(root / "held")))


@pytest.mark.parametrize(
    "arguments",
    [{"command": "a\0"}, {"command": "x" * 200_000}, {"command": "\ud800"}, {"timeout": 0}]
    + [{"working_directory": path} for path in ("..", "missing")],
)
def test_a_bad_argument_is_named(context, arguments):
    assert failure(context, **{"command": "true", **arguments}).startswith(next(iter(arguments)))


@pytest.mark.parametrize("command", ["free", "df .", "date", "python3 -c 'import json'", "awk 1 /dev/null", "whoami"])
def test_everyday_programs_work(context, command):
    if not shutil.which(command.split()[0], path=SYSTEM_PATH):
        pytest.skip("the host lacks it")
    assert sh(context, f"{command} && echo worked").endswith("worked\n")


def test_only_the_root_and_writable_mounts_can_be_written(context, host):
    assert sh(context, f"cat {host}/library/note; echo new > {host}/shared/note") == "library"
    assert (host / "shared/note").read_text() == "new\n"
    assert "Read-only" in failure(context, f"echo new > {host}/library/note")
    assert "No such file" in failure(context, f"cat {host}/outside/file")
    assert "CapEff:\t0000000000000000" in sh(context, "cat /proc/self/status")


@pytest.mark.parametrize("writable", [False, True])
def test_a_wide_mount_shows_neither_the_data_folder_nor_home(context_with, host, writable):
    found = sh(context_with(Mount(host, writable)), f"echo secret > own; grep -rl secret {host} | sort")
    assert found.split() == [f"{host}/outside/file", f"{host}/srv/state/data/workspaces/run/own"]


def test_a_mounted_home_keeps_its_credentials(context_with, host):
    found = sh(context_with(Mount(host / "home", True)), f"grep -rls secret {host}/home; true")
    assert found.split() == [f"{host}/home/diary"]


def test_the_data_folder_cannot_be_moved_out_of_hiding(context_with, host):
    assert "busy" in failure(context_with(Mount(host, True)), f"mv {host}/srv/state {host}/srv/moved")


def test_a_mount_that_became_a_link_is_refused(context_with, host):
    (host / "link").symlink_to(host / "outside")
    assert "symlink" in failure(context_with(Mount(host / "link", False)), "true")


def test_the_hosts_loopback_is_out_of_reach(context):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "refused" in failure(context, f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}")


@pytest.mark.parametrize(("allowed", "admin"), [(False, False), (False, True), (True, False)])
def test_without_a_sandbox_only_an_allowed_admin_has_a_shell(without_sandbox, allowed, admin):
    context = without_sandbox(admin=admin, allow_unsandboxed_shell=allowed)
    reason = asyncio.run(unavailable_reason(context.settings, admin))
    assert "NIGHTDESK_ALLOW_UNSANDBOXED_SHELL" in reason
    assert failure(context, "true") == reason
