"""What each browser tool does. All but the screenshot answer with the page as it then is."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

lazy from playwright.async_api import Error

from nightdesk.browser import signin, visits
from nightdesk.browser.access import Access, access_of
from nightdesk.browser.launch import first_line
from nightdesk.browser.tab import DialogAnswer, Tab
from nightdesk.browser.verification import SITE_REJECTED
from nightdesk.browser.visits import Visit
from nightdesk.errors import BrowserError, OutcomeUnknownError, Refusal, ToolError
from nightdesk.passkeys import approvals
from nightdesk.runs.artifacts import write_artifact
from nightdesk.tools.base import Calling
from nightdesk.values import utc_now

STEP_SECONDS = 60
# The broker's deadline comes first, and gives the reason.
APPROVAL_SECONDS = (approvals.LIFETIME + approvals.TO_COLLECT).total_seconds() + 10
RELOADED = "Nothing was done: the browser had been closed, and the page is not as you left it. It now reads:"


async def _access(calling: Calling) -> Access:
    def look() -> Access:
        with calling.desk.db.read() as session:
            return access_of(session, calling.run, utc_now())

    try:
        return await asyncio.to_thread(look)
    except ToolError:
        visits.close(calling.run.id)
        raise


@asynccontextmanager
async def _step(
    calling: Calling, access: Access, seconds: float = STEP_SECONDS, *, has_side_effects: bool = False
) -> AsyncIterator[Visit]:
    """An ordinary failure leaves the browser open, and is told with what the guards refused meanwhile."""
    failure = None
    try:
        async with visits.visiting(calling.desk, access) as visit, asyncio.timeout(seconds):
            try:
                yield visit
            except (Error, BrowserError, Refusal) as error:
                cause = first_line(error) if isinstance(error, Error) else str(error)
                failure = "\n".join([cause, *visit.tab.take_notes()])
    except BrowserError as error:
        failure = str(error)
    except TimeoutError:
        failure = "The page stopped answering, so the browser was closed. Open a page again."
        if has_side_effects:
            raise OutcomeUnknownError(f"{failure} The site may have carried the action out.") from None
    if failure:
        raise ToolError(failure)


async def _page(visit: Visit, part: int = 1) -> str:
    text = await visit.tab.read(part)
    return "\n".join([*(f"Note: {note}" for note in visit.tab.take_notes()), text])


async def _catch_up(visit: Visit, *, same_controls: bool = False) -> None:
    """Load the page at which an earlier browser left off. A control's number holds only if the page is the same."""
    left, visit.left_off = visit.left_off, None
    if left and visit.tab.fence.admits(left["url"]):
        await visit.tab.restore_session_storage(left)
        await visit.tab.open(left["url"])
        visit.tab.note("The browser had been closed, so this page was reloaded. Text typed earlier is gone.")
        if same_controls:
            page = await _page(visit)
            if visit.tab.lines != left["lines"]:
                raise BrowserError(f"{RELOADED}\n{page}")


async def open_page(calling: Calling, url: str) -> str:
    async with _step(calling, await _access(calling)) as visit:
        left, visit.left_off = visit.left_off, None
        if left:
            await visit.tab.restore_session_storage(left)
        await visit.tab.open(url, left["url"] if left else None)
        return await _page(visit)


async def read(calling: Calling, part: int) -> str:
    async with _step(calling, await _access(calling)) as visit:
        await _catch_up(visit)
        return await _page(visit, part)


async def click(calling: Calling, control: int, confirm: bool, dialog_text: str | None) -> str:
    return await _use_control(calling, lambda tab: tab.click(control), DialogAnswer(confirm, dialog_text))


async def type_text(
    calling: Calling, control: int, text: str, submit: bool, confirm: bool, dialog_text: str | None
) -> str:
    return await _use_control(calling, lambda tab: tab.type(control, text, submit), DialogAnswer(confirm, dialog_text))


async def _use_control(calling: Calling, action: Callable[[Tab], Awaitable[None]], answer: DialogAnswer) -> str:
    """An action that a dismissed dialog cancelled is a failure."""
    async with _step(calling, await _access(calling), has_side_effects=True) as visit:
        await _catch_up(visit, same_controls=True)
        with visit.tab.answer_dialogs(answer) as dismissed_messages:
            await action(visit.tab)
            try:
                page = await _page(visit)
            except Error as error:
                cause = f"The action was sent, but the page that followed could not be read: {first_line(error)}"
                raise OutcomeUnknownError(cause) from None
        if dismissed_messages:
            raise BrowserError(
                f"The action was cancelled, because the page asked {dismissed_messages[0]!r} and that dialog was"
                f" dismissed. To accept it, repeat the call with confirm set to true.\n{page}"
            )
        return page


async def screenshot(calling: Calling) -> str:
    name = f"screenshot-{calling.run.steps}.png"
    async with _step(calling, await _access(calling)) as visit:
        if visit.left_off:
            await _catch_up(visit)
            await _page(visit)
            visit.tab.forget_controls()
        picture = await visit.tab.screenshot()

    def keep() -> None:
        artifact = write_artifact(calling.desk, calling.run, name, "image/png", picture, utc_now())
        with calling.desk.db.write() as session:
            session.add(artifact)

    await asyncio.to_thread(keep)
    return f"The owner will find it with this run, as {name}."


async def sign_in(calling: Calling, site: str | None, account: str | None, press: list[str]) -> str:
    access = await _access(calling)
    passkey = access.passkey_for(site, account)
    async with _step(calling, access, APPROVAL_SECONDS + 2 * STEP_SECONDS) as visit:
        begun = await asyncio.to_thread(visit.broker.begin, calling.run, passkey, utc_now())
        left, visit.left_off = visit.left_off, None
        if left:
            await visit.tab.restore_session_storage(left)
        record_result = partial(visit.broker.record_site_result, access.grant.id, passkey.id)
        try:
            async with visit.tab.arming.armed(begun["ticket"]) as ceremony:
                how = {"account": passkey.user_name, "press": press, "wait_seconds": APPROVAL_SECONDS}
                reply = await signin.sign_in(visit.tab.page, ceremony, begun["signinUrl"], **how)  # type: ignore[arg-type]
        except (Error, BrowserError) as error:
            code = error.code if isinstance(error, BrowserError) else None
            # Many sites redirect a signed-in browser away from their sign-in page.
            is_redirected = code == signin.NO_PASSKEY_PROMPT and visit.tab.page.url != begun["signinUrl"]
            if is_redirected and passkey.id in visit.signed_in_ids:
                return f"{passkey.user_name} signed in earlier in this run.\n{await _page(visit)}"
            if code == SITE_REJECTED:
                await asyncio.to_thread(record_result, str(error))
            cause = str(error) if code else first_line(error)
            raise BrowserError(f"It is not signed in to {passkey.rp_id}. {cause}") from None
        if reply["state"] != "ok":
            await asyncio.to_thread(partial(visit.broker.check_welcome, passkey, asking=False))
            raise BrowserError(f"It is not signed in to {passkey.rp_id}. {reply['because']}")
        visit.signed_in_ids.add(passkey.id)
        await asyncio.to_thread(record_result, None)
        return f"The site accepted the passkey of {passkey.user_name}.\n{await _page(visit)}"
