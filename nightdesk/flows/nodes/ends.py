"""Where a flow starts and where it ends."""

from nightdesk.flows.nodes.base import Visit, node_type
from nightdesk.values import Json


@node_type("on_flow_start")
def start(visit: Visit) -> Json:
    """Its pins are the run's input, which the interpreter reads in place."""
    return {}


@node_type("on_flow_end", exits=())
def end(visit: Visit) -> Json:
    visit.ends_run = True
    return visit.inputs | {"success": visit.inputs.get("success") is not False}
