"""How an automation's position in its schedule changes. The controller and the preview both use these functions."""

from datetime import datetime

from nightdesk.automations.state import arm
from nightdesk.automations.tables import Automation
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.source import Due


def start_schedule(automation: Automation, now: datetime) -> None:
    """Set the first tick of a new automation. It is before `now` if the trigger's start is in the past."""
    arm(automation, None if source_of(automation.trigger).has_start else now)


def restart_schedule(automation: Automation, now: datetime) -> None:
    """Set the first tick after a trigger change. The count of runs restarts, and no past tick fires."""
    automation.fired = 0
    arm(automation, now)


def consume_ticks(automation: Automation, due: Due) -> None:
    """Count the ticks in `due` as one run, and set the next tick."""
    automation.fired += 1
    arm(automation, due.at)
