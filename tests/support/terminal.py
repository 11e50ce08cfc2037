"""A person at a terminal in Paris, who runs the real command."""

import json
import os
import pty
import subprocess
from contextlib import suppress

from tests.support.server import PROGRAM, ROOT, Process, environment


class Terminal:
    def __init__(self, folder, **settings):
        self.folder, self.settings, self._started = folder, settings, []
        self.env = environment(settings) | {"TZ": "Europe/Paris", "PYTHONPATH": str(ROOT), "TERM": "xterm"}

    def attempt(self, *arguments, stdin=""):
        options = {"env": self.env, "cwd": self.folder, "capture_output": True, "encoding": "utf-8", "timeout": 100}
        done = subprocess.run([*PROGRAM, *arguments], input=stdin, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def __call__(self, *arguments, **options):
        """What a command that succeeds prints."""
        done = self.attempt(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options))

    def fails(self, code, *arguments, **options):
        """What a command that ends with this code complains of."""
        done = self.attempt(*arguments, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr

    def on_screen(self, *arguments):
        """All that reaches a real terminal."""
        ours, theirs = pty.openpty()
        env, shown = self.env | {"COLUMNS": "160"}, b""
        with subprocess.Popen([*PROGRAM, *arguments], env=env, stdin=theirs, stdout=theirs, stderr=theirs):
            os.close(theirs)
            with suppress(OSError):
                while chunk := os.read(ours, 4096):
                    shown += chunk
        os.close(ours)
        return shown.decode()

    def start(self, *arguments):
        log = self.folder / f"command-{id(self)}-{len(self._started)}"
        self._started.append(Process(arguments, self.settings, log, PROGRAM))
        return self._started[-1]

    def close(self):
        for process in self._started:
            process.stop()
