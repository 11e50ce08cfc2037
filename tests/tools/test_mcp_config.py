import json

import pytest

from nightdesk.errors import StartupError
from nightdesk.settings import Settings
from nightdesk.tools.mcp_config import configured_servers


@pytest.fixture
def load_config(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", 'a"b${NESTED}')
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)

    def load(document):
        path = tmp_path / ".vscode" / "mcp.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(document if isinstance(document, str) else json.dumps(document))
        return configured_servers(Settings(mcp_config=path))

    return load


@pytest.mark.parametrize(
    "template", ['{"mcpServers": %s,}', '{"servers": %s, "inputs": []}', '{"mcp": {"servers": %s}}']
)
def test_comments_trailing_commas_and_each_clients_key_are_accepted(load_config, template):
    servers = '{\n// The shop.\n"shop": {"url": "https://shop.test//mcp", /* no key */ "headers": {},},\n}'
    assert str(load_config(template % servers)["shop"].url) == "https://shop.test//mcp"


@pytest.mark.parametrize("switch", [{"enabled": False}, {"disabled": True}, {"enabled": "false"}, {"disabled": 1}])
def test_a_disabled_server_is_skipped_without_validation(load_config, switch):
    servers = {"off": {"command": "${UNSET}"} | switch, "on": {"command": "x", "enabled": True, "disabled": False}}
    assert list(load_config({"mcpServers": servers})) == ["on"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${SHOP_KEY}", 'a"b${NESTED}'),
        ("Bearer ${env:SHOP_KEY}", 'Bearer a"b${NESTED}'),
        ("${UNSET:-fallback} ${EMPTY:-fallback} [${EMPTY}]", "fallback fallback []"),
        ("${input:region}${/}", "eu/"),
        ("$SHOP_KEY ${1} ${name%.txt}", "$SHOP_KEY ${1} ${name%.txt}"),
    ],
)
def test_variables_are_expanded_once(load_config, text, expected):
    servers = {
        "local": {"command": text, "args": [text], "env": {"KEY": text}},
        "remote": {"serverUrl": "https://${UNSET:-shop.test}/mcp", "headers": {"Key": text}},
    }
    local, remote = load_config({"servers": servers, "inputs": [{"id": "region", "default": "eu"}]}).values()
    assert {local.command, *local.args, local.env["KEY"], remote.headers["Key"]} == {expected}
    assert remote.url.host == "shop.test"


def test_env_overrides_the_env_file_and_both_expand_in_arguments(load_config, tmp_path):
    (tmp_path / ".env").write_text("A=file\nB=file\nC=file\n")
    entry = {"command": "x", "args": ["${A} ${B}"], "envFile": "${workspaceFolder}/.env", "env": {"B": 2, "C": None}}
    server = load_config({"servers": {"shop": entry}})["shop"]
    assert (server.env, server.args) == ({"A": "file", "B": "2"}, ["file 2"])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"command": "x", "env": {"KEY": "${UNSET}"}}, "servers.shop: the variable UNSET is not set"),
        ({"command": "x", "args": ["${input:token}"]}, "needs a prompt"),
        ({"command": "x", "envFile": "absent.env"}, "cannot read envFile"),
        ({"command": "x", "enabled": "sometimes"}, "servers.shop.enabled"),
        ("x", "servers.shop must be a JSON object"),
    ],
)
def test_an_unusable_entry_is_named_with_its_cause(load_config, entry, message):
    with pytest.raises(StartupError, match=message):
        load_config({"servers": {"shop": entry}})
