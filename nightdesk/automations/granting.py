"""The tools that a definition lets its runs use unasked. Admission grants them, and the consent pages list them."""

from nightdesk.flows.bundles import BUILT_IN
from nightdesk.flows.tables import Bundle
from nightdesk.tools import consent
from nightdesk.triggers.registry import is_event
from nightdesk.values import Json


def granted(definition: Json, bundle: Bundle | None, *, attached: bool) -> list[str]:
    policy, on_events = definition["policy"], is_event(definition["trigger"])
    if policy["tool_approval"] != "auto":
        return []
    # A built-in that names its tool makes the same calls whatever the event says.
    fixed = bundle is not None and bundle.source == BUILT_IN and "needs_tool" in bundle.manifest["metadata"]
    if attached:
        tools = consent.signed_in(policy["untrusted_input_tools"], on_events=on_events)
    elif on_events and not fixed:
        tools = consent.with_untrusted_input(policy["untrusted_input_tools"])
    else:
        tools = consent.unattended()
    return tools + consent.to_mail(definition)


def among(grants: list[str], tools: list[str] | None) -> list[str]:
    """The grants for these tools, or all of them given None."""
    return [one for one in grants if tools is None or one.partition(":")[0] in tools]


def usable(definition: Json, bundle: Bundle | None, *, attached: bool) -> list[str]:
    """What is granted, less the tools that the target has been told to do without."""
    allowed = definition["target"]["input_data"].get("_runtime", {}).get("allowed_tools")
    return among(granted(definition, bundle, attached=attached), allowed)
