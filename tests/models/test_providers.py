"""Each provider's own wire format, against a mock that speaks it."""

import json
from dataclasses import replace

import pytest

from nightdesk.settings import Settings
from tests.models.asking import READ_FILE, failure_of, followed_by, question, reply_to
from tests.support.mock_server import MockServer, as_events, as_json
from tests.support.scripted_model import fail

USAGE = {"input_tokens": 12, "output_tokens": 3}
PATH = {"path": "notes.txt"}


@pytest.fixture
def openai(monkeypatch):
    def settings(server):
        monkeypatch.setenv("OPENAI_API_KEY", "sk-openai")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        return Settings(model="openai:gpt-6.2-sol")

    return settings


@pytest.fixture
def anthropic(monkeypatch):
    def settings(server):
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-anthropic")
        return Settings(model="anthropic:claude-sonnet-4-6", model_base_url=server.url)

    return settings


def openai_response(*output, status="completed"):
    usage = {**USAGE, "total_tokens": 15}
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-6.2-sol"}
    return {**head, "status": status, "output": output, "usage": usage}


def openai_message(*texts):
    content = [{"type": "output_text", "text": text, "annotations": []} for text in texts]
    return {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}


def anthropic_stream(*blocks, stop_reason="end_turn"):
    """Each block is its opening, followed by its deltas."""
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6", "content": []}
    events = [{"type": "message_start", "message": {**message, "usage": USAGE}}]
    for index, (opening, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": USAGE})
    return as_events([*events, {"type": "message_stop"}])


def anthropic_text(*pieces):
    return anthropic_stream([{"type": "text", "text": ""}, *({"type": "text_delta", "text": p} for p in pieces)])


def anthropic_error(status, kind, message):
    return as_json({"type": "error", "error": {"type": kind, "message": message}}, status)


def test_openai_gets_its_reasoning_back_with_the_tool_result(openai):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    made = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "read_file", "arguments": json.dumps(PATH)}
    answers = [openai_response(reasoning, made), openai_response(openai_message("Milk."))]
    asked = question(tools=[READ_FILE], thinking="low")
    with MockServer(*map(as_json, answers)) as server:
        first = json.loads(json.dumps(reply_to(openai(server), asked)))
        second = reply_to(openai(server), followed_by(asked, first, "milk"))

    assert first["calls"] == [{"call_id": "c1", "name": "read_file", "arguments": PATH}]
    assert (second["text"], second["usage"]) == ("Milk.", USAGE)
    sent = server.received[1]
    assert (sent.path, sent.headers["authorization"]) == ("/v1/responses", "Bearer sk-openai")
    assert (sent.body["reasoning"]["effort"], sent.body["store"]) == ("low", False)
    assert sent.body["input"][-3]["encrypted_content"] == "sealed"
    assert sent.body["input"][-1] == {"type": "function_call_output", "call_id": "c1", "output": "milk"}


def test_openai_streams(openai):
    delta = {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": openai_response(status="in_progress")},
        {"type": "response.output_item.added", "output_index": 0, "item": openai_message()},
        *({**delta, "delta": piece, "logprobs": []} for piece in ("Buy ", "milk.")),
        {"type": "response.completed", "response": openai_response(openai_message("Buy milk."))},
    ]
    pieces = []
    with MockServer(as_events(events)) as server:
        reply = reply_to(openai(server), question(), pieces.append)
    assert (pieces, reply["text"], reply["usage"]) == (["Buy ", "milk."], "Buy milk.", USAGE)


def test_anthropic_gets_its_signed_thinking_back_with_the_tool_result(anthropic):
    thinking = [
        {"type": "thinking", "thinking": "", "signature": ""},
        {"type": "thinking_delta", "thinking": "Look first."},
        {"type": "signature_delta", "signature": "signed"},
    ]
    made = [
        {"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {}},
        {"type": "input_json_delta", "partial_json": json.dumps(PATH)},
    ]
    asked, pieces = question(tools=[READ_FILE], thinking=True), []
    with MockServer(
        anthropic_stream(thinking, made, stop_reason="tool_use"), anthropic_text("Buy ", "milk.")
    ) as server:
        first = json.loads(json.dumps(reply_to(anthropic(server), asked)))
        second = reply_to(anthropic(server), followed_by(asked, first, "milk"), pieces.append)

    assert (first["text"], first["calls"]) == ("", [{"call_id": "toolu_1", "name": "read_file", "arguments": PATH}])
    assert (pieces, second["text"], second["usage"]) == (["Buy ", "milk."], "Buy milk.", USAGE)
    sent = server.received[1]
    assert (sent.path.partition("?")[0], sent.headers["authorization"]) == ("/v1/messages", "Bearer sk-anthropic")
    assert "Be brief." in str(sent.body["system"])
    assert sent.body["thinking"]["type"] != "disabled"
    assert sent.body["messages"][1]["content"][0]["signature"] == "signed"
    assert sent.body["messages"][2]["content"][0]["tool_use_id"] == "toolu_1"


@pytest.mark.parametrize(
    ("answer", "retryable", "names"),
    [
        (anthropic_error(401, "authentication_error", "invalid x-api-key"), False, "ANTHROPIC_API_KEY"),
        (anthropic_error(400, "invalid_request_error", "prompt is too long: 9 tokens > 8 maximum"), False, "not fit"),
        (anthropic_error(400, "invalid_request_error", "Your credit balance is too low"), False, "credit"),
        (anthropic_error(529, "overloaded_error", "Overloaded"), True, "Overloaded"),
    ],
)
def test_anthropics_errors_are_understood(anthropic, answer, retryable, names):
    with MockServer(answer) as server:
        error = failure_of(anthropic(server), question())
    assert error.retryable == retryable
    assert names in str(error)


HALF = [{"type": "text", "text": ""}, {"type": "text_delta", "text": "The total is"}]


@pytest.mark.parametrize(
    ("reason", "names"),
    [("max_tokens", "ran out"), ("model_context_window_exceeded", "ran out"), ("refusal", "declined")],
)
def test_half_an_answer_does_not_pass_for_a_whole_one(anthropic, reason, names):
    with MockServer(anthropic_stream(HALF, stop_reason=reason)) as server:
        error = failure_of(anthropic(server), question())
    assert names in str(error) and not error.retryable


def test_text_may_end_at_the_runs_own_limit_but_a_call_may_not(anthropic):
    made = [{"type": "tool_use", "id": "toolu_1", "name": "read_file", "input": {}}]
    asked = question(tools=[READ_FILE], max_output_tokens=3)
    with MockServer(*(anthropic_stream(block, stop_reason="max_tokens") for block in (HALF, made))) as server:
        assert reply_to(anthropic(server), asked, print)["text"] == "The total is"
        assert "ran out" in str(failure_of(anthropic(server), asked, print))


def test_a_stream_that_ends_early_is_tried_again(anthropic, openai):
    whole = anthropic_stream(HALF)
    delta = {"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0}
    begun = {"type": "response.created", "response": openai_response(status="in_progress")}
    for settings, answer in [
        (anthropic, replace(whole, text=whole.text.partition("event: message_delta")[0])),
        (openai, as_events([begun, {**delta, "delta": "The total is", "logprobs": []}])),
    ]:
        with MockServer(answer) as server:
            error = failure_of(settings(server), question(), print)
        assert "broke off" in str(error) and error.retryable


def test_too_many_tools_names_the_fix(openai):
    with MockServer(fail(400, "Invalid 'tools': array too long. Expected an array with maximum length 128")) as server:
        assert "List those that it needs" in str(failure_of(openai(server), question()))


def test_a_schema_is_sent_in_a_form_that_providers_take(anthropic):
    schema = {
        "type": "object",
        "properties": {"tags": {"type": ["array", "null"]}, "type": {"type": "string", "default": {"type": "array"}}},
        "allOf": [{"required": ["tags"]}],
        "oneOf": [{"$ref": "#/$defs/ById"}, {"properties": {"key": {"type": "string"}}, "required": ["key"]}, True],
        "$defs": {"ById": {"properties": {"key": {"type": "integer"}}}},
    }
    with MockServer(anthropic_text("Done.")) as server:
        reply_to(anthropic(server), question(tools=[READ_FILE | {"parameters": schema}]))
    sent = server.received[0].body["tools"][0]["input_schema"]
    assert not {"allOf", "oneOf"} & set(sent) and sent["required"] == ["tags"]
    assert sent["properties"] == {
        "key": {"anyOf": [{"type": "integer"}, {"type": "string"}]},
        "tags": {"type": ["array", "null"], "items": {}},
        "type": schema["properties"]["type"],
    }
