"""The data that a worker loads to execute one step."""

from dataclasses import dataclass

from nightdesk.flows.effects import Effect
from nightdesk.runs.live import LiveText
from nightdesk.runs.tables import Run, Step
from nightdesk.tools.base import ToolContext


@dataclass(frozen=True)
class StepJob:
    run: Run
    step: Step
    effect: Effect
    context: ToolContext
    live: LiveText | None
