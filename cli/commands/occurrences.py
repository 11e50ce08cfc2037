"""Running an automation, and reading what it did."""

from itertools import islice
from typing import Annotated

import typer

from cli import following, views
from cli.checkup import warn_if_degraded
from cli.client import Api, Json, connect, new_id
from cli.commands.options import AsJson, Name
from cli.exits import Exit, Failure
from cli.naming import find, label
from cli.output import note, print_json, say
lazy from cli.times import seconds_in
lazy from nightdesk.automations.copies import build_manual_copy

app = typer.Typer()


@app.command()
def run(
    name: Name,
    wait: Annotated[bool, typer.Option("--wait", "-w", help="Show progress, then print the answer.")] = False,
    timeout: Annotated[str | None, typer.Option(help="Wait, but no longer than this, such as 10m.")] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Run a copy, as of one whose schedule has ended.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run an automation now."""
    try:
        seconds = seconds_in(timeout + "s" * timeout.isdigit()) if timeout else None
    except ValueError as error:
        raise Failure(str(error), field="--timeout") from None
    api = connect()
    summary = find(api, name)
    if copy:
        summary = _create_copy(api, summary)
    elif summary["status"] == "completed":
        raise Failure(f"{label(summary)} is completed. {views.format_copy_hint(summary)}", Exit.WRONG_STATE)
    receipt = api.command(summary["automation_id"], "run_now")
    warn_if_degraded()
    if not (wait or timeout):
        return print_json(receipt) if as_json else say(f"Started {label(summary)}.")
    with following.time_limit(seconds):
        row = following.manual_occurrence(api, summary["automation_id"], summary["occurrence_count"])
    note(*views.occurrence_facts(row))
    views.print_notifications(row, stderr=True)
    if as_json:
        print_json(row)
    elif answer := views.get_distinct_answer(row):
        say(answer.removesuffix("\n"))
    if row["status"] != "completed":
        raise Failure(row["failure"]["message"] if "failure" in row else "It was cancelled.", Exit.FAILED)
    return None


def _create_copy(api: Api, original: Json) -> Json:
    path = f"/automations/{original['automation_id']}"
    detail = api.get(path)
    request = build_manual_copy(detail["definition"], api.get(f"{path}/overview")["ignored_inputs"])
    summary: Json = api.post("/automations", request | {"request_id": new_id()})["summary"]
    note(f"Added {label(summary)}.")
    if "passkeys" in detail:
        url = detail["passkeys"]["url"].replace(original["automation_id"], summary["automation_id"])
        raise Failure(f"The copy has no passkeys, so it was not run. Attach them at {url}", Exit.WRONG_STATE)
    return summary


@app.command()
def logs(
    name: Name,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing occurrences as they come.")] = False,
    last: Annotated[int, typer.Option("--last", "-n", min=0, max=10**9, help="How many to show.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON. With --follow, an object a line.")] = False,
) -> None:
    """Show the latest occurrences with their answers, oldest first."""
    api = connect()
    summary = find(api, name)
    pages = api.pages(f"/automations/{summary['automation_id']}/occurrences", limit=min(last, 200))
    rows = list(islice(pages, last))[::-1]

    def show(row: Json) -> None:
        return print_json(row, compact=True) if as_json else views.occurrence(row)

    if follow:
        after = summary["occurrence_count"] - bool(summary["current_occurrence"])
        for row in rows:
            if row["status"] in following.OVER:
                show(row)
                after = row["index"]
        following.follow(api, summary["automation_id"], after, show)
    elif as_json:
        print_json(rows)
    elif not summary["occurrence_count"]:
        note(f"{label(summary)} has not run yet.")
    else:
        for row in rows:
            show(row)


@app.command()
def discuss(
    name: Name,
    question: str,
    occurrence: Annotated[int | None, typer.Option(help="Its number.", show_default="the latest")] = None,
    as_json: AsJson = False,
) -> None:
    """Ask the agent about an occurrence. The automation is not affected."""
    api = connect()
    summary = find(api, name)
    if not summary["occurrence_count"]:
        raise Failure(f"{label(summary)} has not run yet.", Exit.WRONG_STATE)
    index = summary["occurrence_count"] if occurrence is None else occurrence
    body = {"request_id": new_id(), "occurrence_index": index, "prompt": question, "use_agent": True}
    opened = api.post(f"/automations/{summary['automation_id']}/discuss", body)
    warn_if_degraded()
    ended = following.finished_run(api, opened["run_id"])
    if as_json:
        print_json(ended)
    if (error := following.error_of(ended)) or ended["status"] != "completed":
        raise Failure(error or "It was cancelled.", Exit.FAILED)
    if not as_json:
        say(views.as_text(ended["output"].get("response", ended["output"])))
