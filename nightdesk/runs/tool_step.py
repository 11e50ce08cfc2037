"""Executing a step that calls a tool, and recording its result."""

import asyncio
import logging
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from sqlmodel import Session

from nightdesk.automations import occurrences
from nightdesk.desk import Desk
from nightdesk.errors import OutcomeUnknownError, PermanentToolError, RunError, ToolError
from nightdesk.flows.effects import CallTool, ToolResult
from nightdesk.runs import agent_alerts, steps, tool_outcomes
from nightdesk.runs.artifacts import write_artifact
from nightdesk.runs.queueing import exclude_queue_time
from nightdesk.runs.step_job import StepJob
from nightdesk.runs.tables import Artifact, Run, Step
from nightdesk.tools import catalog
from nightdesk.tools.attention import NOTIFY
from nightdesk.tools.base import Tool, ToolContext
from nightdesk.tools.sandbox_queue import get_sandbox_queue
from nightdesk.values import Json, utc_now

OUTCOME_UNKNOWN = "The server stopped while this tool was running, so its outcome is unknown. It was not run again."
# The time that a tool has to report its own timeout before an outer timeout cancels it.
REPORTING_SECONDS = 2
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinishedCall:
    result: ToolResult
    # Holds the full text when `result` is truncated.
    artifact: Artifact | None
    error: ToolError | None


async def call_tool(desk: Desk, job: StepJob, effect: CallTool) -> FinishedCall:
    error = None
    try:
        text = await _run_tool(desk, job, effect)
    except ToolError as tool_error:
        text, error = str(tool_error), tool_error
    result, artifact = await asyncio.to_thread(_build_tool_result, desk, job, effect, error is None, text)
    if isinstance(error, PermanentToolError):
        result["retryable"] = False
    return FinishedCall(result, artifact, error)


async def _run_tool(desk: Desk, job: StepJob, effect: CallTool) -> str:
    arguments = effect.call["arguments"]
    if effect.refusal or isinstance(arguments, str):
        raise ToolError(str(effect.refusal))
    if job.step.status == "started":
        raise OutcomeUnknownError(OUTCOME_UNKNOWN, interrupted=True)
    tool = await catalog.find(desk.settings, effect.call["name"])
    if tool.kind != "command":
        return await _start_tool(desk, job, tool, job.context, arguments)
    # Read before queueing, during which the stored deadline is provisional.
    context = replace(job.context, policy_timeout=await asyncio.to_thread(_get_policy_timeout, desk, job.run))
    # The step stays "pending" while it is queued, so a restart runs it.
    async with get_sandbox_queue(desk.settings).hold_slot(job.run.user_id, partial(exclude_queue_time, desk, job.run)):
        return await _start_tool(desk, job, tool, context, arguments)


def _get_policy_timeout(desk: Desk, run: Run) -> float | None:
    """The seconds that a command may take under `policy.timeout`, or None if the run has no deadline."""
    if not steps.in_occurrence(run):
        return None
    with desk.db.read() as session:
        deadline = occurrences.of_run(session, run)[1].deadline
    if deadline is None:
        return None
    remaining_seconds = max((deadline - utc_now()).total_seconds(), 0)
    # At the deadline the controller cancels the step, which discards its output. So the command is killed first.
    return remaining_seconds - min(REPORTING_SECONDS, remaining_seconds / 20)


async def _start_tool(desk: Desk, job: StepJob, tool: Tool, context: ToolContext, arguments: Json) -> str:
    has_side_effects = tool.kind != "read"
    if has_side_effects and not await asyncio.to_thread(_claim_step, desk, job.step):
        raise OutcomeUnknownError(OUTCOME_UNKNOWN, interrupted=True)
    try:
        # A command enforces its own timeout, and reports it with the output.
        async with asyncio.timeout(None if tool.kind == "command" else desk.settings.step_timeout + REPORTING_SECONDS):
            return await tool.run(context, arguments)
    except ToolError, RunError:
        raise
    except TimeoutError:
        message = f"The tool was stopped after {desk.settings.step_timeout:g} seconds (NIGHTDESK_STEP_TIMEOUT)."
    except Exception as error:
        log.exception("Tool %s failed unexpectedly", tool.name)
        message = f"The tool failed ({type(error).__name__}). The server's log has the cause."
    raise OutcomeUnknownError(message) if has_side_effects else ToolError(message)


def _claim_step(desk: Desk, seen: Step) -> bool:
    """Record that a tool with side effects is about to start. False if it has been started before."""
    with desk.db.write() as session:
        step = session.get(Step, (seen.run_id, seen.number))
        if step is None or step.status != "pending":
            return False
        step.status = "started"
        return True


def _build_tool_result(
    desk: Desk, job: StepJob, effect: CallTool, success: bool, text: str
) -> tuple[ToolResult, Artifact | None]:
    artifact = None
    if effect.limit is not None and len(text) > effect.limit:
        name = f"{effect.call['name']}-{job.step.number}.txt"
        try:
            artifact = write_artifact(desk, job.run, name, "text/plain", text.encode(), utc_now())
            whole = f"is the artifact {name}"
        except OSError as error:  # the tool has had its effect, so the run goes on
            whole = f"could not be saved: {error.strerror}"
        half = effect.limit // 2
        gap = f"\n[{len(text) - 2 * half:,} characters left out. The whole result {whole}.]\n"
        text = text[:half] + gap + text[-half:]
    result: ToolResult = {
        "call_id": effect.call["call_id"],
        "name": effect.call["name"],
        "success": success,
        "output": text if success else None,
        "error": None if success else text,
    }
    return result, artifact


def record_tool_result(session: Session, run: Run, step: Step, now: datetime, *, call: FinishedCall) -> None:
    if call.artifact:
        session.add(Artifact.model_validate(call.artifact))  # a copy, which no failed transaction has modified
    steps.complete_step(session, run, step, call.result, {"results": [call.result]}, now)
    if steps.in_occurrence(run):
        tool_outcomes.record_tool_outcome(session, run, call.result["name"], call.error)
    if call.result["name"] == NOTIFY.name and call.error is None:
        agent_alerts.record_agent_alert(session, run, step, now)
