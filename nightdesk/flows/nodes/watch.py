"""The node behind watch-url: fetch a page, compare it with last time, and report a change."""

import re

from nightdesk.errors import RunError
from nightdesk.flows import differences
from nightdesk.flows.effects import AskModel, ToolResult
from nightdesk.flows.nodes.base import Effects, Visit, node_type
from nightdesk.flows.nodes.tools import FLOW_RESULT_LIMIT, allowed_tools, run_tools
from nightdesk.models import untrusted
from nightdesk.models.messages import Question, Reply, ToolCall
from nightdesk.tools.fetch import web_address
from nightdesk.tools.snapshots import SNAPSHOT_FILE
from nightdesk.values import Json, digest

NO_REPORT_REPLY = "NOTHING_TO_REPORT"
INSTRUCTIONS = (
    "A web page that the user watches has changed. Below their request is the difference: a line that starts with -"
    " was removed, and one that starts with + was added. Your answer is sent to them as a notification: keep it short."
)
FILTER_INSTRUCTIONS = (
    " If their request limits what they want to hear about, and this change is clearly outside that limit, answer with"
    f" exactly {NO_REPORT_REPLY} and no other word. Nothing is sent then. When in doubt, write the notification."
)
NO_REPORT_PATTERN = re.compile(rf"[\s*`\"']*{NO_REPORT_REPLY.replace('_', '[_ ]')}[\s*`\"'.]*", re.IGNORECASE)
INVALID_BYTE_ESCAPE = re.compile(r"\\x[89a-f][0-9a-f]")


@node_type(
    "watch_page",
    needs_model=True,
    model_only_with="prompt",
    pin_checks={"url": web_address},
    required_tools=("fetch_url", "read_file", "write_file"),
)
def watch_page(visit: Visit) -> Effects[Json]:
    url = visit.text("url").strip()
    page = _output((yield from _call(visit, "fetch_url", url=url, watch=True)))
    heading = f"{url}\n"
    if len(heading + page) > FLOW_RESULT_LIMIT:
        message = f"The page has over {FLOW_RESULT_LIMIT:,} characters of text, which is too many to watch."
        raise RunError(message, retryable=False)
    _check_searchable(page, visit.text("contains"))
    recalled = yield from _call(visit, "read_file", file_path=SNAPSHOT_FILE)
    kept = "" if "No such file" in (recalled["error"] or "") else _output(recalled)
    before = kept.removeprefix(heading) if kept.startswith(heading) else None

    title, answer = _compare(url, visit.text("contains"), before, page)
    if title and before is not None and visit.text("prompt").strip():
        reply = yield from _ask(visit, url, before, page)
        if reply is None:
            title, answer = None, f"{url} has changed, and the model found nothing to report."
        else:
            answer = reply or answer
    # Last, so that an attempt that fails leaves the change for the next one to find.
    if page != before:
        saved = yield from _call(visit, "write_file", file_path=SNAPSHOT_FILE, content=heading + page)
        if not title:
            _output(saved)
        elif not saved["success"]:  # it may have been written all the same, and then no retry would find the change
            answer += f"\nThis may be reported again, since saving the page failed. {saved['error']}"
    notify = {"title": title, "body": answer, "changed": True} if title else {"changed": False}
    return {"response": answer, "notify": notify}


def _check_searchable(page: str, search_text: str) -> None:
    """Non-ASCII `search_text` can never match a page whose non-ASCII bytes are mostly invalid in its charset."""
    if search_text.isascii() or differences.shows(page, search_text):
        return
    if len(INVALID_BYTE_ESCAPE.findall(page)) > len(page) - len(page.encode("ascii", errors="ignore")):
        message = (
            f'The page cannot be searched for "{search_text}": it declares no charset or the wrong one, so its'
            " non-ASCII text cannot be decoded. Set contains to ASCII text, or remove it to be notified of any change."
        )
        raise RunError(message, retryable=False)


def _compare(url: str, wanted: str, before: str | None, page: str) -> tuple[str | None, str]:
    """The title of a notice, if there is news, and what to say."""
    if wanted.strip():
        there = differences.shows(page, wanted)
        if before is None or there == differences.shows(before, wanted):
            return None, f'"{wanted}" is {"on" if there else "not on"} {url}.'
        if there:
            return "The text has appeared", f'"{wanted}" has appeared on {url}.'
        return "The text has disappeared", f'"{wanted}" has disappeared from {url}.'
    if before is None:
        return None, f"Now watching {url}."
    old, new = differences.lines_of(before), differences.lines_of(page)
    if old == new:
        return None, f"{url} has not changed."
    return "The page has changed", f"{url} has changed.\n{differences.in_brief(old, new)}"


def _ask(visit: Visit, url: str, before: str, page: str) -> Effects[str | None]:
    """Return the notification's text, which may be empty, or None if the model decided against a notification."""
    difference, is_complete = differences.in_detail(differences.lines_of(before), differences.lines_of(page))
    shown = untrusted.marked(difference, digest([visit.given.run_id, difference])[:16])
    address, runtime = web_address(url).copy_with(userinfo=b"", query=None), visit.given.runtime
    question = Question(
        system=f"{INSTRUCTIONS}{FILTER_INSTRUCTIONS if is_complete else ''}\nThe page is {address}",
        history=[],
        messages=[{"role": "user", "content": visit.text("prompt") + shown}],
        provider=runtime.get("provider"),
        model=runtime.get("model"),
        thinking=runtime.get("thinking"),
        allow_empty_reply=True,
    )
    reply: Reply = yield AskModel(question, [])
    if not NO_REPORT_PATTERN.fullmatch(reply["text"]):
        return reply["text"].strip()
    # The model cannot dismiss changes that it was not shown.
    return None if is_complete else ""


def _call(visit: Visit, name: str, **arguments: str | bool) -> Effects[ToolResult]:
    call: ToolCall = {"call_id": f"call_{visit.number}_{name}", "name": name, "arguments": arguments}
    [result] = yield from run_tools(visit, [call], allowed_tools(visit, "allowed_tools"), FLOW_RESULT_LIMIT)
    return result


def _output(result: ToolResult) -> str:
    if not result["success"]:
        raise RunError(str(result["error"]), retryable=result.get("retryable", True))
    return result["output"] or ""
