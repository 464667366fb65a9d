"""`routelet bench lookup`: the lookup engines beside DPDK's libraries and the kernel, on the same tables."""

import argparse
import ctypes
import json as json_module
import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from routelet._cli.bench.lookup import charts
from routelet._cli.bench.lookup.parts import Plan
from routelet._cli.bench.lookup.race import Effort
from routelet._cli.bench.lookup.results import Results
from routelet._cli.bench.lookup.workloads import ADDRESSES, Workload, usable_size
from routelet._cli.bench.table import tables
from routelet._engine.dataplane import native_errors, start_dpdk
from routelet.model import ConfigError, MachineError, _convert
from routelet.model._settings import Dataplane

PARTS = ("internet", "hosts", "rules", "batches")
_MOST_ROUTES = 2_000_000
_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
_PR_SET_THP_DISABLE = 41


def _within(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not from {least:,} to {most:,}")
        return value

    return number


def _some_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return [*dict.fromkeys(text.split(","))]

    return names


def _parser(json: bool) -> argparse.ArgumentParser:
    routes = _within(int, 1, _MOST_ROUTES)

    def sizes(text: str) -> list[float]:
        return [*map(routes, text.split(","))]

    parser = argparse.ArgumentParser(
        prog="routelet bench lookup",
        description="Measures the lookup engines beside rte_lpm, rte_fib and, as root, the running kernel.",
    )
    add = parser.add_argument
    add("table", nargs="?", help="a route file; without one, a synthetic full table")
    for flag, choices, noun in (("--only", PARTS, "PART"), ("--addresses", ADDRESSES, "KIND")):
        add(flag, type=_some_of(choices), default=choices, metavar=f"{noun},...", help=", ".join(choices))
    for version in _convert.FAMILIES:
        add(f"-{version}", dest="versions", action="append_const", const=version, help=f"only IPv{version}")
    add("--pages", choices=("2M", "4K"), help="for all but the kernel (default: 2M, where they can be had)")
    for flag, kind, default, noun, purpose in (
        ("--sizes", sizes, (), "N,...", "other numbers of routes, for internet and hosts"),
        ("--max-routes", routes, _MOST_ROUTES, "N", "a cap on routes, rules and batches"),
        ("--rounds", _within(int, 1, 1000), 5, "N", "turns for each (default: 5)"),
        ("--slice", _within(float, 0.01, 1000), 8, "MS", "a turn's length (default: 8)"),
        ("--patience", _within(float, 0.001, 3600), 20, "S", "to fill a table (default: 20)"),
    ):
        add(flag, type=kind, default=default, metavar=noun, help=purpose)
    add("--plot", metavar="FILE", help="draw the results too, as SVG, PNG or PDF")
    add("--json", action="store_true", default=json)
    return parser


def _choose_pages(wanted: str | None) -> str:
    available = _HUGE_PAGES.exists() and "[never]" not in _HUGE_PAGES.read_text()
    if wanted == "2M" and not available:
        raise MachineError(f"transparent huge pages are off; write `madvise` to {_HUGE_PAGES}", "--pages")
    pages = wanted or ("2M" if available else "4K")
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (pages == "4K", 0, 0, 0)))
    return pages


def _machine(pages: str) -> dict[str, str]:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {"cpu": cpu[0] if cpu else "unknown", "linux": os.uname().release, "pages": pages}


def _given(path: str | None, versions: Sequence[int]) -> dict[int, bytes | None]:
    if path is None:
        return dict.fromkeys(versions)
    found: dict[int, bytes | None] = {
        version: table
        for version, table in tables(path).items()
        if version in versions and usable_size(table)
    }
    if not found:
        raise ConfigError(
            f"{path} has no {' or '.join(f'IPv{version}' for version in versions)} route but defaults"
        )
    return found


def _source(path: str | None, given: dict[int, bytes | None]) -> str:
    counts = " and ".join(f"{usable_size(table):,} IPv{version}" for version, table in given.items() if table)
    return f"{Path(path).name}, {counts} routes, and synthetic beyond" if path else "synthetic"


def _announce(workload: Workload | None) -> None:
    """On one line of a terminal, which None clears."""
    if sys.stderr.isatty():
        text = f"IPv{workload.version}, {workload.name}, {workload.routes:,} routes" if workload else ""
        print(f"\x1b[K{text}", end="\r", file=sys.stderr)


def main(argv: list[str], json: bool) -> int:
    parser = _parser(json)
    options = parser.parse_args(argv)
    figure = options.plot and charts.new_figure()
    if figure and not (
        Path(options.plot).suffix in (".svg", ".png", ".pdf")
        and os.access(Path(options.plot).parent, os.W_OK)
    ):
        parser.error("--plot needs a file that ends in .svg, .png or .pdf, in a folder that can be written")
    given = _given(options.table, options.versions or [*_convert.FAMILIES])
    effort = Effort(options.rounds, options.slice / 1000, options.patience)
    plan = Plan(given, options.sizes, options.max_routes, options.addresses, effort, _announce)
    all_series = [series for part in options.only for series in plan.series(part)]
    if not all_series:
        parser.error("the host routes are IPv4")

    results = Results(_machine(_choose_pages(options.pages)) | {"table": _source(options.table, given)})
    start_dpdk(Dataplane())
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # each core has caches of its own
    if not options.json:
        print("{cpu}, Linux {linux}, {pages} pages. Table: {table}.".format_map(results.machine), flush=True)
    for series in all_series:
        with native_errors():
            series(found := Results(results.machine))
        _announce(None)
        results.extend(found)
        if not options.json:
            print(*charts.text(found), sep="\n", flush=True)
    print(*[json_module.dumps(asdict(results))] if options.json else charts.omissions(results), sep="\n")
    if figure:
        charts.plot(figure, results, options.plot)
    return 0
