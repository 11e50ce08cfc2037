"""Automations as /v1 knows them: proposed by an agent, activated by the owner."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal
from uuid import uuid4

from pydantic import Field
from sqlalchemy import func
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import attachments, handovers
from nightdesk.automations.definition import TITLE_LENGTH, clean_trigger
from nightdesk.automations.revisions import create_in
from nightdesk.automations.state import current_revision, last_occurrence
from nightdesk.automations.tables import Attachment, Automation, Handover, Proposal
from nightdesk.db.database import announce
from nightdesk.desk import Desk
from nightdesk.errors import Declined, Refusal
from nightdesk.flows.bundles import AGENT_INTERFACE
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.passkeys import audit, grants
from nightdesk.passkeys.tables import Credential, Grant
from nightdesk.passkeys.wire import Arguments, Id, Name, stamp
from nightdesk.values import Json

MOST_OPEN = 20


class WantedTrigger(Arguments):
    kind: Literal["schedule", "webhook", "manual"]
    cron: str | None = Field(None, max_length=200, description='For a schedule, such as "0 9 * * 1-5".')
    tz: str | None = Field(None, max_length=100, description="Its time zone. UTC when left out.")


class NewProposal(Arguments):
    name: Name = Field(max_length=TITLE_LENGTH)
    instructions: Annotated[str, Field(max_length=20_000, pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
    credential_ids: list[Id] = Field(min_length=1, max_length=attachments.MOST_PASSKEYS)
    trigger: WantedTrigger


@dataclass(frozen=True)
class Visible:
    automation: Automation
    attachment: Attachment


def _trigger_for(wanted: WantedTrigger, now: datetime) -> Json:
    config = wanted.model_dump(exclude={"kind"}, exclude_none=True)
    source = "cron" if wanted.kind == "schedule" else wanted.kind
    try:
        return clean_trigger({"source_id": source, "source_version": 1, "config": config}, now)
    except Refusal as refusal:
        message, field = (text.replace("trigger.config", "trigger") for text in (refusal.message, refusal.field or ""))
        raise Refusal("invalid_request", message, field) from None


def propose(desk: Desk, caller: grants.Caller, sent: NewProposal, now: datetime) -> Json:
    trigger = _trigger_for(sent.trigger, now)
    with desk.db.write() as session:
        grant = grants.still(session, caller, now)
        ids = list(dict.fromkeys(grants.find_covered(session, grant, one).id for one in sent.credential_ids))
        own = Proposal.user_id == grant.user_id, Proposal.grant_id == grant.id
        if session.exec(select(func.count()).where(*own)).one() >= MOST_OPEN:
            raise Declined("policy_denied", f"{MOST_OPEN} of this connection's proposals already wait for the owner.")
        proposal = Proposal(
            id=str(uuid4()),
            user_id=grant.user_id,
            grant_id=grant.id,
            name=sent.name,
            created_at=now,
            credential_ids=ids,
            trigger=trigger,
            instructions=sent.instructions,
        )
        session.add(proposal)
        _record_proposal_event(session, grant, proposal, "proposed {name}", now)
        notice = Notice(
            id=f"proposal-{proposal.id}",
            type="automation.proposed",
            title=f"{grant.name} proposes an automation",
            body=proposal.name,
            path=f"/automations/{proposal.id}/passkeys",
            data={"automationId": proposal.id},
        )
        notify(session, grant.user_id, notice, now)
    step = {"kind": "ask_human", "why": "Nothing runs until the owner activates it. Send them activateUrl."}
    return {"next": step} | _proposal_view(desk, proposal)


def _record_proposal_event(
    session: Session, actor: audit.Actor, proposal: Proposal, template: str, now: datetime
) -> None:
    reason, condition = (
        audit.Reason(template, proposal.name, proposal.id),
        col(Credential.id).in_(proposal.credential_ids),
    )
    audit.record_for_passkeys(session, actor, "propose", reason, now, condition, request_id=proposal.id)


def find_revoked_passkey_error(session: Session, proposal: Proposal) -> str | None:
    for credential_id in proposal.credential_ids:
        if (credential := session.get_one(Credential, credential_id)).status != "active":
            return f"Its passkey for {credential.rp_id} has been revoked, so it cannot be activated. Dismiss it."
    return None


def find_proposer_error(session: Session, proposal: Proposal, now: datetime) -> str | None:
    """Why the proposing agent can no longer run the automation, if it cannot."""
    grant = session.get_one(Grant, proposal.grant_id)
    if grant.revoked_at:
        cause = "its access has been revoked"
    elif grant.ends_at <= now or not grants.has_key(session, grant, now):
        cause = "its access has expired"
    elif not _covers_all(session, grant, proposal.credential_ids):
        cause = "it may no longer use all of these passkeys"
    else:
        return None
    return f"{grant.name} cannot run it, because {cause}. Run it here, or dismiss it."


def owned(session: Session, user: User, proposal_id: str) -> Proposal:
    proposal = session.get(Proposal, proposal_id)
    if proposal is None or proposal.user_id != user.id:
        raise Refusal("not_found", "This proposal has been dealt with, or is not yours.")
    return proposal


def target_for(input_data: Json, *, here: bool) -> Json:
    agent = {"flow_id": "@default", "interface": AGENT_INTERFACE}
    return {**(agent if here else dict.fromkeys(("bundle_ref", "flow_id"), handovers.BUNDLE)), "input_data": input_data}


def activate(
    desk: Desk, session: Session, user: User, proposal_id: str, now: datetime, *, here: bool, settings: Json
) -> Automation:
    """With `here`, Nightdesk's own agent does the work. `settings` may hold context, policy and notify.

    The caller has checked the owner's own passkey.
    """
    proposal = owned(session, user, proposal_id)
    if error := find_revoked_passkey_error(session, proposal):
        raise Refusal("invalid_state", error)
    if not here and (error := find_proposer_error(session, proposal, now)):
        raise Refusal("invalid_state", error, "runner")
    target = target_for({"prompt": proposal.instructions}, here=here)
    request = settings | {"title": proposal.name, "target": target, "trigger": proposal.trigger}
    automation = create_in(desk, session, user, proposal.id, request, now, proposed=True)
    attachments.attach(session, automation, proposal.credential_ids, now, proposed=True)
    session.delete(proposal)
    return automation


def dismiss(session: Session, user: User, proposal_id: str, now: datetime) -> None:
    proposal = owned(session, user, proposal_id)
    _record_proposal_event(session, user.id, proposal, "the proposal {name} was dismissed", now)
    session.delete(proposal)
    announce(session, user.id, "automation", proposal_id)


def _covers_all(session: Session, grant: Grant, credential_ids: list[str]) -> bool:
    return len(attachments.usable(session, grant.id, credential_ids)) == len(credential_ids)


def _may_see(session: Session, grant: Grant, attachment: Attachment) -> bool:
    own = grant.kind != "automation" or grant.id == attachment.grant_id
    return own and attachment.proposed and _covers_all(session, grant, attachment.credential_ids)


def find(session: Session, grant: Grant, automation_id: str) -> Visible:
    attachment = session.get(Attachment, automation_id)
    if attachment and attachment.user_id == grant.user_id and _may_see(session, grant, attachment):
        return Visible(session.get_one(Automation, automation_id), attachment)
    proposal = session.get(Proposal, automation_id)
    if proposal and grant.kind != "automation" and _covers_all(session, grant, proposal.credential_ids):
        raise Declined("policy_denied", "The owner has not activated this automation.", status="proposed")
    raise Declined("not_found", "This connection has no automation with this id.")


def status_of(automation: Automation) -> str:
    return "proposed" if automation.unconfirmed else "active" if automation.status == "active" else "paused"


def instructions_of(definition: Json) -> str | None:
    prompt = definition["target"]["input_data"].get("prompt")
    return prompt if isinstance(prompt, str) else None


def list_automations(desk: Desk, grant: Grant) -> Json:
    proposed = select(Proposal).where(Proposal.user_id == grant.user_id).order_by(col(Proposal.created_at).desc())
    activated = (
        select(Automation, Attachment)
        .where(Attachment.user_id == grant.user_id, col(Attachment.proposed), Automation.id == Attachment.automation_id)
        .where(Automation.status != "archived")
        .order_by(col(Automation.created_at).desc())
    )
    with desk.db.read() as session:
        waiting = session.exec(proposed).all() if grant.kind != "automation" else []
        shown = [_proposal_view(desk, one) for one in waiting if _covers_all(session, grant, one.credential_ids)]
        shown += [
            _view(desk, session, *row) for row in session.exec(activated).all() if _may_see(session, grant, row[1])
        ]
    return {"automations": shown, "count": len(shown)}


def _trigger_view(trigger: Json) -> Json:
    kind = {"kind": handovers.trigger_kind(trigger["source_id"])}
    return {**kind, **trigger["config"]} if trigger["source_id"] == "cron" else kind


def _proposal_view(desk: Desk, proposal: Proposal) -> Json:
    return {
        "automationId": proposal.id,
        "name": proposal.name,
        "status": "proposed",
        "instructions": proposal.instructions,
        "credentialIds": proposal.credential_ids,
        "trigger": _trigger_view(proposal.trigger),
        "nextDueAt": None,
        "lastRun": None,
        "activateUrl": attachments.page_of(desk, proposal.id),
    }


def _view(desk: Desk, session: Session, automation: Automation, attachment: Attachment) -> Json:
    """What Nightdesk's own agent read or answered is not shown."""
    status, definition, last_run = status_of(automation), current_revision(session, automation).definition, None
    if automation.occurrence_count:
        last = last_occurrence(session, automation)
        handover = session.get(Handover, last.run_id) or handovers.stand_in(last, last.run_id)
        last_run = {
            "runId": last.run_id,
            "status": handover.status,
            "dueAt": stamp(last.fired_at),
            "finishedAt": stamp(last.finished_at),
        }
    return {
        "automationId": automation.id,
        "name": automation.title,
        "status": status,
        "instructions": instructions_of(definition),
        "credentialIds": attachment.credential_ids,
        "trigger": _trigger_view(automation.trigger),
        "runsHere": not handovers.is_outside(definition["target"]),
        "nextDueAt": stamp(automation.tick_at) if status == "active" else None,
        "lastRun": last_run,
        "activateUrl": attachments.page_of(desk, automation.id),
    }
