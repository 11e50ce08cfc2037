"""Reading and writing the YAML of `apply` and `export`."""

import re
from typing import Any

import yaml

from cli.exits import Failure
from cli.output import UNSAFE
from cli.scalars import Bare, guess

MERGE = "<<"
MOST_VALUES = 1_000_000


class Located(dict[str, Any]):
    """A mapping that knows its line, and those of its keys."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[str, int] = {}


def read_entries(content: bytes, name: str) -> list[Located]:
    """The file is a list of entries, bare or under `automations`, or one entry. It may hold several documents."""
    try:
        documents = [_Reader(name).value(node) for node in yaml.compose_all(content, yaml.BaseLoader)]
    except yaml.MarkedYAMLError as error:
        raise Failure(_explained(error, name)) from None
    except yaml.reader.ReaderError as error:
        raise Failure(f"{name} is not UTF-8 text ({error.reason}, at {error.position}). Save it as UTF-8.") from None
    except RecursionError:
        raise Failure(f"{name} is nested too deeply, or an alias refers to itself.") from None
    entries: list[Any] = []
    for document in filter(lambda document: document != "", documents):
        if isinstance(document, Located) and "automations" in document:
            for key in document.keys() - {"automations"}:
                if not key.startswith("x-"):
                    raise Failure(f"{name}:{document.lines[key]}: {key} is not known beside automations. Indent it.")
            document = document["automations"] or []
        entries += document if isinstance(document, list) else [document]
    if not any(document != "" for document in documents):
        raise Failure(f"{name} is empty. `nightdesk export` shows the format.")
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, Located):
            raise Failure(f"{name}: entry {number} must be a set of fields, such as `key: disk` and `prompt: ...`.")
    return entries


def _explained(error: yaml.MarkedYAMLError, name: str) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        problem = "YAML takes no tab here. Use spaces"
    elif error.problem_mark and re.search(r"(?m)^[ -]*([\w-]+:)?\xa0", error.problem_mark.buffer or ""):
        problem = "The file has no-break spaces, as text from a web page does. Replace them with plain ones"
    elif error.context == "while scanning an alias":
        problem = "Put quotes around text that starts with *, such as a cron expression"
    elif "mapping values" in problem or "cannot start any token" in problem or "block end" in problem:
        problem += ". Check the indentation, and put quotes around text that holds ': ' or starts with a symbol"
    return f"{name}:{error.problem_mark.line + 1 if error.problem_mark else 1}: {problem}."


class _Reader:
    def __init__(self, name: str) -> None:
        self._name, self._count = name, 0

    def value(self, node: yaml.Node) -> Any:
        self._count += 1
        if self._count > MOST_VALUES:
            raise self._mistake(node, "With its aliases, the file holds too many values.")
        if not node.tag.startswith("tag:yaml.org"):
            raise self._mistake(node, f"Put quotes around text that starts with {node.tag}.")
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(one) for one in node.value]
        mapping, shared = Located(node.start_mark.line + 1), list[Any]()
        for key, inner in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._mistake(key, "Put quotes around text that starts with a bracket.")
            if key.value in mapping:
                raise self._mistake(key, f"{key.value} is already set on line {mapping.lines[key.value]}.")
            value = self.value(inner)
            if key.value == MERGE and not key.style:
                shared += value if isinstance(value, list) else [value]
            else:
                mapping[key.value], mapping.lines[key.value] = value, key.start_mark.line + 1
        for defaults in shared:
            if not isinstance(defaults, Located):
                raise self._mistake(node, f"{MERGE} takes the alias of a set of fields.")
            mapping.update(defaults | mapping)
            mapping.lines = defaults.lines | mapping.lines
        return mapping

    def _mistake(self, node: yaml.Node, message: str) -> Failure:
        return Failure(f"{self._name}:{node.start_mark.line + 1}: {message}")


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _write_text(writer: _Writer, text: str) -> yaml.ScalarNode:
    style = '"' if UNSAFE.search(text) or guess(text) != text else "|" if "\n" in text else None
    return writer.represent_scalar("tag:yaml.org,2002:str", text, style)


_Writer.add_representer(str, _write_text)


def write(value: object) -> str:
    text = yaml.dump(value, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=1_000_000)
    # PyYAML does not escape the marks that reorder text. They stand only within double quotes.
    return UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04X}", text)
