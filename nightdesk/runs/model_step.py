"""Executing a step that calls a model, and recording its result."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from sqlmodel import Session

from nightdesk.automations import occurrences
from nightdesk.desk import Desk
from nightdesk.errors import RunError
from nightdesk.flows.effects import AskModel
from nightdesk.models.calls import ModelCall
from nightdesk.models.messages import Question, Reply, Usage
from nightdesk.models.usage import UsageMeter
from nightdesk.monitoring import tallies
from nightdesk.runs import budget, queueing, steps, store
from nightdesk.runs.budget_allowance import allocate_tokens
from nightdesk.runs.step_job import StepJob
from nightdesk.runs.tables import Run, Step
from nightdesk.tools import catalog, mcp_servers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelResult:
    # None when the call was not made, because other calls used up the budget after this step began.
    outcome: Reply | RunError | None
    meter: UsageMeter


async def call_model(desk: Desk, job: StepJob, effect: AskModel) -> ModelResult:
    try:
        question = await _add_tools(desk, job, effect)
    except RunError as error:
        return ModelResult(error, UsageMeter())
    call = ModelCall(
        desk.settings,
        stream_text=job.live.writing if job.live else nullcontext,
        exclude_queue_time=partial(queueing.exclude_queue_time, desk, job.run),
        exclude_elapsed_queue_time=partial(queueing.exclude_elapsed_queue_time, desk, job.run),
    )
    async with allocate_tokens(desk, job, call.meter) as token_budget:
        if token_budget is not None and token_budget < budget.estimate_min_tokens(effect.question):
            return ModelResult(None, call.meter)
        outcome: Reply | RunError
        try:
            outcome = await call.execute(replace(question, token_budget=token_budget))
        except RunError as error:
            outcome = error
        except Exception as error:
            log.exception("A model call failed unexpectedly")
            outcome = RunError(f"The model call failed ({type(error).__name__}). The server's log has the cause.")
        return ModelResult(outcome, call.meter)


async def _add_tools(desk: Desk, job: StepJob, effect: AskModel) -> Question:
    """A model that silently lacked an MCP server's tools would answer as if it had done the task."""
    await mcp_servers.require_servers(desk.settings, effect.tools or ())
    question = replace(effect.question, tools=await catalog.specs(desk.settings, effect.tools, job.context.calling))
    if effect.tools is None and (names := await mcp_servers.list_unavailable_servers(desk.settings)):
        notice = f"These MCP servers are unavailable: {', '.join(names)}. If the task needs one, call report_failure."
        return replace(question, system=f"{question.system}\n\n{notice}")
    return question


def record_model_result(session: Session, run: Run, step: Step, now: datetime, *, result: ModelResult) -> None:
    _record_usage(session, run, step, result.meter)
    if result.outcome is None:
        # The next advance reaches this call again, and `budget.reserve` then holds or fails the run.
        session.delete(step)
        run.steps -= 1
        store.touch(session, run, now, due_at=now + store.LEASE)
    elif isinstance(result.outcome, RunError):
        steps.finish(session, run, result.outcome, step.node_id, now)
    else:
        reply = result.outcome
        usage = Usage(input_tokens=result.meter.input_tokens, output_tokens=result.meter.output_tokens)
        shown = {"content": reply["text"], "tool_calls": reply["calls"], "usage": usage, "model": reply["model"]}
        steps.complete_step(session, run, step, reply, shown, now)


def _record_usage(session: Session, run: Run, step: Step, meter: UsageMeter) -> None:
    budget.settle(session, run, step, meter.total_tokens)
    run.input_tokens += meter.input_tokens
    run.output_tokens += meter.output_tokens
    tallies.count(session, "tokens", "input", meter.input_tokens)
    tallies.count(session, "tokens", "output", meter.output_tokens)
    if steps.in_occurrence(run):
        occurrences.of_run(session, run)[1].tokens += meter.input_tokens + meter.output_tokens
