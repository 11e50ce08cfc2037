import gc
import signal
import threading
from itertools import groupby

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from tests.support import postgres
from tests.support.broker import new_agent
from tests.support.browser import Tabs, launch_options
from tests.support.client import agent, new_id
from tests.support.owner import Owner
from tests.support.receiver import Receivers
from tests.support.scripted_model import ScriptedModel, hold, say
from tests.support.server import EXAMPLE, PROGRAM, Server

gc.set_threshold(20_000)  # the imports alone would be collected over and over
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep every server's data in PostgreSQL.")
    parser.addoption("--fuzz", type=int, metavar="SEED", help="Make the tests in tests/fuzz long, with this seed.")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    postgres.everywhere = config.getoption("--postgres")


def pytest_collection_modifyitems(items):
    """A file from each folder in turn, so that tests which wait run beside tests which work."""
    folders = groupby(dict.fromkeys(item.path for item in items), lambda path: path.parent)
    turns = {path: turn for _, paths in folders for turn, path in enumerate(paths)}
    items.sort(key=lambda item: turns[item.path])


def pytest_runtest_setup(item):
    if postgres.everywhere and item.get_closest_marker("sqlite"):
        pytest.skip("It looks into SQLite itself.")


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def model_settings(model):
    return {"model": "openai-compatible:scripted", "model_base_url": model.url, "flows_dir": EXAMPLE}


@pytest.fixture(scope="session")
def receivers():
    with Receivers() as listening:
        yield listening


@pytest.fixture
def receiver(receivers):
    """The shared server may reach it. Give another `private_addresses=receiver.address`."""
    return receivers.new()


@pytest.fixture(scope="session")
def server(tmp_path_factory, model_settings, receivers):
    """Shared by the tests, each as a user of its own."""
    with Server(tmp_path_factory.mktemp("server"), private_addresses=receivers.address, **model_settings) as shared:
        yield shared.start(program=PROGRAM)


@pytest.fixture(scope="session")
def restless_server(tmp_path_factory, model_settings, server):
    """Its workflows continue as new on every turn, under Temporal's determinism checks."""
    outside = {"temporal_address": server.temporal_address, "temporal_task_queue": "restless", "workflow_sandbox": True}
    with Server(tmp_path_factory.mktemp("restless"), turns_per_history=1, **outside, **model_settings) as shared:
        yield shared.start()


@pytest.fixture
def new_server(tmp_path, model_settings):
    """Makes a server, not yet started, for a test that stops or breaks it."""
    made = []

    def make(*arguments, **overrides):
        (folder := tmp_path / f"server-{len(made)}").mkdir()
        made.append(Server(folder, *arguments, **model_settings | overrides))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def me(server):
    return server.new_user()


@pytest.fixture
def script(model):
    """Scripts the model, and returns the prompt that calls for that script."""

    def write(*steps):
        model.script(prompt := new_id(), *steps)
        return prompt

    return write


class HeldAgent:
    """A target whose model answers "released" only after `release()`."""

    def __init__(self, model):
        self._model, self._gate, self.prompt = model, threading.Event(), new_id()
        self.then(say("released"))
        self.target = agent(self.prompt)

    def then(self, step):
        self._model.script(self.prompt, hold(self._gate, step))

    def calls(self):
        return len(self._model.requests_for(self.prompt))

    def release(self):
        self._gate.set()


@pytest.fixture
def held(model):
    held_agent = HeldAgent(model)
    yield held_agent
    held_agent.release()


@pytest.fixture(scope="module")
def playwright():
    """By the module, because its event loop stands in the way of tests that run their own."""
    with sync_playwright() as driver:
        yield driver


@pytest.fixture(scope="module")
def browser(playwright):
    launched = playwright.chromium.launch(**launch_options())
    yield launched
    launched.close()


@pytest.fixture
def tabs(browser):
    opened = Tabs(browser)
    yield opened
    opened.close()
    assert opened.complaints == []


@pytest.fixture
def page(tabs, me):
    return tabs.signed_in(me)


@pytest.fixture
def bot(server, me):
    """An agent of mine with every scope."""
    return new_agent(server, me)


@pytest.fixture
def owner(server, me):
    """My console session without a browser, with a passkey in software."""
    return Owner(server, me)
