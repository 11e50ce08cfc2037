import re

from playwright.sync_api import expect

from tests.support import flows
from tests.support.browser import PHONE, fits, follow, press
from tests.support.client import built_in, retries, schedule
from tests.support.scripted_model import say


def offers(page, *names):
    expect(page.locator("#commands :is(button, a), #retire button")).to_have_text(list(names))


def test_buttons_follow_the_state_down_to_deletion(me, page, held):
    automation = me.create(held.target)
    page.goto(automation.path)
    offers(page, "Run now", "Pause", "Edit", "Archive")
    press(page, "Run now")
    offers(page, "Stop", "Pause", "Edit", "Archive")
    press(page, "Stop")
    expect(page.locator("#turn-1")).to_contain_text("It was stopped.")
    press(page, "Pause")
    offers(page, "Run now", "Resume", "Edit", "Archive")
    press(page, "Archive")
    press(page.get_by_role("dialog"), "Archive")
    offers(page, "Unarchive", "Delete")
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Cancel")
    assert automation.summary()["status"] == "archived"
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("No automations yet")).to_be_visible()
    assert me.send("GET", automation.path).status_code == 404


def test_only_an_admin_gets_a_link_to_the_embedded_temporal(server, me, tabs):
    for user, link_count in [(me, 0), (server.new_user(roles=["admin"]), 1)]:
        automation, page = user.create(), tabs.signed_in(user)
        page.goto(automation.path)
        expect(page.locator(f"a[href*='{automation.id}']", has_text="Open in Temporal")).to_have_count(link_count)


def test_a_failure_shows_its_cause_and_each_attempt(me, page, script):
    automation = me.create(me.publish(flows.FAILS), policy=retries(2))
    automation.run()
    page.goto(automation.path)
    expect(page.locator(".cause")).to_contain_text("the disk is full")
    page.get_by_text("Attempts and steps").click()
    expect(page.locator(".fold h3")).to_have_text([re.compile("Attempt 1"), re.compile("Attempt 2")])
    expect(page.locator(".chart rect.failed")).to_have_count(1)
    page.get_by_text("Ask about this").click()
    page.get_by_label("Your question").fill(script(say("The agent explains it.")))
    press(page, "Ask")
    expect(page.get_by_text("The agent explains it.")).to_be_visible()


def test_a_commands_output_and_files_stay_as_they_are(me, tabs):
    automation = me.create(
        built_in("command", command="mkdir 'a&b'; echo hi > 'a&b/<c>.txt'; printf '# a  *b* %0300d' 0")
    )
    automation.run()
    page = tabs.signed_in(me, viewport=PHONE)
    page.goto(automation.path)
    assert page.locator(".theirs > pre").inner_text().startswith("# a  *b* 000")
    assert fits(page)
    follow(page, "Files")
    follow(page, "a&b/")
    follow(page, "<c>.txt")
    expect(page.locator("body")).to_have_text("hi")


def test_earlier_runs_are_a_page_away(me, page):
    automation = me.create()
    for _ in range(21):
        automation.run()
    page.goto(automation.path)
    expect(page.locator("#turn-21")).to_be_in_viewport()
    follow(page, "Earlier runs")
    expect(page.locator(".turn")).to_have_count(1)


def test_the_list_searches_filters_and_tells_my_time(me, page):
    me.create(trigger=schedule(start_at="2040-07-02T06:00:00Z", every="8h"), title="Café report")
    me.create(title="Old").command("archive")
    me.create(title="Ran").run()
    follow(page, "Automations")
    expect(page.locator(".rows .what")).to_have_text(["Ran", "Café report"])
    expect(page.get_by_role("img", name="Recent runs, oldest first: completed")).to_be_visible()
    page.get_by_label("Search titles").press_sequentially("CAFE")
    expect(page.locator(".rows li")).to_have_text([re.compile(r"Every 8 hours.*Mon 2 Jul 2040 08:00", re.S)])
    expect(page.get_by_label("Search titles")).to_be_focused()
    page.get_by_label("Search titles").clear()
    expect(page.locator(".rows li")).to_have_count(2)
    follow(page, "Archived")
    expect(page.locator(".rows .what")).to_have_text(["Old"])


def test_the_focus_passes_from_pause_to_resume(me, page):
    page.goto(me.create(trigger=schedule(every="1d", start_at="2040-01-01T00:00:00Z")).path)
    page.get_by_role("button", name="Pause").press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
