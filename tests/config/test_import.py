"""`config import`, and `route load` of `ip`'s output."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from attrs import evolve

from routelet import Interface, NextHop, Route, Router, Rule, Table, Vrf
from routelet._engine.engine import Engine
from routelet.config import load
from routelet.config._check import check

SAVED = ["addr", "route show table all", "rule", "-6 rule"]

ROUTES = {
    "route add default via 10.0.0.2 src 10.0.0.1 metric 9": Route(
        "0.0.0.0/0", via="10.0.0.2", dev="eth0", prefsrc="10.0.0.1", metric=9
    ),
    "route add 198.18.0.0/15 table 200 nexthop via 10.0.0.2 weight 3 "
    "nexthop via 9.9.9.9 dev eth1 onlink": Route(
        "198.18.0.0/15",
        table=200,
        nexthops=[
            NextHop(via="10.0.0.2", dev="eth0", weight=3),
            NextHop(via="9.9.9.9", dev="eth1", onlink=True),
        ],
    ),
    "-4 route add default via inet6 fe80::2 dev eth1 table 7": Route(
        "0.0.0.0/0", via="fe80::2", dev="eth1", table=7
    ),
    "route add 10.0.0.0/24 dev eth0 table 100 proto kernel scope link src 10.0.0.1": Route(
        "10.0.0.0/24", dev="eth0", table=100, prefsrc="10.0.0.1"
    ),
    "route add 100.128.0.0/10 dev eth0 mtu 1300": Route("100.128.0.0/10", dev="eth0", mtu=1300),
    "route add 2001:2::/48 dev eth0 mtu lock 1300": Route("2001:2::/48", dev="eth0", mtu=1300, metric=1024),
    "route add throw 203.0.113.7 table 200": Route("203.0.113.7/32", type="throw", table=200),
    "route add 203.0.113.0/24 dev eth1": Route("203.0.113.0/24", dev="eth1"),
    "route add 100.0.0.0/10 via 203.0.113.1": Route("100.0.0.0/10", via="203.0.113.1", dev="eth1"),
    "route add unreachable default table 8": Route("0.0.0.0/0", type="unreachable", table=8),
    "-6 route add unreachable default table 8": Route("::/0", type="unreachable", table=8, metric=1024),
    "-6 route add default via 2001:db8::2": Route("::/0", via="2001:db8::2", dev="eth0", metric=1024),
}
RULES = {
    "rule add pref 50 goto 60": Rule(priority=50, family="inet", goto=60),
    "rule add pref 51 tos 0x10 oif eth0 prohibit": Rule(
        priority=51, family="inet", tos=16, oif="eth0", type="prohibit"
    ),
    "rule add pref 52 not to 10.1.0.0/16 fwmark 1/0xf iif gone ipproto udp dport 1-9 table 200": Rule(
        priority=52,
        invert=True,
        dst="10.1.0.0/16",
        fwmark=1,
        fwmask=15,
        iif="gone",
        ipproto="udp",
        dport="1-9",
        table=200,
    ),
    "rule add from 10.0.0.1/24 table 7 protocol static": Rule(priority=49, src="10.0.0.0/24", table=7),
    "-6 rule add pref 53 table main suppress_prefixlength 0": Rule(
        priority=53, family="inet6", table="main", suppress_prefixlength=0
    ),
    "-6 rule add pref 54 tos 0xb8 nop": Rule(priority=54, family="inet6", tos=0xB8, type="nop"),
}

# Not every kernel that runs these tests has the VRF and VLAN drivers.
WITH_VRF = """\
2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 9000 qdisc mq state UP group default qlen 1000
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff promiscuity 0 minmtu 68 maxmtu 9710
    inet6 fe80::ff:fe00:1/64 scope link
       valid_lft forever preferred_lft forever
3: guest@eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 9000 qdisc noqueue master red state UP group default
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff promiscuity 0 minmtu 0 maxmtu 65535
    vlan protocol 802.1Q id 20 <REORDER_HDR>
    vrf_slave table 10 numtxqueues 1
    inet 10.0.0.1/24 scope global dynamic guest
       valid_lft 86000sec preferred_lft 86000sec
4: red: <NOARP,MASTER,UP,LOWER_UP> mtu 65575 qdisc noqueue state UP group default qlen 1000
    link/ether 02:00:00:00:00:02 brd ff:ff:ff:ff:ff:ff promiscuity 0 minmtu 1280 maxmtu 65575
    vrf table 10 numtxqueues 1
unreachable default table 10 metric 4278198272
10.0.0.0/24 dev guest table 10 proto kernel scope link src 10.0.0.1
198.18.0.0/15 via 10.0.0.2 dev guest table 10
0:\tfrom all lookup local
1000:\tfrom all lookup [l3mdev-table]
32766:\tfrom all lookup main
32767:\tfrom all lookup default
"""


@pytest.fixture
def linux(testbed):
    linux, peer = testbed.namespace("linux"), testbed.namespace("peer")
    testbed.link(linux.at("eth0", "10.0.0.1/24", "2001:db8::1/64"), peer.at("eth0"))
    testbed.link(linux.at("eth1", "192.0.2.1/29"), peer.at("eth1"))
    linux.ip("link set eth1 mtu 1400", "addr add 10.255.0.1/32 dev lo", *ROUTES, *RULES)
    return linux


def imported(cli, text, options=""):
    """The configuration that this output of `ip` gives, and the warnings."""
    Path("saved").write_text(text)
    result = cli.run(f"config import {options} saved")
    assert result.status == 0, result.err
    Path("r.toml").write_text(result.out)
    return load("r.toml"), result.err


@pytest.mark.root
@pytest.mark.parametrize("form", ["", "-json"])
def test_a_macvlan_keeps_its_parent_and_its_mac_address(cli, linux, form):
    linux.ip(
        "link add vrrp4 up link eth0 address 00:00:5e:00:01:05 type macvlan mode bridge",
        "addr add 10.0.0.254/24 dev vrrp4",
    )
    config, warnings = imported(cli, linux.ip(f"{form} -d addr", f"{form} route"))
    (found,) = (each for each in config.interfaces if each.name == "vrrp4")
    assert found == Interface(
        name="vrrp4", type="macvlan", parent="eth0", mac="00:00:5e:00:01:05", addresses=["10.0.0.254/24"]
    )
    assert "halves" not in warnings
    linux.ip("link add picky link eth0 type macvlan mode source", "addr add 10.0.0.9/24 dev picky")
    Path("saved").write_text(linux.ip(f"{form} -d addr"))
    assert "macvlan in mode source" in cli.fails("config import saved")


STACKED = [  # each is a name, a parent, a protocol and an id
    ("customer", "service", "802.1Q", 20),
    ("service", "eth0", "802.1ad", 100),
    ("third", "customer", "802.1Q", 3),
]


@pytest.mark.parametrize("form", ["text", "json"])
def test_stacked_vlans_keep_their_protocols_and_a_third_tag_is_left_out(cli, form):
    text = WITH_VRF[: WITH_VRF.index("3: guest")]
    for name, parent, protocol, id in STACKED:
        if form == "text":
            text += f"5: {name}@{parent}: <UP> mtu 9000\n    link/ether 02:00:00:00:00:01\n"
            text += f"    vlan protocol {protocol} id {id} <REORDER_HDR>\n"
        else:
            info = {
                "info_kind": "vlan",
                "info_data": {"protocol": protocol, "id": id, "flags": ["REORDER_HDR"]},
            }
            link = {"ifname": name, "link": parent, "flags": ["UP"], "mtu": 9000, "link_type": "ether"}
            text += json.dumps([link | {"linkinfo": info}]) + "\n"
    config, warnings = imported(cli, text, "--partial")
    assert config.interfaces[1:] == (
        Interface(name="service", parent="eth0", vlan=100, protocol="802.1ad"),
        Interface(name="customer", parent="service", vlan=20),
    )
    assert "customer has 2 tags already" in warnings


def listed(router, owner):
    """This owner's routes, without what the router fills in."""
    return {
        evolve(route, owner=None, protocol="static", table=None if route.table == "main" else route.table)
        for route in router.routes.list(table="all", owner=owner)
    }


@pytest.mark.root
@pytest.mark.parametrize("option", ["", "-d -color=always", "-j", "-j -p -d"])
def test_a_router_gets_the_addresses_routes_and_rules_that_linux_had(cli, linux, option):
    config, warnings = imported(cli, linux.ip(*(f"{option} {command}" for command in SAVED)))
    assert warnings == ""
    check(config)
    assert {*config.interfaces} == {
        Interface(name="lo", addresses=["10.255.0.1/32"]),
        Interface(name="eth0", port="af_packet:eth0", addresses=["10.0.0.1/24", "2001:db8::1/64"]),
        Interface(name="eth1", port="af_packet:eth1", addresses=["192.0.2.1/29"], mtu=1400),
    }
    in_process = tuple(evolve(i, port=i.port and f"ring:{i.name}") for i in config.interfaces)
    with closing(Engine(config.dataplane, virtual=True)) as engine:
        evolve(config, interfaces=in_process)._apply(engine)
        router = Router(engine)
        assert listed(router, "config") == {*ROUTES.values()}
        assert {evolve(rule, owner=None) for rule in router.rules.list(owner="config")} == {*RULES.values()}


@pytest.mark.root
@pytest.mark.parametrize("option", ["", "-o", "-j"])
def test_route_load_takes_the_routes_that_linux_had(cli, router, linux, option):
    Path("saved").write_text(linux.ip(f"{option} route show table all"))
    cli("route load saved")
    assert listed(router, "api") == {*ROUTES.values()}


@pytest.mark.root
@pytest.mark.parametrize("option", ["", "-j"])
def test_what_has_no_counterpart_stops_all_but_a_partial_import(cli, linux, option):
    linux.ip("rule add uidrange 1-2 table 5", "route add 100.64.0.0/10 dev eth0 tos 0x10", "rule del pref 0")
    config, warnings = imported(cli, linux.ip(*(f"{option} {command}" for command in SAVED)), "--partial")
    routes = {evolve(route, protocol="static") for route in config.routes}
    assert (routes, {*config.rules}) == ({*ROUTES.values()}, {*RULES.values()})
    for part in (
        "'tos' is not supported",
        "'uidrange' is not supported",
        "inet rule 0, lookup local, is not here",
    ):
        assert part in warnings
    assert "use --partial" in cli.fails("config import saved")


def test_vrfs_and_vlans_come_from_the_detailed_output(cli):
    config, warnings = imported(cli, WITH_VRF)
    assert config.vrfs == (Vrf(name="red", table=10),)
    assert config.interfaces == (
        Interface(name="eth0", port="af_packet:eth0", mtu=9000),
        Interface(name="guest", parent="eth0", vlan=20, vrf="red", addresses=["10.0.0.1/24"]),
    )
    assert config.routes == (Route("198.18.0.0/15", via="10.0.0.2", dev="guest", vrf="red"),)
    assert config.rules == ()
    assert "10.0.0.1/24 on guest was leased" in warnings


def test_a_route_may_lead_into_a_vrf(cli):
    config, _ = imported(cli, WITH_VRF + "203.0.113.0/24 dev red scope link\n")
    assert config.routes[-1] == Route("203.0.113.0/24", dev="red")
    check(config)


def test_a_vrf_with_no_unreachable_default_falls_through_as_it_did(cli):
    config, _ = imported(cli, WITH_VRF.replace("unreachable default table 10 metric 4278198272\n", ""))
    assert config.vrfs[0].fallthrough


def test_each_vrfs_addresses_get_a_loopback_of_their_own(cli):
    names = {1: "customer-blue-a", 2: "customer-blue-b", 3: "1", 4: "red"}
    text = "".join(
        f"{n}: {name}: <NOARP,MASTER,UP> mtu 65575\n    link/ether 02:00:00:00:00:0{n}\n    vrf table {n}\n"
        f"    inet 10.{n}.0.1/24 scope global\n10.{n}.0.0/24 dev {name} table {n} proto kernel scope link\n"
        for n, name in names.items()
    )
    config, _ = imported(cli, text)
    check(config)
    assert [(i.name, i.vrf, str(*i.addresses)) for i in config.interfaces] == [
        (loopback, names[n], f"10.{n}.0.1/24")
        for n, loopback in enumerate(["lo-1", "lo-2", "lo-3", "lo-red"], 1)
    ]
    assert config.routes == ()


def test_a_vrf_without_details_asks_for_them(cli):
    Path("saved").write_text(WITH_VRF.replace("    vrf table 10 numtxqueues 1\n", ""))
    assert cli.fails("config import saved").startswith(
        "saved:11: red is a VRF, whose table only `ip -d addr`"
    )


def test_table_names_get_their_numbers_from_rt_tables_or_new_ones(cli):
    Path("rt_tables").write_text("200 here\n")
    rules = "".join(
        f"{n}:\tfrom all lookup {name}\n" for n, name in enumerate(["here", "there", "nowhere"], 1)
    )
    config, warnings = imported(cli, f"201\tthere\n{rules}")
    assert {*config.tables} == {
        Table(name="here", id=200),
        Table(name="there", id=201),
        Table(name="nowhere", id=1),
    }
    assert "table nowhere is now number 1" in warnings


@pytest.mark.root
@pytest.mark.parametrize("option", ["", "-j"])
def test_a_route_that_was_to_expire_is_fixed_with_a_warning(cli, router, linux, option):
    linux.ip("route add 2001:db8:9::/48 via fe80::2 dev eth0 proto ra expires 1795 hoplimit 64")
    config, warnings = imported(cli, linux.ip(*(f"{option} {command}" for command in SAVED)))
    assert Route("2001:db8:9::/48", via="fe80::2", dev="eth0", metric=1024, protocol="ra") in config.routes
    assert "the route to 2001:db8:9::/48 was to expire, and is now fixed" in warnings

    Path("saved").write_text(linux.ip(f"{option} -6 route"))
    assert "routes that were to expire, such as this, are now fixed" in cli.run("route load saved").err
    assert router.routes.find("2001:db8:9::/48").protocol == "ra"
