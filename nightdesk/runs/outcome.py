"""Reading a run's answer, notification and success out of its output."""

from dataclasses import dataclass
from datetime import timedelta

from nightdesk.values import Json, as_text


@dataclass(frozen=True)
class Outcome:
    answer: str = ""
    notify: object = None
    error: str | None = None
    retryable: bool = True
    # The minimum delay before the next attempt, from a Retry-After header.
    retry_after: timedelta = timedelta()


def outcome_of(output: Json) -> Outcome:
    result = output
    if isinstance(output.get("result"), dict) and not output.keys() & {"response", "answer", "notify"}:
        result = output["result"]
    answer = next((result[key] for key in ("response", "answer", "result") if isinstance(result.get(key), str)), "")
    if output.get("success") is False or result.get("success") is False:
        error = as_text(result.get("error") or output.get("error"))
        answer = "" if answer == error else answer  # a failed call_tool node has its error as its result too
        return Outcome(answer, error=error or "The flow ended with success set to false, and gave no error.")
    return Outcome(answer, result.get("notify"))
