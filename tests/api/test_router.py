"""One suite for the API, over both transports."""

import subprocess
import sys
from ipaddress import ip_address, ip_network

import pytest

from routelet import (
    ExistsError,
    InUseError,
    InvalidError,
    NextHop,
    NotFoundError,
    Route,
    Router,
    Rule,
    Table,
    UnreachableError,
)
from routelet.packet import udp
from support.api import as_owner, everything

GATEWAY = "10.0.2.2"


def test_strings_go_in_and_addresses_come_out_with_the_interface_resolved(r):
    r.routes.add("203.0.113.0/24", via=GATEWAY, metric=5)
    route = r.routes.lookup("203.0.113.9")
    assert (route.dst, route.via, route.dev) == (ip_network("203.0.113.0/24"), ip_address(GATEWAY), "wan")
    assert (route.table, route.metric, route.owner) == ("main", 5, "api")
    assert r.routes.find(via=GATEWAY) == route
    r.routes.delete(route)
    assert r.routes.lookup("203.0.113.9") is None


def test_an_address_brings_its_connected_local_and_broadcast_routes_and_takes_them_away(r):
    before = everything(r)
    r.addresses.add("10.0.3.1/24", dev="wan")
    r.addresses.add("10.0.3.2/24", dev="wan")
    assert [(str(each.dst), each.type) for each in r.routes.list(root="10.0.3.0/24", table="all")] == [
        ("10.0.3.0/24", "unicast"),
        ("10.0.3.1/32", "local"),
        ("10.0.3.2/32", "local"),
        ("10.0.3.255/32", "broadcast"),
    ]
    r.addresses.delete("10.0.3.1/24")
    assert str(r.routes.lookup("10.0.3.9").prefsrc) == "10.0.3.2"
    r.addresses.delete("10.0.3.2", dev="wan")
    assert everything(r) == before


def test_each_change_in_a_transaction_sees_those_before_it_and_reads_see_none(r):
    with r.transaction() as tx:
        tx.vrfs.add("red", table=10)
        tx.tables.add("isp2", id=200)
        tx.interfaces.add("guest", parent="lan", vlan=20, vrf="red", addresses=["10.0.2.1/24"])
        tx.routes.add("default", via=GATEWAY, vrf="red")
        tx.routes.add("default", via=GATEWAY, table="isp2")
        tx.rules.add(priority=2000, iif="lan", table="isp2")
        assert r.vrfs.count() == 0
    packet = udp(src="10.0.1.2", dst="203.0.113.9")
    assert [r.trace(packet, iif=iif).oif for iif in ("lan", "guest", "wan")] == ["wan", "guest", None]


def test_a_refused_transaction_changes_nothing_and_says_which_change_it_was(r):
    r.routes.add("203.0.113.0/24", via=GATEWAY)
    before = everything(r)

    def refused():
        with r.transaction() as tx:
            tx.interfaces.delete("wan")
            tx.interfaces.add("new", port="ring:new", addresses=["10.0.9.1/24"])
            tx.tables.replace("main", id=254, engine="dir24_8")
            tx.neighbours.add("10.0.1.9", dev="lan", lladdr="02:00:00:00:00:09")
            tx.rules.add(priority=5, type="blackhole")
            tx.routes.add("198.51.100.0/24", via=GATEWAY)

    with pytest.raises(InvalidError, match=r"via: 10.0.2.2 is on no connected network; add an") as caught:
        refused()
    assert (caught.value.field, caught.value.index) == ("via", 5)
    assert everything(r) == before
    assert r.routes.lookup("203.0.113.1").dev == "wan"
    assert {table.engine for table in r.status().tables} == {"trie256"}


def test_the_lowest_metric_wins_then_the_owner_and_losers_return(r):
    order = [(0, "kernel"), (20, "fpm"), (20, "script"), (20, "api"), (20, "config"), (100, "fpm")]
    for metric, owner in reversed(order):
        r.routes.add("203.0.113.0/24", via=GATEWAY, metric=metric, owner=owner)
    for metric, owner in order:
        winner = r.routes.lookup("203.0.113.1")
        assert (winner.metric, winner.owner) == (metric, owner)
        r.routes.delete(winner)


def test_sync_leaves_its_owner_with_exactly_these_and_touches_no_other(r):
    feed = as_owner(r, "blocklist")
    r.routes.add("198.51.100.0/24", via=GATEWAY)
    r.rules.add(priority=7, table=7)
    for dsts in (["198.51.100.0/24", "2001:db8:bad::/48"], ["203.0.113.0/24", "2001:db8:bad::/48"], []):
        feed.routes.sync(Route(dst, type="blackhole") for dst in dsts)
        feed.rules.sync(Rule(priority=5, src=dst, type="prohibit") for dst in dsts)
        assert [str(route.dst) for route in r.routes.list(owner="blocklist")] == dsts
        assert [str(rule.src) for rule in r.rules.list(owner="blocklist")] == dsts
    assert (r.routes.count(owner="api"), r.rules.count(owner="api")) == (1, 1)


def test_sync_returns_what_it_changed(r):
    def changes(synced):
        return [*synced.added], [*synced.changed], [str(each.dst) for each in synced.deleted]

    near, far = Route("192.0.2.0/24", dev="wan"), Route("198.51.100.0/24", via="192.0.2.9")
    old, new = (Route("2001:db8:bad::/48", type=type) for type in ("blackhole", "prohibit"))
    assert changes(r.routes.sync([far, near, old])) == ([far, near, old], [], [])
    assert not r.routes.sync([old, near, far])
    synced = r.routes.sync([near, new])
    assert changes(synced) == ([], [new], ["198.51.100.0/24"])
    assert (repr(synced), new in synced.changed) == ("<Synced: 0 added, 1 changed, 1 deleted>", True)

    one, two, three = (Rule(priority=5, dst=f"10.{n}.0.0/16", table=n) for n in (1, 2, 3))
    assert changes(r.rules.sync([one, two, one])) == ([one, two], [], [])
    assert not r.rules.sync([one, two])
    assert changes(r.rules.sync([three, two, one])) == ([three], [two, one], [])
    assert changes(r.rules.sync([two])) == ([], [], ["10.3.0.0/16", "10.1.0.0/16"])


def test_a_misspelt_drop_is_an_error(r):
    for drops in (r.stats().drops, r.stats().interfaces["lan"].drops):
        assert drops["bad_checksum"] == 0
        with pytest.raises(InvalidError, match="did you mean no_route"):
            drops["no_rout"]


def test_a_refused_sync_names_the_value_and_keeps_the_old_routes(r):
    r.routes.sync([Route("198.51.100.0/24", via=GATEWAY)])
    with pytest.raises(NotFoundError, match="dev: there is no interface eth9") as caught:
        r.routes.sync([Route("203.0.113.0/24", via=GATEWAY), Route("192.0.2.0/24", dev="eth9")])
    assert caught.value.index == 1
    assert [str(route.dst) for route in r.routes.list(owner="api")] == ["198.51.100.0/24"]


def test_deleting_an_interface_takes_its_vlans_addresses_neighbours_and_routes(r):
    before = everything(r)
    r.interfaces.add("third", port="ring:third", addresses=["10.0.3.1/24"])
    r.interfaces.add("third.5", parent="third", vlan=5, addresses=["10.0.5.1/24"])
    r.neighbours.add("10.0.5.2", dev="third.5", lladdr="02:00:00:00:00:05")
    r.routes.add("203.0.113.0/24", nexthops=[NextHop(via="10.0.5.2"), NextHop(via=GATEWAY)], table=7)
    r.interfaces.delete("third")
    assert everything(r) == before


def test_a_vlan_follows_its_parent(r):
    r.interfaces.add("guest", parent="lan", vlan=20)
    r.interfaces.set("lan", mtu=1400, mac="02:00:00:00:00:AB", up=False)
    guest = r.interfaces.find("guest")
    assert (guest.mtu, guest.mac, guest.up, guest.carrier) == (1400, "02:00:00:00:00:ab", True, False)
    assert [str(address) for address in guest.addresses] == ["fe80::ff:fe00:ab/64"]


def test_what_is_listed_can_be_put_back_unchanged(r):
    r.vrfs.add("red", table=10)
    r.tables.add("isp2", id=200)
    r.routes.add(
        "default", nexthops=[NextHop(via=GATEWAY, weight=3), NextHop(via="fe80::1", dev="lan")], table="isp2"
    )
    r.routes.add("203.0.113.0/24", via=GATEWAY, dev="wan", vrf="red")
    r.rules.add(priority=5, dport="1000-2000", fwmark=1, fwmask=3, table="isp2")
    before = everything(r)
    with r.transaction() as tx:
        for interface in r.interfaces:
            tx.interfaces.replace(interface)
        tx.routes.sync(r.routes.list(table="all", owner="api"))
        tx.rules.sync(r.rules.list(owner="api"))
    assert everything(r) == before


def test_tables_are_listed_while_they_are_declared_or_in_use(r):
    r.routes.add("default", via=GATEWAY, table=70_000)
    r.tables.add("isp2", id=200, engine="trie256")
    assert [table.name or table.id for table in r.tables] == ["isp2", "default", "main", "local", 70_000]
    assert r.tables.find(id=200) == Table(name="isp2", id=200, engine="trie256")
    with pytest.raises(InUseError, match="still has routes"):
        r.tables.delete(id=70_000)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda r: r.routes.add("10.1.1.1/24", dev="lan"),
            InvalidError,
            "dst: .* its network is 10.1.1.0/24",
        ),
        (lambda r: r.routes.add("10.1.1.0/24"), InvalidError, "via: a unicast route needs via"),
        (
            lambda r: r.routes.add("10.1.1.0/24", vai=GATEWAY),
            InvalidError,
            "vai: unknown key; did you mean via",
        ),
        (lambda r: r.routes.add("10.1.1.0/24", via="10.0.2.1"), InvalidError, "via: .* router's own address"),
        (
            lambda r: r.routes.add("10.1.1.0/24", via=GATEWAY, dev="lan"),
            InvalidError,
            "via: .* no network of lan",
        ),
        (lambda r: r.routes.add("::/0", via=GATEWAY), InvalidError, "via: an IPv6 route cannot"),
        (lambda r: r.routes.add("::/0", via="fe80::1"), InvalidError, "dev: is required"),
        (
            lambda r: r.routes.add("default", dev="lan", table="isp9"),
            NotFoundError,
            "table: there is no table",
        ),
        (lambda r: r.routes.add("default", dev="lan", table=0), InvalidError, "table: 0 is not between"),
        (
            lambda r: r.routes.add("default", dev="lan", prefsrc="10.9.9.9"),
            InvalidError,
            "prefsrc: 10.9.9.9 is not",
        ),
        (lambda r: [r.routes.add("default", dev=dev) for dev in ("lan", "wan")], ExistsError, "use replace"),
        (lambda r: r.routes.add("default", gateway="10.0.1.2"), InvalidError, "did you mean via"),
        (lambda r: r.routes.add("default", via=["10.0.1.2"]), InvalidError, "for several, use nexthops"),
        (lambda r: r.routes.add("default", nexthops=["10.0.1.2"]), InvalidError, "give a NextHop"),
        (lambda r: r.routes.delete("1.0.0.0/8", metric=0), NotFoundError, "1.0.0.0/8, metric 0"),
        (lambda r: r.rules.add(priority=1, lookup=200), InvalidError, "did you mean table"),
        (lambda r: r.rules.add(priority=1, table=2, dport=[80, 443]), InvalidError, "a rule for each"),
        (lambda r: r.routes.delete("10.0.1.0/24"), NotFoundError, "belongs to system"),
        (lambda r: r.routes.delete("10.9.0.0/16"), NotFoundError, "no route with dst 10.9.0.0/16"),
        (lambda r: r.routes.delete(), InvalidError, "say which"),
        (lambda r: r.routes.list(colour="red"), InvalidError, "colour: unknown key"),
        (lambda r: r.routes.lookup("nowhere"), InvalidError, "'nowhere' is not an IP address"),
        (lambda r: r.interfaces.add("lan"), ExistsError, "name: lan exists"),
        (lambda r: r.interfaces.add("a b"), InvalidError, "name: 'a b' is not a name"),
        (lambda r: r.interfaces.add("x", port="eth0"), InvalidError, "port: 'eth0' is not KIND:DEVICE"),
        (
            lambda r: r.interfaces.add("x", addresses="10.0.0.1/8"),
            InvalidError,
            "addresses: .* is not a list",
        ),
        (lambda r: r.interfaces.add("x", parent="lan", vlan=1, mtu=9000), InvalidError, "mtu: x cannot have"),
        (lambda r: r.interfaces.set("lan", mtu=1000), InvalidError, "mtu: .* at least 1280"),
        (lambda r: r.interfaces.set("lan", port="ring:x"), InvalidError, "port: cannot change"),
        (lambda r: r.interfaces.set("lan", vrf="red"), NotFoundError, "vrf: there is no VRF red"),
        (lambda r: r.interfaces.delete("lo"), InvalidError, "lo cannot be deleted"),
        (lambda r: r.addresses.add("10.0.1.1/25", dev="lan"), ExistsError, "lan has 10.0.1.1 already"),
        (lambda r: r.neighbours.add("10.0.1.2", dev="lan"), InvalidError, "lladdr: is required"),
        (lambda r: r.vrfs.add("red", table=254), InvalidError, "table: 254 is the main table"),
        (lambda r: [r.vrfs.add(name, table=9) for name in "ab"], InUseError, "table 9 is VRF a's"),
        (lambda r: r.rules.add(table="main"), InvalidError, "priority: is required"),
        (
            lambda r: r.trace(udp(src=GATEWAY, dst=GATEWAY), iif="eth9"),
            NotFoundError,
            "iif: there is no interface eth9",
        ),
        (lambda r: r.trace("10.0.1.2"), InvalidError, "is not a packet"),
        (lambda r: r.trace(udp(dst="10.0.1.2"), iif="lan"), InvalidError, "src: is required"),
        (lambda r: r.trace(b"?", iif="lan"), InvalidError, "a frame has 14 to"),
    ],
)
def test_bad_input_names_its_field_and_cause(r, call, error, message):
    with pytest.raises(error, match=message):
        call(r)


def test_a_closed_router_says_so(lab):
    router = lab.router("r")
    router.close()
    with pytest.raises(UnreachableError, match="closed"):
        router.routes.list()


def test_importing_routelet_loads_no_native_code():
    code = "import routelet.config, routelet._cli.dispatch; print('librte' in open('/proc/self/maps').read())"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "False\n"
    )


def test_a_trace_in_a_vrf_that_has_nothing_yet_finds_no_route(r):
    r.vrfs.add("red", table=10, fallthrough=True)
    assert r.trace(udp(dst="203.0.113.9"), vrf="red").reason == "no_route"


def test_the_routers_own_packets_to_loopback_stay_local(r):
    r.routes.add("default", via=GATEWAY)
    assert r.trace(udp(dst="127.0.0.1")).verdict == "local"


def test_an_interface_that_comes_goes_and_comes_in_one_transaction_keeps_its_routes_apart(r):
    with r.transaction() as tx:
        tx.interfaces.add("x", parent="lan", vlan=10)
        tx.routes.add("203.0.113.0/24", dev="x")
        tx.interfaces.delete("x")
        tx.interfaces.add("y", parent="lan", vlan=20)
        tx.interfaces.add("x", parent="lan", vlan=10)
        tx.routes.add("203.0.113.0/24", dev="x")
    assert r.trace(udp(dst="203.0.113.9")).oif == "x"


def test_a_sync_does_not_move_its_unchanged_rules_among_others_of_their_priority(r):
    script = as_owner(r, "script")
    script.rules.sync([Rule(priority=100, table=1)])
    r.rules.add(priority=100, table=2)
    script.rules.sync([Rule(priority=100, table=1), Rule(priority=200, table=3)])
    assert [rule.table for rule in r.rules.list(priority=100)] == [1, 2]


def test_statistics_count_each_interfaces_frames_and_the_drops(net):
    def counts():
        stats = net.r.stats()
        return (
            stats.delivered,
            stats.drops["no_route"],
            stats.interfaces["wan2"].rx_bytes,
            sum(stats.worker_packets),
        )

    net.r.routes.flush(family="inet")
    net.far.routes.add("198.18.0.0/15", via="10.0.2.1")
    before = counts()
    assert net.far.ping("10.0.2.1", count=1, timeout=60, size=1000)
    assert net.far.ping("198.18.0.1", count=1, timeout=60).errors
    delivered, dropped, octets, frames = (new - old for new, old in zip(counts(), before, strict=True))
    assert (dropped, net.r.stats().drops["urpf"]) == (1, 0)
    assert min(delivered - 1, octets - 1042 - 98, frames - 2) >= 0  # with ARP and ND besides


def test_collections_know_their_members_and_their_size(r):
    assert [each in r.interfaces for each in ("lan", r.interfaces.find("wan"), "eth9")] == [True, True, False]
    assert [each in r.routes for each in ("10.0.1.0/24", "10.0.9.0/24")] == [True, False]
    assert (len(r.interfaces), bool(r.vrfs)) == (3, False)


def test_one_value_is_refused_where_several_belong(r):
    for call, value in [(r.routes.sync, "feed.txt"), (r.rules.sync, 5), (r.routes.lookup_many, GATEWAY)]:
        with pytest.raises(InvalidError, match=f"{value!r} is not a list"):
            call(value)


def test_carrier_cannot_be_set(r):
    with pytest.raises(InvalidError, match="carrier: is only reported"):
        r.interfaces.set("lan", carrier=False)


def test_connect_finds_the_socket_as_the_command_line_does(tmp_path, monkeypatch):
    (tmp_path / "r.toml").write_text("version = 1")
    monkeypatch.setenv("ROUTELET_SOCKET", socket := str(tmp_path / "s"))
    with Router.start(tmp_path / "r.toml", socket=socket) as daemon, Router.connect() as client:
        assert client.socket == daemon.socket == socket
        assert client.status().pid == daemon.status().pid


def test_a_port_is_taken_even_while_its_interface_is_between_vrfs(r):
    r.vrfs.add("red", table=10)
    r.interfaces.set("wan", vrf="red")
    port = r.interfaces.find("wan").port

    def usurp():
        with r.transaction() as tx:
            tx.vrfs.delete("red")
            tx.interfaces.add("other", port=port)
            tx.vrfs.add("red", table=10)
            tx.interfaces.set("wan", vrf="red")

    with pytest.raises(InUseError, match="wan is using"):
        usurp()
