"""`nightdesk` in a process forked from one that has done the imports, which are most of what a start costs."""

import multiprocessing
import os
import subprocess
import sys

lazy from cli.main import main

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["cli.main", "cli.processes", "nightdesk.models.exchange", "nightdesk.models.compatible"], on_error="fail"
)


def _become(arguments, environment, folder, log):
    with log.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    main(arguments)


class Fork:
    """The part of Popen that the tests use."""

    def __init__(self, arguments, environment, folder, log):
        self._process = _context.Process(target=_become, args=(list(arguments), environment, folder, log))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("nightdesk", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()
