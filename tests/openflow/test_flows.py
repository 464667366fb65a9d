"""Flows, groups and meters as objects: their text, their refusals, transactions and commands."""

import json

import pytest

from routelet import ExistsError, Flow, InUseError, InvalidError, LimitError, NotFoundError, RouterError
from routelet._features.openflow import flow_tables, switch
from routelet.lab import Lab
from routelet.model._flows.codes import Code
from routelet.packet import udp
from support.switches import Switched


@pytest.fixture
def rig():
    with Switched() as rig:
        yield rig


def held(rig):
    return rig.flows.list(), rig.groups.list(), rig.meters.list()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("tp_dst=80 nw_proto=6 dl_type=0x800 action=p2", "tcp,tp_dst=80 actions=output:2"),
        ("arp,nw_dst=10.1.2.3/16,nw_proto=1,actions=Flood", "arp,arp_op=1,arp_tpa=10.1.0.0/16 actions=FLOOD"),
        (
            'in_port="p1",ip,nw_tos=8,actions=controller(max_len=9)',
            "ip,in_port=1,ip_dscp=2 actions=CONTROLLER:9",
        ),
        ("vlan_tci=0x3005,actions=strip_vlan", "dl_vlan=5,vlan_pcp=1 actions=pop_vlan"),
        (
            "icmp6,icmp_type=1,actions=set_field:2->icmp_type",
            "icmp6,icmp_type=1 actions=set_field:2->icmpv6_type",
        ),
        ("udp6,actions=mod_tp_src:1, 2 3", "udp6 actions=set_field:1->udp_src,output:2,output:3"),
        (
            "dl_dst=1:0:0:0:0:A/1:0:0:0:0:0,actions=",
            "dl_dst=01:00:00:00:00:00/01:00:00:00:00:00 actions=drop",
        ),
    ],
)
def test_ovs_ofctls_spellings(rig, text, shown):
    rig.flows.add(text)
    assert str(rig.flows.find()) == f"table=0, priority=32768,{shown}"


@pytest.mark.parametrize(
    ("kind", "text", "message", "code"),
    [
        ("flows", "nw_dst=10.0.0.1,actions=2", "nw_dst: needs ip in", Code.BAD_PREREQ),
        ("flows", "ip,tp_dst=1,actions=2", "tp_dst: needs tcp, udp or sctp", Code.BAD_PREREQ),
        ("flows", "ip,nw_proto=1/1,actions=2", "takes no mask", Code.BAD_MASK),
        ("flows", "ip,nw_dest=1.1.1.1,actions=2", "did you mean nw_dst", None),
        ("flows", "ip,nw_dst=10.0.0/8,actions=2", "not an IPv4 address", None),
        ("flows", "tcp,udp,actions=2", "udp: contradicts", None),
        ("flows", "vlan_vid=10,actions=2", "write dl_vlan=10", None),
        ("flows", "in_port = 1,actions=2", "no blanks around", None),
        ("flows", "in_port=lan,actions=2", "lan is neither", None),
        ("flows", "ip", "write actions=drop", None),
        ("flows", "out_port=1,actions=2", "only selects", None),
        ("flows", "actions=push_mpls:0x8847", "push_mpls: is not an action", None),
        ("flows", "actions=goto_table:1,2", "out of place", None),
        ("flows", "actions=enqueue:1:1", "only queue 0; write output", Code.BAD_QUEUE),
        ("flows", "actions=2,drop", "cannot be among", None),
        ("flows", "actions=mod_nw_src:1.1.1.1", "needs ip in the match", Code.MATCH_INCONSISTENT),
        ("flows", "actions=table", "port TABLE", Code.BAD_OUT_PORT),
        ("flows", "table=2,actions=goto_table:2", "after 2", Code.BAD_GOTO),
        ("flows", "table=254,actions=2", "table: 254", Code.BAD_TABLE_ID),
        ("flows", "actions=group:9", "no group 9", Code.BAD_OUT_GROUP),
        ("flows", "actions=meter:9", "no meter 9", Code.UNKNOWN_METER),
        ("flows", "check_overlap,in_port=1,actions=2", "could match both", Code.OVERLAP),
        ("groups", "group_id=1,type=all,bucket=group:2", "lead back", Code.LOOP),
        ("groups", "group_id=3,type=indirect", "exactly one", Code.INVALID_GROUP),
        ("groups", "group_id=3,type=ff,bucket=2", "watch_port", Code.BAD_WATCH),
        ("groups", "group_id=3,type=all" + ",bucket=2" * 257, "at most 256", Code.OUT_OF_BUCKETS),
        ("meters", "meter=1,kbps,pktps", "not both", Code.BAD_METER_FLAGS),
        ("meters", "meter=1,kbps,bands=type=drop", "rate above 0", Code.BAD_RATE),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_refusal_says_why_and_changes_nothing(rig, kind, text, message, code):
    rig.groups.add(1, type="all")
    rig.groups.add(2, type="all", buckets=["group:1"])
    rig.add("udp,actions=3")
    before = held(rig)
    with pytest.raises(RouterError, match=message) as refusal:
        getattr(rig, kind).replace(text)
    assert (refusal.value.code, held(rig), rig.ways()) == (code, before, [3])


def test_delete_is_strict_and_flush_is_loose(rig):
    rig.add(
        "ip,actions=2", "tcp,cookie=0x13,actions=2", "udp,actions=3", "table=1,udp,actions=2", "arp,actions=2"
    )
    with pytest.raises(ExistsError):
        rig.flows.add("ip,actions=3")
    with pytest.raises(NotFoundError):
        rig.flows.delete("ip,priority=1")
    assert [rig.flows.count(each) for each in ("ip", "ip,table=0", "out_port=p3", "cookie=0x10/0xf0")] == [
        4,
        3,
        1,
        1,
    ]
    rig.flows.delete("ip")
    rig.flows.flush("ip,out_port=2")
    assert [str(each.match) for each in rig.flows] == ["udp", "arp"]


def test_a_failed_transaction_leaves_flows_counts_and_ports_as_they_were(rig):
    rig.add("udp,actions=2")
    rig.ways()

    def clash():
        with rig.router.transaction() as tx:
            tx.flows.flush()
            tx.groups.add("group_id=1,type=all,bucket=3")
            tx.flows.add("udp,actions=group:1")
            tx.interfaces.set("p3", openflow_port=1)

    with pytest.raises(InUseError, match="p1 and p3 cannot both be port 1"):
        clash()
    assert (rig.ways(), rig.groups.list(), rig.flows.find().packets) == ([2], [], 2)


def test_an_unconfirmed_transaction_is_taken_back(rig):
    rig.meters.add("meter=1,kbps")
    rig.groups.add("group_id=1,type=all,bucket=2")
    rig.groups.add("group_id=2,type=all,bucket=group:1")
    rig.add("udp,actions=meter:1,group:2", "tcp,actions=2")
    before = held(rig)
    with pytest.raises(InUseError, match="group 2 uses group 1"):
        rig.groups.delete(1)
    with rig.router.transaction(confirm_within=5) as tx:
        tx.groups.flush()
        tx.meters.flush()
        tx.flows.replace("tcp,actions=3")
        tx.groups.add("group_id=1,type=all,bucket=2")
        tx.flows.add("ip,actions=group:1")
        tx.interfaces.set("p2", openflow_port=3)
        tx.interfaces.set("p3", openflow_port=2)
    assert (rig.ways(), len(rig.flows)) == ([3], 2)
    rig.advance(6)
    assert ([{*each} for each in held(rig)], rig.ways()) == ([{*each} for each in before], [2])
    with pytest.raises(NotFoundError, match="no group 9"), rig.router.transaction() as tx:  # noqa: PT012
        tx.flows.flush()
        tx.flows.add("actions=group:9")
    assert [each.references for each in (*rig.groups, *rig.meters)] == [1, 1, 1]


def test_sync_touches_only_what_differs_and_events_tell_of_it(rig):
    rig.add("udp,actions=2", "tcp,actions=2", "arp,actions=2", "ipv6,owner=other,actions=2")
    rig.ways()
    with rig.router.events("flow", timeout=0) as events:
        synced = rig.flows.sync(["udp,actions=2", Flow(match="tcp", actions="3"), "icmp,actions=2"])
        assert [(each.action, str(each.value.match)) for each in events] == [
            ("delete", "arp"),
            ("change", "tcp"),
            ("add", "icmp"),
        ]
    assert [*map(len, (synced.added, synced.changed, synced.deleted))] == [1, 1, 1]
    assert (len(rig.flows), rig.flows.find("udp").packets) == (4, 1)


def test_the_limits_on_masks_and_flows(rig, monkeypatch):
    flows = [f"metadata=0/{mask},actions=2" for mask in range(1, 1026)]
    rig.add(*flows[1:])
    with pytest.raises(LimitError, match="at most 1024 different masks"):
        rig.flows.add(flows[0])
    rig.flows.delete("metadata=0/2")
    rig.flows.add(flows[0])
    monkeypatch.setattr(flow_tables, "MAX_FLOWS", 1024)
    with pytest.raises(LimitError, match="at most 1,024 flows"):
        rig.flows.add("metadata=1/1,actions=2")
    assert rig.ways() == [2]


def test_only_ports_and_bonds_can_join(rig):
    with pytest.raises(InvalidError, match="openflow_port: is only for a port or a bond"):
        rig.router.interfaces.add("v", parent="p1", vlan=7, openflow_port=7)


def test_the_tables_are_handed_over_a_restart(rig):
    rig.meters.add("meter=1,kbps,bands=type=drop,rate=100")
    rig.groups.add("group_id=2,type=all,bucket=2")
    rig.groups.add("group_id=1,type=ff,bucket=watch_group:2,group:2")
    rig.add(
        "check_overlap,cookie=0xffffffffffffffff,udp,owner=x,actions=meter:1,group:1",
        "tcp,in_port=1,actions=3",
    )
    with rig.controlling() as old, Switched() as new:
        with new.engine.locked() as core:
            switch.switch_of(core).resume(core.state, old.hand_over(core.state))
        assert (held(new), new.ways()) == (held(rig), [2])


def test_a_flow_made_late_in_a_lab_has_its_whole_timeout():
    with Lab() as lab:
        lab.advance(100)
        r = lab.router("r")
        r.flows.add(actions="drop", hard_timeout=2)
        lab.advance(1.9)
        assert len(r.flows) == 1
        lab.advance(0.2)
        assert len(r.flows) == 0


def test_the_commands(cli, router):
    cli(
        "link set eth0 openflow_port 4",
        "meter add meter=1 pktps bands=type=drop rate=9",
        "group add group_id=1,type=all,bucket=output:eth0",
        "flow add priority=9 in_port=eth0 tcp actions=meter:1,group:1",
        "flow add table=1,arp,actions=normal",
    )
    assert "openflow_port 4" in cli.run("link show eth0").out
    assert cli.run("flow show tcp").out == "table=0, priority=9,tcp,in_port=4 actions=meter:1,group:1\n"
    assert "n_packets=0" in cli.run("-s flow").out
    assert cli.run("meter").out == "meter=1,pktps,bands=type=drop,rate=9\n"
    (group,) = json.loads(cli.run("--json group show 1").out)
    assert (group["buckets"], group["references"]) == (["actions=output:4"], 1)
    assert "with match in_port=2; to delete all" in cli.fails("flow delete in_port=2")
    assert "flow table" in cli.run("stats").out
    cli("flow add udp,actions=in_port")
    assert "up to the switch's flows" in cli.fails("route get 192.0.2.1 from 192.0.2.2 iif eth0 ipproto udp")
    assert "kind 'nonsense'" in cli.fails("monitor flow flows group meter nonsense", 2)
    cli("flow delete udp", "group delete 1", "flow delete arp", "link set eth0 noopenflow_port")
    assert (router.flows.list(), router.interfaces.find("eth0").openflow_port) == ([], None)


def test_a_journey_ends_at_a_switch():
    with Lab() as lab:
        s, a = lab.router("s"), lab.host("a")
        lab.link(a.at("eth0", "10.0.0.1/24"), s.at("p1", "10.0.0.9/24", openflow_port=1))
        assert [lab.trace(a, udp(dst=f"10.0.0.{n}")).verdict for n in (2, 9)] == ["switch", "local"]
        s.flows.add(actions="in_port")
        assert str(lab.trace(a, udp(dst="10.0.0.9"))).endswith("forward out of p1\nleft to the flows of s")


def test_a_batch_can_name_a_port_that_it_makes(cli, router, tmp_path):
    (tmp_path / "script").write_text(
        "link set eth0 openflow_port 4\nflow add ip actions=set_field:1->nw_ecn,eth0\n"
    )
    cli(f"batch {tmp_path}/script")
    assert str(router.flows.find().actions) == "set_field:1->nw_ecn,output:4"
