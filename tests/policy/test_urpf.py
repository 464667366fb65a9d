"""Reverse-path checks on lan. Packets claim a far source, and go to the host on wan2."""

import pytest

from routelet import NextHop

BOTH_MODES = pytest.mark.parametrize("mode", ["strict", "loose"])


def passes(net, mode, *, allow_default=False, **fields):
    net.router.interfaces.set("lan", urpf=mode, urpf_allow_default=allow_default)
    before = net.router.stats().drops.get("urpf", 0)
    fields = {"src": net.far, "dst": net.host("wan2")} | fields
    outcome = net.fate(**fields), net.router.stats().drops.get("urpf", 0) - before, net.trace(**fields).reason
    assert outcome in (("wan2", 0, None), (None, 1, "urpf"))
    return outcome[0] == "wan2"


@BOTH_MODES
def test_a_source_behind_the_interface_passes(net, routes, mode):
    routes.add(net.far_network, via=net.host("lan"))

    assert passes(net, mode)
    assert passes(net, mode, src=net.host("lan"))


def test_a_source_behind_another_interface_fails_only_the_strict_check(net, routes):
    routes.add(net.far_network, via=net.host("wan1"))

    assert [passes(net, mode) for mode in ("off", "loose", "strict")] == [True, True, False]


@BOTH_MODES
def test_a_source_with_no_route_fails(net, routes, mode):
    routes.delete(net.default)

    assert not passes(net, mode, allow_default=True)


@BOTH_MODES
@pytest.mark.parametrize("kind", ["blackhole", "unreachable", "prohibit"])
def test_a_reject_route_blocks_its_sources(net, routes, mode, kind):
    routes.replace(net.default, via=net.host("lan"))
    routes.add(net.far_network, type=kind)

    assert not passes(net, mode, allow_default=True)


@BOTH_MODES
def test_a_default_route_passes_only_if_asked(net, routes, mode):
    routes.replace(net.default, via=net.host("lan"))

    assert not passes(net, mode)
    assert passes(net, mode, allow_default=True)


def test_a_default_route_elsewhere_never_passes_the_strict_check(net):
    assert not passes(net, "strict", allow_default=True)


@pytest.mark.parametrize("members", [("lan", "wan1"), ("wan1", "lan"), ("wan1", "wan2")])
def test_any_member_of_a_multipath_route_passes_the_strict_check(net, routes, members):
    routes.add(net.far_network, nexthops=[NextHop(via=net.host(name)) for name in members])

    assert {passes(net, "strict", sport=port) for port in range(1, 9)} == {"lan" in members}


def test_the_way_back_is_that_of_a_reply_under_the_rules(net, rules, routes):
    routes.add(net.far_network, via=net.host("lan"), table=101)
    rules.add(priority=10, iif="wan2", sport=53, table=101)

    assert passes(net, "strict", dport=53)
    assert not passes(net, "strict", dport=54)
    assert rules.find(priority=10).packets == 0


def test_the_way_back_is_sought_in_the_interfaces_vrf(net, routes):
    routes.add(net.far_network, via=net.host("wan1"))
    net.router.vrfs.add("red", table=10)
    for name in ("lan", "wan2"):
        net.router.interfaces.set(name, vrf="red")
    assert not passes(net, "loose", allow_default=True)

    routes.add(net.far_network, via=net.host("lan"), vrf="red")
    assert passes(net, "strict")


def test_a_failed_source_draws_no_error(net, routes):
    routes.add(net.network("wan2"), type="prohibit", table="local")

    assert not passes(net, "strict")
    assert not passes(net, "strict", dst=net.own("lan"))


def test_other_interfaces_are_not_checked(net):
    net.router.interfaces.set("wan1", urpf="strict")

    assert passes(net, "off")
