"""One address plan in each family, so that a test is written once for both."""

from dataclasses import dataclass

from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import ICMPv6EchoRequest, ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptDstLLAddr, IPv6
from scapy.layers.l2 import ARP, Ether


@dataclass(frozen=True)
class Family:
    name: str
    version: int
    pattern: str  # of an address, by network and host number
    length: int

    def address(self, network, host):
        return self.pattern.format(network, host)

    def interface(self, network):
        return f"{self.address(network, 1)}/{self.length}"

    lan_interface = property(lambda self: self.interface(1))
    wan_interface = property(lambda self: self.interface(2))
    router = property(lambda self: self.address(1, 1))
    host = property(lambda self: self.address(1, 2))
    gateway = property(lambda self: self.address(2, 2))
    far_network = property(lambda self: f"{self.address(9, 0)}/{self.length}")
    far = property(lambda self: self.address(9, 9))
    nowhere = property(lambda self: self.address(8, 8))

    def header(self, dst=None, src=None, ttl=64, **fields):
        src, dst = src or self.host, dst or self.far
        return (
            IP(src=src, dst=dst, ttl=ttl, **fields)
            if self.version == 4
            else IPv6(src=src, dst=dst, hlim=ttl, **fields)
        )

    def udp(self, dst=None, *, sport=1000, size=None, **fields):
        """`size` is the whole IP packet's."""
        packet = self.header(dst, **fields) / UDP(sport=sport, dport=9)
        return packet / bytes(i % 251 for i in range(size - len(packet))) if size else packet

    def echo(self, dst, **fields):
        request = (
            ICMP(id=7, seq=3) / b"hello"
            if self.version == 4
            else ICMPv6EchoRequest(id=7, seq=3, data=b"hello")
        )
        return self.header(dst, **fields) / request

    def icmp(self, frame):
        """An ICMP frame's type and code, once its checksums have been found right."""
        assert checksums_hold(frame)
        return tuple(bytes(frame.payload.payload)[:2])

    def asked_for(self, frame):
        return frame[ARP].pdst if self.version == 4 else frame[ICMPv6ND_NS].tgt

    def answer(self, solicitation, mac):
        """What the neighbour that is asked for would say."""
        ether, target = Ether(src=mac, dst=solicitation.src), self.asked_for(solicitation)
        if self.version == 4:
            return ether / ARP(
                op="is-at", hwsrc=mac, psrc=target, hwdst=solicitation.src, pdst=solicitation.psrc
            )
        header = IPv6(src=target, dst=solicitation[IPv6].src, hlim=255)
        return ether / header / ICMPv6ND_NA(tgt=target, R=0, S=1, O=1) / ICMPv6NDOptDstLLAddr(lladdr=mac)


def checksums_hold(frame):
    fresh = frame.copy()
    for layer in (fresh.payload, fresh.payload.payload):
        for field in ("chksum", "cksum"):
            if field in layer.fields:
                delattr(layer, field)
    return bytes(fresh) == bytes(frame)


V4 = Family("inet", 4, "10.0.{}.{}", 24)
V6 = Family("inet6", 6, "2001:db8:{}::{}", 64)
FAMILIES = (V4, V6)
