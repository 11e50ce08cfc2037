"""Apprise's plugins, which compose each service's requests but send none themselves. Slow to import.

Apprise takes no transport, so the name `requests` in a plugin's module is replaced. That gives its requests the
guard's pinned address and our limits, and gives us the status, which Apprise reduces to true or false.
"""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from importlib import import_module
from typing import Any

import requests
from apprise import Apprise, AppriseAsset, NotifyFormat

from nightdesk.errors import AddressError
from nightdesk.notifications.exchange import Reply
from nightdesk.notifications.services import Service, inert
from nightdesk.notifications.text import RESOLVED_PREFIX, SizeLimit, split_text

# Takes the method, the address, the headers and the content.
Transport = Callable[[str, str, Mapping[str, str], bytes], Reply]
# For the line breaks and tags that a plugin puts around the title, and for the part number and RESOLVED_PREFIX.
MARGIN = 60
# For the fields of a JSON body other than the title, the text and the link.
JSON_MARGIN = 500
_transport: ContextVar[Transport | None] = ContextVar("transport", default=None)

logging.getLogger("apprise").disabled = True  # its messages quote tokens and topics


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    link: str
    max_parts: int = 1
    # The parts that earlier attempts sent.
    sent_parts: int = 0


class _Stop(Exception):
    """Leaves the plugin, which might otherwise sleep and try again."""


class _Requests:
    RequestException, codes = requests.RequestException, requests.codes

    def __init__(self) -> None:
        self.get, self.post, self.put = (partial(self.request, method) for method in ("GET", "POST", "PUT"))

    def request(self, method: str, url: str, **options: Any) -> requests.Response:
        if (transport := _transport.get()) is None:
            raise requests.ConnectionError  # from a finalizer, after the attempt
        wanted = {name: options.get(name) for name in ("headers", "data", "json", "params", "auth")}
        request = requests.Request(method, url, **wanted).prepare()
        body: Any = request.body or b""
        headers = {name: str(value) for name, value in request.headers.items() if name.lower() != "content-length"}
        reply = transport(method.upper(), str(request.url), headers, body.encode() if isinstance(body, str) else body)
        if reply.status is None or (reply.error and not reply.permanent):
            raise _Stop
        response = requests.Response()
        vars(response).update(status_code=reply.status, _content=reply.content, _content_consumed=True)
        return response


def load(service: Service, address: str) -> Any:
    """The plugin for this address. Raises AddressError, which quotes nothing of it."""
    module_name, _, class_name = service.plugin.rpartition(".")
    module = import_module(f"apprise.plugins.{module_name}")
    vars(module)["requests"] = _Requests()
    plugin_class = getattr(module, class_name)
    try:
        parsed = plugin_class.parse_url(address)
        if set(parsed["qsd"]) - set(service.options):
            raise AddressError(f"The only options allowed for {service.name} are {', '.join(service.options)}.")
        asset = AppriseAsset(app_id="Nightdesk", app_desc="Nightdesk", image_url_mask="", image_url_logo="")
        # Matrix's encryption needs keys that last from one message to the next.
        plugin = plugin_class(**parsed | {"asset": asset, "e2ee": False})
    except AddressError:
        raise
    except Exception:
        raise AddressError(
            f"This is not a complete address for {service.name}. It looks like {service.example}"
        ) from None
    if service.recipients and not getattr(plugin, service.recipients):
        missing = service.recipients.removesuffix("s").replace("target", "recipient")
        raise AddressError(f"This address for {service.name} has no valid {missing}. It looks like {service.example}")
    # Apprise reads ntfy://nas:2586 as the topic "nas" on ntfy.sh, where anyone could read the notifications.
    if service.name == "ntfy" and plugin.mode == "cloud" and (parsed["port"] or "localhost" in plugin.topics):
        raise AddressError(f"This address for ntfy has a host but no topic. It looks like {service.example}")
    return plugin


def _as_meant(service: Service, reply: Reply) -> Reply:
    """Some services say only in the body that a refusal will pass, or when."""
    with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        said = json.loads(reply.content) if reply.error else {}
        if service.passing_codes and said.get("error", {}).get("code") in service.passing_codes:
            return replace(reply, permanent=False)
        # Telegram's, then Matrix's.
        seconds = said.get("parameters", {}).get("retry_after") or said.get("retry_after_ms", 0) / 1000
        return replace(reply, retry_after=max(reply.retry_after, timedelta(seconds=seconds)))
    return reply


def _build_size_limit(service: Service, plugin: Any, title: str, link: str) -> SizeLimit:
    """The limit on one part's text, which is measured after escaping and together with the title and the link."""

    def accepts(text: str) -> bool:
        content = title + inert(service, text) + link
        size = len(content.encode()) if service.counts_bytes else len(content.encode("utf-16-le")) // 2
        if service.max_json_size and len(json.dumps(content + link)) + JSON_MARGIN > service.max_json_size:
            return False
        return bool(size + MARGIN <= plugin.body_maxlen)

    return SizeLimit(plugin.body_maxlen, accepts)


def send(service: Service, address: str, message: Message, transport: Transport) -> Reply:
    """Blocks. Stops at the first part that is not accepted."""
    try:
        plugin = load(service, address)
    except AddressError as error:
        return Reply(str(error), permanent=True)
    if service.link:
        setattr(plugin, service.link, message.link)
    title = inert(service, " ".join(message.title.split()))
    # A retry can add the prefix, and must split the text at the same offsets.
    limit = _build_size_limit(service, plugin, title.removeprefix(RESOLVED_PREFIX), message.link)
    parts, truncated = split_text(message.body, limit, message.max_parts)
    reply = Reply()
    for index, part in enumerate(parts[message.sent_parts :], message.sent_parts):
        numbered = f"{title} ({index + 1}/{len(parts)})" if len(parts) > 1 else title
        text = f"{inert(service, part)}\n\n{message.link}".lstrip()
        reply = _send_part(service, plugin, numbered, text, transport)
        if reply.error:
            return replace(reply, sent_parts=index - message.sent_parts)
    return replace(reply, truncated=truncated)


def _send_part(service: Service, plugin: Any, title: str, text: str, transport: Transport) -> Reply:
    """A reply that succeeded is not passed on, since it may hold a session's token."""
    replies: list[Reply] = []

    def recorded(method: str, url: str, headers: Mapping[str, str], content: bytes) -> Reply:
        if service.extra_fields:
            content = json.dumps(json.loads(content) | service.extra_fields).encode()
        replies.append(_as_meant(service, transport(method, url, headers, content)))
        return replies[-1]

    if getattr(plugin, "template", None):  # what fills a WhatsApp template must be one line
        title, text = "", " ".join(f"{title} {text}".split())
    token = _transport.set(recorded)
    try:
        # A plugin's own `notify` would skip the escaping, and Telegram would read the text as HTML.
        sent = bool(Apprise(plugin, plugin.asset).notify(text, title, body_format=NotifyFormat.TEXT))
    except Exception:  # its text may quote the address
        sent = False
    finally:
        _transport.reset(token)
    if not replies:
        return Reply(f"Nothing could be sent. The address should look like {service.example}", permanent=True)
    if sent:
        return Reply(status=replies[-1].status)
    failed = next((reply for reply in reversed(replies) if reply.error), None)
    return failed or Reply(f"{service.name} did not accept the message.", True, replies[-1].status)
