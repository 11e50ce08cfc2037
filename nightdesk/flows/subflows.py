"""The flows of a bundle as a whole: each can run, and each one that a `subflow` node names is there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nightdesk.errors import Refusal, parse
from nightdesk.flows.graph import GraphDocument, build_flow
from nightdesk.values import Json

MOST_FLOWS = 200


@contextmanager
def _naming(flow_id: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(refusal.code, f"Flow {flow_id!r}: {refusal.message}", refusal.field) from None


def with_subflows(flows: dict[str, Json], find: Callable[[str], Json | None]) -> dict[str, Json]:
    """These flows and all that they reach. `find` gives one that is not among them, or None."""
    found, unread = dict(flows), list(flows)
    while unread:
        if len(found) > MOST_FLOWS:
            raise Refusal("invalid_definition", f"A bundle can hold at most {MOST_FLOWS} flows.", "flows")
        with _naming(flow_id := unread.pop()):
            for place, node in enumerate(parse(GraphDocument, found[flow_id], "").nodes):
                name = getattr(node.data, "subflowId", None)
                if node.type_name != "subflow" or (isinstance(name, str) and name in found):
                    continue
                if not isinstance(name, str) or (document := find(name)) is None:
                    message = f"Node {node.id!r} calls the subflow {name!r}, which is missing. Check its subflowId."
                    raise Refusal("invalid_definition", message, f"nodes[{place}].data.subflowId")
                found[name] = document
                unread.append(name)
    return found


def check_flows(flows: dict[str, Json]) -> None:
    for flow_id, document in flows.items():
        with _naming(flow_id):
            build_flow(document)
