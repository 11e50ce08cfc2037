"""Messages for people, through Apprise: a title, plain text and a link."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from nightdesk.network.guard import resolve
from nightdesk.notifications.exchange import SECONDS_PER_ATTEMPT, Reply, deadline, exchange
from nightdesk.notifications.services import BY_SCHEME, Service
from nightdesk.notifications.tables import Delivery
from nightdesk.settings import Settings
from nightdesk.triggers.event_depth import DEPTH_HEADER
from nightdesk.values import Json

# Of their own, so that a server that stalls holds none of those that queries and name lookups need.
_THREADS = ThreadPoolExecutor(32, "apprise")
MAX_PARTS = 5
# Their text is often a command's whole output, of which one message with the start and the end is enough.
SINGLE_MESSAGE_TYPES = ("automation.failed", "automation.recovered")


def _service_of(address: str) -> Service:
    return BY_SCHEME[address.partition("://")[0]]


async def check(settings: Settings, address: str) -> str:
    """What may be shown of the address. Raises AddressError."""
    service = _service_of(address)

    def load() -> Any:
        from nightdesk.notifications import plugins

        return plugins.load(service, address)

    plugin = await asyncio.to_thread(load)
    if not (service.self_hosted and plugin.host):
        return service.name
    await resolve(settings, plugin.host.strip("[]"), plugin.port or (443 if plugin.secure else 80))
    return f"{service.name} at {plugin.host}" + (f":{plugin.port}" if plugin.port else "")


async def send(settings: Settings, secrets: Json, delivery: Delivery) -> Reply:
    loop, until, address = asyncio.get_running_loop(), deadline(), secrets["address"]

    def transport(method: str, url: str, headers: Mapping[str, str], content: bytes) -> Reply:
        headers = {**headers, DEPTH_HEADER: str(delivery.depth)}
        sending = asyncio.run_coroutine_threadsafe(exchange(settings, until, method, url, headers, content), loop)
        return sending.result(2 * SECONDS_PER_ATTEMPT)

    def compose_and_send() -> Reply:
        from nightdesk.notifications import plugins

        link = settings.url + delivery.path
        max_parts = 1 if delivery.type in SINGLE_MESSAGE_TYPES else MAX_PARTS
        message = plugins.Message(delivery.title, delivery.body, link, max_parts, delivery.sent_parts)
        return plugins.send(_service_of(address), address, message, transport)

    return await loop.run_in_executor(_THREADS, compose_and_send)
