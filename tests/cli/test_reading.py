"""Times, durations and YAML as people write them."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cli import times, yaml_text
from cli.exits import Failure
from cli.scalars import typed

MONDAY_NOON = datetime(2030, 1, 7, 12).astimezone()


@pytest.mark.parametrize(
    ("text", "meant"), [("8h", "8h"), ("2 Days", "2d"), ("1.5h", "90m"), ("hourly", "1h"), ("a week", "7d")]
)
def test_durations(text, meant):
    assert times.duration(text) == meant


@pytest.mark.parametrize("text", ["", "8", "0s", "-1h", "1M", "1 month", "0.5s", "1,5h"])
def test_what_is_not_clearly_a_duration_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        times.duration(text)


@pytest.mark.parametrize(
    ("text", "hours"),
    [("9pm", 9), ("08:30", 20.5), ("12am", 12), ("tomorrow at 9am", 21), ("mon 11:00", 167), ("8 Jan 2030", 12)],
)
def test_local_times(text, hours):
    assert datetime.fromisoformat(times.instant(text, MONDAY_NOON)) == MONDAY_NOON + timedelta(hours=hours)


@pytest.mark.parametrize("text", ["2030-01-31T08:30Z", "2030-01-31 08:30 UTC", "2030-01-31 09:30:00+01:00"])
def test_an_offset_is_kept(text):
    assert datetime.fromisoformat(times.instant(text, MONDAY_NOON)) == datetime(2030, 1, 31, 8, 30, tzinfo=UTC)


@pytest.mark.parametrize("text", ["", "8", "25:00", "13pm", "01/02/2030", "2030-02-30", "in 99999999999d"])
def test_what_is_not_clearly_a_time_is_refused(text):
    with pytest.raises(ValueError, match="not a time"):
        times.instant(text, MONDAY_NOON)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nothing\n", "is empty"),
        (b"key: a\ntitle: caf\xe9\n", "Save it as UTF-8"),
        (b"- key: a\n\ttitle: b\n", "f:2: .*tab"),
        (b"key: a\nprompt: Note: this\n", "f:2: .*quotes"),
        (b"key: a\nkey: b\n", "f:2: key is already set on line 1"),
        (b"automations:\n- key: a\nevery: 1h\n", "f:3: every .*Indent"),
        ("key:\xa0a\ntitle: b\n".encode(), "no-break spaces"),
        (b"- just text\n", "entry 1"),
        (b"&a [*a]\n", "refers to itself"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(content, cause):
    with pytest.raises(Failure, match=cause):
        yaml_text.read_entries(content, "f")


def test_entries_can_share_fields():
    content = b"x-daily: &daily {every: 1d, at: 8:30}\nautomations:\n- {<<: *daily, at: 9:00}\n---\nkey: b\n"
    assert yaml_text.read_entries(content, "f") == [{"every": "1d", "at": "9:00"}, {"key": "b"}]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8))
def test_whatever_is_written_reads_back(value):
    [entry] = yaml_text.read_entries(yaml_text.write({"input": value}).encode(), "f")
    assert typed(entry) == {"input": value}
