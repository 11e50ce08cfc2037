"""An owner with an account on the example site."""

import re
from datetime import timedelta
from pathlib import Path

from sqlmodel import col, select
from webauthn.helpers import parse_attestation_object

from examples.passkey_site.app import Passkey
from nightdesk.automations import attachments
from nightdesk.automations.tables import Automation
from nightdesk.base64url import decoded, encoded
from nightdesk.db.tables import Secret
from nightdesk.passkeys.tables import Credential
from nightdesk.values import utc_now
from tests.support.broker import desk_of, new_agent
from tests.support.client import agent, eventually, new_id
from tests.support.scripted_model import call, say, tool_results

SIGN_IN = call("browser_sign_in")


def server_settings(receivers, *sites):
    reachable = [receivers.address, *(f"{site.host}:{site.port}" for site in sites)]
    return {"allow_http_localhost": True, "private_addresses": ",".join(reachable)}


def use(tool, name, **arguments):
    """A step that finds its control by name, in the latest page that lists it."""

    def step(request):
        numbers = re.findall(rf'^\[(\d+)\] [\w ]+ "{name}"', "\n".join(tool_results(request)), re.MULTILINE)
        return call(f"browser_{tool}", control=int(numbers[-1]), **arguments)

    return step


def browsers_of(server):
    """The profile folders of the Chromiums that this server has running."""
    found, parents = set(), [server.process.popen.pid]
    for pid in parents:
        try:
            parents += [
                int(one)
                for task in Path(f"/proc/{pid}/task").iterdir()
                for one in (task / "children").read_text().split()
            ]
            found |= set(re.findall(r"--user-data-dir=([^\0 ]+)", Path(f"/proc/{pid}/cmdline").read_text()))
        except OSError:
            continue
    return found


def kept_sessions(server):
    with desk_of(server) as desk, desk.db.read() as session:
        return session.exec(select(Secret).where(col(Secret.name).startswith("browser/"))).all()


class Person:
    def __init__(self, server, me, model, site):
        self.server, self.me, self.model, self.name = server, me, model, f"ada-{new_id()[:8]}"
        self.site = site
        self.bot = new_agent(server, me, name="Claude")
        where = {"domain": site.host, "origin": site.origin, "signinUrl": f"{site.origin}/login"}
        self.made = self.bot.enrol(**where, userName=self.name, userHandle=encoded(self.name.encode()))
        self.passkey = self.made["credentialId"]
        attested = parse_attestation_object(decoded(self.made["attestationObject"])).auth_data.attested_credential_data
        site.records.handles[self.name] = self.name.encode()
        site.records.passkeys[self.passkey] = Passkey(self.name, attested.credential_id, attested.credential_public_key)

    def open_window(self):
        with desk_of(self.server) as desk, desk.db.write() as session:
            passkey = session.get_one(Credential, self.passkey)
            passkey.window_until, passkey.window_grant = utc_now() + timedelta(hours=1), None
            passkey.notes_by, passkey.site_notes = None, "See /report."

    def automation(self, *steps, attached=True, **fields):
        """Its agent takes these steps. The passkey is attached straight in the data folder."""
        self.model.script(prompt := new_id(), *steps, say("Done."))
        made = self.me.create(agent(prompt), **fields)
        made.prompt = prompt
        if attached:
            with desk_of(self.server) as desk, desk.db.write() as session:
                attachments.attach(session, session.get_one(Automation, made.id), [self.passkey], utc_now())
        return made

    def requests(self, automation):
        return self.model.requests_for(automation.prompt)

    def results(self, automation):
        return tool_results(self.requests(automation)[-1])

    def browse(self, *steps):
        """What each step's tool answered."""
        automation = self.automation(*steps)
        assert automation.run()["status"] == "completed"
        return self.results(automation)

    def asked(self):
        (only,) = eventually(lambda: self.me.get("/inbox")["approvals"])
        return only
