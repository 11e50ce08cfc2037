from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightdesk.triggers.schedule import Schedule
from nightdesk.triggers.source import TriggerSource
from nightdesk.values import LONGEST, parse_duration

START = datetime(2027, 3, 1, 8, 30, tzinfo=UTC)
SOURCE = Schedule()


def second(n):
    return None if n is None else START + timedelta(seconds=n)


def config(until=None, **rest):
    return SOURCE.normalise({"until": until and second(until).isoformat(), **rest}, START)


@pytest.mark.parametrize(
    ("rule", "after", "fired", "expected"),
    [
        ({}, None, 0, 0),
        ({}, 0, 1, None),
        ({"every": "1m"}, -5, 0, 0),
        ({"every": "1m"}, 0, 1, 60),
        ({"every": "1m"}, 119.9, 1, 120),
        ({"every": "1m", "until": 120}, 60, 2, None),
        ({"every": "1m", "until": 121}, 60, 2, 120),
        ({"every": "1m", "count": 2}, 600, 1, 660),
        ({"every": "1m", "count": 2}, 60, 2, None),
    ],
)
def test_the_next_tick(rule, after, fired, expected):
    assert SOURCE.next_tick(config(**rule), second(after), fired) == second(expected)


def test_the_grid_ends_with_the_calendar():
    last = config(start_at="9999-12-31T00:00:00Z", every="1d")
    assert SOURCE.next_tick(last, datetime(9999, 12, 31, tzinfo=UTC), 1) is None


@given(st.integers(1, 500), st.none() | st.integers(1, 3000), st.floats(0, 5000))
def test_coalescing_equals_walking_the_grid(every, until, late):
    rule = config(every=f"{every}s", until=until)
    counted, walked = SOURCE.due(rule, START, second(late), 0), TriggerSource.due(SOURCE, rule, START, second(late), 0)
    assert (counted.at, counted.passed_over) == (walked.at, walked.passed_over)


@given(st.integers(1, 100), st.lists(st.floats(-300, 300), max_size=30))
def test_no_tick_fires_twice_or_early_whatever_the_clock_does(every, jumps):
    rule, now, pending, fired = config(every=f"{every}s"), START, START, []
    for jump in jumps:
        now += timedelta(seconds=jump)
        if pending <= now:
            due = SOURCE.due(rule, pending, now, len(fired))
            assert due.at == second(due.last_tick * every) <= now
            assert due.first_tick == (fired[-1] + 1 if fired else 0)
            fired.append(due.last_tick)
            pending = SOURCE.next_tick(rule, due.at, len(fired))
            assert pending > now


@given(st.text() | st.from_regex(r"\d{1,15}[smhdw]\s?", fullmatch=True))
def test_a_duration_is_in_range_or_refused(text):
    try:
        duration = parse_duration(text)
    except ValueError:
        return
    assert timedelta(seconds=1) <= duration <= LONGEST
    assert text.isascii()
