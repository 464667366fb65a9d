"""LACP, against a partner that the test plays, in virtual time."""

import pytest
from scapy.contrib.lacp import LACP, MarkerProtocol, SlowProtocol
from scapy.layers.l2 import Ether

from support.lacp import (
    ACTIVE,
    AGGREGATING,
    COLLECTING,
    DEFAULTED,
    EXPIRED,
    GROUP,
    IN_SYNC,
    IN_USE,
    SHORT,
    SYSTEM,
    Bonded,
    lacpdu,
)

WILLING = ACTIVE | AGGREGATING
OTHER = "02:00:00:00:cc:00"


@pytest.fixture
def bond():
    with Bonded(lacp_rate="fast") as rig:
        yield rig


def test_members_speak_first_as_ports_of_one_system(bond):
    (one,), (other,) = bond.lacpdus(0), bond.lacpdus(1)
    assert (one.dst, one.src, len(one)) == (GROUP, bond.members[0].router_mac, 124)
    assert one.actor_state == WILLING | SHORT | DEFAULTED | EXPIRED
    assert (
        (one.actor_system, one.actor_key)
        == (other.actor_system, other.actor_key)
        == (bond.mac, one.actor_key)
    )
    assert 0 != one.actor_port_number != other.actor_port_number


def test_a_member_collects_once_its_partner_is_in_sync_and_sends_once_that_collects(bond):
    for theirs, ours in [(0, IN_SYNC), (IN_SYNC, IN_SYNC | COLLECTING), (IN_SYNC | COLLECTING, IN_USE)]:
        assert not bond.carrier()
        bond.advance(1)
        bond.answer(0, actor_state=WILLING | theirs)
        told = bond.lacpdus(0)[-1]
        assert (told.actor_state, told.partner_system, told.partner_key) == (
            WILLING | SHORT | ours,
            SYSTEM,
            9,
        )
    assert (bond.carrier(), {*bond.ways().values()}) == (True, {0})
    assert (bond.arrives(0), bond.arrives(1), bond.drops()) == (True, False, {"member_idle": 1})


def test_a_partner_that_has_another_port_in_mind_is_not_in_sync(bond):
    bond.answer(0, partner_port_number=999)
    assert (bond.states()[0], bond.carrier()) == ("negotiating", False)


@pytest.mark.parametrize(("rate", "timeout"), [("fast", 3), ("slow", 90)])
def test_a_silent_member_is_given_up_at_its_timeout_and_only_its_flows_move(rate, timeout):
    with Bonded(3, lacp_rate=rate) as bond:
        bond.answer()
        before = bond.ways()
        bond.advance(timeout - 0.001)
        bond.answer(0, 2)
        assert bond.ways() == before
        bond.advance(0.001)
        after = bond.ways()
        assert (len(after), {*after.values()}) == (len(before), {0, 2})
        assert {before[flow] for flow in before if after[flow] != before[flow]} == {1}
        bond.answer(1)
        assert bond.ways() == before
        assert [each.failures for each in bond.router.stats().members.values()] == [0, 1, 0]


def test_a_member_whose_partner_no_longer_hears_it_stops_sending(bond):
    bond.answer()
    bond.answer(1, actor_state=WILLING | IN_SYNC | EXPIRED)
    assert {*bond.ways().values()} == {0}


@pytest.mark.parametrize(("asked", "sent"), [(SHORT, 60), (0, 2)])
def test_lacpdus_go_at_the_pace_that_the_partner_asks_for(asked, sent):
    with Bonded(1) as bond:
        bond.answer(actor_state=WILLING | IN_USE | asked)
        bond.lacpdus(0)
        bond.advance(60)
        assert len(bond.lacpdus(0)) == sent


def test_a_flood_of_lacpdus_draws_three_a_second_and_harms_no_other_member(bond):
    bond.answer()
    bond.advance(1)
    bond.lacpdus(0)
    for key in range(100):
        bond.members[0].send(lacpdu(bond.heard[0], actor_key=key + 10, partner_key=0))
    assert (len(bond.lacpdus(0)), bond.states()) == (3, ["other_partner", "active"])
    assert bond.router.stats().members["p0"].lacpdus_received == 101


def test_a_slower_rate_does_not_time_the_partner_out(bond):
    bond.answer()
    bond.router.interfaces.set("bond0", lacp_rate="slow")
    bond.advance(89)
    assert (bond.states(), bond.lacpdus(0)[-1].actor_state) == (["active"] * 2, WILLING | IN_USE)


def test_status_says_why_a_member_is_not_used():
    with Bonded(5, lacp_rate="fast") as bond:
        bond.advance(3)
        bond.answer(0)
        bond.answer(1, actor_system=OTHER)
        bond.answer(2, actor_system=bond.mac)
        bond.answer(3, actor_state=ACTIVE | IN_USE)  # a link that must stay on its own
        assert bond.states() == ["active", "other_partner", "looped", "other_partner", "no_partner"]
        assert {*bond.ways().values()} == {0}
        assert [line.split(",")[0] for line in bond.router.status().warnings] == [
            f"bond0 does not use p{n}" for n in range(1, 5)
        ]


def test_another_partner_is_used_only_when_the_first_fails():
    with Bonded(3) as bond:
        bond.answer(0)
        bond.answer(1, 2, actor_system=OTHER)
        assert bond.states() == ["active", "other_partner", "other_partner"]
        bond.members[0].set_up(False)
        assert (bond.states(), bond.carrier()) == (["down", "active", "active"], True)


def test_carrier_needs_min_links_and_vlans_and_routes_follow_it(bond):
    bond.router.interfaces.set("bond0", min_links=2)
    bond.router.interfaces.add("v", parent="bond0", vlan=7)
    bond.router.routes.add("10.9.0.0/16", via="10.0.1.2")
    bond.router.routes.add("10.9.0.0/16", via="10.0.0.2", metric=5)

    def seen():
        return bond.carrier(), bond.carrier("v"), bond.router.routes.lookup("10.9.0.1").dev

    bond.answer()
    assert seen() == (True, True, "bond0")
    with bond.router.events("interface") as events:
        bond.members[1].set_up(False)
        assert events.wait(name="v").value.carrier is False
    assert seen() == (False, False, "lan")


@pytest.mark.parametrize(
    "leave",
    [
        lambda links: links.set("p0", master=None),
        lambda links: links.set("p0", up=False),
        lambda links: links.set("bond0", up=False),
        lambda links: links.delete("bond0"),
    ],
)
def test_the_partner_is_told_at_once_of_a_member_that_leaves(bond, leave):
    bond.answer()
    bond.lacpdus(0)
    leave(bond.router.interfaces)
    bond.advance(60)
    assert [each.actor_state & IN_USE for each in bond.lacpdus(0)] == [0]


def test_a_marker_is_answered_on_its_own_link(bond):
    marker = MarkerProtocol(requester_port=3, requester_system=SYSTEM, requester_transaction_id=77)
    bond.lacpdus(1)
    bond.members[1].send(Ether(src=SYSTEM, dst=GROUP) / SlowProtocol() / marker)
    response = bond.members[1].one()
    assert (response.marker_type, response.requester_transaction_id, response.dst) == (2, 77, GROUP)
    bond.members[1].send(response)
    assert (bond.members[1].frames(), bond.drops()) == ([], {"bad_lacp": 1})


def test_a_damaged_lacpdu_is_dropped_and_a_later_version_is_understood(bond):
    (heard,) = bond.lacpdus(0)
    bond.members[0].send(bytes(lacpdu(heard))[:60], lacpdu(heard, actor_length=19))
    assert (bond.carrier(), bond.router.stats().interfaces["p0"].drops) == (False, {"bad_lacp": 2})
    bond.members[0].send(lacpdu(heard, version=2))
    assert bond.carrier()


def test_lacpdus_are_captured_on_their_member(bond):
    with bond.router.capture() as capture:
        bond.answer(0)
        seen = {(each.dev, each.direction) for each in capture.read() if LACP in Ether(bytes(each))}
    assert seen == {("p0", "in"), ("p0", "out")}
