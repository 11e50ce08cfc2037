"""The operator's list of MCP servers, and the names that their tools get."""

import hashlib
import re
from pathlib import Path
from typing import Literal

from pydantic import AliasChoices, AnyHttpUrl, BaseModel, ConfigDict, Field
lazy import json5
lazy from dotenv import dotenv_values

from nightdesk.errors import Refusal, StartupError, parse
from nightdesk.presence import is_there
from nightdesk.settings import Settings
from nightdesk.tools.mcp_variables import collect_variables, expand_variables
from nightdesk.values import Json

MCP_PREFIX = "mcp__"
LONGEST_NAME = 64
LONGEST_SERVER = 28
# No "__" inside and no "_" at the end, so that a tool's name tells its server.
PLAIN_SERVER = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
PLAIN_TOOL = re.compile(r"[A-Za-z0-9_-]+")
SERVER_LIST_KEYS = ("mcpServers", "servers")
URL_KEYS = ("url", "serverUrl", "httpUrl")


class Activation(BaseModel):
    enabled: bool = True
    disabled: bool = False


class ToolFilter(BaseModel):
    included_tools: list[str] = Field(["*"], validation_alias=AliasChoices("includeTools", "tools"))
    excluded_tools: list[str] = Field([], validation_alias=AliasChoices("excludeTools", "disabledTools"))

    def allows_tool(self, name: str) -> bool:
        return name not in self.excluded_tools and not {name, "*"}.isdisjoint(self.included_tools)


class StdioServer(ToolFilter):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "local"] = "stdio"
    command: str = Field(min_length=1)
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: Path | None = None


class HttpServer(ToolFilter):
    type: Literal["http", "streamable-http", "streamable_http", "streamableHttp", "remote"] = "http"
    url: AnyHttpUrl = Field(validation_alias=AliasChoices(*URL_KEYS))
    headers: dict[str, str] = {}


Entry = StdioServer | HttpServer


def configured_servers(settings: Settings) -> dict[str, Entry]:
    path = settings.mcp_config or settings.data_dir / "mcp.json"
    try:
        if settings.mcp_config is None and not is_there(path):
            return {}
        document = json5.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise StartupError(f"Cannot read {path} ({error.strerror}). Check NIGHTDESK_MCP_CONFIG.") from None
    except ValueError as error:
        raise StartupError(f"{path} is not valid JSON: {str(error).replace('<string>:', 'line ')}.") from None
    if isinstance(document, dict) and isinstance(document.get("mcp"), dict):  # VS Code's settings.json
        document = document | document["mcp"]
    keys = [key for key in SERVER_LIST_KEYS if isinstance(document, dict) and key in document]
    if not keys or not all(isinstance(document[key], dict) for key in keys):
        raise StartupError(f'{path} must have the form {{"mcpServers": {{"<name>": {{...}}}}}}.')
    variables, servers = collect_variables(path, document), {}
    for key in keys:
        for name, entry in document[key].items():
            if name in servers:
                raise StartupError(f"{path}: {name!r} is in both mcpServers and servers. Remove one.")
            if server := _parse_entry(path, f"{key}.{name}", entry, variables):
                servers[name] = server
    return servers


def check_settings(settings: Settings) -> None:
    """Raises StartupError for a file that cannot be used. It starts no server."""
    configured_servers(settings)


def _parse_entry(path: Path, field: str, entry: Json, variables: dict[str, str]) -> Entry | None:
    """None for a disabled entry, whose other keys are not validated."""
    try:
        activation = parse(Activation, entry, field)
        if activation.disabled or not activation.enabled:
            return None
        if ("command" in entry) == any(key in entry for key in URL_KEYS):
            raise StartupError(f"{path}: {field} must be an object with either a command or a url.")
        env = _build_environment(path, entry, variables) if "command" in entry else {}
        # As in a shell, the command's own environment takes precedence in its arguments.
        variables = variables | {name: str(value) for name, value in env.items()}
        expanded_keys = entry.keys() & {"command", "args", "cwd", "headers", *URL_KEYS}
        entry = entry | {key: expand_variables(entry[key], variables) for key in expanded_keys} | {"env": env}
        return parse(StdioServer, entry, field) if "command" in entry else parse(HttpServer, entry, field)
    except Refusal as refusal:
        raise StartupError(f"{path}: {refusal.message}") from None
    except ValueError as error:
        raise StartupError(f"{path}: {field}: {error}.") from None


def _build_environment(path: Path, entry: Json, variables: dict[str, str]) -> Json:
    """The variables of `envFile`, overridden by `env`, in which null removes one."""
    from_file: Json = {}
    if env_file := entry.get("envFile"):
        env_path = path.parent / Path(expand_variables(str(env_file), variables)).expanduser()
        try:
            with env_path.open() as stream:
                from_file = dotenv_values(stream=stream)
        except OSError as error:
            raise ValueError(f"cannot read envFile {env_path} ({error.strerror})") from None
    if not isinstance(env := entry.get("env") or {}, dict):
        raise ValueError("env must be a JSON object")
    merged = from_file | expand_variables(env, variables)
    return {name: value for name, value in merged.items() if value is not None}


def prefix_of(server: str) -> str:
    return f"{MCP_PREFIX}{fit_name(server, PLAIN_SERVER, LONGEST_SERVER)}__"


def tool_name(server: str, tool: str) -> str:
    """Valid for every provider. It depends on no other tool, so an approval keeps its meaning when the list changes."""
    prefix = prefix_of(server)
    return prefix + fit_name(tool, PLAIN_TOOL, LONGEST_NAME - len(prefix))


def fit_name(name: str, plain: re.Pattern[str], max_length: int) -> str:
    if len(name) <= max_length and plain.fullmatch(name):
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))[: max_length - 9] + f"-{digest}"
