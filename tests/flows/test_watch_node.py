"""The watch node's decisions, with the results of its effects supplied by the test."""

import json

import pytest

from nightdesk.flows.effects import AskModel
from nightdesk.flows.nodes.base import NODE_TYPES, Given, Node, Visit
from nightdesk.flows.nodes.watch import NO_REPORT_REPLY, watch_page

URL = "https://a.test/"


def run_watch(old_text, new_text, reply_text):
    """Return the node's `notify` output, and the question that it sent to the model."""
    node = Node("watch", NODE_TYPES["watch_page"], {}, (), {})
    given = Given("run", {}, {}, ["fetch_url", "write_file"])
    effects = watch_page(Visit(node, given, {"url": URL, "prompt": "Only if a price changed"}, {}, {}, 1))
    outputs = {"fetch_url": new_text, "read_file": f"{URL}\n{old_text}", "write_file": "Wrote"}
    result = question = None
    try:
        while True:
            effect = effects.send(result)
            if isinstance(effect, AskModel):
                question, result = effect.question, {"text": reply_text}
            else:
                result = {"success": True, "output": outputs[effect.call["name"]], "error": None}
    except StopIteration as stop:
        return stop.value["notify"], question


@pytest.mark.parametrize(
    ("reply_text", "changed"),
    [
        (NO_REPORT_REPLY, False),
        (f"**{NO_REPORT_REPLY}**\n", False),
        ("Nothing to report.", False),
        (f"{NO_REPORT_REPLY}, except that tea costs 4 euros", True),
        ("Tea costs 4 euros", True),
        ('{"notify": nul', True),
        ("", True),
    ],
)
def test_only_the_exact_reply_suppresses_the_notification(reply_text, changed):
    notify, _ = run_watch("3 euros", "4 euros", reply_text)
    assert notify["changed"] is changed
    assert not changed or notify["body"]


ROWS = "\n".join(f"item {index}\ncosts {index}" for index in range(2000))
ITEMS = json.dumps([{"item": f"item {index}", "costs": index} for index in range(2000)], separators=(",", ":"))


@pytest.mark.parametrize("text", [ROWS, ITEMS], ids=["many lines", "one long line"])
def test_small_change_in_a_large_page_is_shown_with_its_context(text):
    new_text = text.replace("costs 700\n", "costs 9.5\n").replace(":700}", ":9.5}")
    notify, question = run_watch(text, new_text, NO_REPORT_REPLY)
    assert notify == {"changed": False}
    assert all(part in question.messages[0]["content"] for part in ("item 700", "9.5"))


@pytest.mark.parametrize(
    "new_text",
    [ROWS.replace("costs", "price"), "ad\n" + ROWS.replace("costs 1\nitem 2\ncosts 2\n", "costs 2\nitem 2\ncosts 1\n")],
    ids=["too many changes", "swapped lines"],
)
def test_model_cannot_suppress_changes_that_it_was_not_shown(new_text):
    notify, question = run_watch(ROWS, new_text, NO_REPORT_REPLY)
    assert notify["changed"] is True
    assert NO_REPORT_REPLY not in notify["body"] + question.system
