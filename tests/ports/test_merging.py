"""An af_packet port merges a flow's TCP segments for the kernel, and the wire gets them back bit for bit."""

import random
import socket
from contextlib import suppress

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from routelet._testbed import wait_until
from support.processes import paused

pytestmark = pytest.mark.root

NEAR, FAR, ROUTER = "02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:09"
CONFIG = f"""
version = 1
interfaces.lan = {{ port = "af_packet:eth0", mac = "{ROUTER}" }}
interfaces.wan = {{ port = "af_packet:eth1", mac = "{ROUTER}", addresses = ["192.0.2.1/24"] }}
interfaces.tagged = {{ parent = "wan", vlan = 7, addresses = ["2001:db8:1::1/64"] }}
neighbours = [
    {{ dst = "192.0.2.2", dev = "wan", lladdr = "{FAR}" }},
    {{ dst = "2001:db8:1::2", dev = "tagged", lladdr = "{FAR}" }},
]
"""


class Path:
    def __init__(self, testbed):
        self.box, a, b = map(testbed.namespace, "rab")
        testbed.link(self.box.at("eth0"), a.at("eth0"))
        testbed.link(self.box.at("eth1"), b.at("eth0"))
        self.daemon = testbed.routelet(self.box, CONFIG)
        self.near, self.far = (each.socket(socket.AF_PACKET, socket.SOCK_RAW) for each in (a, b))
        for end in (self.near, self.far):
            end.bind(("eth0", 0x0003))
        self.far.setblocking(False)

    def carry(self, packets):
        """They wait for the router, which then reads them in bursts. Gives the IP packets that leave."""
        with paused(self.daemon.process.pid):
            for packet in packets:
                self.near.send(bytes(Ether(src=NEAR, dst=ROUTER) / packet))
        arrived = []

        def ended():
            with suppress(BlockingIOError):
                while frame := self.far.recv(1 << 16):
                    if not frame[0] & 1:
                        arrived.append(frame[14:])  # the kernel has taken any tag off
            return arrived and arrived[-1].endswith(b"the end")

        wait_until(ended, "the last packet")
        return arrived


@pytest.fixture
def path(testbed):
    path = Path(testbed)
    with path.near, path.far:
        yield path


def stream(version, hops, seed=None):
    """One flow's segments. With a `seed`, some differ in a way that merging would lose."""
    generator, packets, seq = random.Random(seed), [], 0xFFFF_F000
    for number in range(60):
        if version == 4:
            ip = IP(src="10.0.0.2", dst="192.0.2.2", id=(0xFFF0 + number) % 2**16, ttl=hops)
        else:
            ip = IPv6(src="2001:db8::2", dst="2001:db8:1::2", hlim=hops)
        tcp, size = TCP(seq=seq % 2**32, flags="A", options=[("Timestamp", (1, 2))]), 1000
        match generator.randrange(30) if seed else None:
            case 0:
                tcp.chksum = 0x1234
            case 1:
                tcp.flags = generator.choice(["PA", "FA", "CA", "EA", "UA", "R"])
            case 2:
                size = generator.choice([0, 1, 999, 1001])
            case 3:
                tcp.window = 1
            case 4:
                ip.setfieldval("tos" if version == 4 else "tc", 3)
            case 5:
                tcp.seq = 5
        packets.append(ip / tcp / generator.randbytes(size) if seed else ip / tcp / bytes(size))
        seq += size
    return [*packets, ip / UDP() / b"the end"]


@pytest.mark.parametrize("version", [4, 6])
def test_a_peer_that_takes_super_frames_gets_fewer_frames(path, version):
    assert len(path.carry(stream(version, 64))) < 30


@pytest.mark.parametrize("version", [4, 6])
def test_the_wire_gets_the_very_packets_that_came(path, version):
    path.box.run("ethtool", "-K", "eth1", "tx", "off")
    for seed in range(1, 9):
        assert path.carry(stream(version, 64, seed)) == [*map(bytes, stream(version, 63, seed))], seed
