"""The CLI states what an automation does and how its runs ended."""

from tests.support.client import Automation, built_in, retries
from tests.support.outcomes import create_failed_one_off, store_inputs


def test_a_failed_one_off_reads_as_failed_and_runs_again_as_a_copy(server, me, cli):
    original = create_failed_one_off(me)
    store_inputs(server, original, env="A=1")
    assert "failed" in (listing := cli("list")) and "completed" not in listing
    shown = cli("show", "Backup")
    assert "echo no space left; exit 3" in shown and "--copy" in shown and "@" not in shown
    assert "env (has no effect)" in shown
    assert cli("logs", "Backup").count("no space left") == 1
    assert "--copy" in cli.fails(4, "run", "Backup")
    done = cli.attempt("run", "Backup", "--copy", "--wait")
    answer_lines = [line for line in (done.stdout + done.stderr).splitlines() if "Calling" not in line]
    assert (done.returncode, "".join(answer_lines).count("no space left")) == (1, 1)
    assert [one["title"] for one in me.get("/automations")["items"]] == ["Backup (copy)", "Backup"]
    assert original.summary()["occurrence_count"] == 1


def test_backoff_shows_the_cause_and_the_next_attempt(me, cli):
    automation = me.create(built_in("command", command="printf 'no %s' space; exit 3"), policy=retries(3, "1h"))
    automation.run("backoff")
    for command in ("logs", "show"):
        assert "no space" in (output := cli(command, "Test")) and "Next attempt: 20" in output
    automation.command("stop_current")
    assert "attempts" not in cli("logs", "Test")


def test_a_run_can_be_stopped_after_archiving(me, cli, held):
    automation = me.create(held.target)
    automation.run("running")
    automation.command("archive")
    cli("stop", "Test")
    assert automation.reaches(1)["status"] == "cancelled"


def test_options_take_grouped_digits_and_are_named_in_errors(me, cli):
    summary = cli.json("add", "Look", "--daily-tokens", "50,000")
    assert Automation(me, summary["automation_id"]).read()["definition"]["policy"]["daily_tokens"] == 50_000
    error = cli.fails(2, "add", "Look", "--daily-tokens", "0")
    assert "--daily-tokens" in error and "policy" not in error


def test_a_file_keeps_its_own_titles_and_derives_the_others(me, cli, tmp_path):
    def apply_file(text):
        (tmp_path / "file.yaml").write_text(text)
        cli("apply", "file.yaml")
        return [one["title"] for one in me.get("/automations")["items"][::-1]]

    policy = "  policy:\n    daily_tokens: 50,000\n    retry: {backoff: {initial: 1 hour}}\n"
    entries = f"automations:\n- key: a\n  prompt: Tea\n{policy}- key: b\n  title: Milk\n  prompt: Milk\n"
    assert apply_file(entries) == ["Tea", "Milk"]
    assert apply_file(entries.replace("prompt: Milk", "prompt: Cream")) == ["Tea", "Milk"]
    exported = cli("export")
    assert "initial: 1h" in exported and "max" not in exported and "50000" in exported
    assert apply_file(exported.replace("prompt: Tea", "prompt: Coffee")) == ["Coffee", "Milk"]
