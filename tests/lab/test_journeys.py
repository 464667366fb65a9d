"""Following a packet across a lab."""

import pytest

from routelet import NextHop
from routelet.packet import udp
from support.labs import chain, on


def test_a_trace_crosses_the_lab_and_changes_nothing(lab, ip):
    a, _, _ = chain(lab, ip)
    journey = lab.trace(a, udp(dst=ip.address(3, 2)))
    assert (journey.verdict, journey.path) == ("received", ["a", "r1", "r2", "b"])
    assert [hop.link for hop in journey.hops] == [*lab.links, None]
    assert (journey.hops[1].iif, journey.hops[1].trace.oif) == ("net1", "net2")
    assert not any(link.stats().sent for link in lab.links)
    assert not lab.nodes["r1"].neighbours.list()


@pytest.mark.parametrize("resolved", [False, True])
def test_the_ttl_runs_out_at_the_right_router(lab, ip, resolved):
    a, _, _ = chain(lab, ip)
    assert not resolved or a.ping(ip.address(3, 2))
    expired, arrived = (lab.trace(a, udp(dst=ip.address(3, 2), ttl=ttl)) for ttl in (2, 3))
    assert (expired.path[-1], expired.reason) == ("r2", "ttl_expired")
    assert arrived.verdict == "received"


def test_a_routers_own_packet_is_followed(lab, ip):
    chain(lab, ip)
    r1 = lab.nodes["r1"]
    assert lab.trace(r1, udp(dst=ip.address(3, 2))).path == ["r1", "r2", "b"]
    assert lab.trace(r1, udp(dst=ip.address(3, 1))).verdict == "local"


def test_a_trace_names_what_stops_a_packet_between_routers(lab):
    a, _, _ = chain(lab)

    def end(dst="10.0.3.2"):
        journey = lab.trace(a, udp(dst=dst))
        return journey.path[-1], journey.reason

    assert end("10.0.3.77") == ("r2", "no_neighbour")
    lab.nodes["r2"].routes.add("default", via="10.0.2.1")
    assert end("10.9.9.9") == ("r2", "loop")
    lab.links[1].set(loss=1, sender=lab.nodes["r1"])
    assert end() == ("r1", "link_loss")
    lab.links[0].down()
    assert end() == ("a", "link_down")


def test_a_trace_through_switches_and_ecmp_goes_where_the_packet_does(lab, ip):
    r, s, a = lab.router("r"), lab.switch("s"), lab.host("a")
    lab.link(r.at("trunk"), s.at("up"))
    lab.link(a.at("eth0", on(ip, 1, 2)), s.at("a", vlan=11))
    for n in (1, 2):
        r.interfaces.add(f"v{n}", parent="trunk", vlan=10 + n, addresses=[ip.interface(n)])
    for n, name in [(2, "b"), (3, "c")]:
        lab.link(lab.host(name).at("eth0", on(ip, 2, n)), s.at(name, vlan=12))
    r.routes.add(ip.far_network, nexthops=[NextHop(via=ip.address(2, n)) for n in (2, 3)])
    ends = set()
    for sport in range(16):
        packet = udp(dst=ip.far, sport=sport)
        *way, end = lab.trace(a, packet).hops
        assert [(hop.node.name, hop.oif) for hop in way] == [
            ("a", "eth0"),
            ("s", "up"),
            ("r", "v2"),
            ("s", end.node.name),
        ]
        a.send(packet)
        assert end.node.expect(sport=sport)
        ends.add(end.node.name)
    assert ends == {"b", "c"}


def test_a_failed_expectation_shows_where_the_packet_went_instead(lab):
    a, b, _ = chain(lab)
    a.send(udp(dst="10.0.3.2", dport=53))
    a.send(udp(dst="10.0.8.8", dport=54))
    with pytest.raises(AssertionError, match=r"(?s)a sent .*dport=53.*r1:.*out of net2.*r2:.*received by b$"):
        a.expect(dport=53)
    with pytest.raises(AssertionError, match=r"(?s)dport=54.*dropped at r2, no_route"):
        b.expect(dport=54)
    with pytest.raises(AssertionError, match=r"(?s)b received Packet.*rule 32766.*received by b$"):
        b.expect_none(dport=53)
