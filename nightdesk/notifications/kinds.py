"""The kinds of channel, and which kind an address is."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass

from nightdesk.errors import AddressError
from nightdesk.notifications import messages, webhooks
from nightdesk.notifications.exchange import Reply
from nightdesk.notifications.services import BY_SCHEME, in_apprise_form
from nightdesk.notifications.tables import Delivery
from nightdesk.settings import Settings
from nightdesk.values import Json

LONGEST_ADDRESS = 2000


@dataclass(frozen=True)
class Kind:
    schemes: Collection[str]
    # Returns what may be shown of an address, or raises AddressError.
    check: Callable[[Settings, str], Awaitable[str]]
    send: Callable[[Settings, Json, Delivery], Awaitable[Reply]]
    # A program reads it: it gets a signing secret, and machine events by default.
    for_programs: bool = False


KINDS = {
    "apprise": Kind(BY_SCHEME, messages.check, messages.send),
    "webhook": Kind(("https", "http"), webhooks.check, webhooks.send, for_programs=True),
}


def recognise(typed: str) -> tuple[str, str]:
    """The kind's name, and the address as it is stored."""
    typed = typed.strip()
    if len(typed) > LONGEST_ADDRESS or " " in typed or not typed.isprintable():
        raise AddressError(f"An address has no spaces, and at most {LONGEST_ADDRESS} characters.")
    scheme, _, rest = typed.partition("://")
    address = in_apprise_form(f"{scheme.lower()}://{rest}")
    for name, kind in KINDS.items():
        if rest and address.partition("://")[0] in kind.schemes:
            return name, address
    known = ", ".join(scheme for kind in KINDS.values() for scheme in kind.schemes)
    raise AddressError(f"Write an address like ntfy://TOPIC or https://example.com/hook. It can begin with {known}.")
