"""What the switch does with frames, beyond what the comparison with Open vSwitch shows."""

from collections import Counter
from random import Random

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import (
    IPv6,
    IPv6ExtHdrDestOpt,
    IPv6ExtHdrFragment,
    IPv6ExtHdrHopByHop,
    IPv6ExtHdrRouting,
)
from scapy.layers.l2 import LLC, SNAP, Dot1AD, Dot1Q, Dot3, Ether

from routelet import Flow
from routelet._features.openflow.channel.editor import channel_of
from routelet._features.openflow.daemon import ChannelService
from routelet._features.openflow.ports import NO_FWD, NO_RECV, PacketIn
from routelet._features.openflow.switch import Switch
from routelet._features.openflow.timeouts import HARD_TIMEOUT, IDLE_TIMEOUT
from routelet.model._flows.actions import OUTPUT, Action
from routelet.model._flows.values import Selection
from routelet.model._flows.words import CONTROLLER, NORMAL, TABLE
from support.lacp import Bonded
from support.switches import A, B, Switched, ether, udp_frame


@pytest.fixture
def rig():
    with Switched() as rig:
        yield rig


@pytest.fixture
def routing(rig):
    """A frame from port 1 that the router would send out of `wan`, which is no port of the switch."""
    rig.router.addresses.add("10.0.0.1/24", dev="p1")
    wan = rig.plug("wan", "10.0.1.1/24", known=["10.0.1.2"])
    rig.advance(5)
    rig.sent()
    return rig.ports[1].frame(IP(src="10.0.0.2", dst="10.0.1.2") / UDP(dport=53)), wan


def test_a_router_goes_on_routing_until_its_flows_say_otherwise(rig, routing):
    frame, wan = routing
    assert (rig.fate(frame), wan.one().ttl) == ({}, 63)
    rig.add("udp,actions=goto_table:1")
    assert (rig.fate(frame), wan.frames(), rig.drops()) == ({}, [], {"flow_miss": 1})
    rig.flows.flush()
    with rig.controlling() as switch:
        switch.configure(standalone=False)
    assert (rig.fate(frame), wan.frames(), rig.drops()) == ({}, [], {"flow_miss": 2})


def test_a_port_that_joins_a_secure_switch_is_never_routed(rig, routing, monkeypatch):
    frame, _ = routing
    rig.router.interfaces.set("p1", openflow_port=None)
    reasons, commit = [], Switch.commit

    def commit_and_look(switch):
        commit(switch)
        reasons.append(rig.router.trace(frame, iif="p1").reason)

    monkeypatch.setattr(Switch, "commit", commit_and_look)
    with rig.router.transaction() as tx:
        tx.interfaces.set("p1", openflow_port=1)
        tx.openflow.set(fail_mode="secure")
    assert {*reasons} == {"flow_miss"}


def test_a_controllers_flows_go_in_a_restart_that_leaves_no_controller(rig):
    rig.add("owner=controller,actions=controller", "udp,actions=2")
    with rig.engine.locked() as core:
        channel_of(core).resume(core.state, b"controlled")
    ChannelService(rig.engine).close()
    assert [str(each.match) for each in rig.flows] == ["udp"]


def test_normal_routes_what_the_flows_have_made_and_the_firewall_applies(rig, routing):
    frame, wan = routing
    rig.add("udp,actions=output:2,mod_tp_dst:54,normal")
    assert (rig.fate(frame), wan.one().dport) == ({2: [frame]}, 54)
    rig.router.firewall.load(
        text="table ip t { chain c { type filter hook forward priority 0; udp dport 54 drop; }; }"
    )
    assert (rig.fate(frame), wan.frames(), rig.drops()) == ({2: [frame]}, [], {"firewall_drop": 1})
    assert rig.router.stats().interfaces["p1"].rx_packets == 2


def test_other_ports_are_untouched_and_a_port_can_leave(rig, routing):
    frame, wan = routing
    rig.add("actions=drop")
    wan.send(IP(src="10.0.1.2", dst="10.0.1.1") / ICMP())
    assert (wan.one()[ICMP].type, rig.fate(frame), wan.frames()) == (0, {}, [])
    rig.router.interfaces.set("p1", openflow_port=None)
    assert (rig.fate(frame), len(wan.frames()), rig.drops()) == ({}, 1, {"flow_drop": 1})


def test_normal_reaches_a_vlan_on_the_port(rig, routing):
    frame, wan = routing
    rig.router.interfaces.add("v", parent="p1", vlan=7)
    rig.add("actions=mod_vlan_vid:7,normal")
    rig.fate(frame)
    assert (len(wan.frames()), rig.router.stats().interfaces["v"].rx_packets) == (1, 1)


def test_a_bond_is_one_port():
    with Bonded(mode="active-backup", openflow_port=2) as rig:
        rig.router.interfaces.set("lan", openflow_port=1)
        rig.router.flows.add(actions="flood")
        rig.advance(1)
        rig.lan.send(udp_frame())
        left = [member for member in rig.members if udp_frame() in member.raw()]
        assert len(left) == 1
        left[0].send(udp_frame(sport=9))
        assert rig.lan.raw() == [udp_frame(sport=9)]


def test_lookups_agree_with_a_search_of_every_flow_as_flows_come_and_go():
    random, held = Random(1), {}
    with Switched(workers=2, handoff=True) as rig:
        for _ in range(12):
            with rig.router.transaction() as tx:
                for priority in random.sample(sorted(held), len(held) * random.randrange(4) // 4):
                    tx.flows.delete(held.pop(priority)[0])
                for priority in {*random.sample(range(1, 3000), 300)} - held.keys():
                    masks = [random.choice((0, 0xF0, 0xFF)) for _ in range(2)]
                    values = [random.randrange(256) & mask for mask in masks]
                    match = f"udp,tp_src={values[0]}/{masks[0]},nw_dst=0.0.0.{values[1]}/0.0.0.{masks[1]}"
                    if any(masks):
                        flow = Flow(match=match, priority=priority, actions=f"mod_tp_dst:{priority},output:2")
                        held[priority] = flow, values, masks
                        tx.flows.add(flow)
            frame, keys = (
                bytearray(udp_frame()),
                [divmod(each, 256) for each in random.sample(range(65536), 200)],
            )
            frames = [bytes(frame[:33] + bytes([dst, 0, sport]) + frame[36:]) for sport, dst in keys]
            got = {(each[35], each[33]): int.from_bytes(each[36:38]) for each in rig.fate(*frames).get(2, ())}
            for key in keys:
                fitting = (
                    p for p, (_, v, m) in held.items() if key[0] & m[0] == v[0] and key[1] & m[1] == v[1]
                )
                assert got.get(key) == max(fitting, default=None)


@pytest.mark.parametrize(
    ("headers", "bits"),
    [
        ([], 0),
        ([IPv6ExtHdrHopByHop, IPv6ExtHdrDestOpt, IPv6ExtHdrRouting, IPv6ExtHdrDestOpt], 0x68),
        ([IPv6ExtHdrFragment, IPv6ExtHdrRouting], 0x130),
        ([IPv6ExtHdrRouting, IPv6ExtHdrRouting], 0xA0),
    ],
)
def test_extension_headers_are_matched_and_passed(rig, headers, bits):
    frame = ether() / IPv6(src="fd00::1", dst="fd00::2")
    for header in headers:
        frame /= header()
    rig.add(f"tcp6,tp_dst=80,in_port=1,in_phy_port=1,ipv6_exthdr={bits},actions=2")
    assert rig.ways(frame / TCP(dport=80)) == [2]


def test_ip_is_found_behind_any_tags_and_behind_snap(rig):
    rig.add("udp,tp_dst=2,actions=2", "dl_type=0x05ff,actions=3")
    packet = IP(src="10.0.0.1", dst="10.0.0.2") / UDP(dport=2)
    assert rig.ways(ether() / Dot1AD() / Dot1Q() / Dot1Q() / packet) == [2]
    assert rig.ways(Dot3(src=A, dst=B) / LLC() / SNAP() / packet) == [2]
    assert rig.ways(Dot3(src=A, dst=B) / LLC(dsap=0x42) / bytes(40)) == [3]


def test_a_malformed_header_has_no_fields_and_no_ttl_to_lower(rig):
    frame = ether() / IP(src="10.0.0.1", dst="10.0.0.2", len=999) / UDP()
    rig.add("priority=2,ip,nw_dst=10.0.0.2,actions=2", "priority=1,ip,actions=mod_nw_src:1.1.1.1,3,dec_ttl,2")
    assert (rig.fate(frame), rig.drops()) == ({3: [bytes(frame)]}, {"bad_header": 1})


def test_a_pushed_tag_copies_the_one_beneath(rig):
    rig.add("actions=push_vlan:0x88a8,2")
    tag = Dot1Q(vlan=7, prio=3, type=0x88B5) / bytes(46)
    assert rig.fate(ether() / tag) == {2: [bytes(ether() / Dot1AD(vlan=7, prio=3) / tag)]}


def test_frames_that_cannot_leave_are_named(rig):
    rig.router.interfaces.set("p2", mtu=1300)
    rig.add(
        "in_port=1,actions=2,3", "in_port=2,actions=2,9", f"in_port=3,actions={'push_vlan:0x8100,' * 99}1"
    )
    assert (rig.ways(udp_frame(size=1272)), rig.ways(udp_frame(size=1273))) == ([2, 3], [3])
    assert (rig.ways(port=2), rig.ways(port=3)) == ([], [])
    assert rig.drops() == {"too_big": 2, "flow_port": 1}


def test_only_two_tags_are_beside_the_mtu(rig):
    def tagged(count):
        return udp_frame()[:12] + b"\x81\x00\x00\x07" * count + udp_frame(size=1272)[12:]

    rig.router.interfaces.set("p2", mtu=1300)
    rig.add("actions=2")
    assert (rig.ways(tagged(2)), rig.ways(tagged(3)), rig.drops()) == ([2], [], {"too_big": 1})


def test_pushed_tags_leave_room_in_the_buffer_for_two_more(rig):
    rig.add(f"actions={'push_vlan:0x88a8,' * 30}2,push_vlan:0x88a8,3")
    assert (rig.ways(), rig.drops()) == ([2], {"too_big": 1})


def spread(rig):
    sent = rig.fate(*(udp_frame()[:34] + sport.to_bytes(2) + udp_frame()[36:] for sport in range(240)))
    return {frame: port for port, frames in sent.items() for frame in frames}


def test_select_shares_by_weight_and_moves_only_a_dead_buckets_frames():
    with Switched(4) as rig:
        rig.groups.add(1, type="select", buckets=[f"weight:{n - 1},watch_port:p{n},{n}" for n in (2, 3, 4)])
        rig.add("actions=group:1")
        before = spread(rig)
        assert Counter(before.values()) == pytest.approx({2: 40, 3: 80, 4: 120}, abs=22)
        assert [packets for packets, _ in rig.groups.find(1).bucket_counts] == [
            [*before.values()].count(n) for n in (2, 3, 4)
        ]
        rig.ports[3].set_up(False)
        after = spread(rig)
        assert {before[frame] for frame in before if after[frame] != before[frame]} == {3}


def test_fast_failover_follows_carrier(rig):
    rig.groups.add("group_id=1,type=ff,bucket=watch_port:2,2")
    rig.groups.add("group_id=2,type=ff,bucket=watch_group:1,group:1,bucket=watch_port:3,3")
    rig.add("actions=group:2")
    for port, ways in ((2, [2]), (3, [3]), (1, [])):
        assert rig.ways() == ways
        rig.ports[port].set_up(False)
    assert rig.drops() == {"flow_group": 1}


@pytest.mark.parametrize(("count", "width"), [(9, 1), (5, 8)])
def test_one_frames_work_is_bounded(rig, count, width):
    for id in range(count):
        rig.groups.add(id, type="all", buckets=[f"group:{id - 1}" if id else "output:9"] * width)
    rig.add(f"actions=group:{count - 1}")
    assert (rig.ways(), rig.drops()) == ([], {"flow_limit": 1})


@pytest.mark.parametrize(
    "rate", ["pktps,bands=type=drop,rate=100,burst_size=10", "kbps,bands=type=drop,rate=48,burst_size=5"]
)
def test_a_meter_passes_its_rate(rig, rate):
    rig.meters.add(f"meter=1,burst,{rate}")
    rig.add("actions=meter:1,2")
    frame, passed = udp_frame(), 0
    for _ in range(100):
        passed += len(rig.fate(*[frame] * 4).get(2, ()))
        rig.advance(0.01)
    meter = rig.meters.find(1)
    assert passed == pytest.approx(110, abs=2)
    assert (meter.packets, meter.band_counts[0][0], rig.drops()) == (
        400,
        400 - passed,
        {"flow_meter": 400 - passed},
    )


def test_the_fastest_band_that_is_exceeded_applies(rig):
    rig.meters.add(1, flags="pktps", bands=["type=drop,rate=3", "type=dscp_remark,rate=1,prec_level=1"])
    rig.add("actions=meter:1,2")

    def marked(dscp):
        return bytes(ether() / IP(src="10.0.0.1", dst="10.0.0.2", tos=dscp << 2 | 1) / UDP())

    sent = rig.fate(*[marked(18)] * 6)[2]
    assert sent[:3] == [marked(18), marked(20), marked(20)]
    assert len(sent) <= 4


def test_flows_count_and_time_out(rig):
    gone = []
    with rig.controlling() as switch:
        switch.on_removed.append(
            lambda flow, why: gone.append((flow.priority, why, flow.packets, flow.duration))
        )
    rig.add(
        "priority=3,udp,idle_timeout=2,send_flow_rem,actions=2",
        "priority=2,idle_timeout=9,hard_timeout=5,send_flow_rem,actions=3",
        "priority=1,tcp,hard_timeout=1,actions=3",
    )
    rig.advance(1.5)
    assert rig.ways() == [2]
    assert [(each.packets, each.bytes, each.duration) for each in rig.flows] == [(1, 60, 1.5), (0, 0, 1.5)]
    rig.advance(10)
    late = pytest.approx
    assert gone == [(3, IDLE_TIMEOUT, 1, late(3.5, abs=0.06)), (2, HARD_TIMEOUT, 0, late(5, abs=0.06))]
    assert [each.to_dict() for each in rig.router.stats().flow_tables] == [
        {"table": 0, "flows": 0, "lookups": 1, "matches": 1}
    ]


def test_modify_keeps_counts_and_age_and_filters_by_cookie(rig):
    rig.add("priority=2,udp,cookie=0x12,actions=2", "priority=1,ip,cookie=0x22,actions=2")
    rig.ways()
    rig.advance(1)
    with rig.controlling() as switch:
        switch.flows.modify(Selection(cookie=0x10, cookie_mask=0xF0), Flow(actions="3").actions)
    assert rig.ways() == [3]
    assert [(str(each.actions), each.packets, each.duration) for each in rig.flows] == [
        ("output:3", 2, 1),
        ("output:2", 0, 1),
    ]


def test_resetting_a_busy_flows_counts_does_not_make_it_idle(rig):
    rig.add("udp,idle_timeout=2,actions=2")
    for _ in range(3):
        rig.advance(1)
        rig.ways()
    with rig.controlling() as switch:
        switch.flows.modify(Selection(), Flow(actions="3").actions, reset_counts=True)
    rig.advance(1.5)
    assert len(rig.flows) == 1
    rig.advance(1)
    assert len(rig.flows) == 0


def test_packet_ins_are_policed_and_hold_no_buffer(rig):
    rig.add(
        "priority=0,cookie=7,actions=controller",
        "udp,tp_src=9,actions=set_tunnel:5,write_metadata:6,goto_table:1",
    )
    rig.add("table=1,priority=1,cookie=8,actions=controller")
    assert (rig.ways(), rig.drops()) == ([], {"no_controller": 1})
    with rig.controlling() as switch:
        switch.configure(packet_ins=True, packet_ins_per_second=100)
    buffers = rig.router.stats().pools
    rig.fate(udp_frame(sport=9), port=2)
    rig.fate(*[udp_frame()] * 100)
    assert rig.router.stats().pools == buffers
    first, *rest = switch.read_packet_ins()
    assert first == PacketIn(1, 1, 8, 2, 6, 5, udp_frame(sport=9))
    assert {*rest} == {PacketIn(0, 0, 7, 1, 0, 0, udp_frame())}
    assert rig.drops()["policed_controller"] == 100 - len(rest) > 70


def test_a_packet_out_can_meet_the_tables_and_the_router(rig, routing):
    frame, wan = routing
    rig.add("in_port=controller,actions=3")
    with rig.controlling() as switch:
        switch.packet_out(frame, CONTROLLER, [Action(OUTPUT, TABLE), Action(OUTPUT, 2)])
        switch.packet_out(frame, 1, [Action(OUTPUT, NORMAL)])
    assert (rig.sent(), wan.one().ttl) == ({2: [frame], 3: [frame]}, 63)


def test_a_controller_turns_ports_and_fragments_off(rig):
    rig.add("actions=all")
    with rig.controlling() as switch:
        switch.configure_port(2, NO_FWD, NO_FWD)
        switch.configure_port(3, NO_RECV, 0xFF)
        switch.configure(drop_fragments=True)
    rig.router.interfaces.set("p2", mtu=1400)
    assert (rig.ways(), rig.ways(port=2), rig.ways(port=3)) == ([3], [1, 3], [])
    assert rig.ways(ether() / IP(src="10.0.0.1", dst="10.0.0.2", flags="MF") / UDP()) == []
    assert rig.drops() == {"flow_port": 1, "flow_fragment": 1}
    assert "a controller's port-mod has set p3 to no-receive" in rig.router.status().warnings


def test_a_trace_names_flows_and_changes_nothing(rig, routing):
    frame, _ = routing
    rig.groups.add("group_id=1,type=indirect,bucket=output:p2")
    rig.add(
        "priority=5,udp,actions=goto_table:1",
        "table=1,tp_dst=53,udp,actions=normal",
        "table=1,priority=1,udp,actions=group:1",
    )
    routed = rig.router.trace(frame, iif="p1")
    assert [step.flow.table for step in routed.steps if step.flow] == [0, 1]
    assert (routed.verdict, routed.oif, str(routed.route.dst), Ether(routed.frames[0]).ttl) == (
        "forward",
        "wan",
        "10.0.1.0/24",
        63,
    )
    assert str(rig.router.trace(udp_frame(), iif="p1")).splitlines() == [
        "in on p1",
        "flow table=0, priority=5,udp actions=goto_table:1",
        "flow table=1, priority=1,udp actions=group:1",
        "group 1, bucket 0: actions=output:2",
        "output to 2",
        "forward out of p2",
    ]
    assert rig.router.trace(udp_frame(), iif="p2").reason == "flow_port"
    assert (rig.sent(), rig.drops(), sum(each.packets for each in rig.flows)) == ({}, {}, 0)
