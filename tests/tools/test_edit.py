import asyncio
import errno
import os

import pytest

from nightdesk.errors import ToolError
from nightdesk.tools.catalog import TOOLS


@pytest.fixture
def edit(context):
    return lambda path="f", **arguments: asyncio.run(TOOLS["edit_file"].run(context, {"path": path, **arguments}))


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a.c abc", "a.c", r"\1", rb"\1 abc"),
        (b"a\r\nb\r\nc\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\n"),
        (b"a\r\nb", "\nb", "", b"a"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\nb\n", "a\r\n", "c\r\n", b"c\nb\n"),
        (b"\xef\xbb\xbfz caf\xe9\0", "\ufeffz", "é", b"\xef\xbb\xbf\xc3\xa9 caf\xe9\0"),
        ("a\r\nb".encode("utf-16"), "b", "é", "a\r\né".encode("utf-16")),
    ],
)
def test_only_the_named_text_changes(edit, root, before, old, new, after):
    (root / "f").write_bytes(before)
    edit(old_text=old, new_text=new)
    assert (root / "f").read_bytes() == after


def test_every_place_is_replaced_through_a_link_and_the_mode_is_kept(edit, root):
    (root / "f").write_text("a a")
    (root / "f").chmod(0o750)
    (root / "link").symlink_to("f")
    assert "2 places" in edit("link", pattern="a", replacement="b", replace_all=True)
    assert ((root / "f").read_text(), (root / "f").stat().st_mode & 0o777) == ("b b", 0o750)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"old_text": "z"}, "not in the file"),
        ({"old_text": ""}, "old_text"),
        ({"old_text": "b"}, "lines 2 and 3"),
        ({"old_text": "aa"}, "more than once"),
        ({"old_text": "aaa", "new_text": None}, "new_text is required"),
        ({"old_text": "aaa", "new_text": "\ud800"}, "new_text"),
        ({"old_text": "aaa", "preview_only": True}, "preview_only"),
        ({"old_text": "a", "new_text": "x" * 6_000_000, "replace_all": True}, "16 MB"),
        ({"old_text": "a", "path": "absent"}, "No such file"),
    ],
)
def test_a_refused_edit_changes_nothing(edit, root, arguments, message):
    (root / "f").write_text("aaa\nb\nb")
    with pytest.raises(ToolError, match=message):
        edit(**{"new_text": "x"} | arguments)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"f": "aaa\nb\nb"}


def test_a_full_disk_leaves_the_file_whole(edit, root, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (root / "f").write_text("a")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space"):
        edit(old_text="a", new_text="b")
    assert {path.name: path.read_text() for path in root.iterdir()} == {"f": "a"}


@pytest.mark.parametrize(("path", "message"), [("library/note", "read-only"), ("outside/file", "outside")])
def test_only_writable_folders_can_be_edited(edit, host, path, message):
    with pytest.raises(ToolError, match=message):
        edit(str(host / path), old_text="library", new_text="x")
