"""`nightdesk mcp`, driven by the official client."""

import stat
from contextlib import contextmanager
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from playwright.sync_api import expect

from tests.passkeys_browser.steps import HELPERS, by_shim, join
from tests.support.browser import LOCAL_ONLY, launch_options
from tests.support.client import eventually
from tests.support.passkey_site import TRUST
from tests.support.server import PROGRAM, free_port
from tests.support.terminal import Terminal


class Stdio:
    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def tools(self):
        return {tool.name for tool in self._portal.call(self._client.list_tools).tools}

    def start(self, tool="passkey_signin", **arguments):
        return self._portal.start_task_soon(self._client.call_tool, tool, arguments)

    def call(self, tool="passkey_signin", **arguments):
        return self.start(tool, **arguments).result().structured_content


@pytest.fixture
def connect(terminal, agent, tmp_path, strict_site):
    @contextmanager
    def connected(*arguments, **settings):
        flags = [f"--browser-arg={flag}" for flag in (*LOCAL_ONLY, TRUST, strict_site.as_public)]
        words = [*PROGRAM[1:], "mcp", "--sessions", str(tmp_path / "sessions"), *flags, *arguments]
        env = terminal.env | {"NIGHTDESK_KEY": agent.key} | settings
        client = Client(StdioServerParameters(command=PROGRAM[0], args=words, env=env))
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
            yield Stdio(portal, client)

    return connected


@pytest.fixture
def joined(tabs, agent, strict_site):
    """A passkey on the strict site, made where its CSP is off."""
    return join(tabs.open(strict_site.origin, bypass_csp=True), by_shim, agent, strict_site)


def test_one_call_signs_in_and_leaves_a_private_session_file(connect, agent, strict_site, joined, tabs):
    with connect() as stdio:
        assert stdio.tools() == {"passkey_signin", *agent.tools()}
        assert stdio.call("passkey_list_connectors")["connectors"][0]["credentialId"] == joined[0]
        signing = stdio.start(site=strict_site.host)
        agent.approve()
        done = signing.result().structured_content
    assert (done["state"], done["url"], done["title"]) == ("ok", f"{strict_site.origin}/report", "Report")
    assert f"Signed in as {joined[1]}" in done["text"]
    assert stat.S_IMODE(Path(done["storageStatePath"]).stat().st_mode) == 0o600
    (page := tabs.open(strict_site.origin, storage_state=done["storageStatePath"])).goto("/report")
    expect(page.get_by_text(f"Signed in as {joined[1]}")).to_be_visible()


def test_it_signs_in_inside_the_agents_own_browser_by_the_named_steps(connect, playwright, agent, site, tab, tmp_path):
    credential_id, name = join(tab, by_shim, agent, site, unattended=True)
    options = launch_options(TRUST, f"--remote-debugging-port={(port := free_port())}")
    start = {"pageUrl": site.page('<a href="/login">Try another way</a>'), "press": ["another way", "Sign in with"]}
    with playwright.chromium.launch_persistent_context(tmp_path / "profile", **options) as own:
        with connect("--cdp", f"http://127.0.0.1:{port}") as stdio:
            signing = stdio.start(credentialId=credential_id, **start)
            # A new tab stays paused until this process's Playwright has had its turn too.
            eventually(lambda: own.pages[0].title() or signing.done())
        done = signing.result().structured_content
        assert (done["state"], done.get("storageStatePath")) == ("ok", None), done
        expect(own.pages[-1].get_by_text(f"Signed in as {name}")).to_be_visible()
        assert own.pages[-1].evaluate("PublicKeyCredential.isUserVerifyingPlatformAuthenticatorAvailable()") is False


def test_a_denial_and_a_wait_that_runs_out_are_told_apart(connect, agent, joined, tmp_path):
    with connect() as stdio:
        assert stdio.call(credentialId=joined[0], waitUpToMs=300)["code"] == "wait_ran_out"
        assert agent.approvals() == []
        signing = stdio.start(credentialId=joined[0])
        agent.deny()
        refused = signing.result()
    assert (refused.is_error, refused.structured_content["code"]) == (True, "approval_denied")
    assert not (tmp_path / "sessions").exists()


def test_a_prompt_on_load_needs_no_button_and_a_cancelled_call_withdraws_it(connect, agent, site, tab):
    credential_id, _ = join(tab, by_shim, agent, site)
    url = site.page(f"{HELPERS}<script>get({{}}, {{mediation: 'conditional'}})</script>")
    with connect() as stdio:
        signing = stdio.start(credentialId=credential_id, pageUrl=url)
        agent.asked()
        signing.cancel()
        eventually(lambda: not agent.approvals())


def test_mistakes_are_named(connect, joined, terminal):
    with connect(NIGHTDESK_BROWSER_PATH="/no/such/browser") as stdio:
        assert "either site or credentialId" in stdio.call()["because"]
        assert "cdp is not a known field" in stdio.call(cdp="x")["because"]
        assert "It has: site.test" in stdio.call(site="https://other.test/login")["because"]
        assert "NIGHTDESK_BROWSER_PATH" in stdio.call(site="site.test")["because"]
    with connect(NIGHTDESK_KEY="apk_key_wrong") as stdio:
        assert "refused NIGHTDESK_KEY" in stdio.call("passkey_access")["because"]
    assert "Set NIGHTDESK_KEY" in terminal.fails(5, "mcp")


def test_it_warns_only_a_user_who_can_read_the_data_folder(server, tmp_path):
    shared = Terminal(tmp_path, data_dir=server.data_dir, key="apk_key_any")
    apart = Terminal(tmp_path, data_dir=tmp_path / "none", url=server.url, key="apk_key_any")
    assert "holds every passkey" in shared.attempt("mcp").stderr
    assert apart.attempt("mcp").stderr == ""
