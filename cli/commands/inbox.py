"""What needs a person, and answering it."""

import json
from contextlib import suppress
from typing import Annotated

import typer

from cli import views
from cli.client import Api, Json, connect, new_id
from cli.commands.options import AsJson
from cli.exits import Exit, Failure
from cli.naming import find, is_id_prefix, label, short_id
from cli.output import indented, note, one_line, print_json, say, status, when
from nightdesk.local_times import in_zone

app = typer.Typer()
MOST = 200
DELIVERY_LABELS = {"pending": "Sending to", "delivered": "Sent to", "cancelled": "Cancelled for"}


@app.command()
def inbox(
    seen: Annotated[bool, typer.Option("--seen", help="Mark what is printed as seen.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=MOST, help="The most items of each automation.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show what needs you: sign-ins and questions first, then failures and notifications."""
    api = connect()
    needed = api.get("/inbox", limit=MOST, items=limit, group=not as_json)
    (print_json if as_json else _show)(needed)
    if seen:
        for one in needed["automations"]:
            api.post(f"/automations/{one['automation_id']}/seen", {"attention_cursor": one["cursor"]})
        if "system" in needed:
            api.post("/inbox/seen", {"attention_cursor": needed["system"]["cursor"]})
    elif (needed["automations"] or "system" in needed) and not as_json:
        note(("`nightdesk inbox --seen` marks these as seen.", "dim"))


def _show(needed: Json) -> None:
    for approval in needed["approvals"]:
        views.approval(approval)
        say()
    for wait in needed["waits"]:
        views.wait(wait)
        say()
    for one in needed["proposals"]:
        say((f"{one_line(one['agent'])} proposes an automation", "yellow"), (f"  {one_line(one['title'])}", "bold"))
        say(f"  {one['trigger_text']}")
        say(f"  Activate or dismiss it at {one['url']}")
        say()
    if system := needed.get("system"):
        say(("Nightdesk", "bold"))
        _print_alerts(system["items"], "", system["unseen_count"] - len(system["items"]))
    for one in needed["automations"]:
        say((one_line(one["title"]), "bold"), (f"  {short_id(one)}", "dim"))
        _print_alerts(one["items"], one["title"], one["remaining_count"])
    if needed["has_more"]:
        note("There is more, which shows once these are answered or seen.")
    if not any(needed.get(section) for section in ("approvals", "proposals", "waits", "system", "automations")):
        note("Nothing needs you.")


def _print_alerts(items: list[Json], source_title: str, remaining_count: int) -> None:
    for item in items:
        details = when(item["at"]) + (f", occurrence {item['index']}" if item.get("index") else "")
        title = "" if item["title"] == source_title else f"  {one_line(item['title'])}"
        count = f" ({item['count']} times)" if item.get("count", 1) > 1 else ""
        state = ("resolved", "green") if "resolution" in item else status(item["kind"])
        say("  ", state, (f"  {details}", "dim"), title, count)
        if "resolution" in item:
            say((f"    {item['resolution']}", "dim"))
        # The body of any other resolved alert asks for an action that is no longer needed.
        if "body" in item and ("resolution" not in item or item["event"] in ("failed", "missed")):
            say(indented(indented(item["body"] if item["event"] in ("notified", "failed") else in_zone(item["body"]))))
        if item.get("truncated"):
            say((f"    `nightdesk logs {item['automation_id'][:8]}` has the whole text.", "dim"))
        for delivery in item["deliveries"]:
            state_text = DELIVERY_LABELS.get(delivery["status"], "Not delivered to")
            line = f"    {state_text} {one_line(delivery['channel'])}. {delivery.get('error', '')}"
            say((line.rstrip(), "red" if "error" in delivery else "dim"))
    if remaining_count:
        say((f"  and {remaining_count} newer", "dim"))
    say()


@app.command()
def answer(
    name: Annotated[str, typer.Argument(help="The automation, or the id that `inbox` shows.")],
    text: Annotated[str | None, typer.Argument(help="Your answer. For an event, a JSON object.")] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Let the tool calls run.")] = False,
    deny: Annotated[bool, typer.Option("--deny", help="Refuse the tool calls.")] = False,
    only: Annotated[list[str] | None, typer.Option(metavar="CALL_ID", help="Approve just this call.")] = None,
) -> None:
    """Answer a question, or approve or deny tool calls."""
    if (text is not None) + (approve or bool(only)) + deny > 1:
        raise Failure("Give only one of an answer, --approve and --deny.")
    api = connect()
    wait = _wait_named(api, name)
    payload = _approval(text, approve, deny, only) if wait["kind"] == "tool_approval" else _reply(wait, text)
    if payload is None:
        views.wait(wait, stderr=True)
        raise Failure("Add --approve or --deny." if wait["kind"] == "tool_approval" else "Add your answer, as text.")
    resume = {"wait_key": wait["wait_key"], "payload": payload}
    api.post("/commands", {"command_id": new_id(), "run_id": wait["run_id"], "type": "resume", "payload": resume})
    if wait["kind"] != "tool_approval":
        return say("Answered.")
    for call in wait["details"]:
        approved = payload["approved"] and (not only or call["call_id"] in only)
        say("Approved " if approved else "Denied ", views.tool_call(call))
    return None


def _wait_named(api: Api, name: str) -> Json:
    if is_id_prefix(name):
        waits: list[Json] = [one for one in api.get("/inbox")["waits"] if one["run_id"].startswith(name.lower())]
        if len(waits) > 1:
            raise Failure(f"{name!r} could be any of: {', '.join(one['run_id'] for one in waits)}.", Exit.NOT_FOUND)
        if waits:
            return waits[0]
    summary = find(api, name)
    if not summary["attention"]["waits"]:
        raise Failure(f"{label(summary)} is not waiting for an answer.", Exit.WRONG_STATE)
    return dict(summary["attention"]["waits"][0])


def _approval(text: str | None, approve: bool, deny: bool, only: list[str] | None) -> Json | None:
    if only:
        return {"approved": True, "tool_ids": only}
    approved = approve if approve or deny else {"yes": True, "no": False}.get((text or "").lower())
    return None if approved is None else {"approved": approved}


def _reply(wait: Json, text: str | None) -> Json | None:
    if text is None or not text.strip():
        return None
    if wait["kind"] == "ask_user":
        return {"response": text}
    with suppress(ValueError):
        if isinstance(event := json.loads(text, parse_constant=str), dict):
            return {"payload": event}
    raise Failure("""This waits for an event, which is a JSON object such as '{"ready": true}'.""")
