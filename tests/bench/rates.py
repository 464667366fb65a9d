"""Forwarding rates: against l3fwd's, and with more to do against the plain rate."""

import contextlib
import functools
import itertools
import os
import random
from unittest import mock

from contenders import L3fwd, Routelet, compare
from figures import Figure
from workloads import destinations, sample

from routelet import NextHop, Route
from routelet._cli.bench.frames import ROUTER_MAC, frame, frames_to
from routelet._cli.bench.load import pack
from routelet._cli.bench.rig import DEFAULTS, NEXTHOPS, gateway, gateway_mac, install, one_gateway_each
from routelet._cli.bench.table import spread
from routelet._protocol.batch import RECORD

DESTINATIONS = 2_000_000
PORTS = 4
VRFS, VRF_ROUTES, VRF_GATEWAYS = 256, 1000, 4
IMIX = [60] * 7 + [590] * 4 + [1514]


class Workload:
    """One family's table, spread over the next hops, and traffic for it."""

    def __init__(self, version, table):
        self.version, self.name = version, f"IPv{version}"
        self.table = spread(table, NEXTHOPS)
        self.tables = {version: self.table}
        self._simd_bits = None

    @functools.cached_property
    def destinations(self):
        return destinations(self.table, DESTINATIONS)

    @functools.cached_property
    def block(self):
        return pack(frames_to(self.destinations))

    def install(self, router):
        install(router, one_gateway_each(self.version), self.table)

    def plain(self, bed, block=None, **options):
        return Routelet(bed, block or self.block, self.install, **options)

    def l3fwd(self, bed, block=None, **options):
        """With the faster of its vector and scalar lookups."""
        start = functools.partial(L3fwd, bed, self.tables, block or self.block, **options)
        if self._simd_bits:
            return start(simd_bits=self._simd_bits)
        both = {bits: start(simd_bits=bits) for bits in (512, 256)}
        self._simd_bits = 512 if compare(both[512].rate, both[256].rate, pairs=5).median >= 1 else 256
        best = both.pop(self._simd_bits)
        both.popitem()[1].close()
        return best


class DualStack(Workload):
    """Both families' tables, and their traffic in equal parts and in random order."""

    def __init__(self, loads):
        self.loads, self.name, self._simd_bits = loads, "IPv4 and IPv6", None
        self.tables = {load.version: load.table for load in loads}

    @functools.cached_property
    def destinations(self):
        both = [dst for load in self.loads for dst in load.destinations[::2]]
        return random.Random(0).sample(both, len(both))

    def install(self, router):
        for load in self.loads:
            load.install(router)


def duel(name, ours, theirs, must=None, aim=None):
    with contextlib.closing(ours), contextlib.closing(theirs):
        ratio = compare(ours.rate, theirs.rate)
        return Figure.of_rates(name, ratio, must, aim, f"; {ours.verify():,} frames checked")


def l3fwd(bed, load):
    must = 1.15 if len(load.tables) == 1 else None
    yield duel(f"{load.name} over l3fwd", load.plain(bed), load.l3fwd(bed), must)


def short_polls(bed, load):
    """As Intel's drivers give them."""
    with mock.patch.dict(os.environ, BENCH_POLLS="32"):
        yield duel(f"{load.name} over l3fwd, polls of 32", load.plain(bed), load.l3fwd(bed), 1.1)


def mixed_polls(bed, load):
    with mock.patch.dict(os.environ, BENCH_POLLS="mixed"):
        yield duel(f"{load.name} over l3fwd, polls of 1 to 64", load.plain(bed), load.l3fwd(bed))


def ports(bed, load):
    """One worker receives on them all, and the next hops are spread over them all."""
    names = ["null", *(f"null{number}" for number in range(1, PORTS))]
    hops = [(gateway(load.version, number), names[number % PORTS]) for number in range(NEXTHOPS)]

    def configure(router):
        for name in names[1:]:
            router.interfaces.add(name, port=f"vdev:net_{name}", mac=ROUTER_MAC)
        for number, (via, dev) in enumerate(hops):
            router.neighbours.replace(via, dev=dev, lladdr=gateway_mac(number))
        routes = [Route(DEFAULTS[load.version], via=via, dev=dev, onlink=True) for via, dev in hops]
        install(router, routes, load.table)

    ours = Routelet(bed, load.block, configure)
    yield duel(f"{load.name} over l3fwd, {PORTS} ports", ours, load.l3fwd(bed, ports=PORTS))


def imix(bed, load):
    sizes = random.Random(0).choices(IMIX, k=len(load.destinations))
    block = pack([frame(dst, size=size) for dst, size in zip(load.destinations[::4], sizes, strict=False)])
    yield duel(f"{load.name} over l3fwd, IMIX", load.plain(bed, block), load.l3fwd(bed, block))


def ecmp(bed, load):
    """Each of 64 groups has four gateways of its own."""
    members = [range(first, 4 * NEXTHOPS, NEXTHOPS) for first in range(NEXTHOPS)]
    groups = [[NextHop(via=gateway(load.version, number)) for number in numbers] for numbers in members]
    templates = [Route(DEFAULTS[load.version], nexthops=group) for group in groups]
    ours = Routelet(bed, load.block, lambda router: install(router, templates, load.table))
    yield duel(f"{load.name} 4-way ECMP over plain", ours, load.plain(bed), 0.8, 0.9)


@functools.cache
class Vrfs:
    """Each has a VLAN, four gateways and a sample of the table. Each frame's VLAN is drawn at random."""

    def __init__(self, load):
        self.version, self.tables, frames = load.version, {}, []
        for vlan in range(1, VRFS + 1):
            records = RECORD.iter_unpack(sample(load.table, VRF_ROUTES, seed=vlan))
            prefixes = [(prefix, target % VRF_GATEWAYS) for *prefix, target in records]
            self.tables[vlan] = b"".join(RECORD.pack(*prefix, target) for prefix, target in prefixes)
            table = b"".join(RECORD.pack(*prefix, self.gateways(vlan)[target]) for prefix, target in prefixes)
            frames += [frame(dst, vlan=vlan) for dst in destinations(table, DESTINATIONS // VRFS, seed=vlan)]
        random.Random(0).shuffle(frames)
        self.block = pack(frames)

    @staticmethod
    def gateways(vlan):
        return [(vlan * VRF_GATEWAYS + number) % NEXTHOPS for number in range(VRF_GATEWAYS)]

    def install(self, router):
        with router.transaction() as tx:
            for vlan, number in itertools.product(self.tables, range(VRF_GATEWAYS)):
                if number == 0:
                    tx.vrfs.add(f"vrf{vlan}", table=1000 + vlan)
                    tx.interfaces.add(f"vlan{vlan}", parent="null", vlan=vlan, vrf=f"vrf{vlan}")
                hop = self.gateways(vlan)[number]
                tx.neighbours.add(gateway(self.version, hop), dev=f"vlan{vlan}", lladdr=gateway_mac(hop))
        for vlan, table in self.tables.items():
            fields = {"dev": f"vlan{vlan}", "onlink": True, "vrf": f"vrf{vlan}"}
            hops = (gateway(self.version, hop) for hop in self.gateways(vlan))
            install(router, [Route(DEFAULTS[self.version], via=via, **fields) for via in hops], table)


def vrfs(bed, load):
    setup = Vrfs(load)
    ours = Routelet(bed, setup.block, setup.install)
    yield duel(f"{load.name} in {VRFS} VRFs over plain", ours, load.plain(bed), 0.6, 0.8)


UPPERS = {  # an interface on the null port, and what takes the place of a frame's two MAC addresses
    "a macvlan": ({"type": "macvlan", "mac": "00:00:5e:00:01:01"}, "00005e000101 020000000002"),
    "an 802.1ad VLAN": ({"vlan": 7, "protocol": "802.1ad"}, "020000000001 020000000002 88a80007"),
}


def uppers(bed, load):
    for name, (fields, start) in UPPERS.items():

        def configure(router, fields=fields):
            router.interfaces.add("upper", parent="null", **fields)
            load.install(router)

        block = pack([bytes.fromhex(start) + each[12:] for each in frames_to(load.destinations)])
        yield duel(f"{load.name} from {name} over plain", Routelet(bed, block, configure), load.plain(bed))


def workers(bed, load):
    yield duel(f"{load.name} two workers over one", load.plain(bed, workers=2), load.plain(bed))
    two, one = load.l3fwd(bed, workers=2), load.l3fwd(bed)
    with contextlib.closing(two), contextlib.closing(one):
        yield Figure.of_rates(f"{load.name} l3fwd's two workers over one", compare(two.rate, one.rate))


def handoff(bed, load):
    """One queue, from which the first worker hands half of the flows to the second."""
    shared = load.plain(bed, workers=2, one_queue=True, more="handoff = true\n")
    with contextlib.closing(shared), contextlib.closing(load.plain(bed)) as alone:
        yield Figure.of_rates(
            f"{load.name} hand-off to a second worker over one", compare(shared.rate, alone.rate)
        )
