"""Two daemons with a tunnel between them, and their kernels' programs talking across it."""

import pytest

from routelet._testbed import wait_until
from support.tcp import transfer
from support.twins import becomes, link

pytestmark = pytest.mark.root

CONFIG = """
version = 1

[kernel]
twins = true

[interfaces.wan]
port = "af_packet:eth0"
addresses = ["192.0.2.{us}/24"]

[interfaces.tun0]
type = "ipip"
local = "192.0.2.{us}"
remote = "192.0.2.{them}"
addresses = ["10.255.0.{us}/30"]
"""


def reaches(box):
    return box.ping("10.255.0.2", "-W1", "-s1452", "-Mdo")


@pytest.fixture
def sites(testbed):
    a, b = map(testbed.namespace, "ab")
    testbed.link(a.at("eth0"), b.at("eth0"))
    routers = [
        testbed.routelet(box, CONFIG.format(us=n, them=3 - n)).router for n, box in enumerate((a, b), 1)
    ]
    wait_until(lambda: reaches(a), "an answer through the tunnel")
    return a, b, *routers


def test_the_twin_is_a_tun_that_carries_the_kernels_own_traffic(sites):
    a, b, near, far = sites
    assert (link(a, "tun0")["link_type"], link(a, "tun0")["mtu"]) == ("none", 1480)
    assert transfer(a, b, "10.255.0.2", bytes(range(256)) * 4000) == bytes(range(256)) * 4000
    for router in (near, far):
        becomes(lambda at=router: (at.status().warnings, at.stats().drops["tunnel_family"]), ((), 0))


@pytest.mark.parametrize("direction", ["in", "out"])
def test_an_ipsec_policy_keeps_the_outer_packets_from_going_in_clear(sites, direction):
    a, b, near, far = sites
    box, router = (b, far) if direction == "in" else (a, near)
    box.ip(
        f"xfrm policy add src 192.0.2.1 dst 192.0.2.2 proto 4 dir {direction} tmpl proto esp mode transport"
    )
    wait_until(lambda: not reaches(a) and router.stats().drops["unsupported"], "the tunnel to stop")


@pytest.mark.parametrize(
    ("fields", "ends", "protocol"),
    [
        ({"type": "gre"}, "192.0.2.", "proto gre"),
        ({"type": "vxlan", "id": 7, "dstport": 4789}, "192.0.2.", ""),
        ({"type": "ip6gre"}, "2001:db8::", "proto gre"),
    ],
    ids=["gre", "vxlan", "ip6gre"],
)
def test_an_inbound_policy_holds_for_any_type(sites, fields, ends, protocol):
    a, b, *routers = sites
    for n, router in enumerate(routers, 1):
        router.addresses.add(f"2001:db8::{n}/64", dev="wan")
        router.interfaces.add(
            "tun1", local=f"{ends}{n}", remote=f"{ends}{3 - n}", addresses=[f"10.254.0.{n}/30"], **fields
        )
    wait_until(lambda: a.ping("10.254.0.2", "-W1"), "an answer through the tunnel")
    b.ip(f"xfrm policy add src {ends}1 dst {ends}2 {protocol} dir in tmpl proto esp mode transport")
    wait_until(
        lambda: not a.ping("10.254.0.2") and routers[1].stats().drops["unsupported"], "the tunnel to stop"
    )


def test_the_twins_rp_filter_applies_to_the_outer_packets(sites):
    a, b, _, far = sites
    far.interfaces.add("stub", port="tap:stub0")
    b.ip("link set stub0 up")
    b.sysctl("ipv4/conf/wan/rp_filter", 1)
    far.routes.add("192.0.2.1", dev="stub")
    wait_until(lambda: not reaches(a) and far.stats().drops["urpf"], "a drop for the reverse path")


def test_the_twins_packets_are_cut_to_fit_a_narrower_link(sites):
    a, _, near, far = sites
    for router in (near, far):
        router.interfaces.set("wan", mtu=1400)
    wait_until(lambda: a.ping("10.255.0.2", "-s1452", "-Mdont"), "an answer in fragments")


def test_an_inbound_policy_leaves_the_routers_other_packets_alone(sites):
    a, b, _, far = sites
    b.ip("xfrm policy add src 0.0.0.0/0 dst 192.0.2.0/24 proto 4 dir in action block")
    b.ip("xfrm policy add src 192.0.2.2 dst 192.0.2.1 dir in action block")
    wait_until(lambda: not reaches(a), "the tunnel to stop")
    assert far.ping("192.0.2.1", count=1, timeout=30)
