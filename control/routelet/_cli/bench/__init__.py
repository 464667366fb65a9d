"""`routelet bench`: how fast one core of this machine forwards over a full table."""

import argparse
import json as json_module
import statistics
from typing import Any

from routelet._cli.bench import lookup
from routelet._cli.bench.frames import frames_to
from routelet._cli.bench.rig import Rig
from routelet._cli.bench.table import addresses_inside, tables
from routelet._cli.invocation import Invocation
from routelet._formats.ip.words import Words
from routelet._protocol.batch import RECORD
from routelet.model import _convert
from routelet.model._settings import SIMD

_DESTINATIONS = 2_000_000
_SLICE = 0.3  # seconds


def _run(rig: Rig, version: int, table: bytes, seconds: float) -> dict[str, Any]:
    routes = len(table) // RECORD.size
    install_seconds = rig.install(version, table)
    with rig.load(frames_to(addresses_inside(table, min(_DESTINATIONS, 100 * routes)))) as load:
        rates = [load.measure(_SLICE) for _ in range(max(1, round(seconds / _SLICE)))]
        offered, transmitted, _, _ = load.counts()
    family, status = _convert.FAMILIES[version], rig.router.status()
    return {
        "family": family,
        "routes": routes,
        "engine": next(
            each.engine for each in status.tables if (each.table, each.family) == ("main", family)
        ),
        "simd": status.simd,
        "install_seconds": round(install_seconds, 3),
        "mpps": round(statistics.median(rates), 2),
        "forwarded_share": round(transmitted / offered, 4),
    }


def bench(words: Words, invocation: Invocation) -> int:
    argv, json = words.rest(), invocation.json
    if argv[:1] == ["lookup"]:
        return lookup.main(argv[1:], json)
    parser = argparse.ArgumentParser(
        prog="routelet bench",
        description="Measures forwarding on one core.",
        epilog="`routelet bench lookup` compares the lookup engines.",
    )
    parser.add_argument("table", nargs="?", help="a route file; without one, a synthetic full table")
    parser.add_argument("--seconds", type=float, default=3, help="to measure each family for (default: 3)")
    parser.add_argument("--simd", choices=("auto", *SIMD), default="auto")
    parser.add_argument("--json", action="store_true", default=json)
    options = parser.parse_args(argv)
    if not 0 < options.seconds <= 3600:
        parser.error("--seconds must be above 0, and at most 3600")

    results = []
    by_version = tables(options.table)
    with Rig(options.simd) as rig:
        for version, table in by_version.items():
            results.append(result := _run(rig, version, table, options.seconds))
            if not options.json:
                print(
                    f"IPv{version}: {result['mpps']:.1f} Mpps per core over {result['routes']:,} routes "
                    f"({result['engine']}, {result['simd']}); {result['forwarded_share']:.2%} forwarded; "
                    f"table installed in {result['install_seconds']:.2f} s",
                    flush=True,
                )
    if options.json:
        print(json_module.dumps(results))
    return 0
