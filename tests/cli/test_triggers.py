from tests.support.client import Automation


def test_cron_is_in_my_zone_unless_i_name_one(cli):
    assert "At 09:00 on Monday through Friday (Europe/Paris)" in cli("add", "Work", "--cron", "0 9 * * mon-fri")
    assert "(America/New_York)" in cli("add", "Abroad", "--cron", "@daily", "--tz", "america/new york")
    assert "tz: 'CST' is an abbreviation" in cli.fails(2, "add", "x", "--cron", "@daily", "--tz", "CST")
    assert "cannot be combined" in cli.fails(2, "add", "x", "--cron", "@daily", "--every", "1h")
    (cli.folder / "bare.yaml").write_text("key: x\nprompt: x\ncron: */5 * * * *\n")
    assert "bare.yaml:3: Put quotes" in cli.fails(2, "apply", "bare.yaml")


def test_guard_rails_are_options_and_an_end_is_in_my_zone(cli, me):
    rails = ("--timeout", "1h30m", "--max-lateness", "2 hours", "--pause-after-failures", "3", "--daily-tokens", "900")
    when = ("--every", "1d", "--at", "2040-07-01 08:00")
    assert "until 9 Jul 2040 08:00 CEST" in cli(
        "add", "x", *when, "--until", "2040-07-09 08:00", *rails, "--notify-on", "change"
    )
    definition = cli.json("show", "x")["definition"]
    expected = {"timeout": "90m", "max_lateness": "2h", "pause_after_failures": 3, "daily_tokens": 900}
    assert (definition["policy"] | expected, definition["notify"]["on"]) == (definition["policy"], "change")
    assert "1 Jul 2040 08:00 CEST" in cli.fails(2, "add", "y", *when, "--until", "2040-06-01")


def test_a_webhook_is_added_shown_and_rotated(cli, me):
    url = cli("add", "Echo", "--command", "cat", "--webhook").splitlines()[-1]
    assert cli("webhook", "echo") == f"{url}\n"
    automation = Automation(me, cli.json("list")[0]["automation_id"])
    rotated = cli("webhook", "echo", "--rotate").strip()
    assert [automation.deliver(one, content="hi").status_code for one in (url, rotated)] == [404, 202]
    assert automation.reaches(1)["answer"] == "hi"
    assert cli.json("webhook", "echo", "--discard")["queued"] == 0
    assert "no signature" in cli.fails(4, "webhook", "echo", "--new-secret")
    cli("add", "Signed", "--webhook", "--signature", "github")
    assert cli.json("webhook", "signed", "--set-secret", stdin="a secret of my own\n")["secret"] == "a secret of my own"


def test_a_crontab_zone_overrides_mine_and_an_overlong_step_is_refused(cli):
    assert "(Asia/Tokyo)" in cli("add", "x", "--cron", "CRON_TZ=Asia/Tokyo 0 9 * * *")
    assert "every: 90m" in cli.fails(2, "add", "y", "--cron", "*/90 * * * *")


def test_an_empty_queue_and_a_rejected_delivery_are_shown(cli, me):
    cli("add", "Echo", "--command", "cat", "--webhook")
    automation = Automation(me, cli.json("list")[0]["automation_id"])
    automation.command("pause")
    assert automation.deliver().status_code == 409
    assert "Rejected deliveries: 1." in cli.attempt("webhook", "echo").stderr
    result = cli.attempt("run", "echo", "--wait")
    assert "No delivery was queued" in result.stdout + result.stderr
