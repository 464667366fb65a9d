"""A router with a ruleset, in virtual time, between a LAN, a WAN and a DMZ whose wires the test holds."""

from ipaddress import ip_address

import pytest

from firewall import wire
from support.families import FAMILIES, V4
from support.rig import Rig

both_families = pytest.mark.parametrize("ip", FAMILIES, ids=lambda ip: ip.name)

PC, PC2, SERVER, FAR, WAN = (V4.address(*at) for at in ((1, 2), (1, 3), (3, 2), (9, 9), (2, 1)))
PRIORITIES = {"prerouting": -150, "dstnat": -100, "srcnat": 100, "raw": -300}
STATEFUL = 'ct state established,related accept; iifname "lan" ct state new accept; drop'
MASQUERADE = 'oifname "wan" masquerade'


def ruleset(declarations="", **chains):
    """A table with a base chain for each keyword, which is a hook, `raw`, `dstnat` or `srcnat`."""
    lines = ["table inet t {", declarations]
    for name, rules in chains.items():
        hook = {"raw": "prerouting", "dstnat": "prerouting", "srcnat": "postrouting"}.get(name, name)
        head = f"type {'nat' if 'nat' in name else 'filter'} hook {hook} priority {PRIORITIES.get(name, 0)}"
        lines += [f"chain {name}_ {{ {head};", rules, "}"]
    return "\n".join([*lines, "}\n"])


def _packed(*addresses):
    return (ip_address(address).packed for address in addresses)


def udp(src=PC, dst=FAR, sport=1000, dport=53, **fields):
    return wire.udp(*_packed(src, dst), sport, dport, **fields)


def tcp(src=PC, dst=FAR, sport=1000, dport=80, flags=wire.SYN, **fields):
    return wire.tcp(*_packed(src, dst), sport, dport, flags, **fields)


def echo(src=PC, dst=FAR, id=7):
    return wire.icmp(*_packed(src, dst), wire.ECHO[ip_address(src).version], word=id << 16)


def error_about(datagram, sender):
    """Destination unreachable."""
    kind = wire.ERRORS[datagram.version][0]
    return wire.icmp(*_packed(sender), datagram.src, kind, data=bytes(datagram))


def ends(datagram):
    """In the order that `udp` and `tcp` take them."""
    return str(ip_address(datagram.src)), str(ip_address(datagram.dst)), *datagram.ports


def answer(datagram, **fields):
    src, dst, sport, dport = ends(datagram)
    if datagram.is_icmp:
        return wire.icmp(datagram.dst, datagram.src, wire.ECHO_REPLY[datagram.version], word=sport << 16)
    return (tcp if datagram.protocol == wire.TCP else udp)(dst, src, dport, sport, **fields)


class Office(Rig):
    """Each network has hosts 2 and 3, and the default route is by the WAN's 2."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.firewall, self.connections, self.peers = self.router.firewall, self.router.connections, {}
        for network, name in enumerate(("lan", "wan", "dmz"), 1):
            self.attach(name, network)
        for ip in FAMILIES:
            self.router.routes.add("default", via=ip.gateway)

    def attach(self, name, network, **fields):
        known = [ip.address(network, host) for ip in FAMILIES for host in (2, 3)]
        self.peers[name] = self.plug(name, *(ip.interface(network) for ip in FAMILIES), known=known, **fields)

    def load(self, declarations="", max_connections=None, **chains):
        self.firewall.load(text=ruleset(declarations, **chains), max_connections=max_connections)

    def frame(self, place, packet):
        peer, data = self.peers[place], bytes(packet)
        kind = b"\x08\x00" if data[0] >> 4 == 4 else b"\x86\xdd"
        return bytes.fromhex((peer.router_mac + peer.mac).replace(":", "")) + kind + data

    def arrivals(self):
        """The unicast IP packets that have left the router, by where."""
        frames = {name: peer._take() for name, peer in self.peers.items()}
        return {name: [frame[14:] for frame in each if not frame[0] & 1] for name, each in frames.items()}

    def send(self, place, *packets):
        """What leaves for them, reassembled, each after its place."""
        self.peers[place].send(*(self.frame(place, packet) for packet in packets))
        left = [(to, each) for to, packets in self.arrivals().items() for each in wire.reassembled(packets)]
        assert all(datagram.is_intact() for _, datagram in left)
        return left

    def carry(self, place, to, *packets):
        """The one datagram that must leave for them."""
        left = self.send(place, *packets)
        assert [where for where, _ in left] == [to], (left, self.drops())
        return left[0][1]

    def passes(self, packet, place="lan"):
        return bool(self.send(place, packet))

    def establish(self, sport=1000, dst=FAR, src=PC):
        """A TCP handshake from the LAN. Gives a segment that each end may send next."""
        syn = self.carry("lan", "wan", tcp(src, dst, sport))
        self.carry("wan", "lan", answer(syn, flags=wire.SYN | wire.ACK, ack=1))
        self.carry("lan", "wan", ack := tcp(src, dst, sport, flags=wire.ACK, seq=1, ack=1))
        return ack, answer(syn, flags=wire.ACK, seq=1, ack=1)


@pytest.fixture
def office():
    with Office() as office:
        yield office
