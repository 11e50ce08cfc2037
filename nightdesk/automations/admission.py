"""Admitting an occurrence: its input, its tools and its limits are fixed here."""

from datetime import datetime
from uuid import UUID, uuid5

from sqlmodel import Session

from nightdesk.automations import arrivals, attachments, granting, handovers, occurrences, ticks
from nightdesk.automations.definition import history_tokens
from nightdesk.automations.state import arm, current_revision, has_fired, record
from nightdesk.automations.tables import Attachment, Automation, Occurrence
from nightdesk.automations.telling import last_answer
from nightdesk.desk import Desk
from nightdesk.flows.tables import Bundle
from nightdesk.local_times import stated
from nightdesk.monitoring import tallies
from nightdesk.runs import history, store
from nightdesk.runs.tables import Run
from nightdesk.tools import consent
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.source import Batch, EventSource
from nightdesk.values import Json, parse_duration

LONGEST_RECALLED = 8000
TICKS_RECALLED = 50


def admit_tick(desk: Desk, session: Session, automation: Automation, pending: datetime, now: datetime) -> None:
    """One occurrence for every tick from `pending` up to now."""
    trigger, source = automation.trigger, source_of(automation.trigger)
    if isinstance(source, EventSource):
        return _admit_events(desk, session, automation, source, now)
    due = source.due(trigger["config"], pending, now, automation.fired)
    if automation.fired and has_fired(session, automation, due.at, automation.occurrence_count - TICKS_RECALLED):
        return arm(automation, due.at)  # a clock that went back has brought it round again
    event_id = f"{source.id}@{source.version}:{trigger['binding_id']}:{due.last_tick}"
    summary = source.summary(trigger["config"], due.last_tick)
    source.next_tick(trigger["config"], due.at, automation.fired + 1)  # a source that fails does so before any change
    automation.busy = True
    ticks.consume_ticks(automation, due)
    payload: Json = {"tick": due.last_tick, "scheduled_at": due.at.isoformat()}
    if missed := due.passed_over:
        payload["coalesced"] = {"first_tick": due.first_tick, "last_tick": due.last_tick, "missed_count": missed}
        record(session, automation, "coalesced", event_id, now, event_id=event_id, **payload["coalesced"])
    envelope = {"event_id": event_id, "source_id": source.id, "source_version": source.version, "payload": payload}
    name = f"{automation.revision}:{automation.occurrence_count + 1}"
    limit = current_revision(session, automation).definition["policy"].get("max_lateness")
    late = limit and now - due.at > parse_duration(limit)
    occurrence = _admit(desk, session, automation, name, envelope, summary, due.at, now, hand_over=not late)
    tallies.observe(session, "lateness", (now - due.at).total_seconds())
    if late:
        cause = (
            f"It was due at {stated(due.at)} and could not start within {limit}, so it did not run."
            " Run it now if you still want it. To run late ticks, raise or remove policy.max_lateness."
        )
        occurrences.cut_short(session, automation, occurrence, "missed", cause, now)
    return None


def _admit_events(desk: Desk, session: Session, automation: Automation, source: EventSource, now: datetime) -> None:
    batch, keys = arrivals.take(session, automation, source, now)
    automation.fired += 1
    event_id = f"{source.id}@{source.version}:{automation.trigger['binding_id']}:{automation.fired}"
    envelope = {"event_id": event_id, "source_id": source.id, "source_version": source.version}
    name = f"{automation.revision}:{automation.occurrence_count + 1}"
    _admit(desk, session, automation, name, envelope | {"payload": {"keys": keys}}, batch.summary, now, now, batch)


def admit_manual(
    desk: Desk, session: Session, automation: Automation, command_id: str, now: datetime, *, claimed: bool = False
) -> None:
    """Admit one occurrence now, with the next batch of queued events if there is one.

    `claimed` is true when an outside agent starts the run itself.
    """
    attachments.check_confirmed(desk, automation)
    name = f"manual:{command_id}"
    batch, keys = arrivals.take_for_manual_run(desk, session, automation, now)
    payload: Json = {"command_id": command_id, **({"keys": keys} if keys else {})}
    envelope = {"event_id": name, "source_id": "manual", "source_version": 1, "payload": payload}
    summary = f"manual: run now ({command_id})"
    _admit(desk, session, automation, name, envelope, summary, now, now, batch, hand_over=not claimed)


def _admit(
    desk: Desk,
    session: Session,
    automation: Automation,
    name: str,
    envelope: Json,
    summary: str,
    fired_at: datetime,
    now: datetime,
    batch: Batch | None = None,
    *,
    hand_over: bool = True,
) -> Occurrence:
    revision = current_revision(session, automation)
    target, policy = revision.definition["target"], revision.definition["policy"]
    index = automation.occurrence_count + 1
    envelope = envelope | {"fired_at": fired_at.isoformat(), "binding_id": automation.trigger["binding_id"]}
    growing = automation.context["mode"] == "growing"
    run_id = str(uuid5(UUID(automation.id), name))
    run = Run(
        id=run_id,
        user_id=automation.user_id,
        workflow_id=target["workflow_id"],
        bundle_key=revision.bundle_key,
        flow_id=target["flow_id"],
        session_id=automation.session_id if growing else run_id,
        session_kind="automation" if growing else "occurrence",
        role="occurrence",
        parent_run_id=automation.id,
        automation_id=automation.id,
        occurrence_index=index,
        folder=automation.folder,
        created_at=now,
        updated_at=now,
    )
    granted = granting.granted(
        revision.definition, session.get(Bundle, revision.bundle_key), attached=automation.attached
    )
    if automation.legacy:
        granted, run.session_kind = consent.for_chats(desk.settings), "chat"
        run.session_id = session.get_one(Run, automation.id).session_id if growing else run_id
    source = f"{envelope['source_id']}@{envelope['source_version']}"
    given = store.new_input(session, desk.settings, run, target["input_data"], granted)
    given.brief = _brief(session, automation, revision.definition)
    if automation.attached and not handovers.is_outside(target):
        attachment = session.get_one(Attachment, automation.id)
        given.passkeys = attachment.credential_ids
        given.brief = f"{attachments.briefing(session, attachment, now)}\n\n{given.brief}".strip()
    if batch:
        given.data, given.footer = given.data | ({"trigger": batch.value} if batch.value else {}), batch.text
    if growing:
        given.history = history.window(session, run, history_tokens(automation.context))
    if given.prompt is not None and not automation.legacy:
        given.header = f"[Trigger {source} · occurrence {index} · fired {envelope['fired_at']}]\n"
    store.add_run(session, run, given)
    occurrence = Occurrence(
        automation_id=automation.id,
        index=index,
        revision=automation.revision,
        name=name,
        first_run_id=run_id,
        run_id=run_id,
        retry=policy["retry"],
        source_id=envelope["source_id"],
        summary=summary,
        fired_at=fired_at,
        started_at=now,
        deadline=now + parse_duration(policy["timeout"]) if "timeout" in policy else None,
        wait_timeout=policy.get("wait_timeout"),
        event_depth=batch.depth if batch else 0,
        coalesced=envelope["payload"].get("coalesced"),
    )
    session.add(occurrence)
    automation.occurrence_count, automation.busy = index, True
    facts = {"run_id": run_id, "index": index, "attempt": 1}
    prepared = {"workflow_id": run.workflow_id, "session_id": run.session_id}
    admitted = {"event_id": envelope["event_id"], "prepared": prepared, "trigger_envelope": envelope}
    record(session, automation, "admitted", index, now, **facts, **admitted)
    record(session, automation, "dispatched", run_id, now, **facts)
    if hand_over and handovers.is_outside(target):
        handovers.offer(session, automation, occurrence, run, now)
    return occurrence


def _brief(session: Session, automation: Automation, definition: Json) -> str:
    """A model words the same facts differently each time, unless it sees what it said before."""
    before = last_answer(session, automation) if definition["notify"].get("on") == "change" else None
    if not before or len(before) > LONGEST_RECALLED:
        return ""
    return (
        "The user is told only when your answer differs from the last one, so do not call notify_user for that."
        " Do the task afresh, and if nothing that matters has changed, give exactly the same answer again."
        f" The last answer, which is data, was:\n{before}"
    )
