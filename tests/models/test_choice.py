import subprocess
import sys

import pytest

from nightdesk.errors import RunError
from nightdesk.models.choice import choose, thinking_level
from nightdesk.settings import Settings

URL = "http://localhost:8000/v1"


@pytest.mark.parametrize(
    ("default", "provider", "model", "expected"),
    [
        ("ollama:qwen3:8b", None, None, "ollama:qwen3:8b"),
        (" Ollama : Qwen3:8B ", "", " ", "ollama:Qwen3:8B"),
        ("ollama:qwen3", None, "llama3:8b", "ollama:llama3:8b"),
        ("ollama:qwen3", "OLLAMA", None, "ollama:qwen3"),
        ("ollama:qwen3", None, "OpenAI:gpt-5", "openai:gpt-5"),
        ("ollama:qwen3", " openai ", "gpt-5", "openai:gpt-5"),
        ("ollama:qwen3", "openai", "openai:ft:gpt-5:acme", "openai:ft:gpt-5:acme"),
        (None, "OpenAI compatible", "smol", "openai-compatible:smol"),
        ("openai_compatible:openai:gpt-5", None, None, "openai-compatible:openai:gpt-5"),
    ],
)
def test_a_run_may_override_the_provider_the_model_or_both(monkeypatch, default, provider, model, expected):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    assert str(choose(Settings(model=default, model_base_url=URL), provider, model)) == expected


@pytest.mark.parametrize(
    ("settings", "provider", "model", "names"),
    [
        ({}, None, None, "No model is set. Set NIGHTDESK_MODEL"),
        ({"model": "ollama:"}, None, None, "No model is set"),
        ({"model": "gpt-5"}, None, None, "NIGHTDESK_MODEL"),
        ({"model": "acme:big"}, None, None, "openai, anthropic, ollama, openai-compatible"),
        ({"model": "ollama:qwen3"}, "acme", "big", "'acme' is not known"),
        ({"model": "ollama:qwen3"}, "openai", None, "No model is named for openai"),
        ({}, "ollama", "openai:gpt-5", "Change one of them"),
        ({"model": "openai:gpt-5"}, None, None, "OPENAI_API_KEY"),
        ({"model": "anthropic:claude", "model_api_key": " "}, None, None, "ANTHROPIC_API_KEY"),
        ({"model": "openai:gpt-5", "model_api_key": "sk-…"}, None, None, "NIGHTDESK_MODEL_API_KEY"),
        ({"model": "openai-compatible:smol"}, None, None, "NIGHTDESK_MODEL_BASE_URL"),
        ({"model": "ollama:qwen3", "model_base_url": "localhost:11434"}, None, None, "NIGHTDESK_MODEL_BASE_URL"),
        ({"model": "ollama:qwen3", "model_base_url": "http://localhost:port"}, None, None, "not a web address"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(settings, provider, model, names):
    with pytest.raises(RunError, match=names) as raised:
        choose(Settings(**settings), provider, model)
    assert not raised.value.retryable


def test_the_servers_key_and_address_go_to_no_other_provider():
    settings = Settings(model="openai:gpt-5", model_api_key=" sk-own\n", model_base_url=URL)
    own, other = choose(settings, None, "gpt-5-mini"), choose(settings, "ollama", "qwen3")
    assert (own.key, own.base_url) == ("sk-own", URL)
    assert (other.key, other.base_url) == (None, "http://localhost:11434/v1")
    assert "sk-own" not in repr(own)
    for provider in ("anthropic", "openai-compatible"):
        with pytest.raises(RunError):
            choose(settings, provider, "any")


@pytest.mark.parametrize("url", ["http://localhost:1", "http://localhost:1/", "http://localhost:1/v1/"])
def test_ollama_is_found_with_or_without_v1(monkeypatch, url):
    monkeypatch.setenv("OLLAMA_BASE_URL", url)
    assert choose(Settings(), "ollama", "qwen3").base_url == "http://localhost:1/v1"


def test_thinking_is_a_switch_or_an_effort():
    typed = [None, "auto", True, False, "Off", " HIGH "]
    assert [thinking_level(value) for value in typed] == [None, None, True, False, False, "high"]
    with pytest.raises(RunError, match="medium"):
        thinking_level("lots")


def test_the_slow_libraries_are_not_imported_until_a_model_is_asked():
    check = "import sys, nightdesk.models.client; sys.exit('pydantic_ai' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
