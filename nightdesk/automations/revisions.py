"""Creating an automation, and revising its definition."""

from datetime import datetime
from uuid import UUID, uuid5

from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.accounts.users import TENANT
from nightdesk.automations import attachments, handovers, quota, ticks, views
from nightdesk.automations.defaults import with_defaults
from nightdesk.automations.definition import (
    clean_context,
    clean_notify,
    clean_policy,
    clean_title,
    clean_trigger,
    merge_policy,
)
from nightdesk.automations.state import current_revision, record
from nightdesk.automations.tables import Attachment, Automation, Revision
from nightdesk.automations.targets import accept_target, resolve_target
from nightdesk.automations.titles import update_derived_title
from nightdesk.desk import Desk
from nightdesk.errors import Refusal
from nightdesk.mail.account import registered_address
from nightdesk.mail.needs import check_mailbox
from nightdesk.runs import store
from nightdesk.runs.tables import Run
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.webhook import Webhook
from nightdesk.values import Json, digest, folded

ID_NAMESPACE = UUID("4a0d5a4e-6f1c-5b8e-9a53-2f7c1e0b9d61")
REVISABLE = ("title", "target", "trigger", "context", "policy", "notify")


def id_for(user: User, request_id: str) -> str:
    return str(uuid5(ID_NAMESPACE, f"{TENANT}:{user.id}:{request_id}"))


def create_automation(desk: Desk, user: User, request: Json, now: datetime) -> views.Summary:
    """The same request again gives the same automation, as it is now."""
    if not 1 <= len(request["request_id"].strip()) <= 200:
        raise Refusal("invalid_definition", "request_id must hold 1 to 200 characters.", "request_id")
    automation_id = id_for(user, request["request_id"])
    with desk.db.write() as session:
        automation = session.get(Automation, automation_id)
        if automation is None:
            automation = create_in(desk, session, user, automation_id, request, now)
        elif automation.request_digest != digest(request):
            raise Refusal("identity_conflict", "This request_id was used for a different request.", "request_id")
        return views.summary_of(desk, session, automation)


def create_in(
    desk: Desk,
    session: Session,
    user: User,
    automation_id: str,
    request: Json,
    now: datetime,
    *,
    proposed: bool = False,
) -> Automation:
    entrypoint, target = resolve_target(session, desk.settings, user, request["target"], "target")
    _check_runner(target, proposed, "target")
    filled, target = with_defaults(desk.settings, request, entrypoint, target, now)
    definition: Json = {
        "request_id": request.get("request_id", ""),
        "title": clean_title(filled["title"]),
        "target": target,
        "trigger": _bound(automation_id, 1, clean_trigger(filled["trigger"], now)),
        "context": clean_context(filled.get("context") or {}),
        "policy": clean_policy(request.get("policy") or {}),
        "notify": clean_notify(request.get("notify") or {}),
        "registered_address": registered_address(desk.settings, user),
    }
    check_mailbox(session, user.id, definition)
    accept_target(session, desk.settings, entrypoint, target, "target")
    quota.check_room(desk, session, user.id)
    automation = Automation(
        id=automation_id, user_id=user.id, request_digest=digest(request), created_at=now, updated_at=now
    )
    _store(session, automation, entrypoint.bundle.key, definition)
    ticks.start_schedule(automation, now)
    automation.wake_at = automation.tick_at and max(automation.tick_at, now)
    controller = Run(
        id=automation_id,
        user_id=user.id,
        workflow_id=views.CONTROLLER_WORKFLOW_ID,
        session_id=automation.session_id,
        session_kind="automation",
        role="controller",
        automation_id=automation_id,
        folder=automation.folder,
        status="waiting",
        created_at=now,
        updated_at=now,
    )
    session.add_all([automation, controller])
    record(session, automation, "created", 1, now, definition=views.definition_view(desk, automation, definition))
    return automation


def clean_changes(desk: Desk, session: Session, user: User, automation: Automation, sent: Json, now: datetime) -> Json:
    """The changes as they wait in the inbox: checked, with the target pinned and the policy still a patch."""
    for key in sent:
        if key not in REVISABLE:
            message = f"{key} cannot be revised. These can: {', '.join(REVISABLE)}."
            raise Refusal("invalid_definition", message, f"changes.{key}")
    changes = dict(sent)
    if "title" in sent:
        changes["title"] = clean_title(sent["title"])
    if "target" in sent:
        entrypoint, changes["target"] = resolve_target(session, desk.settings, user, sent["target"], "changes.target")
        stored_target = current_revision(session, automation).definition["target"]
        accept_target(session, desk.settings, entrypoint, changes["target"], "changes.target", stored_target)
        attachment = session.get(Attachment, automation.id)
        _check_runner(changes["target"], attachment is not None and attachment.proposed, "changes.target")
        changes["bundle_key"] = entrypoint.bundle.key
        changes["registered_address"] = registered_address(desk.settings, user)
    if "trigger" in sent:
        changes["trigger"] = clean_revised_trigger(automation, sent["trigger"], now)
        is_new_trigger(automation, changes["trigger"], now)
    if "context" in sent:
        changes["context"] = clean_context(sent["context"])
    if "policy" in sent:
        merge_policy(current_revision(session, automation).definition["policy"], sent["policy"])
    if "notify" in sent:
        changes["notify"] = clean_notify(sent["notify"])
    check_mailbox(session, user.id, changes)
    return changes


def revise(session: Session, automation: Automation, changes: Json, now: datetime, *, consenting: bool = False) -> Json:
    """Store the next revision and return its definition. A refusal is raised before anything has changed.

    A caller that is `consenting` attaches the passkeys to the new revision itself.
    """
    previous = current_revision(session, automation)
    definition = previous.definition | {
        key: changes[key] for key in (*REVISABLE, "registered_address") if key in changes
    }
    definition["policy"] = merge_policy(previous.definition["policy"], changes.get("policy", {}))
    if "target" in changes and "title" not in changes:
        old_input, new_input = previous.definition["target"]["input_data"], changes["target"]["input_data"]
        definition["title"] = update_derived_title(definition["title"], old_input, new_input)
    rebound = "trigger" in changes and is_new_trigger(automation, changes["trigger"], now)
    definition["trigger"] = (
        _bound(automation.id, automation.revision + 1, changes["trigger"]) if rebound else automation.trigger
    )
    _store(session, automation, changes.get("bundle_key", previous.bundle_key), definition)
    if rebound:
        ticks.restart_schedule(automation, now)
    if not consenting:
        attachments.after_revision(session, automation, now)
    if "policy" in changes:
        store.release_held(session, automation.user_id, now)
    return definition


def _check_runner(target: Json, proposed: bool, field: str) -> None:
    if handovers.is_outside(target) and not proposed:
        message = "No outside agent would see this automation. One has to propose it, with POST /v1/automations."
        raise Refusal("invalid_definition", message, field)


def clean_revised_trigger(automation: Automation, trigger: object, now: datetime) -> Json:
    """Validate `trigger`, unless it is the stored one, which may have been accepted under earlier rules."""
    stored_trigger = {key: value for key, value in automation.trigger.items() if key != "binding_id"}
    return stored_trigger if trigger in (stored_trigger, automation.trigger) else clean_trigger(trigger, now)


def is_new_trigger(automation: Automation, trigger: Json, now: datetime) -> bool:
    """Return whether `trigger` differs from the stored one. Raise Refusal if it cannot replace it."""
    if automation.trigger | trigger == automation.trigger:
        return False
    if automation.queued and trigger["source_id"] != automation.trigger["source_id"]:
        alternative = ", or discard them first" if automation.trigger["source_id"] == Webhook.id else ""
        message = f"{automation.queued} events still wait for this trigger. Change it once they have run{alternative}."
        raise Refusal("automation_busy", message, "trigger")
    source = source_of(trigger)
    if source.kind == "time" and source.next_tick(trigger["config"], now, 0) is None:
        message = "This schedule has no tick in the future, and a revision never fires a past one."
        raise Refusal("invalid_definition", message, "trigger.config")
    return True


def _bound(automation_id: str, revision: int, trigger: Json) -> Json:
    return {"binding_id": str(uuid5(UUID(automation_id), f"binding:{revision}")), **trigger}


def _store(session: Session, automation: Automation, bundle_key: str, definition: Json) -> None:
    automation.revision += 1
    # Folding can turn one letter into 18, and an index entry of PostgreSQL's holds about 2,700 bytes.
    automation.title, automation.title_key = definition["title"], folded(definition["title"])[:500]
    automation.trigger = definition["trigger"]
    automation.context = definition["context"]
    session.add(
        Revision(automation_id=automation.id, number=automation.revision, bundle_key=bundle_key, definition=definition)
    )
