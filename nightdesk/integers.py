"""Parsing integers that a person typed."""

import re

# One separator throughout. Inner groups have two digits in the Indian numbering system.
_GROUPED_INTEGER = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<separator>[,.'\u2019 \u00a0\u202f])(?:\d{2,3}(?P=separator))*\d{3}"
)


def parse_integer(text: str) -> int:
    """Accepts digit grouping, as in `50,000` or `50 000`. Raises ValueError for a fraction such as `2,5`."""
    text = text.strip()
    match = _GROUPED_INTEGER.fullmatch(text)
    try:
        return int(text.replace(match["separator"], "") if match else text)
    except ValueError:
        raise ValueError(f"expected a whole number, not {text[:40]!r}") from None
