"""Switches, VLANs, and hosts that resolve their neighbours."""

import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import ARP, Dot1Q, Ether

from routelet import InvalidError
from routelet.lab import FdbEntry
from routelet.packet import udp
from support.families import V4
from support.labs import on, pair


def plug(lab, switch, name, address, host=None, **port):
    """A new host on a new port of the same name."""
    node = lab.host(name)
    return node, lab.link(switch.at(name, **port), node.at("eth0", address, **host or {}))


def test_a_switch_floods_only_until_it_has_learnt(either_lab, ip):
    s = either_lab.switch("s")
    (a, _), _, (_, to_c) = (plug(either_lab, s, name, on(ip, 1, n)) for n, name in enumerate("abc", 1))
    assert a.ping(ip.address(1, 2), timeout=30)
    questions = to_c.stats(sender=s).sent
    for _ in range(2):
        assert a.ping(ip.address(1, 2), timeout=30)
    assert to_c.stats(sender=s).sent == questions > 0
    assert sorted(entry.dev for entry in s.fdb()) == ["a", "b"]


def test_a_switch_forgets_after_its_ageing_time_and_when_a_link_goes_down(lab):
    s = lab.switch("s", ageing_time=10)
    a, _ = plug(lab, s, "a", "10.0.1.1/24", {"mac": "02:00:00:00:00:0a"})
    b, to_b = plug(lab, s, "b", "10.0.1.2/24")
    c, to_c = plug(lab, s, "c", "10.0.1.3/24")
    assert a.ping("10.0.1.2")
    to_b.down()
    to_b.up()
    assert s.fdb() == [FdbEntry(lladdr="02:00:00:00:00:0a", vlan=1, dev="a")]
    lab.advance(10)
    assert s.fdb() == []
    a.send(udp(dst="10.0.1.2"))
    assert to_c.stats(sender=s).sent == 2
    assert b.expect(ipproto="udp")
    c.expect_none()


def test_vlans_are_kept_apart_across_a_trunk(lab):
    s1, s2 = lab.switch("s1"), lab.switch("s2")
    lab.link(s1.at(trunk=[10, 20]), s2.at(trunk=[10]))
    a, _ = plug(lab, s1, "a", "10.0.1.1/24", vlan=10)
    b, _ = plug(lab, s1, "b", "10.0.1.2/24", vlan=20)
    plug(lab, s2, "c", "10.0.1.3/24", vlan=10)
    plug(lab, s2, "d", "10.0.1.4/24", vlan=20)
    assert a.ping("10.0.1.3")
    assert not a.ping("10.0.1.2")
    assert not b.ping("10.0.1.4")
    assert s2.drops() == {"vlan": 3}


def test_a_router_on_a_trunk_routes_between_a_native_an_access_and_a_tagged_host(either_lab, ip):
    lab = either_lab
    r, s = lab.router("r"), lab.switch("s")
    lab.link(r.at("lan", ip.interface(1)), s.at("uplink", vlan=5, trunk=[2, 3]))
    for vlan in (2, 3):
        r.interfaces.add(f"lan.{vlan}", parent="lan", vlan=vlan, addresses=[ip.interface(vlan)])
    a, _ = plug(lab, s, "a", on(ip, 1, 2), vlan=5)
    b, _ = plug(lab, s, "b", on(ip, 2, 2), vlan=2)
    plug(lab, s, "c", on(ip, 3, 2), {"vlan": 3})
    assert [*map(str, a.traceroute(ip.address(2, 2)))] == [ip.router, ip.address(2, 2)]
    assert b.ping(ip.address(3, 2))


def test_a_plain_link_carries_vlans(lab, ip):
    r, a = lab.router("r"), lab.host("a")
    lab.link(r.at("lan", ip.interface(1)), a.at("eth0", on(ip, 2, 2), vlan=20))
    r.interfaces.add("guest", parent="lan", vlan=20, addresses=[ip.interface(2)])
    assert a.ping(ip.router)
    assert r.stats().interfaces["lan"].rx_packets == 0


def test_an_access_port_refuses_another_vlans_tag(lab):
    s = lab.switch("s")
    a, _ = plug(lab, s, "a", "10.0.1.1/24", vlan=10)
    _, to_b = plug(lab, s, "b", "10.0.1.2/24", vlan=20)
    a.send(Ether(src="02:00:00:00:00:0a", dst="ff:ff:ff:ff:ff:ff") / Dot1Q(vlan=20) / IP(src=V4.host) / UDP())
    assert (s.drops(), to_b.stats().sent) == ({"vlan": 1}, 0)


def test_with_two_routers_on_a_switch_the_gateway_must_be_named(lab, ip):
    s = lab.switch("s")
    for n in (1, 2):
        lab.link(lab.router(f"r{n}").at("lan", on(ip, 1, n)), s.at())
    a, _ = plug(lab, s, "a", on(ip, 1, 8))
    b, _ = plug(lab, s, "b", on(ip, 1, 9), {"gateway": ip.address(1, 2)})
    with pytest.raises(InvalidError, match=f"gateway: a needs one .* {ip.router}, {ip.address(1, 2)}"):
        a.ping(ip.far)
    a.set_gateway(ip.router)
    assert [str(host.traceroute(ip.far)[0]) for host in (a, b)] == [ip.router, ip.address(1, 2)]
    with pytest.raises(InvalidError, match=r"gateway: .* none of the networks of a"):
        a.set_gateway(ip.far)


def test_a_host_uses_a_peer_that_shares_no_network_with_it(lab):
    r, a = lab.router("r"), lab.host("a")
    lab.link(r.at("lan", "10.0.9.1/32"), a.at("eth0", "10.0.1.2/32"))
    r.routes.add("10.0.1.2", dev="lan")
    assert a.ping("10.0.9.1")


def test_a_host_asks_three_times_and_its_packets_wait_for_the_answer(lab):
    a, b = lab.host("a"), lab.host("b")
    link = lab.link(a.at("eth0", "10.0.1.1/24"), b.at("eth0", "10.0.1.2/24"))
    link.lose(2, sender=a)
    assert a.ping("10.0.1.2")
    assert lab.time == 2
    a.send(udp(dst="10.0.1.77"))
    with pytest.raises(AssertionError, match=r"a could not resolve 10\.0\.1\.77 on eth0"):
        b.expect(ipproto="udp")


def test_a_host_follows_an_announcement_of_a_new_mac_address(lab):
    a, b, _ = pair(lab)
    moved = "02:00:00:00:00:99"
    b.send(Ether(src=moved, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=moved, psrc="10.0.1.2", pdst="10.0.1.2"))
    assert not a.ping("10.0.1.2")
    lab.advance(30)
    assert a.ping("10.0.1.2")


def test_a_host_answers_on_its_link_local_address(lab):
    a, b = lab.host("a"), lab.host("b")
    lab.link(a.at("eth0"), b.at("eth0", mac="02:00:00:00:00:0b"))
    assert a.ping("fe80::ff:fe00:b")


def test_a_loop_of_switches_is_refused(lab):
    s1, s2, s3 = (lab.switch(f"s{n}") for n in (1, 2, 3))
    lab.link(s1.at(), s2.at())
    lab.link(s2.at(), s3.at())
    for other in (s1, s3):
        with pytest.raises(InvalidError, match="would close a loop"):
            lab.link(s3.at(), other.at())


def test_a_port_whose_link_was_refused_can_be_used_again(lab):
    s, a = lab.switch("s"), lab.host("a")
    with pytest.raises(InvalidError, match="gateway"):
        lab.link(s.at("p"), a.at("eth0", "10.0.1.1/24", gateway="10.0.2.1"))
    lab.link(s.at("p"), a.at("eth0", "10.0.1.1/24"))
    plug(lab, s, "b", "10.0.1.2/24")
    assert a.ping("10.0.1.2")


@pytest.mark.parametrize("port", [{"vlan": 4095}, {"trunk": 10}, {"trunk": []}, {"trunk": [0]}])
def test_an_impossible_port_is_refused(lab, port):
    with pytest.raises(InvalidError, match=f"^{next(iter(port))}: "):
        lab.switch("s").at(**port)
