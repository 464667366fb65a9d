"""The resident memory that 1,000 small VRFs take.

.venv/bin/python tests/bench/vrfs.py [TABLE]
"""

import sys
import time

from resident import mebibytes
from workloads import sample

from routelet import Route
from routelet._cli.bench.rig import DEFAULTS, Rig, gateway, gateway_mac, install
from routelet._cli.bench.table import tables

VRFS, PREFIXES = 1000, 100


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
    by_version = tables(path)
    samples = [
        {version: sample(table, PREFIXES, seed) for version, table in by_version.items()}
        for seed in range(VRFS)
    ]
    with Rig() as rig:
        before = mebibytes()
        start = time.perf_counter()
        for number, tables_of_one in enumerate(samples):
            add_vrf(rig, number, tables_of_one)
        seconds, grown = time.perf_counter() - start, mebibytes() - before
        print(
            f"{VRFS:,} VRFs of {PREFIXES} prefixes in each family: {grown:.0f} MiB, added in {seconds:.1f} s"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
