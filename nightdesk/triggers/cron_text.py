"""Cron expressions as people type them."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

SHORTHANDS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
FIELDS = {
    "minute": "0-59",
    "hour": "0-23",
    "day of the month": "1-31 or L",
    "month": "1-12 or JAN-DEC",
    "day of the week": "0-7 or SUN-SAT",
}
# For each field: the number of values in its cycle, and the unit of the equivalent interval.
CYCLES = ((60, "m"), (24, "h"), (31, "d"), (12, ""), (7, "d"))
NAMES = (
    *("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"),
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "JUNE", "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER"),
    "DECEMBER",
)
SOME_DAY = datetime(2000, 1, 1, tzinfo=UTC)


def expression(text: str) -> str:
    """Five fields that cronsim reads and that match some day. Raises ValueError."""
    typed = re.sub("[\u2010-\u2015]", "-", text.strip().strip("\"'`").upper())
    typed = re.sub(r"\s*([,-]|/(?=\s*[0-9]))\s*", r"\1", typed)
    if typed.startswith("@EVERY"):
        interval = text.lower().partition("@every")[2].strip(" \"'`") or "90m"
        raise ValueError(f"@every is a fixed interval, not a cron expression. {_suggest_interval(interval)}")
    if typed.startswith("@"):
        if typed not in SHORTHANDS:
            raise ValueError(f"{text!r} is not known. These are: {', '.join(SHORTHANDS).lower()}")
        return SHORTHANDS[typed]
    fields = ["*" if field == "?" else field for field in re.sub("[A-Z]{4,}", _shortened, typed).split()]
    if len(fields) != len(FIELDS):
        raise ValueError(
            f'expected five fields ({", ".join(FIELDS)}), such as "0 9 * * 1-5", and found {len(fields)}'
            + _explain_extra_fields(fields)
        )
    fields[4] = re.sub(r"\b(?!SUN|0)(\w+)-(SUN|0)\b", r"\1-7", fields[4])
    for place, (name, takes) in enumerate(FIELDS.items()):
        if not _matches(["*"] * place + [fields[place]] + ["*"] * (4 - place)):
            raise ValueError(
                f"{fields[place]!r} is no {name}. That field takes {takes}, *, a list, a rising range or a step (*/2)"
            )
    _check_steps(fields)
    if not _matches(fields):
        raise ValueError(f"{' '.join(fields)!r} would never run, because no date has that day and month")
    return " ".join(fields)


def _suggest_interval(interval: str) -> str:
    return f"Use a schedule trigger with `every: {interval}`"


def _explain_extra_fields(fields: list[str]) -> str:
    extra_fields = fields[len(FIELDS) :]
    if not all(re.fullmatch(r"(?:[0-9*,/#LW-]|MON|TUE|WED|THU|FRI|SAT|SUN)+", field) for field in extra_fields):
        return ". Give only the schedule, without the command of a crontab line"
    return ". There is none for seconds or years" if extra_fields else ""


def _check_steps(fields: list[str]) -> None:
    """Raise ValueError for a step greater than its field's cycle: cron would match only the first value."""
    for field, name, (cycle_length, unit) in zip(fields, FIELDS, CYCLES, strict=True):
        for step in map(int, re.findall(r"/([0-9]+)", field)):
            if step > cycle_length:
                raise ValueError(
                    f"the step in {field!r} exceeds {cycle_length}, after which the {name} field starts again"
                    + (f". {_suggest_interval(f'{step}{unit}')}" if unit else "")
                )


def _shortened(word: re.Match[str]) -> str:
    return word[0][:3] if any(name.startswith(word[0]) for name in NAMES) else word[0]


def _matches(fields: list[str]) -> bool:
    try:
        times = CronSim(" ".join(fields), SOME_DAY)
        return bool(times.explain() and next(times, None))
    except CronSimError, ValueError, TypeError, AssertionError:  # the last three for such as `5L/2` and `L-3/2`
        return False


def in_words(cron: str) -> str:
    """Describe `cron`. A step that does not divide its cycle is no regular interval, so its values are listed."""
    parsed, fields = CronSim(cron, SOME_DAY), cron.split()
    for index, values in ((0, parsed.minutes), (1, parsed.hours), (3, parsed.months)):
        if any(CYCLES[index][0] % int(step) for step in re.findall(r"/([0-9]+)", fields[index])):
            fields[index] = ",".join(map(str, sorted(values)))
    return CronSim(" ".join(fields), SOME_DAY).explain()
