"""What `trace` reports. test_against_linux.py holds it to what really happens."""

import json
from textwrap import dedent

import pytest

from policy.network import Network
from routelet import InvalidError, NotFoundError


@pytest.fixture
def winding(net, rules, routes):
    routes.add(net.far_network, type="throw", table=101)
    rules.add(priority=10, type="nop")
    rules.add(priority=20, dport=53, goto=40)
    rules.add(priority=30, type="blackhole")
    rules.add(priority=40, table=101)
    rules.add(priority=50, dport=54, type="prohibit")
    rules.add(priority=60, table="main", suppress_prefixlength=0)
    rules.add(priority=70, iif="lan", table=100)


@pytest.mark.usefixtures("winding")
def test_the_steps_are_the_matching_rules_and_why_each_passed_the_packet_on(net):
    trace = net.trace(dport=53)

    assert [(step.rule.priority, step.outcome, step.table) for step in trace.steps] == [
        (0, "miss", "local"),
        (10, "nop", None),
        (20, "goto", None),
        (40, "throw", 101),
        (60, "suppressed", "main"),
        (70, "found", 100),
    ]
    assert (trace.verdict, trace.rule.priority, trace.route.table, trace.oif) == ("forward", 70, 100, "wan2")
    assert trace.nexthop.via == net.host("wan2")
    assert json.loads(json.dumps(trace.to_dict()))["oif"] == "wan2"


@pytest.mark.usefixtures("winding")
def test_a_trace_has_no_side_effect(lab, net, rules):
    def state():
        lab.advance(1)
        return net.router.stats(), net.router.neighbours.list(), [rule.packets for rule in rules]

    before = state()
    for fields in ({"dport": 53}, {"dport": 53, "ttl": 1}, {"dst": net.own("lan")}, {}):
        net.trace(**fields)
    net.trace(dport=53, dst=net.host("wan1") + 1)

    assert state() == before


def test_the_text_follows_a_packet_to_its_rewrite(lab):
    net = Network(lab, 4)
    net.router.interfaces.set("wan2", mac="02:00:00:00:00:01")
    net.router.neighbours.add("192.0.2.34", dev="wan2", lladdr="02:00:00:00:00:02")
    net.router.rules.add(priority=10, table="main", suppress_prefixlength=0)
    net.router.rules.add(priority=20, ipproto="udp", dport=53, table=100)

    assert str(net.trace(dport=53)) == dedent("""\
        in on lan
        rule 0: from all lookup local: no route in table local
        rule 10: from all lookup main suppress_prefixlength 0: \
suppressed default via 192.0.2.18 dev wan1 proto static owner api
        rule 20: from all ipproto udp dport 53 lookup 100: \
found default via 192.0.2.34 dev wan2 table 100 proto static owner api
        next hop via 192.0.2.34 dev wan2
        neighbour 192.0.2.34 is 02:00:00:00:00:02 (permanent)
        rewrite 02:00:00:00:00:01 > 02:00:00:00:00:02, ttl 63
        forward out of wan2""")


def test_a_drop_is_named_with_its_error(net, rules):
    rules.add(priority=10, iif="lan", type="prohibit")
    trace = net.trace()

    assert (trace.verdict, trace.reason, trace.rule.priority) == ("drop", "prohibit_rule", 10)
    assert (trace.route, trace.oif, trace.icmp) == (None, None, net.error("prohibited"))
    assert "drop prohibit_rule: the rule is of type prohibit\nanswer with ICMP type" in str(trace)


def test_an_unresolved_neighbour_is_reported(net):
    trace = net.trace(dst=net.host("wan1") + 1)

    assert (trace.oif, trace.frames) == ("wan1", ())
    assert "unresolved, so the packet would wait" in str(trace)


def test_a_packet_for_the_router_is_local(net):
    trace = net.trace(dst=net.own("wan1"))

    assert (trace.verdict, trace.rule.priority, trace.route.type) == ("local", 0, "local")


def test_a_mark_can_stand_in_for_the_interfaces(net, rules):
    rules.add(priority=10, fwmark=7, table=100)

    assert net.router.trace(net.packet(), iif="lan", fwmark=7).oif == "wan2"


def test_the_routers_own_packet_can_be_traced_in_a_vrf(net):
    net.router.vrfs.add("red", table=10)
    trace = net.router.trace(net.packet(), vrf="red")

    assert [step.outcome for step in trace.steps] == ["other_vrf", "found"]
    assert (trace.reason, trace.icmp) == ("unreachable_route", None)


def test_an_impossible_place_is_refused(net):
    with pytest.raises(NotFoundError, match="absent"):
        net.router.trace(net.packet(), iif="absent")
    with pytest.raises(InvalidError, match="only to the router's own packets"):
        net.router.trace(net.packet(), iif="lan", oif="wan1")
