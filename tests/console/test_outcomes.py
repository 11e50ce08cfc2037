"""The automation page states what an automation does and how its runs ended."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.test_form import saved
from tests.support import flows
from tests.support.browser import PHONE, fits, follow, press
from tests.support.client import Automation, agent, built_in, retries, schedule, webhook
from tests.support.outcomes import create_failed_one_off, create_skipped_one_off, store_inputs
from tests.support.scripted_model import call, say


def test_a_failed_one_off_shows_its_failure_once_and_runs_again_as_a_copy(me, page):
    original = create_failed_one_off(me)
    page.goto("/automations")
    expect(page.locator(".state .badge")).to_have_text("failed")
    page.goto(original.path)
    expect(page.locator(".heading .badge")).to_have_text("failed")
    assert page.locator(".theirs > :is(pre, .cause, .prose)").all_inner_texts()[0].count("no space left") == 1
    expect(page.locator(".theirs > :is(pre, .cause, .prose)")).to_have_count(1)
    press(page, "Run again as a copy")
    expect(page.get_by_role("heading", name="Backup (copy)")).to_be_visible()
    copy = Automation(me, page.url.rpartition("/")[2])
    assert "no space left" in copy.reaches(1)["failure"]["message"]
    assert (original.summary()["status"], copy.summary()["status"]) == ("completed", "active")


def test_a_one_off_that_was_paused_past_its_time_can_be_edited_as_a_copy(me, page):
    original = create_skipped_one_off(me)
    page.goto(original.path)
    expect(page.locator(".heading .badge")).to_have_text("did not run")
    follow(page, "Edit a copy")
    expect(page.get_by_label("What should it say?")).to_have_value("Stretch")
    page.get_by_label("What should it say?").fill("Stretch again")
    press(page, "Create")
    assert saved(page, me)["target"]["input_data"]["prompt"] == "Stretch again"
    expect(page.locator("#turn-1 .theirs")).to_contain_text("Stretch again")


def test_an_ignored_input_is_marked_and_left_out_of_a_copy(server, me, page):
    original = create_failed_one_off(me)
    store_inputs(server, original, env={"A": "1"}, shell="zsh")
    page.goto(original.path)
    expect(page.locator("#job dt", has_text="(has no effect)")).to_have_count(2)
    press(page, "Run again as a copy")
    expect(page.get_by_role("heading", name="Backup (copy)")).to_be_visible()
    page.goto(f"/automations/new?copy_of={original.id}")
    press(page, "Create")
    assert not {"env", "shell"} & saved(page, me)["target"]["input_data"].keys()


def test_backoff_shows_the_cause_and_stop_counts_only_started_attempts(me, page):
    automation = me.create(built_in("command", command="echo no space left; exit 3"), policy=retries(3, "1h"))
    automation.run("backoff")
    automation.command("pause")
    page.goto(automation.path)
    expect(page.locator(".cause")).to_contain_text("no space left")
    expect(page.locator("#turn-1")).to_contain_text("Next attempt:")
    press(page, "Stop")
    expect(page.locator("#turn-1")).to_contain_text("It was stopped.")
    expect(page.locator("#meta-1")).not_to_contain_text("attempts")
    page.get_by_text("Steps", exact=True).click()
    expect(page.locator(".cause")).to_contain_text("no space left")


def test_the_end_of_a_long_error_is_in_view(me, page):
    automation = me.create(built_in("command", command="seq 400; echo no space left; exit 3"), policy=retries(2, "1h"))
    automation.run("backoff")
    page.goto(automation.path)
    expect(page.get_by_text("Next attempt:")).to_be_in_viewport()
    output, box = page.locator(".output-tail pre").bounding_box(), page.locator(".output-tail").bounding_box()
    assert output["height"] > box["height"]
    assert output["y"] + output["height"] == pytest.approx(box["y"] + box["height"], abs=2)


def test_notifications_are_listed_with_their_run(me, page, script):
    automation = me.create(agent(script(call("notify_user", message="Pay **EUR 12500**"), say("Done."))))
    assert [alert["body"] for alert in automation.run()["alerts"]] == ["Pay **EUR 12500**"]
    page.goto(automation.path)
    expect(page.locator("#turn-1 .notice strong")).to_have_text("EUR 12500")


def test_the_page_says_what_the_automation_does(me, tabs):
    page = tabs.signed_in(me, viewport=PHONE)
    for target, name, text, tools in [
        (built_in("command", command="df -h / <b>"), "Command", "df -h / <b>", "Need no approval"),
        (built_in("watch-url", url="https://example.com/tea"), "Watch a page", "example.com/tea", "Need no approval"),
        (built_in("reminder", prompt="Stretch"), "Reminder", "Stretch", "None"),
        (agent("Look around"), "Agent", "Look around", "Some ask first"),
    ]:
        page.goto(me.create(target).path)
        expect(page.locator("#job h2")).to_have_text(name)
        expect(page.locator("#job")).to_contain_text(text)
        expect(page.locator("dt:text-is('Tools') + dd")).to_contain_text(tools)
        assert fits(page)


def test_long_arguments_leave_approve_in_view(me, page, script):
    prompt = script(call("execute_command", command="echo line\n" * 400), say("Done."))
    automation = me.create(agent(prompt), webhook())
    automation.deliver(json={})
    automation.reaches(1, "waiting")
    page.goto("/")
    expect(page.get_by_text("400 lines")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport()
    page.goto(automation.path)
    expect(page.locator("#granted-tools")).not_to_contain_text("execute_command")


@pytest.mark.parametrize("text", ["5*3*2 pills", "# 2 **b** _c_ 1. <i>"])
def test_a_reminder_is_shown_as_typed_also_after_a_change_of_target(me, page, text):
    automation = me.create(built_in("reminder", prompt=text))
    automation.run()
    automation.revise(target=agent("Look"))
    page.goto(automation.path)
    expect(page.locator(".theirs > .text").first).to_have_text(text)


def test_run_now_shows_the_new_run_after_a_link_to_an_earlier_one(me, page):
    automation = me.create()
    automation.run(), automation.run()
    page.goto(f"{automation.path}?upto=1#turn-1")
    press(page, "Run now")
    expect(page.locator("#turn-3")).to_be_in_viewport()


def test_a_run_can_be_stopped_after_archiving(me, page, held):
    automation = me.create(held.target)
    automation.run("running")
    automation.command("archive")
    page.goto(automation.path)
    press(page, "Stop")
    assert automation.reaches(1)["status"] == "cancelled"


def test_files_can_be_downloaded_and_link_back(me, page):
    automation = me.create(title="Report")
    automation.write("notes.txt", "hello")
    page.goto(automation.path)
    follow(page, "Files")
    with page.expect_download() as download:
        follow(page, "Download notes.txt")
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("notes.txt", "hello")
    follow(page, "Back to Report")
    expect(page).to_have_url(re.compile(automation.path + "$"))


def test_copy_reports_its_result_and_the_api_tab_keeps_the_navigation(me, page):
    page.goto(me.create(me.publish(flows.ECHO), webhook()).path)
    press(page, "Copy address")
    expect(page.get_by_text("Copied", exact=True)).to_be_visible()
    follow(page, "Settings")
    follow(page, "API")
    expect(page.get_by_role("link", name="API", exact=True)).to_have_attribute("aria-current", "page")
    expect(page.get_by_role("navigation", name="Main")).to_be_visible()


def test_a_derived_title_follows_an_edit(me, page):
    target = built_in("watch-url", url="https://example.com/tea")
    automation = me.create(target, schedule(start_at="2040-01-01T00:00:00Z"), title="https://example.com/tea")
    page.goto(f"{automation.path}/edit")
    page.get_by_label("Address to watch").fill("https://example.com/coffee")
    press(page, "Save")
    assert saved(page, me)["title"] == "https://example.com/coffee"
