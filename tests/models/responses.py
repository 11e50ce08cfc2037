"""Response bodies in the Chat Completions format and in Ollama's native format."""

import json

from tests.support.mock_server import Answer, as_events, as_json

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
TOOL_CALL = {"index": 0, "id": "c1", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}


def create_chunk(delta, usage=None, **choice):
    envelope = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m", "usage": usage}
    return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None, **choice}]}


def create_completion(content, finish_reason="stop", *, usage=USAGE, message=None, **choice):
    """A scripted model's step, which is streamed if the request asks for that."""
    message = {"role": "assistant", "content": content, **(message or {})}
    choice["finish_reason"] = finish_reason

    def respond(body):
        if body.get("stream"):
            return as_events([create_chunk(message), create_chunk({}, usage, **choice)], end="data: [DONE]\n\n")
        envelope = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "usage": usage}
        return as_json(envelope | {"choices": [{"index": 0, "message": message, **choice}]})

    return respond


def create_ollama_chunk(content="", done_reason="stop", input_tokens=100, output_tokens=10, **message):
    chunk = {"model": "m", "message": {"role": "assistant", "content": content, **message}, "done": bool(done_reason)}
    ending = {"done_reason": done_reason, "prompt_eval_count": input_tokens, "eval_count": output_tokens}
    return chunk | ending if done_reason else chunk


def as_json_lines(*chunks):
    text = "".join(json.dumps(chunk, ensure_ascii=False) + "\n" for chunk in chunks)
    return Answer(text, content_type="application/x-ndjson")
