"""Estimating the size of a request, and counting the tokens that its provider bills."""

import json
from dataclasses import dataclass

from nightdesk.models.messages import Question

# Overcounts English, and is close for most other text.
BYTES_PER_TOKEN = 3
TOKENS_PER_MESSAGE = 4
# A call is not made when its budget leaves fewer output tokens than this.
MIN_OUTPUT_TOKENS = 128
# No output limit above this is sent, because providers reject one that exceeds the model's own.
MAX_OUTPUT_TOKENS = 131_072


@dataclass
class UsageMeter:
    """The totals over all requests of one model call, including those that failed."""

    input_tokens: int = 0
    output_tokens: int = 0
    # The estimated input of requests that the provider processed without reporting usage.
    estimated_tokens: int = 0
    # The time.monotonic() at which the latest request was sent.
    last_request_at: float = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.estimated_tokens


def measure_input_bytes(question: Question) -> int:
    """The UTF-8 size of the system prompt, tool definitions, messages and tool call arguments."""
    texts = [question.system, json.dumps(question.tools, ensure_ascii=False, separators=(",", ":"))]
    for message in (*question.history, *question.messages):
        texts.append(str(message["content"]))
        texts += [str(part["args"]) for part in (message.get("raw") or {}).get("parts", ()) if part.get("args")]
    return sum(len(text.encode(errors="replace")) for text in texts)


def estimate_input_tokens(question: Question) -> int:
    message_count = len(question.history) + len(question.messages) + 1
    return measure_input_bytes(question) // BYTES_PER_TOKEN + TOKENS_PER_MESSAGE * message_count
