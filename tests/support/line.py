"""Routers in a row between two hosts, in both families, with a generator."""

import itertools

from scapy.layers.l2 import Ether
from scapy.utils import RawPcapNgReader

from routelet.packet import udp
from routelet.traffic import Traffic
from support.families import FAMILIES, V4

FAR = {4: "198.18.0.0/15", 6: "2001:2::/48"}


def far_packet(family=V4, **fields):
    return udp(dst="198.18.0.1" if family is V4 else "2001:2::1", **fields)


def addresses(network, host):
    return [f"{family.address(network, host)}/{family.length}" for family in FAMILIES]


def frames_of(link, action, path):
    """The frames that enter the link during `action`, less ARP and ND."""
    with link.capture(path):
        action()
    with RawPcapNgReader(str(path)) as reader:
        frames = [Ether(frame) for frame, _ in reader]
    return [frame for frame in frames if "ARP" not in frame and "ICMPv6ND" not in frame.summary()]


class Line:
    """Network 1 joins `a` to the first router, and the `last` link joins the last router to `b`."""

    def __init__(self, lab, routers=1, workers=1, **fields):
        self.lab, self.traffic = lab, Traffic(lab)
        self.a, self.b = lab.host("a"), lab.host("b")
        self.routers = [lab.router(f"r{n}", workers=workers) for n in range(1, routers + 1)]
        self.r = self.routers[0]
        self.first = self.last = lab.link(
            self.a.at("eth0", *addresses(1, 2)), self.r.at("in", *addresses(1, 1), **fields)
        )
        for network, (router, peer) in enumerate(itertools.pairwise([*self.routers, self.b]), 2):
            self.last = lab.link(
                router.at("out", *addresses(network, 1), **fields), peer.at("in", *addresses(network, 2))
            )
            for family in FAMILIES:
                router.routes.add(FAR[family.version], via=family.address(network, 2))

    def run(self, family=V4, **options):
        return self.traffic.run(self.a, far_packet(family), **options)

    def start(self, **options):
        return self.traffic.start(self.a, far_packet(), **options)

    def warm(self):
        """Resolves the neighbours, so that the links' faults and counts concern test packets alone."""
        assert self.run(count=1, drain=30).received == 1
        return self
