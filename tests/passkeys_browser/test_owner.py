"""The owner's whole path, with the extension and their own passkey in one browser."""

from playwright.sync_api import expect

from tests.support.browser import follow, press
from tests.support.client import new_id
from tests.support.owner import Device, plant_key


def test_the_owner_adds_a_passkey_in_the_console_and_approves_its_use(server, me, agent, extended_tab, strict_site):
    console, name = extended_tab, new_id()
    Device(console).hold(plant_key(server, me), "localhost")
    console.goto(link := me.post("/session/link")["url"])
    follow(console, "Passkeys")
    tab = console.context.new_page()
    tab.goto(f"{link.partition('/signin')[0]}/passkeys/new")
    tab.get_by_label("sign-in page").fill(f"{strict_site.origin}/login")
    press(tab, "Go to the site")
    tab.wait_for_url(f"{strict_site.origin}/login")
    tab.goto(f"{strict_site.origin}/join")
    tab.get_by_label("Name").fill(name)
    press(tab, "Add a passkey")
    expect(tab.get_by_role("status")).to_have_text("Passkey added.")

    console.bring_to_front()
    follow(console, strict_site.host)
    press(console, "Give access")
    expect(console.locator("#holders li")).to_have_count(1)
    tab.goto(agent.begin(console.url.rpartition("/")[2])["armUrl"], wait_until="commit")
    press(tab, "Sign in with a passkey")
    console.get_by_role("link", name="Inbox").click()
    press(console, "Approve")
    expect(tab.get_by_text(f"Signed in as {name}")).to_be_visible()


def test_an_armed_tab_leaves_the_consoles_own_prompt_alone(server, me, bot, extended_tab, strict_site):
    tab = extended_tab
    Device(tab).hold(plant_key(server, me), "localhost")
    tab.goto(link := me.post("/session/link")["url"])
    follow(tab, "Passkeys")
    follow(tab, "Add a passkey for a site")
    tab.get_by_label("sign-in page").fill(f"{strict_site.origin}/login")
    press(tab, "Go to the site")
    tab.wait_for_url(f"{strict_site.origin}/login")
    _, approval_id = bot.ask(bot.enrol())
    tab.goto(f"{link.partition('/signin')[0]}/approvals/{approval_id}")
    press(tab, "Approve")
    expect(tab.locator("#toast")).to_contain_text("Approved")
    tab.goto(f"{strict_site.origin}/join")
    tab.get_by_label("Name").fill(new_id())
    press(tab, "Add a passkey")
    expect(tab.get_by_role("status")).to_have_text("Passkey added.")
