"""A VRF's twins are under a `vrf` device, or in a namespace of the VRF's own, or nowhere."""

import pytest

from routelet._testbed import TestbedError, wait_until
from support.tcp import transfer
from support.twins import addresses, becomes, exported_routes, lines, link

pytestmark = pytest.mark.root

RED = """
vrf = "red"

[vrfs.red]
table = 10
"""
ROUTED = RED + '[[routes]]\ndst = "198.18.0.0/15"\nvia = "192.0.2.2"\nvrf = "red"'


def has_vrf_driver(namespace):
    if namespace.run("ip", "link", "add", "probe", "type", "vrf", "table", "99", check=False).returncode:
        return False
    namespace.ip("link delete probe")
    return True


def test_a_vrf_is_a_device_if_the_kernel_has_the_driver(net):
    if not has_vrf_driver(net.a):
        pytest.skip("needs a kernel with the vrf driver")
    net.start(ROUTED)
    assert link(net.box, "wan")["master"] == "red"
    assert exported_routes(net.box) == {
        "198.18.0.0/15 via 192.0.2.2 dev wan table 10",
        "unreachable default table 10 metric 4278198272",
        "unreachable default dev lo table 10 metric 4278198272",
    }
    wait_until(lambda: net.box.ping("192.0.2.2", "-I", "red"), "an echo inside the VRF")
    assert not net.box.ping("192.0.2.2")


def test_without_the_driver_a_vrf_has_no_twins_and_the_status_says_so(net):
    if has_vrf_driver(net.a):
        pytest.skip("needs a kernel without the vrf driver")
    router = net.start(ROUTED)
    assert router.status().twins == ("lan",)
    assert "VRF red has no kernel twins" in net.warning("set vrfs.red.netns")
    assert exported_routes(net.box) == set()
    wait_until(lambda: net.b.ping("192.0.2.1"), "the data plane's own echo")


def test_deleting_a_vrf_returns_its_twins_to_the_main_table(net):
    router = net.start(ROUTED)
    with router.transaction() as tx:
        tx.routes.flush(vrf="red")
        tx.interfaces.set("wan", vrf=None)
        tx.vrfs.delete("red")
    becomes(lambda: (router.status().twins, net.warnings(), link(net.box, "red")), (("lan", "wan"), (), {}))
    wait_until(lambda: net.box.ping("192.0.2.2"), "an echo outside the VRF")
    becomes(lambda: exported_routes(net.box), set())


def test_a_vrfs_namespace_has_its_twins_and_its_table_as_main(net, testbed):
    red = testbed.namespace("red")
    router = net.start(RED + f'netns = "{red.name}"')
    assert link(net.box, "wan") == link(red, "lan") == {}
    assert (router.status().twins, net.warnings()) == (("lan", "wan"), ())
    for address in ("192.0.2.1", "2001:db8:1::1"):
        assert transfer(net.b, red, address, b"hello") == b"hello"

    router.routes.add("198.18.0.0/24", via="192.0.2.2", vrf="red")
    router.routes.add(
        "198.18.1.0/24", via="10.0.0.2", dev="lan", vrf="red"
    )  # leaks, so only the router has it
    router.routes.add("198.18.2.0/24", type="blackhole")
    red.ip("route add 198.18.3.0/24 via 192.0.2.2", "rule add pref 10 blackhole from 10.9.0.0/16")
    becomes(lambda: exported_routes(net.box), {"blackhole 198.18.2.0/24"})
    becomes(lambda: exported_routes(red), {"198.18.0.0/24 via 192.0.2.2 dev wan"})
    becomes(
        lambda: [(str(r.dst), r.vrf) for r in router.routes.list(owner="kernel", table="all")],
        [("198.18.3.0/24", "red")],
    )
    net.warning("in VRF red takes the slow path, because its namespace has rule 10")
    assert router.rules.count(owner="kernel") == 0

    assert net.daemon.stop() == 0
    assert [each["ifname"] for each in red.ip_json("link")] == ["lo"]
    assert lines(red, "route") == []


def test_a_twin_moves_with_its_interface_to_a_vrf_added_later(net, testbed):
    red = testbed.namespace("red")
    router = net.start()
    with router.transaction() as tx:
        tx.vrfs.add("red", table=10, netns=red.name)
        tx.interfaces.set("wan", vrf="red")
        tx.routes.add("198.18.0.0/15", type="blackhole", vrf="red")
    becomes(lambda: "192.0.2.1/24" in addresses(red, "wan"), True)
    becomes(lambda: exported_routes(red), {"blackhole 198.18.0.0/15"})
    assert link(net.box, "wan") == {}
    assert transfer(net.b, red, "192.0.2.1", b"hello") == b"hello"

    with router.transaction() as tx:
        tx.routes.flush(vrf="red")
        tx.interfaces.set("wan", vrf=None)
        tx.vrfs.delete("red")
    becomes(lambda: "192.0.2.1/24" in addresses(net.box, "wan"), True)
    assert (link(red, "wan"), exported_routes(red)) == ({}, set())
    assert transfer(net.b, net.box, "192.0.2.1", b"hello") == b"hello"


def test_a_vrfs_missing_namespace_stops_the_start(net):
    with pytest.raises(TestbedError, match=r"vrfs\.red\.netns: there is no namespace"):
        net.start(RED + f'netns = "{net.box.name}-none"')
    assert link(net.box, "lan") == {}


def test_a_vrf_added_before_its_namespace_gets_twins_when_that_appears(net, testbed):
    router = net.start()
    with router.transaction() as tx:
        tx.vrfs.add("red", table=10, netns=f"{testbed.directory.name}-red")
        tx.interfaces.set("wan", vrf="red")
    net.warning("there is no namespace")
    red = testbed.namespace("red")
    becomes(lambda: ("192.0.2.1/24" in addresses(red, "wan"), net.warnings()), (True, ()))
