"""Which tools run without asking. A tool's `kind` is its class; a run's grant is frozen when it is admitted."""

from collections.abc import Collection

from nightdesk.errors import StartupError
from nightdesk.mail.addresses import SELF
from nightdesk.models.messages import ToolCall
from nightdesk.settings import Settings
from nightdesk.tools import catalog
from nightdesk.tools.sending import SEND_EMAIL, recipients_in
from nightdesk.values import Json

NEVER_ASKS = "read"
GRANTABLE = ("write", "command", "network")


def unattended() -> list[str]:
    """What creating an automation consents to."""
    return [name for name, tool in catalog.TOOLS.items() if tool.kind in GRANTABLE]


def browsing() -> list[str]:
    """What attaching passkeys consents to."""
    return [name for name, tool in catalog.TOOLS.items() if tool.kind == "browser"]


def with_untrusted_input(added_back: Collection[str]) -> list[str]:
    """Text from a stranger may steer a model, so what reaches out or runs a command must ask."""
    return [name for name in unattended() if catalog.kind_of(name) == "write" or name in added_back]


def to_mail(definition: Json) -> list[str]:
    """send_email is granted for one recipient at a time, as `send_email:<address>`."""
    policy, own = definition["policy"], definition.get("registered_address")
    allowed = policy["email_allowed_recipients"] if policy["tool_approval"] == "auto" else []
    named = [one for one in allowed if one != SELF] + ([SELF, own] if own and SELF in allowed else [])
    return [f"{SEND_EMAIL.name}:{one}" for one in named]


def signed_in(added_back: Collection[str], *, on_events: bool) -> list[str]:
    """A page is a stranger's text too, and what is behind a sign-in must not leave unasked by another tool."""
    return with_untrusted_input(added_back) + [name for name in browsing() if not on_events or name in added_back]


def for_chats(settings: Settings) -> list[str]:
    """The operator's default grant."""
    return [name for name in unattended() if name in settings.granted_tools]


def check_settings(settings: Settings) -> None:
    for name in settings.granted_tools:
        if name not in unattended():
            raise StartupError(f"NIGHTDESK_GRANTED_TOOLS cannot hold {name!r}. It takes {', '.join(unattended())}.")


def must_ask(call: ToolCall, granted: Collection[str]) -> bool:
    name, arguments = call["name"], call["arguments"]
    if name == SEND_EMAIL.name and isinstance(arguments, dict):
        # A call that the tool will refuse sends nothing, so nobody is asked about it.
        return any(f"{name}:{one}" not in granted for one in recipients_in(arguments) or ())
    return catalog.kind_of(name) != NEVER_ASKS and name not in granted
