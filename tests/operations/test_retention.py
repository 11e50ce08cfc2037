import json
from pathlib import Path

import pytest

from nightdesk.automations import retention
from nightdesk.values import utc_now
from tests.api.test_history import discuss, growing, recalled
from tests.support import flows
from tests.support.broker import desk_of
from tests.support.client import built_in, eventually, refusal, retries


@pytest.fixture
def prune(server, monkeypatch):
    """Prunes one automation as of a time, and returns the numbers that are left."""
    monkeypatch.setattr(retention, "BATCH", 2)

    def run(automation, before=None):
        list(retention.prune_automation(desk, automation.id, before or utc_now()))
        return [row["index"] for row in automation.rows()]

    with desk_of(server) as desk:
        yield run


def see(automation, seq):
    automation.client.post(f"{automation.path}/seen", {"attention_cursor": f"att1:{seq}"})


def test_what_is_recent_unseen_open_or_the_last_answer_stays(me, prune):
    automation = me.create(policy=retries(1))
    start, first = utc_now(), automation.run()
    automation.run()
    automation.revise(target=me.publish(flows.FAILS))
    automation.run(), automation.run()
    automation.revise(target=me.publish(flows.ASKS))
    automation.run("waiting")
    assert prune(automation, start) == [1, 2, 3, 4, 5]
    assert prune(automation) == [2, 3, 4, 5]
    see(automation, 1)
    assert prune(automation) == [2, 4, 5]
    assert me.send("GET", f"/runs/{first['run_id']}").status_code == 404
    assert refusal(discuss(automation, 3))[:2] == (404, "occurrence_not_found")
    assert automation.summary()["occurrence_count"] == 5


def test_lists_pages_and_the_ledger_cope_with_gaps(me, prune):
    automation = me.create()
    automation.run()
    automation.revise(target=built_in("reminder", prompt="Unseen"))
    automation.run()
    automation.revise(target=me.publish(flows.RECALLS))
    automation.run(), automation.run()
    whole = me.get(f"/runs/{automation.id}/ledger", limit=1000)
    assert prune(automation) == [2, 4]

    newest = me.get(f"{automation.path}/occurrences", limit=1)
    oldest = me.get(f"{automation.path}/occurrences", limit=1, cursor=newest["next_cursor"])
    assert (oldest["items"][0]["index"], oldest["next_cursor"]) == (2, None)
    rest = me.get(f"/runs/{automation.id}/ledger", limit=1000)
    assert (rest["items"], rest["next_after"]) == (whole["items"][-1:], whole["next_after"])

    latest, gone = (me.http.get(f"{me.url}{automation.path}{query}").text for query in ("", "?upto=1"))
    assert 'id="turn-2"' in latest
    assert "Earlier runs" not in latest
    assert "Run 1 was deleted" in gone
    assert "has not run yet" not in gone
    seen = recalled(me.run_reaches(discuss(automation, 4).json()["run_id"]))
    assert len(seen) == 4
    assert "#TRUNCATION: 2 " in seen[0]

    automation.command("archive")
    me.ok("DELETE", automation.path)


def test_a_growing_automation_keeps_its_history(me, prune):
    automation = me.create(context=growing(150))  # two turns
    rows = [automation.run() for _ in range(4)]
    assert prune(automation) == [3, 4]
    automation.revise(target=me.publish(flows.RECALLS), context=growing(10_000))
    seen = json.loads(automation.run()["answer"])
    assert seen[0].startswith("[#TRUNCATION: 2 ")
    assert (len(seen), seen[2]) == (4, rows[3]["user_turn"])


def test_a_discussion_keeps_its_history_until_it_is_old_and_then_goes_with_its_files(me, prune):
    automation = me.create()
    for _ in range(4):
        automation.run()
    before = utc_now()
    opened = discuss(automation, 2).json()
    me.run_reaches(opened["run_id"])
    (folder := Path(opened["workspace_root"])).mkdir(exist_ok=True)
    automation.write("kept")
    assert prune(automation, before) == [1, 2, 4]
    assert folder.exists()
    eventually(lambda: prune(automation) == [4])
    assert (folder.exists(), (automation.folder / "kept").exists()) == (False, True)
