"""Stopping, starting and closing nodes and daemons, and `ping_all`."""

import pytest

from routelet import InvalidError, NotFoundError, UnreachableError
from routelet._testbed import wait_until
from routelet.lab import CommandError
from routelet.packet import udp

STATEFUL = """
table ip edge {
    set seen { type ipv4_addr; flags dynamic; }
    chain forward {
        type filter hook forward priority filter; policy drop
        ct state established accept
        udp dport 9 add @seen { ip saddr } drop
        ip saddr @seen drop
        iifname "lan" accept
    }
}
"""


def line(lab):
    a, switch, r, b = lab.host("a"), lab.switch("s"), lab.router("r"), lab.host("b")
    lab.link(a.at("eth0", "10.0.0.2/24", "2001:db8::2/64"), switch.at())
    lab.link(switch.at(), r.at("lan", "10.0.0.1/24", "2001:db8::1/64"))
    lab.link(r.at("wan", "10.0.1.1/24", "2001:db8:1::1/64"), b.at("eth0", "10.0.1.2/24", "2001:db8:1::2/64"))
    return a, r, b


@pytest.mark.parametrize("name", ["a", "s", "r", "b"])
def test_a_restart_under_traffic_is_an_outage_of_its_downtime(lab, traffic, name):
    a, r, _ = line(lab)
    r.routes.add("198.18.0.0/15", via="10.0.1.2")
    assert lab.ping_all()
    run = traffic.start(a, udp(dst="198.18.0.1"), rate=1000, duration=5)
    lab.advance(1)

    lab.restart(name, downtime=2)

    result = run.wait()
    assert result.outage == pytest.approx(2, abs=0.01)
    assert result.lost == pytest.approx(2000, abs=10)
    assert lab.ping_all()


def test_a_link_has_carrier_only_while_it_is_up_and_both_ends_run(either_lab):
    lab = either_lab
    _, r, b = line(lab)
    wan = lab.links[-1]
    lab.stop(r)
    lab.stop(b)
    wan.up()
    late = lab.link(r.at("late"), lab.router("other").at("eth0"))
    assert not any((wan.carrier, late.carrier, lab.nodes["other"].interfaces.find("eth0").carrier))
    lab.start(r)
    assert (wan.carrier, late.carrier) == (False, True)
    wan.down()
    lab.start(b)
    assert not r.interfaces.find("wan").carrier
    wan.up()
    assert r.interfaces.find("wan").carrier


def test_a_router_keeps_its_configuration_and_forgets_what_it_learnt(lab):
    a, r, b = line(lab)
    r.firewall.load(text=STATEFUL)
    r.neighbours.add("10.0.1.9", lladdr="02:00:00:00:00:09", dev="wan")
    a.send(udp(dst="10.0.1.2", sport=5000, dport=53))
    b.expect(dport=53)
    a.send(udp(dst="10.0.1.2", dport=9))
    assert not a.ping("10.0.1.2")

    lab.restart(r)

    assert [str(each.dst) for each in r.neighbours] == ["10.0.1.9"]
    b.send(udp(dst="10.0.0.2", sport=53, dport=5000))
    a.expect_none(dport=5000)
    assert a.ping("10.0.1.2")


def test_a_closed_router_takes_its_links_with_it(either_lab):
    lab = either_lab
    a, r, _ = line(lab)
    lab.link(r.at("side"), (other := lab.router("other")).at("eth0"))
    r.close()

    assert repr(r) == "<LabRouter r, closed>"
    assert [link.carrier for link in lab.links] == [True, False, False, False]
    assert not other.interfaces.find("eth0").carrier
    assert not a.ping("10.0.1.2", timeout=0.1)
    assert lab.trace(a, udp(dst="10.0.1.2")).reason == "link_down"
    with pytest.raises(UnreachableError):
        lab.start(r)


def test_ping_all_names_the_pairs_that_fail(lab):
    a, r, _ = line(lab)
    assert [str(ping.dst) for ping in lab.ping_all().pings["a", "b"]] == ["10.0.1.2", "2001:db8:1::2"]
    r.firewall.load(text=STATEFUL)

    result = lab.ping_all()

    assert not result
    assert result.failed == [("b", "a")]
    assert str(result) == "b > a (10.0.0.2): no answer\n1 of 2 pairs reached"
    assert lab.ping_all(a)
    assert [*lab.ping_all("r", ["a", "b"]).pings] == [("r", "a"), ("r", "b")]


def test_without_hosts_ping_all_joins_the_routers_loopbacks(lab):
    one, two = lab.router("one"), lab.router("two")
    lab.link(one.at("eth0", "10.0.0.1/30"), two.at("eth0", "10.0.0.2/30"))
    one.addresses.add("10.255.0.1/32", dev="lo")
    two.addresses.add("10.255.0.2/32", dev="lo")
    one.routes.add("10.255.0.2/32", via="10.0.0.2")
    assert lab.ping_all().failed == [("one", "two"), ("two", "one")]
    two.routes.add("10.255.0.1/32", via="10.0.0.1")
    assert lab.ping_all()


def test_mistakes_are_named(lab):
    with pytest.raises(InvalidError, match="nothing to ping"):
        lab.ping_all()
    line(lab)
    lab.host("bare")
    with pytest.raises(InvalidError, match="bare has no address"):
        lab.ping_all()
    with pytest.raises(InvalidError, match="s is a switch"):
        lab.ping_all("s")
    with pytest.raises(NotFoundError, match="no node r9; it has a, s, r, b"):
        lab.stop("r9")
    with pytest.raises(InvalidError, match="r has no FRR"):
        lab.restart("r", daemon="bgpd")
    with pytest.raises(InvalidError, match="downtime"):
        lab.restart("r", downtime=-1)
    assert all(link.carrier for link in lab.links)


def bgp(own, other):
    return f"""
        router bgp 6500{own}
         no bgp ebgp-requires-policy
         neighbor 10.0.0.{other} remote-as external
         neighbor 10.0.0.{other} timers connect 1
         address-family ipv4 unicast
          redistribute connected
    """


@pytest.mark.slow
@pytest.mark.frr
def test_frr_and_its_daemons_stop_and_start_under_traffic(lab, traffic):
    r1, r2 = lab.router("r1", frr=bgp(1, 2)), lab.router("r2", frr=bgp(2, 1))
    a, b = lab.host("a"), lab.host("b", namespace=True)
    lab.link(a.at("eth0", "10.1.0.2/24"), r1.at("lan", "10.1.0.1/24"))
    lab.link(r1.at("wan", "10.0.0.1/30"), r2.at("wan", "10.0.0.2/30"))
    lab.link(r2.at("lan", "10.2.0.1/24"), b.at("eth0", "10.2.0.2/24"))
    lab.link(r2.at("sink", "10.3.0.1/24"), lab.host("sink").at("eth0", "10.3.0.2/24"))
    lab.converge(quiet=0)
    wait_until(lambda: lab.ping_all(timeout=1), "routes")
    run = traffic.start(a, udp(dst="10.3.0.2"), rate=200, duration=170)

    lab.stop(r2, daemon="bgpd")
    wait_until(lambda: not r1.routes.count(owner="fpm"), "BGP's routes to go")
    lab.converge(quiet=0)
    wait_until(lambda: run.sent - run.received > 150, "packets to be lost")
    lab.start(r2, daemon="bgpd")
    wait_until(lambda: lab.ping_all(timeout=1), "BGP's routes to return")
    run.stop()
    assert run.wait().outage > 0.4
    assert r2.frr_log().count("starting: vty") == len(r2._frr.main.processes) + 1
    with pytest.raises(NotFoundError, match="r2 has no ospfd; its daemons are zebra"):
        lab.restart(r2, daemon="ospfd")

    lab.restart(r2, daemon="zebra")
    lab.converge(quiet=0)
    wait_until(lambda: lab.ping_all(timeout=1), "routes from the new zebra")

    program = b.start("sleep 170")
    r2.vtysh("configure", "router bgp", "neighbor 10.0.0.1 description saved", "end", "write")
    r2.vtysh("configure", "router bgp", "neighbor 10.0.0.1 shutdown message unsaved")
    lab.stop(r2)
    lab.stop(b)
    assert (r2.routes.count(owner="fpm"), program.wait()) == (0, -9)
    with pytest.raises(CommandError, match="r2: it is stopped"):
        r2.vtysh("show version")
    lab.converge(quiet=0)
    lab.start(r2)
    lab.start(b)
    lab.converge(quiet=0)
    wait_until(lambda: lab.ping_all(timeout=1), "routes after the restart")
    assert "description saved" in r2.vtysh("show running-config")
