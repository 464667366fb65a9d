"""What zebra lists only on kernels with MPLS, SRv6 and VRF devices, or in other versions."""

import pytest

from routelet._frr.compare import against_frr
from routelet._frr.zebra import Zebra

VIA = "via 10.0.0.2 dev eth0"
FED = {"owner": "fpm", "metric": 20}


@pytest.fixture
def compare(router):
    def run(four, six=""):
        zebra = Zebra(router._backend, None, None)
        answers = iter(["vrf red id 7 table 10 (configured)\nvrf idle inactive (configured)\n", four, six])
        zebra._ask = lambda *_: next(answers)
        return [(d.kind, d.vrf, d.dst, d.expected) for d in against_frr(router._backend, zebra)]

    return run


def test_a_tunnel_is_refused_and_differs_from_a_plain_route(router, compare):
    for dst in ("198.18.1.0/24", "198.18.2.0/24"):
        router.routes.add(dst, via="10.0.0.2", **FED)
    four = """\
VRF default table 254:
B>* 198.18.0.0/24 [20/0] via 10.0.0.2, eth0, label 100/200, weight 1, 1d02h03m
B>* 198.18.1.0/24 [20/0] via 10.0.0.2, eth0, label 100, weight 1, 01w2d03h
O[2]>q 198.18.2.0/24 [110/20] via 10.0.0.2, eth0, label implicit-null, weight 1, 00:00:01
  b                           via 192.0.2.2, eth1, label 16, weight 1
"""
    six = """\
IPv6 unicast VRF default table 254:
S>* 2001:db8:8::/48 [1/0] is directly connected, eth0, seg6 2001:db8::9, weight 1, 00:10:00
S>* 2001:db8:9::/48 from 2001:db8::/64 [1/0] is directly connected, eth0, weight 1, 00:10:00
"""
    assert compare(four, six) == [
        ("refused", None, "198.18.0.0/24", f"{VIA} (mpls)"),
        ("different", None, "198.18.1.0/24", f"{VIA} (mpls)"),
        ("refused", None, "2001:db8:8::/48", "dev eth0 (srv6)"),
        ("refused", None, "2001:db8:9::/48 from 2001:db8::/64", "dev eth0 (source_specific)"),
    ]


def test_a_vrf_devices_routes_are_compared_with_its_table(router, compare):
    router.vrfs.add("red", table=10)
    router.routes.add("198.18.0.0/24", via="10.0.0.2", dev="eth0", onlink=True, vrf="red", **FED)
    four = """\
VRF red:
K>* 0.0.0.0/0 [255/8192] unreachable (ICMP unreachable), 00:01:00
S>* 198.18.0.0/24 [1/0] via 10.0.0.2, eth0 (vrf default), weight 1, 00:01:00
S>* 198.18.1.0/24 [1/0] unreachable (ICMP admin-prohibited), weight 1, 00:01:00
"""
    assert compare(four) == [("missing", "red", "198.18.1.0/24", "prohibit")]


def test_a_stand_in_gateway_and_a_dead_member_that_zebra_did_not_resend_are_no_difference(router, compare):
    router.routes.add("198.18.0.0/24", via="169.254.0.1", dev="eth0", onlink=True, **FED)
    router.routes.add("198.18.1.0/24", nexthops=[{"via": "10.0.0.2"}, {"via": "192.0.2.2"}], **FED)
    four = """\
VRF default table 254:
B>* 198.18.0.0/24 [20/0] via fe80::2, eth0, weight 1, 00:01:00
B>* 198.18.1.0/24 [20/0] via 10.0.0.2, eth0, weight 255, 00:01:00
                         via 192.0.2.2, eth1 inactive, weight 255, 00:01:00
"""
    assert compare(four) == [("different", None, "198.18.1.0/24", VIA)]
    router.interfaces.set("eth1", up=False)
    assert compare(four) == []
