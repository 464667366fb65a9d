"""Each kind of route, next-hop object and rule. A skipped one would leave its packets to the default."""

import socket
import struct

import pytest
from pyroute2.netlink import NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST
from pyroute2.netlink.rtnl import RTM_NEWRULE
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.layers.vxlan import VXLAN

from linux.network import V4, V6

pytestmark = pytest.mark.root


@pytest.fixture(params=["ip", "routelet"])
def give(bed, request):
    """Gives a command of `ip` to both kernels, or to the one kernel and to routelet's command line."""
    if request.param == "routelet":
        return bed.configure
    return lambda *commands: bed.run(*(f"ip {command}" for command in commands))


def all_flows_go_to(bed, ip, host):
    probes = [ip.probe(src=ip.pc._replace(number=n)) for n in range(10, 34)]
    bed.check(probes, *(host.gets(probe.packet) for probe in probes))


def test_a_route_comes_and_goes(bed, ip, give):
    give(f"route add {ip.far_network} via {ip.backup}")
    bed.forwards(ip.probe(), ip.backup)
    give(f"route replace {ip.far_network} via {ip.isp2}")
    bed.forwards(ip.probe(), ip.isp2)
    give(f"route delete {ip.far_network}")
    bed.forwards(ip.probe(), ip.isp)


def test_a_route_may_reject_or_throw(bed, ip):
    bed.run(
        f"ip route add prohibit {ip.far_network} table 100", f"ip -{ip.version} rule add priority 9 table 100"
    )
    bed.check(ip.probe(), ip.pc.gets(ip.unreachable(13, 1)))
    bed.run(f"ip route replace throw {ip.far_network} table 100")
    bed.forwards(ip.probe(), ip.isp)
    bed.run(f"ip route replace blackhole {ip.far_network} table 100")
    bed.drops(ip.probe())


def test_a_local_route_keeps_a_whole_prefix_from_being_forwarded(bed, ip):
    bed.run(f"ip route add local {ip.far_network} dev lo")
    bed.check(ip.probe(), ip.pc.gets(ip.unreachable(3, 4)))


@pytest.mark.parametrize("mtu", ["mtu 1300", "mtu lock 1300"])
def test_a_routes_mtu_is_obeyed(bed, ip, mtu):
    bed.run(f"ip route add {ip.far_network} via {ip.backup} {mtu}")
    bed.check(ip.whole(1301), ip.pc.gets(ip.too_big(1300)))
    bed.forwards(ip.whole(1300), ip.backup)


def test_the_command_line_gives_a_route_an_mtu(bed, ip):
    bed.configure(f"route add {ip.far_network} via {ip.backup} mtu 1300")
    bed.check(ip.whole(1301), ip.pc.gets(ip.too_big(1300)))
    bed.forwards(ip.whole(1300), ip.backup)


def test_a_packet_is_fragmented_to_its_routes_mtu(bed, give):
    give(f"route add {V4.far_network} via {V4.backup} mtu 1300")
    bed.check(V4.probe(size=1400), V4.backup.gets(IP(len=1300, flags="MF")), V4.backup.gets(IP(len=120)))


def test_attributes_for_local_sockets_leave_transit_alone(bed, ip):
    bed.run(f"ip route add {ip.far_network} via {ip.backup} initcwnd 20 advmss 1200 hoplimit 9")
    bed.forwards(ip.probe(), ip.backup)


def test_a_route_from_a_source_takes_only_that_sources_packets(bed):
    bed.run(f"ip route add {V6.far_network} from {V6.pc} via {V6.backup}")
    bed.forwards(V6.probe(), V6.backup)
    bed.forwards(V6.probe(src=V6.pc._replace(number=3)), V6.isp)


def test_a_rejecting_route_from_a_source_rejects_only_that_sources_packets(bed):
    bed.run(f"ip route add blackhole {V6.far_network} from {V6.pc}")
    bed.drops(V6.probe())
    bed.forwards(V6.probe(src=V6.pc._replace(number=3)), V6.isp)


def test_a_route_for_a_tos_takes_only_such_packets(bed):
    bed.run(f"ip route add {V4.far_network} tos 0x10 via {V4.backup}")
    bed.forwards(V4.probe(tos=0x10), V4.backup)
    bed.forwards(V4.probe(), V4.isp)


def test_a_route_for_a_tos_comes_before_the_routers_own_for_the_prefix(bed):
    bed.configure(f"route add {V4.far_network} via {V4.isp2}")
    bed.run(f"ip route add {V4.far_network} tos 0x10 via {V4.backup} metric 50")
    bed.forwards(V4.probe(tos=0x10), V4.backup)
    bed.forwards(V4.probe(), V4.isp2)


def test_a_route_that_encapsulates_does(bed, ip):
    bed.run(
        "ip link add vx0 up address 02:00:00:00:09:01 arp off type vxlan external dstport 4789",
        f"ip route add {ip.far_network} encap ip id 7 dst {V4.backup} ttl 9 dev vx0",
    )
    bed.check(ip.probe(), V4.backup.gets(IP(ttl=9) / UDP() / VXLAN(vni=7) / Ether() / ip.udp()))


def test_a_route_by_a_twin_with_an_encapsulation_is_not_skipped(bed, ip):
    bed.run(f"ip route add {ip.far_network} encap ip id 7 dst {V4.backup} via {ip.backup}")
    bed.forwards(ip.probe(), ip.backup)


def test_an_ipv4_route_may_have_an_ipv6_gateway(bed, give):
    give(f"route add {V4.far_network} via inet6 {V6.backup} dev dmz")
    bed.forwards(V4.probe(), V4.backup)


def test_of_two_routes_with_one_metric_the_first_wins_and_the_second_stands_by(bed):
    first, second = (f"{V4.far_network} via {host}" for host in (V4.backup, V4.isp2))
    bed.run(f"ip route add {first}", f"ip route append {second}", f"ip route add blackhole {V4.elsewhere}")
    bed.drops(V4.probe(V4.elsewhere))
    all_flows_go_to(bed, V4, V4.backup)
    bed.run(f"ip route delete {first}")
    all_flows_go_to(bed, V4, V4.isp2)


def test_a_route_that_expires_is_used_until_it_does(bed):
    bed.sysctl("ipv6/route/gc_interval", 1)
    bed.run(f"ip route add {V6.far_network} via {V6.backup} expires 600")
    bed.forwards(V6.probe(), V6.backup)
    bed.run(f"ip route replace {V6.far_network} via {V6.backup} expires 1")
    bed.forwards(V6.probe(), V6.isp)


def test_deleting_one_leg_of_an_ipv6_route_leaves_the_other(bed, give):
    give(f"route add {V6.far_network} nexthop via {V6.isp2} nexthop via {V6.backup}")
    give(f"route delete {V6.far_network} via {V6.isp2}")
    all_flows_go_to(bed, V6, V6.backup)
    give(f"route delete {V6.far_network}")


def test_a_leg_whose_link_has_no_carrier_takes_no_flow(bed, ip):
    bed.run(f"ip route add {ip.far_network} nexthop via {ip.isp2} nexthop via {ip.backup}")
    for router in bed.routers:
        router.wires.ip("link set dmz down")
    all_flows_go_to(bed, ip, ip.isp2)


def test_onlink_before_the_legs_is_accepted(bed, ip):
    """In IPv6 it applies to them all, and in IPv4 to none."""
    gateways = ip.either((ip.backup, "172.16.0.3"), ("2001:db8:99::1", "2001:db8:99::2"))
    bed.configure(*(f"neigh replace {each} dev dmz lladdr {ip.backup.mac}" for each in gateways[ip is V4 :]))
    legs = " ".join(f"nexthop via {gateway} dev dmz" for gateway in gateways)
    bed.configure(f"route add {ip.far_network} onlink {legs}")
    all_flows_go_to(bed, ip, ip.backup)


def test_a_route_follows_its_next_hop_object(bed, ip):
    bed.run(f"ip nexthop add id 1 via {ip.backup} dev dmz", f"ip route add {ip.far_network} nhid 1")
    bed.forwards(ip.probe(), ip.backup)
    bed.run(f"ip nexthop replace id 1 via {ip.isp2} dev wan")
    bed.forwards(ip.probe(), ip.isp2)
    bed.run(f"ip -{ip.version} nexthop replace id 1 blackhole")
    bed.drops(ip.probe())
    bed.run("ip nexthop delete id 1")
    bed.forwards(ip.probe(), ip.isp)


@pytest.mark.parametrize("compatible", [1, 0], ids=["expanded", "by id alone"])
def test_a_route_follows_its_next_hop_group(bed, ip, compatible):
    bed.sysctl("ipv4/nexthop_compat_mode", compatible)
    bed.run(
        f"ip nexthop add id 1 via {ip.backup} dev dmz",
        f"ip nexthop add id 2 via {ip.isp2} dev wan",
        "ip nexthop add id 3 group 1",
        f"ip route add {ip.far_network} nhid 3",
    )
    all_flows_go_to(bed, ip, ip.backup)
    bed.run("ip nexthop replace id 3 group 1/2", "ip nexthop delete id 1")
    all_flows_go_to(bed, ip, ip.isp2)


def test_an_error_comes_from_another_address_once_its_routes_source_is_deleted(bed, ip):
    own, sender = ip.either("10.255.0.1", "2001:db8:9::1"), ip.elsewhere
    bed.configure(
        f"address add {own} dev lo",
        f"route add {ip.either('198.51.100.0/24', '2001:db8:e::/64')} via {ip.pc}",
        f"route add {sender} via {ip.pc} src {own}",
    )
    if ip is V4:  # in IPv6, Linux answers from the receiving interface whatever the route says
        bed.check(ip.expiring(src=sender), ip.pc.gets(ip.time_exceeded(src=own)))
    bed.configure(f"address delete {own}/{ip.either(32, 128)} dev lo")
    bed.check(ip.expiring(src=sender), ip.pc.gets(ip.time_exceeded(src=str(ip.pc.router))))


def test_a_router_with_no_ipv4_address_sends_time_exceeded_from_the_dummy_address(bed):
    bed.configure(
        "route delete default",
        *(f"address delete {host.router.interface} dev {host.link}" for host in (V4.pc, V4.isp, V4.backup)),
        f"route add {V4.pc} via inet6 {V6.pc} dev lan",
        f"-4 route add default via inet6 {V6.isp} dev wan",
    )
    bed.forwards(V4.probe(), V4.isp)
    bed.check(V4.expiring(), V4.pc.gets(V4.time_exceeded(src="192.0.0.8")))


def add_rule(bed, ip, words):
    bed.run(
        f"ip -{ip.version} route add default via {ip.backup} table 100",
        f"ip -{ip.version} rule add priority 100 {words}",
    )


def test_a_rule_for_root_takes_transit_too(bed, ip):
    add_rule(bed, ip, "uidrange 0-0 table 100")
    bed.forwards(ip.probe(), ip.backup)


def test_a_rule_for_other_users_takes_no_transit(bed, ip):
    add_rule(bed, ip, "uidrange 1000-2000 table 100")
    bed.run(f"ip -{ip.version} rule add priority 200 to {ip.elsewhere} blackhole")
    bed.drops(ip.probe(ip.elsewhere))
    bed.forwards(ip.probe(), ip.isp)


def test_a_rule_for_all_but_some_users_takes_transit(bed, ip):
    add_rule(bed, ip, "not uidrange 1000-2000 table 100")
    bed.forwards(ip.probe(), ip.backup)


def test_a_rule_may_suppress_a_group_of_interfaces(bed, ip):
    add_rule(bed, ip, "table 100 suppress_ifgroup 5")
    bed.forwards(ip.probe(), ip.backup)
    bed.run("ip link set dmz group 5", "ip route flush cache")
    bed.forwards(ip.probe(), ip.isp)
    bed.run("ip link set dmz group 0")


def test_a_rule_with_realms_still_routes(bed):
    add_rule(bed, V4, f"to {V4.far_network} table 100 realms 5")
    bed.forwards(V4.probe(), V4.backup)


def test_a_rule_for_a_tunnel_id_takes_nothing_from_a_port(bed, ip):
    add_rule(bed, ip, "tun_id 7 table 100")
    bed.run(f"ip -{ip.version} rule add priority 200 to {ip.elsewhere} blackhole")
    bed.drops(ip.probe(ip.elsewhere))
    bed.forwards(ip.probe(), ip.isp)


def add_rule_for_odd_ports(box, version):
    """`rule add priority 100 dport 1/1 table 100`, which Debian's `ip` cannot say."""
    priority, dport_range, dport_mask = 6, 24, 29
    rule = struct.pack("8BI", socket.AF_INET if version == 4 else socket.AF_INET6, 0, 0, 0, 100, 0, 0, 1, 0)
    rule += struct.pack("HHI HHHH HHHxx", 8, priority, 100, 8, dport_range, 1, 1, 6, dport_mask, 1)
    header = struct.pack("IHHII", 16 + len(rule), RTM_NEWRULE, NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE, 0, 0)
    with box.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        netlink.send(header + rule)
        assert netlink.recv(1024)[16:20] == bytes(4)


def test_a_rule_with_a_mask_on_a_port_takes_the_ports_that_it_covers(bed, ip):
    bed.run(f"ip -{ip.version} route add default via {ip.backup} table 100")
    bed.run(f"ip -{ip.version} rule add priority 100 table 100")
    bed.forwards(ip.probe(), ip.backup)
    for router in bed.routers:
        add_rule_for_odd_ports(router.box, ip.version)
    bed.run(f"ip -{ip.version} rule delete priority 100")
    bed.forwards(ip.probe(dport=7002), ip.isp)
    bed.forwards(ip.probe(dport=7003), ip.backup)


@pytest.mark.parametrize("selector", ["iif lna", "oif wan"])
def test_a_rejecting_rule_that_cannot_match_transit_lets_it_by_and_is_named(bed, ip, selector):
    bed.configure(f"-{ip.version} rule add priority 100 {selector} prohibit")
    bed.warns("100", selector.split()[1])
    bed.forwards(ip.probe(), ip.isp)


def test_nothing_is_looked_up_in_main_once_its_rule_is_deleted(bed, ip):
    bed.run(f"ip -{ip.version} rule add priority 100 to {ip.backup} table main")
    bed.run(f"ip -{ip.version} rule delete priority 32766")
    bed.drops(ip.probe())
    bed.forwards(ip.probe(ip.backup), ip.backup)
    bed.run(f"ip -{ip.version} rule add priority 32766 table main protocol kernel")
    bed.forwards(ip.probe(), ip.isp)
