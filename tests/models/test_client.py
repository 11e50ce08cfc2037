import asyncio
import json
import socket
import threading

import pytest

from nightdesk.models.client import ask
from nightdesk.settings import Settings
from tests.models.asking import READ_FILE, failure_of, followed_by, question, reply_to
from tests.support.mock_server import Answer, as_events, as_json
from tests.support.scripted_model import Say, ScriptedModel, call, calls, fail, hold, say

KEY = "sk-very-secret"
OVERFLOW = fail(400, "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it")
streamed_or_not = pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def settings(model):
    return Settings(model="openai-compatible:scripted", model_base_url=model.url, model_api_key=KEY)


def turns(count):
    return [{"role": role, "content": f"{role} {n}"} for n in range(count) for role in ("user", "assistant")]


@streamed_or_not
def test_a_tool_call_survives_storage_and_its_result_goes_back(model, settings, on_text):
    model.script("notes", call("read_file", path="notes.txt"), say("Buy milk."))
    asked = question("Read my notes", tools=[READ_FILE])
    first = json.loads(json.dumps(reply_to(settings, asked, on_text)))
    second = reply_to(settings, followed_by(asked, first, "milk"), on_text)

    [made] = first["calls"]
    assert (made["name"], made["arguments"]) == ("read_file", {"path": "notes.txt"})
    assert (second["text"], second["calls"], second["model"]) == ("Buy milk.", [], "openai-compatible:scripted")
    assert second["usage"] == {"input_tokens": 10, "output_tokens": 5}
    sent = model.requests_for("notes")[1]["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool"]
    assert sent[3] == {"role": "tool", "tool_call_id": made["call_id"], "content": "milk"}


def test_text_streams_to_the_callers_thread(model, settings):
    model.script("Hello", say("one two three"))
    pieces = []
    reply_to(settings, question(), lambda text: pieces.append((text, threading.current_thread())))
    assert pieces == [(text, threading.current_thread()) for text in ("one ", "two ", "three")]


def test_generation_settings_reach_the_server(model, settings):
    assert reply_to(settings, question(thinking="High", temperature=0, max_output_tokens=7))["text"] == "ok"
    [sent] = model.requests
    assert (sent["reasoning_effort"], sent["temperature"], sent["max_tokens"]) == ("high", 0, 7)


def test_openais_key_is_not_sent_to_another_server(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    reply_to(Settings(model="openai-compatible:scripted", model_base_url=model.url), question())
    assert KEY not in str(model.received)


@streamed_or_not
@pytest.mark.parametrize(
    ("step", "retryable", "names"),
    [
        (fail(401, f"Incorrect key {KEY}"), False, "NIGHTDESK_MODEL_API_KEY"),
        (fail(403, f"{KEY} may not use this model"), False, "may not use this model"),
        (fail(404), False, "NIGHTDESK_MODEL"),
        (fail(429, code="insufficient_quota"), False, "quota"),
        (fail(400, "Tools are\0 not supported"), False, "Tools are not supported"),
        (fail(405), False, "NIGHTDESK_MODEL_BASE_URL"),
        (OVERFLOW, False, "does not fit"),
        (fail(429), True, "limiting"),
        (fail(500, "Out of memory"), True, "Out of memory"),
        (Answer("<h1>Bad gateway</h1>", 502, "text/html"), True, "502"),
        (Answer("<h1>Welcome</h1>", 200, "text/html"), True, "NIGHTDESK_MODEL_BASE_URL"),
        (Answer('{"choices": ['), True, "NIGHTDESK_MODEL_BASE_URL"),
        (as_json({"choices": []}), True, "NIGHTDESK_MODEL_BASE_URL"),
    ],
)
def test_a_failure_names_its_cause_and_never_the_key(model, settings, on_text, step, retryable, names):
    model.script("Hello", step)
    error = failure_of(settings, question(), on_text)
    assert (error.retryable, len(model.requests), error.__cause__) == (retryable, 1, None)
    assert names in str(error)
    assert KEY not in str(error)


def test_a_stream_that_breaks_off_is_not_an_answer(model, settings):
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    model.script("Hello", as_events([{**chunk, "choices": [{"index": 0, "delta": {"content": "All is"}}]}]))
    assert failure_of(settings, question(), lambda text: None).retryable


@pytest.mark.parametrize(("reason", "names"), [("length", "max_output_tokens"), ("content_filter", "declined")])
def test_a_reply_stopped_before_its_first_word_fails(model, settings, reason, names):
    choice = {"index": 0, "message": {"role": "assistant", "content": ""}, "finish_reason": reason}
    model.script("Hello", as_json({"id": "1", "object": "chat.completion", "model": "m", "choices": [choice]}))
    error = failure_of(settings, question())
    assert names in str(error)
    assert not error.retryable


def test_a_server_that_is_down_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        error = failure_of(Settings(model="ollama:qwen3", model_base_url=f"http://me:hunter2@{host}"), question())
    assert error.retryable
    assert f"connection to {host} failed" in str(error)
    assert "hunter2" not in str(error)


def test_a_silent_model_times_out(model, settings):
    model.script("Hello", hold(threading.Event(), say("late")))
    error = failure_of(settings.model_copy(update={"step_timeout": 0.2}), question())
    assert error.retryable
    assert "NIGHTDESK_STEP_TIMEOUT" in str(error)


@streamed_or_not
def test_the_oldest_whole_turns_are_dropped_until_the_rest_fits(model, settings, on_text):
    model.script("Hello", lambda body: OVERFLOW if len(body["messages"]) > 7 else say("fits"))
    assert reply_to(settings, question(history=turns(8)), on_text)["text"] == "fits"
    kept = [message["content"] for message in model.requests[-1]["messages"]]
    assert kept == ["Be brief.", "user 6", "assistant 6", "user 7", "assistant 7", "Hello"]


def test_an_overflow_is_final_once_no_history_is_left(model, settings):
    model.script("Hello", OVERFLOW)
    assert not failure_of(settings, question(history=turns(3))).retryable
    assert [len(body["messages"]) for body in model.requests] == [8, 4, 2]


@streamed_or_not
def test_what_a_database_would_refuse_is_cleaned(model, settings, on_text):
    model.script("Hello", Say("a\0b \ud800 🌙", calls=(("write_file", {"te\0xt": "c\0d\udfff"}),)))
    reply = reply_to(settings, question("Hello \ud800"), on_text)
    assert reply["text"] == "ab \ufffd 🌙"
    assert reply["calls"][0]["arguments"] == {"text": "cd\ufffd"}
    json.dumps(reply, ensure_ascii=False).encode()


def test_arguments_that_are_no_json_object_stay_text(model, settings):
    broken = ['{"path": ', "[1]", '{"n": NaN}']
    model.script("Hello", calls(*[("read_file", text) for text in [*broken, ""]]))
    assert [made["arguments"] for made in reply_to(settings, question())["calls"]] == [*broken, {}]


@streamed_or_not
@pytest.mark.parametrize("call_id", ["", "call_0"])
def test_call_ids_are_unique_across_a_run(model, settings, on_text, call_id):
    model.script("Hello", Say(calls=(("read_file", {}), ("list_files", {})), call_id=call_id))
    first = reply_to(settings, question(), on_text)
    second = reply_to(settings, followed_by(question(), first, "done"), on_text)

    ids = [made["call_id"] for made in first["calls"] + second["calls"]]
    assert len(set(filter(None, ids))) == 4
    assert [made["id"] for made in model.requests[1]["messages"][2]["tool_calls"]] == ids[:2]


def test_two_hundred_calls_are_in_flight_at_once(model, settings):
    everyone = threading.Barrier(200, timeout=60)
    model.script("Hello", lambda body: say(str(everyone.wait())))

    async def burst():
        return await asyncio.gather(*[ask(settings, question()) for _ in range(200)])

    assert len({reply["text"] for reply in asyncio.run(burst())}) == 200
