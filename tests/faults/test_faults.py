import pytest

from tests.faults import harness

KINDS = (
    "kill_during_a_tool",
    "kill_after_a_commit",
    "temporal_store_rolled_back",
    "disk_full",
    "clock_stepped",
    "overload",
)


@pytest.mark.timeout(600)
def test_nothing_is_lost_in_a_short_run_of_faults(tmp_path):
    report = harness.run(tmp_path, seed=1, faults=len(KINDS), brief=True, only=KINDS)
    assert report.broken == []
    assert {kind for kind, _, _ in report.faults} == set(KINDS)
    assert all(report.work.values()), report.work
