"""What the API reports about automations, beyond the contract's own fields."""

import json

import pytest

from tests.support import flows
from tests.support.client import at, built_in, eventually, in_seconds, new_id, retries, schedule
from tests.support.outcomes import create_failed_one_off
from tests.support.scripted_model import say


def read_pages(client, limit):
    pages, cursor = [], {}
    while True:
        page = client.get("/automations", limit=limit, **cursor)
        pages.append([one["automation_id"] for one in page["items"]])
        if page["next_cursor"] is None:
            return pages
        cursor = {"cursor": page["next_cursor"]}


def test_legacy_schedules_respect_the_limit(me):
    target = me.publish(flows.ECHO)
    legacy = [me.start(target, "/runs/schedule", start_at="2040-01-01T00:00:00Z") for _ in range(5)]
    regular = [me.create(target).id for _ in range(3)]
    for limit, expected_sizes in [(1, [1] * 8), (2, [2] * 4), (3, [3, 3, 2]), (5, [3, 5]), (8, [8])]:
        pages = read_pages(me, limit)
        assert [len(page) for page in pages] == expected_sizes
        assert [one for page in pages for one in page] == regular[::-1] + legacy[::-1]


@pytest.mark.parametrize("by_revision", [False, True])
def test_an_initial_delay_above_the_default_maximum_is_kept(me, by_revision):
    automation = me.create(me.publish(flows.FAILS), policy={} if by_revision else retries(2, "1h"))
    if by_revision:
        automation.revise(policy=retries(2, "1h"))
    retry = automation.run("backoff")["retry"]
    [event] = automation.events("retry_scheduled")
    assert (at(retry["at"]) - at(event["at"])).total_seconds() == 3600
    assert "the disk is full" in retry["error"]


def test_a_derived_title_follows_a_revision_and_another_does_not(me):
    derived, own = (me.create(built_in("reminder", prompt="Tea"), title=title) for title in ("Tea", "Drink"))
    for automation in (derived, own):
        automation.revise(target=built_in("reminder", prompt="Coffee"))
    assert (derived.summary()["title"], own.summary()["title"]) == ("Coffee", "Drink")


def test_a_failed_one_off_keeps_the_contracts_status_and_a_discussion_gets_its_command(me, model, script):
    automation = create_failed_one_off(me)
    summary = automation.summary()
    assert (summary["status"], summary["final_outcome"]) == ("completed", "failed")
    question = script(say("The disk is full."))
    body = {"request_id": new_id(), "occurrence_index": 1, "prompt": question, "use_agent": True}
    me.run_reaches(me.post(f"{automation.path}/discuss", body)["run_id"])
    messages = json.dumps(model.requests_for(question)[0]["messages"])
    assert "command: echo no space left; exit 3" in messages and "No prompt" not in messages


def test_a_row_reports_coalesced_ticks(me):
    automation = me.create(trigger=schedule(start_at=in_seconds(-3.5 * 3600), every="1h"))
    [row] = eventually(automation.rows)
    assert row["coalesced"] == {"first_tick": 0, "last_tick": 3, "missed_count": 3}
