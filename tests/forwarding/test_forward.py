"""What comes out when a sound packet goes in."""

import random
from collections import Counter

import pytest
from scapy.layers.inet import IP, UDP, IPOption_NOP, IPOption_Router_Alert, IPOption_RR, defragment
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop
from scapy.layers.l2 import Dot1Q, Ether

from routelet import NextHop
from support.families import V4, V6, checksums_hold


def test_a_packet_leaves_with_new_macs_and_one_less_ttl(net, ip):
    announced = net.router.stats().interfaces["wan"].tx_packets
    net.lan.send(ip.udp(size=200))
    assert net.wan.raw() == [bytes(Ether(src=net.wan.router_mac, dst=net.wan.mac) / ip.udp(size=200, ttl=63))]
    stats = net.router.stats()
    assert (stats.forwarded, stats.interfaces["lan"].rx_bytes) == (1, 214)
    assert stats.interfaces["wan"].tx_packets == announced + 1


def test_the_checksum_stays_right_where_it_carries(net):
    base = IP(bytes(V4.udp(id=0))).chksum
    net.lan.send(*(V4.udp(id=(base - wanted) % 0xFFFF) for wanted in (0xFEFE, 0xFEFF, 0xFF00, 0xFFFE, 0, 1)))
    assert [checksums_hold(frame) for frame in net.wan.frames()] == [True] * 6


def test_a_long_mixed_burst_keeps_each_familys_order_around_its_drops(net):
    rng = random.Random(1)
    sent = [(rng.choice((V4, V6)), sport, rng.random() < 0.2) for sport in range(1, 300)]
    net.lan.send(*(ip.udp(sport=sport, version=5 if bad else ip.version) for ip, sport, bad in sent))
    out = net.wan.frames()
    for family in (V4, V6):
        expected = [sport for ip, sport, bad in sent if ip is family and not bad]
        assert [frame.sport for frame in out if frame.payload.version == family.version] == expected


def test_link_layer_padding_is_not_forwarded(net, ip):
    net.lan.send(net.lan.frame(ip.udp()) + bytes(20))
    assert [len(frame) for frame in net.wan.raw()] == [14 + len(ip.udp())]


def test_options_and_extension_headers_pass_unchanged(net):
    options = [IPOption_Router_Alert()]
    net.lan.send(V4.udp(options=options), V6.header() / IPv6ExtHdrHopByHop() / UDP())
    assert [frame[14:] for frame in net.wan.raw()] == [
        bytes(V4.udp(options=options, ttl=63)),
        bytes(V6.header(ttl=63) / IPv6ExtHdrHopByHop() / UDP()),
    ]


def test_jumbo_frames_pass_where_the_mtu_allows(net, ip):
    net.router.interfaces.set("wan", mtu=9000)
    net.lan.send(ip.udp(size=9000))
    assert net.wan.raw()[0][14:] == bytes(ip.udp(size=9000, ttl=63))


@pytest.mark.parametrize(("size", "mtu"), [(1501, 1500), (9000, 1500), (3000, 1283)])
def test_an_ipv4_packet_above_the_mtu_is_fragmented(net, size, mtu):
    net.router.interfaces.set("wan", mtu=mtu)
    net.lan.send(V4.udp(size=size, id=77))
    fragments = [frame[IP] for frame in net.wan.frames()]
    assert len(fragments) == -(-(size - 20) // ((mtu - 20) // 8 * 8))
    assert all(len(fragment) <= mtu and fragment.ttl == 63 for fragment in fragments)
    assert bytes(defragment(fragments)[0]) == bytes(V4.udp(size=size, id=77, ttl=63))
    assert net.router.stats().forwarded == 1


def test_a_fragment_is_fragmented_again_and_only_copied_options_repeat(net):
    options = [IPOption_Router_Alert(), IPOption_RR(routers=["0.0.0.0"]), IPOption_NOP()]
    net.lan.send(V4.header(proto=17, flags="MF", frag=0, options=options) / bytes(2000))
    net.lan.send(V4.header(proto=17, flags="MF", frag=1000) / bytes(2000))
    out = [frame[IP] for frame in net.wan.frames()]
    assert [(each.ihl, each.frag, each.flags.MF) for each in out] == [
        (8, 0, 1),
        (6, 183, 1),
        (5, 1000, 1),
        (5, 1185, 1),
    ]
    assert [each.len - 4 * each.ihl for each in out] == [1464, 536, 1480, 520]


def test_vlans_are_interfaces_with_tags(net, ip):
    net.router.interfaces.add("lan.20", parent="lan", vlan=20, addresses=[ip.interface(20)])
    net.router.neighbours.add(ip.address(20, 2), dev="lan.20", lladdr=net.lan.mac)
    net.wan.send(ip.udp(ip.address(20, 2), src=ip.far))
    assert net.lan.one()[Dot1Q].vlan == 20

    ether = Ether(src=net.lan.mac, dst=net.lan.router_mac)
    net.lan.send(*(ether / Dot1Q(vlan=vlan, prio=5) / ip.udp() for vlan in (20, 21, 0)))
    assert [frame[14:] for frame in net.wan.raw()] == [bytes(ip.udp(ttl=63))] * 2
    assert net.drops() == {"no_interface": 1}
    assert net.router.stats().interfaces["lan.20"].rx_packets == 1


def test_an_onlink_gateway_needs_no_connected_network(net, ip):
    net.router.routes.add(f"{ip.nowhere}", via=ip.address(7, 7), dev="wan", onlink=True)
    net.wan.send(ip.answer(net.wan.one(), "02:00:00:00:07:07"))
    net.lan.send(ip.udp(ip.nowhere))
    assert net.wan.one().dst == "02:00:00:00:07:07"


def test_an_ipv4_route_via_an_ipv6_neighbour_solicits_it_and_sends_no_arp(net):
    net.router.routes.add(V4.nowhere, via="fe80::1", dev="wan")
    net.lan.send(V4.udp(V4.nowhere))
    solicitation = net.wan.one()
    assert V6.asked_for(solicitation) == "fe80::1"
    net.wan.send(V6.answer(solicitation, "02:00:00:00:06:06"))
    assert net.wan.raw() == [
        bytes(Ether(src=net.wan.router_mac, dst="02:00:00:00:06:06") / V4.udp(V4.nowhere, ttl=63))
    ]


def test_a_replaced_route_has_only_its_new_path(net, ip):
    net.router.routes.replace(ip.far_network, via=ip.host)
    net.wan.send(ip.udp(src=ip.gateway))
    assert (len(net.lan.raw()), len(net.wan.raw()), net.router.routes.count(ip.far_network)) == (1, 0, 1)


def test_a_route_with_a_higher_metric_stands_by_for_a_link_that_fails(net, ip):
    spare = net.plug("spare", ip.interface(3), known=[ip.address(3, 2)])
    net.router.routes.add(ip.far_network, via=ip.address(3, 2), metric=100)
    for up, counts in [(True, (1, 0)), (False, (0, 1)), (True, (1, 0))]:
        net.wan.set_up(up)
        net.lan.send(ip.udp())
        assert (len(net.wan.raw()), len(spare.raw())) == counts


class Uplinks:
    """Three more links, each with a gateway for the far network."""

    def __init__(self, net, ip):
        self.net, self.ip = net, ip
        self.peers = {n: net.plug(f"up{n}", ip.interface(n), known=[ip.address(n, 2)]) for n in (3, 4, 5)}
        self.template = net.lan.frame(ip.udp())

    def route(self, weights):
        hops = [NextHop(via=self.ip.address(n, 2), weight=weight) for n, weight in weights.items()]
        self.net.router.routes.replace(self.ip.far_network, nexthops=hops)

    def flows(self):
        """The link that each of 1,000 source ports takes."""
        head, tail = self.template[:-8], self.template[-6:]
        self.net.lan.send(*(head + port.to_bytes(2) + tail for port in range(1, 1001)))
        taken = {frame[-8:-6]: n for n, peer in self.peers.items() for frame in peer.raw()}
        assert len(taken) == 1000
        return taken


def test_ecmp_shares_flows_by_weight(net, ip):
    uplinks = Uplinks(net, ip)
    uplinks.route({3: 6, 4: 3, 5: 1})
    shares = Counter(uplinks.flows().values())
    assert [shares[n] for n in (3, 4, 5)] == pytest.approx([600, 300, 100], abs=60)


@pytest.mark.parametrize("how", ["its link fails", "the route is replaced"])
def test_losing_an_ecmp_member_moves_only_its_flows(net, ip, how):
    uplinks = Uplinks(net, ip)
    uplinks.route({3: 1, 4: 1, 5: 1})
    before = uplinks.flows()
    uplinks.peers[4].set_up(False) if how == "its link fails" else uplinks.route({5: 1, 3: 1})
    after = uplinks.flows()
    assert {flow for flow in before if before[flow] != after[flow]} == {
        flow for flow in before if before[flow] == 4
    }
    assert set(before.values()) == {3, 4, 5}


def test_all_fragments_of_a_datagram_take_one_ecmp_member(net, ip):
    uplinks = Uplinks(net, ip)
    uplinks.route({3: 1, 4: 1, 5: 1})
    for offset in range(20):
        six = ip.header() / IPv6ExtHdrFragment(nh=17, offset=offset, m=1)
        header = six if IPv6 in six else ip.header(proto=17, flags="MF", frag=offset)
        net.lan.send(header / random.Random(offset).randbytes(8))
    assert sorted(len(peer.raw()) for peer in uplinks.peers.values()) == [0, 0, 20]
