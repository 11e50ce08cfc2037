import pytest

from nightdesk.errors import RunError
from nightdesk.flows.nodes.base import NODE_TYPES, Given, Node, Visit
from nightdesk.flows.nodes.watch import watch_page
from nightdesk.runs.tool_step import OUTCOME_UNKNOWN

URL = "https://tea.test/"


def cut_short_in_its_write(kept, page):
    given = Given("run", {}, {}, ["fetch_url", "write_file"])
    steps = watch_page(Visit(Node("watch", NODE_TYPES["watch_page"], {}, (), {}), given, {"url": URL}, {}, {}, 1))
    next(steps)
    for output in (page, kept):
        effect = steps.send({"success": True, "output": output, "error": None})
    assert effect.call["name"] == "write_file"
    with pytest.raises(StopIteration) as ended:
        steps.send({"success": False, "output": None, "error": OUTCOME_UNKNOWN})
    return ended.value.value


def test_a_change_is_told_even_when_nobody_knows_whether_the_page_was_saved():
    notice = cut_short_in_its_write(f"{URL}\n3 euros", "4 euros")["notify"]
    assert notice["body"].splitlines()[1:3] == ["- 3 euros", "+ 4 euros"]
    assert "may be reported again" in notice["body"]


def test_with_nothing_to_tell_the_attempt_fails_and_is_made_again():
    with pytest.raises(RunError, match="outcome is unknown"):
        cut_short_in_its_write("", "4 euros")
