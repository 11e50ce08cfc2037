import asyncio
import os

import pytest

from nightdesk.errors import ToolError
from nightdesk.tools import search
from nightdesk.tools.files import FILE_TOOLS, write_text
from nightdesk.tools.results import RESULT_LIMIT

TOOLS = {tool.name: tool for tool in FILE_TOOLS}


@pytest.fixture
def call(context):
    return lambda name, **arguments: asyncio.run(TOOLS[name].run(context, arguments))


def test_a_schema_is_plain_and_names_the_main_spelling():
    schema = TOOLS["read_file"].parameters
    assert schema["required"] == ["file_path"]
    assert schema["properties"]["end_line"].keys() == {"type", "minimum", "description"}


def test_what_is_written_and_appended_reads_back(call):
    assert call("write_file", file_path="a/b.txt", content="één\n") == "Wrote 6 bytes to a/b.txt."
    call("write_file", path="a/b.txt", content="two\nthree", mode="a", unknown=1)
    assert call("read_file", path="a/b.txt", start_line=None) == "één\ntwo\nthree"
    assert call("read_file", file_path="a/b.txt", start_line=2, end_line=2) == "two\n"
    call("write_file", file_path="a/b.txt", content="")
    assert call("read_file", file_path="a/b.txt") == ""


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("read_file", {}, "file_path is required"),
        ("read_file", {"path": "a", "start_line": "x"}, "start_line"),
        ("read_file", {"path": "a", "start_line": 2}, "start_line is past the end"),
        ("read_file", {"path": "a", "start_line": 3, "end_line": 2}, "end_line"),
        ("read_file", {"path": "missing"}, "'missing': No such file"),
        ("write_file", {"path": "a", "content": "", "mode": "x"}, "mode"),
        ("list_files", {"path": ".."}, "outside the workspace"),
        ("search_files", {"pattern": "("}, "pattern is not a valid regular expression"),
        ("search_files", {"pattern": "secret", "path": "../../auth"}, "outside the workspace"),
    ],
)
def test_a_bad_argument_is_named(call, root, name, arguments, message):
    (root / "a").write_text("one\n")
    with pytest.raises(ToolError, match=message):
        call(name, **arguments)


def test_results_hold_no_nul_and_no_lone_surrogate(call, context, root):
    (root / "binary").write_bytes(b"a\0b\xff")
    assert call("read_file", path="binary") == r"ab\xff"
    write_text(context, "odd", "x\ud800")
    assert call("read_file", path="odd") == "x?"
    (root / os.fsdecode(b"name\xff")).touch()
    assert call("list_files", pattern="name*") == "name? (0 bytes)"


def test_a_result_is_cut_only_above_the_limit(call, context, root):
    (root / "big").write_bytes(b"x" * RESULT_LIMIT)
    assert call("read_file", path="big") == "x" * RESULT_LIMIT
    write_text(context, "big", "\nlast", append=True)
    cut = call("read_file", path="big")
    assert len(cut) == RESULT_LIMIT
    assert cut.endswith("at most 16 MB.]")
    assert call("read_file", path="big", start_line=2) == "last"
    with pytest.raises(ToolError, match="larger than 16 MB"):
        call("edit_file", path="big", old_text="last", new_text="first")


def test_listing_filters_by_glob(call, context):
    assert call("list_files") == "No files."
    for name in ("a.md", "b.txt", "docs/c.md"):
        write_text(context, name, "x")
    assert call("list_files") == "a.md (1 bytes)\nb.txt (1 bytes)\ndocs/"
    both = "a.md (1 bytes)\ndocs/c.md (1 bytes)"
    assert call("list_files", pattern="*.md", recursive=True) == call("list_files", pattern="**/*.md") == both
    assert call("list_files", pattern="docs/*") == call("list_files", path="docs") == "docs/c.md (1 bytes)"


def test_search_finds_lines_in_text_files_inside_the_workspace(call, context, host, root):
    for name, content in {"a.md": "no\nsecond\n", "d/b.txt": "section", "binary": "sec\0"}.items():
        write_text(context, name, content)
    (root / "link").symlink_to(host / "outside/file")
    assert call("search_files", pattern="^sec") == "a.md:2:second\nd/b.txt:1:section"
    assert call("search_files", pattern="sec", file_pattern="*.txt") == "d/b.txt:1:section"
    assert call("search_files", pattern="sec", path="d/b.txt") == "d/b.txt:1:section"
    assert call("search_files", pattern="sec", path=str(host / "library")) == "No matches."


def test_a_pathological_pattern_is_stopped(call, context, monkeypatch):
    monkeypatch.setattr(search, "TIMEOUT", 1.5)
    write_text(context, "a", "a" * 100 + "!")
    with pytest.raises(ToolError, match="simpler pattern"):
        call("search_files", pattern="(a+)+$")
