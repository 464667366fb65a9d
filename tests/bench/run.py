"""`./dev bench`: every figure of docs/design/performance.md that has a target or a peer. It needs root."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

import churn
import contenders
import encapsulation
import figures
import ipsec
import nftables
import rates
import routes
import rules
import scale
import slow_path
import switching

import bond
import sflow
from routelet._cli.bench.table import tables
from support.testbed import Testbed

# Each scenario, and the IP versions that it is run for.
SCENARIOS = {
    scenario.__name__: (scenario, versions)
    for scenario, versions in [
        (rates.l3fwd, (4, 6, "both")),
        (rates.short_polls, (4, 6)),
        (rates.mixed_polls, (4, 6)),
        (rates.ports, (4, 6)),
        (rates.ecmp, (4, 6)),
        (rates.vrfs, (4, 6)),
        (rules.rules, (4, 6)),
        (rules.rule_change, (4, 6)),
        (rates.uppers, (4,)),
        (bond.bond, (4, 6)),
        (churn.churn, (4,)),
        (rates.imix, (4,)),
        (rates.workers, (4,)),
        (rates.handoff, (4,)),
        (routes.fpm, (4,)),
        (routes.failover, (4,)),
        (routes.bulk, (4,)),
        (routes.growth, (4,)),
        (routes.latency, (4,)),
        (scale.vlans, (4,)),
        (scale.save, (4,)),
        (sflow.sflow, (4,)),
        (nftables.masquerade, (4,)),
        (nftables.chain, (4, 6)),
        (nftables.connections, (4,)),
        (nftables.element, (4,)),
        (slow_path.tunnel, (4,)),
        (switching.exact, (4,)),
        (switching.wildcard, (4,)),
        (switching.flow_changes, (4,)),
        (encapsulation.encapsulation, (4,)),
        (encapsulation.decapsulation, (4,)),
        (ipsec.ipsec, (4,)),
        (ipsec.ipsec_tunnels, (4,)),
    ]
}


@contextlib.contextmanager
def testbed():
    with contenders.huge_pages(), Testbed() as bed:
        try:
            yield bed
        finally:
            for daemon in bed.daemons:
                daemon.process.kill()  # one that is stopped would not hear SIGTERM


def start(scenario, load):
    with testbed() as bed:
        return [*scenario(bed, load)]


def measure(path, names, starts):
    loads = {version: rates.Workload(version, table) for version, table in tables(path).items()}
    if len(loads) == 2:
        loads["both"] = rates.DualStack([*loads.values()])
    for scenario, versions in map(SCENARIOS.get, names):
        for load in filter(None, map(loads.get, versions)):
            runs = [start(scenario, load)]
            while len(runs) < starts and any(figure.paired for figure in runs[0]):
                runs.append(start(scenario, load))
            for figure in map(figures.Figure.of_starts, zip(*runs, strict=True)):
                print(figure, flush=True)
                yield figure


def main():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("tables", nargs="*", default=["synthetic"], help="route files, or `synthetic`")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    parser.add_argument("--starts", type=int, default=9, help="of the processes, for each ratio of rates")
    parser.add_argument("--plot", metavar="SVG", help="draws the figures that have targets")
    options = parser.parse_args()
    if os.geteuid() or len(contenders.CPUS) < 2:
        parser.error("it needs root, for namespaces, and two CPUs")
    contenders.build()
    runs = {}
    for table in options.tables:
        print(f"== {table}", flush=True)
        runs[Path(table).name] = [
            *measure(None if table == "synthetic" else table, options.only, options.starts)
        ]
    if options.plot:
        figures.plot(runs, options.plot)
    return any(figure.missed for run in runs.values() for figure in run)


if __name__ == "__main__":
    sys.exit(main())
