"""A seeded router, and frames to send through it, in terms that both Linux and routelet take."""

import functools
import struct
from collections import Counter
from ipaddress import ip_address, ip_interface
from typing import NamedTuple

from attrs import evolve

from policy.generator import MARKS, SPACES, TABLES, Generator
from routelet import Interface, Neighbour, NextHop, Route, Rule
from routelet.packet import _checksum, icmp, udp

DEAD_LINK = "eth4"
LINKS = (*MARKS, DEAD_LINK)
LOOPBACK_ADDRESSES = {4: ip_address("203.0.113.1"), 6: ip_address("2001:db8:7::1")}
_MTUS = dict.fromkeys(LINKS, 1500) | {"eth3": 1300}

# A path's gateways have one MAC address on all its links. That names the path, whichever member is picked.
PATHS = {
    2: ("eth0",),
    3: ("eth1",),
    4: ("eth2",),
    5: ("eth3",),
    6: ("eth0", "eth1", "eth2"),
    7: ("eth1", DEAD_LINK),
    8: (DEAD_LINK,),
}

# Linux answers only five unroutable IPv4 packets from one source at a time, by a limit for the whole machine.
_ERRORS_PER_SOURCE = 5
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _DESTINATION_OPTIONS = 0, 43, 44, 60


class Frame(NamedTuple):
    iif: str
    data: bytes


@functools.cache
def address_on(link, version, host):
    number = LINKS.index(link)
    return ip_interface(
        f"192.0.2.{16 * number + host}/28" if version == 4 else f"2001:db8:{number}::{host}/64"
    )


def _mac(link):
    return f"02:00:00:00:01:{LINKS.index(link):02x}"


INTERFACES = [
    Interface(
        name=link,
        addresses=[address_on(link, version, 1) for version in SPACES],
        mac=_mac(link),
        mtu=_MTUS[link],
        fwmark=MARKS.get(link, 0),
    )
    for link in LINKS
]
NEIGHBOURS = [
    Neighbour(dst=address_on(link, version, path).ip, dev=link, lladdr=f"02:00:00:00:02:{path:02x}")
    for path, links in PATHS.items()
    for link in links
    for version in SPACES
]


class Scenario:
    def __init__(self, seed, selectors):
        self._random = random = Generator(seed, selectors)
        self._uses = Counter()
        self.routes = [
            route for version in SPACES for table in TABLES for route in self._table(version, table)
        ]
        self.rules = random.rules((3, 8, 20, 40, 200, 600)[seed % 6])
        self.keeps_rule_0 = random.chance(0.7)
        if not self.keeps_rule_0:
            self.rules.append(Rule(priority=random.choice(self.rules).priority, table="local"))

    def _table(self, version, table):
        random, space = self._random, SPACES[version]
        prefixes = [random.prefix(version, narrow=table == "default") for _ in range(random.randint(5, 30))]
        if table != "default":
            prefixes += [wide for wide in (space, space.supernet(new_prefix=0)) if random.chance(0.5)]
        for dst in dict.fromkeys(prefixes):
            for metric in random.sample((10, 200, 3000), random.choice((1, 1, 2))):
                yield Route(dst, table=table, metric=metric, **self._target(version))

    def _target(self, version):
        random = self._random
        if random.chance(0.25):
            return {"type": random.choice(("throw", "throw", "blackhole", "unreachable", "prohibit"))}
        path = random.choice([*PATHS])
        gateways = 6 if random.chance(0.1) else version
        return {
            "nexthops": [NextHop(via=address_on(link, gateways, path).ip, dev=link) for link in PATHS[path]]
        }

    def frames(self, count):
        while count:
            iif, packet = self._random.packet(self.rules)
            src, data = self._vary(packet)
            self._uses[src] += 1
            if len(data) <= _MTUS[iif] and (src.version == 6 or self._uses[src] <= _ERRORS_PER_SOURCE):
                ethertype = "0800" if src.version == 4 else "86dd"
                yield Frame(
                    iif, bytes.fromhex(f"{_mac(iif)} 020000000300 {ethertype}".replace(":", "")) + data
                )
                count -= 1

    def _vary(self, packet):
        """Gives some packets an awkward address, TTL, size or header."""
        random, version = self._random, packet.dst.version
        if random.chance(0.1):
            packet = evolve(packet, ttl=random.choice((0, 1, 1, 2)))
        if random.chance(0.04):
            neighbour = random.choice([n.dst for n in NEIGHBOURS if n.dst.version == version])
            packet = evolve(packet, **{random.choice(("src", "dst")): neighbour})
        if random.chance(0.05):
            fields = {key: getattr(packet, key) for key in ("src", "ttl", "tos")}
            return packet.src, bytes(random.choice((udp, icmp))(dst=self._own_address(version), **fields))
        if packet.ipproto in ("icmp", "ipv6-icmp"):
            packet = evolve(packet, icmp_type=random.choice((0, 3, 8, 11, 128)), sport=None, dport=None)
        elif packet.ipproto == "ah":
            spi = struct.pack("!HH", packet.sport, packet.dport)
            packet = evolve(packet, sport=0x3B04, dport=0, payload=spi + packet.payload)
        if random.chance(0.03):
            packet = evolve(packet, src=self._own_address(version))
        elif random.chance(0.15):
            size = random.choice((1300, 1301, 1400)) - len(bytes(packet))
            packet = evolve(packet, payload=packet.payload + bytes(size), df=random.chance(0.6))
        return packet.src, (self._vary_ip4 if version == 4 else self._vary_ip6)(bytes(packet))

    def _own_address(self, version):
        on_links = [address_on(link, version, 1).ip for link in MARKS] if self.keeps_rule_0 else []
        return self._random.choice([LOOPBACK_ADDRESSES[version], *on_links])

    def _vary_ip4(self, data):
        random = self._random
        # Later fragments would differ: Linux pads out the options that it leaves behind.
        options = b"\x01\x01\x01\x00" if random.chance(0.05) and len(data) < 1000 else b""
        fragment = random.choice((0x2000, 0x2010, 0x0010)) if random.chance(0.1) else 0
        header = bytearray(data[:20] + options)
        header[0] += len(options) // 4
        header[2:8] = struct.pack("!HHH", len(data) + len(options), 1, fragment or data[6] << 8)
        header[10:12] = bytes(2)
        header[10:12] = _checksum(bytes(header))
        return bytes(header) + data[20:]

    def _vary_ip6(self, data):
        random = self._random
        padding = b"\x00\x01\x04\0\0\0\0"
        extensions = {
            _FRAGMENT: struct.pack("!xHI", random.choice((0x0001, 0x0081, 0x0080, 0)), 1),
            _ROUTING: b"\x01\xfd" + bytes(13),
            _DESTINATION_OPTIONS: padding,
            _HOP_BY_HOP: padding,
        }
        protocol, body = data[6], data[40:]
        for number, rest in extensions.items():
            if random.chance(0.08):
                protocol, body = number, bytes([protocol]) + rest + body
        return data[:4] + struct.pack("!HB", len(body), protocol) + data[7:40] + body
