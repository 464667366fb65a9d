"""What the router tells a link about its own addresses: announcements, duplicates and MLD."""

import pytest
from scapy.layers.inet6 import (
    ICMPv6MLQuery,
    ICMPv6MLQuery2,
    ICMPv6MLReport,
    ICMPv6MLReport2,
    ICMPv6ND_NA,
    ICMPv6ND_NS,
    ICMPv6NDOptDstLLAddr,
    IPv6,
    IPv6ExtHdrHopByHop,
    RouterAlert,
)
from scapy.layers.l2 import ARP, Ether

from support.families import V4, V6, checksums_hold

RIVAL = "02:00:00:00:aa:01"
ALL_NODES = Ether(src=RIVAL, dst="33:33:00:00:00:01")
NEW, NEW_GROUP = V6.address(2, 55), "ff02::1:ff00:55"


@pytest.fixture
def net(net):
    """Once it has said all that it had to."""
    net.advance(2)
    net.wan.announcements()
    return net


def only(layer, frames):
    return [frame for frame in frames if layer in frame]


def groups(frames):
    """Scapy takes each record for the payload of the one before."""
    return {each.dst for frame in only(ICMPv6MLReport2, frames) for each in frame.records[0].iterpayloads()}


def objection(address):
    body = ICMPv6ND_NA(tgt=address, R=0, S=0, O=1) / ICMPv6NDOptDstLLAddr(lladdr=RIVAL)
    return ALL_NODES / IPv6(src=address, dst="ff02::1", hlim=255) / body


def query(message, src="fe80::9", hlim=1):
    alert = IPv6ExtHdrHopByHop(options=[RouterAlert()])
    return ALL_NODES / IPv6(src=src, dst="ff02::1", hlim=hlim) / alert / message


def duplicates(net):
    return [str(each.address.ip) for each in net.router.addresses.list(duplicate=True)]


def test_a_new_ipv4_address_is_announced_once(net):
    net.router.addresses.add(f"{V4.address(2, 55)}/24", dev="wan")
    net.advance(10)
    (frame,) = net.wan.announcements()
    assert (frame.psrc, frame.hwsrc) == (V4.address(2, 55), net.wan.router_mac)


def test_a_new_ipv6_address_joins_its_group_is_probed_for_and_a_second_later_is_announced(net):
    net.router.addresses.add(f"{NEW}/64", dev="wan")
    net.advance(0.9)
    report, probe = net.wan.announcements()
    assert groups([report]) == {NEW_GROUP}
    assert (probe[IPv6].src, probe[IPv6].dst, probe.tgt, checksums_hold(probe)) == (
        "::",
        NEW_GROUP,
        NEW,
        True,
    )
    net.advance(10)
    (told,) = net.wan.announcements()
    assert (told.tgt, told.R, told.S, told.O, told.lladdr) == (NEW, 1, 0, 1, net.wan.router_mac)


@pytest.mark.parametrize("cause", ["carrier", "mac"])
def test_addresses_are_announced_again_when_the_link_may_have_forgotten_them(net, cause):
    if cause == "carrier":
        net.wan.set_up(False)
        net.wan.set_up(True)
    else:
        net.router.interfaces.set("wan", mac="02:00:00:00:bb:01")
    net.advance(2)
    frames, mac = net.wan.announcements(), net.router.interfaces.find("wan").mac
    assert [(frame.psrc, frame.hwsrc) for frame in only(ARP, frames)] == [(V4.address(2, 1), mac)]
    assert [(frame.tgt, frame.lladdr) for frame in only(ICMPv6ND_NA, frames)] == [(V6.address(2, 1), mac)]


def test_many_addresses_are_all_announced_but_not_at_once(net):
    with net.router.transaction() as tx:
        for host in range(3, 250):
            tx.addresses.add(f"{V4.address(2, host)}/24", dev="wan")
    first = net.wan.announcements()
    net.advance(1)
    assert len(first) == 128
    assert len({frame.psrc for frame in first + net.wan.announcements()}) == 247


def test_an_address_that_another_host_has_is_named_and_left_to_it(net):
    net.router.addresses.add(f"{NEW}/64", dev="wan")
    net.advance(0.5)
    net.wan.send(objection(NEW))
    assert duplicates(net) == [NEW]
    (warning,) = net.router.status().warnings
    assert warning.startswith(f"{NEW} on wan is not in use, because the host at {RIVAL} has it too")

    asking = IPv6(src=V6.gateway, dst=NEW_GROUP, hlim=255) / ICMPv6ND_NS(tgt=NEW)
    echo = V6.echo(NEW, src=V6.gateway)
    net.wan.send(Ether(src=net.wan.mac, dst="33:33:ff:00:00:55") / asking, echo)
    assert (net.wan.raw(), net.drops()) == ([], {"duplicate_address": 1})
    assert net.router.trace(echo, iif="wan").reason == "duplicate_address"
    for way in ({"dst": NEW}, {"dst": V6.gateway, "src": NEW}):
        assert net.router.ping(**way, count=1).echoes[0].reason == "duplicate_address"


def test_a_duplicate_is_taken_up_once_the_other_host_has_gone(net):
    with net.router.events("address") as events:
        net.router.addresses.add(f"{NEW}/64", dev="wan")
        for _ in range(3):
            net.advance(0.1)
            net.wan.send(objection(NEW))
            net.advance(1)
        assert [events.get(0).value.duplicate for _ in range(2)] == [False, True]
        assert duplicates(net) == [NEW]
        assert not only(ICMPv6ND_NA, net.wan.announcements())
        net.advance(1)
        assert events.get(0).value.duplicate is False
    assert [frame.tgt for frame in only(ICMPv6ND_NA, net.wan.announcements())] == [NEW]
    assert net.router.status().warnings == ()


def test_a_newcomer_cannot_take_an_address_that_has_passed(net):
    net.wan.send(objection(V6.address(2, 1)))
    assert (duplicates(net), net.drops()) == ([], {"bad_nd": 1})


def test_a_probe_that_the_link_sends_back_is_no_objection(net):
    net.router.addresses.add(f"{NEW}/64", dev="wan")
    net.wan.send(*only(ICMPv6ND_NS, net.wan.announcements()))
    assert (duplicates(net), net.wan.announcements()) == ([], [])


def test_a_general_query_is_answered_with_every_group_within_its_delay(net):
    net.wan.send(query(ICMPv6MLQuery2(mrd=500)))
    net.advance(0.5)
    (report,) = net.wan.announcements()
    low = net.wan.router_mac.split(":")[3:]
    link_local = f"ff02::1:ff{low[0]}:{int(low[1] + low[2], 16):x}"
    assert groups([report]) == {"ff02::2", "ff02::1:ff00:1", link_local}
    assert (report[IPv6].dst, report.hlim, report[IPv6].src[:6]) == ("ff02::16", 1, "fe80::")
    unsummed = report.copy()
    del unsummed[ICMPv6MLReport2].cksum
    assert (bytes(unsummed), RouterAlert in report, net.drops()) == (bytes(report), True, {})


@pytest.mark.parametrize(("group", "reported"), [("ff02::1:ff00:1", True), ("ff02::1:ff00:9", False)])
def test_a_query_for_one_group_is_answered_only_if_it_is_ours(net, group, reported):
    net.wan.send(query(ICMPv6MLQuery2(mrd=0, mladdr=group)))
    assert groups(net.wan.announcements()) == ({group} if reported else set())


def test_a_querier_that_knows_only_version_1_is_answered_in_it(net):
    net.wan.send(query(ICMPv6MLQuery(mrd=0)))
    reports = net.wan.announcements()
    assert len(reports) == 3
    assert all(frame[IPv6].dst == frame[ICMPv6MLReport].mladdr for frame in reports)


@pytest.mark.parametrize("fault", [{"src": V6.gateway}, {"hlim": 64}])
def test_a_query_that_may_have_come_from_off_the_link_is_not_answered(net, fault):
    net.wan.send(query(ICMPv6MLQuery2(mrd=0), **fault))
    assert (net.wan.announcements(), net.drops()) == ([], {"no_twin": 1})
