"""The owner's passkey pages, in Chromium."""

import re
from datetime import timedelta
from urllib.parse import parse_qs

import pytest
from playwright.sync_api import expect
from sqlalchemy import insert

from nightdesk.passkeys import owner_lists
from nightdesk.passkeys.tables import AuditRow, Credential, build_search_key
from nightdesk.values import utc_now
from tests.mcp_server.apps import App
from tests.support.broker import Agent, as_page, client_data, desk_of, new_agent, site_accepts, verdict
from tests.support.browser import PHONE, fits, follow, is_live, press
from tests.support.client import agent as build_agent_target
from tests.support.owner import home_of, owner_page
from tests.support.terminal import Terminal

HTML = '<img src=x onerror=alert(1)> "&'


@pytest.fixture
def page(tabs, server, me):
    return owner_page(tabs, server, me)


@pytest.fixture
def bot(server, me):
    return new_agent(server, me, name=f"Bot {HTML}")


def visit(page, made):
    page.goto(f"/passkeys/connectors/{made['credentialId']}")


def state(agent, made, *origin):
    return verdict(agent.sign(agent.request(made, *origin)))[1]


def test_an_approval_arrives_in_the_inbox_and_is_approved_with_the_passkey(page, bot):
    is_live(page)
    made = bot.enrol(userName=f"ada {HTML}")
    request = bot.request(made, reason=f"Because {HTML}")
    bot.sign(request)
    card = page.locator(".asking")
    expect(card.locator("dd")).to_have_text([f"ada {HTML}", f"Bot {HTML}", "https://example.com"])
    expect(card.locator("blockquote")).to_have_text(f"The agent's own words, uncheckedBecause {HTML}")
    expect(card.locator(".alarm")).to_have_count(0)
    expect(page).to_have_title("(1) Inbox · Nightdesk")
    expect(card.locator(".left")).to_have_text(re.compile(r"4:\d\d left"))
    expect(card.locator(".left")).not_to_have_text(card.locator(".left").inner_text())

    page.device.verifies(False)
    press(card, "Approve")
    expect(card.get_by_role("alert")).to_contain_text("Nothing was changed")
    assert len(bot.pending()) == 1
    page.device.verifies(True)
    press(card, "Approve")
    expect(page).to_have_title("Inbox · Nightdesk")
    assert site_accepts(made, request, bot.sign(request).json()).user_verified


def test_the_linked_page_warns_and_denies_with_no_passkey(tabs, me, bot, tmp_path):
    origin = "https://pages.example.com"
    framed = client_data(origin, crossOrigin=True, topOrigin="https://other.test")
    request = bot.request(bot.enrol(), origin, clientDataJSON=framed, reason="To tidy up")
    bot.sign(request)
    [listed] = me.get("/inbox")["approvals"]
    printed = Terminal(tmp_path, url=me.url, token=me.token)("inbox")
    assert all(words in printed for words in (listed["url"], *listed["warnings"], "The agent says: To tidy up"))
    phone = tabs.signed_in(me, viewport=PHONE)
    phone.goto(listed["url"])
    expect(phone.locator(".alarm")).to_contain_text(["normally used on https://example.com", "https://other.test"])
    press(phone, "Deny")
    expect(phone.get_by_text("Denied. Nothing was signed.")).to_be_visible()
    assert verdict(bot.sign(request))[2] == "approval_denied"


def test_a_window_for_one_agent_then_for_all(server, me, page, bot):
    made = bot.enrol()
    other = new_agent(server, me, name="Other", credential_ids=[made["credentialId"]])
    visit(page, made)
    page.get_by_label("For", exact=True).select_option(label="Other")
    page.get_by_label("How long").select_option(label="30 days")
    press(page, "Open a window")
    expect(page.locator("#open")).to_contain_text("Other can sign in on https://example.com")
    assert (state(other, made), state(bot, made)) == ("ok", "pending")
    press(page, "Close the window")
    page.get_by_label("For", exact=True).select_option(label="Every agent with access")
    assert state(other, made) == "pending"
    press(page, "Open a window")
    expect(page.locator("#open")).to_contain_text("Every agent")
    assert (state(other, made), state(bot, made), state(bot, made, "https://id.example.com")) == ("ok", "ok", "pending")

    page.get_by_label("Sign-in page").fill("https://other.test/login")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("is not on example.com")
    page.get_by_label("Sign-in page").fill("https://id.example.com/login")
    press(page, "Save")
    expect(page.locator("#audit")).to_contain_text("the sign-in address is now https://id.example.com/login")
    assert state(bot, made, "https://id.example.com") == "ok"

    press(page, "Revoke")
    press(page.get_by_role("dialog"), "Revoke")
    expect(page.locator("#head")).to_contain_text("revoked")
    assert verdict(bot.sign(bot.request(made)))[0] == 404


def test_a_window_is_bounded_and_for_an_agent_with_access(server, me, owner, bot):
    action = f"/passkeys/connectors/{bot.enrol()['credentialId']}/window"
    asked = [(721, ""), (0, ""), (1, new_agent(server, me).grant_id), (720, bot.grant_id)]
    statuses = [owner.confirm(action, {"hours": hours, "grant_id": whom}).status_code for hours, whom in asked]
    assert statuses == [422, 422, 409, 200]


def test_an_agents_notes_reach_others_only_through_the_owner(server, me, page, bot):
    made = bot.enrol(notes=f"</textarea>{HTML}")
    other = new_agent(server, me, credential_ids=[made["credentialId"]])
    for note in (f"Good {HTML}", "Bad"):
        bot.ok("POST /connectors/example.com/notes", kind="site", note=note)

    def told():
        [one] = other.ok("GET /connectors")["connectors"]
        return one["notes"], one["siteNotes"], one["displayLabel"]

    visit(page, made)
    good = page.locator("#provisional > div", has_text=f"Good {HTML}")
    press(good, "Adopt")
    expect(page.locator("#toast")).to_contain_text("Read and save those first")
    assert told() == (None, None, None)
    page.get_by_label("Label").fill("Work")
    press(page, "Save")
    expect(page.locator("#unread")).to_have_count(0)
    press(good, "Adopt")
    expect(page.get_by_label("How to work the site")).to_have_value(f"Good {HTML}")
    press(page, "Discard")
    expect(page.locator("#provisional")).to_have_count(0)
    assert told() == (f"</textarea>{HTML}", f"Good {HTML}", "Work")


def test_a_key_is_minted_widened_narrowed_and_revoked(server, page, bot):
    first, second = bot.enrol(userName="first"), bot.enrol(userName="second")
    page.goto("/passkeys/keys")
    page.get_by_text("Mint a key", exact=True).click()
    page.get_by_label("Agent's name").fill(HTML)
    page.get_by_label("first").check()
    page.get_by_label("Add passkeys and subjects").check()
    page.get_by_label("It may also sign in with them").uncheck()
    page.get_by_label("Longest window").fill("2")
    page.get_by_label("Each key lasts").fill("7")
    press(page, "Mint")
    expect(page.locator("#reveal-secret")).to_contain_text("apk_key_")
    agent = Agent(server, page.locator("#reveal-secret").inner_text())
    press(page, "Done")
    follow(page, HTML)
    assert agent.key not in page.content()
    agent.enrol(userName="third")
    about = agent.ok("GET /connectors")["grant"]
    assert (about["accounts"], "enrol" in about["scopes"]) == (["example.com as first"], True)
    assert about["expiresAt"] < (utc_now() + timedelta(days=8)).isoformat()
    too_long = {"mode": "session", "expiresAt": (utc_now() + timedelta(days=3)).isoformat()}
    assert verdict(agent.send("POST /enrol/begin", domain="example.com", policy=too_long))[2] == "policy_refused"

    page.get_by_label("second").check()
    press(page, "Give access")
    expect(page.locator("#covered")).to_contain_text("second")
    assert (state(agent, first), state(agent, second)) == ("pending", "pending")
    press(page.locator("#covered li", has_text="first"), "Remove")
    expect(page.locator("#covered")).not_to_contain_text("first")
    assert [one["credentialId"] for one in agent.pending()] == [second["credentialId"]]
    assert verdict(agent.sign(agent.request(first)))[0] == 404
    press(page, "Revoke")
    press(page.get_by_role("dialog"), "Revoke")
    expect(page.locator("#head")).to_contain_text("revoked")
    assert agent.send("GET /access").status_code == 401


def test_the_owner_adds_a_passkey_for_a_site_and_gives_an_agent_access(server, page, bot):
    follow(page, "Passkeys")
    follow(page, "Add a passkey for a site")
    page.get_by_label("sign-in page").fill("http://example.com")
    press(page, "Go to the site")
    expect(page.get_by_role("alert")).to_contain_text("is not https")
    page.get_by_label("sign-in page").fill("id.example.com/login")
    with page.expect_request("**/arm") as arming:
        page.route("**/arm", lambda route: route.fulfill(body="", content_type="text/html"))
        press(page, "Go to the site")
    page.wait_for_url(f"{arming.value.url}#*")
    armed = {name: value for name, [value] in parse_qs(page.url.partition("#")[2]).items()}
    assert armed["to"] == "https://id.example.com/login"
    site = {"origin": "https://id.example.com", "rpId": "example.com", "user": {"id": "AA", "name": "ada"}}
    made = as_page(server, "create", ticket=armed["ticket"], challenge="AAAA", **site).json()
    assert bot.ok("GET /connectors")["count"] == 0
    visit(page, made)
    press(page, "Give access")
    expect(page.locator("#holders li")).to_contain_text(f"Bot {HTML}")
    assert bot.ok("GET /connectors")["count"] == 1


def test_a_subject_is_shown_with_its_consent_and_revoked(page, bot):
    subject = bot.ok("POST /subjects", externalId="c-1", displayLabel=HTML, consent={"text": f"I agree {HTML}"})
    bot.enrol(subjectId=subject["subjectId"], userName="theirs")
    bot.enrol(userName="mine")
    page.goto("/passkeys/subjects")
    expect(page.locator("#rows")).to_contain_text(f"I agree {HTML}")
    press(page, "Revoke")
    press(page.get_by_role("dialog"), "Revoke")
    expect(page.locator("#rows")).to_contain_text("0 passkeys")
    follow(page, HTML)
    expect(page.locator("#rows li")).to_have_text([re.compile(r"theirs\s+revoked")])


def fill(server, user, first, count):
    """Passkeys without private keys, and an audit row for each."""
    start, rows, audited = utc_now() - timedelta(days=1), [], []
    for n in range(first, first + count):
        about = {"user_id": user.id, "rp_id": f"site-{n}.test", "origin": f"https://site-{n}.test"}
        at, key = start + timedelta(milliseconds=n), f"{user.id}-{n}"
        more = {"user_name": f"Person{n}", "algorithm": -7, "backup_flags": 0, "enrolled_via": "api", "enrolled_at": at}
        search_key = build_search_key(about["rp_id"], more["user_name"], None, None)
        rows.append(Credential(id=key, search_key=search_key, **about, **more).model_dump())
        audited.append(
            about
            | {
                "at": at,
                "action": "enrol",
                "verdict": "allowed",
                "reason": f"row {n}.",
                "request_id": key,
                "credential_id": f"{user.id}-0",
            }
        )
    with desk_of(server) as desk, desk.db.write() as session:
        session.connection().execute(insert(Credential), rows)
        session.connection().execute(insert(AuditRow), audited)


def test_long_lists_are_paged_and_searched(server, me, page):
    fill(server, me, 0, 1100)
    page.goto("/passkeys")
    expect(page.locator("#rows li")).to_have_count(50)
    follow(page, "Older")
    expect(page.locator("#rows li").first).to_contain_text("site-1049.test")
    for typed, found in (("SON1077", "site-1077.test"), ("SITE-7.", "site-7.test"), ("e-9.t son9", "site-9.test")):
        page.get_by_label("Search passkeys").fill(typed)
        expect(page.locator("#rows li a")).to_have_text([found])
    page.get_by_label("Search passkeys").fill("%")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    follow(page, "Audit")
    follow(page, "Older")
    expect(page.locator("#rows li").first).to_contain_text("row 1049.")


@pytest.mark.sqlite
def test_a_page_of_a_list_costs_the_same_however_long_the_list(server, me):
    def steps(read):
        """In hundreds of SQLite's instructions."""
        counted = []
        with desk_of(server) as desk, desk.db.read() as session:
            session.connection().connection.set_progress_handler(lambda: counted.append(1), 100)
            read(session)
        return len(counted)

    reads = [
        lambda session: owner_lists.credentials(session, me.id),
        lambda session: owner_lists.credentials(session, me.id, after=f"{me.id}-100"),
        lambda session: owner_lists.credentials(session, me.id, "site"),
        lambda session: owner_lists.choices(session, me.id),
        lambda session: owner_lists.audit_rows(session, me.id),
        lambda session: owner_lists.audit_rows(session, me.id, f"{me.id}-0"),
    ]
    fill(server, me, 0, 3000)
    before = [steps(read) for read in reads]
    fill(server, me, 3000, 9000)
    assert [steps(read) for read in reads] == pytest.approx(before, rel=0.3, abs=5)


def test_every_page_fits_a_phone_empty_and_full(server, me, tabs):
    phone = owner_page(tabs, server, me, viewport=PHONE)
    paths = ["/", *(f"/passkeys{rest}" for rest in ("", "/new", "/keys", "/subjects", "/audit", "/yours"))]
    assert [path for path in paths if not (phone.goto(path).ok and fits(phone))] == []
    bot = new_agent(server, me, name="n" * 80)
    made = bot.enrol(userName="u" * 200, displayLabel="l" * 200)
    approval = bot.sign(bot.request(made, reason="r" * 200)).json()["approvalId"]
    paths += [
        f"/approvals/{approval}",
        f"/passkeys/connectors/{made['credentialId']}",
        f"/passkeys/keys/{bot.grant_id}",
    ]
    assert [path for path in paths if not (phone.goto(path).ok and fits(phone))] == []
    assert phone.get_by_role("navigation", name="Main").evaluate("nav => nav.scrollWidth <= nav.clientWidth")


def test_a_picker_pages_and_searches_and_keeps_what_is_checked(server, me, page):
    fill(server, me, 0, 120)
    automation = me.create(build_agent_target("Check it."))
    page.goto(f"{automation.path}/passkeys")
    options = page.locator("#picker .option")
    expect(options).to_have_count(50)
    press(page, "Show older passkeys")
    page.get_by_label("site-30.test").check()
    page.get_by_label("Search passkeys").fill("SITE-3.")
    page.get_by_label("Search passkeys").press("Enter")
    expect(options.locator("b")).to_have_text(["site-30.test", "site-3.test"])
    page.get_by_label("site-3.test").check()
    press(page, "Attach")
    follow(page, "Its passkeys")
    expect(page.locator("#picker .option:has(:checked) b")).to_have_text(["site-30.test", "site-3.test"])


@pytest.mark.parametrize("is_typing", [True, False])
def test_a_note_adopted_during_an_edit_is_kept_and_one_that_was_seen_can_be_deleted(page, bot, is_typing):
    made = bot.enrol()
    bot.ok("POST /connectors/example.com/notes", kind="login", note="Use the second button.")
    visit(page, made)
    notes = page.get_by_label("How to get in")
    if is_typing:
        notes.fill("My text.")
    press(page, "Adopt")
    expect(page.locator("#provisional")).to_have_count(0)
    notes.fill("My whole text.")
    press(page, "Save")
    expect(page.locator("#audit")).to_contain_text("label and notes saved")
    expected = "My whole text.\nUse the second button." if is_typing else "My whole text."
    expect(notes).to_have_value(expected)
    assert bot.ok("GET /connectors")["connectors"][0]["notes"] == expected


def test_a_passkey_is_unconfirmed_until_its_enroller_or_owner_confirms_it(page, bot):
    first, second = bot.enrol(userName="first"), bot.enrol(userName="second")
    bot.ok("POST /enrol/complete", credentialId=first["credentialId"], ok=True)
    page.goto("/passkeys")
    expect(page.locator("#rows li", has_text="unconfirmed")).to_contain_text(["second"])
    visit(page, second)
    press(page, "The site lists it")
    expect(page.locator("#head")).not_to_contain_text("unconfirmed")


def test_errors_name_the_forms_own_labels(server, page):
    page.goto("/passkeys/keys")
    page.get_by_label("Agent's name").fill("Bot")
    for text in ("0", "", "9999"):
        page.get_by_label("Access ends after").fill(text)
        press(page, "Mint")
        expect(page.locator(".field:has(#grant_days) .error")).to_contain_text("“Access ends after, in days”")
    page.goto(home_of(server) + App(server).request())
    page.get_by_label("Days until its access ends").fill("a year")
    press(page, "Allow")
    expect(page.locator(".field:has(#grant_days) .error")).to_contain_text("“Days until its access ends”")
