"""What a trigger source is. Sources are pure: they are told the time and keep no state."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import BaseModel

from nightdesk.errors import parse
from nightdesk.values import Json, Strict

# Walking through missed ticks holds the database's write lock. Any beyond these go to the next occurrence.
MOST_TICKS_WALKED = 100_000


@dataclass(frozen=True)
class Due:
    """The ticks that one occurrence stands for. It is fired at the time of the last."""

    at: datetime
    first_tick: int
    last_tick: int
    # How many came before the last, where ticks are not numbered one by one.
    missed: int | None = None

    @property
    def passed_over(self) -> int:
        return self.missed or self.last_tick - self.first_tick


class TriggerSource:
    """A source that never ticks. One that does sets `kind` to "time" and overrides `next_tick`."""

    id: ClassVar[str]
    version: ClassVar[int] = 1
    label: ClassVar[str]
    kind: ClassVar[str] = "manual"
    config_model: ClassVar[type[BaseModel]] = Strict
    event_schema: ClassVar[Json] = {"type": "object"}
    capabilities: ClassVar[Json] = {}
    # False when its config names no beginning. A new automation then waits for the next tick.
    has_start: ClassVar[bool] = True

    def normalise(self, config: Json, now: datetime) -> Json:
        """The config as it is stored. Raises Refusal for one that cannot work."""
        return parse(self.config_model, config, "trigger.config").model_dump(mode="json", exclude_none=True)

    def next_tick(self, config: Json, after: datetime | None, fired: int) -> datetime | None:
        """The first tick later than `after` (of all, given None), when `fired` occurrences have been scheduled."""
        return None

    def first_tick(self, config: Json, now: datetime) -> datetime | None:
        """That of an automation made now."""
        return self.next_tick(config, None if self.has_start else now, 0)

    def due(self, config: Json, pending: datetime, now: datetime, fired: int) -> Due:
        """The ticks from `pending`, which has passed, up to `now`. They share one number, as `fired` rises by one."""
        last, missed = pending, 0
        while missed < MOST_TICKS_WALKED and (tick := self.next_tick(config, last, fired)) and tick <= now:
            last, missed = tick, missed + 1
        return Due(last, fired, fired, missed)

    def summary(self, config: Json, tick: int) -> str:
        return f"{self.id}@{self.version}"

    def describe(self, config: Json) -> str:
        """When it fires, in words."""
        return self.label


@dataclass(frozen=True)
class Batch:
    """Events as a run is given them: its flow's `trigger` input, and text to follow its prompt."""

    value: Json
    text: str
    summary: str
    # The greatest depth among its events. See event_depth.py.
    depth: int = 0


class EventSource(TriggerSource):
    """A source whose events come from strangers. They are queued by automations/arrivals.py."""

    kind = "event"
    capabilities: ClassVar[Json] = {"content_trust": "untrusted"}

    def batch_size(self, config: Json) -> int:
        return 1

    def fitting(self, events: list[Json]) -> int:
        """How many of these, from the first, are small enough together for one batch. At least one."""
        return len(events)

    def spacing(self, config: Json) -> timedelta:
        """The least time from one batch to the next."""
        return timedelta(0)

    def keeps_keys(self, config: Json) -> bool:
        """Whether a repeat must be recognised however late it comes."""
        return False

    def present(self, config: Json, events: list[Json]) -> Batch:
        raise NotImplementedError


class Manual(TriggerSource):
    id = "manual"
    label = "Manual"
    event_schema: ClassVar[Json] = {"type": "object", "properties": {"command_id": {"type": "string"}}}

    def describe(self, config: Json) -> str:
        return "Only when you run it"
