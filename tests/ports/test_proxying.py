"""Requests for a neighbour that the data plane does not answer are the twin's to proxy."""

import pytest

from routelet._testbed import wait_until
from support.twins import Net

pytestmark = pytest.mark.root


@pytest.mark.parametrize(
    ("address", "setting", "entry"),
    [
        ("10.0.0.77", "ipv4.conf.lan.proxy_arp=1", False),
        ("10.0.0.77", "ipv4.conf.lan.proxy_arp=0", True),
        ("2001:db8::77", "ipv6.conf.lan.proxy_ndp=1", True),
    ],
)
def test_a_host_behind_the_router_is_reached_as_if_on_the_link(testbed, address, setting, entry):
    net = Net(testbed)
    router = net.start()
    net.b.ip(f"address add {address} dev eth0")
    router.routes.add(address, via="2001:db8:1::2" if ":" in address else "192.0.2.2")
    net.box.run("sysctl", "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1", f"net.{setting}")
    if entry:
        net.box.ip(f"neighbour add proxy {address} dev lan")
    wait_until(lambda: net.a.ping(address), "a ping through the proxy")
    assert net.a.ip_json(f"neighbour show {address}")[0]["lladdr"] == router.interfaces.find("lan").mac
