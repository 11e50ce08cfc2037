"""Record this release's Temporal histories and data set from a real server: `python -m tests.upgrades.record`."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from temporalio.client import Client
from temporalio.service import RPCError

from nightdesk.backups import archive
from nightdesk.passkeys.tables import Bearer
from nightdesk.runs.artifacts import write_artifact
from nightdesk.runs.tables import Run
from nightdesk.values import utc_now
from tests.mcp_server.apps import App
from tests.notifications import asking
from tests.support import flows, proposals, temporal
from tests.support.broker import OK, SITE, desk_of, new_agent, verdict, window
from tests.support.browser import run_apart
from tests.support.client import agent, built_in, cron, eventually, in_seconds, new_id, retries, schedule, webhook
from tests.support.mail import Box, MailServers, letter
from tests.support.owner import Owner
from tests.support.receiver import Receivers
from tests.support.scripted_model import ScriptedModel, call, hold, say
from tests.support.server import EXAMPLE, ROOT, Server
from tests.support.terminal import Terminal
from tests.upgrades.releases import FOLDER

ODD_TEXT = "Grüße 🌙, a NUL \0, a \1, a \\u0000 and a\nnew line"


class Recording:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.histories = folder, stack, {}
        self.model, receivers = stack.enter_context(ScriptedModel()), stack.enter_context(Receivers())
        self.receiver, self.mail = receivers.new(), stack.enter_context(closing(MailServers(folder)))
        os.environ["SSL_CERT_FILE"] = str(self.mail.certificate)
        model = {"model": "openai-compatible:scripted", "model_base_url": self.model.url}
        watchdog = {"watchdog_url": receivers.new().url, "watchdog_interval": 5}
        self.server = stack.enter_context(
            closing(Server(folder, private_addresses="127.0.0.1", mail_poll_seconds=5, **model, **watchdog))
        )
        (flows_dir := self.server.data_dir / "flows").mkdir(parents=True)
        shutil.copy(EXAMPLE / "tidy.json", flows_dir)
        (flows_dir / "broken.json").write_text("{}\n")
        self.me = self.server.start().admin

    def keep(self, name, workflow_id, until, run_id=None):
        """The workflow's history, once it has an event of this type."""

        async def fetch():
            client = await Client.connect(self.server.temporal_address)
            return (await client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()).to_json_dict()

        def reached():
            with suppress(RPCError):  # it has not been started yet
                history = run_apart(fetch())
                return any(event["eventType"] == f"EVENT_TYPE_{until}" for event in history["events"]) and history

        self.histories[name] = eventually(reached)

    def keep_both(self, name, automation, until):
        self.keep(f"controller-{name}", f"automation/{automation.id}", "CHILD_WORKFLOW_EXECUTION_STARTED")
        started = [
            e.get("childWorkflowExecutionStartedEventAttributes")
            for e in self.histories[f"controller-{name}"]["events"]
        ]
        child = [one for one in started if one][-1]["workflowExecution"]
        self.keep(f"occurrence-{name}", child["workflowId"], until, child["runId"])

    def scripted(self, *steps):
        self.model.script(prompt := new_id(), *steps)
        return agent(prompt)

    def finished_work(self):
        me = self.me
        asleep = me.create(built_in("reminder", prompt=ODD_TEXT), schedule(every="8h"), context={"mode": "growing"})
        asleep.reaches(1)
        for command in ("pause", "resume"):
            asleep.command(command)
        asleep.revise(title="Asleep")
        asleep.run()
        self.keep("controller-asleep", f"automation/{asleep.id}", "TIMER_STARTED")
        steps = call("write_file", file_path="notes.txt", content="Kept.\n"), say("Written.")
        worked = me.create(self.scripted(*steps), cron("0 8 * * *", tz="Europe/Paris"), title="Agent")
        run_id = worked.run()["run_id"]
        # A run makes an artifact only of a result that is too long to commit.
        with desk_of(self.server) as desk, desk.db.write() as session:
            run = session.get_one(Run, run_id)
            session.add(write_artifact(desk, run, "result.txt", "text/plain", b"A result.\n", utc_now()))
        self.keep_both("completed", worked, "WORKFLOW_EXECUTION_COMPLETED")
        question = {"request_id": new_id(), "occurrence_index": 1, "prompt": "Why?"}
        me.run_reaches(me.post(f"{asleep.path}/discuss", question)["run_id"])
        me.start(me.publish(flows.ECHO), "/runs/schedule", start_at=in_seconds(3600), interval="1h")
        stopped = me.create(me.publish(flows.ASKS), title="Archived")
        stopped.run("waiting")
        stopped.command("archive")
        self.keep_both("cancelled", stopped, "WORKFLOW_EXECUTION_CANCELED")
        return {"asleep": asleep.id, "agent": worked.id}

    def open_work(self):
        me = self.me
        failing = me.create(me.publish(flows.FAILS), policy=retries(3, "1h", max="1h"), title="In backoff")
        failing.run("backoff")
        self.keep_both("in-backoff", failing, "WORKFLOW_EXECUTION_FAILED")
        below = flows.node("below", "subflow", subflowId=me.post("/visualflows", flows.ASKS)["id"])
        waiting = me.create(me.publish(flows.flow(below, "start > below > end")), webhook(), title="Waiting")
        for number in range(2):
            waiting.deliver(json={"number": number})
            [wait] = waiting.reaches(1, "waiting")["waits"]
        self.keep_both("waiting", waiting, "CHILD_WORKFLOW_EXECUTION_STARTED")
        self.keep("run-waiting", f"run/{wait['run_id']}", "WORKFLOW_TASK_COMPLETED")
        writes = self.scripted(call("write_file", file_path="a.txt", content="A"))
        asks = me.create(writes, policy={"tool_approval": "ask"}, title="Pending approval")
        asks.run("waiting")
        self.keep_both("pending-approval", asks, "ACTIVITY_TASK_COMPLETED")
        self.stack.callback((gate := threading.Event()).set)
        target = self.scripted(call("write_file", file_path="a.txt", content="A"), hold(gate, say("Done.")))
        thinking = me.create(target, title="Mid-agent")
        thinking.command("run_now")
        eventually(lambda: len(self.model.requests_for(target["input_data"]["prompt"])) == 2)
        self.keep_both("mid-agent", thinking, "ACTIVITY_TASK_COMPLETED")

    def outside_workflow(self):
        (self.folder / "a.tmp").touch()
        command = [sys.executable, EXAMPLE / "tidy.py", self.server.temporal_address]
        self.stack.callback(self.stack.enter_context(subprocess.Popen(command, cwd=self.folder)).terminate)
        tidy = self.me.create(built_in("tidy", folder=".") | {"flow_id": "main"}, title="Outside")
        run_id = tidy.run("waiting")["run_id"]
        self.keep_both("outside", tidy, "CHILD_WORKFLOW_EXECUTION_STARTED")
        events = temporal.history(self.server, f"run/{run_id}/workflow").events
        [asked] = filter(
            None, (e.start_child_workflow_execution_initiated_event_attributes.workflow_id for e in events)
        )
        self.keep("ask-person", asked, "TIMER_STARTED")

    def passkeys(self):
        bot, owner = new_agent(self.server, self.me), Owner(self.server, self.me)
        made, unasked = bot.enrol(), bot.enrol(userName="bob", policy=window())
        assert verdict(bot.sign(bot.request(unasked))) == OK
        bot.subject()
        bot.ticket(made)
        bot.ok(f"POST /connectors/{SITE}/notes", kind="site", note="The report is under Billing.")
        proposals.propose(bot, made)
        proposals.activated(bot, self.me, made, name="Handed over").command("run_now")
        App(self.server).connect(owner)
        owner.assertion("/passkeys/keys")
        self.receiver.then(503, Retry_After="200")
        channel = asking.add(self.me, self.receiver.url, events=["approvals"])
        self.keep("approval-pending", f"approval/{bot.ask(made)[1]}", "TIMER_STARTED")
        [delivery] = eventually(lambda: self.receiver.requests and asking.log(self.me, channel))
        self.keep("delivery-in-backoff", f"delivery/{delivery['delivery_id']}", "TIMER_STARTED")
        self.keep("key-expiry", f"key/{bot.rows(Bearer)[0].id}", "TIMER_STARTED")
        return {name: made[name] for name in ("credentialId", "attestationObject")}

    def mailbox(self):
        user, box = self.server.new_user(), Box(self.mail)
        user.ok("PUT", "/me/email", box.settings())
        user.ok("PATCH", "/me", {"email": box.address})
        watching = user.create(trigger=box.trigger(), notify={"channels": ["console", "email"]}, title="Mail")
        box.polled()
        box.receive(letter("Invoice"))
        watching.reaches(1)
        box.mailed(1)
        self.keep("mailbox", f"mailbox/{user.id}", "TIMER_FIRED")
        return user.token

    def record_watchdog(self):
        self.keep("watchdog", "watchdog/nightdesk", "TIMER_FIRED")

    def record_stopped_step(self):
        self.stack.callback((gate := threading.Event()).set)
        target = self.scripted(hold(gate, say("Done.")))
        automation = self.me.create(target, title="Stopped in a step")
        automation.command("run_now")
        eventually(lambda: self.model.requests_for(target["input_data"]["prompt"]))
        automation.command("stop_current")
        workflow_id = f"automation/{automation.id}/occurrence/1"
        eventually(lambda: not temporal.is_running(self.server, workflow_id))
        self.keep("occurrence-stopped-in-step", workflow_id, "MARKER_RECORDED")

    def backup(self):
        Terminal(self.folder, **self.server.settings)("admin", "backup", "backup.tar.gz", "--with-master-key")
        with (self.folder / "backup.tar.gz").open("rb") as file:
            manifest = archive.unpack(file, unpacked := self.folder / "unpacked")
        files = {str(path.relative_to(unpacked)): path.read_text() for path in unpacked.rglob("*") if path.is_file()}
        return files | {archive.MANIFEST: manifest.model_dump_json(indent=2) + "\n"}

    def anonymous(self, text):
        text = re.sub(rf"\d+@{re.escape(socket.gethostname())}", "1@host", text).replace(str(self.folder), "/srv")
        for place in (ROOT, sys.prefix, sys.base_prefix):
            assert f"{place}/" not in text, f"{place} would be committed"
        return text

    def history_text(self, history):
        """An event a line. A stack trace names files of this machine, and no replay reads it."""

        def payload(found):
            return base64.b64encode(self.anonymous(base64.b64decode(found[0]).decode()).encode()).decode()

        text = ",\n".join(json.dumps(event) for event in history["events"])
        text = re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', text)
        return '{"events": [\n' + re.sub(r'(?<="data": ")[^"]+', payload, text) + "\n]}\n"


def main():
    if (release := FOLDER / version("nightdesk")).exists():
        sys.exit(f"{release} exists. Raise the version, or delete the folder if that version was never released.")
    with TemporaryDirectory() as folder, ExitStack() as stack:
        recording = Recording(Path(folder).resolve(), stack)
        facts = recording.finished_work()
        facts |= {"tokens": [recording.me.token, recording.mailbox()]}
        recording.open_work()
        recording.outside_workflow()
        recording.record_watchdog()
        recording.record_stopped_step()
        facts |= {"passkey": recording.passkeys()}
        files = {f"backup/{name}": text for name, text in recording.backup().items()}
        files |= {f"histories/{name}.json": recording.history_text(one) for name, one in recording.histories.items()}
        files = {name: recording.anonymous(text) for name, text in files.items()}
    for name, text in (files | {"facts.json": json.dumps(facts, indent=2) + "\n"}).items():
        (release / name).parent.mkdir(parents=True, exist_ok=True)
        (release / name).write_text(text)


if __name__ == "__main__":
    main()
