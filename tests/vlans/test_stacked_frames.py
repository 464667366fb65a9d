"""802.1ad tags and VLANs on VLANs, in virtual time."""

import pytest
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

from support.families import FAMILIES, V4
from support.rig import Rig

# By name: the parent, and the tags from the outside in. All have the id 7, so only their protocols differ.
VLANS = {
    "q": ("lan", [Dot1Q]),
    "ad": ("lan", [Dot1AD]),
    "q.q": ("q", [Dot1Q, Dot1Q]),
    "q.ad": ("q", [Dot1Q, Dot1AD]),
    "ad.q": ("ad", [Dot1AD, Dot1Q]),
    "ad.ad": ("ad", [Dot1AD, Dot1AD]),
}
NETWORKS = {name: 10 + n for n, name in enumerate(VLANS)}


def tagged(header, tags, packet):
    """Scapy would choose 802.1ad by itself for a first tag of two."""
    types = [(0x88A8 if tag is Dot1AD else 0x8100).to_bytes(2) + b"\0\7" for tag in tags]
    plain = bytes(header / packet)
    return plain[:12] + b"".join(types) + plain[12:]


@pytest.fixture(params=[{"simd": "sse4"}, {"workers": 2, "handoff": True}], ids=["one", "hand-off"])
def net(request):
    with Rig(**request.param) as rig:
        rig.lan = rig.plug("lan", mtu=9500)
        rig.wan = rig.plug(
            "wan", *(f.wan_interface for f in FAMILIES), known=[f.gateway for f in FAMILIES], mtu=9500
        )
        rig.inward = Ether(src=rig.lan.mac, dst=rig.lan.router_mac)
        rig.outward = Ether(src=rig.lan.router_mac, dst=rig.lan.mac)
        for name, (parent, tags) in VLANS.items():
            protocol = "802.1ad" if tags[-1] is Dot1AD else "802.1Q"
            addresses = [ip.interface(NETWORKS[name]) for ip in FAMILIES]
            rig.router.interfaces.add(name, parent=parent, vlan=7, protocol=protocol, addresses=addresses)
            for ip in FAMILIES:
                rig.router.neighbours.add(ip.address(NETWORKS[name], 2), dev=name, lladdr=rig.lan.mac)
        yield rig


def received(net):
    return {name: each.rx_packets for name, each in net.router.stats().interfaces.items() if each.rx_packets}


def test_each_frame_of_a_mixed_burst_arrives_on_its_own_vlan(net):
    kinds = [[], *(tags for _, tags in VLANS.values()), []]
    net.lan.send(*(tagged(net.inward, tags, ip.udp(ip.gateway)) for tags in kinds for ip in FAMILIES))
    header = Ether(src=net.wan.router_mac, dst=net.wan.mac)
    assert sorted(net.wan.raw()) == [
        bytes(header / ip.udp(ip.gateway, ttl=63)) for ip in FAMILIES for _ in kinds
    ]
    assert received(net) == dict.fromkeys(VLANS, 2) | {"lan": 4}


def test_the_longest_packets_leave_with_their_tags_and_can_come_back(net, ip):
    for name, (_, tags) in VLANS.items():
        host = ip.address(NETWORKS[name], 2)
        net.wan.send(ip.udp(host, src=ip.gateway, size=9500))
        assert net.lan.raw() == [tagged(net.outward, tags, ip.udp(host, src=ip.gateway, size=9500, ttl=63))]
        net.lan.send(tagged(net.inward, tags, ip.udp(ip.gateway, src=host, size=9500)))
        assert len(net.wan.one()) == 9514


def test_a_neighbour_is_resolved_inside_both_tags(net, ip):
    net.wan.send(ip.udp(ip.address(NETWORKS["ad.q"], 3), src=ip.gateway))
    (question,) = net.lan.raw()
    assert question[12:20].hex() == "88a8000781000007"
    answer = ip.answer(Ether(question[:12] + question[20:]), "02:00:00:00:00:33")
    net.lan.send(tagged(Ether(src=answer.src, dst=answer.dst), VLANS["ad.q"][1], answer.payload))
    assert net.lan.one().dst == "02:00:00:00:00:33"


def test_tags_that_lead_to_no_interface_or_through_one_that_is_down_are_dropped(net):
    packet = V4.udp(V4.gateway)
    net.router.interfaces.delete("ad.ad")
    net.router.interfaces.set("q", up=False)
    for tags in ([Dot1AD, Dot1AD], [Dot1AD, Dot1Q, Dot1Q], [Dot1Q, Dot1Q]):
        net.lan.send(tagged(net.inward, tags, packet))
    net.lan.send(tagged(net.inward, [Dot1AD, Dot1Q], packet)[:19])
    drops = {name: dict(each.drops) for name, each in net.router.stats().interfaces.items() if each.drops}
    assert drops == {
        "ad": {"no_interface": 1, "truncated": 1},
        "ad.q": {"no_interface": 1},
        "q.q": {"interface_down": 1},
    }
    assert net.wan.raw() == []


def test_a_macvlan_goes_on_top_of_two_tags(net, ip):
    net.router.interfaces.add("virtual", type="macvlan", parent="ad.q", mac="00:00:5e:00:01:01")
    net.lan.send(tagged(Ether(src=net.lan.mac, dst="00:00:5e:00:01:01"), [Dot1AD, Dot1Q], ip.udp(ip.gateway)))
    assert (len(net.wan.raw()), received(net)) == (1, {"virtual": 1})


def test_a_trace_starts_on_one_and_shows_the_tags_of_another(net):
    net.router.rules.add(priority=10, iif="q.ad", table="main")
    trace = net.router.trace(V4.udp(V4.address(NETWORKS["ad.q"], 2)), iif="q.ad")
    assert (trace.rule.priority, trace.oif) == (10, "ad.q")
    assert "vlan 802.1ad 7, vlan 7, ttl 63" in str(trace)


@pytest.mark.parametrize(
    ("name", "shown"), [("lan", "vlan 802.1ad 7 vlan 7 "), ("ad", "vlan 7 "), ("ad.q", "")]
)
def test_a_capture_has_the_tags_above_its_interface(net, name, shown):
    with net.router.capture(name, direction="in") as capture:
        net.lan.send(tagged(net.inward, [Dot1AD, Dot1Q], V4.udp(V4.gateway)))
    (frame,) = capture
    assert f"{name} in: {shown}{V4.host}.1000 >" in str(frame)
    assert (len(net.wan.raw()), received(net)) == (1, {"ad.q": 1})
