"""What an ipip tunnel puts on the wire and takes from it. Scapy makes and reads the frames."""

import pytest
from scapy.layers.inet import ICMP, IP, UDP, IPOption_NOP, defragment
from scapy.layers.inet6 import IPv6

from routelet import InvalidError, Rule
from routelet._engine.state import Diversion
from routelet.packet import udp
from support.rig import Rig

LOCAL, REMOTE, PC, FAR = "192.0.2.1", "198.51.100.7", "10.0.0.2", "10.2.0.9"
NOT_ECT, ECT1, ECT0, CE = range(4)


@pytest.fixture
def net():
    with Rig() as rig:
        rig.lan = rig.plug("lan", "10.0.0.1/24", "2001:db8::1/64", known=[PC])
        rig.wan = rig.plug("wan", f"{LOCAL}/24", known=["192.0.2.2"])
        rig.router.routes.add("default", via="192.0.2.2")
        rig.router.interfaces.add("tun", type="ipip", local=LOCAL, remote=REMOTE, addresses=["10.255.0.1/30"])
        rig.router.routes.add("10.2.0.0/16", dev="tun")
        yield rig


def outward(size=0, **fields):
    return IP(src=PC, dst=FAR, **fields) / UDP(sport=7, dport=7) / bytes(size)


def inward(**fields):
    return IP(src=FAR, dst=PC, **fields) / UDP(sport=7, dport=7)


def from_remote(inner, **fields):
    return IP(**{"src": REMOTE, "dst": LOCAL, "proto": 4} | fields) / inner


def to_remote(inner, **fields):
    return bytes(IP(src=LOCAL, dst=REMOTE, id=0, flags="DF", **fields) / inner)


def test_a_packet_is_wrapped_with_its_own_ttl_and_no_dscp(net):
    net.lan.send(outward(ttl=9, tos=0xB8))
    assert bytes(net.wan.one().payload) == to_remote(outward(ttl=8, tos=0xB8), ttl=8)
    assert net.router.stats().interfaces["tun"].tx_packets == net.router.stats().forwarded == 1


def test_a_tunnel_may_have_its_own_ttl(net):
    net.router.interfaces.add("fixed", type="ipip", local=LOCAL, remote="198.51.100.8", ttl=200)
    net.router.routes.replace("10.2.0.0/16", dev="fixed")
    net.lan.send(outward(ttl=2))
    assert [layer.ttl for layer in net.wan.one().iterpayloads() if isinstance(layer, IP)] == [200, 1]


@pytest.mark.parametrize("options", [[], [IPOption_NOP()] * 4])
def test_a_packet_is_unwrapped_and_routed_as_coming_from_the_tunnel(net, options):
    net.wan.send(from_remote(inward(), ttl=1, options=options))
    assert bytes(net.lan.one().payload) == bytes(inward(ttl=63))
    assert net.router.stats().interfaces["tun"].rx_packets == 1
    net.router.rules.add(priority=10, iif="tun", type="blackhole")
    net.wan.send(from_remote(inward()))
    assert net.drops() == {"blackhole_rule": 1}


def test_bursts_keep_their_order_in_both_directions(net):
    net.lan.send(*(outward(id=n) for n in range(200)))
    assert [frame.payload.payload.id for frame in net.wan.frames()] == [*range(200)]
    net.wan.send(*(from_remote(inward(id=n)) for n in range(200)))
    assert [frame.id for frame in net.lan.frames()] == [*range(200)]


@pytest.mark.parametrize(("inner", "outer"), [(NOT_ECT, NOT_ECT), (ECT1, ECT1), (ECT0, ECT0), (CE, ECT0)])
def test_the_outer_header_takes_the_inner_ones_ecn(net, inner, outer):
    net.lan.send(outward(tos=inner))
    assert net.wan.one().tos == outer


def test_congestion_on_the_way_reaches_the_inner_header(net):
    figure_4_of_rfc_6040 = {
        NOT_ECT: [NOT_ECT, NOT_ECT, NOT_ECT, None],
        ECT1: [ECT1, ECT1, ECT1, CE],
        ECT0: [ECT0, ECT1, ECT0, CE],
        CE: [CE] * 4,
    }
    for inner, row in figure_4_of_rfc_6040.items():
        for outer, result in enumerate(row):
            net.wan.send(from_remote(inward(tos=0x20 | inner), tos=outer))
            expected = [] if result is None else [bytes(inward(tos=0x20 | result, ttl=63))]
            assert [bytes(frame.payload) for frame in net.lan.frames()] == expected


@pytest.mark.parametrize(
    ("packet", "reason"),
    [
        (from_remote(inward(), src="198.51.100.8"), "no_twin"),
        (from_remote(inward(), dst="10.0.0.1"), "no_twin"),
        (from_remote(inward(), flags="MF"), "tunnel_fragment"),
        (from_remote(b"\x45"), "bad_tunnel"),
        (from_remote(inward(len=100)), "truncated"),
        (from_remote(inward(chksum=1, tos=ECT0), tos=CE), "bad_checksum"),
        (from_remote(IPv6(src="2001:db8:2::1", dst="2001:db8::2", fl=0)), "bad_header"),
        (from_remote(IP(src="10.0.0.1", dst=PC)), "martian_source"),
        (from_remote(from_remote(from_remote(from_remote(from_remote(inward()))))), "too_deep"),
    ],
)
def test_what_is_not_the_tunnels_or_is_unsound_goes_no_further(net, packet, reason):
    net.wan.send(packet)
    assert (net.lan.raw(), net.drops()) == ([], {reason: 1})


def test_a_vrf_that_has_the_local_address_cannot_reach_the_tunnel(net):
    net.router.vrfs.add("red", table=10)
    net.plug("customer", f"{LOCAL}/24", vrf="red").send(from_remote(inward()))
    assert (net.lan.raw(), net.drops()) == ([], {"no_twin": 1})


def test_a_tunnel_in_a_vrf_joins_it_across_the_main_table(net):
    net.router.vrfs.add("red", table=10)
    customer = net.plug("customer", "10.0.0.1/24", vrf="red", known=[PC])
    net.router.interfaces.set("tun", vrf="red")
    net.router.routes.add("default", dev="tun", vrf="red")
    customer.send(outward())
    assert bytes(net.wan.one().payload) == to_remote(outward(ttl=63), ttl=63)
    net.wan.send(from_remote(inward()))
    assert (customer.one()[IP].dst, net.lan.raw()) == (PC, [])


def test_a_tunnel_that_is_down_or_deleted_takes_nothing(net):
    net.router.interfaces.set("tun", up=False)
    net.wan.send(from_remote(inward()))
    net.router.interfaces.delete("tun")
    net.wan.send(from_remote(inward()))
    assert (net.lan.raw(), net.drops()) == ([], {"interface_down": 1, "no_twin": 1})


def test_each_of_many_tunnels_gets_its_own_packets(net):
    remotes = {f"t{n}": f"198.18.{n // 250}.{n % 250 + 1}" for n in range(1000)}
    with net.router.transaction() as tx:
        for name, remote in remotes.items():
            tx.interfaces.add(name, type="ipip", local=LOCAL, remote=remote)
    for remote in remotes.values():
        net.wan.send(from_remote(IP(src=FAR, dst="10.0.0.1"), src=remote))
    counters = net.router.stats().interfaces
    assert {counters[name].rx_packets for name in remotes} == {1}


@pytest.mark.parametrize(("underlay", "mtu"), [(1500, 1480), (1400, 1380)])
def test_a_long_packet_draws_an_error_or_is_cut_before_it_is_wrapped(net, underlay, mtu):
    net.router.interfaces.set("wan", mtu=underlay)
    net.lan.send(outward(mtu - 28, flags="DF"))
    assert len(net.wan.one().payload) == underlay
    net.lan.send(outward(mtu - 27, flags="DF"))
    assert net.lan.one()[ICMP].nexthopmtu == mtu
    net.lan.send(outward(1472))
    (whole,) = defragment([frame.payload.payload for frame in net.wan.frames()])
    assert bytes(whole) == bytes(outward(1472, ttl=63))


def test_ipv6_is_not_carried(net):
    net.router.routes.add("2001:db8:2::/48", dev="tun")
    net.lan.send(IPv6(src="2001:db8::2", dst="2001:db8:2::1") / UDP())
    assert (net.wan.raw(), net.drops()) == ([], {"tunnel_family": 1})


def test_the_routers_answers_go_back_through_the_tunnel(net):
    net.wan.send(from_remote(IP(src=FAR, dst="10.255.0.1") / ICMP()), from_remote(inward(ttl=1)))
    answers = [(frame.payload.dst, frame.payload.payload.src, frame[ICMP].type) for frame in net.wan.frames()]
    assert answers == [(REMOTE, "10.255.0.1", 0), (REMOTE, "10.255.0.1", 11)]


def test_a_trace_shows_both_packets_and_counts_neither(net):
    before = net.router.stats()
    out = net.router.trace(udp(src=PC, dst=FAR), iif="lan")
    assert (out.verdict, out.oif, str(out.route.dst), out.neighbour.dev) == (
        "forward",
        "tun",
        "10.2.0.0/16",
        "wan",
    )
    assert "into the tunnel tun\nrule 0" in str(out)
    assert IP(out.frames[0][14:]).payload.dst == FAR
    back = net.router.trace(bytes(from_remote(inward())), iif="wan")
    assert (back.oif, [step.dev for step in back.steps if step.outcome == "decapsulate"]) == ("lan", ["tun"])
    assert net.router.trace(bytes(inward()), iif="tun").oif == "lan"
    assert net.router.stats() == before


def test_a_tunnel_in_a_tunnel_knows_the_narrowest_link(net):
    net.router.interfaces.set("wan", mtu=1400)
    net.router.interfaces.add("inner", type="ipip", local="10.255.0.1", remote="10.255.0.2")
    net.router.routes.replace("10.2.0.0/16", dev="inner")
    net.lan.send(outward(1400, flags="DF"))
    assert net.lan.one()[ICMP].nexthopmtu == 1360


@pytest.mark.parametrize(("local", "remote"), [("203.0.113.9", REMOTE), (LOCAL, "10.0.0.1")])
def test_a_tunnel_has_carrier_only_from_the_router_to_another(net, local, remote):
    net.router.interfaces.add("odd", type="ipip", local=local, remote=remote)
    assert not net.router.interfaces.find("odd").carrier
    (warning,) = net.router.status().warnings
    assert warning.endswith(f"its local address, {local}" if local != LOCAL else f"no route to {remote}")


def test_a_trace_knows_that_outer_packets_have_no_slow_path(net):
    net.engine.slow_path.divert("test", [Diversion(Rule(priority=0, type="nop", dst=REMOTE), own=True)])
    net.lan.send(outward())
    assert net.drops() == {net.router.trace(udp(src=PC, dst=FAR), iif="lan").reason: 1} == {"unsupported": 1}


def test_a_capture_on_a_tunnel_is_refused(net):
    with pytest.raises(InvalidError, match="capture on the link that carries it"):
        net.router.capture("tun")
