"""An outside agent's side of an occurrence: it claims it, works, and says how it ended."""

from datetime import datetime
from typing import Literal
from uuid import uuid4

from pydantic import Field
from sqlmodel import Session

from nightdesk.automations import admission, handovers, inbox, occurrences, proposals
from nightdesk.automations.state import current_revision, last_occurrence, wake_controller
from nightdesk.automations.tables import Automation, Handover, Occurrence, Revision
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Declined
from nightdesk.passkeys import audit, connectors, grants
from nightdesk.passkeys.tables import Grant
from nightdesk.passkeys.wire import Arguments, Id, Sentence, stamp
from nightdesk.runs import steps
from nightdesk.runs.tables import Run, RunInput
from nightdesk.values import Json


class Claim(Arguments):
    automation_id: Id
    run_id: Id | None = Field(None, description="The run that a run.due event named.")
    trigger: Literal["schedule", "webhook", "manual"] = "manual"


class RunLookup(Arguments):
    run_id: Id


class Ending(RunLookup):
    status: Literal["succeeded", "failed", "needs_human"]
    summary: Sentence | None = Field(None, description="A sentence or two for the owner. No page content.")


def _open_occurrence(session: Session, automation: Automation, now: datetime) -> Occurrence | None:
    """One whose time has run out is closed here, whether or not the controller's timer has fired."""
    occurrence = last_occurrence(session, automation) if automation.busy else None
    if occurrence and occurrence.handed_over and occurrence.deadline and occurrence.deadline <= now:
        occurrences.time_out(session, automation, occurrence, now)
        wake_controller(session, automation, now)
        return None
    return occurrence


def begin(desk: Desk, caller: grants.Caller, sent: Claim, now: datetime) -> Json:
    with audit.deciding(desk) as session:
        grant = grants.still(session, caller, now)
        found = proposals.find(session, grant, sent.automation_id)
        automation = found.automation
        occurrence = _open_occurrence(session, automation, now)
        # The owner's own "run now" may be claimed while the automation is paused.
        by_hand = occurrence is not None and occurrence.source_id == "manual"
        status = inbox.expected_state(session, automation).status
        if automation.unconfirmed or not (status == "active" or (status == "paused" and by_hand)):
            raise Declined("policy_denied", "This automation is not active.", status=proposals.status_of(automation))
        target = current_revision(session, automation).definition["target"]
        if not (occurrence.handed_over if occurrence else handovers.is_outside(target)):
            raise Declined("policy_denied", "Nightdesk's own agent runs this automation.")
        if sent.run_id and not (occurrence and occurrence.run_id == sent.run_id):
            if (earlier := session.get(Handover, sent.run_id)) and earlier.automation_id == automation.id:
                raise Declined("policy_denied", "This run is over.", status=earlier.status)
            raise Declined("not_found", "This automation has no run with this runId.")
        passkeys = [grants.find_covered(session, grant, one) for one in found.attachment.credential_ids]
        if occurrence is None:
            admission.admit_manual(desk, session, automation, f"v1:{uuid4()}", now, claimed=True)
            occurrence = last_occurrence(session, automation)
            handovers.open_for(session, occurrence, session.get_one(Run, occurrence.run_id), now).trigger = sent.trigger
        handover = session.get_one(Handover, occurrence.run_id)
        if not (resumed := handover.status == "running"):
            handover.status, handover.grant_id, handover.started_at = "running", grant.id, now
            occurrence.status, occurrence.deadline = "running", now + handovers.PATIENCE
            reason = audit.Reason("began a run of {name}", automation.title, automation.id)
            audit.record(session, grant, "run", reason, now, request_id=handover.run_id)
            announce(session, automation.user_id, "automation", automation.id)
            wake_controller(session, automation, now)
        definition = session.get_one(Revision, (automation.id, occurrence.revision)).definition
        event = session.get_one(RunInput, handover.run_id).data.get("trigger")
        return _view(handover) | {
            "name": automation.title,
            "resumed": resumed,
            "yours": handover.grant_id == grant.id,
            "instructions": proposals.instructions_of(definition),
            "connectors": connectors.views(session, grant, passkeys, now, found.attachment.grant_id),
            "event": event,
        }


def _view(handover: Handover) -> Json:
    return {
        "runId": handover.run_id,
        "automationId": handover.automation_id,
        "status": handover.status,
        "trigger": handover.trigger,
        "dueAt": stamp(handover.due_at),
        "startedAt": stamp(handover.started_at),
        "finishedAt": stamp(handover.finished_at),
        "summary": handover.summary,
        "requestId": handover.run_id,
    }


def _find(session: Session, grant: Grant, run_id: str) -> Handover:
    """The agent that claimed a run keeps it, so that it can say that a passkey was revoked under it."""
    handover, run = session.get(Handover, run_id), session.get(Run, run_id)
    if handover is None and run and run.role == "occurrence":
        handover = handovers.stand_in(session.get_one(Occurrence, (run.automation_id, run.occurrence_index)), run_id)
    try:
        if handover and (handover.grant_id == grant.id or proposals.find(session, grant, handover.automation_id)):
            return handover
    except Declined:
        pass
    raise Declined("not_found", "This connection has no run with this runId.")


def read(desk: Desk, grant: Grant, run_id: str) -> Json:
    with desk.db.read() as session:
        return _view(_find(session, grant, run_id))


def end(desk: Desk, caller: grants.Caller, sent: Ending, now: datetime) -> Json:
    with audit.deciding(desk) as session:
        grant = grants.still(session, caller, now)
        handover = _find(session, grant, sent.run_id)
        automation = session.get_one(Automation, handover.automation_id)
        _open_occurrence(session, automation, now)
        if handover.grant_id != grant.id:
            raise Declined("policy_denied", "This connection has not claimed this run.", status=handover.status)
        if handover.status not in ("running", sent.status):
            raise Declined("policy_denied", "This run has ended already.", status=handover.status)
        if handover.status == "running":
            handover.status, handover.summary = sent.status, sent.summary
            steps.finish(session, session.get_one(Run, handover.run_id), _output(automation, sent), "end", now)
            audit.record(session, grant, "run", f"ended its run: {sent.status}", now, request_id=handover.run_id)
            wake_controller(session, automation, now)
        return _view(handover)


def _output(automation: Automation, sent: Ending) -> Json:
    if sent.status == "failed":
        return {"success": False, "error": sent.summary or "Its agent reported a failure."}
    needed = {"title": f"{automation.title} needs you", "body": sent.summary} if sent.status == "needs_human" else None
    return {"response": sent.summary or "", "notify": needed}
