"""schedule@1: tick k falls at start_at + k * every."""

from datetime import datetime, timedelta
from typing import ClassVar

from pydantic import Field

from nightdesk.errors import Refusal
from nightdesk.local_times import stated
from nightdesk.triggers.source import Due, TriggerSource
from nightdesk.values import Duration, Instant, Json, Strict, duration_in_words, parse_duration


class ScheduleConfig(Strict):
    every: Duration | None = Field(None, title="Every", description="Without it, it runs once.")
    start_at: Instant | None = Field(None, title="First run", description="Without it, now.")
    anchor: Instant | None = Field(None, description="Always equal to start_at.", json_schema_extra={"readOnly": True})
    until: Instant | None = Field(None, title="Stop at", description="Nothing runs at or after this time.")
    count: int | None = Field(None, ge=1, le=1_000_000, title="Stop after", description="This many scheduled runs.")


class Schedule(TriggerSource):
    id = "schedule"
    label = "Schedule"
    kind = "time"
    config_model = ScheduleConfig
    event_schema: ClassVar[Json] = {
        "type": "object",
        "properties": {"tick": {"type": "integer"}, "scheduled_at": {"type": "string", "format": "date-time"}},
    }

    def normalise(self, config: Json, now: datetime) -> Json:
        config = super().normalise(config, now)
        start = str(config.setdefault("start_at", config.get("anchor") or now.isoformat()))
        if config.setdefault("anchor", start) != start:
            message = "The anchor is always start_at: leave it out."
            raise Refusal("unsupported_feature", message, "trigger.config.anchor")
        if "until" in config and datetime.fromisoformat(config["until"]) <= datetime.fromisoformat(start):
            raise Refusal(
                "invalid_definition",
                f"trigger.config.until must be after the first run, {stated(datetime.fromisoformat(start))}.",
                "trigger.config.until",
            )
        if config.get("count", 1) > 1 and "every" not in config:
            raise Refusal(
                "invalid_definition",
                "Above 1, trigger.config.count needs trigger.config.every.",
                "trigger.config.count",
            )
        return config

    def next_tick(self, config: Json, after: datetime | None, fired: int) -> datetime | None:
        start = datetime.fromisoformat(config["start_at"])
        if fired >= config.get("count", fired + 1):
            return None
        if after is None or after < start:
            return start
        if "every" not in config:
            return None
        every = parse_duration(config["every"])
        try:
            tick = start + ((after - start) // every + 1) * every
        except OverflowError:
            return None
        return None if "until" in config and tick >= datetime.fromisoformat(config["until"]) else tick

    def due(self, config: Json, pending: datetime, now: datetime, fired: int) -> Due:
        if "every" not in config:
            return Due(pending, 0, 0)
        start, every = datetime.fromisoformat(config["start_at"]), parse_duration(config["every"])
        if "until" in config:
            now = min(now, datetime.fromisoformat(config["until"]) - timedelta.resolution)
        last = (now - start) // every
        return Due(start + last * every, (pending - start) // every, last)

    def summary(self, config: Json, tick: int) -> str:
        rule = f"every {duration_in_words(config['every'])} (UTC)" if "every" in config else "once"
        return f"schedule: {rule}, tick {tick}"

    def describe(self, config: Json) -> str:
        if "every" not in config or config.get("count") == 1:
            return "Once"
        parts = [f"Every {duration_in_words(config['every'])}"]
        if "count" in config:
            parts.append(f"{config['count']:,} times")
        if "until" in config:
            parts.append(f"until {stated(datetime.fromisoformat(config['until']))}")
        return ", ".join(parts)
