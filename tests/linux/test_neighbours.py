"""ARP, neighbour discovery, and each kind of neighbour entry."""

import pytest
from scapy.layers.inet6 import (
    ICMPv6MLDMultAddrRec,
    ICMPv6MLQuery2,
    ICMPv6MLReport2,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptDstLLAddr,
    IPv6,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)
from scapy.layers.l2 import ARP, Ether
from scapy.packet import Raw

from linux.bed import Bed
from linux.network import BROADCAST, V4, V6, Frame, group_mac, solicited_node

pytestmark = pytest.mark.root


def answer_of(host):
    if host.version == 4:
        return host.sends(ARP(op="is-at", hwsrc=host.mac, psrc=host.address, pdst=host.router.address))
    advertisement = ICMPv6ND_NA(tgt=host.address, R=0, S=1) / ICMPv6NDOptDstLLAddr(lladdr=host.mac)
    return host.sends(IPv6(src=host.address, dst=host.router.address, hlim=255) / advertisement)


def test_the_router_answers_for_its_address_and_no_other(bed, ip):
    bed.check(ip.pc.asks_for(ip.pc.router), ip.pc.is_told_of(ip.pc.router))
    bed.drops(ip.pc.asks_for(ip.far))


def test_arp_for_ieee_802_hardware_is_answered(bed):
    request = V4.pc.sends(
        Raw(b"\0\6" + bytes(V4.pc.asks_for(V4.pc.router).packet)[2:]), BROADCAST, type=0x0806
    )
    bed.check(request, V4.pc.is_told_of(V4.pc.router))


def test_an_arp_probe_from_no_address_is_answered(bed):
    probe = V4.pc.asks_for(V4.pc.router)
    probe.packet.psrc = "0.0.0.0"
    bed.check(probe, V4.pc.is_told_of(V4.pc.router))


def test_packets_that_waited_for_a_neighbour_leave_before_later_ones(bed, ip):
    host = ip.backup._replace(number=50)
    probes = [ip.probe(host, dport=7000 + n) for n in range(6)]
    bed.check(probes[:3], host.is_asked_for(), once=True)
    bed.check([answer_of(host), *probes[3:]], *(host.gets(probe.packet) for probe in probes), once=True)


@pytest.mark.parametrize("state", ["nud permanent", "nud noarp", "nud reachable extern_learn"])
def test_a_neighbour_that_is_never_solicited_is_used_as_given(bed, ip, state):
    host = ip.backup._replace(number=51 + len(state))
    bed.run(f"ip neighbour add {host} dev dmz lladdr {host.mac} {state}", f"ip route add {ip.far} via {host}")
    bed.forwards(ip.probe(), host)


def test_a_permanent_neighbour_is_not_moved_by_what_a_host_says(bed, ip):
    claim = answer_of(ip.isp)
    claim.packet.setfieldval(ip.either("hwsrc", "lladdr"), ip.isp2.mac)
    bed.check([claim, ip.probe()], ip.isp.gets(ip.udp()))
    bed.forwards(ip.probe(), ip.isp)


def test_proxy_arp_answers_for_what_is_routed_out_of_another_interface(bed):
    bed.sysctl("ipv4/neigh/lan/proxy_delay", 0)
    bed.sysctl("ipv4/conf/lan/proxy_arp", 1)
    bed.run(f"ip route add blackhole {V4.elsewhere}")
    bed.check(V4.pc.asks_for(V4.far), V4.pc.is_told_of(V4.far))
    bed.drops(V4.pc.asks_for(V4.elsewhere))
    bed.drops(V4.pc.asks_for(V4.pc._replace(number=9)))
    bed.drops(V4.backup.asks_for(V4.far))


def test_proxy_arp_may_be_set_for_all_interfaces(bed):
    bed.sysctl("ipv4/neigh/dmz/proxy_delay", 0)
    bed.sysctl("ipv4/conf/all/proxy_arp", 1)
    bed.check(V4.backup.asks_for(V4.far), V4.backup.is_told_of(V4.far))


def test_proxy_arp_for_a_private_vlan_answers_for_the_same_link(bed):
    other = V4.pc._replace(number=9)
    bed.sysctl("ipv4/neigh/lan/proxy_delay", 0)
    bed.sysctl("ipv4/conf/lan/proxy_arp_pvlan", 1)
    bed.check(V4.pc.asks_for(other), V4.pc.is_told_of(other))


def test_a_proxy_entry_is_answered_for(bed, ip):
    bed.sysctl(f"{ip.name}/neigh/lan/proxy_delay", 0)
    bed.sysctl("ipv6/conf/lan/proxy_ndp", 1)
    bed.run(f"ip neighbour add proxy {ip.far} dev lan")
    bed.check(ip.pc.asks_for(ip.far), ip.pc.is_told_of(ip.far))
    bed.drops(ip.pc.asks_for(ip.elsewhere))
    bed.forwards(ip.probe(), ip.isp)


def test_a_unicast_solicitation_for_a_proxied_address_is_answered_and_not_forwarded(bed):
    bed.sysctl("ipv6/conf/all/proxy_ndp", 1)
    bed.run(f"ip neighbour add proxy {V6.far} dev lan")
    solicitation = IPv6(src=str(V6.pc), dst=V6.far, hlim=255) / ICMPv6ND_NS(tgt=V6.far)
    bed.check(V6.pc.sends(solicitation), V6.pc.is_told_of(V6.far))


def test_arp_for_another_interfaces_address_is_answered_unless_arp_ignore_is_set(bed):
    request = V4.pc.asks_for(V4.isp.router)
    bed.check(request, V4.pc.is_told_of(V4.isp.router))
    bed.sysctl("ipv4/conf/lan/arp_ignore", 1)
    bed.drops(request)
    bed.check(V4.pc.asks_for(V4.pc.router), V4.pc.is_told_of(V4.pc.router))


def test_arp_ignore_may_silence_an_interface(bed):
    bed.sysctl("ipv4/conf/lan/arp_ignore", 8)
    bed.drops(V4.pc.asks_for(V4.pc.router))
    bed.check(V4.isp.asks_for(V4.isp.router), V4.isp.is_told_of(V4.isp.router))


def test_an_address_that_another_host_has_is_not_used(bed):
    owner = V6.pc._replace(number=60)
    bed.sysctl("ipv6/conf/lan/accept_dad", 1, only=bed.linux)  # the testbed turns it off
    bed.sysctl("ipv6/conf/lan/dad_transmits", 30, only=bed.linux)
    bed.configure(f"address add {owner.interface} dev lan")
    defence = IPv6(src=owner.address, dst="ff02::1", hlim=255) / ICMPv6ND_NA(tgt=owner.address, R=0)
    for router in bed.routers:
        router.send(owner.sends(defence / ICMPv6NDOptDstLLAddr(lladdr=owner.mac), group_mac("ff02::1")))
    bed.warns(owner.address)
    assert "dadfailed" in bed.linux.box.ip("address show dev lan")
    bed.drops(V6.pc.asks_for(owner))
    bed.check(V6.pc.asks_for(V6.pc.router), V6.pc.is_told_of(V6.pc.router))


def test_the_router_defends_its_address_against_a_newcomer(bed):
    own = V6.pc.router.address
    group = solicited_node(own)
    probe = V6.pc.sends(IPv6(src="::", dst=group, hlim=255) / ICMPv6ND_NS(tgt=own), group_mac(group))
    bed.check(probe, Frame("lan", Ether() / IPv6(dst="ff02::1") / ICMPv6ND_NA(tgt=own, S=0)))


@pytest.mark.parametrize("twins", [False, True], ids=["no twin", "twin"])
def test_an_mld_query_draws_a_report(twins):
    group = solicited_node(V6.pc.router)
    header = IPv6(src=V6.pc.link_local, dst=group, hlim=1) / IPv6ExtHdrHopByHop(options=[RouterAlert()])
    query = V6.pc.sends(header / ICMPv6MLQuery2(mladdr=group, mrd=1), group_mac(group))
    record = ICMPv6MLDMultAddrRec(rtype=2, auxdata_len=0, sources_number=0, dst=group)  # excludes no source
    report = IPv6(dst="ff02::16") / IPv6ExtHdrHopByHop() / ICMPv6MLReport2(records=[record])
    with Bed(twins) as bed:
        bed.check(query, Frame("lan", Ether() / report), once=True)
