"""Raising the alerts that a run requests through the notify_user tool."""

from datetime import datetime

from sqlmodel import Session

from nightdesk.automations import occurrences, results, telling
from nightdesk.runs import steps
from nightdesk.runs.tables import Run, Step


def record_agent_alert(session: Session, run: Run, step: Step, now: datetime) -> None:
    arguments = step.request["tool_calls"][0]["arguments"]
    if not steps.in_occurrence(run):
        notice = {"title": arguments.get("title") or "A message from an agent", "body": arguments["message"]}
        telling.tell_user(session, run.user_id, "notified", notice | {"markdown": True}, now)
        return
    automation, occurrence = occurrences.of_run(session, run)
    content = {"title": arguments.get("title") or automation.title, "body": arguments["message"]}
    results.raise_agent_alert(session, automation, occurrence, content, now)
