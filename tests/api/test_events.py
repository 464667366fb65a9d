"""Event streams, over both transports and under both clocks."""

import threading
import time
from ipaddress import IPv4Network

import pytest

from routelet import InvalidError, LimitError, NextHop, Route, RouterError, TimedOutError
from routelet._engine.path import Path, Target
from routelet._protocol.batch import pack_prefix
from routelet.packet import udp


def unread(events):
    return list(iter(lambda: events.get(0), None))


def summary(events, key):
    return [(event.kind, event.action, str(getattr(event.value, key))) for event in unread(events)]


def blackholes(count):
    return [Route(IPv4Network((0xC6120000 + n, 32)), type="blackhole") for n in range(count)]


def test_a_route_is_added_changed_and_deleted(r):
    with r.events("route") as events:
        r.routes.add("203.0.113.0/24", via="10.0.2.2")
        first = r.routes.find("203.0.113.0/24")
        r.routes.replace("203.0.113.0/24", via="10.0.2.3")
        second = r.routes.find("203.0.113.0/24")
        r.routes.delete(second)
        seen = unread(events)
    assert [(event.action, event.value, event.previous) for event in seen] == [
        ("add", first, None),
        ("change", second, first),
        ("delete", second, None),
    ]
    assert seen[0].time == pytest.approx(time.time(), abs=120)


def test_what_is_refused_or_comes_to_nothing_is_no_event(r):
    r.routes.sync(blackholes(3))
    with r.events("route", "rule", "interface", "address") as events:
        r.routes.sync(blackholes(3))
        r.interfaces.set("lan", up=True)
        with r.transaction() as tx:
            tx.routes.flush()
            tx.routes.sync(blackholes(3))
            tx.routes.add("203.0.113.0/24", type="prohibit")
            tx.routes.delete("203.0.113.0/24")
        with pytest.raises(RouterError), r.transaction() as tx:  # noqa: PT012
            tx.rules.add(priority=5, type="prohibit")
            tx.routes.add("203.0.113.0/24", dev="nowhere")
        assert unread(events) == []


@pytest.mark.parametrize(
    ("kind", "collection", "fields", "update"),
    [
        ("interface", "interfaces", {"name": "dummy"}, {"mtu": 1400}),
        ("address", "addresses", {"address": "10.0.9.1/24", "dev": "lan"}, {"owner": "other"}),
        (
            "neighbour",
            "neighbours",
            {"dst": "10.0.1.9", "dev": "lan", "lladdr": "2:0:0:0:0:1"},
            {"lladdr": "2:0:0:0:0:2"},
        ),
        ("table", "tables", {"name": "isp", "id": 7}, {"engine": "trie256"}),
        ("vrf", "vrfs", {"name": "red", "table": 7}, {"fallthrough": True}),
    ],
)
def test_each_kind_of_object_is_added_changed_and_deleted(r, kind, collection, fields, update):
    objects = getattr(r, collection)
    with r.events(kind) as events:
        objects.add(**fields)
        first = objects.find(**fields)
        objects.replace(**fields | update)
        second = objects.find(**fields | update)
        objects.delete(**fields | update)
        assert [(event.kind, event.action, event.value, event.previous) for event in unread(events)] == [
            (kind, "add", first, None),
            (kind, "change", second, first),
            (kind, "delete", second, None),
        ]


def test_a_replaced_rule_is_deleted_and_added(r):
    r.rules.add(priority=5, dport=53, type="prohibit")
    with r.events("rule") as events:
        r.rules.replace(priority=5, dport=54, type="prohibit")
        assert summary(events, "dport") == [("rule", "delete", "53"), ("rule", "add", "54")]


def test_what_goes_with_an_interface_is_told_too(r):
    r.routes.add("203.0.113.0/24", via="10.0.2.2")
    with r.events() as events:
        r.interfaces.delete("wan")
        events.wait(action="delete", name="wan", timeout=0)
        events.wait(action="delete", address="10.0.2.1/24", timeout=0)
        assert events.wait(action="delete", dst="203.0.113.0/24", timeout=0).value.dev == "wan"


def test_a_links_event_follows_the_failover_of_its_routes(net):
    with net.r.events("interface") as events:
        net.wan1.down()
        event = events.wait(name="wan1", carrier=False, timeout=60)
        assert (event.action, event.previous.carrier) == ("change", True)
        assert net.r.trace(udp(dst="203.0.113.1")).oif == "wan2"


def test_a_flap_that_was_over_before_anyone_read_is_still_told(net):
    with net.r.events("interface") as events:
        net.wan1.down()
        net.wan1.up()
        net.r.interfaces.set("wan1", description="flaky")
        assert [(e.value.carrier, e.value.description) for e in unread(events)] == [
            (False, ""),
            (True, ""),
            (True, "flaky"),
        ]


def test_a_neighbour_is_told_as_it_is_resolved(net):
    net.far.addresses.add("10.0.1.9/24", dev="wan1")
    assert net.far.ping("10.0.1.1", src="10.0.1.2", count=2, interval=0.05)  # behind its announcement
    with net.r.events("neighbour") as events:
        net.r.routes.add("198.18.0.0/15", via="10.0.1.9")
        assert events.wait(dst="10.0.1.9", timeout=60).value.state == "incomplete"
        resolved = events.wait(dst="10.0.1.9", timeout=60).value
    assert (resolved.state, resolved.lladdr) == ("reachable", net.far.interfaces.find("wan1").mac)


def test_a_neighbour_that_never_answers_fails_and_is_forgotten_in_virtual_time(lab):
    r = lab.router("r")
    lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    with r.events("neighbour", timeout=60) as events:
        r.ping("10.0.0.9", count=1)
        assert [(e.time, e.action, e.value.state) for e in events if str(e.value.dst) == "10.0.0.9"] == [
            (0, "add", "incomplete"),
            (3, "change", "failed"),
            (13, "delete", "failed"),
        ]


def test_a_neighbour_is_told_to_have_gone_with_its_link(lab):
    r = lab.router("r")
    link = lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    assert r.ping("10.0.0.2", count=1)
    with r.events("neighbour", timeout=1) as events:
        link.down()
        assert [(event.action, str(event.value.dst)) for event in events] == [("delete", "10.0.0.2")]


def test_frrs_routes_are_told_and_so_are_those_whose_shared_group_changes(lab):
    r = lab.router("r")
    lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    feed, prefix = r._backend.feed(), IPv4Network("203.0.113.0/24")
    old = Path(nexthops=(NextHop(via="10.0.0.2", dev="lan"),), mtu=1400)
    new = Path(nexthops=(NextHop(via="10.0.0.3", dev="lan"),))
    with r.events("route") as events:
        feed.apply(pack_prefix(prefix), [Target(254, 186, old, shared=7)])
        feed.apply(b"", [], redefine={7: new})
        feed.mark([254])
        feed.sweep([254])
        added, changed, deleted = unread(events)
    assert (added.action, added.value.owner, added.value.protocol) == ("add", "fpm", "bgp")
    assert (changed.previous, str(changed.value.via)) == (added.value, "10.0.0.3")
    assert (deleted.action, deleted.value) == ("delete", changed.value)


def test_a_slow_reader_hears_how_many_it_lost_and_delays_no_other(r):
    with r.events("route", "rule", limit=4) as slow, r.events("route") as roomy:
        for route in blackholes(10):
            r.routes.add(route)
        assert [(e.action, e.lost) for e in unread(slow)] == [("add", 0)] * 4 + [("overflow", 6)]
        assert len(unread(roomy)) == 10
        r.routes.flush()
        r.rules.add(priority=5, type="prohibit")
        assert [(e.kind, e.action, e.lost) for e in unread(slow)] == [
            ("rule", "add", 0),
            ("route", "overflow", 10),
        ]


def test_a_wait_fails_if_its_event_may_have_been_lost(r):
    with r.events("route", limit=2) as events:
        r.routes.sync(blackholes(3))
        with pytest.raises(LimitError, match="3 route events were lost"):
            events.wait(dst="198.18.0.2")


def test_more_notices_than_the_data_plane_can_queue_are_an_overflow_that_ends_in_the_truth(lab):
    r = lab.router("r")
    link = lab.link(r.at("lan", "10.0.0.1/24"), lab.host("a").at("eth0", "10.0.0.2/24"))
    with r.events("interface") as events:
        for _ in range(1000):
            link.down()
            link.up()
        link.down()
        *told, overflow = unread(events)
    assert (told[-1].value.carrier, overflow.action) == (False, "overflow")
    assert len(told) + overflow.lost >= 2001


def test_a_wait_that_times_out_says_what_came_instead(lab):
    r = lab.router("r")
    with r.events("table") as events:
        r.tables.add("isp", id=7)
        with pytest.raises(TimedOutError, match=r"(?s)no event with id=8 came in time.*Table\(name='isp'"):
            events.wait(id=8, timeout=600)
    assert lab.time == 600


def test_closing_ends_another_threads_iteration(r):
    with r.events("table") as events:
        seen, first = [], threading.Event()
        reader = threading.Thread(target=lambda: [(seen.append(e), first.set()) for e in events])
        reader.start()
        r.tables.add("isp", id=7)
        assert first.wait(60)
    reader.join()
    assert len(seen) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r, _: r.events("routes"), "kinds: 'routes' is not one of table, vrf"),
        (lambda r, _: r.events(limit=0), "limit: 0 is not between"),
        (lambda r, _: r.events(timeout="soon"), "timeout: 'soon' is not a number of seconds"),
        (lambda _, events: events.wait(carier=False), "carier: unknown key; did you mean carrier"),
        (lambda _, events: events.wait(dst="nowhere"), "dst: 'nowhere' is not a prefix"),
        (lambda _, events: events.wait(action="added"), "action: 'added' is not one of"),
        (lambda _, events: events.wait(kind="rule"), "kind: 'rule' is not one of interface, route"),
        (lambda _, events: events.wait(vlan=10, metric=1), "no one kind of event has all of vlan, metric"),
    ],
)
def test_a_bad_question_is_refused_and_not_waited_for(lab, call, message):
    r = lab.router("r")
    with r.events("interface", "route") as events, pytest.raises(InvalidError, match=message):
        call(r, events)
