"""Making, listing and controlling automations."""

import re
import sys
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from cli import views
from cli.checkup import warn_if_degraded
from cli.client import Json, connect, new_id
from cli.commands.options import AsJson, Name
from cli.commands.webhooks import show_hook
from cli.exits import Exit, Failure
from cli.naming import EVERY_STATUS, find, label, short_id
from cli.output import harmless, note, print_json, say, when
from nightdesk.integers import parse_integer
from nightdesk.local_times import in_zone
lazy from cli.entries import Translator, in_own_words
lazy from cli.scalars import Bare

app = typer.Typer()
OPTION_FIELDS = re.compile(
    r"\b(policy\.(timeout|wait_timeout|max_lateness|pause_after_failures|daily_tokens)|notify\.on)\b"
)
Pairs = list[str] | None


def guard_rail(text: str, **options: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Guard rails", **options)


def _parse_integer_option(text: str) -> int:
    try:
        return parse_integer(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


INTEGER_OPTION: Json = {"parser": _parse_integer_option, "metavar": "INTEGER"}


@app.command()
def add(
    text: Annotated[str | None, typer.Argument(help="The prompt. With --command, the title.")] = None,
    every: Annotated[str | None, typer.Option(help="How often: 15m, 8h, '2 days'. Starts now, or --at.")] = None,
    at: Annotated[str | None, typer.Option(help="When, or when first: 08:30, 'tomorrow 9am', 'in 2h'.")] = None,
    until: Annotated[str | None, typer.Option(help="When to end.")] = None,
    count: Annotated[int | None, typer.Option(help="How many times at most.", **INTEGER_OPTION)] = None,
    cron: Annotated[str | None, typer.Option(help="When, by the calendar: '0 9 * * MON-FRI', @daily.")] = None,
    tz: Annotated[str | None, typer.Option(help="The time zone of --cron. This machine's, when left out.")] = None,
    webhook: Annotated[bool, typer.Option("--webhook", help="Run when its secret address gets a POST.")] = False,
    signature: Annotated[str | None, typer.Option(help="How the webhook's sender signs: github or standard.")] = None,
    trigger: Annotated[str | None, typer.Option(help="Any other trigger source, with --config.")] = None,
    config: Annotated[Pairs, typer.Option(metavar="KEY=VALUE", help="A setting of that source.")] = None,
    command: Annotated[str | None, typer.Option(help="Run this shell command, and no agent.")] = None,
    target: Annotated[str | None, typer.Option(help="reminder, watch-url, or any bundle, as id or id@version.")] = None,
    flow: Annotated[str | None, typer.Option(help="The bundle's entrypoint, if not its default.")] = None,
    inputs: Annotated[Pairs, typer.Option("--input", metavar="KEY=VALUE", help="An input of the target.")] = None,
    title: Annotated[str | None, typer.Option(help="The start of the prompt, when left out.")] = None,
    growing: Annotated[bool, typer.Option("--growing", help="Give each occurrence the earlier ones.")] = False,
    ask: Annotated[bool, typer.Option("--ask", help="Ask me before using tools.")] = False,
    notify_on: Annotated[str | None, typer.Option(help="Notify on a result: request, change or always.")] = None,
    timeout: Annotated[str | None, guard_rail("Fail an occurrence that works for longer: 10m.")] = None,
    wait_timeout: Annotated[str | None, guard_rail("Fail one that waits for me for longer.")] = None,
    max_lateness: Annotated[str | None, guard_rail("Skip a tick that would start later than this.")] = None,
    pause_after_failures: Annotated[
        int | None, guard_rail("Pause after this many failures in a row.", **INTEGER_OPTION)
    ] = None,
    daily_tokens: Annotated[
        int | None, guard_rail("Hold model calls past this many tokens a day.", **INTEGER_OPTION)
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make an automation. With no schedule it runs only when you run it."""
    if not (text or command or target):
        raise Failure('Say what it should do, such as: nightdesk add "Check the disk" --every 8h')
    if command and not target and text:
        if title:
            raise Failure("With --command the text is the title. Give the text or --title, not both.")
        text, title = None, text
    fields: Json = {"title": title, "prompt": text, "command": command, "target": target, "flow": flow}
    fields |= {"every": every, "at": at, "until": until, "cron": cron, "tz": tz, "signature": signature, "count": count}
    entry = _given(fields)
    entry |= {"input": _pairs(inputs, "--input"), "context": "growing" if growing else "independent"}
    policy: Json = {"timeout": timeout, "wait_timeout": wait_timeout, "max_lateness": max_lateness}
    policy |= {"pause_after_failures": pause_after_failures, "daily_tokens": daily_tokens}
    entry["policy"] = _given(policy) | {"tool_approval": "ask" if ask else "auto"}
    entry["notify"] = _given({"on": notify_on})
    if webhook:
        if trigger:
            raise Failure("Give --webhook or --trigger, not both.")
        trigger = "webhook"
    if trigger or config:
        entry["trigger"] = {"source": trigger, "config": _pairs(config, "--config")}
    api = connect()
    try:
        definition = Translator(api, relative=True).definition(entry)
    except Failure as failure:
        raise _name_options(failure) from None
    if at and not every and _is_past(definition["trigger"]["config"]["start_at"]):
        raise Failure(f"--at {at!r} has passed. To run it once now, use --at now.")
    try:
        summary = api.post("/automations", {"request_id": new_id(), **definition})["summary"]
    except Failure as failure:
        raise _name_options(in_own_words(entry, failure)) from None
    if as_json:
        return print_json(summary)
    tick = summary.get("next_fire_at")
    first = f" First run: {'now' if _is_past(tick, grace=0) else when(tick)}." if tick else ""
    say(f"Added {label(summary)}. {in_zone(summary['trigger_text'])}.{first}")
    if summary["trigger"]["source_id"] == "webhook":
        show_hook(api.get(f"/automations/{summary['automation_id']}/webhook"))
    hint = "run {} --wait" if summary["trigger"]["source_id"] == "manual" else "logs {} --follow"
    return note(("Next: nightdesk " + hint.format(short_id(summary)), "dim"))


def _name_options(failure: Failure) -> Failure:
    """`failure` with the options of `add` in place of the API's field names."""

    def replace_fields(text: str) -> str:
        return OPTION_FIELDS.sub(lambda match: "--" + re.sub("[._]", "-", match[0].removeprefix("policy.")), text)

    return Failure(replace_fields(failure.message), failure.code, failure.field and replace_fields(failure.field))


def _given(options: Json) -> Json:
    return {name: value for name, value in options.items() if value is not None}


def _is_past(instant: str, grace: int = 60) -> bool:
    return (datetime.now(UTC) - datetime.fromisoformat(instant)).total_seconds() > grace


def _pairs(given: Pairs, option: str) -> Json:
    pairs = {}
    for pair in given or []:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise Failure(f"{option} takes KEY=VALUE, not {pair!r}.")
        if key in pairs:
            raise Failure(f"{option} sets {key} twice.")
        pairs[key] = Bare(value) if value else ""
    return pairs


@app.command("list")
def list_automations(
    search: Annotated[str | None, typer.Argument(help="Words of the title.")] = None,
    status: Annotated[str | None, typer.Option(help="Any of active, paused, completed, archived.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="With the archived.")] = False,
    as_json: AsJson = False,
) -> None:
    """List your automations, newest first."""
    status = status or (EVERY_STATUS if everything else None)
    summaries = list(connect().pages("/automations", search=search, status=status))
    if as_json:
        print_json(summaries)
    elif summaries:
        views.automations(summaries)
    else:
        note(
            "No automation matches." if search or status else 'None yet. Try: nightdesk add "Check the disk" --every 8h'
        )


@app.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show an automation's definition and state."""
    api = connect()
    detail = api.get(f"/automations/{find(api, name)['automation_id']}")
    if as_json:
        print_json(detail)
    else:
        views.automation(detail, api.get(f"/automations/{detail['summary']['automation_id']}/overview"))


def _control(name: str, command: str, done: str) -> None:
    api = connect()
    summary = find(api, name, archived=command == "unarchive")
    if command == "stop_current" and summary["status"] == "archived" and summary["current_occurrence"]:
        # The contract refuses stop_current on an archived automation, but its run can be cancelled.
        run_id = summary["current_occurrence"]["run_id"]
        api.post("/commands", {"command_id": new_id(), "run_id": run_id, "type": "cancel"})
    else:
        api.command(summary["automation_id"], command)
    say(done.format(label(summary)))
    if command == "resume" and "final_outcome" in api.get(f"/automations/{summary['automation_id']}")["summary"]:
        note((f"Its last time passed while it was paused. {views.format_copy_hint(summary)}", "yellow"))
    warn_if_degraded()


@app.command()
def pause(name: Name) -> None:
    """Schedule no more occurrences. A running one finishes."""
    _control(name, "pause", "Paused {}.")


@app.command()
def resume(name: Name) -> None:
    """Go on from the next tick."""
    _control(name, "resume", "Resumed {}.")


@app.command()
def stop(name: Name) -> None:
    """Cancel the occurrence that is in progress."""
    _control(name, "stop_current", "Stopped the occurrence of {}.")


@app.command()
def archive(name: Name) -> None:
    """Retire an automation and keep its history."""
    _control(name, "archive", "Archived {}.")


@app.command()
def unarchive(name: Name) -> None:
    """Bring an archived automation back, paused."""
    _control(name, "unarchive", "Brought back {}. It is paused until you resume it.")


@app.command()
def delete(name: Name, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Remove an archived automation for good, with its history and files."""
    api = connect()
    summary = find(api, name, archived=True)
    if summary["status"] != "archived":
        raise Failure(f"Only an archived automation can be deleted. Archive {label(summary)} first.", Exit.WRONG_STATE)
    if not yes:
        if not sys.stdin.isatty():
            raise Failure("Deleting cannot be undone, and there is no terminal to ask on. Add --yes.")
        typer.confirm(harmless(f"Delete {label(summary)} with its history and files?"), abort=True, err=True)
    api.send("DELETE", f"/automations/{summary['automation_id']}")
    say(f"Deleted {label(summary)}.")
