from types import SimpleNamespace

from nightdesk.flows.folder import _read_folder
from nightdesk.settings import Settings


def test_each_entry_that_may_be_meant_as_a_flow_is_reported(tmp_path):
    for name in ("jobs.yaml", "jobs.YML", "greet.zip", "greet.flow.txt", "README.md", "notes.txt", "tidy.py", ".keep"):
        (tmp_path / name).write_text("")
    (tmp_path / "nested").mkdir()
    found, skipped = _read_folder(SimpleNamespace(settings=Settings(data_dir=tmp_path / ".data", flows_dir=tmp_path)))
    assert (found, skipped.keys()) == ({}, {"jobs.yaml", "jobs.YML", "greet.zip", "greet.flow.txt", "nested"})
    assert "nightdesk apply" in skipped["jobs.yaml"]
    assert ".flow" in skipped["greet.zip"]
