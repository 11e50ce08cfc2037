"""Alerts and deliveries that 0.1.0 stored get an event, a resolution and a reported state."""

import json

from nightdesk.backups.restore import restore
from tests.upgrades.releases import RELEASES, backed_up, members_of, packed, rows_in


def test_stored_alerts_and_deliveries_are_converted(empty):
    members = members_of(RELEASES[0], live=False)
    rows = rows_in(members)
    _, notified, mailed = rows["attention"]
    automation = next(row for row in rows["automation"] if row["id"] == notified["automation_id"])
    automation |= {"told_failure": "cause-digest", "paused": True, "answered_index": 2}
    cases = [
        ({"title": "Asleep failed", "index": 1}, ("failed", "A later run completed.")),
        ({"title": "Asleep is held", "index": 2}, ("held", "The hold has ended.")),
        ({"title": "Asleep was paused", "run_id": automation["id"]}, ("paused", None)),
    ]
    rows["attention"] = [notified | {"seq": seq, "kind": "failure"} | case[0] for seq, case in enumerate(cases, 1)]
    result, push = rows["delivery"]
    result["status"] = "pending"
    push |= {"type": "automation.failed", "data": {"automation_id": automation["id"]}}
    for table in ("attention", "automation", "delivery"):
        members[f"rows/{table}/000001.jsonl"] = "".join(f"{json.dumps(row)}\n" for row in rows[table]).encode()

    restore(settings := empty(), packed(members), carry_on=True)
    migrated = rows_in(backed_up(settings))
    alerts = sorted(migrated["attention"], key=lambda row: row["seq"])
    assert [(row["event"], row["resolution"]) for row in alerts] == [expected for _, expected in cases]
    reported = {row["id"]: row["reported_failures"] for row in migrated["automation"] if row["reported_failures"]}
    assert reported == {automation["id"]: {push["channel_id"]: "cause-digest"}}
    answer = next(row["answer"] for row in rows["run"] if row["id"] == mailed["run_id"])
    assert next(row["body"] for row in migrated["delivery"] if row["id"] == result["id"]) == answer
    assert {row["wait_kind"] for row in migrated["occurrence"] if row["wait"]} == {"answer"}
