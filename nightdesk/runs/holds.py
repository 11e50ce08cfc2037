"""Holding an occurrence's run until its token budget allows the next model call."""

from datetime import datetime, timedelta

from sqlmodel import Session

from nightdesk.automations import alerts, occurrences
from nightdesk.automations.tables import Automation
from nightdesk.automations.telling import tell
from nightdesk.runs import store
from nightdesk.runs.tables import Run


def hold_run(session: Session, run: Run, cause: str, now: datetime) -> None:
    """Called on each check of the budget. One hold raises one alert, which is resolved when the hold ends."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    run.status = "waiting"
    run.waiting = {"reason": "until", "wait_key": store.BUDGET, "until": midnight.isoformat(), "prompt": cause}
    occurrences.show_progress(session, run, None, now, held=True)
    if run.finished:  # an archived automation's run is cancelled, not held
        return
    automation = session.get_one(Automation, run.automation_id)
    if alert := alerts.find_open_alert(session, automation.id, "held"):
        alert.body = cause
    else:
        tell(session, automation, "held", {"title": f"{automation.title} is held", "body": cause}, run.id, now)


def is_held(run: Run) -> bool:
    return run.waiting is not None and "kind" not in run.waiting and run.waiting.get("wait_key") == store.BUDGET
