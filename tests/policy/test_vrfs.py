"""VRFs: red and blue have the same addresses as the main table's lan and wan1."""

from ipaddress import ip_network

import pytest

from routelet import InUseError, NextHop, Route


@pytest.fixture(autouse=True)
def vrfs(net):
    for name, table in (("red", 10), ("blue", 20)):
        net.router.vrfs.add(name, table=table)
        net.join(f"{name}-lan", like="lan", vrf=name)
        net.join(f"{name}-wan", like="wan1", vrf=name)


def test_overlapping_addresses_stay_apart(net, routes):
    for name in ("red", "blue"):
        routes.add(net.far_network, via=net.host("wan1"), vrf=name)

    assert [net.fate(iif) for iif in ("lan", "red-lan", "blue-lan")] == ["wan1", "red-wan", "blue-wan"]


def test_the_l3mdev_rule_has_priority_1000_and_supplies_the_table(net, rules):
    trace = net.trace("red-lan", dst=net.host("wan1"))

    assert [rule.priority for rule in rules.list(l3mdev=True)] == [1000]
    assert (trace.rule.l3mdev, trace.route.vrf, trace.oif) == (True, "red", "red-wan")


def test_a_miss_meets_a_visible_unreachable_default(net, routes):
    assert routes.lookup(net.far, vrf="red").type == "unreachable"
    assert net.fate("red-lan") == net.error("unreachable")


def test_a_miss_goes_on_to_main_in_a_vrf_that_falls_through(net):
    net.router.vrfs.replace("red", table=10, fallthrough=True)

    assert net.fate("red-lan") == "wan1"
    assert net.fate("blue-lan") == net.error("unreachable")


def test_a_route_leaks_to_another_vrfs_interface(net, routes):
    routes.add(net.far_network, via=net.host("wan1"), dev="blue-wan", vrf="red")

    assert net.fate("red-lan") == "blue-wan"
    assert net.fate("blue-lan") == net.error("unreachable")


def test_a_route_by_a_vrf_goes_on_in_its_table_and_reaches_the_routers_addresses_there(net, routes):
    net.join("blue-only", vrf="blue")
    routes.add(net.far_network, via=net.host("wan1"), vrf="blue")
    for dst in (net.far_network, net.own("blue-only")):
        routes.add(dst, dev="blue", vrf="red")

    assert net.fate("red-lan") == "blue-wan"
    assert net.hosts["red-lan"].ping(net.own("blue-only"))


def test_a_leaked_route_that_covers_the_routers_own_address_drops_without_asking_for_it(net, routes):
    net.join("blue-only", vrf="blue")
    routes.add(net.own("blue-only"), dev="blue-only", vrf="red")

    assert net.fate("red-lan", dst=net.own("blue-only")) is None
    assert net.router.stats().drops == {"own_address": 1}
    assert not net.router.neighbours.list(dst=net.own("blue-only"))


def test_a_vrf_with_interfaces_goes_only_with_them(net):
    with pytest.raises(InUseError, match="is still in VRF red"):
        net.router.vrfs.delete("red")
    assert net.fate("red-lan") == net.error("unreachable")

    with net.router.transaction() as tx:
        tx.vrfs.delete("red")
        tx.interfaces.delete("red-lan")
        tx.interfaces.set("red-wan", vrf="blue", addresses=[])
    assert [vrf.name for vrf in net.router.vrfs] == ["blue"]


def test_a_route_loses_only_the_leg_whose_interface_moves_to_a_vrf(net, routes):
    legs = [NextHop(via=net.host(name), dev=name) for name in ("wan1", "wan2")]
    routes.add(net.far_network, nexthops=legs, table=300)
    net.router.interfaces.set("wan2", vrf="red")

    assert [route.nexthops for route in routes.list(table=300)] == [(legs[0],)]


def test_a_rule_before_1000_leaks_to_another_table(net, rules):
    rules.add(priority=500, iif="red-lan", dport=53, table="main")

    assert net.fate("red-lan", dport=53) == "wan1"
    assert net.fate("red-lan", dport=54) == net.error("unreachable")


def test_iif_matches_an_interface_or_its_vrf(net, rules):
    rules.add(priority=500, iif="red", table=100)
    rules.add(priority=500, iif="blue-wan", table=100)

    assert [net.fate(iif) for iif in ("red-lan", "red-wan", "blue-wan")] == ["wan2"] * 3
    assert (net.fate("lan"), net.fate("blue-lan")) == ("wan1", net.error("unreachable"))


@pytest.mark.parametrize("fallthrough", [False, True])
def test_a_vrf_reaches_only_its_own_addresses(net, fallthrough):
    net.router.vrfs.replace("red", table=10, fallthrough=fallthrough)
    net.join("red-only", vrf="red")

    assert net.hosts["red-lan"].ping(net.own("red-only"))
    assert not net.hosts["red-lan"].ping(net.own("wan2"))
    assert not net.hosts["blue-lan"].ping(net.own("red-only"))
    assert not net.hosts["lan"].ping(net.own("red-only"))


def test_an_error_stays_in_its_vrf(net):
    way, error = net.send(net.packet(dst=net.host("wan1"), ttl=1), "blue-lan")

    assert (way, error.src, error.dst) == ("blue-lan", net.own("lan"), net.host("lan"))


def test_an_error_with_no_way_back_in_its_vrf_does_not_use_main(net):
    assert net.fate("red-lan", src=net.far + 1) is None


def test_a_vrf_that_is_added_deleted_and_added_works_as_at_first(net, rules, routes):
    with_vrfs = rules.list()
    routes.add(net.far_network, via=net.host("wan1"), vrf="red")
    for name in ("red", "blue"):
        for side in ("lan", "wan"):
            net.router.interfaces.delete(f"{name}-{side}")
        net.router.vrfs.delete(name)
    assert [rule.priority for rule in rules] == [0, 32766, 32767]

    net.router.vrfs.add("red", table=10)
    net.join("inside", like="lan", vrf="red")
    net.join("outside", like="wan1", vrf="red")

    assert rules.list() == with_vrfs
    assert net.fate("inside", dst=net.host("wan1")) == "outside"
    assert net.fate("inside") == net.error("unreachable")


def test_an_interface_takes_its_network_along_to_a_vrf_and_back(net):
    net.router.interfaces.set("wan2", vrf="red")
    assert [net.fate(iif, dst=net.host("wan2")) for iif in ("lan", "red-lan")] == ["wan1", "wan2"]

    net.router.interfaces.set("wan2", vrf=None)
    assert net.fate("lan", dst=net.host("wan2")) == "wan2"
    assert net.fate("red-lan", dst=net.host("wan2")) == net.error("unreachable")


def test_each_of_a_thousand_vrfs_uses_its_own_table(net):
    def own_prefix(number):
        return ip_network(net.far + number)

    numbers = range(1000)
    with net.router.transaction() as tx:
        for number in numbers:
            tx.vrfs.add(f"v{number}", table=1000 + number)
        tx.routes.sync(Route(own_prefix(n), via=net.host("wan2"), dev="wan2", vrf=f"v{n}") for n in numbers)

    for number in (0, 63, 64, 500, 999):
        net.router.interfaces.set("lan", vrf=f"v{number}")
        assert net.fate(dst=net.far + number) == "wan2"
        assert net.fate(dst=net.far + number + 1) == net.error("unreachable")
