"""The tools that read, write, edit, list and search a run's files."""

import asyncio
from collections.abc import Awaitable, Callable
from io import StringIO
from typing import Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from nightdesk.charsets import open_text
from nightdesk.errors import ToolError
from nightdesk.tools.base import Tool, ToolContext, define_tool
from nightdesk.tools.editing import edited
from nightdesk.tools.paths import confine, explained
from nightdesk.tools.quota import check_room
from nightdesk.tools.results import RESULT_LIMIT
from nightdesk.tools.search import search
from nightdesk.tools.zones import Access

FILE_PATH = Field(
    min_length=1,
    validation_alias=AliasChoices("file_path", "path"),
    description="Relative to the workspace, or absolute in a mounted folder.",
)
GLOB = Field(None, max_length=1000, description="Only names that match this glob, such as *.md.")


class ReadFile(BaseModel):
    file_path: str = FILE_PATH
    start_line: int = Field(1, ge=1, description="The first line to read, counted from 1.")
    end_line: int | None = Field(None, ge=1, description="The last line to read. By default, the file's last.")


class WriteFile(BaseModel):
    file_path: str = FILE_PATH
    content: str
    mode: Literal["w", "a"] = Field("w", description="w replaces the file, a appends to it.")


class EditFile(BaseModel):
    # Ignoring an option that other servers have, such as preview_only, would change a file against the caller's wish.
    model_config = ConfigDict(extra="forbid")

    file_path: str = FILE_PATH
    old_text: str = Field(
        min_length=1, validation_alias=AliasChoices("old_text", "pattern"), description="The exact text to replace."
    )
    new_text: str = Field(validation_alias=AliasChoices("new_text", "replacement"))
    replace_all: bool = Field(False, description="Without it, old_text must be in the file only once.")


class ListFiles(BaseModel):
    directory_path: str = Field(".", validation_alias=AliasChoices("directory_path", "path"))
    pattern: str | None = GLOB
    recursive: bool = False


class SearchFiles(BaseModel):
    pattern: str = Field(min_length=1, max_length=5000, description="A Python regular expression, tried on each line.")
    path: str = Field(".", description="A file, or a folder to search with all that is under it.")
    file_pattern: str | None = GLOB


def read_bytes(context: ToolContext, path: str) -> bytes:
    with explained(path), confine(context.settings, context.workspace).open_read(path) as file:
        data = file.read(RESULT_LIMIT + 1)
    if len(data) > RESULT_LIMIT:
        raise ToolError(f"{path!r} is larger than 16 MB. Edit it with a command.")
    return data


def write_text(context: ToolContext, path: str, content: str, *, append: bool = False) -> int:
    """Write a file, making its folders, and return the number of bytes written."""
    confinement, data = confine(context.settings, context.workspace), content.encode(errors="replace")
    real = confinement.resolve(path, Access.WRITE)
    check_room(context.settings, confinement.root, real, len(data), append=append)
    with explained(path):
        # A crash or a full disk must not cost a run its state. An extra folder may allow no new file beside the old.
        if not append and real.is_relative_to(confinement.root) and real.is_file():
            confinement.replace(path, data)
        else:
            with confinement.open_write(path, append=append) as file:
                file.write(data)
    return len(data)


def _read_file(context: ToolContext, call: ReadFile) -> str:
    if call.end_line is not None and call.end_line < call.start_line:
        raise ToolError("end_line must not be less than start_line.")
    output, length, line = StringIO(), 0, 1
    with (
        explained(call.file_path),
        confine(context.settings, context.workspace).open_read(call.file_path) as binary_file,
        open_text(binary_file) as file,
    ):
        # In pieces, since a single line may be larger than memory.
        while length <= RESULT_LIMIT and line <= (call.end_line or line) and (piece := file.readline(65536)):
            if line >= call.start_line:
                length += output.write(piece)
            line += piece.endswith("\n")
    if not length and call.start_line > 1:
        raise ToolError(f"start_line is past the end of {call.file_path!r}.")
    return output.getvalue()


def _write_file(context: ToolContext, call: WriteFile) -> str:
    size = write_text(context, call.file_path, call.content, append=call.mode == "a")
    return f"{'Appended' if call.mode == 'a' else 'Wrote'} {size} bytes to {call.file_path}."


def _edit_file(context: ToolContext, call: EditFile) -> str:
    before = read_bytes(context, call.file_path)
    after, count = edited(before, call.old_text, call.new_text, everywhere=call.replace_all)
    confinement = confine(context.settings, context.workspace)
    check_room(context.settings, confinement.root, confinement.resolve(call.file_path, Access.WRITE), len(after))
    confinement.replace(call.file_path, after)
    return f"Replaced the text in {count} {'place' if count == 1 else 'places'} in {call.file_path}."


def _list_files(context: ToolContext, call: ListFiles) -> str:
    recursive = call.recursive or "/" in (call.pattern or "")
    lines, size = [], 0
    for entry in confine(context.settings, context.workspace).entries(call.directory_path, recursive=recursive):
        if entry.matches(call.pattern):
            lines.append(f"{entry.path}/" if entry.is_dir else f"{entry.path} ({entry.size} bytes)")
            size += len(lines[-1]) + 1
            if size > RESULT_LIMIT + 1:
                break
    return "\n".join(lines) or "No files."


async def _search_files(context: ToolContext, call: SearchFiles) -> str:
    confinement = await asyncio.to_thread(confine, context.settings, context.workspace)
    return await search(confinement, call.pattern, call.path, call.file_pattern)


def _in_thread[Arguments](
    run: Callable[[ToolContext, Arguments], str],
) -> Callable[[ToolContext, Arguments], Awaitable[str]]:
    return lambda context, call: asyncio.to_thread(run, context, call)


FILE_TOOLS: tuple[Tool, ...] = (
    define_tool("read_file", "Read a text file, or some of its lines.", "read", ReadFile, _in_thread(_read_file)),
    define_tool("write_file", "Write a text file, making its folders.", "write", WriteFile, _in_thread(_write_file)),
    define_tool("edit_file", "Replace exact text in a file.", "write", EditFile, _in_thread(_edit_file)),
    define_tool("list_files", "List the files in a folder.", "read", ListFiles, _in_thread(_list_files)),
    define_tool("search_files", "Find lines in text files, as path:line:text.", "read", SearchFiles, _search_files),
)
