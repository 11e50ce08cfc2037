"""Measure Nightdesk and AbstractGateway in turn, and print Markdown tables. Progress goes to standard error."""

import argparse
import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import median

from benchmarks import (
    growth,
    jobs,
    large_store,
    load,
    mail,
    overload,
    pages,
    peer,
    report,
    signing,
    soak,
    startup,
    usage,
)
from benchmarks.gateway import BenchmarkError
from benchmarks.rows import STAGES, Row, Sizes, Stage, fill, webhook
from benchmarks.servers import NIGHTDESK, Server, running
from cli.temporal_program import locate_temporal
from nightdesk.settings import load_settings

PARTS = [
    *STAGES,
    "size",
    "load",
    "overload",
    "large",
    "soak",
    "webhook",
    "growth",
    "jobs",
    "mail",
    "pages",
    "signing",
    "startup",
]
SIZE_HELP = {
    "samples": "samples of each latency",
    "rounds": "fresh servers for the empty-store rows, and repeats of each job",
    "batch": "automations in the create and burst rows",
    "soak": "occurrences in the soak",
    "history": f"the occurrence that the growth rows compare with the {growth.BASELINE}th",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    parser.add_argument("--peer-env", type=Path, metavar="DIR", help="a virtual environment that holds the peer")
    parser.add_argument("--skip", action="append", choices=list(peer.VARIANTS)[1:], help="a setting of the peer's")
    parser.add_argument("--peer-only", action="store_true", help="leave Nightdesk out")
    for name, default in asdict(Sizes()).items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"{SIZE_HELP[name]} ({default})")
    arguments = parser.parse_args()
    for name in SIZE_HELP:
        least = growth.BASELINE + 1 if name == "history" else 1
        if getattr(arguments, name) < least:
            parser.error(f"--{name} must be at least {least}")
    return arguments


def compare(stage: Stage, servers: list[Server], sizes: Sizes) -> list[report.Comparison]:
    titles = [row.title.format(**asdict(sizes)) for row in stage.rows]
    found: dict[str, growth.Samples] = {title: {server.name: [] for server in servers} for title in titles}
    # Servers take turns within a round, so that a busy minute on the machine does not fall on one alone.
    for _ in range(sizes.rounds if stage.repeated else 1):
        for server in servers:
            with running(server) as gateway:
                fill(gateway, stage.stored)
                for title, row in zip(titles, stage.rows, strict=True):
                    found[title][server.name] += (measured := row.measure(gateway, sizes))
                    print(f"{title} [{server.name}]: {median(measured):.1f}", file=sys.stderr)
    return [
        report.Comparison(title, row.unit, found[title].pop(NIGHTDESK.name, []), found[title])
        for title, row in zip(titles, stage.rows, strict=True)
    ]


def sizes_on_disk(peer_env: Path) -> list[report.Comparison]:
    ours, theirs = usage.installed_mib(), {"default": [usage.disk_mib(peer_env)]}
    temporal = asyncio.run(locate_temporal(load_settings().cache_dir)).resolve()
    return [
        report.Comparison("Installed size, without extras or Temporal", " MiB", [ours], theirs),
        report.Comparison("Installed size, with Temporal", " MiB", [ours + usage.disk_mib(temporal)], theirs),
    ]


def main() -> None:
    arguments = parse_arguments()
    sizes = Sizes(**{name: getattr(arguments, name) for name in SIZE_HELP})
    wanted = arguments.only or PARTS
    ours = [] if arguments.peer_only else [NIGHTDESK]

    print(report.heading())
    if {*STAGES, "size"} & set(wanted):
        peer_env = arguments.peer_env or peer.install()
        servers = ours + [one for one in peer.variants(peer_env) if one.name not in (arguments.skip or ())]
        rows = [row for name in STAGES if name in wanted for row in compare(STAGES[name], servers, sizes)]
        print("\n" + report.comparison_table(rows + (sizes_on_disk(peer_env) if "size" in wanted else [])), flush=True)
    if ours and "webhook" in wanted:
        print("\n" + report.own_table(compare(Stage([Row("Webhook to completed", webhook)]), ours, sizes)), flush=True)
    if ours and "load" in wanted:
        print("\n" + report.own_table(load.measure(sizes)), flush=True)
    if ours and "overload" in wanted:
        print("\n" + overload.measure_overload(), flush=True)
    if ours and "large" in wanted:
        print("\n" + large_store.measure(sizes), flush=True)
    if ours and "soak" in wanted:
        print("\n" + soak.measure(sizes), flush=True)
    for mode in ("independent", "growing") if ours and "growth" in wanted else ():
        print(f"Running {sizes.history:,} {mode} occurrences...", file=sys.stderr)
        early, late = growth.measure(sizes, mode)
        print(f"\nContext mode: {mode}\n\n{report.growth_table(early, late, sizes.history)}", flush=True)
    if ours and "jobs" in wanted:
        print("\n" + report.size_table(*jobs.measure(sizes.rounds), "That size", "Ten times"), flush=True)
    if ours and "mail" in wanted:
        print("\n" + report.size_table(*mail.measure(sizes.samples), f"With {mail.SMALL}", f"With {mail.LARGE:,}"))
    if ours and "pages" in wanted:
        print("\n" + report.size_table(*pages.measure(sizes.samples), f"With {pages.SMALL}", f"With {pages.LARGE:,}"))
    if ours and "signing" in wanted:
        small, large = signing.measure(sizes.samples)
        table = report.size_table(small, large, f"With {signing.SMALL:,} passkeys", f"With {signing.LARGE:,}")
        print(f"\n{table}\n\n{signing.summary(small, large)}", flush=True)
    if ours and "startup" in wanted:
        print("\n" + report.startup_table(startup.measure(sizes.samples), startup.LIBRARIES))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(str(error))
