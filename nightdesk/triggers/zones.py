"""Time zone names as people type them."""

import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

UTC_NAMES = ("utc", "gmt", "z", "etc/utc", "etc/gmt")
REGIONS = ("Africa", "America", "Antarctica", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific")
ADVICE = "Name a place, such as Europe/Paris or America/New_York, or UTC"


@cache
def _names() -> dict[str, str]:
    """By lower-case name, and by city where only one zone has it."""
    zones = available_timezones() - {"localtime", "Factory"}
    cities: dict[str, list[str]] = {}
    for zone in zones:
        if zone.startswith(REGIONS):
            cities.setdefault(zone.rpartition("/")[2].lower(), []).append(zone)
    return {city: found[0] for city, found in cities.items() if len(found) == 1} | {one.lower(): one for one in zones}


def zone_name(text: str) -> str:
    """The IANA name. Raises ValueError."""
    key = re.sub(r"_?/_?", "/", "_".join(text.lower().split()))
    if key in UTC_NAMES:
        return "UTC"
    name = _names().get(key)
    # The database has a few, such as EST, but that one stays on winter time all year.
    if re.fullmatch(r"[a-z]{1,4}t|msk", key) and (name is None or name.isupper()):
        raise ValueError(f"{text!r} is an abbreviation, which can mean several zones or half of the year. {ADVICE}")
    if name:
        return name
    if re.match(r"(utc|gmt)?_?[+-]_?\d", key):
        raise ValueError(f"{text!r} is an offset, which does not follow daylight saving time. {ADVICE}")
    close = get_close_matches(key, _names(), 1, cutoff=0.8)
    raise ValueError(f"{text!r} is not a time zone. " + (f"The nearest is {_names()[close[0]]}" if close else ADVICE))
