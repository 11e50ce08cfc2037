"""An occurrence that waits for the owner to approve its sign-in."""

from datetime import timedelta

import pytest

from nightdesk.automations.tables import Occurrence
from nightdesk.passkeys import approvals, owner_approvals
from nightdesk.passkeys.tables import Approval
from nightdesk.values import utc_now
from tests.signing_in.steps import SIGN_IN, browsers_of
from tests.support.broker import desk_of
from tests.support.client import at, eventually
from tests.support.scripted_model import call


@pytest.mark.parametrize(("ending", "cause"), [("deny", "You denied its sign-in"), ("wait", "not approved in time")])
def test_a_no_or_no_answer_fails_the_occurrence_and_is_not_asked_again(server, person, ending, cause):
    automation = person.automation(SIGN_IN, SIGN_IN)
    automation.command("run_now")
    asked = person.asked()
    with desk_of(server) as desk:
        if ending == "deny":
            owner_approvals.decide(desk, person.me.id, asked["approval_id"], False, utc_now())
        else:
            approvals.tend(desk, asked["approval_id"], at(asked["expires_at"]) + timedelta(seconds=1))
    row = automation.reaches(1)
    assert (row["status"], row["attempts"], len(person.requests(automation))) == ("failed", 1, 1)
    assert cause in row["failure"]["message"]


def test_an_agent_that_keeps_signing_in_is_stopped_after_three_approvals(person):
    automation = person.automation(*[SIGN_IN] * 4)
    automation.command("run_now")
    for _ in range(3):
        person.bot.decide(person.asked()["approval_id"])
    assert "asked you 3 times" in automation.reaches(1)["failure"]["message"]


def test_the_approval_shows_on_the_occurrence_stops_its_clock_and_ends_with_it(server, person, cli):
    automation = person.automation(SIGN_IN, policy={"timeout": "10m"})
    following = cli.start("run", automation.id, "--wait")
    asked, row = person.asked(), automation.reaches(1, "waiting")
    assert (row["approvals"], row["waits"]) == ([asked], [])
    eventually(lambda: asked["url"] in following.output())
    assert asked["url"] in cli("logs", automation.id)
    with desk_of(server) as desk, desk.db.read() as session:
        assert session.get_one(Occurrence, (automation.id, 1)).waiting_since
        assert session.get_one(Approval, asked["approval_id"]).run_id == row["run_id"]
    automation.command("stop_current")
    assert person.me.get("/inbox")["approvals"] == []
    assert "approvals" not in automation.reaches(1, "cancelled")
    eventually(lambda: not browsers_of(server))


def test_revoking_the_passkey_takes_the_browser_from_a_run_and_suspends_the_automation(person, site):
    automation = person.automation(SIGN_IN, call("browser_open", url=site.origin))
    automation.command("run_now")
    person.asked()
    person.bot.ok(f"POST /credentials/{person.passkey}/revoke")
    row = automation.reaches(1)
    assert (row["status"], row["attempts"]) == ("failed", 1)
    signing, opening = person.results(automation)
    assert "It is not signed in" in signing
    assert "no browser any more" in opening
    summary = automation.summary()
    assert summary["passkeys"] == "unconfirmed"
    assert "Its passkey for site.localhost was revoked." in summary["attention"]["items"][0]["body"]
