"""How providers end a reply or reject a request, and what the client makes of each."""

import asyncio
from dataclasses import replace

import pytest

from nightdesk.errors import RunError
from nightdesk.models.calls import ModelCall
from nightdesk.settings import Settings
from tests.models.asking import READ_FILE, failure_of, followed_by, question, reply_to
from tests.models.responses import TOOL_CALL, USAGE, as_json_lines, create_chunk, create_completion, create_ollama_chunk
from tests.models.test_client import streamed_or_not, turns
from tests.models.test_providers import HALF, anthropic_stream, anthropic_text, openai_message, openai_response
from tests.support.client import agent, retries
from tests.support.mock_server import MockServer, as_events, as_json
from tests.support.scripted_model import ScriptedModel, call, fail, say

NOTIFY_USER = READ_FILE | {"name": "notify_user"}
PARTIAL_TEXT = "The total is"
TEXT_CALL = '<tool_call>{"name": "notify_user", "arguments": {"message": "Disk full"}}</tool_call>'
UPSTREAM_ERROR = {"code": 502, "message": "Upstream connection reset"}


def create_settings(server, provider="openai-compatible"):
    name = {"anthropic": "claude-sonnet-4-6", "openai": "gpt-6.2-sol"}.get(provider, "m")
    return Settings(model=f"{provider}:{name}", model_base_url=server.url, model_api_key="sk-test")


def create_incomplete_response(reason):
    response = openai_response(openai_message(PARTIAL_TEXT), status="incomplete")
    return as_json(response | {"incomplete_details": {"reason": reason}})


def execute_call(settings, asked):
    return asyncio.run(ModelCall(settings).execute(asked))


@pytest.fixture
def provider():
    with ScriptedModel() as server:
        yield server


@streamed_or_not
@pytest.mark.parametrize(
    "step",
    [
        pytest.param(create_completion("Done.", "stop"), id="llama.cpp, vLLM and LM Studio"),
        pytest.param(create_completion("Done.", "eos"), id="Together"),
        pytest.param(create_completion("Done.", "eos_token"), id="Text Generation Inference"),
        pytest.param(create_completion("Done.", "stop", native_finish_reason="STOP"), id="OpenRouter"),
        pytest.param(create_completion("Done.", "stop", message={"tool_calls": [TOOL_CALL]}), id="Gemini call"),
    ],
)
def test_a_known_good_ending_is_accepted(provider, on_text, step):
    provider.script("Hello", step)
    assert reply_to(create_settings(provider), question(tools=[READ_FILE]), on_text)["text"] == "Done."


@streamed_or_not
@pytest.mark.parametrize(
    ("step", "expected_cause", "is_retryable"),
    [
        pytest.param(
            create_completion(PARTIAL_TEXT, "error", error=UPSTREAM_ERROR),
            "connection reset",
            True,
            id="OpenRouter error",
        ),
        pytest.param(
            create_completion("Hm", native_finish_reason="MALFORMED_FUNCTION_CALL"),
            "MALFORMED",
            True,
            id="OpenRouter native",
        ),
        pytest.param(
            create_completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL"),
            "MALFORMED",
            True,
            id="Gemini call",
        ),
        pytest.param(
            create_completion(PARTIAL_TEXT, "content_filter: RECITATION"), "RECITATION", False, id="Gemini filter"
        ),
        pytest.param(
            create_completion(None, message={"refusal": "I cannot."}), "I cannot.", False, id="OpenAI refusal"
        ),
        pytest.param(
            create_completion(PARTIAL_TEXT, "insufficient_system_resource"), "insufficient_system", True, id="DeepSeek"
        ),
        pytest.param(create_completion(PARTIAL_TEXT, "abort"), "abort", True, id="vLLM"),
        pytest.param(create_completion(PARTIAL_TEXT, "model_length"), "ran out", False, id="Mistral"),
        pytest.param(create_completion(PARTIAL_TEXT, "length"), "ran out", False, id="llama.cpp"),
        pytest.param(create_completion("Let me check.", "tool_calls"), "valid tool call", True, id="lost call"),
        pytest.param(create_completion(" \n"), "empty reply", True, id="whitespace"),
        pytest.param(
            create_completion("", message={"reasoning_content": "Hm."}), "empty reply", True, id="only thinking"
        ),
        pytest.param(create_completion(PARTIAL_TEXT, None), "", True, id="no finish reason"),
    ],
)
def test_any_other_chat_completion_fails_with_its_cause(provider, on_text, step, expected_cause, is_retryable):
    provider.script("Hello", step)
    error = failure_of(create_settings(provider), question(), on_text)
    assert expected_cause in str(error)
    assert error.retryable == is_retryable


@pytest.mark.parametrize(
    ("provider_name", "answer", "expected_cause"),
    [
        ("anthropic", anthropic_stream(), "empty reply, with no text and no tool call (finish reason: end_turn)"),
        ("anthropic", anthropic_stream(HALF, stop_reason="pause_turn"), "pause_turn"),
        ("anthropic", anthropic_stream(HALF, stop_reason="refusal"), "declined"),
        ("openai", as_json(openai_response()), "empty reply"),
        ("openai", as_json(openai_response(openai_message(PARTIAL_TEXT), status="cancelled")), "cancelled"),
        ("openai", create_incomplete_response("max_output_tokens"), "ran out"),
        ("openai", create_incomplete_response("content_filter"), "declined"),
        ("ollama", as_json_lines(create_ollama_chunk("", thinking="Hm.")), "empty reply"),
        ("ollama", as_json_lines(create_ollama_chunk("", "load")), "finish reason: load"),
        ("ollama", as_json_lines(create_ollama_chunk(PARTIAL_TEXT, "length")), "ran out"),
        ("ollama", as_json_lines(create_ollama_chunk(PARTIAL_TEXT, None)), "broke off"),
        (
            "ollama",
            as_json_lines(create_ollama_chunk(PARTIAL_TEXT, None), {"error": "runner stopped"}),
            "runner stopped",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_ending_on_a_native_api_fails_with_its_cause(provider_name, answer, expected_cause):
    with MockServer(answer) as server:
        assert expected_cause in str(failure_of(create_settings(server, provider_name), question()))


@pytest.mark.parametrize(
    "text",
    [
        TEXT_CALL,
        f"The disk is full. {TEXT_CALL}",
        '<tool_call>\n{"name": "alert_owner", "arguments": {',
        "<function=notify_user>\n<parameter=message>Full</parameter>\n</function>",
        '[TOOL_CALLS]notify_user[ARGS]{"message": "Full"}',
        '<|python_tag|>{"name": "notify_user", "parameters": {}}',
        '{"name": "notify_user", "parameters": {"message": "Full"}}',
        'I will notify you.\n```json\n{"arguments": {"message": "Full"},\n "name": "notify_user"}\n```',
        '{"tool": "notify_user", "params": {"message": "Full"}}',
        '{"recipient_name": "functions.notify_user", "parameters": {"message": "Full"}}',
        '{"notify_user": {"message": "Full"}}',
        '[notify_user(message="Full")]',
        '```tool_code\nprint(default_api.notify_user(message="Full"))\n```',
        '<function_calls>\n<invoke name="notify_user">',
        "Thought: it is full.\nAction: notify_user\nAction Input: Full",
    ],
)
def test_a_call_written_as_text_fails(provider, text):
    provider.script("Hello", say(text))
    assert "wrote a tool call as text" in str(failure_of(create_settings(provider), question(tools=[NOTIFY_USER])))


@pytest.mark.parametrize(
    "text",
    [
        "Nothing changed, so I did not call notify_user.",
        'I sent it with `notify_user(message="Full")`.',
        "notify_user (the alert tool) was not needed.",
        '{"name": "notify_user", "count": 3}',
        'The release notes say that Qwen now emits `<tool_call>` tags:\n```\n<tool_call>{"name": "get_time"}\n```',
    ],
)
def test_text_that_only_mentions_a_tool_is_an_answer(provider, text):
    provider.script("Hello", say(text))
    assert reply_to(create_settings(provider), question(tools=[NOTIFY_USER]))["text"] == text


@pytest.mark.parametrize("bad_step", [say(""), say(TEXT_CALL), create_completion(PARTIAL_TEXT, "error")])
def test_an_invalid_reply_is_requested_exactly_once_more(provider, bad_step):
    settings, asked = create_settings(provider), question(tools=[NOTIFY_USER])
    provider.script("Hello", bad_step, say("Done."), bad_step)
    assert execute_call(settings, asked)["text"] == "Done."
    with pytest.raises(RunError):
        execute_call(settings, asked)
    assert len(provider.requests) == 4


def test_anthropic_is_told_that_its_reply_was_empty():
    with MockServer(anthropic_stream(), anthropic_text("Done.")) as server:
        assert execute_call(create_settings(server, "anthropic"), question())["text"] == "Done."
    messages = server.received[1].body["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user"]
    assert "was empty" in str(messages[2])


@pytest.mark.parametrize(
    ("steps", "expected_status", "expected_item_text"),
    [
        ([say("")], "failed", "empty reply"),
        ([say(TEXT_CALL)], "failed", "notify_user was not run"),
        ([call("notify_user"), say("")], "failed", "empty reply"),
        ([call("notify_user", message="Disk full"), say("")], "completed", "Disk full"),
        ([say(TEXT_CALL), call("notify_user", message="Disk full"), say("Sent.")], "completed", "Disk full"),
    ],
)
def test_an_occurrence_without_an_answer_is_never_silent(me, script, steps, expected_status, expected_item_text):
    automation = me.create(agent(script(*steps)), policy=retries(1))
    assert automation.run()["status"] == expected_status
    [item] = automation.summary()["attention"]["items"]
    assert expected_item_text in item["body"]


@streamed_or_not
@pytest.mark.parametrize(
    "overflow",
    [
        pytest.param(
            fail(
                429,
                "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 41000.",
                "rate_limit_exceeded",
            ),
            id="OpenAI",
        ),
        pytest.param(fail(413, "Request too large for model `llama`.", "rate_limit_exceeded"), id="Groq"),
        pytest.param(fail(500, "no user query found in messages"), id="Ollama"),
        pytest.param(fail(500, "Context size has been exceeded."), id="llama.cpp"),
        pytest.param(
            fail(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."), id="Gemini"
        ),
        pytest.param(fail(400, "This model's maximum prompt length is 8 but the request contains 9 tokens."), id="xAI"),
        pytest.param(fail(400, "Input is too long for requested model."), id="Bedrock"),
        pytest.param(create_completion(PARTIAL_TEXT, "length"), id="context full during the reply"),
    ],
)
def test_an_overflow_shortens_the_history(provider, on_text, overflow):
    provider.script("Hello", lambda body: overflow if len(body["messages"]) > 6 else say("Fits."))
    assert reply_to(create_settings(provider), question(history=turns(8)), on_text)["text"] == "Fits."
    assert [len(body["messages"]) for body in provider.requests] == [18, 10, 6]


def test_anthropics_full_context_shortens_the_history_even_under_an_output_limit():
    answers = anthropic_stream(HALF, stop_reason="model_context_window_exceeded"), anthropic_text("Fits.")
    with MockServer(*answers) as server:
        asked = question(history=turns(2), max_output_tokens=3)
        assert reply_to(create_settings(server, "anthropic"), asked, print)["text"] == "Fits."


def test_a_long_reply_that_is_cut_off_is_billed_only_once_more(provider):
    usage = {"prompt_tokens": 100, "completion_tokens": 9000, "total_tokens": 9100}
    provider.script("Hello", create_completion(PARTIAL_TEXT, "length", usage=usage))
    assert not failure_of(create_settings(provider), question(history=turns(64))).retryable
    assert len(provider.requests) == 2


def test_a_rate_limit_that_mentions_tokens_keeps_the_history(provider):
    provider.script("Hello", fail(429, "Too many tokens, please wait before trying again."))
    assert failure_of(create_settings(provider), question(history=turns(4))).retryable
    assert len(provider.requests) == 1


@pytest.mark.parametrize("status", [400, 200])
def test_openrouters_upstream_error_is_shown(provider, status):
    metadata = {"provider_name": "Anthropic", "raw": '{"type": "error", "error": {"message": "Bad signature sk-test"}}'}
    error = {"code": 400, "message": "Provider returned error", "metadata": metadata}
    provider.script("Hello", as_json({"error": error}, status))
    failure = failure_of(create_settings(provider), question())
    assert (str(failure).endswith("Anthropic: Bad signature [hidden]"), failure.retryable) == (True, False)


@streamed_or_not
def test_openrouters_reasoning_details_are_sent_back(provider, on_text):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "id": "c1", "data": "sealed", "index": 1}
    expected = [text | {"text": "Look first.", "signature": "signed"}, encrypted]
    fragments = [text | {"text": "Look ", "signature": ""}, text | {"text": "first."}, text | {"signature": "signed"}]
    chunks = [create_chunk({"reasoning_details": [fragment]}) for fragment in (*fragments, encrypted)]
    streamed = as_events([*chunks, create_chunk({"tool_calls": [TOOL_CALL]}, USAGE, finish_reason="tool_calls")])
    whole = create_completion(None, "tool_calls", message={"tool_calls": [TOOL_CALL], "reasoning_details": expected})
    provider.script("Hello", streamed if on_text else whole, say("Done."))
    settings, asked = create_settings(provider), question(tools=[READ_FILE])
    reply_to(settings, followed_by(asked, reply_to(settings, asked, on_text), "milk"), on_text)
    assert provider.requests[1]["messages"][2]["reasoning_details"] == expected


@pytest.mark.parametrize(
    "message",
    [
        "tools.1.custom.input_schema: JSON schema is invalid.",
        "Invalid schema for function 'mcp__shop__search': unsupported keyword.",
        "* GenerateContentRequest.tools[0].function_declarations[1].parameters.properties[a]: missing field.",
    ],
)
def test_an_mcp_tool_that_the_provider_rejects_is_left_out(provider, message):
    provider.script("Hello", lambda body: fail(400, message) if len(body["tools"]) > 1 else say("Done."))
    asked = question(tools=[READ_FILE, READ_FILE | {"name": "mcp__shop__search"}])
    assert reply_to(create_settings(provider), asked)["rejected_tools"] == {"mcp__shop__search": message}
    assert "rejected" in str(failure_of(create_settings(provider), replace(asked, tools=[READ_FILE, NOTIFY_USER])))
