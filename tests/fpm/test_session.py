"""What each thing that zebra can say does to a router's forwarding."""

import struct
from ipaddress import ip_address
from typing import NamedTuple

import pytest

from routelet import LimitError, NextHop
from routelet._daemon.fpm import nexthops
from routelet._daemon.fpm.session import Session
from routelet._daemon.kernel.devices import Device
from routelet._engine.feed import Feed
from routelet.packet import udp
from support import zebra
from support.zebra import NumberedSite, add, attribute, delete, delete_nexthop, frame, frames, group, nexthop


class Family(NamedTuple):
    prefix: str
    host: str
    b: tuple[str, int]
    c: tuple[str, int]


V4 = Family("198.51.100.0/24", "198.51.100.9", ("10.0.1.2", 2), ("10.0.2.2", 3))
V6 = Family("2001:db8:99::/48", "2001:db8:99::9", ("2001:db8:1::2", 2), ("2001:db8:2::2", 3))


@pytest.fixture(params=[V4, V6], ids=["inet", "inet6"])
def family(request):
    return request.param


class RecordingFeed:
    """The engine's feed, with a note of each transaction's size."""

    def __init__(self, engine):
        self.feed, self.applied = engine.feed(), []

    def apply(self, records, targets, redefine):
        self.applied.append((len(records), len(redefine)))
        self.feed.apply(records, targets, redefine)


def connect(network, feed=None):
    """A function that gives a new session some bytes, and answers with what was refused."""
    session = Session(feed or network.engine.feed(), NumberedSite(network.engine, network.interfaces))
    return lambda data: session.receive(data)[1]


@pytest.fixture
def send(network):
    return connect(network)


def test_a_delete_and_an_add_in_one_frame_are_one_change(network, send, family):
    send(frame(add(family.prefix, family.b)))
    for byte in frame(delete(family.prefix), add(family.prefix, family.c)):
        assert network.routes()[family.prefix].dev == "wan1"
        send(bytes([byte]))

    network.a.send(udp(dst=family.host))
    assert network.c.expect(dst=family.host).ttl == 63
    network.b.expect_none(dst=family.host)


def test_a_bare_add_replaces_every_path(network, send, family):
    send(frames(add(family.prefix, family.b, family.c), add(family.prefix, family.c)))
    [route] = network.router.routes.list(family.prefix)
    assert route.nexthops == (NextHop(via=family.c[0], dev="wan2"),)
    assert (route.owner, route.metric, route.protocol) == ("fpm", 20, "bgp")


def test_each_route_lands_in_its_own_table_only(network, send, family):
    send(frames(add(family.prefix, family.b), add(family.prefix, family.c, table=1001)))
    routes = network.router.routes.list(table="all", owner="fpm")
    assert {(route.table, route.dev) for route in routes} == {("main", "wan1"), (1001, "wan2")}

    send(frame(delete(family.prefix, table=1001)))
    assert [route.table for route in network.router.routes.list(table="all", owner="fpm")] == ["main"]


def test_a_route_is_unresolved_until_its_next_hop_arrives(network, send, family):
    network.router.routes.add("default", via=family.c[0])
    send(frame(add(family.prefix, id=7)))
    assert network.routes()[family.prefix].type == "unresolved"
    assert network.exits(family.host) == set()

    send(frame(nexthop(7, *family.b)))
    assert network.routes()[family.prefix].type == "unicast"
    assert network.exits(family.host) == {"wan1"}


def test_a_group_may_come_before_its_members(network, send, family):
    send(frames(group(9, {1: 3, 2: 1}), add(family.prefix, id=9)))
    assert network.exits(family.host) == set()
    send(frame(nexthop(1, *family.b)))
    assert network.exits(family.host) == {"wan1"}
    send(frame(nexthop(2, *family.c)))
    assert {hop.dev: hop.weight for hop in network.routes()[family.prefix].nexthops} == {"wan1": 3, "wan2": 1}


def test_a_redefined_id_moves_all_its_routes_in_one_update(network):
    feed = RecordingFeed(network.engine)
    send = connect(network, feed)
    send(frames(nexthop(1, *V4.b), group(9, {1: 1}), *(add(f"198.18.{n}.0/24", id=9) for n in range(256))))

    send(frame(nexthop(1, *V4.c)))
    assert feed.applied[1:] == [(0, 1)]
    assert network.router.routes.count(owner="fpm", dev="wan2") == 256


def test_routes_of_both_families_and_any_source_share_an_id(network, send):
    source = attribute(zebra.RTA_PREFSRC, ip_address("10.0.0.1").packed)
    routes = add(V4.prefix, id=1), add(V6.prefix, id=1), add("203.0.113.0/24", id=1, extra=source)
    send(frames(nexthop(1, *V6.b), *routes))
    send(frame(nexthop(1, *V6.c)))
    assert {dst: (route.dev, route.prefsrc) for dst, route in network.routes().items()} == {
        V4.prefix: ("wan2", None),
        V6.prefix: ("wan2", None),
        "203.0.113.0/24": ("wan2", ip_address("10.0.0.1")),
    }


def test_an_id_means_nothing_to_the_next_connection(network, send):
    send(frames(nexthop(1, *V4.b), nexthop(2, *V4.b), add(V4.prefix, id=1)))
    connect(network)(frames(nexthop(1, *V4.c), add("198.18.1.0/24", id=1), add("198.18.2.0/24", id=2)))
    assert {dst: route.dev or route.type for dst, route in network.routes().items()} == {
        V4.prefix: "wan1",
        "198.18.1.0/24": "wan2",
        "198.18.2.0/24": "unresolved",
    }


def test_routes_keep_forwarding_while_they_move_off_a_deleted_next_hop(network, send, family):
    send(frames(nexthop(1, *family.b), nexthop(2, *family.c), group(9, {1: 1}), add(family.prefix, id=9)))
    for deletion in (delete_nexthop(1), delete_nexthop(9)):
        send(frame(deletion))
        assert network.exits(family.host) == {"wan1"}
    send(frame(add(family.prefix, id=2)))
    assert network.exits(family.host) == {"wan2"}


def test_a_deleted_member_leaves_its_group_until_it_is_defined_again(network, send):
    send(frames(nexthop(1, *V4.b), nexthop(2, *V4.c), group(9, {1: 1, 2: 1}), add(V4.prefix, id=9)))
    send(frame(delete_nexthop(1)))
    assert network.exits(V4.host) == {"wan2"}
    send(frame(nexthop(1, *V4.b)))
    assert network.exits(V4.host) == {"wan1", "wan2"}


def test_ids_deleted_long_ago_are_forgotten_without_harm_to_their_routes(network, send, monkeypatch):
    monkeypatch.setattr(nexthops, "_MAX_RETIRED", 1)
    send(frames(nexthop(1, *V4.b), add(V4.prefix, id=1), delete_nexthop(1), delete_nexthop(2)))
    send(frame(nexthop(1, *V4.c)))
    assert network.exits(V4.host) == {"wan1"}


def test_a_dead_member_that_zebra_leaves_in_its_group_gets_no_flow(network, send, family):
    hops = nexthop(1, *family.b), nexthop(2, *family.c), group(9, {1: 1, 2: 1})
    send(frames(*hops, add(family.prefix, id=9)))
    assert network.exits(family.host) == {"wan1", "wan2"}
    network.links["wan1"].down()
    assert network.exits(family.host) == {"wan2"}


def test_reject_routes_and_blackhole_next_hops_keep_their_type(network, send):
    routes = add("198.18.0.0/24", type=zebra.UNREACHABLE), add("198.18.1.0/24", id=1)
    send(frames(zebra.blackhole(1), *routes))
    assert [route.type for _, route in sorted(network.routes().items())] == ["unreachable", "blackhole"]


def test_a_kernel_route_is_not_installed_but_displaces_frrs_own(network, send, family):
    send(frame(add(family.prefix, family.b)))
    assert not send(frame(add(family.prefix, (None, 77), protocol=zebra.KERNEL)))
    assert network.routes() == {}


def test_a_deletion_spares_other_owners(network, send, family):
    network.router.routes.add(family.prefix, via=family.c[0], metric=100)
    send(frame(add(family.prefix, family.b)))
    assert network.exits(family.host) == {"wan1"}
    send(frames(delete(family.prefix), delete(family.prefix)))
    assert network.exits(family.host) == {"wan2"}


@pytest.mark.parametrize(
    "route",
    [frame(add(V4.prefix, V6.b)), frames(nexthop(1, *V6.b), add(V4.prefix, id=1))],
    ids=["inline", "id"],
)
def test_ipv4_is_forwarded_by_an_ipv6_gateway(network, send, route):
    send(route)
    network.a.send(udp(dst=V4.host))
    assert network.b.expect(dst=V4.host).ttl == 63
    assert [str(neighbour.dst) for neighbour in network.router.neighbours.list(dev="wan1")] == [V6.b[0]]


def tunnel(kind, type_attribute=zebra.RTA_ENCAP_TYPE):
    return attribute(type_attribute, struct.pack("=H", kind)) + attribute(type_attribute + 1, bytes(8))


@pytest.mark.parametrize(
    ("reason", "messages"),
    [
        ("mpls", [add(V6.prefix, V6.c, extra=tunnel(1))]),
        ("srv6", [add(V6.prefix, V6.c, extra=tunnel(5))]),
        ("encapsulation", [add(V6.prefix, V6.b, V6.c, extra=tunnel(100))]),
        ("mpls", [nexthop(1, *V6.c, extra=tunnel(1, zebra.NHA_ENCAP_TYPE)), add(V6.prefix, id=1)]),
        ("unknown_interface", [add(V6.prefix, V6.c, ("fe80::1", 77))]),
        ("unknown_interface", [nexthop(1, "fe80::1", 77), group(9, {1: 1}), add(V6.prefix, id=9)]),
        ("bad_gateway", [add(V6.prefix, ("ff02::1", 2))]),
        ("bad_gateway", [nexthop(1, *V4.c), add(V6.prefix, id=1)]),
        ("bad_source_address", [add(V6.prefix, V6.c, extra=attribute(zebra.RTA_PREFSRC, bytes(4)))]),
        ("route_type", [add(V6.prefix, V6.c, type=5)]),
        ("no_nexthop", [add(V6.prefix)]),
        ("too_many_nexthops", [add(V6.prefix, *((f"fe80::{n}", 2) for n in range(1, 258)))]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_route_is_counted_and_neither_the_old_nor_a_wider_one_is_used(
    network, send, reason, messages
):
    network.router.routes.add("default", via=V6.c[0])
    send(frame(add(V6.prefix, V6.b)))
    assert send(frames(*messages, add(V4.prefix, V4.b))) == {reason: 1}
    assert [route.type for route in network.routes().values()] == ["unicast", "kernel"]
    assert network.exits(V6.host) == set()


@pytest.mark.parametrize("id", [1, 9], ids=["single", "group"])
def test_routes_refused_for_their_id_forward_once_it_is_redefined(network, send, family, id):
    unusable = nexthop(1, family.b[0], 77), group(9, {1: 1})
    assert send(frames(*unusable, add(family.prefix, id=id))) == {"unknown_interface": 1}
    assert network.routes()[family.prefix].type == "kernel"
    assert not send(frame(nexthop(1, *family.b)))
    assert network.exits(family.host) == {"wan1"}


def test_an_id_redefined_as_a_tunnel_stops_forwarding(network, send):
    send(frames(nexthop(1, *V4.b), add(V4.prefix, id=1)))
    assert send(frame(nexthop(1, *V4.b, extra=tunnel(1, zebra.NHA_ENCAP_TYPE)))) == {"mpls": 1}
    assert network.exits(V4.host) == set()


def test_a_source_route_never_touches_the_plain_route_for_its_prefix(network, send):
    source = {"src_len": 48, "extra": attribute(zebra.RTA_SRC, bytes(16))}
    refused = send(frames(add(V6.prefix, V6.b), add(V6.prefix, V6.c, **source), delete(V6.prefix, **source)))
    assert refused == {"source_specific": 1}
    assert network.exits(V6.host) == {"wan1"}


def test_the_local_table_is_not_zebras_to_write(network, send):
    assert send(frames(add(V4.prefix, V4.b, table=255), add(V6.prefix, V6.b))) == {"foreign_table": 1}
    assert [*network.routes(table="all")] == [V6.prefix]


def test_a_source_route_keeps_its_packets_from_the_plain_one_until_it_goes(network, send):
    source = {"src_len": 48, "extra": attribute(zebra.RTA_SRC, ip_address("2001:db8::").packed)}
    send(frames(add(V6.prefix, V6.b), add(V6.prefix, V6.c, **source)))
    assert network.exits(V6.host) == set()
    assert network.router.trace(udp(src="2001:db8:7::1", dst=V6.host), iif="lan").oif == "wan1"
    send(frame(delete(V6.prefix, **source)))
    assert network.exits(V6.host) == {"wan1"}


def test_a_routes_mtu_is_obeyed(network, send, family):
    send(frame(add(family.prefix, family.b, extra=attribute(8, attribute(2, 1300)))))
    assert network.routes()[family.prefix].mtu == 1300


@pytest.mark.parametrize(("role", "type"), [("tunnel", "kernel"), ("management", "management")])
def test_a_route_by_a_device_of_the_kernels_keeps_its_packets_from_a_wider_one(network, family, role, type):
    network.interfaces = network.interfaces | {9: Device(role, "other")}
    network.router.routes.add("default", via=family.c[0])
    assert not connect(network)(frame(add(family.prefix, (family.b[0], 9))))
    assert (network.routes()[family.prefix].type, network.exits(family.host)) == (type, set())


def test_a_route_by_management_loses_to_the_routers_own_and_its_default_stays_out(network):
    network.interfaces = network.interfaces | {9: Device("management", "mgmt")}
    network.router.routes.add(V4.prefix, via=V4.c[0], metric=1000)
    send = connect(network)
    send(frames(nexthop(1, *V4.b), add(V4.prefix, id=1), add("0.0.0.0/0", id=1)))
    assert (network.exits(V4.host), network.exits("203.0.113.9")) == ({"wan1"}, {"wan1"})
    send(frame(nexthop(1, V4.b[0], 9)))
    assert (network.exits(V4.host), [*network.routes()]) == ({"wan2"}, [V4.prefix])
    send(frame(nexthop(1, *V4.b)))
    assert (network.exits(V4.host), network.exits("203.0.113.9")) == ({"wan1"}, {"wan1"})


@pytest.mark.parametrize("room", [("kernel",), ()], ids=["for no next hop", "for no route"])
def test_routes_beyond_a_limit_are_counted_and_keep_their_packets_from_a_wider_one(network, send, room):
    class FullFeed(Feed):
        def apply(self, records, targets, redefine):
            if any(target.path and target.path.type not in room for target in targets):
                raise LimitError("no room")
            super().apply(records, targets, redefine)

    network.router.routes.add("default", via=V4.c[0])
    send(frames(add(V4.prefix, V4.b), add(V6.prefix, V6.b)))
    full = connect(network, FullFeed(network.engine.locked, "fpm", 20))
    assert full(frames(add(V4.prefix, V4.c), delete(V6.prefix))) == {"limit": 1}
    assert (network.routes(type="unicast"), network.exits(V4.host)) == ({}, set())
