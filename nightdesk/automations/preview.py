"""What an automation would do, before it is made."""

from datetime import datetime, timedelta
from typing import TypedDict

from sqlmodel import Session

from nightdesk.accounts.tables import User
from nightdesk.automations import granting, ticks
from nightdesk.automations.definition import clean_trigger
from nightdesk.automations.revisions import clean_revised_trigger, is_new_trigger
from nightdesk.automations.state import arm, owned
from nightdesk.automations.tables import Automation, Revision
from nightdesk.desk import Desk
from nightdesk.flows import bundles
from nightdesk.flows.graph import Flow
from nightdesk.flows.tables import Bundle
from nightdesk.mail.account import registered_address
from nightdesk.triggers.registry import source_of
from nightdesk.triggers.source import Due
from nightdesk.values import Json

CALLS_TOOLS = {"agent", "call_tool", "tool_calls", "write_file", "subflow", "watch_page"}
BUILT_IN_CALLS = {"command": ["execute_command"], "watch-url": ["fetch_url", "write_file"]}


class Preview(TypedDict):
    fire_times: list[str]
    text: str


def preview(sent: object, after: datetime | None, count: int, now: datetime) -> Preview:
    """List the runs of an automation created at `now`, or with `after` the ticks later than that.

    A tick from `now` up to `after` counts toward the trigger's `count`. A tick that has already passed does not.
    """
    simulation = _build_simulation(clean_trigger(sent, now), now)
    if after is None:
        ticks.start_schedule(simulation, now)
        return _list_runs(simulation, count, now)
    ticks.restart_schedule(simulation, min(after, now - timedelta.resolution))
    if (pending := simulation.tick_at) and pending <= after:
        if "count" in (config := simulation.trigger["config"]):
            simulation.fired = source_of(simulation.trigger).due(config, pending, after, 0).passed_over + 1
        arm(simulation, after)
    return _list_runs(simulation, count, after)


def preview_revision(desk: Desk, user: User, automation_id: str, trigger: object, count: int, now: datetime) -> Preview:
    """List the runs that the automation would have if it were revised to `trigger` at `now`."""
    with desk.db.read() as session:
        automation = owned(session, user, automation_id)
    cleaned_trigger = clean_revised_trigger(automation, trigger, now)
    if not is_new_trigger(automation, cleaned_trigger, now):
        return preview_remaining_runs(automation, count, now)
    simulation = _build_simulation(cleaned_trigger, now)
    ticks.restart_schedule(simulation, now)
    return _list_runs(simulation, count, now)


def preview_remaining_runs(automation: Automation, count: int, now: datetime) -> Preview:
    """List the automation's runs after `now`, given the runs that it has already had."""
    simulation = _build_simulation(automation.trigger, now, automation.fired)
    arm(simulation, now)
    return _list_runs(simulation, count, now)


def _build_simulation(trigger: Json, now: datetime, fired: int = 0) -> Automation:
    """Return a row that is never stored."""
    return Automation(
        id="", user_id="", request_digest="", trigger=trigger, fired=fired, created_at=now, updated_at=now
    )


def _list_runs(simulation: Automation, count: int, now: datetime) -> Preview:
    """Advance `simulation` by up to `count` runs. Overdue ticks are one run at `now`."""
    source, config = source_of(simulation.trigger), simulation.trigger["config"]
    fire_times: list[str] = []
    while len(fire_times) < count and (pending := simulation.tick_at):
        fire_times.append(max(pending, now).isoformat())
        due = source.due(config, pending, now, simulation.fired) if pending < now else Due(pending, 0, 0)
        ticks.consume_ticks(simulation, due)
    return {"fire_times": fire_times, "text": source.describe(config)}


def _calls_tools(flow: Flow) -> bool:
    return any(node.type.name in CALLS_TOOLS for node in flow.nodes.values())


def can_browse(session: Session, revision: Revision) -> bool:
    bundle = session.get_one(Bundle, revision.bundle_key)
    flow = bundles.load_flow(session, bundle.key, revision.definition["target"]["flow_id"])
    fixed = bundle.source == bundles.BUILT_IN and bundle.bundle_id in BUILT_IN_CALLS
    return not fixed and _calls_tools(flow)


def consented_tools(desk: Desk, user: User, definition: Json, *, attached: bool) -> list[str] | None:
    """What admission would grant, as far as the target can call it. None for a target that calls no tools.

    Unless `definition` has a `registered_address`, the user's present one counts.
    """
    target = definition["target"]
    with desk.db.read() as session:
        bundle = bundles.find_entrypoint(session, user, target["bundle_ref"], target["flow_id"], None).bundle
        flow = bundles.load_flow(session, bundle.key, target["flow_id"])
    if not _calls_tools(flow):
        return None
    calls = BUILT_IN_CALLS.get(bundle.bundle_id) if bundle.source == bundles.BUILT_IN else None
    own = {"registered_address": registered_address(desk.settings, user)}
    return granting.among(granting.usable(own | definition, bundle, attached=attached), calls)
