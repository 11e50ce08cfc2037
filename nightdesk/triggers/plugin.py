"""A source from another package, wrapped so that whatever it gets wrong is a Refusal."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue

from nightdesk.errors import STATUS_OF, Refusal, parse
from nightdesk.triggers.source import Due, TriggerSource
from nightdesk.values import Json, load_json

log = logging.getLogger(__name__)


class Traits(BaseModel, strict=True, from_attributes=True):
    id: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=100)]
    version: int = Field(ge=1)
    label: str
    kind: Literal["time", "manual"]
    config_model: type[BaseModel]
    event_schema: dict[str, JsonValue]
    has_start: bool


def _in_utc(tick: object) -> datetime:
    if not isinstance(tick, datetime) or tick.utcoffset() is None:
        raise ValueError(f"a tick must be a datetime with a time zone, not {tick!r}")
    return tick.astimezone(UTC)


class Plugin(TriggerSource):
    def __init__(self, loaded: object) -> None:
        source = loaded() if isinstance(loaded, type) and issubclass(loaded, TriggerSource) else loaded
        if not isinstance(source, TriggerSource):
            raise TypeError("it must be a subclass of nightdesk.triggers.source.TriggerSource, or an instance of one")
        vars(self).update(parse(Traits, source, ""))
        self._source = source

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, Refusal) and error.code in STATUS_OF:
                raise
            log.warning("Trigger source %s failed", self.id, exc_info=True)
            message = f"Trigger source {self.id}@{self.version} failed: {type(error).__name__}: {error}"
            raise Refusal("invalid_definition", message, "trigger.config") from None

    def normalise(self, config: Json, now: datetime) -> Json:
        with self._guarded():
            stored = load_json(json.dumps(self._source.normalise(deepcopy(config), now)))
            if not isinstance(stored, dict):
                raise ValueError("normalise must return a dict")
            return stored

    def next_tick(self, config: Json, after: datetime | None, fired: int) -> datetime | None:
        with self._guarded():
            if (tick := self._source.next_tick(deepcopy(config), after, fired)) is None:
                return None
            tick = _in_utc(tick)
            if after is not None and tick <= after:
                raise ValueError(f"next_tick returned {tick.isoformat()}, which is not later than `after`")
            return tick

    def due(self, config: Json, pending: datetime, now: datetime, fired: int) -> Due:
        if type(self._source).due is TriggerSource.due:
            return super().due(config, pending, now, fired)  # so that each tick it walks through is checked
        with self._guarded():
            due = self._source.due(deepcopy(config), pending, now, fired)
            due = Due(_in_utc(due.at), int(due.first_tick), int(due.last_tick), int(due.missed or 0))
            if not pending <= due.at <= now or due.first_tick > due.last_tick:
                raise ValueError("due must return a time from `pending` to `now`, and its ticks in order")
            return due

    def summary(self, config: Json, tick: int) -> str:
        with self._guarded():
            return str(self._source.summary(deepcopy(config), tick))

    def describe(self, config: Json) -> str:
        with self._guarded():
            return str(self._source.describe(deepcopy(config)))
