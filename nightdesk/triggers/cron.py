"""cron@1: ticks at local times. A tick's number is its minute since 1970, because a calendar has no first tick."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Annotated, ClassVar
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import AfterValidator, Field

from nightdesk.errors import Refusal
from nightdesk.triggers import cron_text
from nightdesk.triggers.schedule import Schedule
from nightdesk.triggers.source import Due, TriggerSource
from nightdesk.triggers.zones import zone_name
from nightdesk.values import Json, Strict

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ZONE_PREFIX = re.compile(
    r"""[\s"'`]*+(?:CRON_)?TZ\s*+=[\s"']*+(?P<zone>[^\s"';]{1,100}+)["';]*+(?P<expression>.*)""",
    re.IGNORECASE | re.DOTALL,
)


class CronConfig(Strict):
    cron: Annotated[str, Field(max_length=200), AfterValidator(cron_text.expression)] = Field(
        title="Cron expression",
        description="Minute, hour, day of the month, month and day of the week, or @daily and the like.",
        examples=["0 9 * * MON-FRI"],
    )
    tz: Annotated[str, Field(max_length=100), AfterValidator(zone_name)] = Field(
        "UTC", title="Time zone", description="Such as Europe/Paris.", json_schema_extra={"format": "time-zone"}
    )


class Calendar:
    """cronsim picks the days and the times of day, as naive local times. This places them in the zone."""

    def __init__(self, config: Json) -> None:
        minute, hour, self._dates = config["cron"].split(" ", 2)
        read = CronSim(config["cron"], EPOCH)
        self.times = [timedelta(hours=h, minutes=m) for h in read.hours for m in read.minutes]
        self._zone = ZoneInfo(config["tz"])
        self._frequent = minute.startswith("*") or hour.startswith("*") or len(read.hours) == 24

    def local(self, instant: datetime) -> datetime:
        return instant.astimezone(self._zone).replace(tzinfo=None)

    def days_from(self, instant: datetime) -> Iterator[datetime]:
        """The midnights of the days that match, from the day before this instant's."""
        return CronSim(f"0 0 {self._dates}", self.local(instant) - 2 * DAY)

    def is_steady(self, day: datetime) -> bool:
        """The clocks change neither on this day nor next to it."""
        return self._zone.utcoffset(day - DAY) == self._zone.utcoffset(day + 2 * DAY)

    def ticks_on(self, day: datetime) -> set[datetime]:
        if self.is_steady(day):
            midnight = day.replace(tzinfo=self._zone).astimezone(UTC)
            return {midnight + time for time in self.times}
        return {tick for time in self.times for tick in self._ticks_at(day + time)}

    def _ticks_at(self, local: datetime) -> list[datetime]:
        first, second = (local.replace(tzinfo=self._zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        if first <= second:
            return [first, second] if self._frequent else [first]
        if self._frequent:
            return []
        while self.local(second) < local:  # it was skipped: find the end of the gap
            second += MINUTE
        return [second]


class Cron(TriggerSource):
    id = "cron"
    label = "Cron"
    kind = "time"
    config_model = CronConfig
    event_schema: ClassVar[Json] = Schedule.event_schema
    has_start = False

    def normalise(self, config: Json, now: datetime) -> Json:
        """A `CRON_TZ=` prefix overrides `tz`, which the console and the CLI fill with the user's own zone."""
        if isinstance(text := config.get("cron"), str) and (match := ZONE_PREFIX.fullmatch(text)):
            try:
                config = config | {"cron": match["expression"], "tz": zone_name(match["zone"])}
            except ValueError as error:
                raise Refusal("invalid_definition", f"trigger.config.cron: {error}.", "trigger.config.cron") from None
        return super().normalise(config, now)

    def next_tick(self, config: Json, after: datetime | None, fired: int) -> datetime | None:
        calendar, after = Calendar(config), after or EPOCH
        with suppress(OverflowError):
            for day in calendar.days_from(after):
                if later := [tick for tick in calendar.ticks_on(day) if tick > after]:
                    return min(later)
        return None

    def due(self, config: Json, pending: datetime, now: datetime, fired: int) -> Due:
        """Whole days in the middle are counted, not walked."""
        calendar = Calendar(config)
        days = list(takewhile(calendar.local(now + DAY).__ge__, calendar.days_from(pending)))
        whole = set(filter(calendar.is_steady, days[3:-3]))
        missed = {tick for day in days if day not in whole for tick in calendar.ticks_on(day) if pending < tick <= now}
        last = max(missed, default=pending)
        count = len(missed) + len(whole) * len(calendar.times)
        return Due(last, (pending - EPOCH) // MINUTE, (last - EPOCH) // MINUTE, count)

    def summary(self, config: Json, tick: int) -> str:
        return f"cron: {config['cron']} ({config['tz']})"

    def describe(self, config: Json) -> str:
        return f"{cron_text.in_words(config['cron'])} ({config['tz']})"
