from playwright.sync_api import expect

from tests.support import flows
from tests.support.browser import follow, is_live, press
from tests.support.client import built_in, retries


def test_waits_come_first_then_failures_then_notifications(me, page):
    me.create(me.publish(flows.FAILS), title="Fails", policy=retries(1)).run()
    me.create(built_in("reminder", prompt="Stretch"), title="Tells").run()
    asks = me.create(me.publish(flows.ASKS), title="Asks")
    asks.run("waiting")
    expect(page.locator("section h2")).to_have_text(["Asks", "Fails", "Tells"])
    expect(page).to_have_title("(3) Inbox · Nightdesk")
    expect(page.locator(".failure")).to_contain_text("the disk is full")
    press(page, "no")
    assert asks.reaches(1)["answer"] == "no"


def test_only_what_was_shown_is_marked_seen(me, page):
    automation = me.create(built_in("reminder", prompt="Stretch"))
    for _ in range(7):
        automation.run()
    expect(page.get_by_role("link", name="2 newer")).to_be_visible()
    assert automation.summary()["attention"]["unseen_count"] == 7
    page.get_by_role("button", name="Mark as seen").click()
    expect(page.locator(".notice")).to_have_count(2)
    assert automation.summary()["attention"]["unseen_count"] == 2
    follow(page, "Seen")
    expect(page.locator(".notice")).to_have_count(5)


def test_an_approval_shows_each_call_and_runs_only_those_ticked(me, page):
    calls = [("write_file", {"file_path": name, "content": "<b>x</b>"}) for name in ("kept.txt", "refused.txt")]
    automation = me.create(me.publish(flows.tools_flow(*calls)), policy={"tool_approval": "ask"})
    automation.run("waiting")
    expect(page.locator(".call pre")).to_have_text(["kept.txt", "<b>x</b>", "refused.txt", "<b>x</b>"])
    page.get_by_role("checkbox").nth(1).uncheck()
    press(page, "Approve")
    automation.reaches(1)
    assert [file.name for file in automation.folder.glob("*.txt")] == ["kept.txt"]


def test_a_denied_call_does_not_run(me, page):
    flow = flows.tools_flow(("write_file", {"file_path": "a.txt", "content": "x"}))
    automation = me.create(me.publish(flow), policy={"tool_approval": "ask"})
    automation.run("waiting")
    press(page, "Deny")
    automation.reaches(1)
    assert not (automation.folder / "a.txt").exists()


def test_typing_outlasts_changes_around_it(me, page):
    first, second = (me.create(me.publish(flows.ASKS), title=title) for title in ("First", "Second"))
    wait = first.run("waiting")["waits"][0]
    second.run("waiting")
    expect(page.locator(".asking")).to_have_count(2)
    is_live(page)
    page.get_by_label("Your answer").nth(1).press_sequentially("half a ")
    me.answer(wait, response="elsewhere")
    me.create(built_in("reminder", prompt="News")).run()
    expect(page.locator(".notice")).to_contain_text("News")
    page.keyboard.type("thought\n")
    assert second.reaches(1)["answer"] == "half a thought"


def test_a_double_click_does_not_approve_the_next_call_too(me, page):
    target = me.publish(flows.tools_flow(("write_file", {"file_path": "a.txt", "content": "x"})))
    first, second = (me.create(target, policy={"tool_approval": "ask"}) for _ in range(2))
    first.run("waiting")
    second.run("waiting")
    expect(page.locator(".asking")).to_have_count(2)
    page.get_by_role("button", name="Approve").first.click()
    expect(page.locator(".asking")).to_have_count(1)
    page.get_by_role("button", name="Approve").hover()
    page.evaluate("addEventListener('submit', () => (window.sent = true))")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert not page.evaluate("window.sent")
    press(page, "Deny")
    first.reaches(1)
    second.reaches(1)
    assert [(one.folder / "a.txt").exists() for one in (first, second)] == [True, False]


def test_a_typed_answer_outlasts_its_session(me, page):
    automation = me.create(me.publish(flows.ASKS))
    automation.run("waiting")
    page.get_by_label("Your answer").fill("a long thought")
    cookies = page.context.cookies()
    page.context.clear_cookies()
    page.evaluate("import('/static/live.js').then((live) => live.refresh())")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("session has ended")
    page.context.add_cookies(cookies)
    press(page, "Send")
    assert automation.reaches(1)["answer"] == "a long thought"


def test_an_event_is_answered_in_place(me, page):
    event = flows.node("event", "wait_event", {"event_key": "go", "prompt": "Has it come?"})
    automation = me.create(me.publish(flows.flow(event, "start > event > end", "event.event_data > end.got")))
    automation.run("waiting")
    page.get_by_label("Your answer").fill("at noon")
    press(page, "Send")
    run_id = automation.reaches(1)["run_id"]
    assert me.get(f"/runs/{run_id}")["output"]["got"] == {"payload": {"response": "at noon"}}


def test_a_second_api_process_shows_the_firsts_changes(server, new_server, me, tabs):
    second = new_server("--no-worker", data_dir=server.data_dir, temporal_address=server.temporal_address).start()
    page = tabs.open(second.url)
    page.goto("/")
    page.get_by_label("Token").fill(me.token)
    press(page, "Sign in")
    is_live(page)
    automation = me.create(me.publish(flows.ASKS))
    automation.run("waiting")
    press(page, "yes")
    assert automation.reaches(1)["answer"] == "yes"
