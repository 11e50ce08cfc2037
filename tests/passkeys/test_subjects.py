import hashlib

from nightdesk.passkeys.tables import Subject
from tests.support.broker import INVALID, NOT_FOUND, OK, ORIGIN, SITE, denied, new_agent, verdict, window


def test_an_external_id_is_one_subject_for_each_owner(bot, sibling, stranger):
    consent = {"text": "I agree.", "at": "2026-01-02T04:00:00+01:00"}
    first = bot.ok("POST /subjects", externalId="cust_1", displayLabel="Acme", consent=consent)
    assert (
        first.items() >= {"externalId": "cust_1", "displayLabel": "Acme", "status": "active", "existed": False}.items()
    )
    assert first["subjectId"].startswith("sub_")
    assert sibling.ok("POST /subjects", externalId="cust_1", consent={"text": "Other."}) == first | {"existed": True}
    assert stranger.subject("cust_1") != first["subjectId"]
    assert bot.ok(f"GET /subjects/{first['subjectId']}")["consent"] == consent | {"at": "2026-01-02T03:00:00.000Z"}
    for wrong in {"externalId": "x"}, {"externalId": " ", "consent": consent}, {"externalId": "x", "consent": {}}:
        assert verdict(bot.send("POST /subjects", **wrong)) == INVALID


def test_the_address_and_browser_of_a_consent_are_keyed_hashes(bot):
    consent = {"text": "I agree.", "ip": "203.0.113.9", "userAgent": "Browser/1"}
    subject = bot.ok("POST /subjects", externalId="cust_1", consent=consent)["subjectId"]
    [row] = bot.rows(Subject)
    shown = bot.send(f"GET /subjects/{subject}").text
    for given, stored in (consent["ip"], row.consent_ip_hash), (consent["userAgent"], row.consent_agent_hash):
        assert len(stored) == 64 and stored != hashlib.sha256(given.encode()).hexdigest()
        assert given not in shown and stored not in shown


def test_names_are_the_owners_and_passkeys_are_the_grants(bot, sibling, stranger):
    older, newer = bot.subject("older", displayLabel="Acme"), bot.subject("newer")
    made = bot.enrol(subjectId=older)
    bot.enrol()
    for agent, counts in (bot, [(newer, 0), (older, 1)]), (sibling, [(newer, 0), (older, 0)]), (stranger, []):
        assert [(one["subjectId"], one["credentialCount"]) for one in agent.ok("GET /subjects")["subjects"]] == counts
    [credential] = bot.ok(f"GET /subjects/{older}")["credentials"]
    assert credential.items() <= bot.ok(f"GET /credentials/{made['credentialId']}").items()
    [connector] = bot.ok("GET /connectors", subjectId=older)["connectors"]
    assert connector["subject"] == credential["subject"] == {"id": older, "externalId": "older", "displayLabel": "Acme"}
    assert sibling.ok(f"GET /subjects/{older}")["credentials"] == []
    assert sibling.ok("GET /connectors", subjectId=older)["count"] == 0
    for route in f"GET /subjects/{older}", f"POST /subjects/{older}/revoke":
        assert verdict(stranger.send(route)) == NOT_FOUND
    assert verdict(stranger.send("POST /enrol/begin", domain=SITE, subjectId=older)) == NOT_FOUND


def test_a_passkey_signs_only_with_its_own_subject_named(bot):
    subject, other = bot.subject("one"), bot.subject("two")
    bound, free = bot.enrol(subjectId=subject, policy=window()), bot.enrol(policy=window())
    for made, named in (bound, None), (bound, other), (free, subject):
        begun = bot.send("POST /signin/begin", credentialId=made["credentialId"], subjectId=named)
        assert verdict(begun) == verdict(bot.sign(bot.request(made, subjectId=named))) == denied("subject_mismatch")
    assert verdict(bot.sign(bot.request(bound, subjectId=subject))) == OK
    assert verdict(bot.present(bot.ticket(bound, subjectId=subject))) == OK


def test_revoking_a_subject_ends_its_passkeys_and_tickets_for_good(bot):
    subject = bot.subject()
    made, _ = bot.enrol(subjectId=subject), bot.enrol(subjectId=subject)
    request, approval = bot.ask(made, subjectId=subject)
    bot.decide(approval)
    ticket, unrelated = (bot.ok("POST /enrol/begin", domain=SITE, subjectId=one)["ticket"] for one in (subject, None))
    first, second = (bot.ok(f"POST /subjects/{subject}/revoke") for _ in range(2))
    assert [(one["credentialsRevoked"], one["already"]) for one in (first, second)] == [(2, False), (0, True)]
    assert verdict(bot.sign(request)) == NOT_FOUND
    direct = bot.send("POST /credentials", domain=SITE, origin=ORIGIN, userName="ada", subjectId=subject)
    assert {verdict(one) for one in (bot.create(ticket), bot.send(f"GET /enrol/{ticket}"), direct)} == {
        denied("policy_denied")
    }
    assert verdict(bot.create(unrelated)) == OK
    again = bot.ok("POST /subjects", externalId="cust_1", consent={"text": "Again."})
    assert (again["subjectId"], again["status"]) == (subject, "revoked")
    assert bot.ok("GET /audit", subjectId=subject)["count"] > 3


def test_revoking_a_subject_needs_all_its_passkeys_managed(server, me, bot, sibling):
    subject = bot.subject()
    route = f"POST /subjects/{subject}/revoke"
    assert verdict(sibling.send(route)) == NOT_FOUND
    ids = [agent.enrol(subjectId=subject)["credentialId"] for agent in (bot, sibling)]
    assert verdict(bot.send(route)) == NOT_FOUND
    assert bot.ok("GET /connectors")["count"] == 1
    assert new_agent(server, me, credential_ids=ids).ok(route)["credentialsRevoked"] == 2
