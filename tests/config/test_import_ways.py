"""An imported router sends each address the way that Linux did."""

import json
from pathlib import Path

import pytest
from attrs import evolve

from routelet import Route, Rule
from routelet.config import load
from routelet.config._check import check

SAVED = ["addr", "route show table all", "rule", "-6 rule"]
BASE = [
    "addr add 10.2.0.1/24 dev eth1",
    "addr add 2001:db8:2::1/64 dev eth1 nodad",
    "route add default via 10.2.0.9",
    "route add default via 2001:db8:2::9",
]
PROBES = ["10.1.0.5", "10.1.0.200", "2001:db8:1::5", "2001:db8:1:0:8000::5", "10.2.0.5", "198.18.0.1"]
BEATEN = ["addr add 10.1.0.1/24 dev eth0 metric 100", "route add 10.1.0.0/24 via 10.2.0.2 metric 50"]
SCENARIOS = {
    "lower-metric": BEATEN,
    "ipv6": [
        "addr add 2001:db8:1::1/64 dev eth0 nodad",
        "route add 2001:db8:1::/64 via 2001:db8:2::2 metric 10",
    ],
    "higher-metric": [BEATEN[0], "route add 10.1.0.0/24 via 10.2.0.2 metric 200"],
    "prepended": ["addr add 10.1.0.1/24 dev eth0", "route prepend 10.1.0.0/24 via 10.2.0.2"],
    "rejected": [BEATEN[0], "route add prohibit 10.1.0.0/24"],
    "a-half-has-its-own": [*BEATEN, "route add 10.1.0.128/25 via 10.2.0.3 metric 500"],
    "gateway-within": [BEATEN[0], "route add 198.18.0.0/15 via 10.1.0.2", BEATEN[1]],
    "two-interfaces": [BEATEN[0], "addr add 10.1.0.2/24 dev eth1 metric 600"],
    "two-interfaces-reversed": [BEATEN[0], "addr add 10.1.0.2/24 dev eth1 metric 6"],
    "two-interfaces-tied": ["addr add 10.1.0.1/24 dev eth0", "addr add 10.1.0.2/24 dev eth1"],
    "no-prefix-route": [
        "addr add 10.1.0.1/24 dev eth0 noprefixroute",
        "addr add 2001:db8:1::1/64 dev eth0 noprefixroute nodad",
    ],
    "mtu": ["addr add 10.1.0.1/24 dev eth0", "route change 10.1.0.0/24 dev eth0 proto kernel mtu 1300"],
    "deleted": ["addr add 10.1.0.1/24 dev eth0", "route del 10.1.0.0/24"],
}

# As BusyBox prints them, trailing spaces apart.
BUSYBOX_LINKS = """\
1: lo: <LOOPBACK,UP,LOWER_UP> mtu 65536 qdisc noqueue qlen 1000
    link/loopback 00:00:00:00:00:00 brd 00:00:00:00:00:00
    inet 127.0.0.1/8 scope host lo
    inet6 ::1/128 scope host
2: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 qdisc noqueue qlen 1000
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff
    inet 10.0.0.1/24 brd 10.0.0.255 scope global eth0
    inet6 2001:db8::1/64 scope global
    inet6 fe80::ff:fe00:1/64 scope link
"""
BUSYBOX_IPV4 = """\
default via 10.0.0.2 dev eth0
10.0.0.0/24 dev eth0 scope link  src 10.0.0.1
203.0.113.0/24 dev eth0 scope link  src 10.0.0.1
"""
BUSYBOX_REST = """\
10.0.0.0/24 dev eth0 table 7 scope link  src 10.0.0.1
local 10.0.0.1 dev eth0 table local scope host  src 10.0.0.1
broadcast 10.0.0.255 dev eth0 table local scope link  src 10.0.0.1
local 127.0.0.0/8 dev lo table local scope host  src 127.0.0.1
local 198.18.0.0/15 dev lo table local scope host
unreachable default dev lo table 7  metric 1024
2001:2::/64 dev eth0  metric 256
2001:db8::/64 dev eth0  metric 256
fe80::/64 dev eth0  metric 256
default dev eth0  metric 1024
local ::1 dev lo table local  metric 0
anycast 2001:db8:: dev eth0 table local  metric 0
local 2001:db8::1 dev eth0 table local  metric 0
local fe80::ff:fe00:1 dev eth0 table local  metric 0
multicast ff00::/8 dev eth0 table local  metric 256
"""
BUSYBOX_ROUTES = [
    Route("0.0.0.0/0", via="10.0.0.2", dev="eth0"),
    Route("203.0.113.0/24", dev="eth0", prefsrc="10.0.0.1"),
    Route("10.0.0.0/24", dev="eth0", table=7, prefsrc="10.0.0.1"),
    Route("198.18.0.0/15", type="local", dev="lo", table="local"),
    Route("::/0", type="unreachable", table=7, metric=1024),
    Route("2001:2::/64", dev="eth0", metric=256),
    Route("::/0", dev="eth0", metric=1024),
]
VRF = "4: red: <NOARP,MASTER,UP> mtu 65575\n    link/ether 02:00:00:00:00:02\n    vrf table 10\n"
LOCAL, L3MDEV, MAIN = (
    "0: from all lookup local",
    "1000: from all lookup [l3mdev-table]",
    "32766: from all lookup main",
)
LAST = "32767: from all lookup default"


def imported(cli, text, options=""):
    Path("saved").write_text(text)
    result = cli.run(f"config import {options} saved")
    assert result.status == 0, result.err
    Path("r.toml").write_text(result.out)
    return load("r.toml"), result.err


def refusal(cli, text):
    Path("saved").write_text(text)
    return cli.fails("config import saved")


def way_in_linux(linux, address):
    try:
        (route,) = json.loads(linux.ip(f"-j route get {address}"))
    except Exception as error:
        assert "Permission denied" in str(error)  # noqa: PT017
        return None
    return route.get("gateway"), route["dev"], route.get("metrics", [{}])[0].get("mtu")


@pytest.mark.root
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_connected_network_goes_the_way_that_ip_route_get_gave(cli, testbed, lab, scenario):
    linux, peer = testbed.namespace("linux"), testbed.namespace("peer")
    for name in ("eth0", "eth1"):
        testbed.link(linux.at(name), peer.at(name))
    linux.ip(*BASE, *SCENARIOS[scenario])
    config, warnings = imported(cli, linux.ip(*SAVED))
    assert bool(warnings) == (scenario != "higher-metric")
    check(config)
    router = lab.router("r")
    for interface in config.interfaces:
        if interface.port:
            lab.link(router.at(interface.name, *interface.addresses), lab.host(interface.name).at("eth0"))
    router.routes.sync(config.routes)
    for address in PROBES:
        route = router.routes.lookup(address)
        way = (route.via and str(route.via), route.dev, route.mtu) if route.type == "unicast" else None
        assert way == way_in_linux(linux, address), address


@pytest.mark.parametrize(("routes", "count"), [(BUSYBOX_IPV4, 2), (BUSYBOX_IPV4 + BUSYBOX_REST, 7)])
def test_busybox_is_imported_and_loaded_without_the_kernels_own_routes(cli, router, routes, count):
    config, warnings = imported(cli, f"{BUSYBOX_LINKS}{routes}{LOCAL}\n{MAIN}\n{LAST}\n")
    check(config)
    assert ([*config.routes], warnings) == (BUSYBOX_ROUTES[:count], "")

    Path("saved").write_text(routes)
    cli("route load saved")
    assert {evolve(route, owner=None) for route in router.routes.list(table="all", owner="api")} == {
        evolve(route, table=route.table or "main") for route in BUSYBOX_ROUTES[:count]
    }


def test_what_busybox_does_not_show_is_named(cli):
    start = BUSYBOX_LINKS + BUSYBOX_IPV4
    for line in ("198.18.0.0/15", "2001:2::/48  metric 1024", "198.18.0.0/15 dev eth0"):
        assert refusal(cli, start + line).startswith("saved:13: BusyBox does not show this route's next hops")
    config, warnings = imported(cli, f"{start}5:\tfrom 10.0.0.0/8 lookup unspec prohibit\n")
    assert config.rules == (Rule(priority=5, src="10.0.0.0/8", type="prohibit"),)
    assert "BusyBox shows no rule's protocol, ports or users" in warnings


@pytest.mark.parametrize(
    ("rules", "priorities"),
    [
        ([LOCAL, "999: from 10.0.0.0/8 lookup 7", L3MDEV, "1000: from all nop", MAIN, LAST], [999, 1000]),
        ([L3MDEV, "32765: from all lookup local", MAIN], [32765]),
        ([LOCAL, L3MDEV, "2000: from all lookup main", "40000: from all lookup 7"], [2000, 40000]),
        ([LOCAL, L3MDEV, "2000: from all unreachable", LAST], [2000]),
    ],
)
def test_rules_keep_their_priorities_around_the_routers_own(cli, rules, priorities):
    config, _ = imported(cli, VRF + "\n".join(rules))
    assert [rule.priority for rule in config.rules] == priorities


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([LOCAL, L3MDEV, LAST], "saved:4: the inet rule 32766, lookup main, is not in this list"),
        ([LOCAL, MAIN, LAST], "saved:4: the inet rule 1000, lookup [l3mdev-table], is not in this list"),
        (
            [LOCAL, "1000: from 10.0.0.0/8 prohibit", L3MDEV, MAIN, LAST],
            "saved:5: the inet rule 1000, lookup [l3mdev-table], would come before this one",
        ),
        (
            [LOCAL, L3MDEV, "33000: from 10.0.0.0/8 prohibit", "40000: from all lookup main"],
            "saved:6: the inet rule 32766, lookup main, would come before this one",
        ),
    ],
)
def test_rules_are_refused_where_one_of_the_routers_own_would_take_their_packets(cli, rules, message):
    assert refusal(cli, VRF + "\n".join(rules)).startswith(message)
