"""Links, addresses and sysctls, and the frames that programs beside the router must hear."""

import tomllib

import pytest
import tomli_w
from scapy.layers.dhcp import BOOTP
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import ICMPv6ND_RA, ICMPv6NDOptMTU, ICMPv6NDOptPrefixInfo, ICMPv6NDOptSrcLLAddr, IPv6
from scapy.layers.l2 import Dot3, Ether
from scapy.packet import Raw

from linux.network import BROADCAST, V4, V6, Frame, group_mac
from routelet._testbed import wait_until

pytestmark = pytest.mark.root


def test_a_link_that_is_set_down_carries_nothing_until_it_is_set_up(bed, ip):
    inbound = ip.backup.sends(ip.udp(src=ip.backup))
    bed.run(f"ip route add {ip.far_network} via {ip.backup}")
    bed.forwards(ip.probe(), ip.backup)
    bed.sysctl("ipv6/conf/dmz/keep_addr_on_down", 1)
    bed.run("ip link set dmz down")
    bed.forwards(ip.probe(), ip.isp)
    bed.drops(inbound)
    bed.run("ip link set dmz up")
    bed.forwards(inbound, ip.isp)


def test_a_links_mtu_is_obeyed(bed, ip):
    bed.run("ip link set wan mtu 1400")
    bed.check(ip.whole(1401), ip.pc.gets(ip.too_big(1400)))
    bed.forwards(ip.whole(1400), ip.isp)
    bed.run("ip link set wan mtu 1500")
    bed.forwards(ip.whole(1500), ip.isp)


def test_a_links_new_mac_address_is_the_one_that_it_takes_frames_for(bed, ip):
    bed.run("ip link set lan address 02:00:00:00:01:99")
    bed.forwards(ip.pc.sends(ip.udp(), to="02:00:00:00:01:99"), ip.isp)
    bed.drops(ip.probe())


def test_the_ipv6_mtu_of_an_interface_is_obeyed(bed):
    bed.sysctl("ipv6/conf/wan/mtu", 1400)
    bed.check(V6.whole(1401), V6.pc.gets(V6.too_big(1400)))
    bed.forwards(V4.whole(1401), V4.isp)


def test_an_interface_that_does_not_forward_takes_no_ipv4_transit(bed):
    bed.sysctl("ipv4/conf/lan/forwarding", 0)
    bed.drops(V4.probe())
    bed.forwards(V4.backup.sends(V4.udp(src=V4.backup)), V4.isp)
    bed.forwards(V6.probe(), V6.isp)


@pytest.mark.parametrize("scope", ["lan", "all"])
def test_a_strict_rp_filter_drops_a_source_that_belongs_elsewhere(bed, scope):
    spoofed = V4.probe(src=V4.elsewhere)
    bed.forwards(spoofed, V4.isp)
    bed.sysctl(f"ipv4/conf/{scope}/rp_filter", 1)
    bed.drops(spoofed)
    bed.forwards(V4.probe(), V4.isp)
    bed.forwards(V4.isp.sends(V4.udp(src=V4.far, dst=V4.pc)), V4.pc)  # a default route passes


def test_a_loose_rp_filter_drops_only_a_source_with_no_way_back(bed):
    bed.sysctl("ipv4/conf/lan/rp_filter", 2)
    bed.run(f"ip route add blackhole {V4.elsewhere}")
    bed.drops(V4.probe(src=V4.elsewhere))
    bed.forwards(V4.probe(src=V4.backup), V4.isp)


def test_accept_local_is_named_since_a_source_of_the_routers_own_is_still_dropped(bed):
    probe = V4.probe(src=V4.backup.router)
    bed.drops(probe)
    bed.sysctl("ipv4/conf/lan/accept_local", 1)
    bed.drops_what_linux_passes(probe, V4.isp.gets(probe.packet), naming="accept_local")


def test_bc_forwarding_is_named_since_a_directed_broadcast_is_still_not_forwarded(bed):
    probe = V4.probe("172.16.0.255")
    bed.sysctl("ipv4/conf/all/bc_forwarding", 1)
    bed.sysctl("ipv4/conf/lan/bc_forwarding", 1)
    bed.drops_what_linux_passes(
        probe, Frame("dmz", Ether(dst=BROADCAST) / probe.packet), naming="bc_forwarding"
    )


VIRTUAL_MAC = "00:00:5e:00:01:01"


def test_transit_for_a_macvlan_arrives_on_it(bed, ip):
    probe = ip.pc.sends(ip.udp(), to=VIRTUAL_MAC)
    bed.drops(probe)
    bed.run(f"ip link add virtual up link lan address {VIRTUAL_MAC} type macvlan")
    bed.forwards(probe, ip.isp)
    forwarded = bed.routelet.box.forwarded()
    bed.run(*(f"ip -{version} rule add iif lan blackhole" for version in (4, 6)))
    bed.drops(ip.probe())
    bed.forwards(probe, ip.isp)
    assert bed.routelet.box.forwarded() == forwarded
    bed.nft("filter hook forward priority 0", "iifname virtual drop")
    bed.drops(probe)


def test_a_macvlan_has_its_own_rp_filter_and_its_parent_has_the_way_back(bed):
    probe = V4.pc.sends(V4.udp(), to=VIRTUAL_MAC)
    bed.run(f"ip link add virtual up link lan address {VIRTUAL_MAC} type macvlan")
    bed.run("ip address add 10.0.0.254/24 dev virtual")
    bed.sysctl("ipv4/conf/lan/rp_filter", 1)
    bed.forwards(probe, V4.isp)
    for mode, check in ((1, bed.drops), (2, lambda frame: bed.forwards(frame, V4.isp))):
        bed.sysctl("ipv4/conf/virtual/rp_filter", mode)
        check(probe)


def test_a_macvlans_transit_can_take_the_slow_path(bed, ip):
    bed.run(f"ip link add virtual up link lan address {VIRTUAL_MAC} type macvlan")
    bed.run(
        "nft 'table netdev t { chain c { type filter hook ingress device virtual priority 0; counter; }; }'"
    )
    bed.warns("arriving on virtual takes the slow path")
    forwarded = bed.routelet.box.forwarded()
    bed.forwards(ip.pc.sends(ip.udp(), to=VIRTUAL_MAC), ip.isp)
    assert bed.routelet.box.forwarded() > forwarded


def test_a_macvlan_that_takes_frames_by_their_source_is_named(bed):
    bed.run("ip link add picky up link lan type macvlan mode source")
    bed.warns("picky", "gets no frames")


def test_a_link_that_joins_a_bridge_no_longer_routes(bed, ip):
    inbound = ip.backup.sends(ip.udp(src=ip.backup))
    bed.forwards(inbound, ip.isp)
    bed.run("ip link add br1 up address 02:00:00:00:09:01 type bridge", "ip link set dmz master br1")
    bed.sysctl("ipv4/conf/br1/forwarding", 0)
    bed.sysctl("ipv6/conf/br1/disable_ipv6", 1)
    bed.drops(inbound)


def test_an_interface_with_ipv6_disabled_takes_and_sends_none(bed):
    inbound = V6.backup.sends(V6.udp(src=V6.backup))
    bed.forwards(inbound, V6.isp)
    bed.sysctl("ipv6/conf/dmz/disable_ipv6", 1)
    bed.drops(inbound)
    bed.forwards(V6.probe(V6.backup), V6.isp)
    bed.forwards(V4.probe(V4.backup), V4.backup)


def test_an_address_brings_its_network_unless_it_says_noprefixroute(bed, ip):
    own = ip.either("203.0.113.1/24", "2001:db8:f::1/64")
    bed.run(f"ip neighbour add {ip.far} dev dmz lladdr {ip.backup.mac}", f"ip address add {own} dev dmz")
    bed.forwards(ip.probe(), ip.backup)
    bed.run(f"ip address delete {own} dev dmz", f"ip address add {own} dev dmz noprefixroute")
    request = ip.pc.sends(ip.echo_request(ip.pc, own.partition("/")[0]))
    bed.check(request, ip.pc.gets(ip.echo_reply()))
    bed.forwards(ip.probe(), ip.isp)


def test_the_metric_of_an_address_is_that_of_its_network(bed, ip):
    own = ip.either("203.0.113.1/24", "2001:db8:f::1/64")
    bed.run(
        f"ip neighbour add {ip.far} dev dmz lladdr {ip.backup.mac}",
        f"ip address add {own} dev dmz metric 100",
    )
    bed.forwards(ip.probe(), ip.backup)
    bed.run(f"ip route add {ip.far_network} via {ip.isp2} metric 50")
    bed.forwards(ip.probe(), ip.isp2)


def test_a_route_with_a_low_metric_beats_a_connected_ipv6_network(bed):
    bed.run(f"ip route add {V6.backup.interface.network} via {V6.isp2} metric 50")
    bed.forwards(V6.probe(V6.backup), V6.isp2)


def test_an_address_with_a_peer_is_the_routers_and_leads_to_the_peer(bed, ip):
    own = ip.either("10.255.0.1", "2001:db8:9::1")
    bed.run(
        f"ip neighbour add {ip.far} dev dmz lladdr {ip.backup.mac}",
        f"ip address add {own} peer {ip.far} dev dmz",
    )
    bed.forwards(ip.probe(), ip.backup)
    bed.check(ip.pc.sends(ip.echo_request(ip.pc, own)), ip.pc.gets(ip.echo_reply(src=own)))


def test_an_imported_configuration_gives_each_address_the_way_that_it_had(bed, ip, tmp_path):
    own = ip.either("203.0.113.1/24 metric 100", "2001:db8:f::1/64")
    bed.linux.box.ip(f"address add {own} dev dmz", f"route add {ip.far_network} via {ip.isp2} metric 50")
    dump = tmp_path / "linux.txt"
    dump.write_text(bed.linux.box.ip("-d address", "route show table all", "rule", "-6 rule"))
    imported, router = (
        tomllib.loads(bed.routelet.daemon.cli("config", "import", dump).stdout),
        bed.routelet.router,
    )
    config = tomllib.loads(router.config.show())
    for name, interface in config["interfaces"].items():  # the ports are not the kernel's devices
        kept = {key: interface[key] for key in ("port", "mac")}
        imported["interfaces"][name] = imported["interfaces"].get(name, {}) | kept
    router.config.apply(text=tomli_w.dumps(config | imported))
    bed.forwards(ip.probe(), ip.isp2)
    bed.forwards(ip.probe(ip.backup), ip.backup)


def test_advertisements_are_obeyed_where_the_operator_allows_them_whatever_changes_later(bed):
    gateway = V6.backup
    for key, value in {"accept_ra": 2, "autoconf": 1, "ra_defrtr_metric": 5}.items():
        bed.sysctl(f"ipv6/conf/dmz/{key}", value)
    bed.configure(
        f"neigh replace {gateway.link_local} dev dmz lladdr {gateway.mac}",
        "address add 10.255.0.1/24 dev dmz",
    )
    for router in bed.routers:
        wait_until(
            lambda box=router.box: "10.255.0.1" in box.ip("address"), "the address to reach the kernel"
        )
    bed.check([advertisement(gateway), V6.probe()], gateway.gets(V6.udp()))
    own = "2001:db8:a::ff:fe00:301"
    bed.check(V6.pc.sends(V6.echo_request(V6.pc, own)), V6.pc.gets(V6.echo_reply(src=own)))
    bed.check(V6.whole(1401), V6.pc.gets(V6.too_big(1400)))
    bed.check([advertisement(gateway, lifetime=0), V6.probe()], V6.isp.gets(V6.udp()))


def test_advertisements_are_otherwise_ignored(bed):
    bed.check([advertisement(V6.backup, prefix="2001:db8:f::"), V6.probe()], V6.isp.gets(V6.udp()))
    bed.forwards(V6.probe(), V6.isp)


def advertisement(host, lifetime=600, prefix="2001:db8:a::"):
    message = IPv6(src=host.link_local, dst="ff02::1", hlim=255) / ICMPv6ND_RA(routerlifetime=lifetime)
    options = (
        ICMPv6NDOptPrefixInfo(prefix=prefix)
        / ICMPv6NDOptMTU(mtu=1400)
        / ICMPv6NDOptSrcLLAddr(lladdr=host.mac)
    )
    return host.sends(message / options, group_mac("ff02::1"))


def listen(bed, device, protocol):
    for router in bed.routers:
        router.add_packet_socket("socket", device, protocol)


@pytest.mark.parametrize(
    ("protocol", "to"),
    [
        pytest.param(0x88CC, "01:80:c2:00:00:0e", id="LLDP"),
        pytest.param(0x8809, "01:80:c2:00:00:02", id="LACP"),
        pytest.param(0x888E, "01:80:c2:00:00:03", id="EAPOL"),
        pytest.param(0x888E, None, id="unicast EAPOL"),
        pytest.param(0x8863, BROADCAST, id="PPPoE initiation"),
        pytest.param(0x8863, None, id="PPPoE offer"),
        pytest.param(0x8864, None, id="PPPoE session"),
    ],
)
def test_a_program_hears_a_link_layer_protocol(bed, protocol, to):
    listen(bed, "wan", protocol)
    frame = V4.isp.sends(Raw(bytes(46)), to, type=protocol)
    bed.check(frame, Frame("socket", Ether(type=protocol)))


@pytest.mark.parametrize(
    ("to", "llc"),
    [("01:80:c2:00:00:00", "424203"), ("01:00:0c:cc:cc:cc", "aaaa0300000c2000")],
    ids=["STP", "CDP"],
)
def test_a_program_hears_a_protocol_over_llc(bed, to, llc):
    listen(bed, "wan", 0x0004)
    frame = Frame("wan", Dot3(src=V4.isp.mac, dst=to) / Raw(bytes.fromhex(llc).ljust(46, b"\0")))
    bed.check(frame, Frame("socket", Dot3(dst=to)))


def test_a_program_hears_a_group_that_it_has_joined(bed, ip):
    group = ip.either("239.1.2.3", "ff05::1:3")
    for router in bed.routers:
        router.add_udp_socket("socket", ip.version, 7000, group, "lan")
    bed.check(ip.pc.sends(ip.udp(group), group_mac(group)), Frame("socket", ip.udp().lastlayer()))


@pytest.mark.parametrize("dst", ["255.255.255.255", "10.0.0.255"])
def test_a_program_hears_a_broadcast(bed, dst):
    for router in bed.routers:
        router.add_udp_socket("socket", 4, 7000)
    bed.check(V4.pc.sends(V4.udp(dst), BROADCAST), Frame("socket", V4.udp().lastlayer()))


def test_a_dhcp_client_hears_an_offer_to_an_address_that_it_does_not_have_yet(bed):
    bed.configure(f"address delete {V4.backup.router.interface} dev dmz")
    listen(bed, "dmz", 0x0800)
    request = IP(src="0.0.0.0", dst="255.255.255.255") / UDP(sport=68, dport=67)
    discovery = Ether(src=V4.backup.router.mac, dst=BROADCAST) / request
    bed.check(Frame("socket", discovery), Frame("dmz", discovery))
    offer = IP(src=str(V4.backup), dst="172.16.0.77") / UDP(sport=67, dport=68)
    offer /= BOOTP(op=2, chaddr=bytes.fromhex(V4.backup.router.mac.replace(":", "")).ljust(16, b"\0"))
    bed.check(V4.backup.sends(offer), Frame("socket", Ether() / offer), places=["socket"])


def test_bfd_hears_its_own_echo_return(bed):
    listen(bed, "wan", 0x0800)
    echo = IP(src=str(V4.isp.router), dst=str(V4.isp.router), ttl=254) / UDP(sport=3785, dport=3785)
    bed.check(V4.isp.sends(echo), Frame("socket", Ether() / echo))


@pytest.mark.parametrize("to", ["02:00:00:00:01:77", BROADCAST], ids=["another host", "broadcast"])
def test_a_frame_that_is_not_for_the_router_alone_is_not_forwarded(bed, ip, to):
    bed.check([ip.pc.sends(ip.udp(ip.elsewhere), to), ip.probe()], ip.isp.gets(ip.udp()))
