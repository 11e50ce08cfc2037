"""Bursts of calls against providers with little capacity."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nightdesk.errors import RunError
from nightdesk.models import calls, limiter
from nightdesk.models.calls import ModelCall
from nightdesk.settings import Settings
from tests.models.asking import question
from tests.support.client import agent, eventually, in_seconds, retries, schedule
from tests.support.scripted_model import ScriptedModel, fail, hold, say

AGENT_COUNT = 50
GENERATION_SECONDS = 0.6


class TwoSlotProvider(ScriptedModel):
    """Generates two replies at a time. Further requests get `rejection`, or wait in a FIFO queue if it is None."""

    def __init__(self, rejection):
        super().__init__()
        self._rejection, self._slots, self._workers = rejection, threading.Semaphore(2), ThreadPoolExecutor(2)

    def answer(self, request):
        if self._rejection and not self._slots.acquire(blocking=False):
            return self._rejection
        self._workers.submit(self.closing.wait, GENERATION_SECONDS).result()
        self._slots.release()
        return super().answer(request)


def execute_calls(provider, count, **overrides):
    settings = Settings(model="openai-compatible:scripted", model_base_url=provider.url, **overrides)

    async def execute_all():
        pending = [ModelCall(settings).execute(question(f"Hello {index}")) for index in range(count)]
        return await asyncio.gather(*pending, return_exceptions=True)

    return asyncio.run(execute_all())


@pytest.fixture(autouse=True)
def isolate_limiters(monkeypatch):
    monkeypatch.setattr(calls, "_limiters", {})


@pytest.mark.parametrize("rejection", [replace(fail(429), retry_after="1"), None], ids=["rejecting", "queueing"])
def test_fifty_agents_complete_on_a_provider_with_two_slots(new_server, server, rejection, record_property):
    """The burst takes 15 seconds, which is longer than the timeout of one call."""
    with TwoSlotProvider(rejection) as provider:
        user = new_server(model_base_url=provider.url, step_timeout=12, **server.shared_temporal()).start().new_user()
        user.run_reaches(user.start(agent("Import the provider's library.")))
        provider.received.clear()
        trigger, policy = schedule(start_at=in_seconds(5), every="1d"), retries(1)
        for index in range(AGENT_COUNT):
            user.create(agent(f"Task {index}"), trigger, policy=policy)

        def get_outcomes():
            summaries = user.get("/automations", limit=100)["items"]
            outcomes = [outcome for summary in summaries for outcome in summary["recent_outcomes"]]
            return len(outcomes) == AGENT_COUNT and outcomes

        assert eventually(get_outcomes, timeout=150) == ["completed"] * AGENT_COUNT
    record_property("request_ratio", len(provider.received) / AGENT_COUNT)
    assert len(provider.received) <= 1.2 * AGENT_COUNT


def test_the_limit_grows_while_calls_are_slow_and_stops_at_the_setting():
    barrier, lock, counts = threading.Barrier(8, timeout=60), threading.Lock(), [0]

    def wait_for_peers(_body):
        with lock:
            counts.append(counts[-1] + 1)
        barrier.wait()
        with lock:
            counts.append(counts[-1] - 1)
        return say("Done.")

    with ScriptedModel() as provider:
        provider.script("Hello", wait_for_peers)
        replies = execute_calls(provider, 24, model_concurrency=8)
    assert ([reply["text"] for reply in replies], max(counts)) == (["Done."] * 24, 8)


@pytest.mark.parametrize("status", [429, 503])
def test_a_provider_that_rejects_everything_fails_every_call(monkeypatch, status):
    monkeypatch.setattr(limiter, "RATE_LIMIT_PAUSES", (0.01, 0.01))
    monkeypatch.setattr(calls, "RETRY_DELAYS", (0.01, 0.01))
    with ScriptedModel() as provider:
        provider.script("Hello", fail(status))
        errors = execute_calls(provider, 10)
    assert all(isinstance(error, RunError) and error.retryable for error in errors)
    assert len(provider.requests) <= 5 * 10


def test_a_burst_outlasts_a_rate_limit_window_without_retry_after(monkeypatch):
    monkeypatch.setattr(limiter, "RATE_LIMIT_PAUSES", (0.01,) * 7)
    monkeypatch.setattr(calls, "RETRY_DELAYS", ())
    with ScriptedModel() as provider:
        provider.script("Hello", *[fail(429)] * 9, say("Done."))
        assert [reply["text"] for reply in execute_calls(provider, 10)] == ["Done."] * 10


def test_a_call_that_hangs_times_out_while_others_complete():
    with ScriptedModel() as provider:
        execute_calls(provider, 1)  # imports the provider's library
        provider.script("Hello 0", hold(threading.Event(), say("Late.")))
        error, *replies = execute_calls(provider, 6, step_timeout=3)
    assert "NIGHTDESK_STEP_TIMEOUT" in str(error)
    assert [reply["text"] for reply in replies] == ["ok"] * 5
