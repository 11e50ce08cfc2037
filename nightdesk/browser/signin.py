"""Driving a site's sign-in page to its passkey prompt, and past it."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

lazy from playwright.async_api import Error, Locator, Page

from nightdesk.browser.arming import Ceremony
from nightdesk.browser.verification import SignInMonitor
from nightdesk.errors import BrowserError
from nightdesk.values import Json

PASSKEY_BUTTON = re.compile(
    r"^(?!.*\b(add|create|register|set up|sign up|learn|about|what|lost|without)\b).*(pass ?key|security key)",
    re.IGNORECASE,
)
FIND_SECONDS, CLICK_TIMEOUT_MS, LOOK_SECONDS = 10, 5000, 0.3
NO_PASSKEY_PROMPT = "no_passkey_prompt"


def host_in(site: str) -> str:
    """An agent may name a site by its host or by any address on it."""
    return site.strip().lower().split("://")[-1].partition("/")[0].partition(":")[0]


def rp_ids_for(host: str, held: Iterable[str]) -> set[str]:
    """Those of them that can sign in there. One that is the host itself wins over the domains above it."""
    above = {rp_id for rp_id in held if f".{host}".endswith(f".{rp_id}")}
    return {host} if host in above else above


async def sign_in(
    page: Page, ceremony: Ceremony, url: str, *, account: str | None, press: Sequence[str] = (), wait_seconds: float
) -> Json:
    """The broker's final reply, which may be a denial. Raises BrowserError if the site does not let the browser in.

    `press` names the buttons that lead to the prompt, where the usual one does not.
    """
    monitor = SignInMonitor(page, ceremony)
    with monitor.observe():
        response = await page.goto(url)
        try:
            button_name = await _trigger_prompt(page, ceremony, account, press or [PASSKEY_BUTTON], monitor)
        except BrowserError:
            if response and response.status >= 400:
                raise BrowserError(f"The sign-in page answered HTTP {response.status}.", "site_unavailable") from None
            raise
        await asyncio.wait([ceremony.outcome], timeout=wait_seconds)
        if not ceremony.outcome.done():
            raise BrowserError("The owner did not answer in time, so the question was withdrawn.", "wait_ran_out")
        if (reply := ceremony.outcome.result())["state"] == "ok":
            await monitor.verify_sign_in(button_name)
    return reply


async def _trigger_prompt(
    page: Page, ceremony: Ceremony, account: str | None, names: Sequence[str | re.Pattern[str]], monitor: SignInMonitor
) -> str | None:
    """Press the buttons in `names` until the page asks for a passkey. Returns the name of the last one pressed."""
    button_name = None
    await monitor.record_prompt_page()
    for name in names:
        if button := await _find(page, name, ceremony):
            await _name_account(page, account)
            await monitor.record_prompt_page()
            button_name = await button.evaluate("(one) => one.ariaLabel || one.textContent.trim() || one.value")
            await button.click(timeout=CLICK_TIMEOUT_MS)
    if not await _is_asked(ceremony, FIND_SECONDS):
        cause = ceremony.obstacle or f"The page asked for no passkey. {await _choices(page)}"
        raise BrowserError(cause, NO_PASSKEY_PROMPT)
    return button_name


async def _is_asked(ceremony: Ceremony, seconds: float) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(ceremony.asked.wait(), seconds)
    return ceremony.asked.is_set()


async def _find(page: Page, name: str | re.Pattern[str], ceremony: Ceremony) -> Locator | None:
    """None if the page asks by itself: a press would then put a second question to the owner."""
    for _ in range(round(FIND_SECONDS / LOOK_SECONDS)):
        if await _is_asked(ceremony, LOOK_SECONDS):
            return None
        for role in ("button", "link"):
            for frame in page.frames:
                with suppress(Error):  # The frame is gone, or navigating.
                    if await (found := frame.get_by_role(role, name=name)).count():
                        return found.first
    wanted = f"button named {name!r}" if isinstance(name, str) else "passkey button"
    raise BrowserError(f"The page has no {wanted}. {await _choices(page)}", NO_PASSKEY_PROMPT)


async def _name_account(page: Page, account: str | None) -> None:
    field = page.locator("input[autocomplete~=username]:visible:read-write").first
    if account and await field.count() and not await field.input_value():
        await field.fill(account)


async def _choices(page: Page) -> str:
    texts = await page.get_by_role("button").or_(page.get_by_role("link")).all_inner_texts()
    names = [" ".join(text.split())[:60] for text in texts if text.strip()][:20]
    return f"Name the way to the prompt in `press`. The page offers: {names}."
