"""One request to a channel's server: through the guard, with no redirect, bounded in time and size."""

import asyncio
import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from urllib.parse import unquote

import httpx2

from nightdesk.errors import AddressError
from nightdesk.headers import header_date, printable_line
from nightdesk.network.client import guarded_client
from nightdesk.settings import Settings
from nightdesk.values import utc_now

SECONDS_PER_ATTEMPT = 15
MOST_READ = 256 << 10
MOST_KEPT = 300
TRY_LATER = (408, 425, 429)


@dataclass(frozen=True)
class Reply:
    """How a request ended. It succeeded if there is no `error`."""

    error: str | None = None
    permanent: bool = False
    status: int | None = None
    content: bytes = b""
    retry_after: timedelta = timedelta()
    # For text that was split: how many messages this attempt sent, and whether text was omitted.
    sent_parts: int = 0
    truncated: bool = False


def deadline() -> float:
    """For an attempt that begins now, on the event loop's clock."""
    return asyncio.get_running_loop().time() + SECONDS_PER_ATTEMPT


async def exchange(
    settings: Settings, until: float, method: str, url: str, headers: Mapping[str, str], content: bytes
) -> Reply:
    sent = httpx2.Headers(headers)
    sent["Accept-Encoding"] = "identity"
    response, read = None, b""
    try:
        async with (
            asyncio.timeout_at(until),
            guarded_client(settings) as client,
            client.stream(method, url, headers=sent, content=content) as response,
        ):
            async for chunk in response.aiter_raw():
                if len(read := read + chunk) >= MOST_READ:
                    break
    except AddressError as error:
        return Reply(str(error), permanent=not error.retryable)
    except httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError:
        return Reply("The address holds a character that cannot be sent.", permanent=True)
    except TimeoutError, httpx2.TimeoutException:
        if response is None:
            return Reply("The server did not answer in time.")
    except (httpx2.HTTPError, OSError) as error:
        if response is None:
            return Reply(f"The connection failed ({str(error).rstrip('.') or type(error).__name__}).")
    assert response is not None
    return _judged(response, read[:MOST_READ])


def _judged(response: httpx2.Response, content: bytes) -> Reply:
    status = response.status_code
    if response.is_success:
        return Reply(status=status, content=content)
    error = f"The server answered {status} {httpx2.codes.get_reason_phrase(status)}".rstrip() + "."
    if response.is_redirect:
        error += " Redirects are not followed: give the final address."
    wait = retry_after(response.headers.get("Retry-After", ""), utc_now())
    return Reply(error, status < 500 and status not in TRY_LATER, status, content, wait)


def retry_after(header: str, now: datetime) -> timedelta:
    if re.fullmatch(r"[0-9]{1,9}", header):
        return timedelta(seconds=int(header))
    return max((header_date(header) or now) - now, timedelta())


def fit_to_keep(text: str, address: str, destination: str) -> str:
    """One short line. A server may quote the request, so whatever `destination` does not show of `address` is cut."""
    rest = address.partition("://")[2]
    parts = {part for piece in re.split(r"[/:@?&=#,]", rest) for part in (piece, unquote(piece))}
    if "@" in rest:
        parts.add(base64.b64encode(unquote(rest.partition("@")[0]).encode()).decode())
    for secret in sorted(parts, key=len, reverse=True):
        if len(secret) > 3 and secret.lower() not in destination.lower():
            text = text.replace(secret, "…")
    return printable_line(text[: 10 * MOST_KEPT])[:MOST_KEPT]
