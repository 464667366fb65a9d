"""Whatever shares its burst, and whichever instructions run, a packet fares as it would alone."""

import random
from collections import defaultdict
from ipaddress import ip_address

import pytest
from scapy.layers.inet import IPOption_NOP
from scapy.layers.l2 import Dot1Q, Ether

from routelet import NextHop, Route
from routelet._cli.bench.rig import DEFAULTS, install
from routelet._cli.bench.table import addresses_inside, spread, synthetic_table
from routelet._engine import _native
from routelet.model._settings import SIMD
from support.families import FAMILIES
from support.rig import Rig

MAC = "02:00:00:00:aa:01"
VLANS = (10, 11, 12)
TABLES = {
    ip.version: spread(synthetic_table(ip.version, 21_000), 3) for ip in FAMILIES
}  # large enough to look ahead
SMALL = {version: table[: 600 * 24] for version, table in TABLES.items()}


def build(rig):
    """Two ways in, of which one has VLANs in VRFs, and two ways out."""
    peers = {}
    for name, n in [("in1", 1), ("in2", 4), ("out1", 2), ("out2", 3)]:
        addresses, known = [ip.interface(n) for ip in FAMILIES], [ip.address(n, 2) for ip in FAMILIES]
        peers[name] = rig.plug(name, *addresses, known=known, **({"mac": MAC} if "in" in name else {}))
    for ip in FAMILIES:
        hops = [NextHop(via=ip.address(n, 2)) for n in (2, 3)]
        ways = [Route(DEFAULTS[ip.version], nexthops=chosen) for chosen in (hops[:1], hops[1:], hops)]
        install(rig.router, ways, TABLES[ip.version])
    for vlan in VLANS:
        rig.router.vrfs.add(f"vrf{vlan}", table=vlan)
        rig.router.interfaces.add(f"vlan{vlan}", parent="in1", vlan=vlan, vrf=f"vrf{vlan}")
        for ip in FAMILIES:
            gateways = [ip.address(vlan, host) for host in (2, 3, 4)]
            for number, via in enumerate(gateways):
                rig.router.neighbours.add(via, dev=f"vlan{vlan}", lladdr=f"02:00:00:00:{vlan}:0{number}")
            fields = {"dev": f"vlan{vlan}", "onlink": True, "vrf": f"vrf{vlan}"}
            install(
                rig.router,
                [Route(DEFAULTS[ip.version], via=via, **fields) for via in gateways],
                SMALL[ip.version],
            )
    return peers


def draw_frames(count=768):
    """Long stretches of ordinary packets of one kind, between stretches of every kind at once."""
    rng = random.Random(1)
    destinations = {v: [str(ip_address(each)) for each in addresses_inside(SMALL[v], 200)] for v in SMALL}
    frames = []
    for number in range(count):
        stretch = number // 128
        ip = FAMILIES[stretch % 2] if stretch < 4 else rng.choice(FAMILIES)
        vlan = rng.choice(VLANS if stretch in (2, 3) else (None, *VLANS)) if stretch > 1 else None
        oddity = rng.randrange(12) if stretch > 3 else None
        dst = {0: ip.nowhere, 1: ip.address(2, 2)}.get(oddity) or rng.choice(destinations[ip.version])
        fields = {2: {"ttl": 1}, 3: {"size": 1600}}.get(oddity, {})
        if ip.version == 4:
            fields |= {4: {"options": [IPOption_NOP()] * 4}, 5: {"chksum": 1}}.get(oddity, {})
        ether = Ether(src="02:00:00:00:aa:02", dst="02:00:00:00:aa:03" if oddity == 6 else MAC)
        frame = bytes((ether / Dot1Q(vlan=vlan) if vlan else ether) / ip.udp(dst, sport=number + 1, **fields))
        frames.append({7: frame[:30], 8: frame + bytes(9)}.get(oddity, frame))
    return frames


def outcome(frames, simd, at_once):
    """What left each port, and all the counters."""
    with Rig(simd=simd, icmp_errors_per_second=0) as rig:
        peers, left = build(rig), defaultdict(list)
        for first in range(0, len(frames), at_once):
            for name in ("in1", "in2"):
                for frame in frames[first : first + at_once]:
                    assert peers[name].port.send(frame)
            for name, peer in peers.items():
                left[name] += peer.raw()
        stats = rig.router.stats()
        rules = [(rule.priority, rule.packets, rule.bytes) for rule in rig.router.rules]
    return (
        {name: sorted(sent) for name, sent in left.items()},
        stats.forwarded,
        stats.drops,
        stats.interfaces,
        rules,
    )


@pytest.fixture(scope="module")
def alone():
    frames = draw_frames()
    return frames, outcome(frames, "sse4", at_once=1)


@pytest.mark.parametrize("simd", SIMD[: _native.widest_simd() + 1])
@pytest.mark.parametrize("at_once", [37, 128])
def test_packets_in_bursts_fare_as_they_do_alone(alone, simd, at_once):
    frames, expected = alone
    _, forwarded, drops, _, _ = expected
    assert forwarded > len(frames)
    assert {"bad_checksum", "no_route", "other_host", "truncated", "ttl_expired"} <= set(drops)
    assert outcome(frames, simd, at_once) == expected


def test_a_packet_that_needs_care_keeps_its_place_in_its_flow(net):
    ip = FAMILIES[0]
    options = [[IPOption_NOP()] * 4 * (number % 7 == 0) for number in range(150)]
    net.lan.send(*(ip.udp(id=number, options=each) for number, each in enumerate(options)))
    assert [frame.payload.id for frame in net.wan.frames()] == [*range(150)]
