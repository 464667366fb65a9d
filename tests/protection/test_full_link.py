"""Transit at twice a link's rate, beside the router's own routing packets."""

import socket
import time

import pytest

from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import ip, udp
from routelet.traffic import Traffic
from support.families import FAMILIES
from support.line import Line
from support.twins import Net

BITS = 1e6  # a second, at which a full queue is several times BFD's detection time
SIZE, RATE = 1250, 200  # twice that


def peering(number, neighbour):
    return f"""
        router bgp {number}
         bgp router-id 10.9.9.{number % 100}
         neighbor {neighbour} remote-as external
         neighbor {neighbour} timers 1 3
         neighbor {neighbour} timers connect 1
         neighbor {neighbour} bfd
        exit
    """


def assert_no_flap(show, neighbour, overload):
    def session():
        (counters,) = show("show bfd peers counters") or [{}]
        bgp = show("show bgp neighbors")[neighbour]
        return (
            bgp["bgpState"],
            counters.get("session-up"),
            counters.get("session-down"),
            bgp["connectionsDropped"],
        )

    wait_until(lambda: (now := session())[0] == "Established" and now[1], "BGP and BFD", timeout=60)
    before = session()
    overload()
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
def test_bgp_and_bfd_stay_up_for_a_minute_on_a_lab_link():
    with Lab(clock="real") as lab:
        a, one = lab.host("a"), lab.router("one", frr=peering(65001, "10.0.1.2"))
        two = lab.router("two", frr=peering(65002, "10.0.1.1"))
        lab.link(a.at("eth0", "10.0.0.2/24"), one.at("lan", "10.0.0.1/24"))
        lab.link(one.at("wan", "10.0.1.1/24"), two.at("wan", "10.0.1.2/24"), bandwidth=BITS)
        one.routes.add("198.18.0.0/15", via="10.0.1.2")
        two.routes.add("198.18.0.0/15", type="blackhole")

        def overload():
            Traffic(lab).run(a, udp(dst="198.18.0.1"), rate=RATE, size=SIZE, duration=60)

        assert_no_flap(lambda command: one.vtysh(command, json=True), "10.0.1.2", overload)
        assert one.stats().drops["tx_full"] > 25 * RATE


@pytest.mark.frr
@pytest.mark.slow
def test_bgp_and_bfd_stay_up_for_a_minute_on_a_shaped_kernel_port(testbed):
    net = Net(testbed)
    router = net.start()
    net.box.run(
        "tc", "qdisc", "replace", "dev", "eth1", "root", "tbf", "rate", BITS, "burst", 3000, "limit", 20_000
    )
    frr = testbed.frr(net.box, peering(65001, "192.0.2.2"))
    testbed.frr(net.b, peering(65002, "192.0.2.1"))

    def overload():
        with (
            net.a.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender,
            net.b.socket(socket.AF_INET, socket.SOCK_DGRAM) as sink,
        ):
            sink.bind(("192.0.2.2", 9))
            started = time.monotonic()
            for count in range(60 * RATE):
                sender.sendto(bytes(SIZE), sink.getsockname())
                time.sleep(max(0, started + count / RATE - time.monotonic()))  # the traffic's pace

    assert_no_flap(frr.json, "192.0.2.2", overload)
    assert router.stats().interfaces["wan"].drops["tx_full"] > 25 * RATE
