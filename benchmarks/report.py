"""Samples as Markdown tables."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median, quantiles

from benchmarks.growth import BASELINE, Samples
from benchmarks.peer import VERSION


@dataclass(frozen=True)
class Comparison:
    title: str
    unit: str
    ours: list[float]  # empty when only the peer was measured
    peer: Samples  # by variant, the default first


def heading() -> str:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    return f"{machine}. Medians, with the 10th to 90th percentile in brackets."


def comparison_table(comparisons: list[Comparison]) -> str:
    header = ["Scenario", "Nightdesk", "Peer, default", "Ratio", "Peer, best", "Ratio", "The peer's best setting"]
    note = (
        f"The peer is AbstractGateway {VERSION}. A ratio above 1 means that Nightdesk is better. "
        "Nightdesk syncs every commit of its database to disk; neither of the peer's stores does."
    )
    return f"{table(header, [_compare(comparison) for comparison in comparisons])}\n\n{note}"


def own_table(rows: list[Comparison]) -> str:
    return table(["Scenario", "Nightdesk"], [[row.title, _figure(row.ours, row.unit)] for row in rows])


def growth_table(early: Samples, late: Samples, history: int) -> str:
    return size_table(early, late, f"At occurrence {BASELINE}", f"At occurrence {history:,}")


def size_table(small: Samples, large: Samples, *sizes: str) -> str:
    rows = [
        [title, _figure(small[title]), _figure(large[title]), _ratio(large[title], small[title])] for title in small
    ]
    return table(["Nightdesk", *sizes, "Ratio"], rows)


def startup_table(samples: Samples, baseline: str) -> str:
    rows = [[f"`{name}`", _figure(own), _ratio(own, samples[baseline])] for name, own in samples.items()]
    return table(["A new process", "Time", "÷ the imports"], rows)


def _compare(row: Comparison) -> list[str]:
    best = (max if row.unit == "/s" else min)(row.peer, key=lambda name: median(row.peer[name]))
    cells = [row.title, _figure(row.ours, row.unit)]
    for theirs in (next(iter(row.peer.values())), row.peer[best]):
        cells += [_figure(theirs, row.unit), _ratio(row.ours, theirs) if row.unit == "/s" else _ratio(theirs, row.ours)]
    return [*cells, best]


def _figure(samples: list[float], unit: str = " ms") -> str:
    if not samples:
        return "-"
    return _number(median(samples)) + unit + _spread(samples, _number)


def _spread(samples: list[float], spell: Callable[[float], str]) -> str:
    if len(samples) < 2:
        return ""
    low, *_, high = quantiles(samples, n=10, method="inclusive")
    return f" ({spell(low)} to {spell(high)})"


def _ratio(above: list[float], below: list[float]) -> str:
    """Of the medians. Its spread is that of the ratios of every sample above to every sample below."""
    if not (above and below):
        return "-"
    pairs = [one / other for one in above for other in below if other]
    return f"{median(above) / median(below):.2f}{_spread(pairs, '{:.2f}'.format)}"


def _number(value: float) -> str:
    return f"{value:.1f}" if value < 20 else f"{value:,.0f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])
