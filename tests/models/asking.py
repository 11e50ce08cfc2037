"""Short ways to put a question to the client."""

import asyncio
from dataclasses import replace

import pytest

from nightdesk.errors import RunError
from nightdesk.models.client import ask
from nightdesk.models.messages import Question

READ_FILE = {
    "name": "read_file",
    "description": "Read a file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}


def question(prompt="Hello", history=(), **options):
    return Question("Be brief.", list(history), [{"role": "user", "content": prompt}], **options)


def followed_by(asked, reply, result):
    """`asked` again, after each call in `reply` gave `result`."""
    said = {"role": "assistant", "content": reply["text"], "raw": reply["raw"]}
    results = [{"role": "tool", "content": result, "call_id": c["call_id"], "name": c["name"]} for c in reply["calls"]]
    return replace(asked, messages=[*asked.messages, said, *results])


def reply_to(settings, asked, on_text=None):
    return asyncio.run(ask(settings, asked, on_text))


def failure_of(settings, asked, on_text=None):
    with pytest.raises(RunError) as raised:
        reply_to(settings, asked, on_text)
    return raised.value
