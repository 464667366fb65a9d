"""What is routed into one of the kernel's tunnels, or selected by an IPsec policy, never leaves in clear."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.layers.vxlan import VXLAN

from linux.network import V4, Frame

pytestmark = pytest.mark.root

NEAR_MAC, FAR_MAC = "02:00:00:00:09:01", "02:00:00:00:09:02"


def addresses(ip):
    """Ours with its length, and the far end's, on a device that is no twin."""
    return ip.either(("10.255.0.1/30", "10.255.0.2"), ("2001:db8:9::1/64", "2001:db8:9::2"))


def add_ethernet(bed, ip, name, kind):
    ours, theirs = addresses(ip)
    bed.run(
        f"ip link add {name} up address {NEAR_MAC} {kind}",
        f"ip address add {ours} dev {name}",
        f"ip neighbour add {theirs} dev {name} lladdr {FAR_MAC}",
    )
    return theirs


def add_vxlan(bed, ip):
    return add_ethernet(bed, ip, "vx0", f"mtu 1450 type vxlan id 7 remote {V4.isp} dstport 4789 nolearning")


def into_vxlan(packet):
    outer = IP(src=str(V4.isp.router), dst=str(V4.isp)) / UDP(dport=4789) / VXLAN(vni=7)
    return V4.isp.gets(outer / Ether(src=NEAR_MAC, dst=FAR_MAC) / packet)


def out_of_vxlan(packet):
    outer = IP(src=str(V4.isp), dst=str(V4.isp.router)) / UDP(sport=4000, dport=4789) / VXLAN(flags=8, vni=7)
    return V4.isp.sends(outer / Ether(src=FAR_MAC, dst=NEAR_MAC) / packet)


def add_tun(bed):
    for router in bed.routers:
        router.add_tun("tun0")
    bed.run("ip link set tun0 up mtu 1400")


def test_a_route_by_a_vxlan_carries_both_directions(bed, ip):
    bed.run(f"ip route add {ip.far_network} via {add_vxlan(bed, ip)}")
    bed.check(ip.probe(), into_vxlan(ip.udp()))
    reply = ip.udp(src=ip.far, dst=ip.pc)
    bed.check(out_of_vxlan(reply), ip.pc.gets(reply))
    bed.forwards(ip.probe(ip.elsewhere), ip.isp)


def test_a_tunnels_own_network_is_reached_through_it(bed, ip):
    far_end = add_vxlan(bed, ip)
    bed.check(ip.probe(far_end), into_vxlan(ip.udp(far_end)))


def test_a_tunnels_own_address_is_the_routers(bed, ip):
    add_vxlan(bed, ip)
    for router in bed.routers:
        router.add_udp_socket("socket", ip.version, 7000)
    probe = ip.probe(addresses(ip)[0].partition("/")[0])
    bed.check(probe, Frame("socket", probe.packet.lastlayer()))


def test_a_route_by_a_tun_carries_both_directions(bed, ip):
    add_tun(bed)
    bed.run(f"ip route add {ip.far_network} dev tun0")
    bed.check(ip.probe(), Frame("tun0", ip.udp()))
    reply = ip.udp(src=ip.far, dst=ip.pc)
    bed.check(Frame("tun0", reply), ip.pc.gets(reply))


def test_a_packet_for_a_tunnel_draws_the_usual_errors(bed, ip):
    add_tun(bed)
    bed.run(f"ip route add {ip.far_network} dev tun0")
    bed.check(ip.whole(1401), ip.pc.gets(ip.too_big(1400)))
    bed.check(ip.expiring(), ip.pc.gets(ip.time_exceeded()))


def test_a_default_route_by_a_tunnel_takes_all_but_the_routers_own_networks(bed, ip):
    add_tun(bed)
    bed.run(f"ip -{ip.version} route add default dev tun0 metric 5")
    bed.check(ip.probe(), Frame("tun0", ip.udp()))
    bed.forwards(ip.probe(ip.backup), ip.backup)


def test_the_rules_of_wg_quick_send_unmarked_packets_into_the_tunnel(bed, ip):
    add_tun(bed)
    bed.run(
        f"ip -{ip.version} route add default dev tun0 table 51820",
        f"ip -{ip.version} rule add priority 32765 not fwmark 51820 table 51820",
        f"ip -{ip.version} rule add priority 32764 table main suppress_prefixlength 0",
    )
    bed.check(ip.probe(), Frame("tun0", ip.udp()))
    bed.forwards(ip.probe(ip.backup), ip.backup)


def test_a_peer_address_on_a_tunnel_leads_into_it(bed, ip):
    add_tun(bed)
    bed.run(f"ip address add {addresses(ip)[1]} peer {ip.far} dev tun0")
    bed.check(ip.probe(), Frame("tun0", ip.udp()))


def test_a_route_goes_with_a_tunnel_that_is_set_down(bed, ip):
    add_tun(bed)
    bed.run(f"ip route add {ip.far_network} dev tun0")
    bed.check(ip.probe(), Frame("tun0", ip.udp()))
    bed.run("ip link set tun0 down")
    bed.forwards(ip.probe(), ip.isp)


def test_a_next_hop_object_may_lead_into_a_tunnel(bed, ip):
    add_tun(bed)
    bed.run(f"ip -{ip.version} nexthop add id 1 dev tun0", f"ip route add {ip.far_network} nhid 1")
    bed.check(ip.probe(), Frame("tun0", ip.udp()))


def test_a_multipath_route_with_one_leg_in_a_tunnel_never_leaves_by_the_default(bed, ip):
    gateway = add_vxlan(bed, ip)
    bed.run(f"ip route add {ip.far_network} nexthop via {gateway} nexthop via {ip.backup}")
    for router in bed.routers:
        router.wires.ip("link set dmz down")
    bed.check(ip.probe(), into_vxlan(ip.udp()))


@pytest.mark.parametrize("rejection", ["route add blackhole {}", "rule add priority 100 to {} blackhole"])
def test_what_comes_out_of_a_tunnel_meets_the_routers_own_rejections(bed, ip, rejection):
    add_tun(bed)
    packet = ip.udp(src=ip.elsewhere)
    bed.check(Frame("tun0", packet), ip.isp.gets(packet))
    bed.configure(f"-{ip.version} {rejection.format(ip.far_network)}")
    bed.drops(Frame("tun0", packet))


def test_a_route_by_a_device_that_the_configuration_names_is_followed(bed, ip):
    for router in bed.routers:
        router.add_wire("member")
    gateway = add_ethernet(bed, ip, "br0", "type bridge")
    bed.run("ip link set member master br0", f"ip route add {ip.far_network} via {gateway}")
    bed.check(ip.probe(), Frame("member", Ether(src=NEAR_MAC, dst=FAR_MAC) / ip.udp()))


def template(ip, *ends):
    return "tmpl src {} dst {} proto esp mode tunnel".format(*(ends or (ip.isp.router, ip.isp)))


def test_what_an_outbound_policy_selects_waits_for_a_key(bed, ip):
    bed.forwards(ip.probe(), ip.isp)
    selector = f"src {ip.pc.interface.network} dst {ip.far_network}"
    bed.run(f"ip xfrm policy add {selector} dir out {template(ip)}")
    bed.drops(ip.probe())
    bed.forwards(ip.probe(ip.elsewhere), ip.isp)


def test_a_policy_may_select_by_port(bed, ip):
    bed.run(f"ip xfrm policy add dst {ip.far_network} proto udp dport 7001 dir out {template(ip)}")
    bed.drops(ip.probe(dport=7001))
    bed.forwards(ip.probe(), ip.isp)


def test_a_forward_policy_refuses_in_clear_what_should_have_come_by_esp(bed, ip):
    clear = ip.isp.sends(ip.udp(src=ip.far, dst=ip.pc))
    bed.forwards(clear, ip.pc)
    selector = f"src {ip.far_network} dst {ip.pc.interface.network}"
    bed.run(f"ip xfrm policy add {selector} dir fwd {template(ip, ip.isp, ip.isp.router)}")
    bed.drops(clear)
    bed.forwards(ip.isp.sends(ip.udp(src=ip.elsewhere, dst=ip.pc)), ip.pc)


def test_an_inbound_policy_refuses_an_echo_request_in_clear(bed, ip):
    request = ip.isp.sends(ip.echo_request(src=ip.far, dst=ip.isp.router))
    bed.check(request, ip.isp.gets(ip.echo_reply()))
    selector = f"src {ip.far_network} dst {ip.isp.router}"
    bed.run(f"ip xfrm policy add {selector} dir in {template(ip, ip.isp, ip.isp.router)}")
    bed.drops(request)


@pytest.mark.parametrize("direction", ["out", "fwd"])
def test_a_blocking_policy_blocks_unless_a_better_one_lets_by(bed, ip, direction):
    bed.forwards(ip.probe(), ip.isp)
    bed.run(
        f"ip xfrm policy add dst {ip.far_network} dir {direction} priority 20 action block",
        f"ip xfrm policy add dst {ip.far_network} proto udp dport 7001 dir {direction} priority 10",
    )
    bed.drops(ip.probe())
    bed.forwards(ip.probe(dport=7001), ip.isp)


def test_a_default_policy_that_blocks_stops_all_transit(bed, ip):
    bed.forwards(ip.probe(), ip.isp)
    bed.run("ip xfrm policy setdefault fwd block")
    bed.drops(ip.probe())
    bed.run("ip xfrm policy setdefault fwd accept")
    bed.forwards(ip.probe(), ip.isp)


def test_a_policy_for_an_xfrm_interface_selects_nothing_else(bed, ip):
    bed.run(
        f"ip xfrm policy add dst {ip.far_network} dir out if_id 7 {template(ip)}",
        f"ip xfrm policy add dst {ip.elsewhere} dir out action block",
    )
    bed.drops(ip.probe(ip.elsewhere))
    bed.forwards(ip.probe(), ip.isp)
