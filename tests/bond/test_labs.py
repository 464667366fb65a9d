"""Bonds in a lab: to its switch, and from router to router."""

import pytest

from routelet import InvalidError
from routelet._testbed import wait_until
from routelet.lab import Lab
from routelet.packet import udp
from routelet.traffic import Traffic


class Site:
    """a - r = s - b, with a bond between the router and the switch."""

    def __init__(self, lab, mode="802.3ad", **faults):
        self.r, self.s, self.a, self.b = lab.router("r"), lab.switch("s"), lab.host("a"), lab.host("b")
        rate, bond = ("fast", "po1") if mode == "802.3ad" else (None, None)
        self.r.interfaces.add("bond0", type="bond", mode=mode, lacp_rate=rate)
        self.r.interfaces.add("v", parent="bond0", vlan=7, addresses=["10.0.1.1/24"])
        self.links = [
            lab.link(self.r.at(f"p{n}", master="bond0"), self.s.at(trunk=[7], bond=bond), **faults)
            for n in (0, 1)
        ]
        lab.link(self.r.at("lan", "10.0.0.1/24"), self.a.at("eth0", "10.0.0.2/24"))
        lab.link(self.s.at(vlan=7), self.b.at("eth0", "10.0.1.2/24"))

    def states(self):
        return [each.state for each in self.r.stats().members.values()]


def exchange(lab, site):
    """How many of 40 flows arrive in each direction."""
    counts = []
    for sender, receiver, dst in [(site.a, site.b, "10.0.1.2"), (site.b, site.a, "10.0.0.2")]:
        for flow in range(40):
            sender.send(udp(dst=dst, sport=flow))
        counts.append(len({receiver.expect(ipproto="udp").sport for _ in range(40)}))
        receiver.expect_none(ipproto="udp", timeout=0.01)
    return counts


def test_the_switch_is_a_partner_and_both_ends_give_up_a_silent_link(lab):
    site = Site(lab)
    lab.advance(2)
    assert exchange(lab, site) == [40, 40]
    assert all(link.stats(sender=end.node).sent > 12 for link in site.links for end in link.ends)
    assert {each.dev for each in site.s.fdb() if each.lladdr == site.r.interfaces.find("v").mac} == {"po1"}
    site.links[0].set(loss=1)
    lab.advance(3)
    assert (exchange(lab, site), site.states()) == ([40, 40], ["negotiating", "active"])


@pytest.mark.parametrize("mode", ["802.3ad", "active-backup"])
def test_a_pulled_link_loses_nothing_more_and_journeys_avoid_it(lab, mode):
    site = Site(lab, mode)
    lab.advance(2)
    assert site.a.ping("10.0.1.2")
    site.links[0].down()
    assert exchange(lab, site) == [40, 40]
    for sender, dst, path in [(site.a, "10.0.1.2", "arsb"), (site.b, "10.0.0.2", "bsra")]:
        journey = lab.trace(sender, udp(dst=dst))
        assert (journey.verdict, journey.path) == ("received", [*path])
        assert site.links[1] in [hop.link for hop in journey.hops]


def test_a_switch_without_lacp_gives_no_carrier(lab):
    r, s = lab.router("r"), lab.switch("s")
    r.interfaces.add("bond0", type="bond", mode="802.3ad")
    for name in ("p0", "p1"):
        lab.link(r.at(name, master="bond0"), s.at())
    lab.advance(3)
    assert not r.interfaces.find("bond0").carrier
    assert ["it hears no LACP" in line for line in r.status().warnings] == [True, True]


def test_a_switchs_bond_has_one_set_of_vlans(lab):
    s, r = lab.switch("s"), lab.router("r")
    lab.link(r.at("p0"), s.at(vlan=2, bond="po1"))
    with pytest.raises(InvalidError, match="port1 is in po1 too"):
        lab.link(r.at("p1"), s.at(vlan=3, bond="po1"))


def test_lacp_and_arp_get_through_links_that_transit_fills(lab):
    site = Site(lab, bandwidth=1e5)
    lab.advance(2)
    with Traffic(lab).start(site.a, udp(dst="10.0.1.2"), flows=16, rate=400, size=250, duration=20):
        lab.advance(15)
        stats = site.r.stats()
        assert [(each.state, each.failures) for each in stats.members.values()] == [("active", 0)] * 2
        assert all(stats.interfaces[name].drops["tx_full"] for name in stats.members)
        site.r.neighbours.flush(dev="v")
        site.r.ping("10.0.1.2", count=1, timeout=0.1)
        assert site.r.neighbours.find("10.0.1.2", dev="v").state == "reachable"


def test_it_all_runs_in_real_time_too():
    with Lab(clock="real") as lab:
        site = Site(lab)
        wait_until(lambda: site.states() == ["active"] * 2 and site.a.ping("10.0.1.2"), "the bond")
        site.links[0].down()
        wait_until(lambda: site.states() == ["down", "active"], "the failure")
        assert exchange(lab, site) == [40, 40]


@pytest.mark.root
@pytest.mark.slow
def test_routers_with_frr_peer_across_a_bond_and_outlast_a_member():
    with Lab(clock="real") as lab:
        config = "router ospf\n network 10.0.0.0/8 area 0\ninterface bond0\n ip ospf network point-to-point"
        routers = [lab.router(f"r{n}", frr=config + "\n ip ospf hello-interval 1") for n in (1, 2)]
        for n, router in enumerate(routers, 1):
            router.interfaces.add("bond0", type="bond", mode="802.3ad", addresses=[f"10.0.1.{n}/24"])
            router.addresses.add(f"10.255.0.{n}/32", dev="lo")
        links = [lab.link(*(router.at(name, master="bond0") for router in routers)) for name in ("p0", "p1")]
        wait_until(lambda: routers[0].routes.lookup("10.255.0.2"), "OSPF's route", timeout=60)
        links[0].down()
        lab.converge()
        wait_until(lambda: routers[0].ping("10.255.0.2", count=1), "an answer")
        assert ("bond0" in routers[0].status().twins, "p0" in routers[0].status().twins) == (True, False)
