"""Times, durations and digests, as they are written on the wire and in the database."""

import hashlib
import json
import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import from_json

Json = dict[str, Any]

UNITS = {"s": (1, "second"), "m": (60, "minute"), "h": (3600, "hour"), "d": (86400, "day")}
# The database reads back 200 levels, and a value is wrapped in a few more before it is stored.
DEEPEST = 100
_TOO_DEEP = f"it is nested more than {DEEPEST} levels deep"
LONGEST = timedelta(days=366)
_DURATION = re.compile(r"([1-9][0-9]{0,11})([smhd])")


class Strict(BaseModel):
    """Input in which an unknown key or a value of the wrong type is a mistake."""

    model_config = ConfigDict(extra="forbid", strict=True)


def utc_now() -> datetime:
    return datetime.now(UTC)


def parse_duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError('expected a whole number above 0 and one of s, m, h, d, such as "90m" or "8h"')
    seconds = int(match[1]) * UNITS[match[2]][0]
    if seconds > LONGEST.total_seconds():
        raise ValueError("the longest duration is 366d")
    return timedelta(seconds=seconds)


def duration_in_words(text: str) -> str:
    """What follows "every": `1h` is "hour" and `30m` is "30 minutes"."""
    amount, unit = text[:-1], UNITS[text[-1]][1]
    return unit if amount == "1" else f"{amount} {unit}s"


def parse_instant(text: str) -> datetime:
    try:
        instant = datetime.fromisoformat(text)
        if instant.tzinfo is not None:
            return instant.astimezone(UTC)
    except ValueError, OverflowError:
        pass
    raise ValueError('expected a date and time with its UTC offset, such as "2030-01-31T08:00:00+01:00"')


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[
    str, AfterValidator(_checked_duration), Field(examples=["8h"], json_schema_extra={"x-duration": True})
]
TokenBudget = Annotated[int, Field(ge=1, le=2_000_000_000)]
Instant = Annotated[
    str,
    AfterValidator(lambda text: parse_instant(text).isoformat()),
    Field(json_schema_extra={"format": "date-time"}),
]


def load_json(text: str | bytes) -> Any:
    """Raises ValueError also for what could not be stored: NaN, 1e999, a lone surrogate, deep nesting."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise ValueError(_TOO_DEEP) from None
        raise
    level = [value]
    for _ in range(DEEPEST):
        if math.inf in level or -math.inf in level:
            raise ValueError("a number in it is too large")
        inside = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        if not (level := [one for values in inside for one in values]):
            return value
    raise ValueError(_TOO_DEEP)


def digest(value: object) -> str:
    """The same for equal JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def merged(base: Json, patch: Json) -> Json:
    """`base` with `patch` laid over it at every depth."""
    result = dict(base)
    for key, value in patch.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return result


def folded(text: str) -> str:
    """For searching: without case, accents or repeated spaces."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return " ".join("".join(letter for letter in letters if not unicodedata.combining(letter)).split())


def as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
