"""Windows, audit rows and names follow each change of who can use a passkey."""

import html
import re
from datetime import timedelta

import pytest

from nightdesk.passkeys.tables import Credential, Grant
from tests.mcp_server.apps import App
from tests.support.broker import OK, PENDING, Agent, new_agent, verdict, window
from tests.support.client import Automation
from tests.support.owner import Owner
from tests.support.proposals import activated, propose
from tests.support.terminal import Terminal


@pytest.fixture
def passkey(bot):
    return bot.enrol()


@pytest.fixture
def automation(bot, me, passkey):
    return activated(bot, me, passkey)


def get_path(passkey):
    return f"/passkeys/connectors/{passkey['credentialId']}"


def get_grant(bot, kind):
    return next(grant for grant in bot.rows(Grant) if grant.kind == kind)


def open_window(owner, passkey, grant_id, hours=24):
    assert owner.confirm(f"{get_path(passkey)}/window", {"hours": hours, "grant_id": grant_id}).status_code == 200


def is_window_shown(owner, passkey):
    return "window open<" in owner.http.get(get_path(passkey)).text


def attach(owner, automation, *passkeys, runner="outside"):
    digest = owner.http.get(f"{automation.path}/passkeys").text.partition('name="shown" value="')[2][:64]
    values = {"shown": digest, "runner": runner, "credential_ids": [one["credentialId"] for one in passkeys]}
    response = owner.confirm(f"{automation.path}/passkeys/confirm", values)
    assert response.status_code == 200, response.text


def read_audit(owner, passkey):
    """The passkey's audit page as (reason, actor) pairs, oldest first."""
    page = owner.http.get("/passkeys/audit", params={"connector": passkey["credentialId"]}).text
    rows = re.findall(r'<li id="audit-\d+">(.*?)</p>(.*?)</p>', page, re.DOTALL)
    texts = [[html.unescape(re.sub(r"<.*?>", "", part)) for part in row] for row in reversed(rows)]
    return [(reason.strip(), details.split("·")[1].strip()) for reason, details in texts]


def test_an_automations_window_ends_when_its_passkey_is_unticked(bot, owner, passkey, automation):
    other = bot.enrol(userName="other")
    open_window(owner, passkey, get_grant(bot, "automation").id)
    attach(owner, automation, passkey, other)
    assert is_window_shown(owner, passkey)
    attach(owner, automation, other)
    attach(owner, automation, passkey, other)
    token = Agent(bot.server, owner.confirm(f"{automation.path}/passkeys/token").json()["secret"])
    assert verdict(token.sign(token.request(passkey))) == PENDING
    reasons = [reason for reason, actor in read_audit(owner, passkey) if actor == "Owner"]
    assert reasons[2:] == [
        "window closed",
        "Bounces may no longer use it",
        "Bounces may use it",
        "Bounces got a new token",
    ]


def test_an_automations_window_ends_when_it_moves_or_is_detached(bot, owner, passkey, automation):
    grant_id = get_grant(bot, "automation").id
    open_window(owner, passkey, grant_id)
    attach(owner, automation, passkey, runner="here")
    assert not is_window_shown(owner, passkey)
    open_window(owner, passkey, grant_id)
    assert owner.post(f"{automation.path}/passkeys/detach").status_code == 200
    assert not is_window_shown(owner, passkey)
    assert read_audit(owner, passkey)[-1] == ("the access of Bounces was revoked", "Owner")


@pytest.mark.parametrize("actor", ["Owner", "Desk helper"])
def test_an_oauth_clients_window_ends_with_its_grant_and_the_audit_names_the_actor(server, bot, owner, passkey, actor):
    app = App(server)
    tokens = app.connect(owner, {"scopes": ["signin"], "credential_ids": [passkey["credentialId"]]})
    open_window(owner, passkey, grant_id := get_grant(bot, "oauth").id)
    if actor == "Owner":
        owner.post(f"/passkeys/keys/{grant_id}/revoke")
    else:
        app.post("/revoke", token=tokens["refresh_token"])
    assert not is_window_shown(owner, passkey)
    rows = read_audit(owner, passkey)
    assert rows[1] == ("Desk helper may use it", "Owner")
    assert rows[-2:] == [("window closed", actor), ("the access of Desk helper was revoked", actor)]


def test_revoking_one_grant_leaves_the_windows_of_others(server, me, bot, owner, passkey):
    for window_grant_id in ("", bot.grant_id):
        other = new_agent(server, me, credential_ids=[passkey["credentialId"]])
        open_window(owner, passkey, window_grant_id)
        owner.post(f"/passkeys/keys/{other.grant_id}/revoke")
        assert verdict(bot.sign(bot.request(passkey))) == OK


def test_a_window_ends_no_later_than_its_grant(server, me, owner):
    agent = new_agent(server, me, grant_days=1)
    agent.enrol(policy=window(timedelta(days=5).total_seconds()))
    open_window(owner, agent.enrol(), agent.grant_id, hours=720)
    assert [one.window_until for one in agent.rows(Credential)] == [get_grant(agent, "key").ends_at] * 2


def test_a_key_opens_no_window_on_a_passkey_that_it_cannot_use(server, me, owner):
    passkey = new_agent(server, me, cover_enrolled=False).enrol(policy=window())
    assert "No window is opened" in passkey["warning"]
    assert not is_window_shown(owner, passkey)


def test_disabling_the_owner_ends_their_windows(server, me, bot, passkey, owner):
    open_window(owner, passkey, "")
    for enabled in (False, True):
        server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": enabled})
    assert verdict(bot.sign(bot.request(passkey))) == PENDING
    assert ("window closed", "Admin admin") in read_audit(Owner(server, me), passkey)


def test_an_automations_window_covers_its_claimed_run_only(bot, me, owner, passkey, automation):
    open_window(owner, passkey, get_grant(bot, "automation").id)
    run = bot.ok("POST /runs", automationId=automation.id)
    begun = bot.ok("POST /signin/begin", credentialId=passkey["credentialId"], runId=run["runId"])
    assert (run["connectors"][0]["mode"], begun["mode"]) == ("session", "session")
    assert bot.present(begun["ticket"]).json()["approvedBy"] == "policy"
    assert verdict(bot.sign(bot.request(passkey, runId=run["runId"]))) == OK
    assert verdict(bot.sign(bot.request(passkey))) == PENDING
    other_run = bot.ok("POST /runs", automationId=activated(bot, me, passkey).id)
    assert verdict(bot.sign(bot.request(passkey, runId=other_run["runId"]))) == PENDING


def test_minting_and_proposals_are_audited_on_the_passkey(server, bot, owner, passkey, tmp_path):
    owner.confirm(
        "/passkeys/keys", {"name": "{name}", "scopes": ["signin"], "credential_ids": [passkey["credentialId"]]}
    )
    arguments = "--name", "Script", "--user", bot.user_id, "--credentials", passkey["credentialId"]
    Terminal(tmp_path, data_dir=server.data_dir, database_url=server.database_url)("admin", "create-key", *arguments)
    owner.post(f"/automations/{propose(bot, passkey).json()['automationId']}/passkeys/dismiss")
    assert read_audit(owner, passkey) == [
        ("enrolled", "agent"),
        ("{name} may use it", "Owner"),
        ("Script may use it", "Server operator"),
        ("proposed Bounces", "agent"),
        ("the proposal Bounces was dismissed", "Owner"),
    ]


def test_approvals_and_the_audit_show_an_automations_current_title(bot, me, owner, passkey, automation):
    token = Agent(bot.server, owner.confirm(f"{automation.path}/passkeys/token").json()["secret"])
    token.ask(passkey)
    bot.ok("POST /runs", automationId=automation.id)
    automation.revise(title="Returned mail")
    assert [one["agent"] for one in me.get("/inbox")["approvals"]] == ["Returned mail"]
    for text in (
        owner.http.get("/passkeys/audit").text,
        owner.http.get("/passkeys/keys").text,
        str(bot.ok("GET /audit")),
    ):
        assert ("Returned mail" in text, "Bounces" in text) == (True, False)


def test_last_active_counts_a_request_that_leaves_no_audit_row(server, me, owner):
    agent = new_agent(server, me)
    path = f"/passkeys/keys/{agent.grant_id}"
    assert "<dd>Never" in owner.http.get(path).text
    agent.ok("GET /connectors")
    assert "<dd>Never" not in owner.http.get(path).text
    first_request_at = get_grant(agent, "key").last_request_at
    agent.age(Grant, hours=1)
    agent.ok("GET /access")
    assert get_grant(agent, "key").last_request_at >= first_request_at


def test_the_proposal_page_says_how_the_agent_learns_of_a_due_run(bot, me, owner, passkey, receiver):
    proposal = propose(bot, passkey, trigger={"kind": "schedule", "cron": "0 9 * * *"}).json()
    path = f"/automations/{proposal['automationId']}/passkeys"
    assert "Nothing tells it when a run is due" in owner.http.get(path).text
    receiver.subscribe(me)
    assert "run.due is sent to your webhook" in owner.http.get(path).text


@pytest.mark.parametrize(
    ("action", "cause", "status_here"),
    [
        ("/passkeys/keys/{grant}/revoke", "its access has been revoked", 200),
        ("/passkeys/keys/{grant}/passkeys/{passkey}/remove", "may no longer use all", 200),
        ("/passkeys/connectors/{passkey}/revoke", "passkey for example.com has been revoked", 409),
    ],
)
def test_a_proposal_that_cannot_run_is_not_activated(bot, me, owner, passkey, action, cause, status_here):
    path = f"{Automation(me, propose(bot, passkey).json()['automationId']).path}/passkeys"
    owner.post(action.format(grant=bot.grant_id, passkey=passkey["credentialId"]))
    assert cause in owner.http.get(path).text
    response = owner.confirm(f"{path}/activate", {"runner": "outside"})
    assert (response.status_code, cause in response.json()["message"]) == (409, True)
    assert me.get("/automations")["items"] == []
    assert owner.confirm(f"{path}/activate", {"runner": "here"}).status_code == status_here


@pytest.mark.parametrize("search", ["émile", "EMILE", "E\u0301mile zola", "strasse", "ПОЧТА", "BÜCHER", "xn--bcher"])
def test_search_ignores_case_accents_and_unicode_form(bot, owner, search):
    bot.enrol(userName="absent")
    site = {"domain": "xn--bcher-kva.com", "origin": "https://xn--bcher-kva.com"}
    passkey = bot.enrol(userName="Zola, Émile", **site)
    owner.confirm(get_path(passkey), {"label": "Straße почта", "signin_url": "", "notes": "", "site_notes": ""})
    for path in ("/passkeys", "/passkeys/choices"):
        text = owner.http.get(path, params={"search": search}).text
        assert ("Zola" in text, "absent" in text) == (True, False)
