from concurrent.futures import ThreadPoolExecutor

import pytest

from nightdesk.errors import Refusal
from nightdesk.passkeys.tables import Approval
from tests.support.broker import (
    NOT_FOUND,
    OK,
    ORIGIN,
    PENDING,
    SITE,
    UNAUTHORIZED,
    as_page,
    denied,
    new_agent,
    verdict,
    window,
)
from tests.support.client import at, eventually

HOLD = 25_000


@pytest.fixture
def threads():
    with ThreadPoolExecutor(100) as pool:
        yield pool


def test_open_approvals_are_listed_to_the_grant_that_raised_them(bot, sibling):
    _, approval = bot.ask(bot.enrol())
    [listed] = bot.pending()
    assert listed.items() >= {"approvalId": approval, "state": "pending", "rpId": SITE, "origin": ORIGIN}.items()
    assert (at(listed["expiresAt"]) - at(listed["createdAt"])).total_seconds() == 300
    status = bot.ok(f"GET /connectors/{SITE}")
    assert (status["waitingForApproval"], status["pendingApprovals"]) == (True, [listed])
    assert sibling.pending() == [] and verdict(sibling.send(f"GET /approvals/{approval}")) == NOT_FOUND


def test_an_approval_shows_how_earlier_prompts_ended(bot):
    made = bot.enrol()
    request, first = bot.ask(made)
    bot.decide(first)
    bot.sign(request)
    _, second = bot.ask(made)
    history = bot.send(f"GET /approvals/{second}").json()["history"]
    assert history["attempt"] == 2
    assert [(one["approvalId"], one["state"]) for one in history["prior"]] == [(first, "approved")]
    used = bot.ok(f"GET /approvals/{first}")
    assert used["history"]["prior"] == [] and "collected" in used["because"]


def test_a_denial_sticks_to_its_bytes_and_pauses_new_questions(bot):
    made = bot.enrol()
    request, approval = bot.ask(made)
    bot.decide(approval, approved=False)
    assert verdict(bot.send(f"GET /approvals/{approval}")) == denied("approval_denied")
    assert verdict(bot.sign(bot.request(made))) == denied("policy_denied")
    bot.age(Approval, hours=2)
    assert verdict(bot.sign(request)) == verdict(bot.sign(request, expectAccount="ada")) == denied("approval_denied")
    assert verdict(bot.sign(bot.request(made))) == PENDING
    assert bot.verdicts() == ["denied", "denied"]


@pytest.mark.parametrize("approved", [False, True])
def test_the_deadline_holds_whether_or_not_its_timer_has_fired(bot, approved):
    request, approval = bot.ask(bot.enrol())
    if approved:
        bot.decide(approval)
    bot.age(Approval, minutes=5)
    assert verdict(bot.sign(request)) == verdict(bot.send(f"GET /approvals/{approval}")) == denied("approval_timeout")
    with pytest.raises(Refusal, match="no longer waits"):
        bot.decide(approval)


def test_only_its_owner_decides_an_approval_and_only_once(bot, stranger):
    _, approval = bot.ask(bot.enrol())
    with pytest.raises(Refusal, match="no approval"):
        stranger.decide(approval)
    bot.decide(approval, approved=False)
    with pytest.raises(Refusal, match="no longer waits"):
        bot.decide(approval)


def test_a_grant_has_five_questions_open_and_thirty_an_hour(bot):
    made = bot.enrol()
    for _ in range(6):
        for _ in range(5):
            bot.ask(made)
        too_many = 429, "error", "too_many_tickets"
        assert verdict(bot.sign(bot.request(made))) == too_many
        ticket = bot.ticket(made)
        assert verdict(bot.present(ticket)) == too_many
        as_page(bot.server, "cancel", ticket=ticket, disarm=True)
        bot.age(Approval, minutes=5)
    assert verdict(bot.sign(bot.request(made))) == denied("policy_denied")
    bot.age(Approval, minutes=31)
    bot.ask(made)


def test_a_hold_that_runs_out_is_still_pending(bot):
    request, approval = bot.ask(bot.enrol())
    for response in bot.sign(request, waitUpToMs=30), bot.send(f"GET /approvals/{approval}", waitUpToMs=30):
        assert verdict(response) == PENDING and response.json()["waitedMs"] >= 29


def test_a_hold_ends_at_the_approvals_deadline(bot):
    request, _ = bot.ask(bot.enrol())
    bot.age(Approval, seconds=299.5)
    assert verdict(bot.sign(request, waitUpToMs=10**12)) == denied("approval_timeout")


@pytest.mark.parametrize(
    ("event", "expected"),
    [("yes", OK), ("no", denied("approval_denied")), ("passkey revoked", NOT_FOUND), ("key revoked", UNAUTHORIZED)],
)
def test_a_held_call_returns_on_what_happens_meanwhile(bot, threads, event, expected):
    made = bot.enrol()
    call = threads.submit(bot.sign, bot.request(made), waitUpToMs=HOLD)
    [approval] = eventually(bot.pending)
    if event == "key revoked":
        bot.revoke_grant()
    elif event == "passkey revoked":
        bot.ok(f"POST /credentials/{made['credentialId']}/revoke")
    else:
        bot.decide(approval["approvalId"], event == "yes")
    assert verdict(call.result()) == expected
    assert call.result().json().get("waitedMs", 0) < HOLD


def test_a_held_page_that_gives_up_raises_no_new_question(server, bot, threads):
    ticket = bot.ticket(bot.enrol())
    call = threads.submit(bot.present, ticket, waitUpToMs=HOLD)
    eventually(bot.pending)
    as_page(server, "cancel", ticket=ticket)
    assert verdict(call.result()) == denied("policy_denied")
    assert bot.pending() == [] and bot.ok(f"GET /signin/{ticket}")["phase"] == "unused"


def test_a_hundred_held_calls_leave_other_requests_served(server, me, bot, threads):
    """There are more of them than the server has threads. Each raises an approval, which shows that it has arrived."""
    made = bot.enrol(policy=window())
    agents = [new_agent(server, me, credential_ids=[made["credentialId"]]) for _ in range(20)]
    calls = [threads.submit(one.sign, one.request(made), waitUpToMs=HOLD) for one in agents * 5]
    eventually(lambda: len(bot.rows(Approval)) == 100)
    assert verdict(bot.sign(bot.request(made))) == OK
    assert not any(call.done() for call in calls)
    bot.ok(f"POST /credentials/{made['credentialId']}/revoke")
    assert {verdict(call.result()) for call in calls} == {NOT_FOUND}
