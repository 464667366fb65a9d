"""A macvlan in virtual time, on a port and on a VLAN."""

import pytest
from scapy.layers.inet6 import ICMPv6ND_NS, ICMPv6NDOptDstLLAddr, ICMPv6NDOptSrcLLAddr
from scapy.layers.l2 import ARP, Dot1Q, Ether

from support.families import FAMILIES, V4
from support.rig import Rig

MAC = "00:00:5e:00:01:05"


class Net(Rig):
    def __init__(self, vlan):
        super().__init__()
        self.vlan, self.parent = vlan, "lan.20" if vlan else "lan"
        self.lan = self.plug("lan")
        self.wan = self.plug("wan", *(f.wan_interface for f in FAMILIES), known=[f.gateway for f in FAMILIES])
        if vlan:
            self.router.interfaces.add("lan.20", parent="lan", vlan=vlan)
        self.router.interfaces.add("virtual", type="macvlan", parent=self.parent, mac=MAC)
        for ip in FAMILIES:
            self.router.addresses.add(f"{ip.address(1, 254)}/{ip.length}", dev="virtual")
            self.router.addresses.add(ip.lan_interface, dev=self.parent)
            self.router.neighbours.add(ip.host, dev=self.parent, lladdr=self.lan.mac)
            self.router.routes.add(ip.far_network, via=ip.gateway)

    def to(self, mac, packet, source=None):
        header = Ether(src=source or self.lan.mac, dst=mac)
        return (header / Dot1Q(vlan=self.vlan) if self.vlan else header) / packet

    def resolve(self, ip, address):
        """The MAC address in each answer."""
        if ip is V4:
            self.lan.send(self.to("ff:ff:ff:ff:ff:ff", ARP(hwsrc=self.lan.mac, psrc=ip.host, pdst=address)))
        else:
            question = ICMPv6ND_NS(tgt=address) / ICMPv6NDOptSrcLLAddr(lladdr=self.lan.mac)
            self.lan.send(self.to("33:33:ff:00:02:54", ip.header("ff02::1:ff00:254", ttl=255) / question))
        answers = self.lan.frames()
        macs = [each.hwsrc if ip is V4 else each[ICMPv6NDOptDstLLAddr].lladdr for each in answers]
        assert macs == [each.src for each in answers]
        return macs


@pytest.fixture(params=[None, 20], ids=["port", "vlan"])
def net(request):
    with Net(request.param) as net:
        yield net


def test_a_mixed_burst_is_forwarded_in_order_and_counted_by_interface(net):
    macs = [MAC, MAC, net.lan.router_mac, "02:00:00:00:09:09", MAC] * 4
    packets = [(mac, FAMILIES[n % 3 % 2].udp(sport=n)) for n, mac in enumerate(macs)]
    net.lan.send(*(net.to(*each) for each in packets))
    out = net.wan.frames()
    for version in (4, 6):
        sent = [each.sport for mac, each in packets if each.version == version and mac != macs[3]]
        assert [each.sport for each in out if each.version == version] == sent
    counters = net.router.stats().interfaces
    assert (counters["virtual"].rx_packets, counters[net.parent].rx_packets) == (12, 8)
    assert net.drops() == {"other_host": 4}


def test_rules_and_traces_see_the_macvlan(net, ip):
    net.router.rules.add(priority=10, iif="virtual", type="blackhole")
    net.lan.send(net.to(MAC, ip.udp(sport=1)), net.to(net.lan.router_mac, ip.udp(sport=2)))
    assert net.wan.one().sport == 2
    assert net.router.trace(ip.udp(), iif="virtual").rule.priority == 10
    assert net.router.trace(ip.udp(), iif=net.parent).oif == "wan"


def test_each_address_is_answered_for_once_with_its_own_interfaces_mac(net, ip):
    assert net.resolve(ip, ip.address(1, 254)) == [MAC]
    assert net.resolve(ip, ip.router) == [net.lan.router_mac]
    net.router.addresses.add(ip.lan_interface, dev="virtual")  # as VRRP's owner of an address has it
    assert net.resolve(ip, ip.router) == [MAC]


def test_a_backup_neither_answers_nor_forwards(net, ip):
    net.engine.slow_path.set_protodown({"virtual"})
    assert (net.router.interfaces.find("virtual").carrier, net.resolve(ip, ip.address(1, 254))) == (False, [])
    net.lan.send(net.to(MAC, ip.udp()))
    assert (net.wan.frames(), net.drops()) == ([], {"interface_down": 1})
    net.engine.slow_path.set_protodown(set())
    assert net.resolve(ip, ip.address(1, 254)) == [MAC]


def test_it_says_nothing_unasked_nor_during_a_start(net, ip):
    net.advance(5)
    assert {each.src for each in net.lan.announcements()} == {net.lan.router_mac}
    with net.engine.slow_path.starting():
        assert net.resolve(ip, ip.address(1, 254)) == []


def test_the_shared_network_is_reached_by_the_parent(net, ip):
    net.wan.send(ip.udp(ip.host, src=ip.far))
    assert net.lan.one().src == net.lan.router_mac
    net.lan.send(net.to(MAC, ip.echo(ip.address(1, 254))))
    assert net.lan.one().getlayer(ip.header().__class__).src == ip.address(1, 254)


def test_a_network_of_its_own_is_reached_from_its_mac_and_follows_a_broadcast(net):
    net.router.addresses.add("10.0.7.1/24", dev="virtual")
    net.wan.send(V4.udp("10.0.7.2", src=V4.far))
    asked = net.lan.one()
    assert (asked.src, asked.hwsrc, asked.psrc) == (MAC, MAC, "10.0.7.1")
    net.lan.send(net.to(MAC, V4.answer(asked, net.lan.mac).payload))
    assert (net.lan.one().src, net.router.stats().interfaces["virtual"].tx_packets) == (MAC, 2)

    moved = "02:00:00:00:07:02"
    net.lan.send(net.to("ff:ff:ff:ff:ff:ff", ARP(hwsrc=moved, psrc="10.0.7.2", pdst="10.0.7.2"), moved))
    assert net.router.neighbours.find("10.0.7.2", dev="virtual").lladdr == moved


def test_a_capture_has_its_frames_on_it_or_else_on_its_parent(net):
    frames = net.to(MAC, V4.udp(sport=1)), net.to(net.lan.router_mac, V4.udp(sport=2))
    with net.router.capture("virtual") as own, net.router.capture(net.parent) as parents:
        net.lan.send(*frames)
    assert [(each.dev, each.packet.sport) for each in own] == [("virtual", 1)]
    assert [(each.dev, each.packet.sport) for each in parents] == [(net.parent, 1), (net.parent, 2)]
