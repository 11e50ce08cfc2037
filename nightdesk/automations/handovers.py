"""Offering an occurrence to an outside agent, and what a signature made under a run must satisfy."""

from datetime import datetime, timedelta

from sqlmodel import Session

from nightdesk.automations.tables import Attachment, Automation, Handover, Occurrence
from nightdesk.errors import Declined
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.passkeys.tables import Grant
from nightdesk.passkeys.wire import stamp
from nightdesk.runs.tables import Run
from nightdesk.values import Json

BUNDLE = "outside-agent"
PATIENCE = timedelta(minutes=30)
TRIGGERS = {"manual": "manual", "webhook": "webhook"}
# How an occurrence that Nightdesk's own agent ran reads on /v1.
RUN_STATUS = {"completed": "succeeded", "failed": "failed", "missed": "missed", "cancelled": "abandoned"}


def is_outside(target: Json) -> bool:
    return str(target["bundle_ref"]).startswith(f"{BUNDLE}@")


def trigger_kind(source_id: str) -> str:
    return TRIGGERS.get(source_id, "schedule")


def open_for(session: Session, occurrence: Occurrence, run: Run, now: datetime) -> Handover:
    occurrence.handed_over, occurrence.deadline = True, now + PATIENCE
    occurrence.retry = occurrence.retry | {"max_attempts": 1}
    run.due_at = None
    kind = trigger_kind(occurrence.source_id)
    handover = Handover(run_id=run.id, automation_id=occurrence.automation_id, trigger=kind, due_at=occurrence.fired_at)
    session.add(handover)
    return handover


def stand_in(occurrence: Occurrence, run_id: str) -> Handover:
    """For one that Nightdesk's own agent ran. It is never stored, and tells nothing that the agent read."""
    return Handover(
        run_id=run_id,
        automation_id=occurrence.automation_id,
        status=RUN_STATUS.get(occurrence.status, "running"),
        trigger=trigger_kind(occurrence.source_id),
        due_at=occurrence.fired_at,
        started_at=occurrence.started_at,
        finished_at=occurrence.finished_at,
    )


def offer(session: Session, automation: Automation, occurrence: Occurrence, run: Run, now: datetime) -> None:
    handover = open_for(session, occurrence, run, now)
    notice = Notice(
        id=f"due-{run.id}",
        type="run.due",
        title=f"{automation.title} is due",
        body="It waits for its agent for 30 minutes.",
        path=f"/automations/{automation.id}",
        data={
            "automationId": automation.id,
            "runId": run.id,
            "trigger": handover.trigger,
            "dueAt": stamp(handover.due_at),
        },
        expires_at=occurrence.deadline,
        run_id=run.id,
    )
    notify(session, automation.user_id, notice, now)


def check_token(session: Session, grant: Grant) -> None:
    """Outside a run, an automation's token signs only while the owner still wants the automation."""
    automation = session.get(Automation, grant.holder_id) if grant.kind == "automation" else None
    if automation and automation.archived_at:
        raise Declined("policy_denied", "This token's automation is archived.")
    if automation and automation.unconfirmed:
        raise Declined("policy_denied", "This token's automation waits for its owner to confirm it.")


def get_automation_grant_id(session: Session, run_id: str | None) -> str | None:
    """The grant of the run's automation. A window for that grant also covers the agent that claimed the run."""
    run = session.get(Run, run_id) if run_id else None
    attachment = session.get(Attachment, run.automation_id) if run else None
    return attachment.grant_id if attachment else None


def check_run(session: Session, grant: Grant, run_id: str, credential_id: str, now: datetime) -> None:
    """The run must be the caller's, open, and of an automation that has this passkey."""
    run, handover = session.get(Run, run_id), session.get(Handover, run_id)
    attachment = session.get(Attachment, run.automation_id) if run and run.role == "occurrence" else None
    runner = handover.grant_id if handover else attachment.grant_id if attachment else None
    if run is None or attachment is None or runner != grant.id:
        raise Declined("not_found", "This connection has no run with this runId.")
    deadline = session.get_one(Occurrence, (run.automation_id, run.occurrence_index)).deadline if handover else None
    if run.finished or (deadline and deadline <= now):
        raise Declined("policy_denied", "This run has ended.")
    if credential_id not in attachment.credential_ids:
        raise Declined("policy_denied", "This run's automation does not have this passkey.")
