"""What a restore refuses, ends and keeps, tried on the newest data set with no server."""

import base64
import io
import json
import os
import random
import stat
import tarfile
import tracemalloc
from datetime import datetime, timedelta

import pytest
from typer.testing import CliRunner

from cli.admin import app
from nightdesk.backups.backup import back_up
from nightdesk.backups.restore import restore
from nightdesk.errors import Refusal, StartupError
from nightdesk.mail import cursors
from nightdesk.mail.tables import Cursor
from nightdesk.startup import RESTORING, open_desk
from tests.upgrades.releases import RELEASES, backed_up, facts_of, members_of, packed, rows_in

MEMBERS = members_of(RELEASES[-1])
KEYLESS = {name: content for name, content in MEMBERS.items() if name != "master-key"}
KEY, OTHER_KEY = MEMBERS["master-key"].decode(), base64.b64encode(bytes(32)).decode()
WHOLE = packed(MEMBERS).getvalue()


def refusal_of(settings, source, **options):
    with pytest.raises(Refusal) as refused:
        restore(settings, source, **options)
    assert not settings.data_dir.exists()
    return refused.value.message


def link_to(target, type=tarfile.SYMTYPE):
    return {"type": type, "linkname": str(target)}


def test_a_missing_or_wrong_key_is_refused_and_the_right_one_taken_from_anywhere(empty, tmp_path):
    (file := tmp_path / "key").write_text(OTHER_KEY)
    assert "--master-key" in refusal_of(empty(), packed(KEYLESS))
    assert f"{file} does not give the master key" in refusal_of(empty(), packed(KEYLESS), key=file)
    assert "NIGHTDESK_MASTER_KEY does not give" in refusal_of(empty(master_key=OTHER_KEY), packed(MEMBERS))
    assert "Unset it" in refusal_of(empty(master_key=KEY), packed(KEYLESS), key=file)
    restore(settings := empty(master_key=KEY), packed(MEMBERS))
    assert [path.name for path in (settings.data_dir / "auth").iterdir()] == ["bootstrap-admin-token"]


def test_a_backup_without_the_key_shows_no_secret(empty):
    restore(settings := empty(), packed(MEMBERS))
    (settings.data_dir / "mcp.json").write_text('{"token": "of-an-mcp-server"}')
    back_up(settings, output := io.BytesIO(), with_key=False, serving=False, warn=pytest.fail)
    with tarfile.open(fileobj=io.BytesIO(output.getvalue())) as tar:
        content = b"".join(tar.extractfile(member).read() for member in tar if member.isreg()).decode()
    assert not any(secret in content for secret in (KEY.strip(), "of-an-mcp", *facts_of(RELEASES[-1])["tokens"]))
    output.seek(0)
    restore(again := empty("again"), output, key=settings.data_dir / "auth/master-key")
    for name in ("mcp.json", "auth/master-key", "auth/bootstrap-admin-token"):
        assert (again.data_dir / name).read_bytes() == (settings.data_dir / name).read_bytes()
        assert stat.S_IMODE((again.data_dir / name).stat().st_mode) == 0o600


def test_a_damaged_or_short_archive_is_refused(empty):
    places = random.Random(1).sample(range(20, len(WHOLE)), 8)
    cut = [WHOLE[:length] for length in (0, 1, len(WHOLE) - 1, len(WHOLE) - 8, *places)]
    flipped = [WHOLE[:at] + bytes([WHOLE[at] ^ 0xFF]) + WHOLE[at + 1 :] for at in (len(WHOLE) - 6, *places)]
    odd = [
        packed(MEMBERS, end=False),
        packed({"notes.txt": b"Another archive"}),
        packed(MEMBERS | {"backup.json": b"[]"}),
        packed({name: content for name, content in MEMBERS.items() if not name.startswith("rows/run/")}),
        packed(MEMBERS | {"rows/account/000002.jsonl": MEMBERS["rows/account/000001.jsonl"]}),
        packed(MEMBERS | {"rows/account/000001.jsonl": b"[1]\n"}),
    ]
    for source in (*map(io.BytesIO, (b"Some text", *cut, *flipped)), *odd):
        assert "not a whole Nightdesk backup" in refusal_of(empty(), source)


def test_nothing_is_written_outside_its_place(empty, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    link = "files/workspaces/one/link"
    for more in (
        {"../../outside/file": b"x"},
        {f"{outside}/file": b"x"},
        {"files/workspaces/../../../../outside/file": b"x"},
        {"files/workspaces/" + "deep/" * 2000 + "file": b"x"},
        {"files/temporal/store": b"x"},
        {"files/workspaces/one": link_to(outside)},
        {"files/artifacts/one/two": link_to(outside)},
        {link: link_to(outside), f"{link}/file": b"x"},
        {link: link_to(outside), f"{link}/below/file": b"x"},
        {link: link_to("master-key", tarfile.LNKTYPE)},
        {link: {"type": tarfile.FIFOTYPE}},
    ):
        assert "no safe place" in refusal_of(empty(), packed(MEMBERS | more))
    assert list(outside.iterdir()) == []


def test_a_used_folder_and_carrying_on_from_a_live_backup_are_refused(empty):
    settings = empty()
    assert "would repeat" in refusal_of(settings, packed(MEMBERS), carry_on=True)
    (settings.data_dir / RESTORING).mkdir(parents=True)
    with pytest.raises(Refusal, match="is not empty"):
        restore(settings, packed(MEMBERS))
    with pytest.raises(StartupError, match="has not finished"):
        open_desk(settings)
    assert [path.name for path in settings.data_dir.rglob("*")] == [RESTORING]


def test_nothing_that_was_under_way_or_due_is_left(empty, monkeypatch):
    before = rows_in(MEMBERS)
    now = datetime.fromisoformat(json.loads(MEMBERS["backup.json"])["made_at"]) + timedelta(minutes=30)
    ticking = next(row for row in before["automation"] if row["title"] == "Asleep")
    usual = before["command"][0] | {"user_id": ticking["user_id"], "target_id": ticking["id"], "status": "pending"}
    queued = [usual | {"command_id": name, "type": f"automation.{name}"} for name in ("run_now", "pause")]
    members = MEMBERS | {"rows/command/000002.jsonl": "\n".join(map(json.dumps, queued)).encode()}
    for name, at in {"soon": now, "late": now + timedelta(days=2)}.items():
        monkeypatch.setattr("nightdesk.backups.restore.utc_now", lambda at=at: at)
        restore(settings := empty(name), packed(members))
        after = rows_in(backed_up(settings))
        assert not any(row["window_until"] and row["window_until"] > at.isoformat() for row in after["credential"])
        assert all(row["tick_at"] is None or row["tick_at"] > at.isoformat() for row in after["automation"])

    def states(table):
        return {row["status"] for row in after[table]}

    automations = {row["id"] for row in after["automation"]}
    assert not any(row["busy"] or row["queued"] for row in after["automation"])
    assert {row["status"] for row in after["run"] if row["id"] not in automations} == {
        "completed",
        "failed",
        "cancelled",
    }
    assert (states("occurrence"), states("approval")) == ({"completed", "cancelled"}, {"cancelled"})
    assert (states("handover"), states("delivery")) == ({"missed"}, {"delivered", "cancelled"})
    assert len(after["delivery"]) == len(before["delivery"]), "A restore sends nothing"
    assert not any(after[table] for table in ("ticket", "sign_in", "owner_challenge", "oauth_code", "step"))
    verdicts = {row["command_id"]: row["status"] for row in after["command"]}
    assert (verdicts["run_now"], verdicts["pause"]) == ("rejected", "pending")
    [told] = [
        row["body"]
        for row in after["attention"]
        if row["automation_id"] == ticking["id"] and "restored" in row["title"]
    ]
    assert "is rejected" in told and "are skipped" in told
    [row] = after["mail_cursor"]
    assert row["dated_to"] is None
    polled = Cursor(since=datetime.fromisoformat(row["since"]), dated_to=9)
    assert [cursors.is_left_out(polled, 9, at + timedelta(seconds=gap)) for gap in (-1, 1)] == [True, False]


def test_workspaces_come_back_as_they_were_in_bounded_memory_and_no_link_is_followed(empty, tmp_path):
    restore(settings := empty(), packed(MEMBERS))
    (folder := settings.data_dir / "workspaces/odd").joinpath("empty").mkdir(parents=True)
    odd_name = os.fsdecode(b"not utf-8 \xff\n" + b"x" * 200)
    (folder / odd_name).write_text("#!/bin/sh")
    (folder / odd_name).chmod(0o750)
    (folder / "key").symlink_to(settings.data_dir / "auth")
    os.mkfifo(folder / "pipe")
    folder.joinpath(*["deep"] * 110).mkdir(parents=True)
    with (folder / "large").open("wb") as large:
        large.truncate(64 << 20)
    warnings, again = [], empty("again")
    tracemalloc.start()
    try:
        with (tmp_path / "backup").open("w+b") as file:
            back_up(settings, file, with_key=True, serving=False, warn=warnings.append)
            file.seek(0)
            restore(again, file)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
    copy = again.data_dir / "workspaces/odd"
    assert {path.name for path in copy.iterdir()} == {"empty", odd_name, "key", "deep", "large"}
    assert ((copy / "key").readlink(), (copy / "large").stat().st_size) == (settings.data_dir / "auth", 64 << 20)
    assert stat.S_IMODE((copy / odd_name).stat().st_mode) == 0o750
    assert len(warnings) == 1 and "too long" in warnings[0]


def test_workspaces_that_cannot_be_reached_do_not_pass_for_none(empty):
    """A link to itself stands in for a lack of permission, which root never meets."""
    restore(settings := empty(), packed(MEMBERS))
    (settings.data_dir / "workspaces").rename(settings.data_dir / "elsewhere")
    (settings.data_dir / "workspaces").symlink_to("workspaces")
    with pytest.raises(OSError, match="workspaces"):
        backed_up(settings)


def test_a_flow_or_a_flows_folder_that_cannot_be_read_is_left_out_with_a_warning(empty, tmp_path):
    def flows_and_warnings(folder):
        output, warnings = io.BytesIO(), []
        back_up(empty(flows_dir=folder), output, with_key=False, serving=False, warn=warnings.append)
        with tarfile.open(fileobj=io.BytesIO(output.getvalue())) as tar:
            return [name for name in tar.getnames() if name.startswith("files/flows/")], warnings

    restore(empty(), packed(MEMBERS))
    folder = tmp_path / "own"
    missing = f"Left out '{folder}': No such file or directory. Check NIGHTDESK_FLOWS_DIR."
    assert flows_and_warnings(folder) == ([], [missing])
    (folder / "folder.flow").mkdir(parents=True)
    (folder / "notes.txt").write_text("{}")
    (folder / "linked.json").symlink_to("notes.txt")
    (folder / "gone.flow").symlink_to("nowhere")
    gone = f"Left out '{folder}/gone.flow': No such file or directory."
    assert flows_and_warnings(folder) == (["files/flows/linked.json"], [gone])


def test_the_commands_move_the_data_through_a_pipe_and_overwrite_nothing(empty, tmp_path):
    def admin(settings, *arguments, **options):
        env = {"NIGHTDESK_DATA_DIR": str(settings.data_dir), "NIGHTDESK_DATABASE_URL": settings.database_url}
        return CliRunner().invoke(app, arguments, env=env, **options)

    old, moved = empty("old"), empty("moved")
    restore(old, packed(members_of(RELEASES[-1], live=False)), carry_on=True)
    (taken := tmp_path / "taken").write_text("Mine")
    assert "exists already" in str(admin(old, "backup", str(taken)).exception) and taken.read_text() == "Mine"
    piped = admin(old, "backup", "-", "--with-master-key").stdout_bytes
    assert admin(moved, "restore", "-", "--carry-on", input=piped).exception is None
    assert rows_in(backed_up(moved))["occurrence"] == rows_in(backed_up(old))["occurrence"] != []
