"""An occurrence's life once it is admitted: attempted, perhaps retried, and settled."""

import logging
from datetime import datetime
from functools import partial
from uuid import UUID, uuid5

from sqlmodel import Session

from nightdesk.automations import alerts, results, rules, telling
from nightdesk.automations.state import record, wake_controller
from nightdesk.automations.tables import Automation, Handover, Occurrence
from nightdesk.db.database import announce
from nightdesk.monitoring import tallies
from nightdesk.passkeys import approvals
from nightdesk.passkeys.tables import Approval
from nightdesk.runs import store
from nightdesk.runs.outcome import Outcome, outcome_of
from nightdesk.runs.tables import Run, RunInput
from nightdesk.values import Json, parse_duration

CANCELLATIONS_KEPT = 8
OUTCOMES_KEPT = 12
# The kinds of wait that `policy.wait_timeout` limits. A timer and a budget hold end by themselves.
TIMED_WAITS = {"answer": "your answer", "sign_in": "your approval of a sign-in", "event": "an event"}
log = logging.getLogger(__name__)


def of_run(session: Session, run: Run) -> tuple[Automation, Occurrence]:
    """The automation and occurrence that a run, or a run above it, is an attempt of."""
    occurrence = session.get_one(Occurrence, (run.automation_id, run.occurrence_index))
    return session.get_one(Automation, run.automation_id), occurrence


def show_progress(session: Session, run: Run, wait: Json | None, now: datetime, *, held: bool = False) -> None:
    """The occurrence is running, or waiting: for a person to answer `wait`, or `held` by a budget or a sign-in."""
    automation, occurrence = of_run(session, run)
    status, wait_kind = "waiting" if wait or held else "running", _get_wait_kind(run, wait, held)
    if status == "waiting" and automation.archived_at is not None:
        cancel(session, automation, occurrence, now)
    # Each wait for an event starts `wait_timeout` again.
    elif (occurrence.status, occurrence.wait, occurrence.wait_kind) != (
        status,
        wait,
        wait_kind,
    ) or wait_kind == "event":
        if (wait_kind or occurrence.wait_kind) and (occurrence.deadline or occurrence.wait_timeout):
            wake_controller(session, automation, now)
        _end_wait(session, automation, occurrence, "The run continued.", now)
        occurrence.waiting_since, occurrence.wait_kind = now if wait_kind else None, wait_kind
        occurrence.status, occurrence.wait, automation.updated_at = status, wait, now
        announce(session, automation.user_id, "automation", automation.id)
        if wait:
            telling.tell_of_wait(session, automation, wait, now)


def _get_wait_kind(run: Run, wait: Json | None, held: bool) -> str | None:
    waiting = run.waiting or {}
    if wait:
        return "answer"
    if held:
        return "budget" if waiting.get("wait_key") == store.BUDGET else "sign_in"
    if run.asked_at:  # the answer is being recorded
        return None
    return {"until": "timer", "event": "event"}.get(waiting.get("reason", ""))


def _end_wait(session: Session, automation: Automation, occurrence: Occurrence, resolution: str, now: datetime) -> None:
    """No wait counts towards `policy.timeout`. `resolution` is for the alert of a budget hold."""
    if occurrence.waiting_since and occurrence.deadline:
        occurrence.deadline += now - occurrence.waiting_since
    if occurrence.wait_kind == "budget":
        alerts.resolve_alerts(session, automation, ["held"], resolution, now)
    occurrence.wait = occurrence.waiting_since = occurrence.wait_kind = None


def limit_of(occurrence: Occurrence) -> datetime | None:
    """When the open occurrence runs out of time."""
    if occurrence.waiting_since is None:
        return occurrence.deadline
    if occurrence.wait_timeout and occurrence.wait_kind in TIMED_WAITS:
        return occurrence.waiting_since + parse_duration(occurrence.wait_timeout)
    return None


def time_out(session: Session, automation: Automation, occurrence: Occurrence, now: datetime) -> None:
    if occurrence.handed_over:
        claimed = session.get_one(Handover, occurrence.run_id).status == "running"
        cause = "Its agent began it and never said how it ended." if claimed else "No agent picked it up in time."
        return cut_short(session, automation, occurrence, "failed" if claimed else "missed", cause, now)
    cause = "It was stopped at its time limit. To give it longer, raise or remove policy.timeout."
    if occurrence.wait_kind:
        cause = (
            f"It waited {occurrence.wait_timeout} for {TIMED_WAITS[occurrence.wait_kind]} and was stopped, so that"
            " later runs can go on. To have it wait longer, raise or remove policy.wait_timeout."
        )
    elif occurrence.status == "backoff":
        run = session.get_one(Run, occurrence.run_id)
        error = run.error or outcome_of(run.output or {}).error
        cause = f"{error}\nNo retry follows, because policy.timeout expired during the backoff."
    return cut_short(session, automation, occurrence, "failed", cause, now)


def cut_short(
    session: Session, automation: Automation, occurrence: Occurrence, status: str, cause: str, now: datetime
) -> None:
    """End the occurrence as "failed" or "missed", with no retry."""
    for run in store.open_tree(session, session.get_one(Run, occurrence.run_id))[::-1]:
        if run.depth:
            store.cancel_tree(session, run, now)
        else:
            run.error = cause
            store.close(session, run, "failed", now)
    occurrence.failure = cause
    automation.cancelled = [*automation.cancelled, occurrence.index][-CANCELLATIONS_KEPT:]
    _settle(session, automation, occurrence, status, now)


def may_retry(automation: Automation, occurrence: Occurrence) -> bool:
    held = automation.archived_at is not None or (automation.paused and occurrence.source_id != "manual")
    return not held and occurrence.attempts < occurrence.retry["max_attempts"]


def attempt_ended(session: Session, run: Run, outcome: Outcome, now: datetime) -> None:
    automation, occurrence = of_run(session, run)
    if occurrence.wait_kind and occurrence.deadline:  # the deadline applies again during a backoff
        wake_controller(session, automation, now)
    _end_wait(session, automation, occurrence, "The run ended.", now)
    if outcome.error is None:
        occurrence.excerpt = outcome.answer[: rules.EXCERPT_LENGTH]
        _settle(session, automation, occurrence, "completed", now, outcome)
        return
    _withdraw_approvals(session, automation, occurrence, now)
    if outcome.retryable and may_retry(automation, occurrence):
        retry_at = now + max(rules.backoff_after(occurrence.attempts, occurrence.retry["backoff"]), outcome.retry_after)
        occurrence.status, occurrence.retry_at = "backoff", retry_at
        automation.wake_at = min(automation.wake_at or retry_at, retry_at)
        facts = {"run_id": run.id, "index": occurrence.index, "attempt": occurrence.attempts, "error": outcome.error}
        record(session, automation, "retry_scheduled", run.id, now, **facts, retry_at=retry_at.isoformat())
        return
    occurrence.failure, occurrence.excerpt = outcome.error, outcome.answer[: rules.EXCERPT_LENGTH]
    _settle(session, automation, occurrence, "failed", now)


def begin_retry(session: Session, automation: Automation, occurrence: Occurrence, now: datetime) -> None:
    """The next attempt is a new run with the input that was frozen at admission."""
    failed, given = session.get_one(Run, occurrence.run_id), session.get_one(RunInput, occurrence.run_id)
    occurrence.attempts += 1
    run_id = str(uuid5(UUID(automation.id), f"{occurrence.name}:a{occurrence.attempts}"))
    occurrence.run_id, occurrence.status, occurrence.retry_at = run_id, "running", None
    run = store.run_like(failed, now, id=run_id, attempt=occurrence.attempts)
    failed.is_turn = False
    store.add_run(session, run, RunInput.model_validate(given, update={"run_id": run_id}))
    facts = {"run_id": run_id, "index": occurrence.index, "attempt": occurrence.attempts}
    record(session, automation, "dispatched", run_id, now, **facts)


def cancel(session: Session, automation: Automation, occurrence: Occurrence, now: datetime) -> None:
    store.cancel_tree(session, session.get_one(Run, occurrence.run_id), now)
    if occurrence.status == "backoff":
        occurrence.attempts += 1  # the contract counts the attempt that was called off
    automation.cancelled = [*automation.cancelled, occurrence.index][-CANCELLATIONS_KEPT:]
    _settle(session, automation, occurrence, "cancelled", now)


def _withdraw_approvals(session: Session, automation: Automation, occurrence: Occurrence, now: datetime) -> None:
    if automation.attached:
        approvals.cancel_open(session, automation.user_id, now, Approval.run_id == occurrence.run_id)


def _raise_final_alert(
    session: Session, automation: Automation, occurrence: Occurrence, outcome: Outcome | None, now: datetime
) -> Json | None:
    """`outcome` is None unless the occurrence completed. Returns the ledger item of its last alert."""
    results.raise_deferred_alert(session, automation, occurrence, now)
    if outcome is None:
        occurrence.notify = None
    if automation.legacy:
        results.report_legacy_end(session, automation, occurrence, outcome, now)
    elif outcome is not None:
        return results.report_result(session, automation, occurrence, outcome, now)
    elif occurrence.failure is not None:
        return telling.tell_of_failure(session, automation, occurrence, occurrence.failure, now)
    return None


def _settle(
    session: Session,
    automation: Automation,
    occurrence: Occurrence,
    status: str,
    now: datetime,
    outcome: Outcome | None = None,
) -> None:
    _end_wait(session, automation, occurrence, "The run ended.", now)
    occurrence.status, occurrence.finished_at, occurrence.retry_at = status, now, None
    automation.busy, automation.wake_at = False, now
    automation.recent = [*automation.recent, status][-OUTCOMES_KEPT:]
    _withdraw_approvals(session, automation, occurrence, now)
    if occurrence.handed_over:
        handover = session.get_one(Handover, occurrence.run_id)
        handover.finished_at = now
        handover.status = {"due": "missed", "running": "abandoned"}.get(handover.status, handover.status)
    facts: Json = {"run_id": occurrence.run_id, "index": occurrence.index}
    attention = _raise_final_alert(session, automation, occurrence, outcome, now)
    ending = {"status": status, "attempts": occurrence.attempts, "finished_at": now.isoformat()}
    told = {"notify": occurrence.notify, "attention": attention}
    record(session, automation, "completed", occurrence.index, now, **facts, **ending, **told)
    _report(session, occurrence, now)


def _report(session: Session, occurrence: Occurrence, now: datetime) -> None:
    tallies.count(session, "occurrences", occurrence.status)
    tallies.observe(session, "occurrence_duration", (now - occurrence.started_at).total_seconds())
    about = {"automation_id": occurrence.automation_id, "occurrence": occurrence.index, "run_id": occurrence.run_id}
    tallies.once_committed(
        session, partial(log.info, "An occurrence ended", extra=about | {"outcome": occurrence.status})
    )
