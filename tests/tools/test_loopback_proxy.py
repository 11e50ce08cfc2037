"""With a proxy in the environment, no client sends it a request for this machine."""

import pytest

from cli.client import Api
from nightdesk.models import providers
from nightdesk.network.hosts import is_loopback_url
from nightdesk.settings import Settings
from tests.models.asking import question, reply_to
from tests.models.responses import as_json_lines, create_completion, create_ollama_chunk
from tests.support.mock_server import MockServer, as_json
from tests.tools.test_mcp import operator, start_http  # noqa: F401

COMPLETION = create_completion("Done.")({})


@pytest.fixture
def proxy(monkeypatch):
    with MockServer(COMPLETION) as server:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://{server.address}")
        providers._create_http_client.cache_clear()
        yield server
    providers._create_http_client.cache_clear()


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        "LOCALHOST.",
        "llm.localhost",
        "me:pw@127.0.0.1",
        "127.8.0.1",
        "127.1",
        "0.0.0.0",
        "[::1]",
        "[::ffff:127.0.0.1]",
    ],
)
def test_each_spelling_of_loopback_is_recognized(host):
    assert is_loopback_url(f"http://{host}:11434/v1")


@pytest.mark.parametrize(
    "host", ["llm.example", "localhost.example", "127.0.0.1.example", "localhost@llm.example", "192.0.2.1"]
)
def test_other_hosts_are_not_loopback(host):
    assert not is_loopback_url(f"http://{host}/v1")


@pytest.mark.parametrize(
    ("provider", "answer"), [("openai-compatible", COMPLETION), ("ollama", as_json_lines(create_ollama_chunk("Done.")))]
)
def test_a_model_on_loopback_is_called_directly(proxy, provider, answer):
    with MockServer(answer) as server:
        assert reply_to(Settings(model=f"{provider}:m", model_base_url=server.url), question())["text"] == "Done."
    assert (len(server.received), proxy.received) == (1, [])


def test_a_remote_model_is_still_called_through_the_proxy(proxy):
    reply_to(Settings(model="openai-compatible:m", model_base_url="http://llm.invalid/v1"), question())
    assert [request.path for request in proxy.received] == ["http://llm.invalid/v1/chat/completions"]


def test_the_command_line_calls_a_loopback_server_directly(proxy):
    with MockServer(as_json({"ok": True})) as server:
        assert Api(f"http://{server.address}", "token").get("/me") == {"ok": True}
    assert proxy.received == []


def test_an_mcp_server_on_loopback_is_called_directly(proxy, operator, start_http):  # noqa: F811
    operator.configure(shop=start_http())
    assert (operator.call("add", a=2, b=3), proxy.received) == ("5", [])
