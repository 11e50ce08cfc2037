"""What the upgrade from 0.1.0 corrects in stored passkeys."""

import json

from nightdesk.backups.restore import restore
from tests.upgrades.releases import RELEASES, backed_up, members_of, packed, rows_in

CREDENTIALS = "rows/credential/000001.jsonl"
FUTURE = "2999-01-01T00:00:00+00:00"


def test_orphaned_windows_end_and_search_keys_are_filled(empty):
    members = members_of(RELEASES[0], live=False)
    rows = rows_in(members)
    coverage = rows["coverage"][0]
    for row in rows["credential"]:
        grant_id = coverage["grant_id"] if row["id"] == coverage["credential_id"] else "grant_without_access"
        row.update(user_name="Émile", window_until=FUTURE, window_grant=grant_id)
    members[CREDENTIALS] = "".join(json.dumps(row) + "\n" for row in rows["credential"]).encode()
    restore(settings := empty(), packed(members), carry_on=True)
    migrated = rows_in(backed_up(settings))
    grant = next(row for row in migrated["access_grant"] if row["id"] == coverage["grant_id"])
    window_ends = {row["window_grant"]: row["window_until"] for row in migrated["credential"]}
    assert window_ends == {grant["id"]: grant["ends_at"], "grant_without_access": None}
    assert all("emile" in row["search_key"] for row in migrated["credential"])
