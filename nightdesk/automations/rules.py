"""The rules of commands, retries and results. Pure functions."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal, get_args

from nightdesk.errors import Refusal
from nightdesk.values import Json, parse_duration

CommandType = Literal[
    "automation.revise",
    "automation.pause",
    "automation.resume",
    "automation.run_now",
    "automation.stop_current",
    "automation.archive",
    "automation.unarchive",
]
COMMAND_TYPES: tuple[str, ...] = get_args(CommandType)
Status = Literal["active", "paused", "completed", "failed", "archived"]
EXCERPT_LENGTH = 280
NOTICE_TITLE_LENGTH = 120
NOTICE_BODY_LENGTH = 2000


@dataclass(frozen=True)
class State:
    """As much of an automation as decides which commands it takes."""

    revision: int = 1
    paused: bool = False
    archived: bool = False
    busy: bool = False
    exhausted: bool = False

    @property
    def status(self) -> Status:
        if self.archived:
            return "archived"
        if self.exhausted and not self.busy:
            return "completed"
        return "paused" if self.paused else "active"


def check_revision(state: State, expected: int | None) -> None:
    if expected is not None and expected != state.revision:
        message = f"The automation is at revision {state.revision}, not {expected}."
        raise Refusal("revision_conflict", message, "expected_revision")


def refusal_of(state: State, command: str) -> Refusal | None:
    """Why `state` rules `command` out, if it does."""
    name = command.removeprefix("automation.")
    reason = None
    if name == "archive":
        return None
    if name == "unarchive":
        reason = None if state.archived else "The automation is not archived."
    elif state.archived:
        reason = "The automation is archived. Unarchive it first."
    elif state.status == "completed":
        reason = "The automation is completed: its schedule has no tick left. It can only be archived."
    elif name == "run_now" and state.busy:
        return Refusal("automation_busy", "An occurrence is in progress. Wait for it, or stop it.")
    elif name == "pause" and state.paused:
        reason = "The automation is already paused."
    elif name == "resume" and not state.paused:
        reason = "The automation is not paused."
    elif name == "stop_current" and not state.busy:
        reason = "No occurrence is in progress."
    return Refusal("invalid_state", reason) if reason else None


def after(state: State, command: str, expected_revision: int | None = None) -> State:
    """The state to expect once a command that is still in the inbox has been decided."""
    if refusal_of(state, command) or expected_revision not in (None, state.revision):
        return state
    match command.removeprefix("automation."):
        case "revise":
            return replace(state, revision=state.revision + 1)
        case "pause" | "resume" as name:
            return replace(state, paused=name == "pause")
        case "run_now" | "stop_current" as name:
            return replace(state, busy=name == "run_now")
        case name:
            return replace(state, archived=name == "archive", paused=True)


def capabilities(status: str) -> list[str]:
    if status == "archived":
        return ["unarchive", "discuss"]
    if status in ("completed", "failed"):
        return ["discuss"]
    return ["revise", "pause", "resume", "run_now", "stop_current", "archive", "discuss"]


def backoff_after(attempt: int, backoff: Json) -> timedelta:
    initial, longest = parse_duration(backoff["initial"]), parse_duration(backoff["max"])
    seconds = initial.total_seconds() * backoff["factor"] ** (attempt - 1)
    return timedelta(seconds=min(seconds, longest.total_seconds()))


def build_notice_content(notify: object, title: str, answer: str) -> dict[str, str] | None:
    """The whole title and body that a flow's `notify` output asks for."""
    if notify is True:
        return {"title": title, "body": answer}
    if not isinstance(notify, dict) or not (notify.get("title") or notify.get("body")):
        return None
    return {"title": str(notify.get("title") or title), "body": str(notify.get("body") or "")}


def truncate_notice(content: dict[str, str], *, is_answer: bool = False) -> dict[str, str]:
    """The contract's `notify` field of an occurrence."""
    body_length = EXCERPT_LENGTH if is_answer else NOTICE_BODY_LENGTH
    return {"title": content["title"][:NOTICE_TITLE_LENGTH], "body": content["body"][:body_length]}


def should_report_result(notify: object, settings: Json, *, is_changed: bool | None) -> bool:
    """Whether a completed occurrence notifies, given its `notify` output and the definition's `notify` settings.

    `is_changed` is None unless the answer was compared with the last one. The output's `notify.changed` overrides it.
    """
    if settings.get("on") == "always":
        return True
    declared = notify.get("changed") if isinstance(notify, dict) else None
    if isinstance(declared, bool):
        return declared
    if is_changed is not None:
        return is_changed
    return "email" in settings["channels"] or build_notice_content(notify, "", "") is not None
