"""The README's agent example on real parts: Nightdesk, Temporal, the sandbox, Ollama with a small model, and ntfy."""

import json

import httpx2
import pytest

from tests.support.client import OVER, Automation, agent, eventually
from tests.support.server import Server
from tests.support.small_model import run_ntfy, run_ollama
from tests.support.terminal import Terminal

pytestmark = [pytest.mark.model, pytest.mark.timeout(1800)]

TASK = "Check the disk, and tell me if it is filling up"
DEFAULT_CONTEXT_TOKENS, MODEL_CONTEXT_TOKENS = 4096, 8192
RUN_TIMEOUT_SECONDS = 900


@pytest.fixture(scope="module")
def ollama_url(tmp_path_factory):
    with run_ollama(tmp_path_factory.mktemp("ollama")) as url:
        yield url


@pytest.fixture(scope="module")
def ntfy_address(tmp_path_factory):
    with run_ntfy(tmp_path_factory.mktemp("ntfy")) as address:
        yield address


@pytest.fixture(scope="module")
def server(tmp_path_factory, ollama_url, ntfy_address):
    settings = {"model": "ollama:smol", "model_base_url": ollama_url, "private_addresses": ntfy_address}
    with Server(tmp_path_factory.mktemp("server"), **settings) as unstarted:
        yield unstarted.start()


@pytest.fixture
def wait_for_push(me, ntfy_address):
    """Subscribes the user to a topic. The function returns the topic's only message, read back from ntfy."""
    me.post("/channels", {"address": f"ntfy://{ntfy_address}/{me.id}"})

    def read_messages():
        return httpx2.get(f"http://{ntfy_address}/{me.id}/json?poll=1", trust_env=False).text.splitlines()

    def wait():
        [line] = eventually(read_messages)
        return json.loads(line)

    return wait


def wait_for_occurrence(automation):
    return eventually(lambda: [row for row in automation.rows() if row["status"] in OVER], RUN_TIMEOUT_SECONDS)[0]


def get_model_replies(me, row):
    records = me.get(f"/runs/{row['run_id']}/ledger")["items"]
    return [
        record["result"]
        for record in records
        if (record["effect"] or {}).get("type") == "llm_call" and record["result"]
    ]


def get_tool_calls(replies):
    return {call["name"]: call["arguments"] for reply in replies for call in reply["tool_calls"]}


def create_log(token_count):
    """The model's tokenizer gives each digit a token."""
    return "Old log: " + "0123456789" * (token_count // 10) + "\n\n"


def test_the_readme_example_alerts_a_phone(me, tmp_path, wait_for_push):
    terminal = Terminal(tmp_path, url=me.url, token=me.token, data_dir=tmp_path / "no-data")
    row = wait_for_occurrence(Automation(me, terminal.json("add", TASK, "--every", "8h")["automation_id"]))
    assert (row["status"], row["attempts"]) == ("completed", 1), row

    tool_calls, push = get_tool_calls(get_model_replies(me, row)), wait_for_push()
    assert tool_calls["execute_command"] == {"command": "df -h /"}
    assert "Mounted on" in str(me.get(f"/runs/{row['run_id']}/ledger"))
    assert tool_calls["notify_user"]["message"] in push["message"]
    assert "Check the disk" in push["title"]


def test_a_run_larger_than_the_default_context_is_read_whole(me, ollama_url, wait_for_push):
    """This far from its worked examples the model may not call notify_user. Its answer is then the alert."""
    automation = me.create(
        agent(create_log(DEFAULT_CONTEXT_TOKENS - 300) + TASK, max_iterations=6), notify={"on": "always"}
    )
    automation.command("run_now")
    row = wait_for_occurrence(automation)
    assert (row["status"], row["attempts"]) == ("completed", 1), row

    replies = get_model_replies(me, row)
    input_sizes = [reply["usage"]["input_tokens"] for reply in replies]
    assert input_sizes == sorted(input_sizes) and input_sizes[0] > DEFAULT_CONTEXT_TOKENS
    [loaded] = httpx2.get(f"{ollama_url}/api/ps", trust_env=False).json()["models"]
    assert loaded["context_length"] == MODEL_CONTEXT_TOKENS
    [alert] = automation.summary()["attention"]["items"]
    assert alert["body"].strip() in wait_for_push()["message"]


def test_a_run_larger_than_the_models_context_fails_and_alerts(me, wait_for_push):
    automation = me.create(agent(create_log(MODEL_CONTEXT_TOKENS) + TASK))
    automation.command("run_now")
    row = wait_for_occurrence(automation)
    assert (row["status"], row["attempts"]) == ("failed", 1)
    assert "does not fit the context of ollama:smol" in row["failure"]["message"]
    assert row["failure"]["message"] in wait_for_push()["message"]
