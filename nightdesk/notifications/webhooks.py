"""Events for programs: ids only, signed as the Standard Webhooks specification says."""

import base64
import json
import secrets

import httpx2
from standardwebhooks import Webhook

from nightdesk.errors import AddressError
from nightdesk.network.guard import resolve
from nightdesk.network.hosts import DEFAULT_PORTS
from nightdesk.notifications.exchange import Reply, deadline, exchange
from nightdesk.notifications.tables import Delivery
from nightdesk.settings import Settings
from nightdesk.triggers.event_depth import DEPTH_HEADER
from nightdesk.values import Json, utc_now


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


async def check(settings: Settings, address: str) -> str:
    """What may be shown of the address. Raises AddressError."""
    try:
        url = httpx2.URL(address)
        host = url.raw_host.decode()
    except httpx2.InvalidURL, UnicodeError:
        raise AddressError("This is not a web address. Write it like https://example.com/hook.") from None
    await resolve(settings, host, DEFAULT_PORTS[url.scheme] if url.port is None else url.port)
    return f"Webhook at {url.netloc.decode()}"


async def send(settings: Settings, secrets: Json, delivery: Delivery) -> Reply:
    event = {
        "type": delivery.type,
        "id": delivery.event_id,
        "timestamp": delivery.created_at.isoformat(),
        "data": delivery.data,
        "url": settings.url + delivery.path,
        "depth": delivery.depth,
    }
    body, now = json.dumps(event), utc_now().replace(microsecond=0)
    headers = {
        "Content-Type": "application/json",
        DEPTH_HEADER: str(delivery.depth),
        "webhook-id": delivery.event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secrets["signing"]).sign(delivery.event_id, now, body),
    }
    return await exchange(settings, deadline(), "POST", secrets["address"], headers, body.encode())
