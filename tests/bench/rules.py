"""What rules cost: the forwarding rate behind a list, over the same traffic's rate with no rule."""

import contextlib
import functools
import random
import statistics
import struct
import time
from ipaddress import ip_network

import attrs
from contenders import Routelet
from figures import Figure
from rates import duel

from routelet import Rule
from routelet._cli.bench.frames import frame
from routelet._cli.bench.load import pack
from routelet._cli.bench.rig import NEXTHOPS, gateway
from routelet._cli.bench.table import addresses_inside

FLOWS = 1_000_000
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

    def selectors(self):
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
        return rng.choice(shapes)()

    def rules(self, count):
        return [
            Rule(priority=100 + n, family=self.family, table=self.rng.choice(STEERED), **self.selectors())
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


class Steering(Routelet):
    next_hop_bits = 0  # since the rules choose

    def __init__(self, bed, load, block, rules):
        def configure(router):
            load.install(router)
            for number in STEERED:
                router.routes.add("default", via=gateway(load.version, number % NEXTHOPS), table=number)
            router.rules.sync(rules)

        super().__init__(bed, block, configure)


@functools.cache
def prepare(load, count, flows):
    scenario = Scenario(load.version, load.table)
    rules = scenario.rules(count)
    return rules, pack(getattr(scenario, flows)(rules))


def rules(bed, load):
    for count, target in [(1000, 0.5), (10_000, 0.3)]:
        for flows, must in [("missing", None), ("matching", target)]:
            some, block = prepare(load, count, flows)
            ours, plain = (Steering(bed, load, block, each) for each in (some, []))
            yield duel(f"{load.name} {flows} {count:,} rules over none", ours, plain, must)


def rule_change(bed, load):
    some, block = prepare(load, 1000, "matching")
    others, times = Scenario(load.version, load.table).rules(1050)[1000:], []

    @contextlib.contextmanager
    def replacing():
        for old, new in zip(some, others, strict=False):
            start = time.perf_counter()
            ours.router.rules.replace(attrs.evolve(new, priority=old.priority))
            times.append(1000 * (time.perf_counter() - start))
        yield

    with contextlib.closing(Steering(bed, load, block, some)) as ours:
        checked = ours.verify(replacing)
    detail = f"at worst {max(times):.1f}; none of {checked:,} frames lost"
    yield Figure(f"{load.name} ms to replace one of 1,000 rules", statistics.median(times), detail)
