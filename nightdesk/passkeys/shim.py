"""The page script for a browser that has no extension."""

import json

from nightdesk.passkeys.scripts import enclosed, squeezed


def shim_for(server_url: str, ticket: str) -> str:
    """An expression that makes the page it is evaluated in answer its next passkey prompt with this ticket."""
    code = squeezed("ceremony.js", "frame.js", "call.js", "shim.js")
    return enclosed(f"{code}return armPage({json.dumps(server_url)},{json.dumps(ticket)})")
