"""What rules cost: the forwarding rate behind a list, over the rate with no rule, in alternating slices.

.venv/bin/python tests/bench/rules.py [TABLE]
"""

import random
import statistics
import struct
import sys
import time
from ipaddress import ip_network

from routelet import Rule
from routelet._cli.bench.frames import frame
from routelet._cli.bench.rig import Rig, gateway
from routelet._cli.bench.table import addresses_inside, tables

FLOWS = 1_000_000
PAIRS = 7
SLICE = 0.3
STEERED = range(100, 108)  # tables that hold only a default route


class Scenario:
    """Rules take their prefixes from the table itself, so they lie among the traffic's addresses."""

    def __init__(self, version, table):
        self.version, self.rng = version, random.Random(version)
        self.family, self.length = {4: ("inet", 24), 6: ("inet6", 48)}[version]
        self.pool = addresses_inside(table, 2 * FLOWS)

    def prefix(self):
        return ip_network((self.rng.choice(self.pool), self.length), strict=False)

    def ports(self):
        first = self.rng.randrange(1, 30_000)
        return self.rng.choice([first, f"{first}-{first + self.rng.randrange(1, 20)}"])

    def selectors(self, mixed):
        rng = self.rng
        shapes = [
            lambda: {"src": self.prefix()},
            lambda: {"dst": self.prefix()},
            lambda: {"src": self.prefix(), "dst": self.prefix()},
            lambda: {"dst": self.prefix(), "ipproto": "udp", "dport": self.ports()},
            lambda: {"src": self.prefix(), "iif": "null", "sport": self.ports()},
            lambda: {"ipproto": "tcp", "dport": self.ports()},
            lambda: {"fwmark": rng.randrange(1, 1 << 16), "fwmask": 0xFFFF},
            lambda: {"src": self.prefix(), "dscp": rng.randrange(1, 64)},
        ]
        return rng.choice(shapes if mixed else shapes[:1])()

    def rules(self, count, mixed):
        return [
            Rule(
                priority=100 + n, family=self.family, table=self.rng.choice(STEERED), **self.selectors(mixed)
            )
            for n in range(count)
        ]

    def missing(self, rules):
        """Flows that match no rule: any source, destination and ports, but in none of the rules' prefixes."""
        size = self.length // 8
        named = {p.network_address.packed[:size] for rule in rules for p in (rule.src, rule.dst) if p}
        free = [address for address in self.pool if address[:size] not in named]
        return [
            frame(dst, src, self.rng.randbytes(4)) for src, dst in zip(free[::2], free[1::2], strict=False)
        ]

    def matching(self, rules):
        """Flows that each match some rule. They are unmarked UDP, so only rules for such are drawn."""
        drawn = [rule for rule in rules if rule.ipproto != "tcp" and not rule.fwmark and not rule.dscp]
        size = self.length // 8
        heads = [
            (
                [p.network_address.packed[:size] if p else b"" for p in (rule.src, rule.dst)],
                struct.pack("!HH", *(int(str(p or 9).partition("-")[0]) for p in (rule.sport, rule.dport))),
            )
            for rule in drawn
        ]
        pairs = zip(self.pool[::2], self.pool[1::2], self.rng.choices(heads, k=FLOWS), strict=True)
        return [frame(d + dst[len(d) :], s + src[len(s) :], ports) for src, dst, ((s, d), ports) in pairs]


def ratio(rig, rules, traffic):
    """The median of paired ratios, the median rate with no rule, and the share that the rules decided."""
    pairs = []
    with rig.load(traffic) as load:
        for _ in range(PAIRS):
            rig.router.rules.sync([])
            plain = load.measure(SLICE)
            rig.router.rules.sync(rules)
            before = load.counts().transmitted
            pairs.append((load.measure(SLICE) / plain, plain))
        decided = sum(rule.packets for rule in rig.router.rules.list(owner="api")) / (
            load.counts().transmitted - before
        )
    return statistics.median(r for r, _ in pairs), statistics.median(p for _, p in pairs), decided


def change_one(rig, scenario):
    """Milliseconds to replace one rule of 1,000 under full load, and the packets lost meanwhile."""
    rules = scenario.rules(1000, mixed=True)
    rig.router.rules.sync(rules)
    times = []
    with rig.load(scenario.matching(rules)) as load:
        time.sleep(SLICE)
        sent = load.counts().transmitted
        drops = rig.router.stats().drops
        for rule in scenario.rules(50, mixed=True):
            start = time.perf_counter()
            rig.router.rules.replace(rule)
            times.append(1000 * (time.perf_counter() - start))
        lost = (rig.router.stats().drops - drops).total()
        carried = load.counts().transmitted - sent
    return statistics.median(times), max(times), lost, carried


def main(path=None):
    with Rig() as rig:
        for version, table in tables(path).items():
            rig.install(version, table)
            for number in STEERED:
                rig.router.routes.add("default", via=gateway(version, number % 64), table=number)
            scenario = Scenario(version, table)
            for count, kind in [(1000, "source"), (1000, "mixed"), (10_000, "mixed")]:
                rules = scenario.rules(count, kind == "mixed")
                for flows in (scenario.missing, scenario.matching):
                    kept, plain, decided = ratio(rig, rules, flows(rules))
                    print(
                        f"IPv{version}, {count:,} {kind} rules, {flows.__name__} traffic "
                        f"({decided:.0%} matched): {kept:.0%} of {plain:.1f} Mpps",
                        flush=True,
                    )
            median, worst, lost, carried = change_one(rig, scenario)
            print(
                f"IPv{version}, one rule of 1,000: {median:.1f} ms, at worst {worst:.1f}; "
                f"{lost} of {carried:,} lost"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
