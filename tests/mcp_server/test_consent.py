import re
from concurrent.futures import Future

import pytest
from mcp.client.oauth import BrowserAuth
from playwright.sync_api import expect

from api.v1.rest import OPERATIONS
from nightdesk.accounts.tables import User
from nightdesk.automations import proposals
from nightdesk.passkeys.grants import USUAL_SCOPES
from nightdesk.values import utc_now
from tests.mcp_server.apps import App, query_of
from tests.mcp_server.calls import connected, in_thread, tool
from tests.support.broker import ORIGIN, SITE, as_page, desk_of, site_accepts
from tests.support.browser import PHONE, fits, press
from tests.support.owner import home_of, owner_page


def ticked(page):
    return [box.input_value() for box in page.locator("input:checked").all()]


async def use_every_tool(client, bot, made):
    called = set()

    async def call(name, state="ok", /, **arguments):
        called.add(f"passkey_{name}")
        body = (await client.call_tool(f"passkey_{name}", arguments)).structured_content
        assert body["state"] == state, body
        return body

    mine = {"credentialId": made["credentialId"]}
    assert (await call("access"))["client"] == "Desk helper"
    assert "passkey_begin_signin" in (await call("howto"))["guide"]
    assert [one["userName"] for one in (await call("list_connectors"))["connectors"]] == ["ada"]
    await call("connector_status", domain=SITE)
    await call("add_note", domain=SITE, kind="login", note="It is behind More options.")
    await call("get_credential", **mine)
    await call("signin_status", ticket=(await call("begin_signin", **mine))["ticket"])
    request = bot.request(made)
    approval = (await call("complete_signin", "pending", **request))["approvalId"]
    assert len((await call("list_approvals"))["approvals"]) == 1
    await call("approval_status", "pending", approvalId=approval)
    bot.decide(approval)
    assert site_accepts(made, request, await call("complete_signin", **request)).user_verified
    subject = {"subjectId": (await call("create_subject", externalId="c1", consent={"text": "Yes."}))["subjectId"]}
    ticket = (await call("begin_enrol", domain=SITE, **subject))["ticket"]
    as_page(bot.server, "create", ticket=ticket, origin=ORIGIN, challenge="AAAA", user={"id": "Ym8", "name": "bo"})
    assert (await call("enrol_status", ticket=ticket))["status"] == "created"
    await call("complete_enrol", ticket=ticket, ok=True)
    direct = await call("create_credential", domain=SITE, origin=ORIGIN, userName="cy")
    await call("list_subjects")
    await call("get_subject", **subject)
    await call("revoke_credential", credentialId=direct["credentialId"])
    assert (await call("revoke_subject", **subject))["credentialsRevoked"] == 1
    work = {"name": "Bills", "instructions": "Count them.", "trigger": {"kind": "manual"}}
    proposed = (await call("propose_automation", credentialIds=[made["credentialId"]], **work))["automationId"]
    with desk_of(bot.server) as desk, desk.db.write() as session:
        proposals.activate(desk, session, session.get(User, bot.user_id), proposed, utc_now(), here=False, settings={})
    assert [one["status"] for one in (await call("list_automations"))["automations"]] == ["active"]
    run = {"runId": (await call("begin_run", automationId=proposed))["runId"]}
    await call("end_run", status="succeeded", **run)
    assert (await call("run_status", **run))["status"] == "succeeded"
    assert (await call("audit"))["entries"]
    assert called == {one.name for one in (await client.list_tools()).tools}


def test_the_official_client_gets_consent_and_calls_every_tool(tabs, server, me, bot):
    made, _, opened = bot.enrol(), bot.enrol(userName="unticked", userHandle="dW4"), Future()

    async def open_url(url):
        opened.set_result(url)

    async def connect():
        async with connected(server.url, auth=BrowserAuth("Desk helper", open_url=open_url)) as client:
            await use_every_tool(client, bot, made)

    page, session = owner_page(tabs, server, me), in_thread(connect())
    session.add_done_callback(lambda done: opened.done() or opened.set_exception(done.exception()))
    page.goto(opened.result(60))
    assert ticked(page) == USUAL_SCOPES
    expect(page.get_by_label("Longest window")).to_have_value("0")
    for value in ("enrol", "credentials:write", made["credentialId"]):
        page.locator(f"input[value='{value}']").check()
    press(page, "Allow")
    page.wait_for_url(re.compile("/callback"))
    session.result(60)


def test_the_guide_names_only_tools_that_exist(bot):
    named = set(re.findall(r"passkey_\w+", tool(bot, "howto")["structuredContent"]["guide"]))
    assert named - set(OPERATIONS) == {"passkey_signin"}


@pytest.mark.parametrize("viewport", [PHONE, {"width": 1100, "height": 900}])
def test_a_signed_out_owner_signs_in_reads_the_name_as_text_and_denies(tabs, server, me, bot, viewport):
    bot.enrol(displayLabel="<i>Work</i>")
    app = App(
        server, client_name="<img src=x onerror=alert(1)>\u202e" + "W" * 90, redirect_uris=["https://app.test/cb"]
    )
    page = tabs.open(home_of(server), viewport=viewport)
    page.route("https://app.test/**", lambda route: route.fulfill(body="Back"))
    page.goto(app.request())
    page.get_by_label("Token").fill(me.token)
    press(page, "Sign in")
    expect(page.locator(".facts .what")).to_have_text(["<img src=x onerror=alert(1)>" + "W" * 52, "app.test"])
    page.wait_for_load_state()  # its scripts send the form
    assert fits(page)
    press(page, "Allow")
    expect(page.get_by_role("alert")).to_contain_text("needs your own passkey")
    press(page, "Deny")
    page.wait_for_url("https://app.test/**")
    assert query_of(page.url) == {"error": "access_denied", "state": "a b&c", "iss": home_of(server)}
