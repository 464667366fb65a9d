"""The network that every scenario starts from, and the frames of its hosts.

pc --- lan [router] wan --- isp, isp2        The default route, of metric 100, is by isp.
              dmz --- backup                 The hosts are permanent neighbours.
"""

from ipaddress import ip_address, ip_interface
from typing import NamedTuple

from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptSrcLLAddr,
    ICMPv6PacketTooBig,
    ICMPv6TimeExceeded,
    IPv6,
)
from scapy.layers.l2 import ARP, Ether
from scapy.packet import Packet, Raw

LINKS = {"lan": "10.0.0.", "wan": "192.0.2.", "dmz": "172.16.0."}
BROADCAST = "ff:ff:ff:ff:ff:ff"
ROUTER = 1


class Frame(NamedTuple):
    """`place` is a link, a tun device or a socket. An expected frame has only the fields that matter."""

    place: str
    data: Packet

    @property
    def packet(self):
        return self.data.payload if isinstance(self.data, Ether) else self.data

    def fits(self, expected):
        layer = self.data
        for wanted in expected.data.iterpayloads():
            if type(layer) is not type(wanted):
                return False
            given = [(name, value) for name, value in wanted.fields.items() if value != []]
            if any(layer.getfieldval(name) != value for name, value in given):
                return False
            layer = layer.payload
        return self.place == expected.place

    def __repr__(self):
        return f"{self.place}: {self.data.command():.600}"


class Host(NamedTuple):
    """One address on a link, as which it prints."""

    version: int
    link: str
    number: int

    @property
    def interface(self):
        if self.version == 4:
            return ip_interface(f"{LINKS[self.link]}{self.number}/24")
        return ip_interface(f"2001:db8:{self._index}::{self.number}/64")

    @property
    def address(self):
        return str(self.interface.ip)

    @property
    def link_local(self):
        return f"fe80::ff:fe00:{self._index}{self.number:02x}"

    @property
    def mac(self):
        return f"02:00:00:00:{self._index:02x}:{self.number:02x}"

    @property
    def router(self):
        return self._replace(number=ROUTER)

    @property
    def _index(self):
        return 1 + [*LINKS].index(self.link)

    def __str__(self):
        return self.address

    def sends(self, packet, to=None, **fields):
        return Frame(self.link, Ether(src=self.mac, dst=to or self.router.mac, **fields) / packet)

    def gets(self, packet):
        return Frame(self.link, Ether(src=self.router.mac, dst=self.mac) / packet)

    def asks_for(self, target):
        """An ARP request or a neighbour solicitation."""
        if self.version == 4:
            return self.sends(ARP(hwsrc=self.mac, psrc=self.address, pdst=str(target)), BROADCAST)
        group = solicited_node(target)
        request = IPv6(src=self.address, dst=group, hlim=255) / ICMPv6ND_NS(tgt=str(target))
        return self.sends(request / ICMPv6NDOptSrcLLAddr(lladdr=self.mac), group_mac(group))

    def is_told_of(self, target):
        if self.version == 4:
            return self.gets(ARP(op="is-at", hwsrc=self.router.mac, psrc=str(target)))
        return self.gets(IPv6() / ICMPv6ND_NA(tgt=str(target)))

    def is_asked_for(self):
        """The router's ARP request or neighbour solicitation for this host."""
        if self.version == 4:
            return Frame(self.link, Ether(dst=BROADCAST) / ARP(op="who-has", pdst=self.address))
        return Frame(self.link, Ether() / IPv6() / ICMPv6ND_NS(tgt=self.address))


def solicited_node(address):
    return str(ip_address("ff02::1:ff00:0") + int(ip_address(str(address))) % 2**24)


def group_mac(group):
    address = ip_address(group)
    if address.version == 4:
        return (0x0100_5E00_0000 + int(address) % 2**23).to_bytes(6).hex(":")
    return "33:33:" + address.packed[-4:].hex(":")


class Family:
    """The hosts, addresses and packets of one IP version."""

    def __init__(self, version):
        self.version, self.name = version, f"ipv{version}"
        self.header = IP if version == 4 else IPv6
        self.pc, self.isp, self.isp2, self.backup = (
            Host(version, *each) for each in [("lan", 2), ("wan", 2), ("wan", 3), ("dmz", 2)]
        )
        self.hosts = self.pc, self.isp, self.isp2, self.backup
        # Scenarios change the way to `far`, and leave that to `elsewhere` alone.
        self.far_network = self.either("203.0.113.0/24", "2001:db8:f::/64")
        self.far = self.either("203.0.113.9", "2001:db8:f::9")
        self.elsewhere = self.either("198.51.100.9", "2001:db8:e::9")
        self.nft = self.either("ip", "ip6")

    def either(self, four, six):
        return four if self.version == 4 else six

    def udp(self, dst=None, src=None, sport=4000, dport=7000, size=100, **fields):
        header = self.header(src=str(src or self.pc), dst=str(dst or self.far), **fields)
        return header / UDP(sport=sport, dport=dport) / Raw(b"x" * (size - self.either(28, 48)))

    def probe(self, *args, **fields):
        """A datagram from pc, by default to `far`."""
        return self.pc.sends(self.udp(*args, **fields))

    def expiring(self, **fields):
        return self.probe(**self.either({"ttl": 1}, {"hlim": 1}), **fields)

    def whole(self, size):
        """A probe that may not be fragmented."""
        return self.probe(size=size, **self.either({"flags": "DF"}, {}))

    def echo_request(self, src, dst):
        return self.header(src=str(src), dst=str(dst)) / self.either(ICMP(type=8, seq=1), ICMPv6EchoRequest())

    def echo_reply(self, **fields):
        return self.header(**fields) / self.either(ICMP(type=0), ICMPv6EchoReply())

    def time_exceeded(self, **fields):
        return self.header(**fields) / self.either(ICMP(type=11), ICMPv6TimeExceeded())

    def too_big(self, mtu):
        return self.header() / self.either(ICMP(type=3, code=4, nexthopmtu=mtu), ICMPv6PacketTooBig(mtu=mtu))

    def unreachable(self, four, six):
        """With the code of each version."""
        return self.header() / self.either(ICMP(type=3, code=four), ICMPv6DestUnreach(code=six))


V4, V6 = Family(4), Family(6)
