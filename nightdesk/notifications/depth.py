"""The event depth: the number of Nightdesk notifications in the chain of events that ends with this one."""

from sqlmodel import Session

from nightdesk.automations.tables import Occurrence
from nightdesk.notifications.origins import find_origin


def get_outgoing_depth(session: Session, run_id: str | None) -> int:
    """The depth of anything that this run sends. For an automation's own id, that of its latest occurrence."""
    automation, occurrence = find_origin(session, run_id)
    if automation and automation.id == run_id:
        occurrence = session.get(Occurrence, (automation.id, automation.occurrence_count))
    return occurrence.event_depth + 1 if occurrence else 1
