"""Transit at twice a link's rate, beside the router's own routing packets."""

import json
import socket
import time
from contextlib import contextmanager

import pytest

from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import ip, udp
from routelet.traffic import Traffic
from support.families import FAMILIES
from support.line import Line
from support.twins import Net

BITS = 1e6  # a second
SIZE, RATE = 1250, 200  # twice that
SECONDS = 15


def peering(number, neighbour):
    """BFD is patient, since a busy machine may hold up either end. Its packets are counted instead."""
    return f"""
        bfd
         peer {neighbour}
          detect-multiplier 50
         exit
        exit
        router bgp {number}
         bgp router-id 10.9.9.{number % 100}
         neighbor {neighbour} remote-as external
         neighbor {neighbour} timers 1 15
         neighbor {neighbour} timers connect 1
        exit
    """


@contextmanager
def losing_no_bfd(near, far):
    """It is given each end's FRR."""

    def bfd(frr):
        (counters,) = json.loads(frr.ask("bfdd", "show bfd peers counters json"))
        return counters

    def session():
        (bgp,) = json.loads(near.ask("bgpd", "show bgp neighbors json")).values()
        return (
            bgp["bgpState"],
            bfd(near).get("session-up"),
            bfd(near).get("session-down"),
            bgp["connectionsDropped"],
        )

    def missing():
        """It is too high while one is on its way, and never too low."""
        received = bfd(far)["control-packet-input"]
        return bfd(near)["control-packet-output"] - received

    wait_until(lambda: (now := session())[0] == "Established" and now[1], "BGP and BFD", timeout=60)
    before, lost, sent = session(), missing(), bfd(near)["control-packet-output"]
    yield
    wait_until(lambda: missing() <= lost, "all of BFD's packets to arrive")
    assert bfd(near)["control-packet-output"] > sent + SECONDS
    assert session() == before


@pytest.mark.parametrize("family", FAMILIES, ids=["ARP", "ND"])
def test_a_neighbour_is_resolved_at_once_across_a_full_link(lab, family):
    line = Line(lab).warm()
    line.last.set(bandwidth=BITS)
    with line.start(rate=RATE, size=SIZE, duration=8):
        lab.advance(5)
        assert line.r.stats().interfaces["out"].drops["tx_full"]
        line.r.neighbours.flush(dev="out")
        line.r.routes.add(family.address(9, 9), via=family.address(2, 2))
        line.r.ping(family.address(2, 2), count=1, timeout=0.05)
        assert line.r.neighbours.find(family.address(2, 2), dev="out").state == "reachable"


def test_a_vrrp_advertisement_overtakes_the_transit_that_waits_for_a_full_link(lab):
    line = Line(lab, routers=2).warm()
    lab.links[1].set(bandwidth=BITS)
    kernel, twin = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    with kernel, twin, line.start(rate=RATE, size=SIZE, duration=8):
        line.r._engine.attach_twin("out", twin.fileno())
        lab.advance(5)
        assert line.r.stats().interfaces["out"].drops["tx_full"]
        with line.routers[1].capture(filter="ip proto 112", direction="in") as capture:
            for ttl in (254, 255):  # the first is no advertisement
                packet = ip(src="10.0.2.1", dst="224.0.0.18", ipproto=112, ttl=ttl, payload=bytes(12))
                kernel.send(bytes.fromhex("01005e000012 00005e000105 0800") + bytes(packet))
            lab.advance(0.05)
    assert [each.packet.ttl for each in capture] == [255]


@pytest.mark.frr
@pytest.mark.slow
def test_bgp_and_bfd_lose_nothing_on_a_full_lab_link():
    with Lab(clock="real") as lab:
        a, one = lab.host("a"), lab.router("one", frr=peering(65001, "10.0.1.2"))
        two = lab.router("two", frr=peering(65002, "10.0.1.1"))
        lab.link(a.at("eth0", "10.0.0.2/24"), one.at("lan", "10.0.0.1/24"))
        lab.link(one.at("wan", "10.0.1.1/24"), two.at("wan", "10.0.1.2/24"), bandwidth=BITS)
        one.routes.add("198.18.0.0/15", via="10.0.1.2")
        two.routes.add("198.18.0.0/15", type="blackhole")

        lab.converge(quiet=0)
        with losing_no_bfd(one._frr.main, two._frr.main):
            Traffic(lab).run(a, udp(dst="198.18.0.1"), rate=RATE, size=SIZE, duration=SECONDS)
        assert one.stats().drops["tx_full"] > SECONDS * RATE / 4


@pytest.mark.frr
@pytest.mark.slow
def test_bgp_and_bfd_lose_nothing_on_a_full_shaped_kernel_port(testbed):
    net = Net(testbed)
    router = net.start()
    net.box.run(
        "tc", "qdisc", "replace", "dev", "eth1", "root", "tbf", "rate", BITS, "burst", 3000, "limit", 20_000
    )
    near = testbed.frr(net.box, peering(65001, "192.0.2.2"))
    far = testbed.frr(net.b, peering(65002, "192.0.2.1"))
    with (
        losing_no_bfd(near, far),
        net.a.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
        net.b.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink,
    ):
        sink.bind(("192.0.2.2", 9))
        started = time.monotonic()
        for count in range(SECONDS * RATE):
            sender.sendto(bytes(SIZE), sink.getsockname())
            time.sleep(max(0, started + count / RATE - time.monotonic()))  # the traffic's pace
    assert router.stats().interfaces["wan"].drops["tx_full"] > SECONDS * RATE / 4
