"""The node types, a module for each family."""

from nightdesk.flows.nodes import agent, code, control, data, ends, text, tools, variables, waits, watch
from nightdesk.flows.nodes.base import NODE_TYPES

__all__ = ["NODE_TYPES", "agent", "code", "control", "data", "ends", "text", "tools", "variables", "waits", "watch"]
