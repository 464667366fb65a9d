"""ARP and ND: the state machine, the hold queues, and our answers."""

import pytest
from scapy.layers.inet6 import ICMPv6ND_NA, ICMPv6ND_NS, ICMPv6NDOptDstLLAddr, ICMPv6NDOptSrcLLAddr
from scapy.layers.l2 import ARP, Ether

from support.families import V4, V6, checksums_hold

MAC, OTHER_MAC = "02:00:00:00:aa:01", "02:00:00:00:aa:02"
EVERYONE = Ether(src=MAC, dst="ff:ff:ff:ff:ff:ff")
SOLICITED_NODE = Ether(src=MAC, dst="33:33:ff:00:00:01")


def stranger(ip):
    return ip.address(2, 77)


def state(net, ip):
    neighbour = net.router.neighbours.find(stranger(ip))
    return neighbour and neighbour.state


def resolve(net, ip):
    net.lan.send(ip.udp(stranger(ip)))
    net.wan.send(ip.answer(net.wan.one(), MAC))
    assert net.wan.one().dst == MAC


def test_packets_wait_for_the_answer_and_leave_in_order(net, ip):
    net.lan.send(*(ip.udp(stranger(ip), sport=sport) for sport in (1, 2, 3)))
    solicitation = net.wan.one()
    assert (ip.asked_for(solicitation), state(net, ip)) == (stranger(ip), "incomplete")
    assert solicitation.dst == {4: "ff:ff:ff:ff:ff:ff", 6: "33:33:ff:00:00:77"}[ip.version]
    assert checksums_hold(solicitation)
    net.wan.send(ip.answer(solicitation, MAC))
    assert [frame[14:] for frame in net.wan.raw()] == [
        bytes(ip.udp(stranger(ip), sport=n, ttl=63)) for n in (1, 2, 3)
    ]
    assert (state(net, ip), net.router.stats().forwarded) == ("reachable", 3)


def test_a_hold_queue_keeps_the_newest_128(net, ip):
    net.lan.send(*(ip.udp(stranger(ip), sport=sport) for sport in range(200)))
    net.wan.send(ip.answer(net.wan.one(), MAC))
    assert [frame.sport for frame in net.wan.frames()] == list(range(72, 200))
    assert net.drops() == {"hold_queue_full": 72}


def test_all_hold_queues_together_are_bounded(net):
    for host in range(100, 130):
        net.lan.send(*[net.lan.frame(V4.udp(V4.address(2, host)))] * 100)
    assert net.drops() == {"hold_queue_full": 1000}  # the ten oldest hosts have made way


def test_a_neighbour_that_is_silent_for_three_seconds_fails_and_the_sender_is_told(net, ip):
    net.lan.send(ip.udp(stranger(ip)))
    net.advance(2.9)
    assert (len(net.wan.solicitations()), net.lan.raw()) == (3, [])
    net.advance(0.1)
    assert ip.icmp(net.lan.one()) == {4: (3, 1), 6: (1, 3)}[ip.version]
    assert (state(net, ip), net.drops()) == ("failed", {"neighbour_failed": 1})


def test_a_gateway_that_falls_silent_keeps_its_routes_and_forwarding_resumes(net, ip):
    net.router.routes.replace(ip.far_network, via=stranger(ip))
    net.advance(60)
    assert len(net.wan.solicitations()) == 3
    net.lan.send(ip.udp())
    net.wan.send(ip.answer(net.wan.one(), MAC))
    assert net.wan.one().payload.dst == ip.far


def test_an_entry_goes_stale_and_is_probed_by_unicast_only_once_it_is_used(net, ip):
    resolve(net, ip)
    net.advance(60)
    assert (state(net, ip), net.wan.raw()) == ("stale", [])
    net.lan.send(ip.udp(stranger(ip)))
    assert net.wan.one().dst == MAC
    net.advance(1)
    assert state(net, ip) == "delay"
    net.advance(5)
    probe = net.wan.one()
    assert (state(net, ip), probe.dst) == ("probe", MAC)
    net.wan.send(ip.answer(probe, MAC))
    assert state(net, ip) == "reachable"


def test_an_idle_entry_is_forgotten(net, ip):
    resolve(net, ip)
    net.advance(400)
    assert state(net, ip) is None


def test_a_link_that_goes_down_forgets_what_it_learned_and_keeps_what_is_permanent(net, ip):
    resolve(net, ip)
    net.wan.set_up(False)
    net.wan.set_up(True)
    assert {each.state for each in net.router.neighbours.list(dev="wan")} == {"permanent"}


def announcement(ip, address, override=1):
    if ip is V4:
        return EVERYONE / ARP(hwsrc=OTHER_MAC, psrc=address, pdst=address)
    advertisement = ICMPv6ND_NA(tgt=address, S=0, O=override) / ICMPv6NDOptDstLLAddr(lladdr=OTHER_MAC)
    return (
        Ether(src=MAC, dst="33:33:00:00:00:01") / ip.header("ff02::1", src=address, ttl=255) / advertisement
    )


def test_an_announcement_updates_a_learned_entry_but_makes_none_and_spares_a_permanent_one(net, ip):
    resolve(net, ip)
    net.wan.send(*(announcement(ip, address) for address in (stranger(ip), ip.gateway, ip.address(2, 78))))
    known = net.router.neighbours.list(dev="wan", family=ip.name)
    assert {str(each.dst): each.lladdr for each in known} == {
        stranger(ip): OTHER_MAC,
        ip.gateway: net.wan.mac,
    }


def test_an_advertisement_without_override_only_makes_the_entry_stale(net):
    resolve(net, V6)
    net.wan.send(announcement(V6, stranger(V6), override=0))
    assert net.router.neighbours.find(stranger(V6), lladdr=MAC, state="stale")


def test_arp_is_answered_for_our_addresses_only_and_the_asker_is_learned(net):
    net.wan.send(
        *(EVERYONE / ARP(hwsrc=MAC, psrc=stranger(V4), pdst=V4.address(2, host)) for host in (1, 50))
    )
    reply = net.wan.one()
    assert (reply.dst, reply.op, reply.hwsrc, reply.psrc) == (MAC, 2, net.wan.router_mac, V4.address(2, 1))
    assert state(net, V4) == "stale"


@pytest.mark.parametrize(("hardware", "answers"), [(1, [1]), (6, [1]), (32, [])])
def test_arp_with_the_hardware_type_of_ieee_802_is_answered_as_ethernet(net, hardware, answers):
    request = bytes(EVERYONE / ARP(hwsrc=MAC, psrc=stranger(V4), pdst=V4.address(2, 1)))
    net.wan.send(request[:15] + bytes([hardware]) + request[16:])
    assert [frame.hwtype for frame in net.wan.frames()] == answers


def solicitation(src, ttl=255):
    asked = SOLICITED_NODE / V6.header("ff02::1:ff00:1", src=src, ttl=ttl) / ICMPv6ND_NS(tgt=V6.address(2, 1))
    return asked if src == "::" else asked / ICMPv6NDOptSrcLLAddr(lladdr=MAC)


@pytest.mark.parametrize(("src", "dst", "solicited"), [(stranger(V6), stranger(V6), 1), ("::", "ff02::1", 0)])
def test_a_solicitation_is_answered_as_a_router(net, src, dst, solicited):
    net.wan.send(solicitation(src))
    answer = net.wan.one() if solicited else net.wan.announcements()[-1]
    assert (answer.payload.dst, answer.R, answer.S, answer.O) == (dst, 1, solicited, 1)
    assert (answer.lladdr, answer.hlim, checksums_hold(answer)) == (net.wan.router_mac, 255, True)


def test_forged_discovery_is_dropped(net):
    net.wan.send(
        solicitation(stranger(V6), ttl=254),
        EVERYONE / ARP(hwsrc="ff:ff:ff:ff:ff:ff", psrc=stranger(V4), pdst=V4.address(2, 1)),
    )
    assert (net.wan.raw(), net.drops()) == ([], {"bad_nd": 1, "bad_arp": 1})


def test_a_trace_has_no_side_effect(net, ip):
    before = net.router.stats(), [rule.packets for rule in net.router.rules]
    assert net.router.trace(ip.udp(stranger(ip)), iif="lan").oif == "wan"
    assert net.router.trace(ip.udp(), iif="lan").frames[0][14:] == bytes(ip.udp(ttl=63))
    assert (net.wan.raw(), state(net, ip)) == ([], None)
    assert (net.router.stats(), [rule.packets for rule in net.router.rules]) == before
