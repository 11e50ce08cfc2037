"""A run's inputs as text for a model, for targets such as `command` whose job is not in a prompt."""

from nightdesk.runs.tables import RunInput
from nightdesk.values import as_text

# Supplied by the server, or already part of the user turn.
EXCLUDED_INPUTS = ("prompt", "trigger", "context", "workspace")
MAX_VALUE_LENGTH = 4000


def format_inputs(run_input: RunInput) -> str:
    """One `name: value` entry for each input that the definition set."""
    entries = []
    for name, value in run_input.data.items():
        if name not in EXCLUDED_INPUTS and not name.startswith("_") and (text := as_text(value)):
            entries.append(f"{name}: {text[:MAX_VALUE_LENGTH]}{' [truncated]' * (len(text) > MAX_VALUE_LENGTH)}")
    return "\n".join(entries)


def format_turn_without_prompt(run_input: RunInput) -> str:
    inputs = format_inputs(run_input)
    heading = f"[The automation ran with these inputs.]\n{inputs}" if inputs else "[The automation ran with no inputs.]"
    return heading + run_input.footer
