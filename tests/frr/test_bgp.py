"""An unmodified FRR peers through the twins, and the data plane follows what it learns."""

import random

import pytest

from routelet._testbed import wait_until
from support.bird import NEEDS_BIRD, frr_peering, peer
from support.tcp import transfer
from support.twins import becomes
from support.uplinks import FPM_PORT, PREFIXES, SERVICE, VIA_B, VIA_C, Uplinks

pytestmark = [pytest.mark.frr, NEEDS_BIRD]


@pytest.fixture(params=["fpm use-next-hop-groups", "no fpm use-next-hop-groups"], ids=["groups", "inline"])
def encoding(request):
    return request.param


def forwarded_by_kernel(namespace):
    counters = namespace.run("nstat", "-asz", "IpForwDatagrams", "Ip6OutForwDatagrams").stdout
    return [int(line.split()[1]) for line in counters.splitlines()[1:]]


def owners(network):
    return [route and route.owner for route in network.router.routes.lookup_many(SERVICE)]


def test_traffic_follows_announcements_ecmp_changes_and_withdrawals(testbed, encoding):
    network = Uplinks(testbed)
    for key in ("ipv4/ip_forward", "ipv6/conf/all/forwarding"):
        network.box.sysctl(key, 1)  # so that the kernel would forward, if it were given the packets
    testbed.frr(network.box, f"{encoding}\n{frr_peering(*VIA_B, *VIA_C)}", fpm=FPM_PORT)
    b, c = peer(network.b, VIA_B), peer(network.c, VIA_C)
    network.await_exits("lost")

    b.announce(*PREFIXES)
    network.await_exits("b")
    assert {route.protocol for route in network.router.routes.list(owner="fpm")} == {"bgp"}
    c.announce(*PREFIXES)
    network.await_exits("b", "c")
    b.announce()
    network.await_exits("c")

    before, data = network.router.stats().forwarded, random.Random(0).randbytes(2_000_000)
    for address in SERVICE:
        assert transfer(network.a, network.c, address, data, timeout=60) == data
    assert network.router.stats().forwarded - before > 2 * len(data) // 65_536
    assert forwarded_by_kernel(network.box) == [0, 0]

    c.announce()
    wait_until(lambda: owners(network) == [None, None], "the withdrawal")
    network.await_exits("lost")
    assert network.router.status().fpm[0].refused == {}


def test_a_static_route_of_metric_100_stands_by_behind_bgp(testbed, encoding):
    standby = "".join(
        f'[[routes]]\ndst = "{dst}"\nvia = "{via}"\nmetric = 100\n'
        for dst, via in zip(PREFIXES, VIA_C, strict=True)
    )
    network = Uplinks(testbed, more=standby)
    testbed.frr(network.box, f"{encoding}\n{frr_peering(*VIA_B)}", fpm=FPM_PORT)
    b = peer(network.b, VIA_B)
    network.await_exits("c")

    for _ in range(2):
        b.announce(*PREFIXES)
        network.await_exits("b")
        assert owners(network) == ["fpm", "fpm"]
        assert [route.metric for route in network.router.routes.list(PREFIXES[0])] == [20, 100]
        b.announce()
        network.await_exits("c")
        assert owners(network) == ["config", "config"]


def test_every_flow_survives_the_loss_of_one_uplink(testbed, encoding):
    network = Uplinks(testbed)
    frr = testbed.frr(network.box, f"{encoding}\n{frr_peering(*VIA_B, *VIA_C)}", fpm=FPM_PORT)
    for namespace, addresses in ((network.b, VIA_B), (network.c, VIA_C)):
        peer(namespace, addresses).announce(*PREFIXES)
    network.await_exits("b", "c")

    network.b.ip("link set eth0 down")
    network.await_exits("c")

    def noticed():
        """Version 10 may leave the dead member in the group that it has sent."""
        left_in = "wan1 inactive" in frr.ask("zebra", "show ip route bgp")
        return left_in or network.router.routes.count(owner="fpm", dev="wan1") == 0

    wait_until(noticed, "FRR to notice")
    network.await_exits("c")


def test_unnumbered_bgp_carries_ipv4_over_a_link_local_gateway(testbed, encoding):
    def unnumbered(number, interface, more=""):
        return f"""
            router bgp {number}
             bgp router-id 192.0.2.{number % 100}
             no bgp ebgp-requires-policy
             no bgp network import-check
             neighbor {interface} interface remote-as external
             neighbor {interface} timers connect 1
             {more}
            exit
        """

    network = Uplinks(testbed)
    testbed.frr(network.box, encoding + unnumbered(65001, "wan1"), fpm=FPM_PORT)
    testbed.frr(network.b, unnumbered(65002, "eth0", f"network {PREFIXES[0]}"))

    network.await_exits("b", addresses=SERVICE[:1])
    assert network.router.routes.find(PREFIXES[0]).via.is_link_local
    becomes(lambda: network.router.status().warnings, ())
