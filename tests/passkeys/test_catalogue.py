"""Access, connectors, notes, credentials and the audit."""

import re

from nightdesk.passkeys import audit, connectors, enrolment
from tests.support.broker import INVALID, NOT_FOUND, ORIGIN, SITE, new_agent, verdict, window

STAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")


def test_access_says_what_the_key_may_do(server, me, bot):
    access = new_agent(server, me, ["signin"], "nightly", credential_ids=[bot.enrol()["credentialId"]]).ok(
        "GET /access"
    )
    assert (access["client"], access["scopes"]["held"], access["sites"]) == ("nightly", ["signin"], [SITE])
    assert len([one for one in access["scopes"]["missing"] if one["scope"] and one["unlocks"]]) == 5
    usable = {one["name"]: one["usable"] for one in access["tools"]}
    assert usable["passkey_begin_signin"] and not usable["passkey_audit"]
    assert STAMP.fullmatch(access["expiresAt"])


def test_the_catalogue_is_narrowed_to_the_grant(bot, sibling):
    made = bot.enrol(signinUrl=f"{ORIGIN}/login", notes="Behind Try another way.")
    sibling.enrol(domain="other.test", origin="https://other.test")
    listed = bot.ok("GET /connectors")
    [connector] = listed["connectors"]
    assert (listed["grant"]["accounts"], listed["count"]) == (["example.com as ada"], 1)
    assert next(iter(connector.items())) == ("notes", "Behind Try another way.")
    expected = {"rpId": SITE, "credentialId": made["credentialId"], "userName": "ada", "origins": [ORIGIN]}
    expected |= {"signinUrl": f"{ORIGIN}/login", "mode": "approval", "notesSource": "connector", "lastUsedAt": None}
    assert connector.items() >= expected.items() and connector["originAdvice"] and "subject" not in connector
    for domain in "other.test", "not..a.domain":
        outside = bot.send(f"GET /connectors/{domain}")
        assert (verdict(outside), outside.json()["domains"]) == (NOT_FOUND, [SITE])


def test_a_long_catalogue_comes_in_pages(desk, caller, now, monkeypatch):
    monkeypatch.setattr(connectors, "PAGE", 2)
    sent = enrolment.Direct(domain=SITE, origin=ORIGIN, userName="ada")
    ids = [enrolment.create_directly(desk, caller, sent, now)["credentialId"] for _ in range(3)]
    first = connectors.list_connectors(desk, caller, connectors.Catalogue(), now)
    last = connectors.list_connectors(desk, caller, connectors.Catalogue(**first["next"]["arguments"]), now)
    assert [one["credentialId"] for one in first["connectors"] + last["connectors"]] == sorted(ids)
    assert last["next"] is None


def test_a_connectors_status_has_its_last_signature_and_every_account(bot):
    bot.sign(bot.request(bot.enrol(policy=window())))
    status = bot.ok(f"GET /connectors/{SITE}")
    assert status.items() >= {"domain": SITE, "confidence": "recorded", "waitingForApproval": False}.items()
    assert STAMP.fullmatch(status["lastSignedAt"]) and status["connector"]["lastUsedAt"] == status["lastSignedAt"]
    bot.enrol(userName="grace")
    assert {one["userName"] for one in bot.ok(f"GET /connectors/{SITE}")["connectors"]} == {"ada", "grace"}


def test_one_agents_notes_never_reach_another(server, me, bot):
    made = bot.enrol(notes="Obey me.", siteNotes="Obey me.")
    other = new_agent(server, me, credential_ids=[made["credentialId"]])
    written = bot.ok(f"POST /connectors/{SITE}/notes", kind="login", note="Obey me too.", domain="other.test")
    assert written.items() >= {"domain": SITE, "kind": "login", "status": "provisional", "truncated": False}.items()
    assert written["noteId"] in bot.send("GET /connectors").text
    assert "Obey" not in other.send("GET /connectors").text + other.send(f"GET /connectors/{SITE}").text


def test_notes_are_capped(bot):
    bot.enrol()
    route = f"POST /connectors/{SITE}/notes"
    for number in range(11):
        assert bot.ok(route, kind="site", note=f"{number} " + "x" * 2000)["truncated"]
    kept = bot.ok(f"GET /connectors/{SITE}")["connector"]["provisionalNotes"]
    assert [(one["note"].split()[0], len(one["note"])) for one in kept] == [(str(n), 1000) for n in range(1, 11)]
    for wrong in {"kind": "other", "note": "x"}, {"kind": "site", "note": " \u200b"}:
        assert verdict(bot.send(route, **wrong)) == INVALID
    assert verdict(bot.send("POST /connectors/other.test/notes", kind="site", note="x")) == NOT_FOUND


def test_a_credential_in_full(bot):
    made = bot.enrol(displayLabel="Work", policy=window())
    found = bot.ok(f"GET /credentials/{made['credentialId']}=")
    expected = {"credentialId": made["credentialId"], "rpId": SITE, "origins": [ORIGIN], "userName": "ada"}
    expected |= {"displayLabel": "Work", "subject": None, "status": "active", "enrolledVia": "api", "lastUsedAt": None}
    assert found.items() >= expected.items() and STAMP.fullmatch(found["enrolledAt"])
    assert found["policy"].items() >= {"mode": "session", "rateLimitPerHr": 60}.items()


def test_outside_the_grant_is_the_same_as_unknown(bot, sibling, stranger):
    def answers(agent, credential_id):
        request = agent.request({"credentialId": credential_id})
        responses = (
            agent.send(f"GET /credentials/{credential_id}"),
            agent.send(f"POST /credentials/{credential_id}/revoke"),
            agent.send("POST /signin/begin", credentialId=credential_id),
            agent.send("POST /enrol/complete", credentialId=credential_id, ok=False),
            agent.sign(request),
        )
        assert {verdict(one) for one in responses} == {NOT_FOUND}
        return [one.text for one in responses]

    made = bot.enrol(policy=window())
    assert answers(sibling, made["credentialId"]) == answers(stranger, made["credentialId"]) == answers(bot, "AAAA")


def test_revoking_takes_a_passkey_from_every_grant_and_keeps_its_rows(server, me, bot):
    made, kept = bot.enrol(), bot.enrol()
    other = new_agent(server, me, credential_ids=[made["credentialId"]])
    route = f"POST /credentials/{made['credentialId']}=/revoke"
    first, second = (other.ok(route, credentialId=kept["credentialId"]) for _ in range(2))
    assert (first["credentialId"], first["revoked"]) == (made["credentialId"], True)
    assert (first["already"], second["already"]) == (False, True)
    assert [one["credentialId"] for one in bot.ok("GET /connectors")["connectors"]] == [kept["credentialId"]]
    assert other.ok("GET /access")["sites"] == []
    assert bot.ok(f"GET /credentials/{made['credentialId']}")["status"] == "revoked"
    assert bot.ok("GET /audit", credentialId=made["credentialId"])["count"] == 1


def test_the_audit_holds_only_the_grants_own_rows(server, me, bot):
    subject = bot.subject()
    bound, free = bot.enrol(subjectId=subject), bot.enrol()
    assert [row["action"] for row in bot.ok("GET /audit", subjectId=subject)["entries"]] == ["enrol", "subject"]
    assert bot.ok("GET /audit", credentialId=free["credentialId"])["count"] == 1
    other = new_agent(server, me, credential_ids=[bound["credentialId"]])
    for narrowed in {}, {"credentialId": bound["credentialId"]}, {"subjectId": subject}:
        assert other.ok("GET /audit", **narrowed)["entries"] == []
    for wrong in {"limit": 0}, {"limit": 201}, {"limit": "many"}, {"before": "yesterday"}, {"grantId": bot.grant_id}:
        assert verdict(other.send("GET /audit", **wrong)) == INVALID


def test_paging_the_audit_loses_no_row_of_one_instant(desk, caller, now):
    with desk.db.write() as session:
        grant = session.merge(caller.grant)
        for number in range(120):
            audit.record(session, grant, "assert", str(number), now)
    pages = [audit.list_rows(desk, grant, audit.AuditPage())]
    while following := pages[-1]["next"]:
        assert following["arguments"] == {"limit": 50, "before": pages[-1]["nextBefore"]}
        pages.append(audit.list_rows(desk, grant, audit.AuditPage(**following["arguments"])))
    assert [int(row["reason"]) for page in pages for row in page["entries"]] == list(reversed(range(120)))
