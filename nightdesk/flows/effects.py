"""What a node asks the engine to do for it. Each becomes one step of the run, and its result is sent back."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Literal, NotRequired, TypedDict, final

from nightdesk.models.messages import Question, ToolCall
from nightdesk.values import Json


@final
class ToolResult(TypedDict):
    call_id: str
    name: str
    success: bool
    output: str | None
    error: str | None
    # Present, and false, when the same call would fail again.
    retryable: NotRequired[bool]


class Effect:
    # The effect's `type` in the ledger.
    kind: ClassVar[str]

    def request(self) -> Json:
        """What the ledger shows of it."""
        raise NotImplementedError


@dataclass(frozen=True)
class AskModel(Effect):
    """Answered with a Reply. `tools` names the tools on offer; None is all of them."""

    kind = "llm_call"
    question: Question
    tools: list[str] | None

    def request(self) -> Json:
        return {"provider": self.question.provider, "model": self.question.model, "tools": self.tools}


@dataclass(frozen=True)
class CallTool(Effect):
    """Answered with a ToolResult. Text longer than `limit` becomes an artifact. With a `refusal` nothing runs."""

    kind = "tool_calls"
    call: ToolCall
    limit: int | None
    refusal: str | None = None

    def request(self) -> Json:
        return {"tool_calls": [self.call]}


@dataclass(frozen=True)
class Wait(Effect):
    """Answered with what a `resume` command sends, in the shape that `about` takes."""

    kind = "wait"
    about: Literal["ask_user", "tool_approval", "event"]
    key: str
    prompt: str | None = None
    choices: list[Any] | None = None
    details: Any = None
    # Past this time it is answered with {"timed_out": true}.
    until: datetime | None = None

    def request(self) -> Json:
        until = self.until and self.until.isoformat()
        shown = {"prompt": self.prompt, "choices": self.choices, "details": self.details, "until": until}
        reason = "event" if self.about == "event" else "user"
        return {"wait_key": self.key, "kind": self.about, "reason": reason} | {k: v for k, v in shown.items() if v}


@dataclass(frozen=True)
class Sleep(Effect):
    """Until a time, or for a number of seconds from when the step begins."""

    kind = "wait_until"
    until: datetime | float

    def request(self) -> Json:
        return {"until": self.until.isoformat()} if isinstance(self.until, datetime) else {"seconds": self.until}


@dataclass(frozen=True)
class Emit(Effect):
    kind = "emit_event"
    name: str
    payload: Any

    def request(self) -> Json:
        return {"name": self.name, "payload": self.payload}


@dataclass(frozen=True)
class RunSubflow(Effect):
    """Answered with {"output": …} or {"error": …, "retryable": …}."""

    kind = "start_subworkflow"
    flow_id: str
    values: Json
    inherit_context: bool

    def request(self) -> Json:
        return {"flow_id": self.flow_id}


@dataclass(frozen=True)
class RunOutside(Effect):
    """The operator's own Temporal workflow, which the bundle's manifest names. Answered as a subflow is."""

    kind = "temporal_workflow"

    def request(self) -> Json:
        return {}
