"""The tool that reads a web address."""

import asyncio
import re
import ssl
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import httpx2
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from nightdesk.charsets import decode_markup, decode_text
from nightdesk.errors import AddressError, PermanentToolError, ToolError
from nightdesk.network.client import guarded_client
from nightdesk.network.hosts import DEFAULT_PORTS
from nightdesk.tools.base import Tool, ToolContext, define_tool
from nightdesk.tools.readable import Page, is_blank, parse_page
from nightdesk.tools.results import as_result
from nightdesk.tools.snapshots import LegacyTexts, decode_legacy, upgrade_snapshot

LARGEST_BODY = 5 * 1024 * 1024
SECONDS = 30.0
MOST_REDIRECTS = 5
ERROR_EXCERPT = 1000
ERROR_BODY_BYTES = 65_536
TEXT_ONLY_HINT = "Use the URL of an HTML, JSON, XML or plain text version."
# The client errors that the same request may not get again.
TRANSIENT_CLIENT_STATUSES = (408, 409, 421, 423, 425, 429)
HTML_TYPES = ("text/html", "application/xhtml+xml")
TEXT_TYPE = re.compile(r"text/.*|application/(.*\+|x-)?(json|ndjson|jsonl|xml|yaml|toml|javascript|csv|sh)")
# "localhost:8080" has none.
SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d+(?:[/?#]|$))", re.IGNORECASE)


class FetchUrl(BaseModel):
    url: str = Field(min_length=1, max_length=8000, description="An http or https address.")
    # Here so that a caller who asks for a POST is refused, and not given a GET.
    method: SkipJsonSchema[Literal["GET", "get"]] = "GET"
    # Set by the watch_page node: a page with no text is an error, and a snapshot in an older format is upgraded.
    watch: SkipJsonSchema[bool] = False


@dataclass(frozen=True)
class Download:
    url: str
    media_type: str
    charset: str | None
    body: bytes


def _with_scheme(url: str) -> str:
    return url if SCHEME.match(url) else f"https://{url}"


def web_address(text: str) -> httpx2.URL:
    """Raises ValueError for one that no fetch could take."""
    with suppress(httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL(_with_scheme(text))
        if url.scheme in DEFAULT_PORTS and re.fullmatch(rb"[\w:][\w.:-]*", url.raw_host) and (url.port or 0) < 65536:
            return url
    raise ValueError("This is not an http or https address. Write it like https://example.com/page.")


async def _fetch(context: ToolContext, call: FetchUrl) -> str:
    download = await _download_url(context, call.url.strip())
    return await asyncio.to_thread(_extract_text, context, download, watch=call.watch)


async def _download_url(context: ToolContext, url: str) -> Download:
    try:
        async with asyncio.timeout(SECONDS), guarded_client(context.settings) as client:
            return await _follow(client, client.build_request("GET", _with_scheme(url)))
    except AddressError as error:
        raise (ToolError if error.retryable else PermanentToolError)(str(error)) from None
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise PermanentToolError(f"The address is not valid: {error}") from None
    except TimeoutError, httpx2.TimeoutException:
        raise ToolError(f"The site did not answer in time. A fetch may take {SECONDS:g} s.") from None
    except httpx2.HTTPError as error:
        error_type = PermanentToolError if _is_certificate_error(error) else ToolError
        raise error_type(as_result(f"The fetch failed: {str(error) or type(error).__name__}")) from None


def _is_certificate_error(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


async def _follow(client: httpx2.AsyncClient, request: httpx2.Request) -> Download:
    """The client's own way to follow redirects reads each one's body, however large."""
    for _ in range(MOST_REDIRECTS + 1):
        async with aclosing(await client.send(request, stream=True)) as response:
            if response.next_request is None:
                return await _read(response)
            request = response.next_request
    raise PermanentToolError(f"The address redirects more than {MOST_REDIRECTS} times.")


async def _read(response: httpx2.Response) -> Download:
    media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    textual = not media_type or TEXT_TYPE.fullmatch(media_type)
    body = await _body(response, LARGEST_BODY if response.is_success else ERROR_BODY_BYTES) if textual else b""
    # Without the password that the address may hold, which every relative link would repeat.
    download = Download(str(response.url.copy_with(userinfo=b"")), media_type, response.charset_encoding, body)
    if not response.is_success:
        text = await asyncio.to_thread(lambda: _parse_source(download, _decode_body(download)).text)
        status = f"{response.status_code} {response.reason_phrase}".strip()
        is_transient = response.is_server_error or response.status_code in TRANSIENT_CLIENT_STATUSES
        error_type = ToolError if is_transient else PermanentToolError
        raise error_type(as_result(f"The site answered {status}.\n{text[:ERROR_EXCERPT]}".rstrip()))
    if not textual:
        raise PermanentToolError(f"The address holds {media_type[:100]}, which is not text. {TEXT_ONLY_HINT}")
    if len(body) > LARGEST_BODY:
        raise PermanentToolError(f"The page is larger than {LARGEST_BODY >> 20} MB, the most that is fetched.")
    return download


async def _body(response: httpx2.Response, limit: int) -> bytes:
    """Stops once past `limit`. The client decompresses a megabyte at a time."""
    body = bytearray()
    async with aclosing(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > limit:
                break
    return bytes(body)


def _extract_text(context: ToolContext, download: Download, *, watch: bool) -> str:
    source = _decode_body(download)
    if not download.media_type and ("\0" in source or source.startswith("%PDF-")):
        raise PermanentToolError(f"The address holds binary data, which is not text. {TEXT_ONLY_HINT}")
    page = _parse_source(download, source)
    if watch and not page.has_content:
        if page.has_script:
            raise ToolError(
                "The page has no text until its JavaScript runs, and a fetch runs no scripts. Watch the URL that the"
                " page loads its data from, such as a JSON endpoint or a feed."
            )
        raise ToolError("The page has no text: the site answered with a blank page.")
    if watch:
        upgrade_snapshot(context, page.text, partial(_render_legacy_texts, download, source))
    return page.text


def _render_legacy_texts(download: Download, source: str) -> LegacyTexts:
    render = partial(_parse_source, download, include_input_labels=False)
    return LegacyTexts(render(decode_legacy(download.body, download.charset)).text, render(source).text)


def _decode_body(download: Download) -> str:
    is_markup = not download.media_type or download.media_type.endswith(("html", "xml"))
    return (decode_markup if is_markup else decode_text)(download.body, download.charset)


def _parse_source(download: Download, source: str, *, include_input_labels: bool = True) -> Page:
    has_html_prefix = source.lstrip()[:14].lower().startswith(("<!doctype", "<html"))
    if download.media_type in HTML_TYPES or (not download.media_type and has_html_prefix):
        return parse_page(source, download.url, include_input_labels=include_input_labels)
    return Page(source, has_content=not is_blank(source))


FETCH: Tool = define_tool(
    "fetch_url",
    "Fetch a web page or another text document with GET. HTML comes back as plain text with its links.",
    "network",
    FetchUrl,
    _fetch,
)
