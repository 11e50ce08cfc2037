from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nightdesk.errors import Refusal
from nightdesk.triggers.cron import Cron
from tests.support.client import at

CRON, NOW, MINUTE = Cron(), datetime(2027, 1, 4, tzinfo=UTC), timedelta(minutes=1)
# A day on which the clocks change: by an hour, by half an hour, at midnight, just before it, by two hours.
CHANGES = [
    ("America/New_York", "2026-11-01"),
    ("America/New_York", "2027-03-14"),
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Dublin", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Havana", "2027-03-14"),
    ("America/Havana", "2027-11-07"),
    ("America/Santiago", "2027-04-04"),
    ("America/Nuuk", "2027-03-28"),
    ("Antarctica/Troll", "2027-10-31"),
]


def config(cron, tz="UTC"):
    return CRON.normalise({"cron": cron, "tz": tz}, NOW)


def ticks(rule, after, up_to):
    found = []
    while (after := CRON.next_tick(rule, after, 0)) <= up_to:
        found.append(after)
    return found


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 1 * * *", "2026-11-01T00:00Z", ["2026-11-01T05:30Z", "2026-11-02T06:30Z"]),
        ("30 1 * * *", "2026-11-01T06:10Z", ["2026-11-02T06:30Z"]),
        ("30 2 * * *", "2027-03-14T00:00Z", ["2027-03-14T07:00Z", "2027-03-15T06:30Z"]),
        ("0,30 2,3 * * *", "2027-03-14T00:00Z", ["2027-03-14T07:00Z", "2027-03-14T07:30Z"]),
        ("30 * * * *", "2026-11-01T05:00Z", ["2026-11-01T05:30Z", "2026-11-01T06:30Z", "2026-11-01T07:30Z"]),
        ("30 * * * *", "2027-03-14T06:00Z", ["2027-03-14T06:30Z", "2027-03-14T07:30Z"]),
        ("0 9 13 * 5", "2027-01-07T00:00Z", ["2027-01-08T14:00Z", "2027-01-13T14:00Z"]),
        ("0 9 */2 * 1", "2027-01-01T00:00Z", ["2027-01-11T14:00Z", "2027-01-25T14:00Z"]),
        ("0 9 29 2 *", "2027-01-01T00:00Z", ["2028-02-29T14:00Z"]),
    ],
)
def test_ticks_in_new_york(cron, after, expected):
    assert ticks(config(cron, "America/New_York"), at(after), at(expected[-1])) == list(map(at, expected))


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (("  0  9 * *\tmon-fri ", "europe/paris"), ("0 9 * * MON-FRI", "Europe/Paris")),
        (("@Daily", "America/New York"), ("0 0 * * *", "America/New_York")),
        (("0 9, 17 ? January Monday \u2013 Sunday", "tokyo"), ("0 9,17 * JAN MON-7", "Asia/Tokyo")),
        (("'*/5 * * * *'", " utc"), ("*/5 * * * *", "UTC")),
        (("CRON_TZ=Europe/Paris 0 9 * * *", "UTC"), ("0 9 * * *", "Europe/Paris")),
        (('tz="asia/tokyo"\n@daily', "Europe/Paris"), ("0 0 * * *", "Asia/Tokyo")),
        (("*/60 */24 * * *", "UTC"), ("*/60 */24 * * *", "UTC")),
        (("0 0 l * *", "egypt"), ("0 0 L * *", "Egypt")),
    ],
)
def test_what_people_type(typed, stored):
    assert tuple(config(*typed).values()) == stored == tuple(config(*stored).values())


@pytest.mark.parametrize(
    ("cron", "tz", "field", "reason"),
    [
        ("0 0 30 2 *", "UTC", "cron", "never run"),
        ("0 24 * * *", "UTC", "cron", "'24' is no hour"),
        ("*/0 * * * *", "UTC", "cron", "no minute"),
        ("0 9 * * FRI-MON", "UTC", "cron", "rising range"),
        ("0 9 * * 5L/2", "UTC", "cron", "no day of the week"),
        ("0 0 9 * * *", "UTC", "cron", "seconds"),
        ("0 0 9 ? * MON-FRI 2030", "UTC", "cron", "seconds"),
        ("0 9 * * * /usr/bin/backup", "UTC", "cron", "without the command"),
        ("*/90 * * * *", "UTC", "cron", "every: 90m"),
        ("5,0-59/120 * * * *", "UTC", "cron", "every: 120m"),
        ("0 */36 * * *", "UTC", "cron", "every: 36h"),
        ("0 0 1/45 * *", "UTC", "cron", "every: 45d"),
        ("0 0 1 */18 *", "UTC", "cron", "exceeds 12"),
        ("0 0 * * MON/14", "UTC", "cron", "every: 14d"),
        ("@every 90m", "UTC", "cron", "every: 90m"),
        ("CRON_TZ=Europe/Pariss 0 9 * * *", "UTC", "cron", "Europe/Paris."),
        ("CRON_TZ=Europe/Paris", "UTC", "cron", "five fields"),
        ("", "UTC", "cron", "five fields"),
        ("@reboot", "UTC", "cron", "@daily"),
        ("@daily", "EST", "tz", "abbreviation"),
        ("@daily", "ist", "tz", "abbreviation"),
        ("@daily", "UTC+2", "tz", "offset"),
        ("@daily", "Europe/Pariss", "tz", "Europe/Paris."),
        ("@daily", "../../etc/passwd", "tz", "not a time zone"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(cron, tz, field, reason):
    with pytest.raises(Refusal) as refused:
        config(cron, tz)
    assert (refused.value.field, reason in refused.value.message) == (f"trigger.config.{field}", True)


@given(st.lists(st.text("0125*/-,L#W", min_size=1, max_size=5), min_size=2, max_size=2))
def test_any_days_are_refused_or_tick(days):
    try:
        rule = config(f"0 9 {days[0]} * {days[1]}")
    except Refusal:
        return
    assert CRON.next_tick(rule, NOW, 0) > NOW and CRON.describe(rule)


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/15 * * * *", "Every 15th minute"),
        ("*/45 * * * *", "At minutes 0 and 45"),
        ("0 */7 * * *", "At 00:00, 07:00, 14:00, and 21:00"),
        ("*/90 * * * *", "At the start of every hour"),  # 0.1.0 stored this
    ],
)
def test_the_description_claims_an_interval_only_if_it_is_regular(cron, expected):
    assert CRON.describe({"cron": cron, "tz": "UTC"}).startswith(expected)


def test_the_calendar_ends():
    assert CRON.next_tick(config("@yearly", "Asia/Tokyo"), at("9999-06-01T00:00Z"), 0) is None


def watching_the_clock(zone, hours, minutes, frequent, start, end):
    """The ticks as someone finds them who looks at the local clock each minute."""
    latest, found = start.astimezone(zone).replace(tzinfo=None), []
    for step in range(1, (end - start) // MINUTE + 1):
        local = (start + step * MINUTE).astimezone(zone).replace(tzinfo=None)
        passed = [local] if frequent else [latest + (n + 1) * MINUTE for n in range((local - latest) // MINUTE)]
        if any(one.hour in hours and one.minute in minutes for one in passed):
            found.append(start + step * MINUTE)
        latest = max(latest, local)
    return found


@given(
    st.sampled_from(CHANGES),
    st.none() | st.sets(st.sampled_from([0, 1, 2, 3, 12, 23]), min_size=1),
    st.sets(st.sampled_from([0, 15, 30, 45, 59]), min_size=1, max_size=3),
    st.integers(2, 6),
    st.integers(0, 6 * 1440),
)
@example(("America/Nuuk", "2027-03-28"), {0, 23}, {0}, 6, 6 * 1440)
def test_ticks_and_their_coalescing_follow_the_local_clock(change, hours, minutes, days_before, minutes_after):
    (tz, day), listed = change, lambda values: ",".join(map(str, values))
    rule = config(f"{listed(minutes)} {listed(hours or '*')} * * *", tz)
    start, end = at(f"{day}T00:00Z") - timedelta(days_before), at(f"{day}T00:00Z") + minutes_after * MINUTE
    expected = watching_the_clock(ZoneInfo(tz), hours or range(24), minutes, hours is None, start, end)
    assert ticks(rule, start, end) == expected
    due = CRON.due(rule, expected[0], end, 0)
    assert (due.at, due.missed) == (expected[-1], len(expected) - 1)


@pytest.mark.parametrize("outage", [timedelta(0), timedelta(hours=6), timedelta(days=3653)])
def test_an_outage_of_a_minutely_job_is_one_occurrence(outage):
    due = CRON.due(config("* * * * *", "Europe/Paris"), NOW, NOW + outage + timedelta(seconds=59), 0)
    assert (due.at, due.missed) == (NOW + outage, outage // MINUTE)
