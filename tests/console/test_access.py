import time

import httpx2
import pytest
from playwright.sync_api import expect

from api.signin import SESSION_COOKIE
from tests.support.browser import PHONE, follow, press
from tests.support.client import Client, built_in, new_id


def test_a_token_signs_in_at_the_page_that_was_asked_for(server, me, tabs):
    automation = me.create(title="Deep link")
    page = tabs.open(server.url)
    page.goto(automation.path)
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_have_text("This token is not valid.")
    page.get_by_label("Token").fill(f" {me.token} ")
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Deep link")).to_be_visible()
    follow(page, "Settings")
    press(page, "Replace my token")
    press(page.get_by_role("dialog"), "Replace my token")
    expect(page.locator("#reveal-secret")).to_contain_text("agw_")
    assert Client(server.url, page.locator("#reveal-secret").inner_text()).get("/me")["principal"]["user_id"] == me.id
    assert me.send("GET", "/me").status_code == 401
    press(page, "Done")
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_an_admin_adds_and_disables_a_user(server, tabs):
    page, name = tabs.signed_in(server.admin), f"ada-{new_id()}"
    page.goto("/settings/users")
    page.get_by_label("Name").fill(name)
    press(page, "Add")
    expect(page.locator("#reveal-secret")).to_contain_text("agw_")
    ada = Client(server.url, page.locator("#reveal-secret").inner_text())
    assert ada.get("/me")["principal"]["admin"] is False
    press(page, "Done")
    press(page.locator("li", has_text=name), "Make admin")
    press(page.get_by_role("dialog"), "Cancel")
    press(page.locator("li", has_text=name), "Disable")
    expect(page.get_by_role("dialog")).to_contain_text(f"Disable {name}?")
    assert ada.get("/me")["principal"]["admin"] is False
    press(page.get_by_role("dialog"), "Disable")
    expect(page.locator("li", has_text=name)).to_contain_text("disabled")
    assert ada.send("GET", "/me").status_code == 401


def test_pages_are_their_owners_alone(server, me):
    automation = me.create()
    run_id = automation.run()["run_id"]
    stranger = server.new_user()
    for path in (
        automation.path,
        f"{automation.path}/edit",
        *(f"/runs/{run_id}/{x}" for x in ("steps", "answer", "files")),
    ):
        statuses = [user.http.get(server.url + path).status_code for user in (Client(server.url, None), stranger, me)]
        assert statuses == [401, 404, 200], path
    assert me.http.get(f"{server.url}/settings/users").status_code == 403
    assert me.http.post(f"{server.url}/settings/users/admin/token", json={}).status_code == 403


def test_a_form_needs_the_csrf_value(server, me):
    with httpx2.Client(base_url=server.url) as browser:
        browser.post("/signin", json={"token": me.token})
        assert browser.post("/settings/link", json={}).status_code == 403
        csrf = {"X-AbstractGateway-CSRF": browser.cookies["abstractgateway_csrf"]}
        assert browser.post("/settings/link", json={}, headers=csrf).status_code == 200


@pytest.mark.parametrize("path", ["/", "/signin", "/docs"])
def test_open_pages_cannot_be_framed_and_load_nothing_from_elsewhere(server, path):
    response = httpx2.get(server.url + path)
    assert response.status_code == 200
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(
        response.headers["content-security-policy"].split("; ")
    )
    assert 'src="http' not in response.text


def test_a_wrong_address_is_a_page_for_people(page):
    assert page.goto("/nowhere").status == 404
    follow(page, "Go to the inbox")


def test_a_link_followed_again_leads_to_the_inbox(me, tabs):
    link = me.post("/session/link")["url"]
    page = tabs.open(link.partition("/signin")[0])
    for _ in range(2):
        page.goto(link)
        expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


def test_a_form_sent_before_the_scripts_have_loaded_waits_for_them(server, me, tabs):
    page, held = tabs.open(server.url), []
    page.route("**/forms.js", lambda route: held.append(route), times=1)
    with page.expect_request("**/forms.js"):
        page.goto("/", wait_until="commit")
    page.get_by_label("Token").fill(me.token)
    press(page, "Sign in")
    held[0].continue_()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


@pytest.mark.parametrize("method", ["token", "link"])
def test_a_notifications_link_keeps_its_run_through_sign_in(me, tabs, method):
    automation = me.create(built_in("reminder", prompt="A line.\n\n" * 40))
    for _ in range(2):
        automation.run()
    link = me.post("/session/link")["url"]
    target = f"{link.partition('/signin')[0]}{automation.path}?upto=2#turn-2"
    page = tabs.open(target, viewport=PHONE)
    page.goto(target)
    if method == "token":
        page.get_by_label("Token").fill(me.token)
        press(page, "Sign in")
    else:
        (page := page.context.new_page()).goto(link)
    expect(page.locator("#turn-2")).to_be_in_viewport()
    expect(page).to_have_url(target)


def test_a_link_signs_in_for_30_days_and_a_new_token_keeps_that_lifetime(page):
    def get_session_cookie():
        return next(cookie for cookie in page.context.cookies() if cookie["name"] == SESSION_COOKIE)

    before = get_session_cookie()
    assert before["expires"] > time.time() + 29 * 86400
    page.goto("/settings")
    press(page, "Replace my token")
    press(page.get_by_role("dialog"), "Replace my token")
    expect(page.locator("#reveal-secret")).to_contain_text("agw_")
    after = get_session_cookie()
    assert after["value"] != before["value"]
    assert after["expires"] == pytest.approx(before["expires"], abs=120)
    assert page.goto("/settings").ok
