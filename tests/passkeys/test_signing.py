"""The fallback, windows, and what binds an approval."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from nightdesk.errors import Declined, Refusal
from nightdesk.passkeys import audit, enrolment, signing
from nightdesk.passkeys.tables import Approval, Bearer, Credential, Grant
from tests.support.broker import (
    INVALID,
    NOT_FOUND,
    OK,
    ORIGIN,
    PENDING,
    SITE,
    UNAUTHORIZED,
    client_data,
    denied,
    new_agent,
    site_accepts,
    verdict,
    window,
)


def test_a_signature_waits_for_the_owner_and_the_site_accepts_it(bot):
    made = bot.enrol()
    request, approval = bot.ask(made)
    again = bot.sign(request, waitUpToMs=0).json()
    assert (again["approvalId"], again["waitedMs"]) == (approval, 0)
    assert again["next"]["tool"] == "passkey_complete_signin"
    bot.decide(approval)
    signed = bot.ok("POST /signin/complete", **again["next"]["arguments"])
    assert (signed["approvedBy"], signed["flags"]) == ("human", {"up": True, "uv": True})
    assert (signed["credentialId"], signed["userHandle"]) == (made["credentialId"], made["userHandle"])
    assert site_accepts(made, request, signed).credential_backed_up
    row, _ = bot.ok("GET /audit")["entries"]
    expected = {"action": "assert", "verdict": "allowed", "reason": "approved by human", "rpId": SITE, "origin": ORIGIN}
    assert row.items() >= (expected | {"requestId": approval, "credentialId": made["credentialId"]}).items()


def test_an_approval_is_for_its_own_bytes_passkey_and_grant(server, me, bot):
    made, other = bot.enrol(), bot.enrol()
    request, approval = bot.ask(made)
    bot.decide(approval)
    assert verdict(bot.sign(bot.request(made))) == PENDING
    assert verdict(bot.sign(request, credentialId=other["credentialId"])) == PENDING
    assert verdict(new_agent(server, me, credential_ids=[made["credentialId"]]).sign(request)) == PENDING
    assert verdict(bot.sign(request)) == OK


def test_the_same_bytes_with_another_account_or_by_ticket_are_a_mismatch(bot):
    made = bot.enrol()
    request, approval = bot.ask(made, clientDataJSON=client_data(challenge="AAAA"))
    assert verdict(bot.sign(request, expectAccount="ada")) == denied("argument_mismatch")
    bot.decide(approval)
    assert verdict(bot.present(bot.ticket(made))) == denied("argument_mismatch")
    assert verdict(bot.sign(request)) == OK


def test_fifty_polls_raise_one_approval_and_fifty_redemptions_give_one_signature(bot):
    request = bot.request(bot.enrol())
    with ThreadPoolExecutor(50) as threads:
        [approval] = {one.json()["approvalId"] for one in threads.map(bot.sign, [request] * 50)}
        bot.decide(approval)
        assert len({one.json()["signature"] for one in threads.map(bot.sign, [request] * 50)}) == 1
    assert bot.verdicts() == ["allowed"]
    assert [row.status for row in bot.rows(Approval)] == ["used"]


def test_a_lost_reply_is_not_repeated_after_revocation(bot):
    made = bot.enrol(policy=window())
    request = bot.request(made)
    assert verdict(bot.sign(request)) == OK
    bot.ok(f"POST /credentials/{made['credentialId']}/revoke")
    assert verdict(bot.sign(request)) == NOT_FOUND
    assert bot.verdicts() == ["allowed", "denied"]


def test_a_window_signs_with_both_flags_and_is_audited_as_policy(bot):
    signed = bot.sign(bot.request(bot.enrol(policy=window()))).json()
    assert (signed["approvedBy"], signed["flags"]) == ("policy", {"up": True, "uv": True})
    assert bot.ok("GET /audit")["entries"][0]["approvedBy"] == "policy"


def test_a_window_is_for_one_grant_and_then_ends(server, me, bot):
    made = bot.enrol(policy=window(3600))
    other = new_agent(server, me, credential_ids=[made["credentialId"]])
    assert verdict(other.sign(other.request(made))) == PENDING
    assert other.ok("GET /connectors")["connectors"][0]["mode"] == "approval"
    bot.age(Credential, hours=1)
    assert verdict(bot.sign(bot.request(made))) == PENDING
    assert bot.ok(f"GET /credentials/{made['credentialId']}")["policy"]["mode"] == "approval"


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://login.example.com", OK),
        ("https://pages.example.com", PENDING),
        ("https://example.com:8443", PENDING),
        ("https://notexample.com", denied("origin_rejected")),
        ("http://example.com", denied("origin_rejected")),
    ],
)
def test_a_window_covers_only_the_enrolled_and_the_sign_in_origin(bot, origin, expected):
    made = bot.enrol(policy=window(), signinUrl="https://login.example.com/start")
    assert verdict(bot.sign(bot.request(made, origin))) == expected


def test_a_framed_page_always_asks_and_the_owner_is_told_the_frame(bot):
    made, top = bot.enrol(policy=window()), "https://shop.test"
    bot.ask(made, clientDataJSON=client_data(crossOrigin=True, topOrigin=top))
    bot.ask(made, clientDataJSON=client_data(crossOrigin=True))
    assert verdict(bot.present(bot.ticket(made), topOrigin=top)) == PENDING
    assert sorted(row.top_origin for row in bot.rows(Approval)) == ["a page that was not named", top, top]


def test_the_origin_must_be_the_one_inside_the_bytes(bot):
    request = bot.request(bot.enrol(policy=window()), clientDataJSON=client_data("https://other.test"))
    assert verdict(bot.sign(request)) == denied("origin_rejected")
    assert bot.verdicts() == ["denied"]


@pytest.mark.parametrize(
    "wrong", [{"clientDataJSON": "e30!"}, {"clientDataJSON": "e30"}, {"clientDataHash": "AAAA"}, {"authData": "AAAA"}]
)
def test_only_client_data_is_signed(bot, wrong):
    assert verdict(bot.sign(bot.request(bot.enrol(policy=window())), **wrong)) == INVALID


def test_the_expected_account_ignores_case_but_not_accents(bot):
    made = bot.enrol(userName="josé", policy=window())
    assert verdict(bot.sign(bot.request(made, expectAccount="JOSE\u0301"))) == OK
    assert verdict(bot.sign(bot.request(made, expectAccount="jose"))) == denied("policy_denied")


@pytest.mark.parametrize(("table", "days"), [(Bearer, 90), (Grant, 365)])
def test_an_approval_is_worth_nothing_once_the_key_or_grant_has_ended(bot, table, days):
    made = bot.enrol()
    (request, approval), ticket = bot.ask(made), bot.ticket(made)
    bot.decide(approval)
    bot.decide(bot.present(ticket).json()["approvalId"])
    bot.age(table, days=days)
    assert verdict(bot.sign(request)) == UNAUTHORIZED
    assert verdict(bot.present(ticket)) == denied("policy_denied")


def test_a_disabled_owners_passkeys_do_not_sign(server, me, bot):
    made = bot.enrol(policy=window())
    ticket = bot.ticket(made)
    server.admin.ok("PATCH", f"/admin/users/{me.id}", {"enabled": False})
    assert verdict(bot.sign(bot.request(made))) == UNAUTHORIZED
    assert verdict(bot.present(ticket)) == denied("policy_denied")


def in_a_window(desk, caller, now, seconds):
    """Makes fallback requests for a new passkey."""
    sent = enrolment.Direct(domain=SITE, origin=ORIGIN, userName="ada", policy=window(seconds))
    made = enrolment.create_directly(desk, caller, sent, now)
    return lambda: signing.Fallback(credentialId=made["credentialId"], clientDataJSON=client_data(), origin=ORIGIN)


def test_a_lost_reply_is_repeated_for_a_minute(desk, caller, now):
    request = in_a_window(desk, caller, now, 30)()
    signed = signing.complete(desk, caller, request, now)
    assert signing.complete(desk, caller, request, now + timedelta(seconds=59)) == signed
    assert signing.complete(desk, caller, request, now + timedelta(seconds=61))["state"] == "pending"


def test_a_passkey_signs_sixty_times_an_hour(desk, caller, now):
    request = in_a_window(desk, caller, now, 7200)
    for _ in range(60):
        assert signing.complete(desk, caller, request(), now)["approvedBy"] == "policy"
    with pytest.raises(Declined, match="60 times") as declined:
        signing.complete(desk, caller, request(), now + timedelta(minutes=59))
    assert declined.value.code == "policy_denied"
    assert signing.complete(desk, caller, request(), now + timedelta(minutes=61))["approvedBy"] == "policy"


def test_a_signature_that_fails_leaves_no_audit_row(desk, caller, now):
    request = in_a_window(desk, caller, now, 60)()
    with desk.db.write() as session:
        desk.vault.drop(session, session.get_one(Credential, request.credential_id).secret_name)
    with pytest.raises(Refusal, match="missing"):
        signing.complete(desk, caller, request, now)
    assert [row["action"] for row in audit.list_rows(desk, caller.grant, audit.AuditPage())["entries"]] == ["enrol"]
