"""Each recipe is applied as it is, but for the site that it reads, and then run."""

import json

import pytest

from tests.support import senders
from tests.support.client import Automation
from tests.support.scripted_model import call, say
from tests.support.server import ROOT, Server
from tests.support.site import Site


@pytest.fixture(scope="module")
def site():
    with Site() as running:
        yield running


@pytest.fixture(scope="module")
def server(tmp_path_factory, site, model_settings):
    with Server(tmp_path_factory.mktemp("recipes"), private_addresses=site.address, **model_settings) as own:
        yield own.start()


@pytest.fixture
def apply(cli, me, site):
    def applied(name):
        text = (ROOT / "examples/recipes" / f"{name}.yaml").read_text()
        (cli.folder / "recipe.yaml").write_text(text.replace("https://example.com", f"http://{site.address}"))
        cli("apply", "recipe.yaml")
        (cli.folder / "exported.yaml").write_text(cli("export"))
        cli("apply", "exported.yaml")
        [summary] = me.get("/automations")["items"]
        assert summary["revision"] == 1
        automation = Automation(me, summary["automation_id"])
        if summary["trigger"]["source_id"] == "cron":
            assert summary["trigger"]["config"]["tz"] == "Europe/Paris"
            automation.command("pause")  # so that no tick falls among the runs of the test
        return automation

    return applied


def repeat_the_page(body):
    return say(body["messages"][-1]["content"])


def told(automation):
    row = automation.run()
    assert row["status"] == "completed", row
    return row["notify"] and row["notify"]["body"]


def test_morning_briefing(apply, site, model):
    model.script("three stories", call("fetch_url", url=site.page("/weather", "<p>Rain")), repeat_the_page)
    briefing = apply("morning-briefing")
    assert told(briefing) == "Rain"
    tool_names = [tool["function"]["name"] for tool in model.requests_for("three stories")[0]["tools"]]
    assert tool_names == ["fetch_url", "report_failure"]
    policy = briefing.read()["definition"]["policy"]
    assert (policy["max_lateness"], policy["timeout"], policy["daily_tokens"]) == ("3h", "10m", 100_000)


def test_back_in_stock(apply, site):
    watch = apply("back-in-stock")
    site.page("/product", "Sold out")
    assert told(watch) is None
    site.page("/product", "<button>Add to cart</button>")
    assert "has appeared" in told(watch)
    assert watch.read()["definition"]["policy"]["pause_after_failures"] == 10


def test_price_changes(apply, site, model):
    model.script("team of five", say("It costs 10 more."))
    watch = apply("price-changes")
    site.page("/pricing", "<h1>Team</h1><p>8 a seat")
    assert [told(watch), told(watch)] == [None, None]
    site.page("/pricing", "<h1>Team</h1><p>10 a seat")
    assert told(watch) == "It costs 10 more."
    assert len(model.requests_for("team of five")) == 1


def test_issue_triage(apply, cli, model):
    model.script("My files are gone", call("notify_user", message="Data loss"), say("A bug."))
    triage = apply("issue-triage")
    hook = cli.json("webhook", "Issue triage")
    for title in ("A typo", "My files are gone"):
        body = json.dumps({"action": "opened", "issue": {"title": title}}).encode()
        assert triage.deliver(hook["url"], **senders.github(hook["secret"], body)).status_code == 202
    assert (triage.reaches(2)["notify"]["body"], triage.reaches(1)["notify"]) == ("Data loss", None)


def test_service_status(apply, site, model):
    status, news = apply("service-status"), []
    for page in ("All is well", "All is well", "The API is down"):
        model.script("European region", call("fetch_url", url=site.page("/status", page)), repeat_the_page)
        news.append(told(status))
    assert news == [None, None, "The API is down"]
