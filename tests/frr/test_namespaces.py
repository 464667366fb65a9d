"""Where zebra runs: beside the twins, in a VRF's own namespace, or with no twins at all."""

import pytest

from routelet._testbed import wait_until
from support.bird import NEEDS_BIRD, frr_peering, peer
from support.uplinks import FPM_PORT, PREFIXES, VIA_B, VIA_C, Uplinks

pytestmark = pytest.mark.frr

PREFIX = "198.51.100.0/24"


def fed(router):
    return {(route.vrf, route.dev) for route in router.routes.list(table="all", owner="fpm")}


def test_each_vrf_namespace_has_its_own_zebra(testbed):
    box, twins, red = (testbed.namespace(name) for name in ("r", "twins", "red"))
    router = testbed.routelet(
        box,
        f"""
        version = 1
        kernel = {{ twins = true, netns = "{twins.name}" }}
        fpm = {{}}
        interfaces.lan = {{ port = "vdev:net_null0,no-rx=1", addresses = ["10.0.0.1/24"] }}
        """,
    ).router
    with router.transaction() as tx:
        tx.vrfs.add("red", table=10, netns=red.name)
        tx.interfaces.add("guest", port="vdev:net_null1,no-rx=1", vrf="red", addresses=["10.0.0.1/24"])
    wait_until(lambda: [each.vrf for each in router.status().fpm] == [None, "red"], "red's listener")

    testbed.frr(twins, f"ip route {PREFIX} 10.0.0.2", fpm=2620)
    inner = testbed.frr(red, f"ip route {PREFIX} 10.0.0.2", fpm=2620)
    wait_until(lambda: len(fed(router)) == 2, "both routes")
    assert fed(router) == {(None, "lan"), ("red", "guest")}

    inner.configure(f"ip route {PREFIX} blackhole table 200")
    wait_until(lambda: "foreign_table" in router.status().fpm[1].refused, "the refusal")

    with router.transaction() as tx:
        tx.interfaces.delete("guest")
        tx.vrfs.delete("red")
    wait_until(lambda: len(router.status().fpm) == 1, "red's listener to close")
    wait_until(lambda: fed(router) == {(None, "lan")}, "red's routes to go")


@NEEDS_BIRD
def test_a_vrfs_own_frr_peers_through_its_twins_and_steers_only_its_traffic(testbed):
    network, red = Uplinks(testbed), testbed.namespace("red")
    with network.router.transaction() as tx:
        tx.vrfs.add("red", table=10, netns=red.name)
        for name in ("lan", "wan1"):
            tx.interfaces.set(name, vrf="red")
    wait_until(lambda: len(network.router.status().fpm) == 2, "red's listener")
    for home, addresses in ((red, VIA_B), (network.box, VIA_C)):
        testbed.frr(home, frr_peering(*addresses), fpm=FPM_PORT)
    b, _ = peer(network.b, VIA_B, PREFIXES), peer(network.c, VIA_C, PREFIXES)

    wait_until(lambda: network.router.routes.count(owner="fpm", table="all") == 4, "both FRRs' routes", 60)
    assert fed(network.router) == {("red", "wan1"), (None, "wan2")}
    network.await_exits("b")
    b.announce()
    wait_until(lambda: fed(network.router) == {(None, "wan2")}, "the withdrawal")
    network.await_exits("lost")


def test_without_twins_a_kernel_device_stands_for_the_interface_of_its_name(testbed):
    box, other = testbed.namespace("r"), testbed.namespace("x")
    testbed.link(box.at("lan", "10.0.0.1/24"), other.at("eth0"))
    testbed.link(box.at("mgmt", "10.9.0.1/24"), other.at("eth1"))
    router = testbed.routelet(
        box,
        """
        version = 1
        fpm = {}
        interfaces.lan = { port = "vdev:net_null0,no-rx=1", addresses = ["10.0.0.1/24"] }
        """,
    ).router
    testbed.frr(box, f"ip route {PREFIX} 10.0.0.2\nip route 203.0.113.0/24 10.9.0.2", fpm=2620)

    wait_until(lambda: len(fed(router)) == 2, "both routes")
    assert {(route.type, route.dev) for route in router.routes.list(owner="fpm")} == {
        ("unicast", "lan"),
        ("management", None),  # until zebra gives its next hop another interface
    }
