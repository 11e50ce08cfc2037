"""What must hold after each fault, and at the end. Each promise yields the ways in which it was broken."""

import re
import time
from collections import Counter
from datetime import timedelta

from sqlmodel import col, select

from nightdesk.automations.tables import Attention, Automation, Command, Occurrence
from nightdesk.db.tables import Errand
from nightdesk.notifications.tables import Delivery
from nightdesk.passkeys.tables import AuditRow
from nightdesk.runs.tables import FINISHED, LedgerRecord, Run
from nightdesk.runs.tool_step import OUTCOME_UNKNOWN
from nightdesk.values import utc_now
from tests.faults.work import build_alert_text
from tests.support.client import new_id

HEALING_SECONDS = 30


def _rows(session, table, *conditions):
    return session.exec(select(table).where(*conditions)).all()


def _twice(values):
    return [value for value, count in Counter(values).items() if count > 1]


def time_to_heal(work, db):
    """Until a new command has run, a new tick has fired, and all that was open or due at the start has moved on."""
    began, command_id, since = time.monotonic(), new_id(), utc_now()
    work.insist(lambda: work.probed.try_command("run_now", command_id))
    with db.read() as session:
        counts = {one.id: one.occurrence_count for one in _rows(session, Automation)}
    while True:
        with db.read() as session:
            left = list(_unhealed(work, session, counts, since))
        if not left or time.monotonic() - began > 2 * HEALING_SECONDS:
            return time.monotonic() - began, left
        time.sleep(0.5)


def _unhealed(work, session, counts, since):
    if session.get_one(Automation, work.ticking.id).occurrence_count == counts[work.ticking.id]:
        yield "no new tick"
    for command in _rows(session, Command, Command.status == "pending", Command.created_at < since):
        yield f"{command.type} of {command.target_id} is undecided"
    for one in _rows(session, Automation):
        if one.busy and one.occurrence_count <= counts[one.id]:
            yield f"occurrence {one.occurrence_count} of {one.id} is open"
        elif one.status == "active" and one.tick_at and one.tick_at < since and not one.busy:
            yield f"a tick of {one.id} is overdue"


def commands_were_decided_once(work, session):
    records = _rows(session, LedgerRecord, LedgerRecord.run_id == work.commanded.id)
    events = [one.record["effect"]["payload"] for one in records]
    decided = Counter(one["payload"]["command_id"] for one in events if one["name"] == "automation.command_result")
    yield from (f"{one} was decided {decided[one]} times" for one in {*work.commands, *decided} if decided[one] != 1)


def indexes_have_no_gap(_work, session):
    for automation in _rows(session, Automation):
        indexes = sorted(one.index for one in _rows(session, Occurrence, Occurrence.automation_id == automation.id))
        if indexes != list(range(1, automation.occurrence_count + 1)):
            yield f"{automation.id} has {indexes}"


def no_tick_ran_twice(_work, session):
    ticks = _rows(session, Occurrence, Occurrence.source_id == "schedule")
    yield from _twice((one.automation_id, one.fired_at.isoformat()) for one in ticks)


def no_effect_ran_twice(work, _session):
    marks = (work.marking.folder / "marks").read_text().split()
    yield from _twice(marks) if marks else ["none ran"]


def nothing_is_stuck(_work, session):
    yield from (f"command {one.command_id}" for one in _rows(session, Command, Command.status == "pending"))
    for run in _rows(
        session, Run, col(Run.status).not_in(FINISHED), Run.role != "controller", col(Run.asked_at).is_(None)
    ):
        yield f"run {run.id} is {run.status}"
    yield from (f"{one.queued} events of {one.id}" for one in _rows(session, Automation, Automation.queued > 0))
    far_off = Automation.tick_at > utc_now() + timedelta(minutes=2)
    yield from (f"the next tick of {one.id} is at {one.tick_at}" for one in _rows(session, Automation, far_off))
    errands = {(one.kind, one.subject): one.due_at for one in _rows(session, Errand)}
    yield from (f"errand {key}" for key, due in errands.items() if due < utc_now() - timedelta(seconds=HEALING_SECONDS))
    for delivery in _rows(session, Delivery, Delivery.status == "pending"):
        if errands.get(("delivery", delivery.id), utc_now() + timedelta(days=9)) > utc_now() + timedelta(hours=9):
            yield f"delivery {delivery.id} has no next attempt"


def each_failure_has_one_attention_item(_work, session):
    failed = Counter(
        (one.automation_id, one.index) for one in _rows(session, Occurrence, Occurrence.status == "failed")
    )
    told = Counter((one.automation_id, one.index) for one in _rows(session, Attention, Attention.event == "failed"))
    yield from (failed - told) + (told - failed) if failed else ["none failed"]


def check_unfinished_jobs_have_inbox_items(work, session):
    """The evidence is the log of each command, and the results that each agent's tools returned."""
    reported = {(alert.automation_id, alert.index) for alert in _rows(session, Attention, Attention.kind == "failure")}
    for automation in [work.commanding, *work.burst]:
        occurrences = _rows(session, Occurrence, Occurrence.automation_id == automation.id)
        log_path = automation.folder / "log"
        line_counts = Counter(log_path.read_text().split() if log_path.exists() else [])
        silent_count = sum(
            (automation.id, occurrence.index) not in reported and occurrence.status != "cancelled"
            for occurrence in occurrences
        )
        if line_counts["start"] > len(occurrences):
            yield f"{automation.id} started {line_counts['start']} commands in {len(occurrences)} occurrences"
        if line_counts["end"] < silent_count:
            yield f"{automation.id} finished {line_counts['end']} commands in {silent_count} silent occurrences"
    for run in _rows(session, Run, Run.automation_id == work.marking.id, Run.role == "occurrence"):
        records = _rows(session, LedgerRecord, LedgerRecord.run_id == run.id)
        is_interrupted = any(OUTCOME_UNKNOWN in str(record.record) for record in records)
        if is_interrupted and (run.automation_id, run.occurrence_index) not in reported:
            yield f"run {run.id} was interrupted in silence"


def check_alerts_arrive_whole_or_show_as_undelivered(work, session):
    """The phone gets an alert's text, possibly in parts. The webhook gets its type and its run's id."""
    phone_words = set(re.findall(r"\w+", " ".join(request.json["message"] for request in work.phone.requests)))
    # Signatures are not verified here: their timestamps expire in a long run, and the clock is stepped.
    events = [request.json for request in work.receiver.requests]
    webhook_events = {(event["type"].partition(".")[2], event["data"].get("run_id", "")) for event in events}
    alerts = _rows(session, Attention)
    for alert in alerts:
        alert_name, deliveries = f"alert {alert.seq} of {alert.automation_id}", alert.deliveries or []
        # A failure with the same cause as the one before it is not sent again.
        if len(deliveries) != 2 and alert.event != "failed":
            yield f"{alert_name} has a delivery state for {len(deliveries)} of 2 channels"
        for delivery in deliveries:
            if delivery["channel"].startswith("Webhook"):
                has_arrived = (alert.event, alert.run_id) in webhook_events
            else:
                has_arrived = phone_words.issuperset(re.findall(r"\w+", alert.body))
            if delivery["status"] == "delivered" and not has_arrived:
                yield f"{alert_name} is shown as delivered to {delivery['channel']}, and did not arrive whole"
    completed = Occurrence.automation_id == work.alerting.id, Occurrence.status == "completed"
    for occurrence in _rows(session, Occurrence, *completed):
        own_alerts = [
            alert for alert in alerts if (alert.automation_id, alert.index) == (work.alerting.id, occurrence.index)
        ]
        if sorted(alert.body for alert in own_alerts) != [
            build_alert_text(occurrence.index, number) for number in (0, 1)
        ]:
            yield f"occurrence {occurrence.index} of {work.alerting.id} has {len(own_alerts)} alerts, not its two"


def only_what_should_fail_failed(work, session):
    """A command may fail only because a fault interrupted it."""
    may = work.failing.id, work.marking.id, work.alerting.id
    for one in _rows(session, Occurrence, Occurrence.status == "failed", col(Occurrence.automation_id).not_in(may)):
        if not one.unknown_outcome:
            yield f"{one.automation_id}: {one.failure}"


def each_signature_has_its_audit_row(work, session):
    rows = _rows(session, AuditRow, AuditRow.action == "assert", AuditRow.verdict == "allowed")
    yield from Counter(work.signatures) - Counter((one.credential_id, one.approved_by) for one in rows)
    yield from (
        f"approval {one} signed twice" for one in _twice(r.request_id for r in rows if r.approved_by == "human")
    )


def _answers_of(session, automation):
    completed = Occurrence.automation_id == automation.id, Run.id == Occurrence.run_id, Occurrence.status == "completed"
    return {run.id: run.answer for run in _rows(session, Run, *completed)}


def each_answer_reached_its_run(work, session):
    got = _answers_of(session, work.asking)
    yield from (run_id for run_id, text in work.answers.items() if got.get(run_id) != text)


def each_event_ran_once(work, session):
    ran = Counter(_answers_of(session, work.hooked).values())
    ran.update(subject for answer in _answers_of(session, work.mailed).values() for subject in answer.split("|"))
    yield from (f"{one} ran {ran[one]} times" for one in [*work.deliveries, *work.letters] if ran[one] != 1)


def nobody_was_surprised(work, _session):
    yield from work.surprises


PROMISES = [
    *(commands_were_decided_once, indexes_have_no_gap, no_tick_ran_twice, no_effect_ran_twice, nothing_is_stuck),
    *(each_failure_has_one_attention_item, only_what_should_fail_failed, each_signature_has_its_audit_row),
    *(each_answer_reached_its_run, each_event_ran_once, nobody_was_surprised),
    *(check_unfinished_jobs_have_inbox_items, check_alerts_arrive_whole_or_show_as_undelivered),
]


def broken(work, db):
    with db.read() as session:
        return [f"{promise.__name__}: {way}" for promise in PROMISES for way in promise(work, session)]
