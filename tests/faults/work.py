"""What people and programs do while things break. Each keeps what it was promised, to be checked at the end."""

import random
import re
import threading
import time
from contextlib import suppress

import httpx2
from sqlalchemy.exc import DBAPIError

from nightdesk.base64url import encoded
from nightdesk.errors import Refusal
from tests.support import flows
from tests.support.broker import new_agent, window
from tests.support.client import Client, agent, built_in, new_id, retries, schedule, webhook
from tests.support.mail import PASSWORD, USERNAME, letter
from tests.support.scripted_model import call, say

BODY = flows.code_flow("return trigger['body']['id']", "trigger")
# Each start and each end appends a line, so the log shows how often a command ran and how often it finished.
NUMBERED_COMMAND = "echo start >> log; sleep 1; echo end >> log"
BURST_COMMAND = "echo start >> log; sleep 2; echo end >> log"
BURST_SIZE = 24


def _leave_a_mark(body):
    """Each reply names a new mark, so a mark that is there twice is a call that ran twice."""
    if body["messages"][-1]["role"] == "tool":
        return say("Marked.")
    return call("execute_command", command=f"echo {new_id()} >> marks; sleep 0.3")


def build_alert_text(occurrence_index, alert_number):
    """Too long for one ntfy message. No other alert has any of its words."""
    return " ".join(f"o{occurrence_index}a{alert_number}w{word_index}" for word_index in range(600))


def _send_two_alerts(body):
    occurrence_index = re.search(r"occurrence (\d+)", str(body["messages"]))[1]
    result_count = sum(message["role"] == "tool" for message in body["messages"])
    if result_count == 2:
        return say("Sent.")
    return call("notify_user", message=build_alert_text(occurrence_index, result_count))


class Work:
    def __init__(self, site, seed):
        self.site, self.seed, self._stopping = site, seed, threading.Event()
        self.me = me = Client(site.server.url, site.server.admin.token, "admin")
        me.http.timeout = 40
        self.commands, self.answers, self.deliveries, self.letters, self.signatures = [], {}, [], [], []
        self.surprises = []
        self.receiver = site.receivers.new()
        self.receiver.url = f"http://127.0.0.1:{site.relays['receiver'].port}/{self.receiver.key}"
        self.receiver.subscribe(me)
        self.phone = site.receivers.new()
        me.post("/channels", {"address": f"ntfy://127.0.0.1:{site.relays['receiver'].port}/{self.phone.key}"})
        imap = {"host": "127.0.0.1", "port": site.relays["mailbox"].port, "security": "none"}
        me.ok(
            "PUT", "/me/email", {"address": "ada@example.com", "username": USERNAME, "password": PASSWORD, "imap": imap}
        )
        site.model.script("Leave a mark", _leave_a_mark)
        site.model.script("Send two alerts", _send_two_alerts)
        echo, mail = me.publish(flows.ECHO), {"source_id": "email.received", "source_version": 1}
        self.ticking = me.create(echo, schedule(every="4s"))
        self.probed = me.create(echo)
        self.commanded = me.create(echo, schedule(every="9s"))
        self.marking = me.create(agent("Leave a mark"), schedule(every="7s"), policy=retries(2))
        self.commanding = me.create(
            built_in("command", command=NUMBERED_COMMAND), schedule(every="10s"), policy=retries(3)
        )
        self.alerting = me.create(agent("Send two alerts"), schedule(every="19s"), policy=retries(2))
        self.burst = [me.create(built_in("command", command=BURST_COMMAND)) for _ in range(BURST_SIZE)]
        self.failing = me.create(me.publish(flows.FAILS), schedule(every="17s"), policy=retries(2))
        self.reminding = me.create(built_in("reminder", prompt="Stretch."), schedule(every="13s"))
        self.asking = me.create(me.publish(flows.ASKS), schedule(every="11s"))
        self.hooked = me.create(me.publish(BODY), webhook())
        self.mailed = me.create(me.publish(flows.SUBJECTS), mail | {"config": {"uses_model": False}})
        self.scheduled = [self.ticking, self.commanded, self.marking, self.failing, self.reminding, self.asking]
        self.scheduled += [self.commanding, self.alerting]
        self._hook, self.bot = self.hooked.hook()["url"], new_agent(site.server, me)
        self._open = [
            self.bot.enrol(userName=f"ada{n}", userHandle=encoded(b"a%d" % n), policy=window(6 * 3600))
            for n in range(8)
        ]
        self._guarded = [self.bot.enrol(userName=f"bob{n}", userHandle=encoded(b"b%d" % n)) for n in range(8)]
        doings = {self._command: 2, self._answer: 1, self._deliver: 5, self._write: 8, self._sign_in: 6}
        self._threads = [threading.Thread(target=self._repeat, args=one, daemon=True) for one in doings.items()]

    def begin(self):
        for thread in self._threads:
            thread.start()

    def end(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join(90)

    def _repeat(self, doing, seconds):
        chance = random.Random(f"{self.seed} {doing.__name__}")
        while not self._stopping.wait(chance.uniform(0, 2 * seconds)):
            try:
                doing(chance)
            except Exception as error:
                self.surprises.append(f"{doing.__name__}: {error!r}")

    def insist(self, send):
        """The same request again until it has a verdict, as a careful client does."""
        while True:
            with suppress(httpx2.TransportError):
                if (response := send()).status_code < 500 and response.status_code != 429:
                    return response
            time.sleep(0.3)

    def _command(self, chance):
        name, command_id = chance.choice(["pause", "resume", "run_now", "stop_current", "revise"]), new_id()
        payload = {"changes": {"title": command_id}} if name == "revise" else {}
        response = self.insist(lambda: self.commanded.try_command(name, command_id, **payload))
        assert response.status_code in (200, 409), response.text
        if response.status_code == 200:
            self.commands.append(command_id)

    def _answer(self, _chance):
        summary = self.insist(lambda: self.me.send("GET", self.asking.path)).json()["summary"]
        for wait in summary["attention"]["waits"]:
            text = new_id()
            answer = {"wait_key": wait["wait_key"], "payload": {"response": text}}
            response = self.insist(lambda: self.me.tell(wait["run_id"], "resume", text, **answer))  # noqa: B023
            assert response.status_code == 200, response.text
            self.answers[wait["run_id"]] = text

    def _deliver(self, _chance):
        key = new_id()
        response = self.insist(
            lambda: self.hooked.deliver(self._hook, json={"id": key}, headers={"Idempotency-Key": key})
        )
        assert response.status_code in (200, 202), response.text
        self.deliveries.append(key)

    def _write(self, _chance):
        subject = new_id()
        with self.site.mail.client() as client:
            assert client.append("INBOX", None, None, letter(subject))[0] == "OK"
        self.letters.append(subject)

    def _sign_in(self, chance):
        request = self.bot.request(chance.choice(chance.choice([self._open, self._guarded])))
        response = self.insist(lambda: self.bot.sign(request))
        if response.status_code == 202:
            with suppress(DBAPIError, Refusal):  # the owner's click is lost, or late
                self.bot.decide(response.json()["approvalId"])
            response = self.insist(lambda: self.bot.sign(request))
        if response.status_code == 200:
            self.signatures.append((request["credentialId"], response.json()["approvedBy"]))
