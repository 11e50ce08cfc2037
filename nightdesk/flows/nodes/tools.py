"""The nodes that call tools, and the one path by which any node does."""

from collections.abc import Sequence
from typing import cast

from nightdesk.errors import Refusal, RunError, parse
from nightdesk.flows.effects import CallTool, ToolResult, Wait
from nightdesk.flows.nodes.base import Effects, Visit, node_type
from nightdesk.flows.nodes.waits import ask
from nightdesk.models.messages import ToolCall
from nightdesk.tools import catalog, consent
from nightdesk.tools.attention import ASK_USER, Question
from nightdesk.tools.browser import NO_BROWSER
from nightdesk.values import Json, digest

# A flow may pass a result on to other nodes, so it gets more of one than a model does.
FLOW_RESULT_LIMIT = 1_000_000


def allowed_tools(visit: Visit, pin: str) -> list[str] | None:
    """The node's own list, within the run's. None means every tool."""
    own, runs = visit.inputs.get(pin), visit.given.runtime.get("allowed_tools")
    if not isinstance(own, list):
        return None if runs is None else list(runs)
    names = [str(entry.get("name") if isinstance(entry, dict) else entry) for entry in own]
    return [name for name in names if runs is None or name in runs]


def run_tools(
    visit: Visit, calls: Sequence[ToolCall], allowed: list[str] | None, limit: int
) -> Effects[list[ToolResult]]:
    """One approval covers the calls of the batch that need it. The calls then run in order."""
    refusals = [_refusal(visit, call, allowed) for call in calls]
    asking = [
        call
        for call, refusal in zip(calls, refusals, strict=True)
        if refusal is None and consent.must_ask(call, visit.given.granted)
    ]
    denied = (yield from _denied(visit, asking)) if asking else []
    results: list[ToolResult] = []
    for call, refusal in zip(calls, refusals, strict=True):
        if refusal is None and (question := _question_in(call)):
            answer = yield from ask(visit, question.question, list(question.choices or []))
            called = {"call_id": call["call_id"], "name": call["name"]}
            results.append(cast(ToolResult, called | {"success": True, "output": answer, "error": None}))
        else:
            results.append((yield CallTool(call, limit, "Denied by user" if call in denied else refusal)))
    return results


def _denied(visit: Visit, calls: list[ToolCall]) -> Effects[list[ToolCall]]:
    key = f"tool_approval:{visit.given.run_id}:{visit.node.id}:{digest(calls)[:16]}"
    answer = yield Wait("tool_approval", key, details=calls)
    named = answer.get("tool_ids")
    return [call for call in calls if not (answer["approved"] and (named is None or call["call_id"] in named))]


def _question_in(call: ToolCall) -> Question | None:
    try:
        return parse(Question, call["arguments"], "") if call["name"] == ASK_USER.name else None
    except Refusal:
        return None  # run as a tool, which reports the mistake


def _refusal(visit: Visit, call: ToolCall, allowed: list[str] | None) -> str | None:
    name = call["name"]
    if catalog.kind_of(name) is None:
        return f"There is no tool named {name!r}."
    if catalog.kind_of(name) == "browser" and not visit.given.has_browser:
        return NO_BROWSER
    if allowed is not None and name not in allowed:
        return f"Tool {name!r} is not among this run's allowed tools."
    return "The arguments must be one JSON object." if isinstance(call["arguments"], str) else None


def _tool_call(visit: Visit, value: object, place: int) -> ToolCall:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise RunError(f"Node {visit.node.id!r} needs each tool call as {{name, arguments}}.", retryable=False)
    arguments = value.get("arguments") or {}
    return {
        "call_id": str(value.get("call_id") or f"call_{visit.number}_{place}"),
        "name": value["name"],
        "arguments": arguments if isinstance(arguments, dict) else str(arguments),
    }


@node_type("call_tool")
def call_tool(visit: Visit) -> Effects[Json]:
    call = _tool_call(visit, visit.inputs.get("tool_call"), 1)
    [result] = yield from run_tools(visit, [call], allowed_tools(visit, "allowed_tools"), FLOW_RESULT_LIMIT)
    text = result["output"] if result["success"] else result["error"]
    return {"result": text, "success": result["success"], "error": result["error"], "raw": result}


@node_type("tool_calls")
def tool_calls(visit: Visit) -> Effects[Json]:
    listed = visit.inputs.get("tool_calls") or []
    listed = listed if isinstance(listed, list) else [listed]
    calls = [_tool_call(visit, value, place) for place, value in enumerate(listed, 1)]
    results = yield from run_tools(visit, calls, allowed_tools(visit, "allowed_tools"), FLOW_RESULT_LIMIT)
    return {"results": results, "success": all(result["success"] for result in results)}


def _file_step(visit: Visit, name: str, **arguments: str) -> Effects[str]:
    """What the flow's author wired in needs no approval, but stays within the run's folders."""
    call = _tool_call(visit, {"name": name, "arguments": {"file_path": visit.text("file_path"), **arguments}}, 1)
    result: ToolResult = yield CallTool(call, None)
    if not result["success"]:
        raise RunError(f"Node {visit.node.id!r} failed: {result['error']}")
    return str(result["output"])


@node_type("read_file")
def read_file(visit: Visit) -> Effects[Json]:
    return {"content": (yield from _file_step(visit, "read_file"))}


@node_type("write_file")
def write_file(visit: Visit) -> Effects[Json]:
    yield from _file_step(visit, "write_file", content=visit.text("content"))
    return {"file_path": visit.text("file_path"), "bytes": len(visit.text("content").encode())}
