"""The alerts that an occurrence raises on purpose: through notify_user, its output or its `notify` settings."""

from dataclasses import replace
from datetime import datetime

from sqlmodel import Session, col, select

from nightdesk.automations import alerts, rules, telling
from nightdesk.automations.tables import Attention, Automation, Occurrence, Revision
from nightdesk.mail.addresses import SELF
from nightdesk.mail.channel import mail_result
from nightdesk.notifications.outbox import Notice, notify
from nightdesk.notifications.text import shorten_text
from nightdesk.runs.outcome import Outcome
from nightdesk.values import Json, digest

# The answers of these bundles are not Markdown.
PLAIN_TEXT_BUNDLES = ("command@", "reminder@", "watch-url@")


def raise_agent_alert(
    session: Session, automation: Automation, occurrence: Occurrence, content: dict[str, str], now: datetime
) -> None:
    """Raised at once, so that it survives a failure of the run. A retry's identical call is dropped.

    With `notify.on: change`, so is a call that the last completed occurrence made too.
    """
    raise_deferred_alert(session, automation, occurrence, now)
    content_digest = _digest_content(content)
    if content_digest in occurrence.alert_digests:
        return
    occurrence.alert_digests = [*occurrence.alert_digests, content_digest]
    settings = _get_definition(session, occurrence)["notify"]
    if settings.get("on") == "change":
        previous = session.get(Occurrence, (automation.id, automation.answered_index))
        if previous and content_digest in previous.alert_digests:
            return
    occurrence.notify = rules.truncate_notice(content)
    if automation.legacy:  # it has no inbox items of its own
        telling.tell_user(session, automation.user_id, "notified", content | {"markdown": True}, now)
    else:
        alert = _raise_alert(session, automation, occurrence, content, now, markdown=True)
        _mail_notice(session, automation, settings, telling.build_alert_notice(automation, alert), now)


def raise_deferred_alert(session: Session, automation: Automation, occurrence: Occurrence, now: datetime) -> None:
    """Version 0.1.0 stored a notify_user call in `occurrence.notify` until the occurrence ended."""
    if occurrence.notify and not occurrence.alert_digests:
        content = {"title": occurrence.notify["title"] or automation.title, "body": occurrence.notify["body"]}
        occurrence.notify = None
        raise_agent_alert(session, automation, occurrence, content, now)


def report_result(
    session: Session, automation: Automation, occurrence: Occurrence, outcome: Outcome, now: datetime
) -> Json | None:
    """Raise the alert for a completed occurrence's output, if it has one. Returns the ledger item of its last alert."""
    definition, answer = _get_definition(session, occurrence), outcome.answer
    settings = definition["notify"]
    previous_answer = telling.last_answer(session, automation) if settings.get("on") == "change" else None
    is_changed = None if previous_answer is None else previous_answer.split() != answer.split()
    is_reported = rules.should_report_result(
        outcome.notify, settings, is_changed=None if occurrence.handed_over and not is_changed else is_changed
    )
    telling.end_failure_streak(session, automation, occurrence, answer, now)
    alert = _find_last_alert(session, occurrence) if occurrence.notify else None
    if not is_reported:
        return telling.build_ledger_item(alert) if alert else None

    requested = rules.build_notice_content(outcome.notify, automation.title, answer)
    content = requested or {"title": automation.title, "body": answer}
    if alert is None or (requested and _digest_content(content) not in occurrence.alert_digests):
        markdown = not definition["target"]["bundle_ref"].startswith(PLAIN_TEXT_BUNDLES)
        alert = _raise_alert(session, automation, occurrence, content, now, markdown=markdown)
        is_answer = outcome.notify is True or requested is None
        occurrence.notify = rules.truncate_notice(content, is_answer=is_answer)
        notice = replace(telling.build_alert_notice(automation, alert), body=_merge_texts(alert.body, answer))
        _mail_notice(session, automation, settings, notice, now)
    elif answer.strip() not in alert.body:  # notify_user has stood in for the push, but every result is mailed
        content = {"title": automation.title, "body": answer}
        notice = telling.build_notice(automation, "result", occurrence.index, content, occurrence.run_id, alert.index)
        _mail_notice(session, automation, settings, notice, now)
    return telling.build_ledger_item(alert)


def report_legacy_end(
    session: Session, automation: Automation, occurrence: Occurrence, outcome: Outcome | None, now: datetime
) -> None:
    """A legacy schedule has no inbox items of its own, so the first failure of a streak is an alert to its user."""
    if outcome is not None:
        automation.failure_streak = 0
        if content := rules.build_notice_content(outcome.notify, automation.title, outcome.answer):
            occurrence.notify = rules.truncate_notice(content, is_answer=outcome.notify is True)
    elif occurrence.failure is not None:
        automation.failure_streak += 1
        if automation.failure_streak == 1:
            notice = {"title": f"The schedule {automation.title} failed", "body": occurrence.failure}
            telling.tell_user(session, automation.user_id, "failed", notice, now)


def _get_definition(session: Session, occurrence: Occurrence) -> Json:
    return session.get_one(Revision, (occurrence.automation_id, occurrence.revision)).definition


def _digest_content(content: dict[str, str]) -> str:
    return digest([content["title"].split(), content["body"].split()])[:16]


def _merge_texts(body: str, answer: str) -> str:
    return answer if body in answer else body if answer in body else f"{body}\n\n{answer}"


def _find_last_alert(session: Session, occurrence: Occurrence) -> Attention | None:
    own = Attention.automation_id == occurrence.automation_id, Attention.index == occurrence.index
    query = select(Attention).where(*own, Attention.event == "notified")
    return session.exec(query.order_by(col(Attention.seq).desc()).limit(1)).first()


def _raise_alert(
    session: Session,
    automation: Automation,
    occurrence: Occurrence,
    content: dict[str, str],
    now: datetime,
    *,
    markdown: bool,
) -> Attention:
    title, body = shorten_text(content["title"], rules.NOTICE_TITLE_LENGTH), content["body"]
    if title != content["title"]:
        body = f"{content['title']}\n\n{body}".rstrip()
    origin = {"run_id": occurrence.run_id, "index": occurrence.index}
    alert = alerts.add_alert(session, automation, "notified", now, title=title, body=body, markdown=markdown, **origin)
    notify(session, automation.user_id, telling.build_alert_notice(automation, alert), now)
    return alert


def _mail_notice(session: Session, automation: Automation, settings: Json, notice: Notice, now: datetime) -> None:
    if "email" in settings["channels"]:
        mail_result(session, automation.user_id, notice, settings.get("recipients", [SELF]), now)
