import re

import pytest

from tests.support import flows
from tests.support.client import Automation, built_in

HOSTILE = "[bold red]x[/] [/oops] :smile: \x1b]0;owned\x07\x1b[2J\x9b31m\u202e"


def test_an_automation_from_add_to_delete(cli, me):
    assert "Every 8 hours" in cli("add", "Check the disk", "--every", "8h", "--growing")
    [summary] = cli.json("list")
    automation = Automation(me, summary["automation_id"])
    assert (summary["title"], summary["context_mode"]) == ("Check the disk", "growing")
    assert automation.reaches(1)["answer"] == "ok"
    assert re.search(rf"{automation.id[:8]} +Check the disk +active +Every 8 hours .* ✓", cli("list"))
    assert "Check the disk" in cli("show", automation.id[:5])
    assert cli.json("show", "check the DISK")["definition"] == automation.read()["definition"]

    for command, status in [("pause", "paused"), ("resume", "active"), ("archive", "archived")]:
        cli(command, "Check the disk")
        automation.becomes(status)
    assert (cli.json("list"), len(cli.json("list", "--all"))) == ([], 1)
    cli("unarchive", "Check the disk")
    automation.becomes("paused")
    assert "already paused" in cli.fails(4, "pause", "Check the disk")
    assert "Archive" in cli.fails(4, "delete", "Check the disk", "--yes")
    automation.command("archive")
    assert "--yes" in cli.fails(2, "delete", "Check the disk")
    cli("delete", "Check the disk", "--yes")
    assert me.send("GET", automation.path).status_code == 404


def test_add_takes_a_command_a_target_and_local_times(cli, me):
    def added(*arguments):
        return Automation(me, cli.json("add", *arguments)["automation_id"]).read()["definition"]

    made = added("Disk", "--command", "df -h", "--every", "1h 30m", "--at", "2040-07-01 8:30", "--input", "notify=yes")
    assert (made["title"], made["target"]["flow_id"]) == ("Disk", "command")
    assert made["target"]["input_data"].items() >= {"command": "df -h", "notify": True}.items()
    assert made["trigger"]["config"].items() >= {"every": "90m", "start_at": "2040-07-01T06:30:00+00:00"}.items()
    made = added("--target", "watch-url", "--input", "url=https://example.com", "--input", "contains=1.10")
    assert (made["title"], made["trigger"]["source_id"]) == ("https://example.com", "manual")
    assert made["target"]["input_data"]["contains"] == "1.10"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Say what it should do"),
        (["x", "--every", "fortnight"], "every: 'fortnight' is not a duration"),
        (["x", "--every", "400d"], "every: the longest"),
        (["x", "--at", "01/02/2040"], "only one way"),
        (["x", "--count", "3"], "count needs every"),
        (["x", "--target", "remindr"], "reminder"),
        (["x", "--target", ".."], "There is no target"),
        (["--target", "watch-url"], "needs text in input.url"),
        (["x", "--trigger", "moon"], "no trigger source moon"),
        (["x", "--command", ""], "command: This has no value"),
        (["x", "--at", "2020-01-01"], "has passed"),
        (["--target", "watch-url", "--input", "urls=https://example.com"], "Did you mean url?"),
        (["x", "--input", "oops"], "KEY=VALUE"),
    ],
)
def test_a_mistake_in_add_is_named(cli, me, arguments, cause):
    assert cause in cli.fails(2, "add", *arguments)
    assert me.get("/automations")["items"] == []


def test_a_name_is_never_guessed(cli, me):
    one, other = (me.create(title="Backup") for _ in range(2))
    complaint = cli.fails(3, "archive", "Backup")
    assert one.id in complaint and other.id in complaint
    assert "close" in cli.fails(3, "archive", "Back")
    cli("archive", one.id)
    assert cli.json("show", "Backup")["summary"]["automation_id"] == other.id
    cli("unarchive", "Backup")
    one.becomes("paused")


def test_text_is_neither_markup_nor_an_escape(cli, me):
    reminder = me.create(built_in("reminder", prompt=HOSTILE), title=HOSTILE)
    asks = flows.flow(flows.node("ask", "ask_user", {"prompt": HOSTILE}), "start > ask > end")
    me.create(me.publish(asks)).run("waiting")
    for arguments in (["run", reminder.id, "-w"], ["list"], ["show", reminder.id], ["logs", reminder.id], ["inbox"]):
        shown = re.sub(r"\x1b\[[\d;]*m", "", cli.on_screen(*arguments))
        assert "[bold red]x[/] [/oops] :smile:" in shown, arguments
        assert not set(shown) & set("\x1b\x07\x9b\u202e"), arguments
    assert not set(cli("export") + cli.fails(3, "show", "oops")) & set("\x1b\x07\x9b\u202e")
    assert cli.json("show", reminder.id)["summary"]["title"] == HOSTILE
