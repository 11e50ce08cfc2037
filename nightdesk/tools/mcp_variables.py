"""Expanding `${...}` in an MCP server's entry, in the forms that Claude Code, Cursor and VS Code define."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nightdesk.values import Json

VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>input:[^}]+|/|[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?\}")


def collect_variables(config_path: Path, document: Json) -> dict[str, str]:
    """The environment, the editors' predefined variables, and the `inputs` that have a default."""
    directory = config_path.parent
    workspace = directory.parent if directory.name in (".vscode", ".cursor") else directory
    variables = dict(os.environ) | {
        "userHome": os.path.expanduser("~"),  # noqa: PTH111 (Path.home raises for a user who has no home directory)
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    for definition in inputs if isinstance(inputs := document.get("inputs"), list) else ():
        match definition:
            case {"id": str(name), "default": str(default)}:
                variables[f"input:{name}"] = default
    return variables


def expand_variables(value: Any, variables: Mapping[str, str]) -> Any:
    """Expand every string in `value` once. Raises ValueError for a variable that has no value and no default."""

    def substitute(reference: re.Match[str]) -> str:
        name, default = reference["name"], reference["default"]
        if default is not None:
            return variables.get(name) or default
        if name in variables:
            return variables[name]
        if name.startswith("input:"):
            raise ValueError(f"{reference[0]} needs a prompt, which a server cannot show. Use ${{env:NAME}} instead")
        raise ValueError(f"the variable {name} is not set. Set it, or give a default as ${{{name}:-default}}")

    match value:
        case str():
            return VARIABLE.sub(substitute, value)
        case list():
            return [expand_variables(item, variables) for item in value]
        case dict():
            return {key: expand_variables(item, variables) for key, item in value.items()}
    return value
