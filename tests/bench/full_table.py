"""Feeds a whole table from a real BGP peer through FRR and FPM, all on default settings. It needs root.

    .venv/bin/python tests/bench/full_table.py PREFIXES

PREFIXES has one prefix a line, and may be gzipped. BIRD announces them from a sealed namespace, and no
traffic is sent to them. The exit status is 0 if the router ends with exactly the routes that FRR chose.
"""

import argparse
import gzip
import sys
import time
from ipaddress import ip_network
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from resident import cpu_seconds, mebibytes

from routelet._testbed import wait_until
from support.bird import Bird, frr_peering
from support.testbed import Testbed

CONFIG = """
version = 1
[kernel]
twins = true
[fpm]
[interfaces.wan]
port = "af_packet:eth0"
addresses = ["192.0.2.1/30", "2001:db8::1/64"]
"""
SESSIONS = [("192.0.2.2", "192.0.2.1"), ("2001:db8::2", "2001:db8::1")]
SETTLED_SECONDS = 30
DIFFERENCES_SHOWN = 100


def read_prefixes(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return {ip_network(words[0]) for line in file if (words := line.split()) and words[0][0] not in "#;"}


def await_table(router, size):
    """The seconds from the first route to the last. The wait ends early only if the table is whole."""
    wait_until(lambda: router.routes.count(owner="fpm"), "the first route", 300)
    count, first = 0, time.monotonic()
    last = first
    while count < size and time.monotonic() - last < SETTLED_SECONDS:
        time.sleep(1)
        if (latest := router.routes.count(owner="fpm")) != count:
            count, last = latest, time.monotonic()
    return last - first


def replay(router, frr):
    """Makes zebra reconnect. Gives the seconds that its replay took, and the routes left after it."""

    def fpm():
        return router.status().fpm[0]

    frr.configure("no fpm address")
    wait_until(lambda: not fpm().connected, "zebra to disconnect")
    whole = fpm().messages + router.routes.count(owner="fpm")
    frr.configure("fpm address 127.0.0.1 port 2620")
    wait_until(lambda: fpm().connected, "zebra to reconnect")
    started = time.monotonic()
    wait_until(lambda: fpm().messages >= whole, "the replay", 300)
    seconds = time.monotonic() - started
    time.sleep(SETTLED_SECONDS)  # long enough for a sweep
    return seconds, router.routes.count(owner="fpm")


def chosen_by_frr(frr):
    summaries = (frr.json(f"show {family} route summary")["routes"] for family in ("ip", "ipv6"))
    return [sum(row["fib"] for row in rows if row["type"] == "ebgp") for rows in summaries]


def by_family(prefixes):
    return [sum(prefix.version == version for prefix in prefixes) for version in (4, 6)]


def compare(announced, frr, router):
    """Prints the counts and accounts for each difference. True if the router has what FRR chose."""
    installed = {route.dst for route in router.routes.list(owner="fpm", type="unicast")}
    counts = {"announced": by_family(announced), "FRR": chosen_by_frr(frr), "routelet": by_family(installed)}
    for name, (four, six) in counts.items():
        print(f"{name:10}{four:10,} IPv4{six:10,} IPv6")
    print(f"refused: {dict(router.status().fpm[0].refused) or 'none'}")
    for prefix in sorted(announced ^ installed, key=str)[:DIFFERENCES_SHOWN]:
        known = frr.json(f"show bgp ipv{prefix.version} unicast {prefix}")
        side = "missing" if prefix in announced else "not announced"
        print(f"{side}: {prefix}, which bgpd {'accepted' if known else 'did not accept'}")
    return installed <= announced and counts["routelet"] == counts["FRR"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prefixes", type=Path)
    announced = read_prefixes(parser.parse_args().prefixes)

    with Testbed() as bed:
        box, peer = bed.namespace("r"), bed.namespace("peer")
        bed.link(box.at("eth0"), peer.at("eth0", "192.0.2.2/30", "2001:db8::2/64"))
        daemon = bed.routelet(box, CONFIG)
        frr = bed.frr(box, frr_peering(*(own for own, _ in SESSIONS)), fpm=2620)
        wait_until(lambda: daemon.router.status().fpm[0].connected, "zebra")
        print(f"routelet with no routes: {mebibytes(daemon.process.pid, 'VmRSS'):.0f} MiB resident")

        Bird(peer, SESSIONS, [str(prefix) for prefix in announced])
        print(f"first route to last: {await_table(daemon.router, len(announced)):.0f} s")
        for name, process in {"routelet": daemon.process, **frr.processes}.items():
            now, peak = (round(mebibytes(process.pid, field)) for field in ("VmRSS", "VmHWM"))
            print(f"{name}: {cpu_seconds(process.pid):.1f} CPU s, {now} MiB resident, {peak} MiB at most")
        matched = compare(announced, frr, daemon.router)

        started = time.monotonic()
        audited = daemon.cli("audit", "vty", frr.directory, check=False, timeout=600)
        print(
            f"audit in {time.monotonic() - started:.0f} s: {audited.stdout[-1000:]}{audited.stderr}", end=""
        )

        before = daemon.router.routes.count(owner="fpm")
        seconds, after = replay(daemon.router, frr)
        print(f"replay after a reconnection: {seconds:.0f} s, leaving {after:,} of {before:,} routes")
        return 0 if matched and not audited.returncode and after == before else 1


if __name__ == "__main__":
    sys.exit(main())
