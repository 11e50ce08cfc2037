"""The watcher's step on a small mailbox and on a large one. Two pymaps on loopback are polled in turn."""

import asyncio
import imaplib
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gateway import BenchmarkError
from benchmarks.growth import Samples
from benchmarks.servers import free_port
from nightdesk.accounts.tables import User
from nightdesk.accounts.users import ADMIN
from nightdesk.automations.revisions import create_automation
from nightdesk.desk import Desk
from nightdesk.mail import mailboxes, watcher
from nightdesk.settings import Settings
from nightdesk.startup import open_desk
from nightdesk.values import utc_now

SMALL, LARGE = 100, 10_000
LOGIN = "ada@example.com", "password"
CASES = {"A poll that finds nothing": 0, "A poll that finds one message": 1}
REQUEST = {
    "request_id": "mail",
    "title": "Mail",
    "target": {"bundle_ref": "reminder", "flow_id": "reminder", "input_data": {"prompt": "Mail"}},
    "trigger": {"source_id": "email.received", "source_version": 1},
}


def _append(client: imaplib.IMAP4, count: int, age: timedelta = timedelta()) -> None:
    """In one command (MULTIAPPEND)."""
    arrived = imaplib.Time2Internaldate(utc_now() - age).encode()
    messages = [b"From: bob@example.com\r\nMessage-ID: <%d@x>\r\n\r\nHello." % time.time_ns() for _ in range(count)]
    client.send(
        b"a APPEND INBOX" + b"".join(b" %s {%d+}\r\n%s" % (arrived, len(one), one) for one in messages) + b"\r\n"
    )
    if not (answer := client.readline()).startswith(b"a OK"):
        raise BenchmarkError(f"pymap did not take the messages: {answer!r}")


def _logged_in(pymap: subprocess.Popen[bytes], port: int) -> imaplib.IMAP4:
    while pymap.poll() is None:
        try:
            client = imaplib.IMAP4("127.0.0.1", port)
        except ConnectionError:
            time.sleep(0.1)
        else:
            client.login(*LOGIN)
            return client
    raise BenchmarkError("pymap did not start.")


@contextmanager
def _mailbox(size: int) -> Iterator[tuple[Desk, User, imaplib.IMAP4]]:
    """With an automation that watches it."""
    port = free_port()
    command = [str(Path(sys.executable).with_name("pymap")), "--host", "127.0.0.1", "--port", str(port), "--no-tls"]
    command += ["--no-service", "managesieve", "dict", "--demo-user", LOGIN[0], "--demo-password", LOGIN[1]]
    with ExitStack() as stack:
        pymap = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(pymap.terminate)
        client = stack.enter_context(_logged_in(pymap, port))
        for _ in range(size // SMALL):
            _append(client, SMALL, timedelta(days=30))
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="nightdesk-benchmark-")))
        desk = open_desk(Settings(data_dir=folder, database_url=None, private_addresses=(f"127.0.0.1:{port}",)))
        stack.callback(desk.db.close)
        imap = mailboxes.Server(host="127.0.0.1", port=port, security="none")
        asyncio.run(
            mailboxes.connect(desk, ADMIN, mailboxes.NewMailbox(address=LOGIN[0], password=LOGIN[1], imap=imap))
        )
        with desk.db.read() as session:
            admin = session.get_one(User, ADMIN)
        create_automation(desk, admin, REQUEST, utc_now())
        asyncio.run(watcher.step(desk, ADMIN))
        yield desk, admin, client


def measure(samples: int) -> tuple[Samples, Samples]:
    """The time in all includes pymap's own, which grows with the mailbox."""
    found: tuple[Samples, Samples] = {}, {}
    with _mailbox(SMALL) as small, _mailbox(LARGE) as large:
        for title, arriving in CASES.items():
            for _ in range(samples):
                for (desk, _user, client), times in zip((small, large), found, strict=True):
                    if arriving:
                        _append(client, arriving)
                    began, used = time.perf_counter(), time.process_time()
                    asyncio.run(watcher.step(desk, ADMIN))
                    times.setdefault(f"{title}, in all", []).append(1000 * (time.perf_counter() - began))
                    times.setdefault(f"{title}, Nightdesk's CPU", []).append(1000 * (time.process_time() - used))
        for desk, user, _ in (small, large):
            [watched] = mailboxes.view(desk, user)["watched"]
            if watched["waiting"] != min(samples, watcher.MOST_QUEUED):
                raise BenchmarkError(f"{watched['waiting']} of {samples} messages were read. {watched['last_error']}")
    return found
