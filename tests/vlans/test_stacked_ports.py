"""Two routers with twins, joined by kernel ports that carry two tags."""

import random

import pytest

from routelet._testbed import wait_until
from support.families import FAMILIES
from support.tcp import transfer

pytestmark = pytest.mark.root

DATA = random.Random(0).randbytes(1 << 20)
ROUTER = """
version = 1
kernel.twins = true
interfaces.lan = {{ port = "af_packet:eth0", addresses = {lan} }}
interfaces.wan = {{ port = "{port}" }}
interfaces.outer = {{ parent = "wan", vlan = 100, protocol = "{protocol}" }}
interfaces.inner = {{ parent = "outer", vlan = 20, addresses = {inner} }}
"""


@pytest.mark.parametrize(
    ("kind", "protocol", "mtu"),
    [
        ("af_packet", "802.1ad", 1492),
        ("af_packet", "802.1Q", 1496),
        ("tap", "802.1ad", 1492),
        ("af_xdp", "802.1ad", 1492),
    ],
)
def test_tcp_crosses_in_transit_and_between_twins(testbed, kind, protocol, mtu):
    """The first router's port is of this kind. The second's is af_packet, which gets outer tags apart."""
    boxes, hosts = ([testbed.namespace(f"{name}{n}") for n in (1, 2)] for name in "rh")
    if kind != "tap":
        testbed.link(boxes[0].at("eth1"), boxes[1].at("eth1"))
    if kind == "af_xdp":
        boxes[1].run("ethtool", "-K", "eth1", "tx", "off", "txvlan", "off", "tx-vlan-stag-hw-insert", "off")
    for n, box, host, port in zip((1, 2), boxes, hosts, (kind, "af_packet"), strict=True):
        testbed.link(box.at("eth0"), host.at("eth0", *(f"{ip.address(n, 2)}/{ip.length}" for ip in FAMILIES)))
        lan, inner = ([f"{ip.address(*at)}/{ip.length}" for ip in FAMILIES] for at in ((n, 1), (3, n)))
        config = ROUTER.format(port=f"{port}:eth1", protocol=protocol, lan=lan, inner=inner)
        router = testbed.routelet(box, config).router
        if port == "tap":
            router.interfaces.set("inner", mtu=mtu)
            box.ip(f"link set eth1 netns {boxes[1].name}")
            boxes[1].ip("link set eth1 up")
        assert router.interfaces.find("inner").mtu == mtu
        for ip in FAMILIES:
            host.ip(f"route add default via {ip.address(n, 1)}")
            router.routes.add(f"{ip.address(3 - n, 0)}/{ip.length}", via=ip.address(3, 3 - n))
    for ip in FAMILIES:
        wait_until(lambda ip=ip: hosts[0].ping(ip.address(2, 2)), "a ping across both routers")
        for ends, there, back in ((hosts, (2, 2), (1, 2)), (boxes, (3, 2), (3, 1))):
            assert transfer(*ends, ip.address(*there), DATA) == DATA
            assert transfer(*ends[::-1], ip.address(*back), DATA) == DATA
    assert "too_big" not in router.stats().interfaces["wan"].drops
