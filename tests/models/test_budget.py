import threading

import pytest

from nightdesk.settings import Settings
from tests.models.asking import question, reply_to
from tests.models.responses import create_completion
from tests.support.client import agent, eventually, retries
from tests.support.scripted_model import fail, hold, say


def create_usage(input_tokens, output_tokens, thinking_tokens=0):
    total_tokens = input_tokens + output_tokens + thinking_tokens
    return {"prompt_tokens": input_tokens, "completion_tokens": output_tokens, "total_tokens": total_tokens}


def generate_until_limit(body):
    """A model that reads 4,000 tokens and never stops by itself."""
    return create_completion("", "length", usage=create_usage(4000, body.get("max_tokens", 130_000)))


def test_a_failed_call_counts_and_its_output_is_capped_by_the_budget(me, model, script):
    prompt = script(generate_until_limit)
    automation = me.create(agent(prompt), policy={"daily_tokens": 10_000})
    row = automation.run()
    [request] = model.requests_for(prompt)
    assert 4000 < request["max_tokens"] < 10_000
    assert (row["status"], row["tokens"]) == ("failed", 4000 + request["max_tokens"])
    assert "daily budget" in row["failure"]["message"]
    assert f"{row['tokens']:,} are spent" in automation.run("waiting")["held"]
    assert len(model.requests_for(prompt)) == 1


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_and_repeated_requests_count(me, script, stream):
    usage = create_usage(100, 10, thinking_tokens=5000)
    prompt = script(create_completion("", usage=usage), create_completion("Done.", usage=usage))
    row = me.create(agent(prompt, _runtime={"stream": stream})).run()
    assert (row["answer"], row["tokens"]) == ("Done.", 2 * 5110)


def test_calls_made_at_once_share_the_users_budget(me, model, script):
    me.ok("PATCH", "/me", {"daily_tokens": 20_000})
    released = threading.Event()
    prompt = script(hold(released, create_completion("Done.", usage=create_usage(4000, 15_900))))
    automations = [me.create(agent(prompt), policy=retries(1)) for _ in range(3)]
    for automation in automations:
        automation.command("run_now")
        run_id = automation.reaches(1, "running")["run_id"]
        eventually(lambda run_id=run_id: "llm_call" in str(me.get(f"/runs/{run_id}/ledger")))
    released.set()
    statuses = [automation.reaches(1, "completed", "waiting")["status"] for automation in automations]
    assert (sorted(statuses), len(model.requests_for(prompt))) == (["completed", "waiting", "waiting"], 1)
    me.ok("PATCH", "/me", {"daily_tokens": None})
    assert [automation.reaches(1)["answer"] for automation in automations] == ["Done."] * 3


@pytest.mark.parametrize(
    "rejection",
    [
        fail(400, "max_tokens is too large: 99000. This model supports at most 16384 completion tokens."),
        fail(400, "This model's maximum context length is 32768 tokens. However, you requested 99050 tokens."),
    ],
)
def test_a_budget_above_the_models_own_output_limit_does_not_fail_the_call(model, script, rejection):
    prompt = script(lambda body: rejection if "max_tokens" in body else say("Done."))
    settings = Settings(model="openai-compatible:scripted", model_base_url=model.url)
    assert reply_to(settings, question(prompt, token_budget=100_000))["text"] == "Done."
