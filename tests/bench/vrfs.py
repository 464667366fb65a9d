"""What VRFs cost: resident memory for 1,000 of them, and the forwarding rate in one among few and among all.

.venv/bin/python tests/bench/vrfs.py [TABLE]
"""

import random
import re
import statistics
import sys
import time
from pathlib import Path

from routelet import Route
from routelet._bench import tables
from routelet._bench.frames import frames_to
from routelet._bench.rig import DEFAULTS, Rig, gateway, gateway_mac, install
from routelet._bench.table import addresses_inside
from routelet._protocol.batch import RECORD

VRFS, PREFIXES = 1000, 100


def resident_mib():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def sample(rng, table):
    places = rng.sample(range(0, len(table), RECORD.size), PREFIXES)
    return b"".join(table[place : place + RECORD.size] for place in places)


def add_vrf(rig, number, samples):
    """The first has the port's own interface, and each other a VLAN."""
    name, dev = f"vrf{number}", f"vlan{number}" if number else "null"
    with rig.router.transaction() as tx:
        tx.vrfs.add(name, table=1000 + number)
        if number:
            tx.interfaces.add(dev, parent="null", vlan=number)
        tx.interfaces.set(dev, vrf=name)
        for version in samples:
            tx.neighbours.replace(gateway(version, 0), dev=dev, lladdr=gateway_mac(0))
    for version, records in samples.items():
        route = Route(DEFAULTS[version], via=gateway(version, 0), dev=dev, onlink=True, vrf=name)
        install(rig.router, [route], records)


def main(path=None):
    rng, by_version = random.Random(0), tables(path)
    samples = [{version: sample(rng, table) for version, table in by_version.items()} for _ in range(VRFS)]
    traffic = frames_to(addresses_inside(samples[0][4], 100_000))

    def rate():
        with rig.load(traffic) as load:
            return statistics.median(load.measure(0.3) for _ in range(9))

    with Rig() as rig:
        before = resident_mib()
        add_vrf(rig, 0, samples[0])
        alone = rate()
        start = time.perf_counter()
        for number in range(1, VRFS):
            add_vrf(rig, number, samples[number])
        seconds, grown = time.perf_counter() - start, resident_mib() - before
        print(
            f"{VRFS:,} VRFs of {PREFIXES} prefixes in each family: {grown:.0f} MiB, added in {seconds:.1f} s"
        )
        print(f"forwarding in one of them: {rate() / alone:.0%} of its {alone:.1f} Mpps as the only VRF")


if __name__ == "__main__":
    main(*sys.argv[1:])
