"""How the inbox groups, renders and clears alerts."""

from datetime import timedelta

from playwright.sync_api import expect

from nightdesk.automations.downtime import Delay, build_downtime_notice
from nightdesk.automations.telling import tell_user
from tests.support import flows
from tests.support.broker import desk_of
from tests.support.browser import press
from tests.support.client import agent, at, built_in, eventually, retries
from tests.support.scripted_model import call, say


def test_repeated_failures_are_one_item_with_the_latest_cause(me, page):
    target = me.publish(flows.code_flow("return {'success': False, 'error': error}", "error"), error="HTTP 503")
    automation = me.create(target, policy=retries(1))
    for _ in range(6):
        automation.run()
    automation.revise(target=target | {"input_data": {"error": "HTTP 404"}})
    automation.run()
    expect(page.locator(".notice")).to_contain_text(["7 times"])
    expect(page.locator(".notice .text")).to_have_text(["HTTP 404"])
    page.get_by_role("button", name="Mark as seen").click()
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()


def test_one_press_clears_more_notifications_than_are_shown(me, page):
    automation = me.create(built_in("reminder", prompt="Stretch"))
    for _ in range(6):
        automation.run()
    press(page, "Mark all 6 as seen")
    expect(page.get_by_role("heading", name="Nothing needs you")).to_be_visible()


def test_only_text_from_a_model_is_rendered_as_markdown(me, page, script):
    me.create(agent(script(call("notify_user", message="Pay **EUR 5** <b>now</b>"), say("Done")))).run()
    me.create(built_in("reminder", prompt="5*3*2 pills")).run()
    expect(page.locator(".notice strong")).to_have_text("EUR 5")
    expect(page.locator(".notice")).to_contain_text(["5*3*2 pills", "Pay EUR 5 <b>now</b>"])


def test_a_resolved_alert_no_longer_asks_for_an_action(me, page):
    automation = me.create(me.publish(flows.FAILS), policy=retries(1) | {"pause_after_failures": 1})
    automation.run()
    expect(page.get_by_text("then resume it")).to_be_visible()
    automation.command("resume")
    expect(page.locator(".notice.resolved")).to_contain_text("It was resumed.")
    expect(page.get_by_text("then resume it")).to_have_count(0)
    expect(page).to_have_title("(1) Inbox · Nightdesk")


def test_long_arguments_do_not_push_approve_out_of_view(me, page):
    content = "\n".join(f"line {number}" for number in range(400))
    target = me.publish(flows.tools_flow(("write_file", {"file_path": "a.txt", "content": content})))
    me.create(target, policy={"tool_approval": "ask"}).run("waiting")
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport()
    expect(page.locator(".call")).to_contain_text("line 399")


def test_a_long_failure_shows_its_status_and_its_last_line_unchanged(me, page):
    me.create(built_in("command", command="seq 400; echo see policy.timeout; exit 3"), policy=retries(1)).run()
    expect(page.locator(".notice .text")).to_have_text("The command exited with status 3.")
    expect(page.locator(".output-tail")).to_contain_text("400 see policy.timeout")
    assert page.locator(".notice").bounding_box()["height"] < page.viewport_size["height"]


def test_a_downtime_notice_has_local_times_and_the_labels_of_the_form(server, me, page):
    start, end = at("2020-01-01T08:00:00Z"), at("2020-01-01T09:00:00Z")
    notice = build_downtime_notice([Delay("Alarm", timedelta(hours=1), 1, is_skipped=True)], start, end)
    with desk_of(server) as desk, desk.db.write() as session:
        tell_user(session, me.id, "downtime", notice, end)
    page.reload()
    expect(page.locator(".notice .text")).to_contain_text("from 1 Jan 2020 09:00 CET")
    expect(page.locator(".notice .text")).to_contain_text("“Skip a run that is later than”")


def test_a_failed_delivery_is_shown_once_with_its_run(me, page, receiver):
    receiver.subscribe(me)
    receiver.then(404)
    automation = me.create(built_in("reminder", prompt="Stretch"))
    automation.run()
    eventually(lambda: automation.rows()[0].get("undelivered"))
    page.goto(automation.path)
    expect(page.locator("#turn-1").get_by_text("404 Not Found")).to_have_count(1)
    expect(page.locator("#turn-1 .badge.failed")).to_have_text("not delivered")
