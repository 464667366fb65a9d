"""What a matching rule, and the route that it finds, do with a packet."""

import pytest
from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrFragment


def test_a_miss_a_missing_table_and_nop_go_on_to_the_next_rule(net, rules, routes):
    routes.add(net.network("lan"), type="blackhole", table=101)
    rules.add(priority=10, table=101)
    rules.add(priority=20, table=999)
    rules.add(priority=30, type="nop")
    rules.add(priority=40, table=100)

    assert net.fate() == "wan2"


def test_a_table_with_only_a_default_route_decides_as_any_other(net, rules, routes):
    rules.add(priority=10, iif="lan", table=100)
    assert net.fate() == "wan2"
    assert (rules.find(priority=10).packets, rules.find(priority=10).bytes) == (1, len(bytes(net.packet())))
    assert net.fate(dst=net.own("wan1")) == net.error("port closed")

    routes.replace(net.default, type="throw", table=100)
    assert net.fate() == "wan1"
    routes.add(net.far_network, via=net.host("wan2"), table=100)
    routes.replace(net.default, type="blackhole", table=100)
    assert net.fate() == "wan2"


def test_throw_goes_on_to_the_next_rule_and_not_to_a_shorter_prefix(net, rules, routes):
    routes.add(net.far_network, type="throw", table=100)
    rules.add(priority=10, table=100)

    assert net.fate() == "wan1"


@pytest.mark.parametrize("suppress", [None, 128])
@pytest.mark.parametrize(
    ("kind", "error"), [("blackhole", None), ("unreachable", "unreachable"), ("prohibit", "prohibited")]
)
def test_a_reject_route_is_final_and_never_suppressed(net, rules, routes, kind, error, suppress):
    routes.add(net.far_network, type=kind, table=101)
    rules.add(priority=10, table=101, suppress_prefixlength=suppress)

    assert net.fate() == (error and net.error(error))
    assert net.router.stats().drops == {f"{kind}_route": 1}


@pytest.mark.parametrize(
    ("kind", "error"), [("blackhole", None), ("unreachable", "no route"), ("prohibit", "prohibited")]
)
def test_a_rule_can_reject(net, rules, kind, error):
    rules.add(priority=10, iif="lan", type=kind)

    assert net.fate() == (error and net.error(error))
    assert net.router.stats().drops == {f"{kind}_rule": 1}


def test_a_packet_that_no_rule_decides_has_no_route(net, routes):
    routes.delete(net.default)

    assert net.fate() == net.error("no route")


def test_goto_skips_to_the_first_rule_of_that_priority_and_tests_it(net, rules):
    rules.add(priority=10, goto=30)
    rules.add(priority=20, type="blackhole")
    rules.add(priority=30, dport=53, table="main")
    rules.add(priority=30, table=100)

    assert (net.fate(dport=53), net.fate(dport=54)) == ("wan1", "wan2")


def test_goto_does_nothing_while_no_rule_has_exactly_its_priority(net, rules):
    rules.add(priority=10, goto=30)
    rules.add(priority=20, table=100)
    rules.add(priority=31, type="nop")
    assert net.fate() == "wan2"

    rules.add(priority=30, type="nop")
    assert net.fate() == "wan1"

    rules.delete(priority=30)
    assert net.fate() == "wan2"


@pytest.mark.parametrize(("longer_by", "way"), [(0, "wan1"), (1, "wan2")])
def test_suppress_prefixlength_discards_results_of_that_length_or_less(net, rules, routes, longer_by, way):
    routes.add(net.far_network, via=net.host("wan2"), table=100)
    rules.add(priority=10, table=100, suppress_prefixlength=net.far_network.prefixlen - longer_by)

    assert net.fate() == way


def test_a_route_without_carrier_is_skipped(net, rules):
    rules.add(priority=10, table=100)

    net.links["wan2"].down()
    assert net.fate() == "wan1"

    net.links["wan2"].up()
    assert net.fate() == "wan2"


def test_the_routing_verdict_comes_before_the_ttl_check(net, routes):
    assert net.fate(ttl=1) == net.error("ttl expired")

    routes.add(net.far_network, type="prohibit")
    assert net.fate(ttl=1) == net.error("prohibited")


def test_a_packet_above_the_mtu_is_too_big(net):
    net.router.interfaces.set("wan1", mtu=1300)

    assert net.fate(payload=bytes(1300), df=True) == net.error("too big")


def test_a_silent_neighbour_draws_an_error_after_three_seconds(lab, net, routes):
    routes.add(net.far_network, via=net.host("wan2") + 1)
    icmp_type, icmp_code = net.error("neighbour silent")

    assert net.fate() is None
    net.hosts["lan"].expect(icmp_type=icmp_type, icmp_code=icmp_code)
    assert lab.time == pytest.approx(3, abs=0.2)


def test_an_error_quotes_no_more_than_the_least_mtu_holds(net):
    _, error = net.send(net.packet(ttl=1, payload=bytes(1400)))

    assert len(bytes(error)) == {4: 576, 6: 1280}[net.version]


def test_a_later_fragment_draws_an_error_only_in_ipv6(net):
    ends = {"src": str(net.host("lan")), "dst": str(net.far)}
    if net.version == 4:
        assert net.fate(packet=IP(**ends, ttl=1, frag=8, proto=17) / bytes(8)) is None
    else:
        fragment = IPv6(**ends, hlim=1) / IPv6ExtHdrFragment(offset=8, nh=17) / bytes(8)
        assert net.fate(packet=fragment) == net.error("ttl expired")


def test_an_error_is_from_the_outgoing_interface_in_ipv4_and_the_receiving_one_in_ipv6(net, routes):
    way, error = net.send(net.packet(src=net.far + 1, ttl=1))
    assert (way, error.src) == ("wan1", net.own({4: "wan1", 6: "lan"}[net.version]))

    routes.replace(net.default, via=net.host("wan1"), prefsrc=net.own("wan2"))
    way, error = net.send(net.packet(src=net.far + 1, ttl=1))
    assert (way, error.src) == ("wan1", net.own("wan2"))
