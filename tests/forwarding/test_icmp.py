"""ICMP errors, echo, and other traffic for the router itself."""

import pytest
from scapy.layers.inet import ICMP
from scapy.layers.inet6 import (
    ICMPv6DestUnreach,
    ICMPv6EchoReply,
    ICMPv6EchoRequest,
    IPv6ExtHdrFragment,
    IPv6ExtHdrRouting,
)
from scapy.layers.l2 import Ether

from support.families import V4, V6
from support.rig import Rig


@pytest.mark.parametrize(
    ("route", "reason", "errors"),
    [
        (None, "no_route", {4: (3, 0), 6: (1, 0)}),
        ("throw", "no_route", {4: (3, 0), 6: (1, 0)}),
        ("unreachable", "unreachable_route", {4: (3, 1), 6: (1, 0)}),
        ("prohibit", "prohibit_route", {4: (3, 13), 6: (1, 1)}),
        ("blackhole", "blackhole_route", {}),
    ],
)
def test_a_route_that_rejects_draws_linuxs_error_even_when_the_ttl_is_spent(net, ip, route, reason, errors):
    if route:
        net.router.routes.add(ip.nowhere, type=route)
    packet = ip.udp(ip.nowhere, ttl=1)
    net.lan.send(packet)
    assert [ip.icmp(frame) for frame in net.lan.frames()] == ([errors[ip.version]] if errors else [])
    assert net.drops() == {reason: 1}
    assert net.router.trace(packet, iif="lan").icmp == errors.get(ip.version)


@pytest.mark.parametrize("ttl", [0, 1])
def test_an_expiring_packet_is_quoted_back_from_the_address_facing_its_sender(net, ip, ttl):
    packet = ip.udp(ttl=ttl, size=1400)
    net.lan.send(packet)
    error = net.lan.one()
    assert ip.icmp(error) == {4: (11, 0), 6: (3, 0)}[ip.version]
    assert (error.payload.src, error.payload.dst) == (ip.router, ip.host)
    assert len(error.payload) == {4: 576, 6: 1280}[ip.version]
    assert bytes(packet).startswith(bytes(error.payload.payload)[8:])


def test_an_error_comes_from_the_routes_preferred_source(net, ip):
    net.router.addresses.add(ip.address(5, 5), dev="lo")
    net.router.routes.replace(ip.far_network, via=ip.gateway, prefsrc=ip.address(5, 5))
    net.wan.send(ip.udp(ip.host, src=ip.far, ttl=1))
    assert net.wan.one().payload.src == ip.address(5, 5)


def test_a_preferred_source_that_has_been_deleted_gives_way_to_another_address(net, ip):
    net.router.addresses.add(ip.address(5, 5), dev="lo")
    net.router.routes.replace(ip.far_network, via=ip.gateway, prefsrc=ip.address(5, 5))
    net.router.addresses.delete(ip.address(5, 5), dev="lo")
    net.wan.send(ip.udp(ip.host, src=ip.far, ttl=1))
    net.router.ping(ip.far, count=1)
    assert [frame.payload.src for frame in net.wan.frames()] == [ip.address(2, 1)] * 2


def test_a_router_with_no_ipv4_address_sends_errors_from_the_dummy_address():
    with Rig() as rig:
        bare = rig.plug("bare", known=["fe80::2"])
        rig.router.routes.add("0.0.0.0/0", via="fe80::2", dev="bare")
        bare.send(V4.udp(ttl=1))
        error = bare.one()
        assert (V4.icmp(error), error.payload.src) == ((11, 0), "192.0.0.8")


def test_an_unnumbered_interface_borrows_the_loopback_address(net, ip):
    bare = net.plug("bare", known=["fe80::2"])
    net.router.addresses.add(ip.address(5, 5), dev="lo")
    net.router.routes.add(ip.nowhere, via="fe80::2", dev="bare")
    bare.send(ip.udp(src=ip.nowhere, ttl=1))
    assert bare.one().payload.src == ip.address(5, 5)


@pytest.mark.parametrize(("ip", "fields", "error"), [(V4, {"flags": "DF"}, (3, 4)), (V6, {}, (2, 0))])
def test_a_packet_too_big_to_pass_whole_draws_the_mtu(net, ip, fields, error):
    net.router.interfaces.set("wan", mtu=1400)
    net.lan.send(ip.udp(size=1400, **fields), ip.udp(size=1401, **fields))
    answer = net.lan.one()
    assert (ip.icmp(answer), int.from_bytes(bytes(answer.payload.payload)[4:8])) == (error, 1400)
    assert (len(net.wan.raw()), net.drops()) == (1, {"too_big": 1})


def test_an_error_draws_no_error(net, ip):
    net.lan.send(ip.header(ttl=1) / (ICMP(type=3) if ip is V4 else ICMPv6DestUnreach()) / ip.udp())
    assert (net.lan.raw(), net.drops()) == ([], {"ttl_expired": 1})


def test_a_later_fragment_draws_an_error_only_in_ipv6(net):
    net.lan.send(
        V4.header(ttl=1, proto=17, frag=10) / bytes(8),
        V6.header(ttl=1) / IPv6ExtHdrFragment(offset=10, nh=17),
    )
    assert V6.icmp(net.lan.one()) == (3, 0)


@pytest.mark.parametrize(("rate", "counts"), [(0, [0, 0]), (10, [50, 10]), (1000, [50, 50])])
def test_errors_are_limited_to_a_burst_of_fifty_and_then_the_rate(ip, rate, counts):
    with Rig(icmp_errors_per_second=rate) as rig:
        lan = rig.plug("lan", ip.lan_interface, known=[ip.host])
        for count in counts:
            lan.send(*[lan.frame(ip.udp())] * 100)
            assert len(lan.raw()) == count
            rig.advance(1)
        assert rig.drops() == {"no_route": 200}


@pytest.mark.parametrize("network", [1, 2, 5], ids=["near interface", "far interface", "loopback"])
def test_echo_is_answered_for_every_address_whatever_the_ttl(net, ip, network):
    net.router.addresses.add(ip.address(5, 1), dev="lo")
    net.lan.send(ip.echo(ip.address(network, 1), ttl=1))
    reply = net.lan.one()
    assert ip.icmp(reply) == {4: (0, 0), 6: (129, 0)}[ip.version]
    assert (reply.payload.src, bytes(reply)[-9:]) == (ip.address(network, 1), b"\0\7\0\3hello")


def test_a_local_route_makes_a_whole_prefix_answer(net, ip):
    net.router.routes.add(ip.far_network, type="local")
    net.lan.send(ip.echo(ip.far))
    assert (net.lan.one().payload.src, net.wan.raw()) == (ip.far, [])


def test_echo_to_a_link_local_address_or_all_nodes_is_answered_on_its_link(net):
    net.router.neighbours.add("fe80::2", dev="lan", lladdr=net.lan.mac)
    own = str(net.router.addresses.find(dev="lan", owner="system").address.ip)
    net.lan.send(
        V6.echo(own, src="fe80::2"),
        Ether(src=net.lan.mac, dst="33:33:00:00:00:01") / V6.echo("ff02::1", src="fe80::2"),
    )
    assert [(frame.payload.src, ICMPv6EchoReply in frame) for frame in net.lan.frames()] == [(own, True)] * 2


def test_echo_with_a_bad_checksum_or_to_a_broadcast_is_not_answered(net):
    broadcast = Ether(src=net.lan.mac, dst="ff:ff:ff:ff:ff:ff") / V4.echo(V4.address(1, 255))
    net.lan.send(V4.header(V4.router) / ICMP(chksum=1), broadcast)
    assert (net.lan.raw(), net.drops()) == ([], {"bad_checksum": 1, "no_twin": 1})


def test_without_a_twin_every_port_is_closed(net, ip):
    net.lan.send(ip.udp(ip.address(2, 1)))
    error = net.lan.one()
    assert (ip.icmp(error), error.payload.src) == ({4: (3, 3), 6: (1, 4)}[ip.version], ip.address(2, 1))


def test_a_flood_of_other_errors_does_not_stop_too_big(net):
    net.lan.send(*[net.lan.frame(V4.udp(V4.nowhere))] * 100, V6.udp(size=1600))
    assert V6.icmp(net.lan.frames()[-1]) == (2, 0)


def test_echo_behind_an_extension_header_is_not_ours_to_answer(net):
    net.lan.send(V6.header(V6.router) / IPv6ExtHdrRouting(addresses=[V6.far]) / ICMPv6EchoRequest())
    assert (net.lan.raw(), net.drops()) == ([], {"no_twin": 1})
