"""An installation to break: the API, a worker and Temporal as separate processes, and the services around them."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil

from cli.temporal_process import TemporalProcess
from cli.temporal_program import locate_temporal
from nightdesk.settings import load_settings
from tests.faults.launch import ZERO
from tests.faults.relay import Relay
from tests.support import postgres
from tests.support.client import eventually
from tests.support.mail import MailServers
from tests.support.receiver import Receivers
from tests.support.scripted_model import ScriptedModel
from tests.support.server import Server, free_port

PARTS = ("api", "worker", "temporal")


class Site(ExitStack):
    def __init__(self, folder, on_postgres):
        super().__init__()
        self.folder, self.controls, self.on_postgres = folder, folder / "controls", on_postgres
        self.processes, self.database = {}, None

    def __enter__(self):
        try:
            self._open()
        except BaseException:
            self.close()
            raise
        return self

    def _open(self):
        for name in ("controls/commits", "controls/fatal", "temporal"):
            (self.folder / name).mkdir(parents=True)
        (self.controls / "clock").touch()
        self.set_clock(0)
        self._start_services()
        # A child ends with the thread that started it.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        program = self._await(locate_temporal(load_settings().cache_dir))
        lock = self.enter_context((self.folder / "temporal" / "lock").open("ab"))
        self.temporal = TemporalProcess(
            program, self.folder / "temporal", "default", free_port(), ("127.0.0.1", free_port()), lock
        )
        self.callback(self.kill, "temporal")
        if self.on_postgres:
            self.database = postgres.Cluster()
            self.callback(self.database.remove)
        self.server = Server(
            self.folder,
            database_url=self.database and self.database.new_database(),
            temporal_address=f"127.0.0.1:{self.temporal.port}",
            temporal_wait=120,
            model="openai-compatible:scripted",
            model_base_url=f"http://127.0.0.1:{self.relays['model'].port}/v1",
            step_timeout=8,
            max_sandboxes=8,
            mail_poll_seconds=5,
            private_addresses=",".join(f"127.0.0.1:{self.relays[name].port}" for name in ("mailbox", "receiver")),
        )
        self.callback(self.kill, "api", "worker")
        self.start("temporal", "api")
        self.start("worker")

    def _start_services(self):
        self.model, self.receivers = self.enter_context(ScriptedModel()), self.enter_context(Receivers())
        self.mail = MailServers(self.folder)
        self.callback(self.mail.close)
        self.relays = {
            "model": Relay(urlsplit(self.model.url).port),
            "receiver": Relay(int(self.receivers.address.partition(":")[2])),
            "mailbox": Relay(self.mail.ports["imap"], b"* BYE [LIMIT] Too many connections\r\n", speaks_first=True),
        }
        for relay in self.relays.values():
            self.callback(relay.close)

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def set_clock(self, offset):
        """Nightdesk's alone. Temporal keeps the machine's time."""
        os.utime(self.controls / "clock", (ZERO + offset, ZERO + offset))

    def start(self, *parts):
        """Returns once they answer."""
        program = ("env", f"FAULT_CONTROLS={self.controls}", sys.executable, "-m", "tests.faults.launch")
        for part, arguments in {"api": ("serve", "--no-worker"), "worker": ("worker",)}.items():
            if part in parts:
                self.processes[part] = self.server.spawn(*arguments, program=program)
        if "temporal" in parts:
            self._temporal_pid = self._await(self.temporal.start())
        for part, greeting in {"api": "Admin token", "worker": "Working for"}.items():
            if part in parts:
                eventually(lambda part=part, greeting=greeting: self._has_said(part, greeting), timeout=120)

    def _has_said(self, part, greeting):
        assert self.processes[part].popen.poll() is None, self.processes[part].output()
        return greeting in self.processes[part].output()

    def pid(self, part):
        return self._temporal_pid if part == "temporal" else self.processes[part].popen.pid

    def kill(self, *parts):
        for part in parts:
            if part == "temporal":
                self._await(self.temporal.stop())
            elif part in self.processes:
                self.processes[part].stop(signal.SIGKILL)

    def dead(self):
        ended = [part for part, process in self.processes.items() if process.popen.poll() is not None]
        return ended + ([] if psutil.pid_exists(self._temporal_pid) else ["temporal"])
