"""The form's labels for the limits of a policy, which the core's messages name by their API fields."""

import re

POLICY_LABELS = {
    "timeout": "Stop a run after",
    "wait_timeout": "Stop waiting for me after",
    "max_lateness": "Skip a run that is later than",
    "pause_after_failures": "Pause after this many failures in a row",
    "daily_tokens": "Daily token budget",
}
_POLICY_FIELD = re.compile(rf"(?<=[ (])policy\.({'|'.join(POLICY_LABELS)})\b")


def label_policy_fields(message: str) -> str:
    """`message` must be the server's own text, and not a program's output."""
    return _POLICY_FIELD.sub(lambda match: f"“{POLICY_LABELS[match[1]]}”", message)
