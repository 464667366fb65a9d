"""Soaks a daemon and FRR in route churn, link flaps, overload, rule changes and restarts. It needs root.

routelet restarts in the first quarter. Then FRR does, while one process's memory and counters are followed.

The exit status is 0 if the audit is clean, every packet is accounted for, and memory and buffers are flat.
"""

import argparse
import operator
import re
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.resident import cpu_seconds
from routelet import RouterError
from routelet._cli.bench.table import FULL_SIZE
from routelet._testbed import TestbedError, lacking, wait_until
from routelet.packet import udp
from routelet.traffic import Traffic
from soak import books, table
from soak.network import TARGETS, Network
from soak.troubles import FIRST_PORT, FLOWS, PATIENCE, Troubles
from support.testbed import Testbed

RATE, BURST = 1000, 20  # packets a second in each family, and how many go together
GROWTH = 0.03  # the share by which resident memory may end above the early sample
LEAST_RECEIVED = 0.25  # the rest is meant to be dropped, but a router that drops everything has failed


class Sample(NamedTuple):
    mebibytes: float
    buffers: int
    descriptors: int
    threads: int


def sample(network):
    process = Path(f"/proc/{network.daemon.process.pid}")
    status = dict(re.findall(r"^(\w+):\s+(\d+)", (process / "status").read_text(), re.M))
    buffers = sum(pool.in_use for pool in network.router.stats().pools.values())
    descriptors = len([*(process / "fd").iterdir()])
    return Sample(int(status["VmRSS"]) / 1024, buffers, descriptors, int(status["Threads"]))


def describe(sample):
    return "{:.1f} MiB, {} buffers, {} descriptors, {} threads".format(*sample)


def start_traffic(traffic, network, seconds):
    options = {"flows": FLOWS, "rate": RATE, "burst": BURST, "duration": seconds, "drain": 10}
    packets = (udp(dst=target[1], sport=FIRST_PORT, dport=books.PORT) for target in TARGETS)
    return [
        traffic.start(network.sender, packet, destinations=target, size="imix", **options)
        for packet, target in zip(packets, TARGETS, strict=True)
    ]


def endure(network, runs, ledger, seconds):
    """Prints a line a minute. Gives the troubles, and the early sample."""
    started, minutes, early, was_warm = time.monotonic(), 1, None, False
    with closing(Troubles(network, started + seconds, restart_router=False)) as troubles:
        while minutes * 60 <= seconds or time.monotonic() < started + seconds:
            time.sleep(1)
            troubles.check()
            ledger.keep_up()
            elapsed, warm = time.monotonic() - started, troubles.warm.is_set()
            # A restart may raise the high-water mark once. If it is slow, the first sample stands.
            if (warm and not was_warm and elapsed < seconds / 2) if early else elapsed > min(60, seconds / 2):
                early, was_warm = sample(network), warm
                print(f"early sample, {'after' if warm else 'during'} FRR's first restart: {describe(early)}")
            if time.monotonic() >= started + minutes * 60:
                sent, received = (sum(getattr(run, name) for run in runs) for name in ("sent", "received"))
                counts = f"{sent:,} sent, {received:,} received, {network.routes():,} routes"
                print(f"minute {minutes}: {counts}, {describe(sample(network))}")
                minutes += 1
    return troubles, early


def endure_restarts(network, traffic, seconds):
    """Gives whether every BGP session lasted, and packets arrived."""
    runs = start_traffic(traffic, network, seconds)
    with closing(Troubles(network, time.monotonic() + seconds, restart_router=True)) as troubles:
        results = [run.wait() for run in runs]
    print(", ".join(f"{count:,} {kind}" for kind, count in troubles.done.most_common()))
    flaps = sum(peer["connectionsDropped"] for peer in network.frr.json("show bgp neighbors").values())
    return not flaps and all(each.received >= LEAST_RECEIVED * each.sent > 0 for each in results)


def audit(network, swept_at):
    time.sleep(max(swept_at - time.monotonic(), 0))
    result = network.daemon.cli("audit", "vty", network.frr.directory, check=False, timeout=PATIENCE)
    *differences, summary = result.stdout.splitlines() or [""]
    print(*differences[:20], f"audit: {summary}{result.stderr.rstrip()}", sep="\n")
    return not result.returncode


def soak(network, traffic, seconds):
    """Gives each condition, and whether it held."""
    started = time.monotonic()
    wait_until(lambda: network.routes() >= len(network.table), "the table", PATIENCE)
    rest = sample(network)
    print(f"{network.routes():,} routes after {time.monotonic() - started:.0f} s: {describe(rest)}")

    lasted = endure_restarts(network, traffic, seconds / 4) and audit(network, time.monotonic() + 30)
    seconds *= 3 / 4
    ledger = books.Books(network)
    runs = start_traffic(traffic, network, seconds)
    troubles, early = endure(network, runs, ledger, seconds)
    results = [run.wait() for run in runs]
    total = SimpleNamespace(
        **{name: sum(getattr(each, name) for each in results) for name in ("sent", "received", "duplicated")}
    )
    fates = ledger.close(total)
    with suppress(TestbedError):  # a packet may wait a few seconds for ARP or ND
        wait_until(lambda: all(map(operator.le, sample(network)[1:], rest[1:])), "the router to come to rest")
    last = sample(network)

    print(f"last sample: {describe(last)}")
    print(", ".join(f"{count:,} {kind}" for kind, count in troubles.done.most_common()))
    print(f"the daemon took {cpu_seconds(network.daemon.process.pid):.0f} s of CPU")
    for fate, count in {"sent": total.sent, **fates}.items():
        print(f"{count:12,} {fate}")
    return {
        "routelet's restarts cost no session, and leave a clean audit": lasted,
        "the audit is clean": audit(network, troubles.swept_at),
        "FRR's table is whole": network.routes() >= len(network.table) and not network.fpm().refused,
        "every packet is accounted for": not fates["unaccounted"] and min(fates.values()) >= 0,
        "packets arrive, and none twice": not total.duplicated
        and all(each.received >= LEAST_RECEIVED * each.sent > 0 for each in results),
        f"memory is within {GROWTH:.0%} of the early sample": bool(early)
        and last.mebibytes <= early.mebibytes * (1 + GROWTH),
        "every buffer has come back": last.buffers <= rest.buffers,
        "no descriptor or thread is left": last.descriptors <= rest.descriptors
        and last.threads <= rest.threads,
    }


def main():
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=30)
    parser.add_argument(
        "table",
        type=lambda word: int(word) if word.isdigit() else Path(word),
        nargs="?",
        default=sum(FULL_SIZE.values()),
        help="a route file, or the size of a synthetic table (default: %(default)s)",
    )
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 7 * 24 * 60:
        parser.error("give more than 0 minutes, and at most a week")
    if missing := lacking(frr=True):
        parser.error(f"this needs {missing}")
    sys.stdout.reconfigure(line_buffering=True)
    if not (prefixes := table.prefixes(arguments.table)):
        parser.error("the table has no prefix that can be announced")

    with Testbed() as bed, Traffic() as traffic:
        network = Network(bed, traffic, prefixes)
        try:
            verdicts = soak(network, traffic, 60 * arguments.minutes)
        finally:
            print("the end of the daemon's log:", *network.daemon.log().splitlines()[-8:], sep="\n  ")
    for condition, held in verdicts.items():
        print(f"{'ok    ' if held else 'FAILED'} {condition}")
    return int(not all(verdicts.values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RouterError as error:
        sys.exit(f"soak: {error}")
