"""Reading and working a fenced browser, for a model that knows a page as text and numbered controls."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from math import ceil
from urllib.parse import urljoin

lazy from playwright.async_api import BrowserContext, Dialog, ElementHandle, Error, JSHandle, Page, Request

from nightdesk.browser.arming import Arming
from nightdesk.browser.fence import HEIGHT, WIDTH, Fence, fenced
from nightdesk.errors import BrowserError
from nightdesk.values import Json

CONTROLS = files("nightdesk.browser").joinpath("controls.js").read_text("utf-8")
MOST = {"controls": 3000, "text": 500_000}
PART_TEXT, PART_CONTROLS = 12_000, 150
MOST_NOTES, MOST_TABS, MOST_FRAMES, TALLEST = 5, 5, 10, 10 * HEIGHT
ACTION_MS, LOAD_MS = 5000, 30_000
QUIET_SECONDS, SETTLE_SECONDS = 0.25, 5


@dataclass(frozen=True)
class DialogAnswer:
    """How confirm() and prompt() are answered. `text` is the input for prompt()."""

    accept: bool = False
    text: str | None = None


class Tab:
    """It follows the newest popup that is on the sites."""

    _context: BrowserContext

    def __init__(self, fence: Fence, arming: Arming) -> None:
        self.fence, self.arming = fence, arming
        # The controls as the model was last told them, and where each one is.
        self.lines: list[str] = []
        self._places: list[tuple[JSHandle, int]] = []
        self._notes: dict[str, None] = {}
        self._dialog_answer = DialogAnswer()
        self._dismissed_messages: list[str] = []
        self._loading: set[Request] = set()
        self._stirred = asyncio.Event()

    @asynccontextmanager
    async def opened(self, state: Json | None) -> AsyncIterator[None]:
        async with fenced(self.fence, state, self.note) as self._context:
            self._context.set_default_timeout(ACTION_MS)
            self._context.set_default_navigation_timeout(LOAD_MS)
            self._context.on("page", self._adopt)
            self._context.on("dialog", self._handle_dialog)
            self._context.on("request", lambda request: self._track(request, True))
            self._context.on("requestfinished", lambda request: self._track(request, False))
            self._context.on("requestfailed", lambda request: self._track(request, False))
            await self.arming.install(self._context)
            await self._context.new_page()
            yield

    def note(self, text: str) -> None:
        self._notes[text] = None
        if len(self._notes) > MOST_NOTES:
            del self._notes[next(iter(self._notes))]

    def take_notes(self) -> list[str]:
        notes, self._notes = list(self._notes), {}
        return notes

    async def _adopt(self, page: Page) -> None:
        page.on("download", lambda _: self.note("The page offered a download. Downloads are off."))
        page.on("filechooser", lambda _: self.note("The page asked for a file. Uploads are off."))
        self._stirred.set()
        if len(self._context.pages) > MOST_TABS:
            await self._context.pages[1].close()

    @contextmanager
    def answer_dialogs(self, answer: DialogAnswer) -> Iterator[list[str]]:
        """Yields a list that receives the message of the first confirm() or prompt() dismissed within the block."""
        self._dialog_answer, self._dismissed_messages = answer, []
        try:
            yield self._dismissed_messages
        finally:
            self._dialog_answer, self._dismissed_messages = DialogAnswer(), []

    async def _handle_dialog(self, dialog: Dialog) -> None:
        if dialog.type == "beforeunload":
            return await dialog.accept()
        answer, message = self._dialog_answer, dialog.message[:200]
        if dialog.type == "alert" or answer.accept:
            self.note(f"A dialog was accepted. It said: {message!r}")
            return await dialog.accept(dialog.default_value if answer.text is None else answer.text)
        self.note(f"A dialog was dismissed. It said: {message!r}")
        if not self._dismissed_messages:
            self._dismissed_messages.append(message)
        return await dialog.dismiss()

    def _track(self, request: Request, loading: bool) -> None:
        (self._loading.add if loading else self._loading.discard)(request)
        self._stirred.set()

    async def _settle(self) -> None:
        """Until the network has been quiet for a moment. What is still loading after that is never waited for again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_SECONDS):
                while True:
                    self._stirred.clear()
                    await asyncio.wait_for(self._stirred.wait(), None if self._loading else QUIET_SECONDS)
        self._loading.clear()

    @property
    def page(self) -> Page:
        if not (pages := self._context.pages):
            raise BrowserError("The page closed the browser's last tab.", "browser_gone")
        return next((page for page in reversed(pages) if self.fence.admits(page.url)), pages[0])

    def _shown(self) -> Page:
        if not self.fence.admits(self.page.url):
            raise BrowserError("No page of the attached sites is open. Sign in, or open one.")
        return self.page

    async def open(self, url: str, base: str | None = None) -> None:
        with suppress(ValueError):
            url = urljoin(base or self.page.url, url.strip())
        if not self.fence.admits(url):
            raise BrowserError(self.fence.refusal(url))
        await self.page.goto(url, wait_until="domcontentloaded")

    def forget_controls(self) -> None:
        self.lines, self._places = [], []

    async def read(self, part: int = 1) -> str:
        await self._settle()
        page, texts = self._shown(), []
        self.forget_controls()
        frames = [frame for frame in page.frames if frame.url]
        is_truncated = len(frames) > MOST_FRAMES
        for frame in frames[:MOST_FRAMES]:
            try:
                found = await frame.evaluate_handle(CONTROLS, MOST)
                text, lines = await found.evaluate("({text, lines}) => [text, lines]")
            except Error:
                if frame is page.main_frame:
                    raise
                continue
            is_truncated |= (
                len(lines) >= MOST["controls"] or len(text.encode("utf-16-le", "replace")) >= 2 * MOST["text"]
            )
            texts.append(re.sub(r"\n\s*\n", "\n", str(text).strip()))
            self.lines += map(str, lines)
            self._places += [(found, place) for place in range(len(lines))]
        text = "\n".join(filter(None, texts))
        if is_truncated:
            self.note("The page is too large to be read whole. Some text, controls or frames are left out.")
        parts = max(ceil(len(text) / PART_TEXT), ceil(len(self.lines) / PART_CONTROLS), 1)
        numbered = [f"[{number}] {line}" for number, line in enumerate(self.lines, 1)]
        shown = [f"Page: {(await page.title())[:200]}", f"Address: {page.url.partition('#')[0][:500]}", ""]
        shown += [text[(part - 1) * PART_TEXT : part * PART_TEXT], "", "Controls:"]
        shown += numbered[(part - 1) * PART_CONTROLS : part * PART_CONTROLS] or ["none"]
        return "\n".join([*shown, f"This is part {part} of {parts}."] if max(part, parts) > 1 else shown)

    async def _control(self, number: int) -> ElementHandle:
        self._shown()
        if not 1 <= number <= len(self._places):
            raise BrowserError(f"The page has no control {number}. Read it again.")
        found, place = self._places[number - 1]
        element = (await found.evaluate_handle("({elements}, place) => elements[place]", place)).as_element()
        if element is None:
            raise BrowserError(f"Control {number} is gone. Read the page again.")
        return element

    async def click(self, number: int) -> None:
        element = await self._control(number)
        # Chromium hands a mailto: link and its like to other programs.
        link = str(await element.evaluate("(one) => one.closest('a[href]')?.href ?? 'http'"))
        if re.match(r"(?!http|javascript:|blob:)[a-z][a-z0-9+.-]*:", link):
            raise BrowserError(self.fence.refusal(link))
        await element.click()

    async def type(self, number: int, text: str, submit: bool) -> None:
        element = await self._control(number)
        is_list = await element.evaluate("(one) => one.localName == 'select'")
        await (element.select_option(text) if is_list else element.fill(text))
        if submit:
            await element.press("Enter")

    async def screenshot(self) -> bytes:
        return await self._shown().screenshot(
            full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": TALLEST}, timeout=LOAD_MS
        )

    async def restore_session_storage(self, state: Json) -> None:
        """Fill sessionStorage from `state`, in a blank document of the saved origin, with no request to the site."""
        if not ((entries := state.get("session_storage")) and self.fence.admits(state["url"])):
            return
        page = self.page
        await page.route("**/*", lambda route: route.fulfill(content_type="text/html", body=""))
        try:
            await page.goto(urljoin(state["url"], "/?blank"))
            await page.evaluate("(entries) => entries.forEach((entry) => sessionStorage.setItem(...entry))", entries)
        finally:
            await page.unroute("**/*")

    async def state(self) -> Json:
        """All that another browser needs to carry on."""
        session_storage = []
        with suppress(Error):  # The page is blank, or navigating.
            session_storage = await self.page.evaluate("Object.entries(sessionStorage)")
        return {
            "session_storage": session_storage,
            "storage": await self._context.storage_state(indexed_db=True),
            "url": self.page.url,
            "lines": self.lines,
        }
