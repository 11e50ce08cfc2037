import asyncio
import shutil
import socket
import subprocess
import sys

import pytest

from nightdesk.errors import OutcomeUnknownError, ToolError
from nightdesk.tools import sandbox_remedy
from nightdesk.tools.sandbox import SYSTEM_PATH
from nightdesk.tools.shell import unavailable_reason
from tests.tools.test_shell import failure, sh, without_sandbox  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap runs only on Linux")


def require_programs(*programs):
    if not all(shutil.which(program, path=SYSTEM_PATH) for program in programs):
        pytest.skip(f"the host lacks one of {programs}")


def test_a_failure_has_the_status_and_the_last_lines_once_without_control_codes(context):
    progress = r"for n in $(seq 2000); do printf '\rcopying %s' $n; done; echo"
    lines = failure(context, rf"seq -f 'line %g of the log' 400; {progress}; printf '\e[31mERROR\e[0m\n'; exit 3")
    status, mark, first_line, *_, last_log_line, progress_line, error_line = lines.split("\n")
    assert (status, mark) == ("The command exited with status 3.", "[Earlier output is left out.]")
    assert first_line.startswith("line ")
    assert (last_log_line, progress_line, error_line) == ("line 400 of the log", "copying 2000", "ERROR")


def test_successful_output_has_no_control_codes(context):
    assert sh(context, r"printf '1%%\r100%%\n\e[32mok\e[0m\n'") == "100%\nok\n"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("missing-program", "status 127. The sandbox has only the programs in /usr/local/bin"),
        ("cat /srv/report.csv", "NIGHTDESK_FOLDERS"),
        ("touch /usr/file", ":rw"),
        ("echo 'git: Could not resolve host: git.example'; exit 128", "NIGHTDESK_SHELL_NETWORK"),
        ("echo 'Cannot connect at unix:///var/run/docker.sock'; exit 1", "the host's services"),
    ],
)
def test_the_first_line_explains_a_failure_that_the_sandbox_can_cause(context, command, expected):
    assert expected in failure(context, command).partition("\n")[0]


def test_a_connection_failure_in_a_pipeline_fails_the_command(context):
    require_programs("curl")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        message = failure(context, f"curl -s http://127.0.0.1:{listener.getsockname()[1]} | head -1")
    assert "curl could not connect. The sandbox's localhost is its own" in message


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("missing-program; echo done", "could not run or open 'missing-program'"),
        ("echo report > /usr/report; echo done", "could not run or open '/usr/report'"),
        ("cd /srv/app; echo done", "cannot access /srv/app"),
        ("grep error /var/log/syslog | wc -l", "cannot access /var/log/syslog"),
        ("du -s /var | sort", "cannot access /var"),
        ("sh -c 'exit 2' | gzip > dump.gz", "Stage 1 of its last pipeline exited with status 2"),
        ("if [ -d . ]; then missing-program; fi; echo done", "could not run or open 'missing-program'"),
        ("ls missing-file | wc -l", "Stage 1 of its last pipeline exited with status 2"),
        ("ls /srv/backups/*.tgz | tail -1", "cannot access /srv/backups/*.tgz"),
        ("df /tmp", "sandbox's figures for /tmp"),
        ("ps aux 2>/dev/null | wc -l", "ps saw only the sandbox"),
        ("pgrep nginx || echo down", "pgrep saw only the sandbox"),
        (" \n", "cannot be blank"),
    ],
)
def test_an_exit_status_of_zero_does_not_hide_a_failure(context, command, expected):
    require_programs("ps", "pgrep")
    assert expected in failure(context, command)


@pytest.mark.parametrize(
    "command",
    [
        "missing-program || true",
        "false | cat; exit 0",
        "yes | head -1",
        "echo a | grep b | wc -l",
        "ls *.log 2>/dev/null | wc -l",
        "echo 'bash: line 1: x: command not found' > log; cat log",
        "echo 'app: /srv/x: No such file or directory' | tr x y",
        "ls -t *.bak | tail -n +8 | xargs -r rm --",
        "echo /dev/null | xargs grep -l text | wc -l",
        "seq 2 | while read n; do [ $n = 1 ] && echo $n; done | sort",
        "if missing-program --version; then echo found; else echo absent; fi",
        ". /etc/profile; source ~/.bashrc; echo done",
        "ps -p $$",
        "sleep 100 & ps aux; kill $!",
        "true & wait",
        "set -eu; df -h; df -h . /",
    ],
)
def test_handled_and_benign_statuses_succeed(context, command):
    require_programs("ps")
    assert sh(context, f"echo started; {command}").startswith("started\n")


@pytest.mark.parametrize(
    ("command", "arguments", "expected"),
    [
        ("sleep 100", {"timeout": 0.2}, "killed after 0.2 s"),
        ("kill -TERM $$", {}, "killed by SIGTERM"),
        ("nohup sleep 100 >log 2>&1 &", {}, "background jobs were still running"),
    ],
)
def test_a_killed_command_has_an_unknown_outcome(context, command, arguments, expected):
    with pytest.raises(OutcomeUnknownError, match=expected):
        sh(context, command, **arguments)


def test_an_unsandboxed_failure_does_not_mention_the_sandbox(without_sandbox):  # noqa: F811
    with pytest.raises(ToolError, match=r"^The command exited with status 127\.\n"):
        sh(without_sandbox(admin=True, allow_unsandboxed_shell=True), "missing-program")


@pytest.mark.parametrize(
    ("sysctl", "value", "expected_content", "expected_command"),
    [
        (
            "kernel/apparmor_restrict_unprivileged_userns",
            1,
            'abi <abi/4.0>,\nprofile nightdesk-bwrap "{bwrap}" flags=(unconfined) {{ userns, }}\n',
            "sudo apparmor_parser --replace /etc/apparmor.d/nightdesk-sandbox",
        ),
        ("kernel/unprivileged_userns_clone", 0, "kernel.unprivileged_userns_clone=1\n", "sudo sysctl --system"),
    ],
)
def test_a_blocked_sandbox_gives_the_commands_that_enable_it(
    without_sandbox,  # noqa: F811
    host,
    monkeypatch,
    sysctl,
    value,
    expected_content,
    expected_command,
):
    (host / "sys/kernel").mkdir(parents=True)
    (host / "sys" / sysctl).write_text(f"{value}\n")
    monkeypatch.setattr(sandbox_remedy, "SYSCTL_DIRECTORY", host / "sys")
    context = without_sandbox()
    reason = asyncio.run(unavailable_reason(context.settings, admin=False))
    assert failure(context, "true") == reason
    assert "UNSANDBOXED" not in reason
    _, write_command, load_command = reason.split("\n")
    content = subprocess.check_output(write_command.partition(" | sudo tee ")[0], shell=True, text=True)
    assert content == expected_content.format(bwrap=(host / "bin/bwrap").resolve())
    assert load_command == expected_command
