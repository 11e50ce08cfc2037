import json
import logging
import sys
from contextvars import copy_context

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from nightdesk.monitoring import logs
from nightdesk.settings import Settings
from tests.support import flows
from tests.support.client import agent, built_in, eventually, retries, schedule
from tests.support.scripted_model import say


def metrics(server):
    """Each sample, by its name and its label's value."""
    response = server.admin.http.get(f"{server.url}/metrics")
    assert response.status_code == 200, response.text
    families = text_string_to_metric_families(response.text)
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def believes_forwarded_scheme(server):
    redirect = httpx2.get(f"{server.url}/api/health/", headers={"X-Forwarded-Proto": "https"})
    return redirect.headers["location"].startswith("https:")


def test_a_proxy_on_loopback_is_trusted(server):
    assert believes_forwarded_scheme(server)


def test_only_an_admin_reads_the_metrics(server, me):
    assert [client.get(f"{server.url}/metrics").status_code for client in (httpx2, me.http)] == [401, 403]


def test_the_metrics_follow_what_happens_and_gain_no_series(server, me, script):
    before = metrics(server)
    me.create(agent(script(say("Done", tokens=40))), schedule()).reaches(1)
    me.create(me.publish(flows.FAILS), policy=retries(1)).run()
    me.create(built_in("reminder", prompt="Stretch")).run()
    me.create(me.publish(flows.ASKS)).run("waiting")
    rises = {
        ("nightdesk_occurrences_total", "completed"): 2,
        ("nightdesk_occurrences_total", "failed"): 1,
        ("nightdesk_lateness_seconds_count",): 1,
        ("nightdesk_occurrence_duration_seconds_bucket", "+Inf"): 3,
        ("nightdesk_tokens_total", "input"): 1,
        ("nightdesk_tokens_total", "output"): 1,
        ("nightdesk_inbox_unseen",): 2,
    }

    def risen():
        now = metrics(server)
        return all(now[key] - before[key] >= rise for key, rise in rises.items()) and now

    after = eventually(risen)
    assert after.keys() == before.keys()
    assert after["nightdesk_workers",] == 1
    assert min(after["nightdesk_waits", "run"], after["nightdesk_open_occurrences",]) >= 1
    assert min(after["nightdesk_wait_age_seconds", "run"], after["nightdesk_inbox_age_seconds",]) > 0


def test_a_signature_and_its_wait_are_counted(server, bot):
    before = metrics(server)["nightdesk_signatures_total", "allowed"]
    request, approval = bot.ask(bot.enrol())
    assert metrics(server)["nightdesk_waits", "passkey"] >= 1
    bot.decide(approval)
    assert bot.sign(request).status_code == 200
    eventually(lambda: metrics(server)["nightdesk_signatures_total", "allowed"] > before)


def test_a_log_line_names_its_run_and_hides_secrets(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET-of-the-provider")
    told = "SECRET-of-the-provider SECRET-of-temporal postgresql://me:SECRET@db/x Bearer SECRET /hooks/SECRET\nnext"
    try:
        raise ValueError(told)
    except ValueError:
        record = logging.LogRecord("nightdesk.x", logging.ERROR, "", 0, "Failed: %s", (told,), sys.exc_info())

    def formatted(log_format):
        logs.working_on("a1", 3, "r1")
        return logs.Formatter(Settings(log_format=log_format, temporal_api_key="SECRET-of-temporal")).format(record)

    text, line = (copy_context().run(formatted, one) for one in ("text", "json"))
    assert "SECRET" not in text + line
    assert "automation_id=a1 occurrence=3 run_id=r1" in text
    assert "\n" not in line
    entry = json.loads(line)
    assert (entry["level"], entry["automation_id"], entry["run_id"]) == ("error", "a1", "r1")
    assert "ValueError: [hidden] [hidden] postgresql://me:[hidden]@db/x" in entry["exception"]
