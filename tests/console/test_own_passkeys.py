"""Getting, replacing and recovering the owner's own passkey, in Chromium."""

import re

import pytest
from playwright.sync_api import expect
from sqlalchemy import update

from nightdesk.accounts import owner_keys
from nightdesk.accounts.tables import OwnerKey, SignIn
from nightdesk.errors import Refusal
from nightdesk.settings import Settings
from nightdesk.values import utc_now
from tests.support.broker import desk_of, verdict, window
from tests.support.browser import follow, press
from tests.support.client import eventually
from tests.support.owner import Device, Owner, home_of, owner_page
from tests.support.terminal import Terminal


@pytest.fixture
def admin(server, tmp_path):
    return Terminal(tmp_path, data_dir=server.data_dir)


def opened(tabs, server, link):
    page = tabs.open(home_of(server))
    page.device = Device(page)
    page.goto(link.strip())
    return page


def add(page, name):
    page.get_by_label("Name").fill(name)
    press(page, "Add passkey")
    expect(page.locator("#own")).to_contain_text(name)


def mint(page):
    page.goto("/passkeys/keys")
    page.locator("#minting").evaluate("fold => fold.open = true")
    page.get_by_label("Agent's name").fill("bot")
    press(page, "Mint")


def test_the_first_link_of_a_server_lets_its_admin_add_a_passkey(new_server, tabs):
    server = new_server().start()
    page = opened(tabs, server, eventually(lambda: re.search(r"http://\S+/signin#\S+", server.process.output()))[0])
    follow(page, "Add your own passkey")
    add(page, "<b>Laptop</b>")
    mint(page)
    expect(page.locator("#reveal-secret")).to_contain_text("apk_key_")
    page.goto("/")
    expect(page.locator("#setup")).to_have_count(0)


def test_a_session_or_an_ordinary_link_cannot_add_the_first(server, me, page):
    advice = f"nightdesk admin setup-link --user {me.id}"
    page.goto("/passkeys/yours")
    expect(page.locator("#obstacle")).to_contain_text(advice)
    mint(page)
    expect(page.get_by_role("alert")).to_contain_text(advice)
    assert Owner(server, me, with_key=False).post("/passkeys/yours/begin").status_code == 403


def test_a_setup_link_serves_one_browser_for_a_short_while(server, me, tabs, admin):
    link = admin("admin", "setup-link", "--user", me.id)
    page = opened(tabs, server, link)
    expect(page.get_by_role("heading", name="Add your passkey")).to_be_visible()
    expect(opened(tabs, server, link).get_by_role("alert")).to_contain_text("has been used")
    with desk_of(server) as desk, desk.db.write() as session:
        session.exec(update(SignIn).where(SignIn.user_id == me.id).values(setup_until=utc_now()))
    press(page, "Add passkey")
    expect(page.get_by_text("setup-link").first).to_be_visible()
    expect(page.locator("#own")).to_have_count(0)


def test_a_second_passkey_and_a_removal_need_the_first(server, me, tabs, admin):
    page = opened(tabs, server, admin("admin", "setup-link", "--user", me.id))
    add(page, "Laptop")
    assert "recover-passkey" in admin.fails(4, "admin", "setup-link", "--user", me.id)
    press(page, "Add passkey")
    expect(page.get_by_role("alert")).to_contain_text("already holds one")
    page.device.verifies(False)
    press(page, "Add passkey")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed")
    page.device.verifies(True)

    def change_device(route):
        page.device.send("clearCredentials")
        route.continue_()

    page.route("**/yours/begin", change_device)
    add(page, "Phone")
    press(page.locator("#own li", has_text="Laptop"), "Remove")
    expect(page.locator("#own li")).to_have_text([re.compile("Phone")])


def test_the_last_passkey_stays(server, me, owner):
    with desk_of(server) as desk, desk.db.read() as session:
        [key] = owner_keys.keys_of(session, me.id)
    assert "only passkey" in owner.confirm(f"/passkeys/yours/{key.id}/remove").json()["message"]


def test_a_challenge_for_a_check_registers_nothing(server, me, tabs):
    page = owner_page(tabs, server, me)
    page.goto("/passkeys/yours")
    answer = page.evaluate("""async () => {
      const [{ post }, { attestation }] = await Promise.all([import("/static/forms.js"), import("/static/passkey.js")]);
      const { challenge } = await (await post("/presence", { action: "register", values: {} })).json();
      const credential = await attestation({
        challenge, rp: { name: "x" }, user: { id: "AA", name: "x", displayName: "x" }, excludeCredentials: [],
        pubKeyCredParams: [{ type: "public-key", alg: -7 }], authenticatorSelection: { userVerification: "required" },
      });
      return (await post("/passkeys/yours", { credential })).json();
    }""")
    assert "was for something else" in answer["message"]


def test_an_admin_with_a_passkey_makes_a_link_for_a_user_without(server, me, tabs):
    boss, action = server.new_user(roles=["admin", "user"]), f"/settings/users/{me.id}/setup-link"
    assert Owner(server, boss).post(action).status_code == 403
    assert Owner(server, server.new_user()).confirm(action).status_code == 403
    page = owner_page(tabs, server, boss)
    page.goto("/settings/users")
    press(page.locator("li", has_text=me.id), "Passkey setup link")
    expect(page.locator("#reveal-secret")).to_contain_text("/signin?setup#")
    add(opened(tabs, server, page.locator("#reveal-secret").inner_text()), "Mine")
    assert Owner(server, boss).confirm(action).status_code == 409


def test_recovery_replaces_the_passkeys_closes_windows_and_tells_the_owner(
    server, me, bot, owner, tabs, admin, receiver
):
    made, asking = bot.enrol(policy=window()), bot.request(bot.enrol())
    bot.sign(asking)
    old = owner.assertion("/passkeys/yours/begin")
    receiver.subscribe(me)
    link = admin("admin", "recover-passkey", "--user", me.id)
    assert bot.pending() == []
    assert verdict(bot.sign(bot.request(made)))[1] == "pending"
    assert owner.post("/passkeys/yours/begin", {}, old).status_code == 403
    eventually(lambda: receiver.events("owner.recovered"))
    page = opened(tabs, server, link)
    add(page, "New phone")
    expect(page.locator("#own li")).to_have_count(1)


def test_a_changed_host_name_is_explained(server, me, tabs):
    page = owner_page(tabs, server, me)
    with desk_of(server) as desk, desk.db.write() as session:
        session.exec(update(OwnerKey).where(OwnerKey.user_id == me.id).values(rp_id="old.example.com"))
    mint(page)
    expect(page.get_by_role("alert")).to_contain_text("made for old.example.com, and this server is now localhost")
    expect(page.locator("#obstacle")).to_contain_text("recover-passkey")


@pytest.mark.parametrize("url", ["http://127.0.0.1:8080", "https://10.0.0.1", "http://desk.example.com"])
def test_an_address_that_can_have_no_passkey_names_the_setting(url):
    with pytest.raises(Refusal, match="NIGHTDESK_PUBLIC_URL"):
        owner_keys.home_of(Settings.model_construct(public_url=url))
