"""Which addresses are this server's, and to which a code may be sent. Pure functions."""

import re

from nightdesk.errors import Refusal
from nightdesk.settings import Settings

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# Any other app must have a reversed domain for its scheme, which keeps out javascript:, file: and system handlers.
EDITOR_SCHEMES = ("cursor", "vscode", "vscode-insiders")
# Narrower than a browser's grammar, so that the consent page and the browser cannot disagree about the host.
_REST = r"(?P<rest>[/?][\w.~:/?@!$&'()*+,;=%-]*)?"
_WEB = re.compile(rf"(?P<scheme>https?)://(?P<host>[\w.-]+|\[::1\])(?::(?P<port>\d{{1,5}}))?{_REST}", re.ASCII)
_APP = re.compile(rf"(?P<scheme>{'|'.join(EDITOR_SCHEMES)}|[a-z][a-z0-9-]*(\.[a-z0-9-]+)+):(?=/){_REST}", re.ASCII)


def own_addresses(settings: Settings) -> list[str]:
    """The usual one first. With no public address, a client on this machine may use any loopback name."""
    return [settings.url, *(f"http://{host}:{settings.port}" for host in LOOPBACK if not settings.public_url)]


def check_resource(settings: Settings, resource: str | None) -> None:
    """Otherwise another MCP server could name this one as its issuer, and be handed a token that works here."""
    ours = [own.lower() + path for own in own_addresses(settings) for path in ("/mcp", "/v1", "")]
    if resource is not None and resource.lower().removesuffix("/") not in ours:
        raise Refusal(
            "invalid_target", f"The app wants a token for another server. This one is {settings.url}/mcp.", "resource"
        )


def check_redirect(uri: str) -> None:
    web = _WEB.fullmatch(uri)
    safe = web and int(web["port"] or 0) <= 65535 and (web["scheme"] == "https" or web["host"] in LOOPBACK)
    if not (safe or _APP.fullmatch(uri)):
        raise Refusal(
            "invalid_redirect_uri",
            f"{uri[:100]!r} cannot receive a code. Use https, http on {', '.join(LOOPBACK)}, or an app's own scheme"
            " such as com.example.app:/callback, in ASCII and with no user name or fragment.",
        )


def _without_loopback_port(uri: str) -> str:
    web = _WEB.fullmatch(uri)
    return f"{web['scheme']}://{web['host']}{web['rest'] or '/'}" if web and web["host"] in LOOPBACK else uri


def is_registered(uri: str, registered: list[str]) -> bool:
    """An app on the owner's machine listens on whichever port is free."""
    return _without_loopback_port(uri) in map(_without_loopback_port, registered)


def destination(uri: str) -> str:
    """Who gets the code, in words for the owner."""
    web = _WEB.fullmatch(uri)
    return web["host"] if web and web["host"] not in LOOPBACK else "a program on this device"
