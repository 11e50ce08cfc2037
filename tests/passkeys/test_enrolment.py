from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from nightdesk.base64url import decoded, encoded
from nightdesk.passkeys import grants
from nightdesk.passkeys.tables import Credential, Ticket
from tests.support.broker import (
    INVALID,
    NOT_FOUND,
    OK,
    ORIGIN,
    SITE,
    denied,
    new_agent,
    site_accepts,
    verdict,
    window,
)

DAY = 86_400
REFUSED = 400, "error", "policy_refused"
DIRECT = {"domain": SITE, "origin": ORIGIN, "userName": "ada"}


def begin(bot, **fields):
    return bot.ok("POST /enrol/begin", **{"domain": SITE} | fields)["ticket"]


def test_a_page_enrols_and_signs_in_by_ticket(bot):
    begun = bot.ok("POST /enrol/begin", rpId="Example.com", userName="guess", userHandle="AAAA", policy=window())
    ticket = begun["ticket"]
    assert (begun["rpId"], begun["next"]["kind"]) == (SITE, "browser") and ticket in begun["shim"]
    assert bot.ok(f"GET /enrol/{ticket}")["status"] == "unused"
    made = bot.create(ticket, user={"id": "dXNlcg", "name": "ada", "displayName": "Ada L"}, via="extension").json()
    assert decoded(made["clientDataJSON"]).startswith(b'{"type":"webauthn.create","challenge":"AAAA","origin":')
    created = bot.ok(f"GET /enrol/{ticket}")
    assert (created["status"], created["credentialId"]) == ("created", made["credentialId"])
    assert created["connector"].items() >= {"rpId": SITE, "userName": "ada", "mode": "session"}.items()
    assert created["next"]["tool"] == "passkey_complete_enrol"
    for _ in range(2):
        assert bot.ok("POST /enrol/complete", **created["next"]["arguments"], detail="Added.")["status"] == "confirmed"
    assert bot.ok(f"GET /enrol/{ticket}").items() >= {"status": "confirmed", "next": None}.items()
    assert [row["reason"] for row in bot.ok("GET /audit")["entries"]][:-1] == ["the site accepted it: Added."]
    assert bot.ok(f"GET /credentials/{made['credentialId']}")["enrolledVia"] == "extension"

    signed = bot.present(bot.ticket(made, expectAccount="ada l")).json()
    assert signed["userHandle"] == "dXNlcg"
    assert site_accepts(made, {"origin": ORIGIN} | signed, signed).user_verified


def test_fifty_redemptions_of_a_ticket_create_one_passkey(bot):
    with ThreadPoolExecutor(50) as threads:
        assert Counter(one.status_code for one in threads.map(bot.create, [begin(bot)] * 50)) == {200: 1, 404: 49}
    assert len(bot.rows(Credential)) == bot.ok("GET /audit")["count"] == 1


@pytest.mark.parametrize("route", ["POST /enrol/begin", "POST /credentials"])
@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        ({"policy": "silent"}, REFUSED),
        ({"policy": {"mode": "silent"}}, REFUSED),
        ({"policy": {"mode": "session"}}, REFUSED),
        ({"policy": {"mode": "session", "expiresAt": "soon"}}, REFUSED),
        ({"policy": window(31 * DAY)}, REFUSED),
        ({"policy": window(-1)}, REFUSED),
        ({"origin": "https://other.test"}, denied("origin_rejected")),
        ({"signinUrl": "https://other.test/login"}, denied("origin_rejected")),
        ({"domain": "com"}, denied("origin_rejected")),
        ({"domain": "localhost", "origin": "https://localhost"}, denied("origin_rejected")),
        ({"domain": None}, INVALID),
        ({"rpId": "other.test"}, INVALID),
        ({"userHandle": ""}, INVALID),
        ({"userHandle": encoded(bytes(65))}, INVALID),
        ({"userName": "x" * 321}, INVALID),
        ({"subjectId": " "}, INVALID),
        ({"subjectID": "sub_1"}, INVALID),
        ({"subjectId": "sub_1"}, NOT_FOUND),
    ],
)
def test_a_bad_enrolment_is_refused(bot, route, wrong, expected):
    assert verdict(bot.send(route, **DIRECT | wrong)) == expected
    assert bot.rows(Credential) == bot.rows(Ticket) == []


def test_the_owner_sets_the_longest_window(server, me, bot):
    assert bot.enrol(policy=window(30 * DAY))["credentialId"]
    for days, expected in (0, REFUSED), (1, REFUSED), (2, OK):
        agent = new_agent(server, me, window_days=days)
        assert verdict(agent.send("POST /credentials", **DIRECT, policy=window(DAY + 60))) == expected


def test_a_grants_defaults(desk, now):
    with desk.db.write() as session:
        new = grants.NewGrant(name="agent", scopes=["enrol"])
        key, oauth = (grants.create_grant(session, "admin", kind, new, now) for kind in ("key", "oauth"))
    assert (key.window_days, oauth.window_days, key.cover_enrolled) == (30, 0, True)
    assert (key.key_days, key.ends_at) == (90, now + timedelta(days=365))


def test_without_cover_enrolled_a_key_manages_what_it_enrols_but_cannot_use_it(server, me):
    agent = new_agent(server, me, cover_enrolled=False)
    made = agent.enrol(policy=window())
    assert agent.ok("GET /connectors")["count"] == 0
    assert verdict(agent.sign(agent.request(made))) == NOT_FOUND
    assert agent.ok(f"POST /credentials/{made['credentialId']}/revoke")["revoked"]


def test_a_user_handle_is_never_invented(bot):
    made = bot.enrol(userHandle=None, policy=window())
    assert made["userHandle"] is None and "userHandle" in made["warning"]
    assert bot.sign(bot.request(made)).json()["userHandle"] is None


def test_a_page_enrols_only_for_the_tickets_site_and_origin(bot):
    ticket = begin(bot, origin="https://id.example.com:8443")
    for page in {"origin": "https://other.test"}, {"origin": ORIGIN}, {"origin": "https://id.example.com:8443"}:
        assert verdict(bot.create(ticket, **page)) == denied("origin_rejected")
    assert verdict(bot.create(ticket, origin="https://id.example.com:8443", rpId=SITE)) == OK
    [connector] = bot.ok("GET /connectors")["connectors"]
    assert (connector["rpId"], connector["origins"]) == (SITE, ["https://id.example.com:8443"])


def test_only_an_active_passkey_of_that_site_within_the_grant_is_excluded(bot, sibling):
    held, revoked, elsewhere = bot.enrol(), bot.enrol(), bot.enrol(domain="other.test", origin="https://other.test")
    bot.ok(f"POST /credentials/{revoked['credentialId']}/revoke")
    ticket = begin(bot)
    assert bot.create(ticket, excludeCredentials=[held["credentialId"]]).json()["domError"] == "InvalidStateError"
    harmless = [one["credentialId"] for one in (revoked, elsewhere, sibling.enrol())]
    assert verdict(bot.create(ticket, excludeCredentials=harmless)) == OK


def test_an_unused_ticket_expires_but_an_unconfirmed_passkey_stays_and_signs(bot):
    unused, created = begin(bot), begin(bot, policy=window())
    made = bot.create(created).json()
    bot.age(Ticket, days=2)
    for response in bot.send(f"GET /enrol/{unused}"), bot.create(unused):
        assert (verdict(response), response.json()["status"]) == ((404, "error", "ticket_expired"), "expired")
    assert verdict(bot.present(bot.ticket(made))) == OK
    assert bot.ok("POST /enrol/complete", credentialId=made["credentialId"], ok=True)["status"] == "confirmed"


def test_the_sites_refusal_revokes_the_passkey_with_only_the_enrol_scope(server, me):
    agent = new_agent(server, me, ["enrol"])
    agent.create(ticket := begin(agent))
    assert agent.ok("POST /enrol/complete", ticket=ticket, ok=False)["status"] == "withdrawn"
    assert agent.ok(f"GET /enrol/{ticket}")["status"] == "withdrawn"
    assert [row.status for row in agent.rows(Credential)] == ["revoked"]
    assert verdict(agent.send("POST /enrol/complete", ticket=ticket, ok=True)) == denied("policy_denied")


def test_withdrawing_is_for_the_enroller_and_before_any_use(server, me, bot):
    confirmed, used, fresh = bot.enrol(), bot.enrol(policy=window()), bot.enrol()
    bot.ok("POST /enrol/complete", credentialId=confirmed["credentialId"], ok=True)
    bot.sign(bot.request(used))
    other = new_agent(server, me, credential_ids=[fresh["credentialId"]])
    refusals = (
        (bot, confirmed, denied("policy_denied")),
        (bot, used, denied("policy_denied")),
        (other, fresh, NOT_FOUND),
    )
    for agent, made, expected in refusals:
        assert verdict(agent.send("POST /enrol/complete", credentialId=made["credentialId"], ok=False)) == expected
    assert bot.ok("GET /connectors")["count"] == 3


def test_an_unused_ticket_can_be_withdrawn_but_not_confirmed(bot):
    ticket = begin(bot)
    assert verdict(bot.send("POST /enrol/complete", ticket=ticket, ok=True))[:2] == (400, "error")
    assert verdict(bot.send("POST /enrol/complete", ok=True)) == INVALID
    assert bot.ok("POST /enrol/complete", ticket=ticket, ok=False)["status"] == "withdrawn"
    assert bot.create(ticket).status_code == 404
