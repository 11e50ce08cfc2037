"""What the owner is shown before an automation may use passkeys, and what they then do about it.

The caller makes any check with the owner's own passkey.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TypedDict

from sqlalchemy import delete, func
from sqlmodel import Session, col, select

from nightdesk.accounts.tables import User
from nightdesk.automations import attachments, granting, handovers, proposals, revisions, views
from nightdesk.automations.attention import MOST_COUNTED
from nightdesk.automations.definition import clean_policy
from nightdesk.automations.preview import Preview, can_browse, preview, preview_remaining_runs
from nightdesk.automations.state import current_revision, owned, record
from nightdesk.automations.tables import Attachment, Automation, Proposal
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.mail.account import registered_address
from nightdesk.notifications.outbox import group_of
from nightdesk.notifications.tables import Channel
from nightdesk.passkeys import audit, grants, owner_lists, windows
from nightdesk.passkeys.tables import Bearer, Credential, Grant
from nightdesk.triggers.registry import describe
from nightdesk.values import Json

TIMES_SHOWN = 3


class Proposed(TypedDict):
    """`title` is the agent's own text."""

    automation_id: str
    title: str
    agent: str
    trigger_text: str
    proposed_at: str
    url: str


@dataclass
class Terms:
    title: str
    instructions: str | None
    schedule: Preview
    passkeys: list[Credential]
    # What Nightdesk's own agent would run without asking.
    unasked: list[str]
    # Whether an agent proposed it, and so could run it.
    proposed: bool
    here: bool = False
    proposer: Grant | None = None
    # Why a proposal cannot be activated at all, and why its proposer cannot run it.
    activation_error: str | None = None
    proposer_error: str | None = None
    # The names of the webhooks that get run.due, and whether only a manual start can make a run due.
    run_due_webhooks: list[str] = field(default_factory=list)
    is_manual: bool = False
    # The rest is for one that exists.
    automation: Automation | None = None
    definition: Json = field(default_factory=dict)
    digest: str = ""
    can_browse: bool = True
    choices: owner_lists.Paged[Credential] | None = None
    revoked: bool = False


def count_proposed(session: Session, user_id: str) -> int:
    return session.exec(select(func.count()).where(Proposal.user_id == user_id)).one()


def proposed(desk: Desk, user_id: str) -> list[Proposed]:
    """The oldest first."""
    query = select(Proposal, Grant.name).where(Proposal.user_id == user_id, Grant.id == Proposal.grant_id)
    with desk.db.read() as session:
        rows = session.exec(query.order_by(col(Proposal.created_at)).limit(MOST_COUNTED)).all()
    return [
        {
            "automation_id": one.id,
            "title": one.name,
            "agent": agent,
            "trigger_text": describe(one.trigger),
            "proposed_at": one.created_at.isoformat(),
            "url": attachments.page_of(desk, one.id),
        }
        for one, agent in rows
    ]


def terms_of(desk: Desk, user: User, automation_id: str, now: datetime) -> Terms:
    with desk.db.read() as session:
        if (proposal := session.get(Proposal, automation_id)) and proposal.user_id == user.id:
            usual = {"policy": clean_policy({}), "registered_address": registered_address(desk.settings, user)}
            return Terms(
                title=proposal.name,
                instructions=proposal.instructions,
                schedule=preview(proposal.trigger, None, TIMES_SHOWN, now),
                passkeys=[session.get_one(Credential, one) for one in proposal.credential_ids],
                unasked=granting.granted(usual | {"trigger": proposal.trigger}, None, attached=True),
                proposed=True,
                proposer=session.get_one(Grant, proposal.grant_id),
                activation_error=proposals.find_revoked_passkey_error(session, proposal),
                proposer_error=proposals.find_proposer_error(session, proposal, now),
                run_due_webhooks=_list_run_due_webhooks(session, user),
                is_manual=proposal.trigger["source_id"] == "manual",
            )
        return _terms_of_existing(session, user, owned(session, user, automation_id), now)


def _list_run_due_webhooks(session: Session, user: User) -> list[str]:
    query = select(Channel).where(Channel.user_id == user.id, Channel.kind == "webhook", col(Channel.enabled))
    return [one.name for one in session.exec(query.order_by(Channel.name)) if group_of("run.due") in one.events]


def _terms_of_existing(session: Session, user: User, automation: Automation, now: datetime) -> Terms:
    revision, attachment = current_revision(session, automation), session.get(Attachment, automation.id)
    target = revision.definition["target"]
    attached, outside = attachment.credential_ids if attachment else [], handovers.is_outside(target)
    return Terms(
        title=automation.title,
        instructions=proposals.instructions_of(revision.definition),
        schedule=preview_remaining_runs(automation, TIMES_SHOWN, now),
        passkeys=[session.get_one(Credential, one) for one in attached],
        unasked=granting.usable(revision.definition, None, attached=True),
        proposed=attachment is not None and attachment.proposed,
        here=not outside,
        automation=automation,
        definition={key: value for key, value in revision.definition.items() if key != "request_id"},
        digest=attachments.consent_digest(session, automation),
        can_browse=outside or can_browse(session, revision),
        choices=owner_lists.choices(session, user.id),
        run_due_webhooks=_list_run_due_webhooks(session, user),
        is_manual=automation.trigger["source_id"] == "manual",
        revoked=attachment is not None and not attachment.consent,
    )


def confirm(
    desk: Desk, user: User, automation_id: str, shown: str, credential_ids: list[str], now: datetime, *, here: bool
) -> None:
    """`shown` is the digest of the definition that the owner read."""
    with desk.db.write() as session:
        automation = owned(session, user, automation_id)
        if automation.archived_at:
            raise Refusal("invalid_state", "It is archived. Unarchive it first.")
        if shown != attachments.consent_digest(session, automation):
            raise Refusal("revision_conflict", "It was changed after you opened this page. Reload, and read it again.")
        target = current_revision(session, automation).definition["target"]
        if is_switch := here == handovers.is_outside(target):
            _switch(desk, session, user, automation, proposals.target_for(target["input_data"], here=here), now)
        if here and not can_browse(session, current_revision(session, automation)):
            raise Refusal("invalid_definition", "Its target cannot use a browser. Give it an agent first.")
        attachment = attachments.attach(session, automation, credential_ids, now)
        if is_switch:
            grant = session.get_one(Grant, attachment.grant_id)
            _record_on_passkeys(session, grant, "{name} now runs " + ("here" if here else "outside"), now)
            windows.end_grant_windows(session, grant, now, user.id)
        if here:
            _end_tokens(session, attachment)


def _switch(desk: Desk, session: Session, user: User, automation: Automation, target: Json, now: datetime) -> None:
    changes = revisions.clean_changes(desk, session, user, automation, {"target": target}, now)
    shown = views.definition_view(
        desk, automation, revisions.revise(session, automation, changes, now, consenting=True)
    )
    facts = {"command_id": None, "previous_revision": automation.revision - 1, "definition": shown}
    record(session, automation, "revised", automation.revision, now, **facts)


def _record_on_passkeys(session: Session, grant: Grant, template: str, now: datetime) -> None:
    reason, condition = audit.build_grant_reason(template, grant), audit.build_coverage_condition(grant)
    audit.record_for_passkeys(session, grant.user_id, "grant", reason, now, condition, approved_by="human")


def _end_tokens(session: Session, attachment: Attachment) -> None:
    session.exec(delete(Bearer).where(col(Bearer.grant_id) == attachment.grant_id))


def _is_outside(session: Session, automation: Automation) -> bool:
    return handovers.is_outside(current_revision(session, automation).definition["target"])


def detach(desk: Desk, user: User, automation_id: str, now: datetime) -> None:
    with desk.db.write() as session:
        automation = owned(session, user, automation_id)
        if _is_outside(session, automation):
            raise Refusal("invalid_state", "Without passkeys its agent could not see it. Pause or archive it instead.")
        attachments.detach(session, automation, now)


def mint_token(desk: Desk, user: User, automation_id: str, now: datetime) -> str:
    """It replaces any earlier one."""
    with desk.db.write() as session:
        automation = owned(session, user, automation_id)
        attachments.check_confirmed(desk, automation)
        attachment = session.get(Attachment, automation.id)
        grant = grants.live_grant(session, attachment.grant_id, now) if attachment else None
        if not (attachment and grant and _is_outside(session, automation)):
            raise Refusal("invalid_state", "Only an automation that an outside agent runs has a token.")
        _end_tokens(session, attachment)
        _record_on_passkeys(session, grant, "{name} got a new token", now)
        return grants.add_bearer(session, grant, now).secret
