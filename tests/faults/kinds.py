"""The faults. Each returns once its cause has ended, with a few words on what it did."""

import os
import resource
import shutil
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from functools import partial

import psycopg
from temporalio.service import RPCError

from cli import temporal_store
from tests.faults.relay import MOODS
from tests.faults.site import PARTS
from tests.support import temporal
from tests.support.client import new_id

DAY = 86400


class Faults:
    """With `brief`, no cause lasts longer than a few seconds."""

    def __init__(self, site, work, chance, brief):
        self.site, self.work, self.chance, self.brief = site, work, chance, brief
        self.commits_tried, self.commits_hit = Counter(), Counter()
        self._snapshot()

    def _last(self, *seconds):
        time.sleep(lasting := seconds[0] if self.brief else self.chance.choice(seconds))
        return f"for {lasting} s"

    def kill(self):
        parts = self.chance.choice([*zip(PARTS), PARTS])
        self.site.kill(*parts)
        self.site.start(*parts)
        return " and ".join(parts)

    def kill_during_a_tool(self):
        """When it has had its effect, and before its result is stored."""
        marks = self.work.marking.folder / "marks"
        before, deadline = marks.stat().st_size, time.monotonic() + 120
        while marks.stat().st_size == before:  # the tool lasts 0.3 s more
            assert time.monotonic() < deadline, "No tool was run."
            time.sleep(0.01)
        self.site.kill("worker")
        self.site.start("worker")
        return ""

    def kill_after_a_commit(self):
        """At the place that has been tried least. One from which no commit comes for a while is passed over."""
        places = sorted(place.name for place in (self.site.controls / "commits").iterdir())
        self.chance.shuffle(places)
        for place in sorted(places, key=lambda one: self.commits_tried[one]):
            (fatal := self.site.controls / "fatal" / place).touch()
            deadline = time.monotonic() + (2 if self.brief else 12)
            while fatal.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            try:
                fatal.unlink()
            except FileNotFoundError:
                break
            self.commits_tried[place] += 1000  # it commits only while the work is set up
        self.commits_tried[place] += 1
        self.commits_hit[place] += 1
        while not (dead := self.site.dead()):
            time.sleep(0.01)
        self.site.start(*dead)
        return f"{dead[0]}, in {place}"

    def temporal_unreachable(self):
        os.kill(self.site.pid("temporal"), signal.SIGSTOP)
        try:
            return self._last(3, 3, 12, 60)
        finally:
            os.kill(self.site.pid("temporal"), signal.SIGCONT)

    def temporal_store_deleted(self):
        self.site.kill("temporal")
        temporal_store.delete(self.site.temporal.store)
        self.site.start("temporal")
        return ""

    def _snapshot(self):
        self.site.kill("temporal")
        shutil.rmtree(self.site.folder / "earlier", ignore_errors=True)
        shutil.copytree(self.site.temporal.folder, self.site.folder / "earlier")
        self.site.start("temporal")

    def temporal_store_rolled_back(self):
        """To where it stood at the last such fault."""
        self.site.kill("temporal")
        folder, earlier, later = self.site.temporal.folder, self.site.folder / "earlier", self.site.folder / "later"
        shutil.copytree(folder, later)
        temporal_store.delete(self.site.temporal.store)
        shutil.copytree(earlier, folder, dirs_exist_ok=True)
        shutil.rmtree(earlier)
        later.rename(earlier)
        self.site.start("temporal")
        return ""

    def controllers_terminated(self):
        for automation in [*self.work.scheduled, self.work.probed, self.work.hooked]:
            with suppress(RPCError):  # there is none just now
                temporal.on_workflow(self.site.server, f"automation/{automation.id}", lambda handle: handle.terminate())
        return ""

    @contextmanager
    def _lock(self):
        url = self.site.server.database_url
        if self.site.on_postgres:
            with psycopg.connect(url) as connection:
                connection.execute("LOCK TABLE change, automation, run IN EXCLUSIVE MODE")
                yield
        else:
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield

    def database_locked(self):
        with self._lock():
            return self._last(3, 3, 12, 35)

    def database_restarted(self):
        self.site.database.stop(how := self.chance.choice([signal.SIGINT, signal.SIGQUIT]))
        self.site.database.start()
        return "cleanly" if how == signal.SIGINT else "as after a crash"

    def disk_full(self):
        """No process of Nightdesk's or Temporal's can write to any file."""
        pids = [self.site.pid(part) for part in PARTS]
        before = [resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY)) for pid in pids]
        lasted = self._last(3, 3, 12)
        for pid, limits in zip(pids, before, strict=True):
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
        if "temporal" in self.site.dead():  # it may give up, and `serve` then starts it again
            self.site.start("temporal")
        return lasted

    def clock_stepped(self):
        """And then put right."""
        self.site.set_clock(step := self.chance.choice([5, -5, 2 * DAY, -2 * DAY]))
        lasted = self._last(3, 8)
        self.site.set_clock(0)
        return f"by {step} s {lasted}"

    def service_misbehaves(self):
        name, mood = self.chance.choice(sorted(self.site.relays)), self.chance.choice(MOODS)
        relay = self.site.relays[name]
        before, deadline = relay.misbehaved, time.monotonic() + 20
        relay.misbehave(mood)
        while relay.misbehaved == before and time.monotonic() < deadline:
            time.sleep(0.05)
        lasted = self._last(1, 1, 18 if mood == "hangs" else 4)
        relay.behave()
        return f"the {name} {mood} {lasted}"

    def overload(self):
        """Three times as many commands as there are sandboxes, while the worker gets a tenth of its CPU time."""
        rebuilt_count = self._count_rebuilt_workflows()
        for automation in self.work.burst:
            self.work.insist(partial(automation.try_command, "run_now", new_id()))
        duration = 3 if self.brief else self.chance.choice([6, 15, 30])
        worker_pid, deadline = self.site.pid("worker"), time.monotonic() + duration
        while time.monotonic() < deadline:
            os.kill(worker_pid, signal.SIGSTOP)
            try:
                time.sleep(2.7)
            finally:
                os.kill(worker_pid, signal.SIGCONT)
            time.sleep(0.3)
        if self._count_rebuilt_workflows() > rebuilt_count:
            self.work.surprises.append("overload: a workflow was terminated")
        return f"for {duration} s"

    def _count_rebuilt_workflows(self):
        return self.site.processes["worker"].output().count("It is rebuilt from the database")

    def deck(self):
        """Every kind, the kills and the services more often, in a random order."""
        kinds = [self.temporal_unreachable, self.temporal_store_deleted, self.temporal_store_rolled_back]
        kinds += [self.controllers_terminated, self.database_locked, self.disk_full, self.clock_stepped]
        kinds += [self.kill_during_a_tool, self.overload]
        kinds += [self.database_restarted] if self.site.on_postgres else []
        kinds += [self.kill, self.kill_after_a_commit, self.service_misbehaves] * (1 if self.brief else 4)
        self.chance.shuffle(kinds)
        return kinds
