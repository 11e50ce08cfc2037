import asyncio
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from nightdesk.tools import sandbox_root, sandbox_system, shell
from nightdesk.tools.sandbox import SYSTEM_PATH, find_sandbox
from tests.tools.test_shell import failure, sh
from tests.tools.test_shell_verdict import require_programs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")

JAVA_SOURCE = """class Main { public static void main(String[] arguments) throws Exception {
    System.out.println(javax.net.ssl.SSLContext.getDefault().getProtocol() + java.time.ZoneId.systemDefault()); } }"""


def run_on_host(command, cwd):
    env = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "HOME": str(cwd)} | {"TZ": os.getenv("TZ")}
    env = {name: value for name, value in env.items() if value}
    return subprocess.check_output(["bash", "-c", command], env=env, cwd=cwd, text=True, stderr=subprocess.STDOUT)


@pytest.mark.parametrize(
    "command",
    [
        "df --output=source,size /",
        "df --output=source,size {host}/library",
        "stat -f -c '%T %b' /",
        "grep MemTotal /proc/meminfo",
        "id -un",
        "date +%Z; readlink /etc/localtime; true",
        "java Main.java",
        "perl -MNet::Config -e 'print scalar keys %NetConfig'",
        "python3 -c 'import ssl; print(ssl.create_default_context().cert_store_stats())'",
        "fc-match monospace",
        "dpkg-query -W bash",
    ],
)
def test_a_command_prints_what_it_prints_on_the_host(context, host, root, command):
    require_programs(command.split()[0])
    (root / "Main.java").write_text(JAVA_SOURCE)
    command = command.replace("{host}", str(host))
    assert sh(context, command) == run_on_host(command, root)


def test_df_lists_the_hosts_root_and_no_tmpfs(context):
    rows = [line.split() for line in sh(context, "df --output=fstype,target").splitlines()]
    assert "/" in [row[1] for row in rows]
    assert "tmpfs" not in [row[0] for row in rows]


def test_df_fails_when_the_root_cannot_be_on_the_hosts_filesystem(context, host, monkeypatch):
    sandbox = replace(asyncio.run(find_sandbox(context.settings)), root_parent=host / "missing")
    monkeypatch.setattr(shell, "find_sandbox", lambda _settings: asyncio.sleep(0, sandbox))
    assert sh(context, "echo works") == "works\n"
    assert "sandbox's figures for /" in failure(context, "df /")


def test_files_of_etc_that_can_hold_credentials_are_absent(context):
    names = {"shadow", "gshadow", "environment", "fstab", "pip.conf", "npmrc", "gitconfig", "ssh", "machine-id"}
    assert names.isdisjoint(sh(context, "ls /etc").split())
    assert sh(context, "find /etc -path /etc/ssl/private -o -path /etc/maven/settings.xml") == ""


def test_private_files_in_an_allowlisted_directory_are_masked(context, host, monkeypatch):
    modes = {"java-17/java.security": 0o644, "java-17/jmx.conf": 0o600, "java-17/server.key": 0o644}
    for name, mode in (modes | {"java-17/private/store": 0o644, "service.env": 0o644}).items():
        (path := host / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
        path.chmod(mode)
    (host / "etc/java-17/private").chmod(0o700)
    monkeypatch.setattr(sandbox_system, "CONFIGURATION_DIRECTORY", str(host / "etc"))
    assert sh(context, f"grep -rls content {host}/etc; true") == f"{host}/etc/java-17/java.security\n"


def test_a_user_who_is_not_in_etc_passwd_has_a_name(context, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    assert sh(context, "getent passwd 54321").startswith("nightdesk:x:54321:")


def test_only_unlocked_old_roots_are_removed(tmp_path):
    with ExitStack() as cleanup:
        in_use = sandbox_root.create_root(cleanup, tmp_path, [Path("/home"), Path("/home/user")])
        stale, recent = (tmp_path / f"{sandbox_root.PREFIX}{name}" for name in ("stale", "recent"))
        (stale / "home").mkdir(sandbox_root.UNLISTABLE_MODE, parents=True)
        recent.mkdir()
        for root in (in_use, stale):
            os.utime(root, (0, 0))
        sandbox_root.remove_stale_roots(tmp_path)
        assert set(tmp_path.iterdir()) == {in_use, recent}
    assert list(tmp_path.iterdir()) == [recent]
