"""Each type of tunnel, with each family inside. Scapy makes and reads the frames."""

from collections import Counter
from ipaddress import IPv4Address
from typing import NamedTuple

import pytest
from scapy.layers.inet import ICMP, IP, UDP, defragment
from scapy.layers.inet6 import ICMPv6PacketTooBig, IPv6, IPv6ExtHdrDestOpt
from scapy.layers.l2 import ARP, GRE, Ether
from scapy.layers.vxlan import VXLAN

from routelet import Rule
from routelet._daemon.kernel.findings import Findings
from routelet._engine import _native
from routelet._engine.state import Diversion
from routelet.packet import udp
from support.rig import Rig

LOCAL = {4: "192.0.2.1", 6: "2001:db8:1::1"}
GATEWAY = {4: "192.0.2.2", 6: "2001:db8:1::2"}
REMOTE = {4: "198.51.100.7", 6: "2001:db8:7::7"}
PC = {4: "10.0.0.2", 6: "2001:db8::2"}
PEER = {4: "10.255.0.2", 6: "2001:db8:ff::2"}
FAR = {4: "10.2.0.9", 6: "2001:db8:2::9"}
OUR_MAC, PEER_MAC = "02:00:00:00:ff:01", "02:00:00:00:ff:02"
ECT0, CE = 2, 3


def ip(version, src, dst, ttl=64, ecn=0):
    if version == 4:
        return IP(src=src, dst=dst, ttl=ttl, tos=ecn, id=0, flags="DF")
    return IPv6(src=src, dst=dst, hlim=ttl, tc=ecn)


def outward(version, length=100, sport=7, **fields):
    packet = ip(version, PC[version], FAR[version], **fields) / UDP(sport=sport, dport=7)
    return packet / bytes(length - len(packet))


def inward(version, **fields):
    return ip(version, FAR[version], PC[version], **fields) / UDP(sport=7, dport=7)


class Tunnel(NamedTuple):
    type: str
    version: int
    overhead: int
    fields: dict = {}  # noqa: RUF012

    def shim(self, inner, macs=(PEER_MAC, OUR_MAC), sport=50000):
        if self.type == "vxlan":
            header = VXLAN(flags=8, vni=self.fields["id"]) / Ether(src=macs[0], dst=macs[1])
            return UDP(sport=sport, dport=self.fields["dstport"]) / header / inner
        if "gre" in self.type:
            key = {"key_present": 1, "key": self.fields["key"]} if "key" in self.fields else {}
            return GRE(**key, proto=0x0800 if inner.version == 4 else 0x86DD) / inner
        return inner

    def from_remote(self, inner, src=None, **fields):
        return ip(self.version, src or REMOTE[self.version], LOCAL[self.version], **fields) / self.shim(inner)


GRE4, GRE6 = Tunnel("gre", 4, 28, {"key": 7}), Tunnel("ip6gre", 6, 48, {"key": 0})
VXLAN4, VXLAN6 = (Tunnel("vxlan", v, size, {"id": 7, "dstport": 4789}) for v, size in ((4, 50), (6, 70)))
SIT, IP6TNL = Tunnel("sit", 4, 20), Tunnel("ip6tnl", 6, 40)
TUNNELS = [GRE4, Tunnel("gre", 4, 24), GRE6, SIT, IP6TNL, VXLAN4, VXLAN6]


def each(*tunnels):
    return pytest.mark.parametrize(
        "tunnel", tunnels or TUNNELS, ids=lambda each: f"{each.type}{each.overhead}"
    )


both_inside = pytest.mark.parametrize("version", [4, 6])


def add(net, tunnel, name="tun", **fields):
    ends = {"local": LOCAL[tunnel.version], "remote": REMOTE[tunnel.version]}
    own = {"mac": OUR_MAC} if tunnel.type == "vxlan" else {}
    net.router.interfaces.add(name, type=tunnel.type, **ends | own | tunnel.fields | fields)


@pytest.fixture
def net(tunnel):
    with Rig() as net:
        net.lan = net.plug("lan", "10.0.0.1/24", "2001:db8::1/64", known=PC.values())
        net.wan = net.plug("wan", f"{LOCAL[4]}/24", f"{LOCAL[6]}/64", known=GATEWAY.values())
        for gateway in GATEWAY.values():
            net.router.routes.add("default", via=gateway)
        add(net, tunnel, addresses=["10.255.0.1/30", "2001:db8:ff::1/64"])
        for version in (4, 6):
            if tunnel.type == "vxlan":
                net.router.neighbours.add(PEER[version], dev="tun", lladdr=PEER_MAC)
            net.router.routes.add(FAR[version], via=PEER[version])
        net.advance(30)
        net.wan.raw()  # a VXLAN's announcements
        yield net


def mtu_told(net):
    error = net.lan.one()
    return error[ICMP].nexthopmtu if ICMP in error else error[ICMPv6PacketTooBig].mtu


@each()
@both_inside
def test_a_packet_is_wrapped(net, tunnel, version):
    net.lan.send(outward(version, ttl=9, ecn=ECT0))
    sent = net.wan.one().payload
    ttl = 8 if tunnel.type in ("gre", "sit") else 64
    outer = ip(tunnel.version, LOCAL[tunnel.version], REMOTE[tunnel.version], ttl, ECT0)
    expected = outer / tunnel.shim(outward(version, ttl=8, ecn=ECT0), (OUR_MAC, PEER_MAC), sent[UDP].sport)
    if tunnel.version == 6:
        expected.fl = sent.fl
    elif tunnel.type == "vxlan":
        expected[UDP].chksum = 0
    assert bytes(sent) == bytes(expected)


@each()
@both_inside
def test_a_packet_is_unwrapped_with_the_congestion_that_it_met(net, tunnel, version):
    net.wan.send(tunnel.from_remote(inward(version)), tunnel.from_remote(inward(version, ecn=ECT0), ecn=CE))
    expected = [inward(version, ttl=63), inward(version, ttl=63, ecn=CE)]
    assert [bytes(frame.payload) for frame in net.lan.frames()] == [*map(bytes, expected)]
    net.wan.send(tunnel.from_remote(inward(version), ecn=CE))
    assert (net.lan.raw(), net.drops()) == ([], {"bad_tunnel": 1})


@each()
def test_only_the_remote_end_with_the_right_key_is_heard(net, tunnel):
    others = [{"key": 8}, {"id": 8}, {"dstport": 8472}]
    strangers = [tunnel._replace(fields=tunnel.fields | other).from_remote(inward(4)) for other in others]
    strangers = [each for each in strangers if bytes(each) != bytes(tunnel.from_remote(inward(4)))]
    net.wan.send(tunnel.from_remote(inward(4), src=GATEWAY[tunnel.version]), *strangers)
    assert net.lan.raw() == []
    assert sum(net.drops().values()) == 1 + len(strangers)


@each(GRE4, VXLAN6)
def test_tunnels_with_the_same_ends_are_told_apart_by_their_keys(net, tunnel):
    other = tunnel._replace(fields=tunnel.fields | {next(iter(tunnel.fields)): 8})
    add(net, other, "other")
    net.wan.send(other.from_remote(inward(4)))
    assert [net.router.stats().interfaces[name].rx_packets for name in ("tun", "other")] == [0, 1]


@each(GRE4)
def test_a_burst_for_several_kinds_of_tunnel_keeps_its_order(net, tunnel):
    add(net, SIT, "other")
    net.router.rules.add(priority=10, ipproto="udp", sport="3-5", table=7)
    net.router.routes.add("0.0.0.0/0", dev="other", table=7)
    ports = [1, 2, 3, 6, 4, 5, 7]
    net.lan.send(*(outward(4, sport=port) for port in ports))
    sent = [(frame[UDP].sport, GRE not in frame) for frame in map(Ether, net.wan.raw())]
    assert sent == [(port, 3 <= port <= 5) for port in ports]


@each(GRE4, VXLAN6)
def test_the_outer_packets_follow_each_change_of_routes_and_rules_and_are_counted(net, tunnel):
    version, router = tunnel.version, net.router
    spare = {4: "192.0.3.2", 6: "2001:db8:3::2"}
    other = net.plug("other", "192.0.3.1/24", "2001:db8:3::1/64", known=spare.values())

    def way():
        net.wan.raw(), other.raw()
        before = sum(rule.packets for rule in router.rules)
        net.lan.send(outward(4))
        assert sum(rule.packets for rule in router.rules) == before + 2
        return [len(peer.raw()) for peer in (net.wan, other)]

    assert way() == [1, 0]
    router.routes.add(REMOTE[version], via=spare[version])
    assert way() == [0, 1]
    router.routes.add("default", via=GATEWAY[version], table=7)
    router.rules.add(priority=10, dst=REMOTE[version], table=7)
    assert way() == [1, 0]
    router.rules.delete(priority=10)
    assert way() == [0, 1]
    router.interfaces.set("other", up=False)
    assert way() == [1, 0]


@each(SIT, IP6TNL)
def test_a_mode_limits_a_tunnel_to_one_family(net, tunnel):
    net.router.interfaces.delete("tun")
    for version, mode in zip(
        (6, 4), ("ip6ip", "ipip") if tunnel is SIT else ("ip6ip6", "ipip6"), strict=True
    ):
        add(net, tunnel, f"only{version}", mode=mode)
        net.wan.send(tunnel.from_remote(inward(4)), tunnel.from_remote(inward(6)))
    assert [frame.version for frame in net.lan.frames()] == [6, 4, 6]
    assert net.drops() == {"tunnel_family": 1}


@each(GRE6, IP6TNL)
def test_the_option_that_linux_adds_in_ipv6_is_passed_over(net, tunnel):
    packet = tunnel.from_remote(inward(6))
    options = IPv6ExtHdrDestOpt(nh=IPv6(bytes(packet)).nh)
    net.wan.send(ip(6, REMOTE[6], LOCAL[6]) / options / packet.payload)
    assert bytes(net.lan.one().payload) == bytes(inward(6, ttl=63))


@pytest.mark.parametrize(
    ("tunnel", "layer", "fields", "reason"),
    [
        (GRE4, GRE, {"chksum_present": 1}, "bad_tunnel"),
        (GRE4, GRE, {"seqnum_present": 1}, "bad_tunnel"),
        (GRE4, GRE, {"proto": 0x6558}, "tunnel_family"),
        (GRE4, GRE, {"proto": 0x86DD}, "truncated"),
        (VXLAN4, UDP, {"chksum": 1}, "bad_tunnel"),
        (VXLAN6, UDP, {"chksum": 0}, "bad_tunnel"),
        (VXLAN4, UDP, {"len": 20}, "bad_tunnel"),
        (VXLAN4, VXLAN, {"flags": 0x88}, "bad_tunnel"),
        (VXLAN4, Ether, {"dst": PEER_MAC}, "other_host"),
        (VXLAN4, IP, {"flags": "MF"}, "tunnel_fragment"),
    ],
)
def test_an_unsound_packet_is_dropped_by_name(net, tunnel, layer, fields, reason):
    packet = tunnel.from_remote(inward(4))
    for key, value in fields.items():
        setattr(packet[layer], key, value)
    net.wan.send(packet)
    assert (net.lan.raw(), net.drops()) == ([], {reason: 1})


@each(VXLAN4)
def test_a_vxlan_resolves_its_neighbours_and_answers_theirs(net, tunnel):
    net.router.neighbours.delete(PEER[4], dev="tun")
    net.lan.send(outward(4))
    assert {frame[ARP].pdst for frame in net.wan.frames()} == {PEER[4]}
    net.wan.send(tunnel.from_remote(ARP(hwsrc=PEER_MAC, psrc=PEER[4], pdst="10.255.0.1")))
    assert {bytes(frame[VXLAN].payload)[:6].hex(":") for frame in net.wan.frames()} == {PEER_MAC}
    assert net.router.stats().forwarded == 1


@each()
def test_flows_spread_over_the_underlays_next_hops_and_each_keeps_to_one(net, tunnel):
    gateways = [GATEWAY[tunnel.version][:-1] + host for host in "34"]
    for host, gateway in enumerate(gateways):
        net.router.neighbours.add(gateway, dev="wan", lladdr=f"02:00:00:00:01:0{host}")
    net.router.routes.add(REMOTE[tunnel.version], nexthops=[{"via": gateway} for gateway in gateways])
    flows = [outward(4, sport=sport) for sport in range(1000, 1060)]
    net.lan.send(*flows, *flows)
    frames = net.wan.frames()
    assert frames[:60] == frames[60:]
    assert min(Counter(frame.dst for frame in frames).values()) in range(30, 61)
    if tunnel.version == 6:
        assert len({frame.fl for frame in frames}) > 55
    if tunnel.type == "vxlan":
        assert len({frame.sport for frame in frames if frame.sport >= 49152}) > 55


@each()
@both_inside
def test_the_mtu_follows_the_link_and_for_ten_minutes_an_error_from_the_path(net, tunnel, version):
    net.router.interfaces.set("wan", mtu=1450)
    net.lan.send(outward(version, 1450 - tunnel.overhead + 1), outward(version, 1450 - tunnel.overhead))
    sent = net.wan.one().payload
    assert (mtu_told(net), len(sent)) == (1450 - tunnel.overhead, 1450)

    error = ICMP(type=3, code=4, nexthopmtu=1400) if tunnel.version == 4 else ICMPv6PacketTooBig(mtu=1400)
    net.wan.send(
        ip(tunnel.version, GATEWAY[tunnel.version], LOCAL[tunnel.version]) / error / bytes(sent)[:500]
    )
    net.advance(599)
    net.wan.raw()
    net.lan.send(outward(version, 1400 - tunnel.overhead + 1))
    assert (mtu_told(net), net.wan.raw()) == (1400 - tunnel.overhead, [])
    net.advance(2)
    net.lan.send(outward(version, 1400 - tunnel.overhead + 1))
    assert len(net.wan.one().payload) == 1401


@each(GRE4)
def test_an_error_about_another_key_or_with_a_wrong_sum_teaches_nothing(net, tunnel):
    for key, fields in ((8, {}), (7, {"chksum": 1})):
        quoted = ip(4, LOCAL[4], REMOTE[4]) / GRE(key_present=1, key=key) / outward(4)
        net.wan.send(ip(4, GATEWAY[4], LOCAL[4]) / ICMP(type=3, code=4, nexthopmtu=600, **fields) / quoted)
    net.lan.send(outward(4, 1472))
    assert len(net.wan.one().payload) == 1500


@each(SIT, GRE4)
def test_ipv6_keeps_its_least_mtu_over_a_narrower_path(net, tunnel):
    net.router.routes.add(REMOTE[4], via=GATEWAY[4], mtu=1000)
    net.lan.send(outward(6, 1281), outward(6, 1280))
    (whole,) = defragment([frame.payload for frame in net.wan.frames()])
    assert (mtu_told(net), bytes(whole)[-1280:]) == (1280, bytes(outward(6, 1280, ttl=63)))


@each(GRE4, VXLAN6)
def test_carrier_follows_the_route_the_link_and_the_local_address(net, tunnel):
    r, remote, local = net.router, REMOTE[tunnel.version], net.router.addresses.find(LOCAL[tunnel.version])
    r.routes.add(FAR[4], type="prohibit", metric=9)
    for cut, mend in [
        (lambda: r.routes.add(remote, type="blackhole"), lambda: r.routes.delete(remote)),
        (lambda: net.wan.set_up(False), lambda: net.wan.set_up(True)),
        (lambda: r.addresses.delete(local), lambda: r.addresses.add(local)),
    ]:
        for change, carrier in ((cut, False), (mend, True)):
            with r.events("interface") as events:
                change()
                assert r.trace(bytes(outward(4)), iif="lan").reason == (None if carrier else "prohibit_route")
                assert events.wait(name="tun", timeout=1).value.carrier == carrier


@each(GRE4)
def test_a_tunnel_has_carrier_only_while_the_one_under_it_has(net, tunnel):
    add(net, tunnel, "upper", local="10.255.0.1", remote=FAR[4], key=9)
    net.router.routes.add("10.9.0.0/16", dev="upper")
    net.router.routes.replace("default", via=GATEWAY[4], table=100)
    net.router.rules.add(priority=10, dst=REMOTE[4], table=100)
    net.router.routes.delete("0.0.0.0/0")
    assert net.router.interfaces.find("upper").carrier
    net.wan.set_up(False)
    assert not net.router.interfaces.find("upper").carrier
    net.wan.set_up(True)
    assert net.router.routes.lookup("10.9.0.1").dev == "upper"


@each(GRE4, VXLAN4)
def test_a_tunnel_that_is_routed_through_itself_drops_by_name_until_that_is_mended(net, tunnel):
    net.router.routes.add(REMOTE[4], via=PEER[4])
    net.lan.send(outward(4))
    assert (net.wan.raw(), net.drops()) == ([], {"tunnel_loop": 1})
    assert net.router.trace(bytes(outward(4)), iif="lan").reason == "tunnel_loop"
    net.router.routes.delete(REMOTE[4])
    net.lan.send(outward(4, 1500 - tunnel.overhead))
    assert len(net.wan.one().payload) == 1500


@each(GRE4, GRE6)
def test_dev_puts_the_underlay_in_its_vrf(net, tunnel):
    net.router.interfaces.delete("tun")
    net.router.vrfs.add("red", table=10)
    version = tunnel.version
    isp = net.plug("isp", f"{LOCAL[4]}/24", f"{LOCAL[6]}/64", known=GATEWAY.values(), vrf="red")
    add(net, tunnel, dev="isp")
    net.router.routes.add(FAR[4], dev="tun")
    assert not net.router.interfaces.find("tun").carrier
    net.router.routes.add("default", via=GATEWAY[version], vrf="red")
    net.lan.send(outward(4))
    assert (isp.one().payload.dst, net.wan.raw()) == (REMOTE[version], [])
    for peer in (net.wan, isp):
        peer.send(tunnel.from_remote(inward(4)))
    assert (len(net.lan.raw()), net.drops()) == (1, {"no_twin": 1})


@each(GRE4)
def test_a_tunnel_with_a_dev_leaves_by_no_other(net, tunnel):
    add(net, tunnel, "bound", key=9, dev="lan")
    assert not net.router.interfaces.find("bound").carrier
    net.router.routes.add("default", via=PC[4], table=100)
    net.router.rules.add(priority=10, oif="lan", table=100)
    assert net.router.interfaces.find("bound").carrier


@each(GRE4)
def test_a_tunnel_with_a_dev_that_takes_the_default_route_loops_and_leaks_nothing(net, tunnel):
    add(net, tunnel, "bound", key=9, dev="wan")
    net.router.routes.add("128.0.0.0/1", dev="bound")
    for _ in range(3):
        assert net.router.trace(bytes(ip(4, PC[4], "203.0.113.9") / UDP()), iif="lan").reason == "tunnel_loop"
        assert net.router.interfaces.find("bound").carrier
        net.advance(1)


@each(IP6TNL)
def test_a_loop_is_named_at_the_least_mtu_too(net, tunnel):
    net.router.interfaces.set("tun", mtu=1280)
    net.router.routes.add(REMOTE[6], dev="tun")
    net.lan.send(outward(4))
    assert net.drops() == {"tunnel_loop": 1}


@each(VXLAN4, VXLAN6)
def test_carrier_follows_a_rule_for_the_port(net, tunnel):
    remote = REMOTE[tunnel.version]
    net.router.routes.add(remote, type="unreachable")
    net.router.routes.add(remote, via=GATEWAY[tunnel.version], table=100)
    net.router.rules.add(priority=10, dst=remote, ipproto="udp", dport=4789, table=100)
    net.lan.send(outward(4))
    assert net.wan.one().payload.dst == remote


@each(GRE4)
def test_a_rule_can_refuse_the_outer_packets_in_a_vrf(net, tunnel):
    net.router.vrfs.add("red", table=10)
    isp = net.plug("isp", f"{LOCAL[4]}/24", known=[GATEWAY[4]], vrf="red")
    net.router.routes.add("default", via=GATEWAY[4], vrf="red")
    add(net, tunnel, "red0", dev="isp")
    net.router.rules.add(priority=10, iif="isp", src=REMOTE[4], type="blackhole")
    isp.send(tunnel.from_remote(inward(4)))
    assert (net.lan.raw(), net.drops()) == ([], {"blackhole_rule": 1})


@each(GRE4)
def test_tunnels_that_differ_only_in_their_devs_each_take_what_arrives_there(net, tunnel):
    isps = [net.plug(f"isp{n}") for n in range(2)]
    for n in range(2):
        add(net, tunnel, f"by{n}", dev=f"isp{n}")
    for count, peer in enumerate((net.wan, *isps), 1):
        peer.send(*[tunnel.from_remote(inward(4))] * count)
    assert [net.router.stats().interfaces[name].rx_packets for name in ("tun", "by0", "by1")] == [1, 2, 3]


@each(GRE4)
def test_more_policies_than_can_be_told_apart_let_nothing_through_in_clear(net, tunnel):
    matches = (
        Rule(priority=0, type="nop", dst=IPv4Address(REMOTE[4]) + n) for n in range(_native.MAX_RULES + 1)
    )
    net.engine.slow_path.divert("test", [Diversion(each, own=True) for each in matches])
    assert net.router.trace(udp(src="10.255.0.1", dst=FAR[4])).frames == ()


@each(GRE4)
def test_an_inbound_policy_in_a_vrfs_namespace_stops_only_what_arrives_there(net, tunnel):
    net.router.vrfs.add("red", table=10)
    isp = net.plug("isp", f"{LOCAL[4]}/24", known=[GATEWAY[4]], vrf="red")
    net.router.routes.add("default", via=GATEWAY[4], vrf="red")
    add(net, tunnel, "red0", dev="isp")
    net.router.routes.replace(FAR[4], dev="red0")
    findings = Findings(vrf="red")
    findings.forbid_unwrapping()
    net.engine.slow_path.divert("test", findings.diversions)
    for peer in (isp, net.wan):
        peer.send(tunnel.from_remote(inward(4)))
    net.lan.send(outward(4))
    assert (len(net.lan.raw()), len(isp.raw()), net.drops()) == (1, 1, {"unsupported": 1})
