"""A real PostgreSQL for the tests, started on first use. It listens only on a socket in a private folder."""

import atexit
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

import psycopg
from platformdirs import user_cache_path

from nightdesk.programs import locate
from tests.support.browser import run_apart
from tests.support.client import eventually

PASSWORD = "the-database-password"
# Set by `pytest --postgres`: every server then keeps its data in PostgreSQL.
everywhere = False
# The URL for each data folder of such a server.
databases = {}


def _programs():
    folder = user_cache_path("nightdesk")
    if os.geteuid() == 0:  # the user that it runs as cannot read root's home
        folder = Path(tempfile.gettempdir()) / "nightdesk-test-programs"
        folder.mkdir(mode=0o755, exist_ok=True)
        assert folder.lstat().st_uid == 0, f"{folder} belongs to another user"
    return run_apart(locate("initdb", "postgresql", folder)).resolve().parent


class Cluster:
    def __init__(self):
        self.programs, self.folder = _programs(), Path(tempfile.mkdtemp(prefix="nightdesk-pg-"))
        self.how = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.how |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        # It sorts as English does, like most databases in use and unlike SQLite.
        locale = "--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"
        command = [self.programs / "initdb", "data", "--username=nightdesk", "--auth=trust", "--no-sync", *locale]
        made = subprocess.run(command, capture_output=True, text=True, **self.how)
        assert made.returncode == 0, made.stderr
        self.start()

    def start(self):
        command = [self.programs / "postgres", "-D", "data", "-h", "", "-k", self.folder, "-p", "5432", "-N", "200"]
        with (self.folder / "log").open("ab") as log:
            self.popen = subprocess.Popen(command, stdout=log, stderr=log, **self.how)
        eventually(self._answers)

    def _answers(self):
        assert self.popen.poll() is None, (self.folder / "log").read_text()
        try:
            return self.run("SELECT 1")
        except psycopg.OperationalError:
            return None

    def run(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            return connection.execute(statement).statusmessage

    def url(self, database):
        return f"postgresql://nightdesk:{PASSWORD}@/{database}?host={self.folder}&port=5432"

    def new_database(self, options=""):
        name = f"test_{uuid.uuid4().hex}"
        self.run(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def stop(self, how=signal.SIGINT):
        self.popen.send_signal(how)
        self.popen.wait(60)

    def remove(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)


@cache
def cluster():
    atexit.register((started := Cluster()).remove)
    return started


def contents(url):
    with psycopg.connect(url) as connection:
        cursor = connection.cursor()
        data = bytearray()
        for (table,) in cursor.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall():
            with cursor.copy(f'COPY "{table}" TO STDOUT (FORMAT binary)') as blocks:
                data += b"".join(blocks)
    return bytes(data)


def database_of(data_dir):
    if data_dir not in databases:
        databases[data_dir] = cluster().new_database()
    return databases[data_dir]
