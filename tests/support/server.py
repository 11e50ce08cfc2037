"""Real Nightdesk processes for tests."""

import os
import re
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path

import httpx2

from cli.embedded_temporal import running_endpoints
from cli.ports import claim_port
from tests.support import postgres
from tests.support.client import Client, eventually
from tests.support.forks import Fork

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "temporal_workflow"
PROGRAM = (sys.executable, "-m", "cli")
ADMIN_TOKEN = "the-admin-token-of-the-tests"
_claims = ExitStack()


def free_port():
    """Claimed for as long as this process lives, so that nothing takes it while its server is down."""
    return _claims.enter_context(claim_port())


def install_documented_source(folder, more_entry_points=""):
    """A server that has `folder` on its PYTHONPATH gets the trigger source of docs/extending.md."""
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)[1]
    (folder / "my_sources.py").write_text(example)
    (info := folder / "my_sources-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-sources\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[nightdesk.trigger_sources]\ndates = my_sources:Dates{more_entry_points}")


def environment(settings):
    settings = {"database_url": postgres.databases.get(settings.get("data_dir"))} | settings
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NIGHTDESK_", "OPENAI_", "ANTHROPIC_"))}
    return inherited | {
        f"NIGHTDESK_{name.upper()}": str(value) for name, value in settings.items() if value is not None
    }


class Process:
    """`nightdesk <arguments>` with only these settings: a new `program`, or else a fork, which starts sooner."""

    def __init__(self, arguments, settings, log, program=None, cwd=ROOT):
        self.log = log
        env = environment(settings)
        with log.open("ab") as output:
            if program or "PYTHONPATH" in env:  # which Python reads only as it starts
                command = [*(program or PROGRAM), *arguments]
                self.popen = subprocess.Popen(command, env=env, cwd=cwd, stdout=output, stderr=output)
            else:
                self.popen = Fork(arguments, env, cwd, log)

    def output(self):
        return self.log.read_text()

    def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return self.popen.wait(60)


class Server:
    """As a context manager, it stops at the end whatever processes it has started."""

    def __init__(self, folder, *arguments, **settings):
        self.folder, self.arguments, self.port = folder, arguments, free_port()
        self.data_dir = folder / "data"
        self.url = f"http://127.0.0.1:{self.port}"
        defaults = {"data_dir": self.data_dir, "port": self.port, "admin_token": ADMIN_TOKEN}
        self.settings = defaults | settings
        if postgres.everywhere and "database_url" not in settings:
            self.settings["database_url"] = postgres.database_of(self.settings["data_dir"])
        self.admin = Client(self.url, ADMIN_TOKEN, "admin")
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def spawn(self, *arguments, **options):
        process = Process(arguments, self.settings, self.folder / f"process-{len(self.processes)}.log", **options)
        self.processes.append(process)
        return process

    def start(self, **options):
        self.process = self.spawn("serve", *self.arguments, **options)
        eventually(self._answers, timeout=110)
        return self

    def _answers(self):
        assert self.process.popen.poll() is None, self.process.output()
        try:
            return self.health()
        except httpx2.TransportError:
            return None

    def start_worker(self, **options):
        worker = self.spawn("worker", **options)
        eventually(lambda: "Working for" in worker.output())
        return worker

    def health(self):
        return self.admin.http.get(f"{self.url}/api/health").json()

    @property
    def temporal_address(self):
        return self.settings.get("temporal_address") or running_endpoints(self.data_dir).address

    def shared_temporal(self):
        """Settings that put another server on this one's Temporal, with a task queue of its own."""
        return {"temporal_address": self.temporal_address, "temporal_task_queue": str(uuid.uuid4())}

    @property
    def database_url(self):
        return self.settings.get("database_url") or f"sqlite:///{self.data_dir / 'nightdesk.db'}"

    def stored(self):
        """The bytes in its database, in which to look for secrets."""
        if url := self.settings.get("database_url"):
            return postgres.contents(url)
        return b"".join(file.read_bytes() for file in self.data_dir.glob("nightdesk.db*"))

    def new_user(self, **fields):
        user_id = f"user-{uuid.uuid4().hex[:12]}"
        return Client(self.url, self.admin.post("/admin/users", {"user_id": user_id, **fields})["token"], user_id)

    def close(self):
        for process in reversed(self.processes):
            process.stop()
