"""Ollama's native API, against a mock. test_real_ollama.py checks the same behaviour on the real server."""

import pytest

from nightdesk.models.choice import choose
from nightdesk.settings import Settings
from tests.models.asking import READ_FILE, failure_of, followed_by, question, reply_to
from tests.models.responses import as_json_lines, create_ollama_chunk
from tests.support.mock_server import MockServer, as_json


class BoundedOllama(MockServer):
    """Counts one token per character, and replies with `output_tokens` tokens if `num_ctx` has room for them."""

    output_tokens = 10
    overflow = as_json({"error": "the input length exceeds the context length"}, 400)

    def answer(self, request):
        input_tokens = sum(len(message["content"]) for message in request.body["messages"])
        free_tokens = request.body["options"]["num_ctx"] - input_tokens
        if free_tokens <= 0:
            return self.overflow
        reason = "stop" if free_tokens > self.output_tokens else "length"
        return as_json_lines(create_ollama_chunk("Done.", reason, input_tokens, min(free_tokens, self.output_tokens)))

    def get_context_sizes(self):
        return [request.body["options"]["num_ctx"] for request in self.received]


def create_settings(server, **overrides):
    return Settings(model="ollama:qwen3:8b", model_base_url=server.url, **overrides)


def test_a_tool_call_and_its_thinking_go_back_in_the_native_format(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
    tool_call = {"function": {"name": "read_file", "arguments": {"path": "notes.txt"}}}
    first = as_json_lines(create_ollama_chunk(thinking="Look first.", tool_calls=[tool_call]))
    second = as_json_lines(create_ollama_chunk("Buy\u2028", None), create_ollama_chunk("milk."))
    asked, pieces = question(tools=[READ_FILE], thinking="xhigh", temperature=0, max_output_tokens=50), []
    with MockServer(first, second) as server:
        reply = reply_to(create_settings(server), asked)
        answer = reply_to(create_settings(server), followed_by(asked, reply, "milk"), pieces.append)

    assert (pieces, answer["text"]) == (["Buy\u2028", "milk."], "Buy\u2028milk.")
    assert answer["usage"] == {"input_tokens": 100, "output_tokens": 10}
    request, call_id = server.received[1], reply["calls"][0]["call_id"]
    assert (request.path, request.headers.get("authorization")) == ("/api/chat", None)
    assert request.body == {
        "model": "qwen3:8b",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
            {
                "role": "assistant",
                "content": "",
                "thinking": "Look first.",
                "tool_calls": [tool_call | {"id": call_id}],
            },
            {"role": "tool", "content": "milk", "tool_name": "read_file", "tool_call_id": call_id},
        ],
        "tools": [{"type": "function", "function": READ_FILE}],
        "options": {"num_ctx": 4096, "temperature": 0, "num_predict": 50},
        "think": "high",
        "stream": True,
        "truncate": False,
        "shift": False,
    }


@pytest.mark.parametrize(
    "overflow", [BoundedOllama.overflow, as_json({"error": "no user query found in messages"}, 500)]
)
def test_the_context_grows_until_the_request_fits_and_is_then_reused(overflow):
    with BoundedOllama() as server:
        server.overflow = overflow
        for prompt in ("Hello", "x" * 20_000, "Hello"):
            assert reply_to(create_settings(server), question(prompt))["text"] == "Done."
    assert server.get_context_sizes() == [4096, 8192, 16_384, 32_768, 32_768]


def test_the_context_grows_when_it_fills_during_the_reply():
    with BoundedOllama() as server:
        server.output_tokens = 5000
        assert reply_to(create_settings(server), question())["text"] == "Done."
    assert server.get_context_sizes() == [4096, 8192]


@pytest.mark.parametrize("length", [9000, 90_000])
def test_past_the_largest_context_history_is_dropped_but_the_task_is_not(length):
    history = [{"role": "user", "content": "x" * length}, {"role": "assistant", "content": "Noted."}]
    with BoundedOllama() as server:
        settings = create_settings(server, model_context_tokens=8192)
        assert reply_to(settings, question(history=history))["text"] == "Done."
        error = failure_of(settings, question("x" * length))
    assert ("NIGHTDESK_MODEL_CONTEXT_TOKENS" in str(error), error.retryable) == (True, False)
    assert max(server.get_context_sizes()) <= 8192


def test_truncation_by_a_server_that_ignores_the_truncate_parameter_is_an_error():
    with MockServer(as_json_lines(create_ollama_chunk("Fine.", input_tokens=4096))) as server:
        assert "read only 4,096 tokens" in str(failure_of(create_settings(server), question("word " * 5000)))


def test_an_unknown_model_names_the_pull_command():
    with MockServer(as_json({"error": "model 'qwen3:8b' not found"}, 404)) as server:
        assert "ollama pull qwen3:8b" in str(failure_of(create_settings(server), question()))


def test_ollamas_compatible_address_is_recognized():
    settings = Settings(model="openai-compatible:qwen3", model_base_url="http://localhost:11434/v1")
    assert choose(settings, None, None).is_ollama
