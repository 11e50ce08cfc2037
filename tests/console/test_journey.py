"""A newcomer's first hour, in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.browser import PHONE, fits, follow, is_live, press
from tests.support.client import eventually
from tests.support.scripted_model import call, say

TITLE = '<img src=x onerror=alert(1)> "Disk" & more'
ANSWER = (
    "**All good** <script>alert(1)</script> ![x](http://pixel.test/a.png) [go](javascript:alert(1))"
    "\n\n|a|b|\n|-|-:|\n|1|2|"
)


def test_from_the_printed_link_to_a_discussion(new_server, tabs, script):
    server = new_server().start()
    link = eventually(lambda: re.search(r"http://localhost\S+/signin#\S+", server.process.output()))[0]
    page = tabs.open(link.partition("/signin")[0])
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(link)
    follow(page, "Create your first automation")

    prompt = script(call("ask_user", question="Which <b>disk</b>?"), call("list_files"), say(ANSWER))
    page.get_by_label("What should it do?").fill(prompt)
    page.get_by_label("Title").fill(TITLE)
    page.get_by_label("Every", exact=True).fill("1.5")
    page.get_by_label("Unit for Every").select_option("hours")
    expect(page.locator("#preview")).to_contain_text("Every 90 minutes")
    expect(page.locator("#preview li")).to_have_count(5)
    expect(page.locator("#preview")).to_contain_text("execute_command")
    press(page, "Create")
    expect(page.get_by_role("heading", level=1)).to_have_text(TITLE)
    expect(page.locator("#turn-1")).to_contain_text("Which <b>disk</b>?")

    phone = tabs.signed_in(server.admin, viewport=PHONE, has_touch=True, is_mobile=True)
    expect(phone.locator(".asking")).to_contain_text(TITLE)
    assert fits(phone)
    phone.get_by_label("Your answer").fill("The <i>first</i> one")
    press(phone, "Send")
    expect(phone.get_by_text("Nothing needs you")).to_be_visible()

    turn = page.locator("#turn-1")
    expect(turn.locator("strong")).to_have_text("All good")
    expect(turn).to_contain_text("<script>alert(1)</script>")
    expect(turn.locator("img, script, a[href^=javascript]")).to_have_count(0)
    expect(turn.locator("td.right")).to_have_text("2")
    turn.get_by_text("Steps", exact=True).click()
    turn.get_by_text("Question", exact=True).click()
    expect(turn.get_by_text("The <i>first</i> one")).to_be_visible()
    expect(turn.locator(".steps code")).to_have_text("list_files")

    turn.get_by_text("Ask about this").click()
    turn.get_by_label("Your question").fill(script(say("Because it is *empty*.")))
    page.keyboard.press("Enter")
    expect(page.locator(".theirs em")).to_have_text("empty")
    is_live(page)
    page.get_by_label("Your next question").fill(script(say("Nothing else.")))
    press(page, "Ask")
    expect(page.locator(".theirs").nth(1)).to_contain_text("Nothing else.")
    expect(page.get_by_label("Your next question")).to_have_value("")
    follow(page, TITLE)
    expect(page.locator("#turn-1 .thread")).to_have_count(1)
    assert {url.split("/")[2] for url in requested} == {f"localhost:{server.port}"}

    again = tabs.open(server.url)
    again.goto(link)
    expect(again.get_by_role("alert")).to_contain_text("has been used")

    page.goto("/")
    is_live(page)
    server.process.stop()
    server.start()
    assert "/signin#" not in server.process.output()
    server.admin.create({"bundle_ref": "reminder", "flow_id": "reminder", "input_data": {"prompt": "Back"}}).run()
    expect(page.locator(".notice")).to_contain_text("Back")
