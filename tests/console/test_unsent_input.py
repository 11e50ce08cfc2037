"""Input that has not been submitted survives navigation and live updates."""

import re

from playwright.sync_api import expect

from tests.console.test_form import saved
from tests.support import flows
from tests.support.browser import follow, press


def test_back_restores_the_form(me, page):
    page.goto("/automations/new")
    page.get_by_role("radio", name=re.compile("^Command")).check()
    page.get_by_role("textbox", name="Shell command").fill("df -h")
    page.locator("[name=source][value='cron@1']").check()
    page.get_by_label("Cron expression").fill("0 9 * * MON")
    page.get_by_text("More options").click()
    page.get_by_label("Attempts").fill("7")
    follow(page, "Settings")
    expect(page.get_by_role("heading", name="Settings")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("textbox", name="Shell command")).to_have_value("df -h")
    expect(page.get_by_label("Cron expression")).to_have_value("0 9 * * MON")
    press(page, "Create")
    definition = saved(page, me)
    assert definition["target"]["input_data"]["command"] == "df -h"
    assert (definition["trigger"]["config"]["cron"], definition["policy"]["retry"]["max_attempts"]) == (
        "0 9 * * MON",
        7,
    )
    assert "df -h" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_a_password_is_never_stored(page):
    page.goto("/settings/mail")
    page.get_by_label("Address", exact=True).fill("ada@example.org")
    page.get_by_label("Password").fill("hunter2")
    assert "hunter2" not in page.evaluate("JSON.stringify(sessionStorage)")
    page.reload()
    expect(page.get_by_label("Address", exact=True)).to_have_value("ada@example.org")


def test_a_question_stays_when_its_run_leaves_the_page(me, page):
    automation = me.create()
    automation.run()
    page.goto(automation.path)
    page.get_by_text("Ask about this").click()
    question = page.get_by_label("Your question about run 1", exact=True)
    question.fill("Why did")
    for _ in range(21):
        automation.run()
    expect(page.locator("#turn-22")).to_be_attached()
    expect(page.locator("#turn-2")).to_have_count(0)
    expect(question).to_have_value("Why did")
    expect(question).to_be_focused()
    follow(page, "Earlier runs")
    expect(page).to_have_url(re.compile("upto=2"))
    expect(question).to_have_value("Why did")


def test_an_answer_stays_when_its_question_is_cancelled(me, page):
    automation = me.create(me.publish(flows.ASKS))
    automation.run("waiting")
    page.goto(automation.path)
    page.get_by_label("Your answer").fill("Only if")
    automation.command("stop_current")
    expect(page.locator("#turn-1")).to_contain_text("It was stopped.")
    expect(page.get_by_label("Your answer")).to_have_value("Only if")
