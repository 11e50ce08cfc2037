"""Deciding whether a site accepted a passkey signature, from its HTTP responses and the page that follows."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote_to_bytes, urlsplit

lazy from playwright.async_api import Error, Page, Request, Response
lazy from playwright.async_api import TimeoutError as PageTimeout

from nightdesk.base64url import decoded
from nightdesk.browser.arming import Ceremony
from nightdesk.errors import BrowserError
from nightdesk.values import Json

# Codes of BrowserError.
SITE_REJECTED, SIGN_IN_UNVERIFIED = "site_rejected", "sign_in_unverified"
RESPONSE_TIMEOUT_SECONDS, PAGE_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS = 30, 10, 0.3
SETTLE_TIMEOUT_MS = 5000
RESULT_FIELDS = ("verified", "success", "ok", "authenticated")
# These statuses say nothing about the passkey.
TRANSIENT_STATUSES = (408, 429)
SIGN_IN_NAME = re.compile(r"(sign|log).?in|pass ?key|security key", re.IGNORECASE)
PASSKEY_SIGN_IN_NAME = re.compile(r"^((sign|log).?in|continue) (with|using) .{0,10}pass ?key", re.IGNORECASE)
FAILURE_URL = re.compile(r"\b(error|failed|failure|denied|unauthorized)\b(?!=(&|$|0|false))", re.IGNORECASE)
FAILURE_TEXT = re.compile(
    r"\b(sign.?in|log.?in|authentication|verification) (has |was )?(failed|unsuccessful)"
    r"|\b(could ?n.?t|cannot|can.t|unable to|failed to) ((sign|log) (you )?in|authenticate|verify)"
    r"|\b(unknown|invalid|unrecogni[sz]ed) (passkey|credential)"
    r"|\b(passkey|credential) (is |was )?(not (recogni[sz]ed|registered|found|valid)|invalid|rejected)",
    re.IGNORECASE,
)


def contains_signature(data: bytes, signature: str) -> bool:
    """Whether `data` has the base64url `signature` as raw bytes, hex, or either base64 alphabet, escaped or not."""
    raw = decoded(signature)
    text = unquote_to_bytes(data).replace(b"\\/", b"/").translate(bytes.maketrans(b"+/", b"-_"))
    return raw in data or signature.encode() in text or raw.hex().encode() in text.lower()


def parse_result(body: object) -> bool | None:
    """The site's result in a JSON response body, or None if the body states none."""
    if not isinstance(body, dict):
        return None
    flags = [body[name] for name in RESULT_FIELDS if isinstance(body.get(name), bool)]
    if False in flags or body.get("error") or body.get("errors") or body.get("status") in ("error", "failed"):
        return False
    return True if flags or body.get("status") in ("ok", "success") else None


class SignInMonitor:
    """Observes one page from before its passkey prompt until the site has answered the signature."""

    def __init__(self, page: Page, ceremony: Ceremony) -> None:
        self._page, self._ceremony = page, ceremony
        # The request that carried the signature to the site, if its encoding is a known one.
        self._submission: Request | None = None
        self._submission_ended = asyncio.Event()
        self._document_status = 200
        self._result: bool | None = None
        self._failure: BrowserError | None = None
        self._prompt_url, self._prompt_text = page.url, ""

    @contextmanager
    def observe(self) -> Iterator[None]:
        listeners: Json = {
            "request": self._handle_request,
            "response": self._handle_response,
            "requestfailed": self._handle_failed_request,
        }
        for event, listener in listeners.items():
            self._page.context.on(event, listener)  # type: ignore[call-overload]
        try:
            yield
        finally:
            for event, listener in listeners.items():
                self._page.context.remove_listener(event, listener)

    async def record_prompt_page(self) -> None:
        self._prompt_url = self._page.url
        with suppress(Error):  # The page is navigating.
            self._prompt_text = await self._page.inner_text("body")

    def _handle_request(self, request: Request) -> None:
        outcome = self._ceremony.outcome
        signature = outcome.done() and outcome.result().get("signature")
        data = request.url.encode() + (request.post_data_buffer or b"")
        if signature and not self._submission and contains_signature(data, signature):
            self._submission = request

    async def _handle_response(self, response: Response) -> None:
        with suppress(Error):  # The request has no frame.
            if response.request.is_navigation_request() and response.frame == self._page.main_frame:
                self._document_status = response.status
        if response.request != self._submission:
            return
        with suppress(Error, ValueError):  # The body is not JSON, or the page has navigated.
            self._result = parse_result(await response.json())
        if response.status >= 500 or response.status in TRANSIENT_STATUSES:
            cause = f"The site answered the signature with HTTP {response.status}."
            self._failure = BrowserError(cause, SIGN_IN_UNVERIFIED)
        elif response.status >= 400 or self._result is False:
            detail = f"HTTP {response.status}" if response.status >= 400 else "its response reports an error"
            self._failure = BrowserError(f"The site rejected the passkey ({detail}).", SITE_REJECTED)
        self._submission_ended.set()

    def _handle_failed_request(self, request: Request) -> None:
        if request == self._submission and request.existing_response is None:
            cause = f"The signature did not reach the site ({request.failure})."
            self._failure = BrowserError(cause, SIGN_IN_UNVERIFIED)
            self._submission_ended.set()

    async def verify_sign_in(self, button_name: str | None) -> None:
        """Raise BrowserError unless the site let the browser in. `button_name` is the button that led to the prompt."""
        await self._wait_for_site()
        deadline = asyncio.get_running_loop().time() + PAGE_TIMEOUT_SECONDS
        while self._failure is None:
            try:
                error = await self._find_page_error(button_name)
            except Error:
                error = BrowserError("The page did not finish loading after the signature.", SIGN_IN_UNVERIFIED)
            if error is None:
                return
            if asyncio.get_running_loop().time() > deadline:
                raise error
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        raise self._failure

    async def _wait_for_site(self) -> None:
        # A site may stay at one URL, and its network may never be idle.
        for _ in range(round(SETTLE_TIMEOUT_MS / 1000 / POLL_INTERVAL_SECONDS)):
            if self._failure or self._page.url != self._prompt_url:
                break
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        try:
            if self._submission:
                await asyncio.wait_for(self._submission_ended.wait(), RESPONSE_TIMEOUT_SECONDS)
        except TimeoutError:
            cause = f"The site did not answer the signature within {RESPONSE_TIMEOUT_SECONDS} seconds."
            raise BrowserError(cause, SIGN_IN_UNVERIFIED) from None
        with suppress(PageTimeout):
            await self._page.wait_for_load_state("networkidle", timeout=SETTLE_TIMEOUT_MS)

    async def _find_page_error(self, button_name: str | None) -> BrowserError | None:
        page, url = self._page, urlsplit(self._page.url)
        if self._document_status >= 400 and page.url != self._prompt_url:
            return BrowserError(f"The page after the sign-in is HTTP {self._document_status}.", SIGN_IN_UNVERIFIED)
        if url.scheme not in ("http", "https"):
            return BrowserError("The page after the sign-in could not be loaded.", SIGN_IN_UNVERIFIED)
        if self._result:
            return None
        # Without a submission it is not known that the site saw the signature.
        code = SITE_REJECTED if self._submission else SIGN_IN_UNVERIFIED
        messages = await page.locator(":is(h1, h2, [role=alert], [role=status]):visible").all_inner_texts()
        if message := next(filter(FAILURE_TEXT.search, messages), None):
            return BrowserError(f"The site did not accept the passkey. It says: {message[:200]!r}", code)
        if page.url != self._prompt_url and FAILURE_URL.search(f"{url.path}?{url.query}"):
            return BrowserError(f"The site answered with its error page {url.path[:200]}.", code)
        if await self._has_sign_in_controls(button_name):
            return BrowserError("The site still shows its sign-in page after the signature.", code)
        is_unchanged = (page.url, await page.inner_text("body")) == (self._prompt_url, self._prompt_text)
        if is_unchanged and not self._submission:
            return BrowserError("The page did not react to the signature.", SIGN_IN_UNVERIFIED)
        return None

    async def _has_sign_in_controls(self, button_name: str | None) -> bool:
        for frame in self._page.frames:
            controls = frame.locator("input[autocomplete~=webauthn]:visible")
            for role in ("button", "link"):
                controls = controls.or_(frame.get_by_role(role, name=PASSKEY_SIGN_IN_NAME))
                # A generic name such as "Continue" may also be on the signed-in page.
                if button_name and SIGN_IN_NAME.search(button_name):
                    controls = controls.or_(frame.get_by_role(role, name=button_name, exact=True))
            if await controls.count():
                return True
        return False
