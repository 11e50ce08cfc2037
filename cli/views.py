"""Automations, occurrences and waits, as a terminal shows them."""

import json
from datetime import datetime

from cli.client import Json
from cli.naming import SHORT_ID, short_id
from cli.output import STYLES, Piece, indented, one_line, say, status, table, when
from nightdesk.failure_text import remove_repeated_error
from nightdesk.local_times import in_zone

MARKS = {"completed": "✓", "failed": "✗"}
STEP_LENGTH = 160
APPROVAL_TEXTS = {"no_tools": "none", "never": "need no approval", "sometimes": "some ask first", "always": "ask first"}
STEPS = {"llm_call": "Asking the model", "start_subworkflow": "Running a subflow", "wait_until": "Sleeping"}


def state_of(summary: Json) -> list[Piece]:
    current = summary["current_occurrence"]
    doing = "waiting" if summary["attention"]["pending_waits"] else current and current["status"]
    if "held" in summary.get("last_occurrence", {}):
        return [status(summary["status"]), ", ", ("held by a token budget", "yellow")]
    if outcome := summary.get("final_outcome"):
        return [status("did not run" if outcome == "skipped" else outcome)]
    if not doing:
        return [status(summary["status"])]
    return [status(doing)] if summary["status"] == "active" else [status(summary["status"]), ", ", status(doing)]


def outcomes(summary: Json, most: int) -> list[Piece]:
    return [(MARKS.get(one, "-"), STYLES.get(one, "")) for one in summary["recent_outcomes"][-most:]]


def automations(summaries: list[Json]) -> None:
    rows: list[list[Piece | list[Piece]]] = [
        [
            (short_id(one), "dim"),
            one_line(one["title"]),
            state_of(one) + [(", not delivered", "red")] * ("undelivered" in one.get("last_occurrence", {})),
            in_zone(one["trigger_text"]),
            when(one.get("next_fire_at")),
            outcomes(one, 5),
        ]
        for one in summaries
    ]
    table(["ID", "TITLE", "STATUS", "TRIGGER", "NEXT", "RECENT"], rows, wrap=(1, 3))


def automation(detail: Json, overview: Json) -> None:
    summary, policy = detail["summary"], detail["definition"]["policy"]
    tools = APPROVAL_TEXTS[overview["approval"]]
    if overview["approval"] == "sometimes":
        tools += f"; these do not: {', '.join(overview['granted_tools'])}"
    rows: list[list[Piece | list[Piece]]] = [
        ["Title", (one_line(summary["title"]), "bold")],
        ["Id", summary["automation_id"]],
        ["Status", state_of(summary)],
        ["Trigger", in_zone(summary["trigger_text"])],
        ["Next", when(summary.get("next_fire_at"))],
        ["Target", one_line(overview["target_name"])],
    ]
    for entry in overview["inputs"]:
        suffix = " (has no effect)" if entry["name"] in overview["ignored_inputs"] else ""
        rows.append([f"  {one_line(entry['name'])}{suffix}", entry["text"]])
    rows += [
        ["Context", summary["context_mode"]],
        ["Tools", tools],
        ["Attempts", f"up to {policy['retry']['max_attempts']}"],
        ["Revision", str(summary["revision"])],
        ["Folder", summary["workspace_root"]],
        ["Occurrences", [f"{summary['occurrence_count']} ", *outcomes(summary, 20)]],
    ]
    if passkeys := detail.get("passkeys"):
        state = "confirmed" if summary["passkeys"] == "confirmed" else "unconfirmed: it does not run until you confirm"
        rows.append(["Passkeys", "\n".join([state, *passkeys["accounts"]])])
    if last := summary.get("last_occurrence"):
        said = format_retry(last) if "retry" in last else last.get("held", last.get("error", last["excerpt"]))
        said = "\n".join([said.rstrip(), *format_undelivered(last)])
        rows.append(["Last", [status(last["status"]), f", {when(last['fired_at'])}\n{said}".rstrip()]])
    if unseen := summary["attention"]["unseen_count"]:
        rows.append(["Unseen", f"{unseen} in `nightdesk inbox`"])
    table([], rows)
    if "final_outcome" in summary:
        say(format_copy_hint(summary))
    if passkeys:
        say(f"Confirm or change its passkeys at {passkeys['url']}")
    for one in summary["attention"]["waits"]:
        say()
        wait(one)


def format_copy_hint(summary: Json) -> str:
    return f"Its schedule has ended. To run it again as a copy: nightdesk run {short_id(summary)} --copy"


def format_retry(row: Json) -> str:
    retry_at = datetime.fromisoformat(row["retry"]["at"]).astimezone()
    error = row["retry"]["error"].rstrip()
    return f"Attempt {row['attempts']} failed: {error}\nNext attempt: {retry_at:%Y-%m-%d %H:%M:%S %Z}"


def format_event(row: Json) -> str:
    return _truncate(f"Received: {one_line(row['event_excerpt'])}")


def _truncate(line: str) -> str:
    return line if len(line) <= STEP_LENGTH else line[: STEP_LENGTH - 1] + "…"


def get_distinct_answer(row: Json) -> str:
    """The row's answer, without what its failure message repeats."""
    return remove_repeated_error(row["answer"], row["failure"]["message"]) if "failure" in row else str(row["answer"])


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def occurrence_facts(row: Json) -> list[Piece]:
    facts = [when(row["fired_at"])]
    if "finished_at" in row:
        took = datetime.fromisoformat(row["finished_at"]) - datetime.fromisoformat(row["started_at"])
        facts.append(f"{took.total_seconds():.1f} s")
    if row["started_attempts"] > 1:
        facts.append(f"{row['started_attempts']} attempts")
    if "coalesced" in row:
        facts.append(f"covers {row['coalesced']['missed_count'] + 1:,} due times")
    if row["tokens"]:
        facts.append(f"{row['tokens']:,} tokens")
    return [(f"Occurrence {row['index']} ", "bold"), status(row["status"]), (f"  {', '.join(facts)}", "dim")]


def occurrence(row: Json) -> None:
    say(*occurrence_facts(row))
    if "event_excerpt" in row:
        say((indented(format_event(row)), "dim"))
    if (answer := get_distinct_answer(row)).strip():
        say(indented(answer))
    if "retry" in row:
        say((indented(format_retry(row)), "yellow"))
    if "failure" in row:
        say((indented(row["failure"]["message"]), "red"))
    print_notifications(row)
    if "held" in row:
        say((indented(row["held"]), "yellow"))
    for one in row["waits"]:
        wait(one)
    for one in row.get("approvals", []):
        approval(one)


def print_notifications(row: Json, *, stderr: bool = False) -> None:
    """The row's notifications that differ from its answer, and the channels that were not reached."""
    for alert in row["alerts"]:
        if alert["event"] == "notified" and (body := alert.get("body", "")) != row["answer"]:
            say(("  Notification: ", "dim"), (one_line(alert["title"]), "bold"), stderr=stderr)
            if body:
                say(indented(indented(body)), stderr=stderr)
    for line in format_undelivered(row):
        say((indented(line), "red"), stderr=stderr)


def format_undelivered(facts: Json) -> list[str]:
    return [f"Not delivered to {mark['channel']}: {mark['error']}" for mark in facts.get("undelivered", [])]


def approval(one: Json, *, stderr: bool = False) -> None:
    say((f"Sign in to {one['site']}?", "bold"), (f"  until {when(one['expires_at'])}", "dim"), stderr=stderr)
    say(f"  {one['agent']} wants to sign in as {one['account']} on {one['origin']}", stderr=stderr)
    for warning in one["warnings"]:
        say((f"  {warning}", "yellow"), stderr=stderr)
    if one["reason"]:
        say(("  The agent says: ", "dim"), one["reason"], stderr=stderr)
    say(f"  Approve or deny at {one['url']}", stderr=stderr)


def tool_call(call: Json) -> str:
    return f"{one_line(call['name'])} {json.dumps(call['arguments'], ensure_ascii=False)}"


def step(record: Json) -> str | None:
    """A line for a ledger record that begins a step."""
    effect = record["effect"]
    if not effect or record["status"] != "started":
        return None
    if effect["type"] != "tool_calls":
        return STEPS.get(effect["type"])
    return _truncate("Calling " + ", ".join(map(tool_call, effect["payload"]["tool_calls"])))


def wait(asked: Json, *, stderr: bool = False) -> None:
    """Tool calls are shown whole: they are what the person consents to."""
    approval = asked["kind"] == "tool_approval"
    heading = "Waiting for your approval" if approval else "Waiting for your answer"
    say((heading, "yellow"), (f"  {one_line(asked['title'])}" if "title" in asked else "", "bold"), stderr=stderr)
    lines = [asked["prompt"]] if "prompt" in asked else []
    lines += [f"- {as_text(choice)}" for choice in asked.get("choices") or []]
    lines += [f"{tool_call(call)}  [{one_line(call['call_id'])}]" for call in asked["details"]] if approval else []
    for line in lines:
        say(indented(line), stderr=stderr)
    how = "--approve (or --deny)" if approval else '"..."'
    say((f"  nightdesk answer {asked['run_id'][:SHORT_ID]} {how}", "dim"), stderr=stderr)
