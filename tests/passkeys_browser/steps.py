"""What the tests do in a page."""

from datetime import timedelta
from functools import cache

from playwright.sync_api import expect
from webauthn import base64url_to_bytes

from cli.broker import MCP_HEADERS
from nightdesk.passkeys import approvals
from tests.support.broker import desk_of, window
from tests.support.browser import press
from tests.support.client import at, eventually, new_id

# A page's own helpers. `outcome` turns a request into its JSON, or into its error.
HELPERS = """<script>
const bytes = (text) => Uint8Array.fromBase64(text, {alphabet: "base64url"});
const challenge = new Uint8Array([251, 255, 254, 1]);
const outcome = (request) => request.then((made) => made.toJSON(), ({name, message}) => ({error: name, message}));
const get = (more, outer) => navigator.credentials.get({publicKey: {challenge, ...more}, ...outer});
const create = (more, outer) => navigator.credentials.create({publicKey: {
  challenge, rp: {name: "Site"}, user: {id: new Uint8Array([7]), name: "ada", displayName: "Ada"},
  pubKeyCredParams: [{type: "public-key", alg: -7}], ...more}, ...outer});
</script>"""


class SiteAgent:
    """An agent with a key, and its owner's answers."""

    def __init__(self, bot, open_console):
        self._bot, self.key, self.approvals = bot, bot.key, bot.pending
        self._open_console = cache(open_console)

    def tools(self):
        """What the server's own /mcp lists."""
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        listed = self._bot.http.post("/mcp", json=message, headers=MCP_HEADERS).json()["result"]["tools"]
        return [tool["name"] for tool in listed]

    def begin_enrol(self, site, unattended=False, **fields):
        usual = {"domain": site.host, "origin": site.origin, "signinUrl": f"{site.origin}/login"}
        return self._bot.ok("POST /enrol/begin", **usual | fields, **({"policy": window()} if unattended else {}))

    def confirm(self, begun):
        return self._bot.ok("POST /enrol/complete", ticket=begun["ticket"], ok=True)["credentialId"]

    def begin(self, credential_id):
        return self._bot.ok("POST /signin/begin", credentialId=credential_id)

    def status(self, begun):
        return self._bot.send(f"GET /{'enrol' if 'rpId' in begun else 'signin'}/{begun['ticket']}").json()["status"]

    def revoke(self, credential_id):
        self._bot.ok(f"POST /credentials/{credential_id}/revoke")

    def asked(self):
        (only,) = eventually(self.approvals)
        return only

    def approve(self):
        """In the console, with the owner's own passkey."""
        approval_id, console = self.asked()["approvalId"], self._open_console()
        console.goto(f"/approvals/{approval_id}")
        press(console, "Approve")
        expect(console.locator("#toast")).to_contain_text("Approved")

    def deny(self):
        self._bot.decide(self.asked()["approvalId"], approved=False)

    def time_out(self):
        """Does what the approval's timer does at its deadline."""
        asked = self.asked()
        with desk_of(self._bot.server) as desk:
            approvals.tend(desk, asked["approvalId"], at(asked["expiresAt"]) + timedelta(seconds=1))


def client_data(credential):
    return base64url_to_bytes(credential["response"]["clientDataJSON"]).decode()


def by_shim(page, begun, url):
    page.goto(url)
    assert page.evaluate(begun["shim"]) == "armed"


def by_extension(page, begun, url):
    page.goto(begun["armUrl"], wait_until="commit")
    page.wait_for_url(lambda now: now.startswith("https:"))
    page.goto(url)


def join(page, arm, agent, site, **options):
    """Adds a passkey for a new user of the example site. Returns its id and the user's name."""
    begun, name = agent.begin_enrol(site, **options), new_id()
    arm(page, begun, f"{site.origin}/join")
    page.get_by_label("Name").fill(name)
    press(page, "Add a passkey")
    expect(page.get_by_role("status")).to_have_text("Passkey added.")
    return agent.confirm(begun), name


def add_own_authenticator(page):
    """The browser's own, which holds nothing at first."""
    session = page.context.new_cdp_session(page)
    session.send("WebAuthn.enable")
    options = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True, "hasUserVerification": True}
    session.send("WebAuthn.addVirtualAuthenticator", {"options": options | {"isUserVerified": True}})
