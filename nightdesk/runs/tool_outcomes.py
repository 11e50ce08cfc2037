"""Tool results that decide how an occurrence's attempt ends, whatever output its flow returns."""

from dataclasses import replace
from datetime import datetime

from sqlmodel import Session

from nightdesk.automations import occurrences
from nightdesk.automations.telling import tell
from nightdesk.browser.access import access_of
from nightdesk.errors import OutcomeUnknownError, ToolError
from nightdesk.runs.outcome import Outcome
from nightdesk.runs.tables import Run, RunInput, Step
from nightdesk.values import Json

SIGN_IN_TOOL = "browser_sign_in"
# These need consent, but a second call with the same arguments has no further effect.
IDEMPOTENT_TOOLS = frozenset({"fetch_url", "browser_open", "browser_read", "browser_screenshot", SIGN_IN_TOOL})
UNKNOWN_OUTCOME_ADVICE = "Check what it did, then run the automation again if needed."


def record_tool_outcome(session: Session, run: Run, tool_name: str, error: ToolError | None) -> None:
    """Record the result of the run's latest step, where it bears on the end of the attempt."""
    if tool_name == SIGN_IN_TOOL:
        occurrences.of_run(session, run)[1].sign_in_failure = str(error) if error else None
    elif isinstance(error, OutcomeUnknownError):
        [call] = session.get_one(Step, (run.id, run.steps)).request["tool_calls"]
        if not _is_idempotent(call):
            occurrence = occurrences.of_run(session, run)[1]
            occurrence.unknown_outcome = tool_name
            if error.interrupted:
                occurrence.interrupted_tool = tool_name


def _is_idempotent(call: Json) -> bool:
    is_overwrite = call["name"] == "write_file" and call["arguments"].get("mode") != "a"
    return is_overwrite or call["name"] in IDEMPOTENT_TOOLS


def _has_admitted_passkeys(session: Session, run: Run, now: datetime) -> bool:
    """Whether `run` can still use every passkey that it was admitted with. A retry is admitted with the same ones."""
    try:
        return len(access_of(session, run, now).passkeys) == len(session.get_one(RunInput, run.id).passkeys)
    except ToolError:
        return False


def apply_tool_outcomes(session: Session, run: Run, outcome: Outcome, now: datetime) -> Outcome:
    """The outcome of the attempt `run`: failed if its last sign-in failed, and final if an effect is unknown."""
    automation, occurrence = occurrences.of_run(session, run)
    if occurrence.sign_in_failure is not None and outcome.error is None:
        message = f"The sign-in failed: {occurrence.sign_in_failure}"
        outcome = replace(outcome, error=message, retryable=_has_admitted_passkeys(session, run, now))
    occurrence.sign_in_failure = None
    if outcome.error is not None and occurrence.unknown_outcome:
        explanation = (
            f"No retry follows, because a call of {occurrence.unknown_outcome} did not finish and may have had its"
            f" effect. {UNKNOWN_OUTCOME_ADVICE}"
        )
        summary, newline, output = outcome.error.partition("\n")
        return replace(outcome, error=f"{summary} {explanation}{newline}{output}", retryable=False)
    if occurrence.interrupted_tool and not automation.legacy:
        body = (
            f"The server stopped during a call of {occurrence.interrupted_tool}, so its outcome is unknown. The run"
            f" went on and completed. {UNKNOWN_OUTCOME_ADVICE}"
        )
        notice = {"title": f"{automation.title} was interrupted", "body": body}
        tell(session, automation, "outcome_unknown", notice, run.id, now)
    return outcome
