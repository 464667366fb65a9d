"""What docs/reference/linux-differences.md says of forwarding. Rules and VRFs have tests of their own."""

from scapy.layers.inet import IP, UDP, IPOption_RR, IPOption_Timestamp
from scapy.layers.inet6 import HBHOptUnknown, IPv6, IPv6ExtHdrHopByHop

from policy.network import Network
from routelet import NextHop
from routelet.packet import tcp


def test_a_packet_that_leaves_as_it_came_draws_no_redirect(net, routes):
    routes.add(net.far_network, via=net.host("lan"))

    assert net.fate() == "lan"
    net.hosts["lan"].expect_none(icmp_type={4: 5, 6: 137}[net.version])


def test_the_subnet_router_anycast_address_is_not_the_routers(lab):
    net = Network(lab, 6)

    assert not net.hosts["lan"].ping(net.network("lan")[0])


def test_record_route_and_timestamp_options_pass_unchanged(lab):
    net = Network(lab, 4)
    options = [IPOption_RR(routers=["0.0.0.0"]), IPOption_Timestamp(flg=0)]
    packet = bytes(IP(src=str(net.host("lan")), dst=str(net.far), options=options) / UDP())
    lab.advance(1)

    (frame,) = net.router.trace(packet, iif="lan").frames
    assert frame[14 + 20 :] == packet[20:]


def test_hop_by_hop_options_are_not_read(lab):
    net = Network(lab, 6)
    discard_if_unknown = IPv6ExtHdrHopByHop(options=[HBHOptUnknown(otype=0x5E)])
    packet = IPv6(src=str(net.host("lan")), dst=str(net.far)) / discard_if_unknown / UDP()

    assert net.fate(packet=packet) == "wan1"


def test_multipath_hashes_the_ports_and_not_the_flow_label(net, routes):
    routes.add(net.far_network, nexthops=[NextHop(via=net.host(name)) for name in ("wan1", "wan2")])

    assert {net.fate(sport=port) for port in range(1, 33)} == {"wan1", "wan2"}
    assert len({net.fate(flowlabel=label) for label in range(32)}) == 1


def test_oif_does_not_narrow_the_choice_of_route(net, routes):
    routes.add(net.default, via=net.host("wan2"), metric=100)

    assert net.router.trace(net.packet(), oif="wan2").oif == "wan1"


def test_a_port_rule_never_matches_the_routers_own_icmp(net, rules):
    rules.add(priority=10, iif="lo", dport="1-65535", type="blackhole")

    assert net.fate(ttl=1) == net.error("ttl expired")


def test_a_route_survives_its_link_being_set_down(net):
    net.router.interfaces.set("wan1", up=False)
    assert net.fate() == net.error("no route")

    net.router.interfaces.set("wan1", up=True)
    assert net.fate() == "wan1"


def test_a_route_survives_the_deletion_of_its_interfaces_address(net, routes):
    net.router.addresses.delete(net.own("wan1"), dev="wan1")

    assert routes.lookup(net.far).via == net.host("wan1")


def test_tcp_for_a_router_without_twins_draws_port_unreachable(net):
    assert net.fate(packet=tcp(dst=net.own("lan"))) == net.error("port closed")
