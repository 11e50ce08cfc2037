import io
import json
import zipfile

import httpx2
import pytest
from playwright.sync_api import expect

from tests.passkeys_browser.steps import HELPERS, add_own_authenticator, by_extension, client_data, join
from tests.support.browser import press
from tests.support.client import eventually

ON_LOAD = f"{HELPERS}<script>window.asked = outcome(get({{}}, {{mediation: 'conditional'}}))</script>"
ASK = """([action, body]) => new Promise((done) => {
  document.addEventListener("reply", (event) => done(JSON.parse(event.detail)));
  document.dispatchEvent(new CustomEvent("nightdesk-ask", {detail: JSON.stringify({id: "reply", action, body})}));
})"""


@pytest.fixture
def tab(extended_tab):
    return extended_tab


@pytest.fixture
def begun(tab, agent, site):
    """A ticket for a passkey that asks its owner."""
    return agent.begin(join(tab, by_extension, agent, site)[0])


def is_armed(page):
    return page.evaluate("PublicKeyCredential.isUserVerifyingPlatformAuthenticatorAvailable()")


def badges(context):
    script = (
        "chrome.tabs.query({}).then((all) => Promise.all(all.map(({id}) => chrome.action.getBadgeText({tabId: id}))))"
    )
    return "".join(context.service_workers[0].evaluate(script))


def test_an_unarmed_tab_keeps_the_browsers_own_passkeys(tab, site):
    tab.goto(site.page(ON_LOAD))
    assert not is_armed(tab)
    assert tab.evaluate("Promise.race([asked, 'pending'])") == "pending"
    tab.goto(site.page(HELPERS))
    add_own_authenticator(tab)
    assert tab.evaluate("create().then((made) => PublicKeyCredential.prototype.toJSON.call(made).type)") == "public-key"


def test_a_request_on_load_is_answered_also_after_a_reload(tab, agent, site, begun):
    by_extension(tab, begun, site.page(ON_LOAD))
    first = agent.asked()
    tab.goto(site.page(ON_LOAD.replace("251", "250")))
    eventually(lambda: agent.asked() != first)
    agent.approve()
    assert json.loads(client_data(tab.evaluate("asked")))["challenge"] == "-v_-AQ"


def test_only_the_armed_tab_and_its_popups_are_armed(tab, site, begun):
    by_extension(tab, begun, site.origin)
    with tab.expect_popup() as opened:
        tab.evaluate("void open('/login')")
    opened.value.wait_for_load_state()
    (other := tab.context.new_page()).goto(site.origin)
    assert [is_armed(page) for page in (tab, opened.value, other)] == [True, True, False]


def test_another_site_can_neither_arm_a_tab_nor_borrow_an_origin(tab, agent, site, begun):
    tab.goto(f"https://other.test:{site.port}/arm")
    assert tab.evaluate(ASK, ["arm", {"ticket": begun["ticket"]}])["code"] == "other_server"
    by_extension(tab, begun, site.page(ON_LOAD, "other.test"))
    assert not is_armed(tab)
    assert agent.status(begun) == "unused"
    refused = tab.evaluate(ASK, ["assert", {"origin": site.origin, "rpId": site.host, "challenge": "AAAA"}])
    assert refused["domError"] == "SecurityError"
    assert begun["ticket"] not in json.dumps(refused)


def test_a_foreign_frame_needs_permission_and_names_its_top_origin(tab, agent, site, begun):
    inner = site.page(HELPERS)
    frames = f'<iframe name="barred" src="{inner}"></iframe>'
    frames += f'<iframe name="allowed" src="{inner}" allow="publickey-credentials-get"></iframe>'
    by_extension(tab, begun, site.page(frames, "shop.test"))
    tab.frame("barred").evaluate("void (document.featurePolicy.allowsFeature = () => true)")
    assert "Permissions-Policy" in tab.frame("barred").evaluate("outcome(get())")["message"]
    tab.frame("allowed").evaluate("void (window.asked = outcome(get()))")
    agent.approve()
    signed = json.loads(client_data(tab.frame("allowed").evaluate("asked")))
    assert (signed["crossOrigin"], signed["topOrigin"]) == (True, f"https://shop.test:{site.port}")


def test_the_badge_shows_an_armed_tab_and_the_popup_disarms_it(tab, agent, site, begun):
    by_extension(tab, begun, f"{site.origin}/login")
    eventually(lambda: badges(tab.context) == "ON")
    press(tab, "Sign in with a passkey")
    agent.asked()
    (popup := tab.context.new_page()).goto(tab.context.service_workers[0].url.replace("worker.js", "popup.html"))
    expect(popup.get_by_role("status")).to_contain_text("Armed to sign in to site.test")
    press(popup, "Disarm")
    expect(popup.get_by_role("status")).to_have_text("No tab is armed.")
    expect(tab.get_by_role("status")).to_contain_text("NotAllowedError")
    eventually(lambda: not agent.approvals() and not badges(tab.context))
    tab.goto(begun["armUrl"])
    expect(tab.locator("#arm-status")).to_contain_text("Not armed")


def test_the_broker_and_not_the_link_says_where_the_tab_goes(tab, site, begun):
    tab.goto(begun["armUrl"].replace("site.test", "other.test"), wait_until="commit")
    tab.wait_for_url(f"{site.origin}/login")
    assert is_armed(tab)


def test_the_arm_page_explains_each_way_in_which_it_can_fail(tab, tabs, agent, site, server):
    address = agent.begin_enrol(site)["armUrl"]
    (plain := tabs.open(server.url)).goto(address)
    expect(plain.locator("#arm-status")).to_contain_text("does not have the Nightdesk extension")
    expect(plain.get_by_role("link", name="Download the extension")).to_be_visible()
    bare = address.partition("#")[0]
    for url, words in [(bare, "no ticket"), (f"{bare}#ticket=wrong", "Not armed")]:
        tab.goto(url)
        expect(tab.locator("#arm-status")).to_contain_text(words)
        expect(tab.get_by_role("link", name="Download the extension")).to_be_hidden()


def test_the_download_needs_a_sign_in_and_equals_the_unpacked_folder(server, extension):
    url = f"{server.url}/extension.zip"
    assert httpx2.get(url).status_code == 401
    archive = zipfile.ZipFile(io.BytesIO(server.admin.http.get(url).content))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        file.name: file.read_bytes() for file in extension.iterdir()
    }


def test_the_command_unpacks_over_itself_but_not_over_other_files(terminal, extension, tmp_path):
    assert terminal("extension", str(extension)).strip() == str(extension)
    (tmp_path / "manifest.json").write_text("{}")
    assert "holds other files" in terminal.fails(2, "extension", str(tmp_path))
