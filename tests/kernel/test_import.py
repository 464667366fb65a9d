"""What other programs put in the kernel takes effect in the data plane."""

import os
import re
import socket
import struct

import pytest
from attrs import evolve
from pyroute2.netlink import NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST
from pyroute2.netlink.rtnl import RTM_GETRULE

from routelet import Address, NextHop, Route, Rule
from routelet._engine.fpm_decoder import split_except
from routelet._testbed import wait_until
from support.processes import paused
from support.tcp import transfer
from support.twins import PROTOCOL, becomes

pytestmark = pytest.mark.root

FRA_PROTOCOL = 21


def imported_rules(router):
    return {evolve(rule, owner=None) for rule in router.rules.list(owner="kernel")}


def imported_routes(router):
    return {evolve(route, owner=None) for route in router.routes.list(owner="kernel", table="all")}


def notices_lost_while_paused(net, commands):
    with paused(net.daemon.process.pid):
        net.box.run("ip", "-batch", "-", stdin="\n".join(commands))
    heading, *sockets = map(str.split, net.box.run("cat", "/proc/net/netlink").stdout.splitlines())
    return sum(int(columns[heading.index("Drops")]) for columns in sockets)


def test_an_address_on_a_twin_is_served_until_it_goes(net):
    router = net.start()
    net.a.ip("address add 10.1.0.2/24 dev eth0")
    net.box.ip("address add 10.1.0.1/24 dev lan", "address add 2001:db8:ffff::1/128 dev lo")
    net.box.ip("tuntap add other mode tap", "address add 172.16.0.1/24 dev other")
    becomes(
        lambda: set(router.addresses.list(owner="kernel")),
        {
            Address(address="10.1.0.1/24", dev="lan", owner="kernel"),
            Address(address="2001:db8:ffff::1/128", dev="lo", owner="kernel"),
        },
    )
    assert transfer(net.a, net.box, "10.1.0.1", b"hello") == b"hello"
    net.box.ip("address delete 10.1.0.1/24 dev lan", "address delete 2001:db8:ffff::1/128 dev lo")
    becomes(lambda: router.addresses.count(owner="kernel"), 0)


def test_routes_are_imported_unless_they_are_frrs(net):
    net.box.ip("route add blackhole 198.18.0.0/24", "route add blackhole 198.18.9.0/24 proto bgp")
    router = net.start()
    net.box.ip(
        "route add 198.18.8.0/24 dev eth0",
        "route add 198.18.7.0/24 via 192.0.2.2 proto ospf",
        "route add default via 192.0.2.2 proto dhcp src 192.0.2.1 metric 100",
        "route add 198.18.1.0/24 table 1000 proto 0 nexthop via 10.0.0.2 weight 3 nexthop via 192.0.2.2",
        "route add 198.18.2.0/24 via inet6 fe80::2 dev wan proto bird",
        "route add 198.18.3.0/24 via 172.16.0.1 dev wan onlink",
        "route add unreachable 2001:db8:a::/48",
        "route add 2001:db8:b::/48 via 2001:db8:1::2 proto static",
    )
    hops = [NextHop(via="10.0.0.2", dev="lan", weight=3), NextHop(via="192.0.2.2", dev="wan")]
    main = {"table": "main", "protocol": "boot"}
    becomes(
        lambda: imported_routes(router),
        {
            Route("198.18.0.0/24", type="blackhole", **main),
            Route("198.18.8.0/24", type="management", metric=2**32 - 1, **main),
            Route(
                "default",
                via="192.0.2.2",
                dev="wan",
                prefsrc="192.0.2.1",
                metric=100,
                table="main",
                protocol="dhcp",
            ),
            Route("198.18.1.0/24", nexthops=hops, table=1000, protocol=0),
            Route("198.18.2.0/24", via="fe80::2", dev="wan", table="main", protocol="bird"),
            Route("198.18.3.0/24", via="172.16.0.1", dev="wan", onlink=True, **main),
            Route("2001:db8:a::/48", type="unreachable", metric=1024, **main),
            Route("2001:db8:b::/48", via="2001:db8:1::2", dev="wan", metric=1024, table="main"),
        },
    )
    becomes(net.warnings, ())


def test_a_connected_route_is_imported_only_as_a_copy_in_a_policy_table(net):
    router = net.start()
    copy = "192.0.2.0/24 dev wan table 100 proto kernel scope link src 192.0.2.1"
    net.box.ip(f"route add {copy}")
    becomes(
        lambda: imported_routes(router),
        {Route("192.0.2.0/24", dev="wan", table=100, protocol="kernel", prefsrc="192.0.2.1")},
    )
    net.box.ip(f"route delete {copy}")
    becomes(lambda: (imported_routes(router), net.warnings()), (set(), ()))


def test_a_route_that_the_kernel_drops_without_notice_goes_too(net):
    router = net.start()
    net.box.ip("address add 10.1.0.1/24 dev lan", "route add 198.18.0.0/24 via 10.1.0.2 src 10.1.0.1")
    net.box.ip("route add blackhole 198.18.1.0/24 proto dhcp")
    becomes(lambda: len(imported_routes(router)), 2)
    net.box.ip("route replace prohibit 198.18.1.0/24 proto static")
    becomes(lambda: [route.type for route in router.routes.list("198.18.1.0/24")], ["prohibit"])
    net.box.ip("address delete 10.1.0.1/24 dev lan")
    becomes(lambda: [str(route.dst) for route in imported_routes(router)], ["198.18.1.0/24"])
    becomes(lambda: router.addresses.count(owner="kernel"), 0)


def test_ip_rule_and_ip_route_steer_traffic(net):
    net.start()
    net.b.ip("address add 198.18.0.1/32 dev lo")
    assert not net.a.ping("198.18.0.1")
    net.box.ip("route add default via 192.0.2.2 table 200", "rule add iif lan lookup 200")
    wait_until(lambda: net.a.ping("198.18.0.1"), "the rule to take effect")
    net.box.ip("rule delete iif lan lookup 200")
    wait_until(lambda: not net.a.ping("198.18.0.1"), "the rule to go")
    assert net.box.forwarded() == 0


def test_every_selector_and_action_of_ip_rule_is_imported(net):
    router = net.start()
    net.box.ip(
        "rule add pref 10 not from 10.0.0.0/24 to 198.18.0.0/15 tos 0x10 lookup 1000",
        "rule add pref 20 iif lan ipproto udp sport 1000-2000 dport 53 goto 50",
        "rule add pref 30 oif wan fwmark 0/0xf0 prohibit",
        "rule add pref 31 fwmark 7 nop",
        "rule add pref 32 l3mdev",
        "rule add pref 40 iif eth0 blackhole",
        "rule add pref 50 iif eth0 unreachable",
        "-6 rule add pref 60 from 2001:db8::/64 lookup main suppress_prefixlength 0",
    )
    four = {"family": "inet"}
    becomes(
        lambda: imported_rules(router),
        {
            Rule(priority=10, invert=True, src="10.0.0.0/24", dst="198.18.0.0/15", tos=0x10, table=1000),
            Rule(priority=20, iif="lan", ipproto="udp", sport="1000-2000", dport=53, goto=50, **four),
            Rule(priority=30, oif="wan", fwmark=0, fwmask=0xF0, type="prohibit", **four),
            Rule(priority=31, fwmark=7, type="nop", **four),
            Rule(priority=32, l3mdev=True, **four),
            Rule(priority=50, iif="eth0", type="unreachable", **four),
            Rule(priority=60, src="2001:db8::/64", table="main", suppress_prefixlength=0),
        },
    )


@pytest.mark.parametrize(
    ("since", "selector"),
    [
        ((6, 12), {"dscp": 46}),
        ((6, 14), {"flowlabel": 0x12345}),
        ((6, 14), {"flowlabel": 0, "flowlabel_mask": 0xF}),
    ],
)
def test_selectors_newer_than_debians_ip_go_both_ways_or_are_not_widened(net, since, selector):
    router = net.start()
    rule = Rule(priority=10, family="inet6", type="blackhole", **selector)
    router.rules.add(rule)
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < since:
        net.warning("rule 10 is not exported")
        assert net.box.ip("-6 rule show pref 10") == ""
        return
    wait_until(lambda: net.box.ip("-6 rule show pref 10"), "the export")
    # The kernel's own bytes for the rule, sent back under another protocol, are another program's rule.
    with net.box.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        netlink.send(
            struct.pack("IHHIIB11x", 28, RTM_GETRULE, NLM_F_REQUEST | NLM_F_DUMP, 0, 0, socket.AF_INET6)
        )
        ours, boot = (struct.pack("HHB", 5, FRA_PROTOCOL, protocol) for protocol in (int(PROTOCOL), 3))
        (raw,) = (raw for raw in split_except(netlink.recv(65536), ()) if ours in raw)
        netlink.send(raw[:6] + struct.pack("H", NLM_F_REQUEST | NLM_F_CREATE) + raw[8:].replace(ours, boot))
    router.rules.delete(priority=10, owner="api")
    becomes(lambda: imported_rules(router), {rule})


def test_what_only_the_kernel_can_follow_takes_the_slow_path_and_is_named(net):
    router = net.start()
    net.box.ip(
        "rule add pref 10 from 10.0.0.0/24 uidrange 100-200 blackhole",
        "rule add pref 11 to 198.19.0.0/24 lookup main suppress_ifgroup 5",
        "route add 198.18.0.0/24 tos 0x10 via 192.0.2.2",
        "-6 route add 2001:db8:a::/48 from 2001:db8::/64 via 2001:db8:1::2",
    )
    net.warning(
        "IPv4 transit to 198.19.0.0/24 takes the slow path, because only the kernel can follow its rule 11"
    )
    net.warning("IPv4 transit to 198.18.0.0/24 takes the slow path")
    net.warning("IPv6 transit from 2001:db8::/64 to 2001:db8:a::/48 takes the slow path")
    net.warning("set net.ipv4.ip_forward to 1")
    becomes(lambda: imported_rules(router), {Rule(priority=n, family="inet", type="nop") for n in (10, 11)})
    assert imported_routes(router) == set()
    net.box.ip("rule delete pref 11")
    becomes(lambda: any("rule 11" in warning for warning in net.warnings()), False)


def test_learned_neighbours_are_not_imported(net):
    router = net.start()
    net.box.ip(
        "neighbour add 10.0.0.8 dev lan lladdr 02:00:00:00:00:08 nud stale",
        "neighbour add 10.0.0.9 dev lan lladdr 02:00:00:00:00:09",
        "neighbour add 169.254.0.1 dev wan lladdr 02:00:00:00:00:0a",  # as zebra does for an unnumbered peer
    )

    def imported():
        return {(str(each.dst), each.lladdr) for each in router.neighbours.list(owner="kernel")}

    becomes(imported, {("10.0.0.9", "02:00:00:00:00:09"), ("169.254.0.1", "02:00:00:00:00:0a")})
    net.box.ip("neighbour delete 10.0.0.9 dev lan")
    becomes(imported, {("169.254.0.1", "02:00:00:00:00:0a")})


def test_nothing_is_lost_when_notices_overrun_their_socket(net):
    router = net.start()
    commands = [f"route add blackhole 198.18.{n >> 8}.{n & 255}/32" for n in range(3000)]
    commands += ["route add blackhole 198.19.0.0/24 proto dhcp", "rule add pref 10 lookup 7"]
    assert notices_lost_while_paused(net, commands) > 0
    becomes(lambda: (router.routes.count(owner="kernel"), router.rules.count(owner="kernel")), (3001, 1))


def test_frrs_routes_never_reach_the_notice_socket(net):
    net.start()
    commands = [f"route add blackhole 198.18.{n >> 8}.{n & 255}/32 proto bgp" for n in range(3000)]
    assert notices_lost_while_paused(net, commands) == 0
