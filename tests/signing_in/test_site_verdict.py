"""A sign-in succeeds only if the site lets the browser in, and a dismissed dialog fails its action."""

import base64
import json
from urllib.parse import quote

import pytest

from nightdesk.base64url import encoded
from nightdesk.browser import signin, verification
from nightdesk.browser.arming import Arming
from nightdesk.browser.launch import launched
from nightdesk.errors import BrowserError
from nightdesk.runs import store
from tests.signing_in.steps import SIGN_IN, use
from tests.support.broker import desk_of
from tests.support.browser import LOCAL_ONLY, run_apart
from tests.support.scripted_model import call

SIGNATURE = bytes(range(200, 256))
LOGIN_PAGE = """<title>Login</title><h1>Login</h1><button>Use a passkey</button><script>
document.querySelector("button").onclick = async () => {
  const credential = await navigator.credentials.get({publicKey: {challenge: new Uint8Array(16)}});
  const send = () => fetch("/verify", {method: "POST", body: JSON.stringify(credential)});
  const show = (html) => (document.body.innerHTML = html);
  %s
};</script>"""
REJECTED, UNVERIFIED = verification.SITE_REJECTED, verification.SIGN_IN_UNVERIFIED
# The page's script after the signature, the response to /verify, and the expected error code.
SITE_BEHAVIORS = {
    "navigates": ("await send(); location = '/home'", (200, {}), None),
    "renders in place": ("await send(); show('<h1>Orders</h1><a href=/>Manage passkeys</a>')", (200, {}), None),
    "confirms and keeps its button": ("await send()", (200, {"verified": True}), None),
    "uses an unknown transport": ("show('<h1>Orders</h1>')", None, None),
    "answers 401": ("await send(); show('Try again')", (401, {}), REJECTED),
    "answers 200 with false": ("await send(); show('Hm')", (200, {"verified": False}), REJECTED),
    "returns to its login page": ("await send(); location = '/login?next=1'", (200, {}), REJECTED),
    "redirects to an error URL": ("await send(); location = '/home?error=bad_credential'", (200, {}), REJECTED),
    "shows an error heading": ("await send(); show('<h1>Sign-in failed</h1>')", (200, {}), REJECTED),
    "answers 503": ("await send(); show('Later')", (503, {}), UNVERIFIED),
    "drops the connection": ("await send().catch(() => show('Offline'))", None, UNVERIFIED),
    "continues to a 500": ("await send(); location = '/broken'", (200, {}), UNVERIFIED),
    "does nothing": ("", None, UNVERIFIED),
}


async def answer_ticket_call(action, _body):
    signed = dict.fromkeys(("credentialId", "authData", "clientDataJSON"), "AAAA") | {"signature": encoded(SIGNATURE)}
    return {"state": "ok"} | (
        signed if action == "assert" else {"kind": "signin", "rpId": "site.localhost", "status": "unused"}
    )


async def get_error_code(browser, script, verify_response):
    """Playwright answers every request, so none leaves the browser."""

    async def answer_request(route):
        path = route.request.url.partition("localhost")[2].partition("?")[0]
        if path != "/verify":
            body = LOGIN_PAGE % script if path == "/login" else "<h1>Orders</h1>"
            await route.fulfill(status=500 if path == "/broken" else 200, content_type="text/html", body=body)
        elif verify_response:
            await route.fulfill(status=verify_response[0], json=verify_response[1])
        else:
            await route.abort()

    async with await browser.new_context() as context:
        await context.route("**/*", answer_request)
        await (arming := Arming(answer_ticket_call)).install(context)
        async with arming.armed("ticket") as ceremony:
            try:
                url = "http://site.localhost/login"
                await signin.sign_in(await context.new_page(), ceremony, url, account=None, wait_seconds=30)
            except BrowserError as error:
                return error.code
    return None


def test_each_behavior_of_a_site_gets_its_result(monkeypatch):
    monkeypatch.setattr(verification, "PAGE_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(verification, "SETTLE_TIMEOUT_MS", 1500)

    async def collect_codes():
        async with launched(arguments=LOCAL_ONLY) as browser:
            return {name: await get_error_code(browser, *row[:2]) for name, row in SITE_BEHAVIORS.items()}

    assert run_apart(collect_codes()) == {name: row[2] for name, row in SITE_BEHAVIORS.items()}


def test_a_sign_in_page_that_is_down_is_named_with_its_status(monkeypatch):
    monkeypatch.setattr(signin, "FIND_SECONDS", 0.3)

    async def attempt_sign_in():
        async with launched(arguments=LOCAL_ONLY) as browser, Arming(answer_ticket_call).armed("ticket") as ceremony:
            page = await browser.new_page()
            await page.route("**/*", lambda route: route.fulfill(status=503, body="Down for maintenance"))
            await signin.sign_in(page, ceremony, "http://site.localhost/login", account=None, wait_seconds=30)

    with pytest.raises(BrowserError, match="sign-in page answered HTTP 503"):
        run_apart(attempt_sign_in())


def test_a_signature_is_found_in_each_usual_encoding():
    standard = base64.b64encode(SIGNATURE).decode()
    texts = (
        encoded(SIGNATURE),
        quote(standard, safe=""),
        json.dumps(standard).replace("/", "\\/"),
        SIGNATURE.hex().upper(),
    )
    for body in (SIGNATURE, *(f"signature={text}".encode() for text in texts)):
        assert verification.contains_signature(body, encoded(SIGNATURE))
    assert not verification.contains_signature(b'{"event": "click"}', encoded(SIGNATURE))


def test_a_passkey_that_the_site_refuses_fails_the_tool_and_is_marked_until_it_works(person, site, owner):
    person.open_window()
    registration, path = site.records.passkeys.pop(person.passkey), f"/passkeys/connectors/{person.passkey}"
    automation = person.automation(SIGN_IN, policy={"retry": {"max_attempts": 1}})
    automation.command("run_now")
    assert automation.reaches(1)["status"] == "failed"
    assert (
        "It is not signed in to site.localhost. The site rejected the passkey (HTTP 400)"
        in person.results(automation)[0]
    )
    assert "refused by the site" in owner.http.get(path).text
    site.records.passkeys[person.passkey] = registration
    assert "The site accepted the passkey" in person.browse(SIGN_IN)[0]
    assert 'id="site-status"' not in owner.http.get(path).text


def test_a_dismissed_dialog_fails_the_click_and_confirm_accepts_it(person, site):
    page = site.page(
        """<button onclick="if (confirm('Delete it?')) document.body.append('Deleted.')">Delete</button>
        <button onclick="document.body.append('Named ' + prompt('Name?'))">Rename</button>"""
    )
    _, dismissed, accepted, prompted = person.browse(
        call("browser_open", url=page),
        use("click", "Delete"),
        use("click", "Delete", confirm=True),
        use("click", "Rename", confirm=True, dialog_text="Ada"),
    )
    assert "The action was cancelled, because the page asked 'Delete it?'" in dismissed
    assert ("Deleted." in dismissed, "Deleted." in accepted, "Named Ada" in prompted) == (False, True, True)


def test_session_storage_is_restored_in_a_new_browser(server, person, site):
    page = site.page(
        "<body><script>document.body.append('Load ' + (sessionStorage.n = +(sessionStorage.n ?? 0) + 1))</script>"
    )
    automation = person.automation(
        call("browser_open", url=page), call("ask_user", question="Go on?"), call("browser_read")
    )
    [wait] = automation.run("waiting")["waits"]
    with desk_of(server) as desk, desk.db.write() as session:  # as if another worker had taken a step
        name = store.browser_secret_name(wait["run_id"])
        desk.vault.put(
            session, name, json.dumps(json.loads(desk.vault.get(session, name)) | {"version": "other"}).encode()
        )
    person.me.answer(wait, response="Yes")
    automation.reaches(1)
    assert "Load 2" in person.results(automation)[-1]
    assert "this page was reloaded" in person.results(automation)[-1]
