"""Which packets a rule matches. Those that reach table 100 leave by wan2, and the others by wan1."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop

from policy.network import Network
from routelet import InvalidError, Rule
from routelet.packet import ip


def header(net, **fields):
    return {4: IP, 6: IPv6}[net.version](src=str(net.host("lan")), dst=str(net.far), **fields)


def test_all_selectors_must_match(net, rules):
    rules.add(priority=10, src=net.network("lan"), dst=net.far_network, dport=53, table=100)

    assert net.fate(dport=53) == "wan2"
    assert net.fate(dport=54) == "wan1"
    assert net.fate(dport=53, dst=net.far + 2**70 if net.version == 6 else net.far + 256) == "wan1"
    assert net.fate(dport=53, src=net.far + 1) == "wan1"


def test_not_inverts_the_selectors_together(net, rules):
    rules.add(priority=10, invert=True, sport=1, dport=53, table=100)

    assert net.fate(sport=1, dport=53) == "wan1"
    assert net.fate(sport=1, dport=54) == net.fate(sport=2, dport=53) == net.fate() == "wan2"


def test_not_with_no_selector_matches_nothing(net, rules):
    rules.add(priority=10, invert=True, table=100)

    assert net.fate() == "wan1"


def test_a_rule_for_the_other_family_is_ignored(net, rules):
    rules.add(priority=10, family={4: "inet6", 6: "inet"}[net.version], type="blackhole")

    assert net.fate() == "wan1"


def test_oif_matches_only_the_routers_own_packets_that_are_bound_to_it(net, rules):
    rules.add(priority=10, oif="wan1", table=100)

    assert net.fate() == "wan1"
    assert net.router.trace(net.packet()).oif == "wan1"
    assert net.router.trace(net.packet(), oif="wan1").oif == "wan2"


def test_icmp_errors_walk_the_rules_as_iif_lo(net, rules):
    rules.add(priority=10, iif="lo", table=100)

    assert net.fate() == "wan1"
    way, error = net.send(net.packet(ttl=1))
    assert (way, error.dst) == ("wan2", net.host("lan"))


def test_a_missing_iif_matches_nothing_until_its_name_appears(net, rules):
    rules.add(priority=10, iif="guest", table=100)
    assert net.fate() == "wan1"

    net.join("guest")
    assert (net.fate("guest"), net.fate("lan")) == ("wan2", "wan1")


def test_a_missing_iif_under_not_matches_everything(net, rules):
    rules.add(priority=10, invert=True, iif="guest", table=100)

    assert net.fate() == "wan2"


def test_a_new_interface_does_not_inherit_a_deleted_ones_rules(net, rules):
    net.join("guest")
    rules.add(priority=10, iif="guest", table=100)
    net.router.interfaces.delete("guest")
    net.join("other")

    assert net.fate("other") == "wan1"


def test_dscp_compares_six_bits_and_ignores_ecn(net, rules):
    rules.add(priority=10, dscp="ef", table=100)

    assert {net.fate(tos=46 << 2 | ecn) for ecn in range(4)} == {"wan2"}
    assert {net.fate(tos=(46 ^ 1 << bit) << 2) for bit in range(6)} == {"wan1"}


def test_tos_compares_three_bits_in_ipv4_and_six_in_ipv6(net, rules):
    rules.add(priority=10, tos=0x10, table=100)

    assert (net.fate(tos=0x13), net.fate(tos=0x14)) == ("wan2", "wan1")
    assert net.fate(tos=0xF0) == {4: "wan2", 6: "wan1"}[net.version]


def test_dscp_0_is_a_real_match_but_tos_0_means_any(net, rules):
    rules.add(priority=10, dscp=0, table=100)
    assert (net.fate(tos=0), net.fate(tos=4)) == ("wan2", "wan1")

    rules.add(priority=20, tos=0, table=100)
    assert net.fate(tos=4) == "wan2"


@pytest.mark.parametrize(("tos", "cause"), [(0x11, "ECN"), (0xB8, "use dscp 46")])
def test_a_tos_that_could_never_match_is_refused(tos, cause):
    with pytest.raises(InvalidError, match=cause):
        Rule(priority=10, family="inet", tos=tos, table=100)


def test_port_ranges_are_inclusive_and_may_end_at_65535(net, rules):
    rules.add(priority=10, dport="1000-2000", table=100)
    rules.add(priority=20, sport=65535, table=100)

    assert [net.fate(dport=port) for port in (999, 1000, 2000, 2001)] == ["wan1", "wan2", "wan2", "wan1"]
    assert [net.fate(sport=port) for port in (65534, 65535)] == ["wan1", "wan2"]


@pytest.mark.parametrize(
    ("ipproto", "offset", "way"),
    [
        *((name, 0, "wan2") for name in ("sctp", "dccp", "udplite", "esp")),
        ("ah", 4, "wan2"),
        ("ah", 0, "wan1"),
        ("gre", 0, "wan1"),
    ],
)
def test_ports_come_from_the_protocols_that_have_them_or_from_an_spi(net, rules, ipproto, offset, way):
    rules.add(priority=10, sport=0x0102, dport=0x0304, table=100)
    payload = bytes(offset) + b"\1\2\3\4" + bytes(20)

    assert net.fate(packet=ip(dst=net.far, ipproto=ipproto, payload=payload)) == way


@pytest.mark.parametrize("offset", [0, 8], ids=["first", "later"])
def test_a_fragment_has_a_protocol_but_no_ports(net, rules, offset):
    if net.version == 4:
        fragment = header(net, flags="MF", frag=offset, proto=17) / UDP(dport=53)
    else:
        fragment = header(net) / IPv6ExtHdrFragment(m=1, offset=offset, nh=17) / UDP(dport=53)
    rules.add(priority=10, dport=53, table="main")
    rules.add(priority=20, ipproto="udp", table=100)

    assert net.fate(packet=fragment) == "wan2"


def first_fragment(net, dport):
    if net.version == 4:
        return header(net, flags="MF", proto=17) / UDP(dport=dport)
    return header(net) / IPv6ExtHdrFragment(m=1, nh=17) / UDP(dport=dport)


def test_a_rule_that_rejects_by_port_judges_the_first_fragment_by_its_ports(net, rules):
    rules.add(priority=10, dport=123, table=100)
    rules.add(priority=20, dport="1-1023", type="blackhole")

    assert net.fate(packet=first_fragment(net, 53)) is None
    assert net.fate(packet=first_fragment(net, 5353)) == "wan1"
    # Its ports spare it the rejection, but it must go the way of the other fragments.
    assert net.fate(packet=first_fragment(net, 123)) == "wan1"


def test_extension_headers_are_skipped(lab):
    net = Network(lab, 6)
    net.router.rules.add(priority=10, ipproto="udp", dport=53, table=100)

    assert net.fate(packet=header(net) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt() / UDP(dport=53)) == "wan2"


def test_tunnels_are_not_entered(net, rules):
    rules.add(priority=10, dport=53, table=100)
    rules.add(priority=20, ipproto="udp", table=100)

    assert net.fate(packet=header(net) / header(net) / UDP(dport=53)) == "wan1"


def test_a_flow_label_is_compared_under_its_mask(lab):
    net = Network(lab, 6)
    net.router.rules.add(priority=10, flowlabel=0x12300, flowlabel_mask=0xFFF00, table=100)

    assert (net.fate(flowlabel=0x123FF), net.fate(flowlabel=0x92300)) == ("wan2", "wan1")


@pytest.mark.parametrize(
    ("selector", "matching"),
    [
        ({"fwmark": 1}, [1]),
        ({"fwmark": 1, "fwmask": 0xFF}, [1, 0x8000_0001]),
        ({"fwmark": 0}, [0, 1, 0x8000_0001]),
        ({"fwmark": 0, "fwmask": 0xFFFF_FFFF}, [0]),
    ],
)
def test_fwmark_is_compared_with_the_interfaces_mark(net, rules, selector, matching):
    rules.add(priority=10, **selector, table=100)

    for mark in (0, 1, 0x8000_0001):
        net.router.interfaces.set("lan", fwmark=mark)
        assert net.fate() == ("wan2" if mark in matching else "wan1")


def test_a_mark_stays_with_its_interfaces_packets(net, rules):
    net.join("guest", fwmark=7)
    rules.add(priority=10, fwmark=7, table=100)

    assert (net.fate("guest"), net.fate("lan")) == ("wan2", "wan1")
    assert net.fate("guest", ttl=1) == net.error("ttl expired")
