"""Exports as a real zebra sees them, and a real pbrd's rules and tables."""

import pytest

from routelet._testbed import wait_until
from support.twins import becomes, exported_routes

pytestmark = pytest.mark.frr

FPM = "[fpm]\nhold_time = 0\n"
BGP = """
router bgp {asn}
 no bgp ebgp-requires-policy
 no bgp network import-check
 neighbor {peer} remote-as external
 neighbor {peer} timers connect 1
"""
PBR = """
nexthop-group uplink
 nexthop 192.0.2.2
pbr-map steer seq 10
 match src-ip 10.0.0.2/32
 set nexthop-group uplink
interface lan
 pbr-policy steer
"""


def test_a_standby_route_never_displaces_bgps_and_a_better_one_does(net, testbed):
    prefix = "198.18.0.0/15"
    router = net.start(FPM + f'[[routes]]\ndst = "{prefix}"\nvia = "10.0.0.2"\nmetric = 100')
    frr = testbed.frr(net.box, BGP.format(asn=64500, peer="192.0.2.2"), fpm=2620)
    testbed.frr(net.b, BGP.format(asn=64501, peer="192.0.2.1") + f" address-family ipv4\n  network {prefix}")

    def zebras():
        return {
            (r["protocol"], r["distance"], r.get("selected", False))
            for r in frr.json("show ip route")[prefix]
        }

    def forwarding():
        return router.routes.lookup("198.18.0.1").owner

    becomes(zebras, {("bgp", 20, True), ("kernel", 254, False)})
    becomes(forwarding, "fpm")

    router.routes.add(prefix, via="10.0.0.3", metric=20)
    becomes(lambda: len(exported_routes(net.box)), 2)
    assert ("bgp", 20, True) in zebras()
    assert forwarding() == "fpm"

    router.routes.add(prefix, via="10.0.0.4")
    becomes(lambda: ("kernel", 0, True) in zebras(), True)
    assert forwarding() == "api"
    router.routes.flush(prefix, owner="api")
    becomes(forwarding, "fpm")


def test_an_address_in_frrs_configuration_is_imported(net, testbed):
    router = net.start(FPM)
    testbed.frr(net.box, "interface lo\n ip address 203.0.113.1/32\ninterface lan\n ip address 10.0.0.1/24")
    wait_until(lambda: net.a.ping("203.0.113.1"), "an echo from the loopback address")
    assert [str(each.address) for each in router.addresses.list(owner="kernel")] == ["203.0.113.1/32"]
    becomes(net.warnings, ())


@pytest.mark.slow
def test_a_pbrd_map_steers_traffic_also_after_zebra_reconnects(net, testbed):
    net.a.ip("address add 10.0.0.3/24 dev eth0")
    net.b.ip("address add 198.18.0.1/32 dev lo")
    router = net.start(FPM)
    frr = testbed.frr(net.box, PBR + "ip route 198.51.100.0/24 blackhole", fpm=2620)

    def connected():
        return router.status().fpm[0].connected

    def assert_steered():
        wait_until(lambda: net.a.ping("198.18.0.1", "-I", "10.0.0.2"), "the map to steer")
        assert not net.a.ping("198.18.0.1", "-I", "10.0.0.3")
        assert net.box.forwarded() == 0

    assert_steered()

    # A reconnection whose sweep is over, as the end of a route that was deleted meanwhile shows.
    wait_until(lambda: router.routes.find("198.51.100.0/24"), "the static route")
    frr.configure("no fpm address")
    becomes(connected, False)
    frr.configure("no ip route 198.51.100.0/24 blackhole")
    wait_until(lambda: "198.51.100.0/24" not in net.box.ip("route"), "zebra to delete the static route")
    frr.configure("fpm address 127.0.0.1 port 2620")
    wait_until(lambda: not router.routes.find("198.51.100.0/24"), "the sweep")
    assert_steered()

    # A new router, which has never been sent pbrd's table.
    net.daemon.stop()
    router = net.start(FPM)
    becomes(connected, True)
    assert_steered()

    frr.configure("interface lan", "no pbr-policy steer")
    becomes(lambda: router.rules.count(owner="kernel"), 0)
    assert not net.a.ping("198.18.0.1", "-I", "10.0.0.2")


def test_frrs_routes_by_a_tunnel_take_the_slow_path_and_one_by_management_is_dropped(net, testbed):
    net.box.ip(
        "link add vx0 up type vxlan id 7 remote 192.0.2.2 dstport 4789", "address add 10.255.0.1/30 dev vx0"
    )
    testbed.link(net.box.at("mgmt", "172.16.0.1/24"), testbed.namespace("m").at("eth0", "172.16.0.2/24"))
    router = net.start(FPM)
    gateways = {"198.18.0.0/24": "10.255.0.2", "198.18.1.0/24": "172.16.0.2", "0.0.0.0/0": "172.16.0.2"}
    testbed.frr(net.box, "".join(f"ip route {dst} {via}\n" for dst, via in gateways.items()), fpm=2620)
    becomes(
        lambda: {str(route.dst): route.type for route in router.routes.list(owner="fpm")},
        {"198.18.0.0/24": "kernel", "198.18.1.0/24": "management"},
    )


def test_shutdown_in_vtysh_takes_the_interface_down(net, testbed):
    router = net.start(FPM)
    frr = testbed.frr(net.box, "", fpm=2620)
    for command, up in (("shutdown", False), ("no shutdown", True)):
        frr.configure("interface wan", command)
        becomes(lambda: router.interfaces.find("wan").up, up)


@pytest.mark.parametrize("line", ["no zebra nexthop kernel enable", "zebra nexthop proto only"])
def test_routes_forward_or_status_names_the_line_that_keeps_their_next_hops_back(net, testbed, line):
    router = net.start(FPM)
    testbed.frr(net.box, f"{line}\nip route 198.18.0.0/24 192.0.2.2", fpm=2620)
    (route,) = wait_until(lambda: router.routes.list(owner="fpm"), "the route")
    assert route.dev == "wan" or any(line in warning for warning in net.warnings())
