"""What a node type is, and what its function is handed.

A node's function returns its output pins. One that needs the outside world is a generator instead: it yields
effects and is sent their results. It is run again from its start, with the same inputs and the stored results,
each time the run advances, so it must decide from those alone.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

from nightdesk.flows.effects import Effect
from nightdesk.models.messages import Message
from nightdesk.values import Json, as_text

type Effects[Returned] = Generator[Effect, Any, Returned]
NodeFunction = Callable[["Visit"], Json | Effects[Json]]


@dataclass(frozen=True)
class NodeType:
    name: str
    function: NodeFunction
    # A pure node can stand outside the execution order, and is then worked out whenever its value is wanted.
    pure: bool = False
    needs_model: bool = False
    # It needs the model only when this pin has text.
    model_only_with: str | None = None
    # The tools that every visit calls, which `_runtime.allowed_tools` must therefore include.
    required_tools: tuple[str, ...] = ()
    # It can read the run's input without an edge from the start node.
    reads_input: bool = False
    # The execution pins that it can leave by. One ending in ":" stands for any name that starts so.
    exits: tuple[str, ...] = ("exec-out",)
    # Raises ValueError for a node that could never run.
    check: Callable[[Node], object] | None = None
    # Each raises ValueError for text on its pin that could never work.
    pin_checks: dict[str, Callable[[str], object]] = field(default_factory=dict)


@dataclass(frozen=True)
class Node:
    id: str
    type: NodeType
    data: Json
    pins: tuple[str, ...]
    defaults: Json
    # Input pin to (node, output pin), and execution pin to the next node.
    wires: dict[str, tuple[str, str]] = field(default_factory=dict)
    exits: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Given:
    """What the run was started with."""

    run_id: str
    values: Json
    runtime: Json
    granted: list[str]
    folders: list[Json] = field(default_factory=list)
    brief: str = ""
    has_browser: bool = False


@dataclass
class Visit:
    """One pass through a node. The function may set `exit`, `repeat` and `ends_run`."""

    node: Node
    given: Given
    inputs: Json
    variables: Json
    # Kept for a node that repeats, until it stops repeating.
    memo: Json
    # Counts the run's visits, for ids that must differ between passes through a loop.
    number: int
    exit: str = "exec-out"
    # Come back to this node when the path from `exit` ends.
    repeat: bool = False
    ends_run: bool = False

    def text(self, pin: str) -> str:
        return as_text(self.inputs.get(pin))


NODE_TYPES: dict[str, NodeType] = {}


def node_type[Function: NodeFunction](*names: str, **traits: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        NODE_TYPES.update({name: NodeType(name, function, **traits) for name in names})
        return function

    return register


def messages_in(context: object) -> list[Message]:
    """The user and assistant turns of a `context` value."""
    found = context.get("messages") if isinstance(context, dict) else None
    return [
        {"role": message["role"], "content": as_text(message.get("content"))}
        for message in (found if isinstance(found, list) else [])
        if isinstance(message, dict) and message.get("role") in ("user", "assistant")
    ]
