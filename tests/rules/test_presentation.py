"""The pure functions behind titles, typed integers, retry bounds and displayed text."""

import pytest

from api.console.formats import markdown, truncate_error
from api.console.labels import label_policy_fields
from nightdesk.automations.definition import clean_policy, merge_policy
from nightdesk.automations.titles import update_derived_title
from nightdesk.failure_text import remove_repeated_error
from nightdesk.integers import parse_integer

LONG_PROMPT = "Tell me whether any of the disks of this machine is more than ninety percent full"


@pytest.mark.parametrize(
    ("title", "old_input", "new_input", "expected"),
    [
        ("Tea", {"prompt": "Tea\nwith milk"}, {"prompt": "Coffee"}, "Coffee"),
        ("Mine", {"prompt": "Tea"}, {"prompt": "Coffee"}, "Mine"),
        ("a.test", {"url": "a.test", "prompt": "Price?"}, {"url": "b.test", "prompt": "Price?"}, "b.test"),
        ("Price?", {"url": "a.test", "prompt": "Price?"}, {"url": "b.test", "prompt": "Price?"}, "Price?"),
        ("Tea", {"prompt": "Tea"}, {"command": "df -h"}, "df -h"),
        ("Tea (copy)", {"prompt": "Tea"}, {"prompt": "Coffee"}, "Coffee (copy)"),
        ("Tea", {"prompt": "Tea"}, {}, "Tea"),
        (LONG_PROMPT[:59].rstrip() + "…", {"prompt": LONG_PROMPT}, {"prompt": "Coffee"}, "Coffee"),
        ("Tell me whether any of the disks of this machine is more…", {"prompt": LONG_PROMPT}, {"prompt": "X"}, "X"),
    ],
)
def test_only_a_derived_title_follows_its_input(title, old_input, new_input, expected):
    assert update_derived_title(title, old_input, new_input) == expected


@pytest.mark.parametrize("text", ["100000", " 100,000 ", "100 000", "100\u202f000", "100.000", "100'000", "1,00,000"])
def test_digit_grouping_is_accepted(text):
    assert parse_integer(text) == 100_000


@pytest.mark.parametrize("text", ["2,5", "1.5", "0.500", "1,000.000", "50,00", ",000", "many", ""])
def test_a_fraction_is_never_read_as_an_integer(text):
    with pytest.raises(ValueError, match="whole number"):
        parse_integer(text)


@pytest.mark.parametrize(
    ("stored", "patch", "expected"),
    [
        ({}, {"initial": "1h"}, ("1h", "1h")),
        ({}, {"initial": "1h", "max": "10m"}, ("1h", "10m")),
        ({}, {"initial": "1h", "max": "4h"}, ("1h", "4h")),
        ({}, {"initial": "10s", "max": "2s"}, ("10s", "2s")),
        ({"max": "5m"}, {"initial": "1h"}, ("1h", "1h")),
        ({"max": "4h"}, {"initial": "1h"}, ("1h", "4h")),
    ],
)
def test_only_an_explicit_maximum_limits_the_initial_delay(stored, patch, expected):
    policy = merge_policy(clean_policy({"retry": {"backoff": stored}}), {"retry": {"backoff": patch}})
    assert (policy["retry"]["backoff"]["initial"], policy["retry"]["backoff"]["max"]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("5*3*2 pills", "5*3*2 pills"), ("a*b and 2**8*x", "a*b and 2**8*x"), ("**2*3** ok", "<strong>2*3</strong> ok")],
)
def test_markdown_keeps_asterisks_between_operands(text, expected):
    assert markdown(text).strip() == f"<p>{expected}</p>"


@pytest.mark.parametrize(
    ("answer", "error", "expected"),
    [("full\n", "Exit 3: full", ""), ("log\nfull", "full", "log"), ("Half done\n", "Timed out", "Half done\n")],
)
def test_an_error_is_not_repeated_in_the_answer(answer, error, expected):
    assert remove_repeated_error(answer, error) == expected


def test_a_long_error_keeps_both_ends():
    shown = truncate_error("Exit 3\n" + "line\n" * 5000 + "no space left")
    assert shown.startswith("Exit 3") and shown.endswith("no space left") and len(shown) < 10_100


def test_policy_fields_get_the_labels_of_the_form():
    assert label_policy_fields("Raise policy.timeout.") == "Raise “Stop a run after”."
