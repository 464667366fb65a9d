"""Tables as users change them: winners, transactions, and moves between engines."""

import itertools
import random
from ipaddress import ip_address, ip_network

import pytest
from scapy.layers.inet import IP, UDP

from routelet import InvalidError, NotFoundError, Route, Router, Table
from routelet._cli.bench.table import FULL_SIZE, synthetic_table
from routelet._protocol import Change, RouteBatch
from support.rig import Rig

ENGINES = ["dir24_8", "trie256", "lpc", "gpu"]
OWNERS = ["fpm", "script", "api", "config", "kernel"]  # best first


@pytest.fixture
def rig():
    with Rig() as made:
        made.links = {dev: made.plug(dev) for dev in ("a", "b", "c")}
        yield made


def main_table(router, family):
    return next((t for t in router.status().tables if (t.table, t.family) == ("main", family)), None)


def load(router, version, count, seed=1):
    template = Route("0.0.0.0/0" if version == 4 else "::/0", dev="a")
    batch = RouteBatch((template,), synthetic_table(version, count, seed))
    router._backend.commit([Change("sync", "routes", batch)], "api")
    return batch


def nested_prefixes(rng, base):
    base = ip_network(base)
    addresses = [base[rng.randrange(base.num_addresses)] for _ in range(4)]
    lengths = [0, *rng.sample(range(base.prefixlen, base.max_prefixlen + 1), 10)]
    return sorted(
        {ip_network((address, length), strict=False) for address in addresses for length in lengths}
    )


def best(routes, address, down):
    usable = (r for r in routes if address in r.dst and r.dev not in down)
    return min(usable, key=lambda r: (-r.dst.prefixlen, r.metric, OWNERS.index(r.owner)), default=None)


@pytest.mark.parametrize(
    ("engine", "base"),
    [
        *((engine, "10.0.0.0/14") for engine in ENGINES),
        *((engine, "2001:db8::/32") for engine in ("auto", "lpc", "gpu")),
    ],
)
def test_random_transactions_and_link_changes_leave_the_best_live_route(rig, engine, base):
    rng, router = random.Random(engine), rig.router
    router.tables.set("main", engine=engine)
    prefixes = nested_prefixes(rng, base)
    addresses = [prefix[rng.randrange(prefix.num_addresses)] for prefix in prefixes]
    held, down = {}, set()
    copies = 256 // len(addresses) + 1 if engine == "gpu" else 1  # enough to go to the device

    def change(tx, routes):
        for _ in range(rng.randrange(1, 12)):
            key = (rng.choice(prefixes), rng.choice([0, 20]), rng.choice(OWNERS))
            if key in routes and rng.random() < 0.8:
                tx.routes.delete(routes.pop(key))
            else:
                how = rng.choice([{"type": "blackhole"}, *({"dev": dev} for dev in rig.links)])
                routes[key] = Route(key[0], metric=key[1], owner=key[2], table="main", **how)
                tx.routes.replace(routes[key])

    def change_and_fail():
        with router.transaction() as tx:
            change(tx, dict(held))
            tx.routes.add("203.0.113.0/24", dev="missing")

    for _ in range(200):
        if (dice := rng.random()) < 0.2:
            dev = rng.choice([*rig.links])
            down ^= {dev}
            rig.links[dev].set_up(dev not in down)
        elif dice < 0.4:
            with pytest.raises(NotFoundError, match="no interface missing"):
                change_and_fail()
        else:
            with router.transaction() as tx:
                change(tx, held)
        expected = [best(held.values(), a, down) for a in addresses]
        assert router.routes.lookup_many(addresses * copies) == expected * copies
        assert rig.engine.audit() == []
    assert set(router.routes.list()) == set(held.values())
    assert engine != "gpu" or router.status().gpu.lookups > 0


@pytest.mark.parametrize("engine_first", [True, False])
def test_lpc_holds_a_large_table_shallow_and_small(rig, engine_first):
    steps = [
        lambda: rig.router.tables.set("main", engine="lpc"),
        lambda: load(rig.router, 4, 200_000),
    ]
    for step in steps[:: 1 if engine_first else -1]:
        step()

    table = main_table(rig.router, "inet")
    assert (table.engine, rig.engine.audit()) == ("lpc", [])
    assert table.mean_depth < 3
    assert table.bytes < table.routes * 128


@pytest.mark.parametrize("engine", ENGINES)
def test_wide_prefixes_and_a_default_agree_in_every_order(rig, engine):
    rig.router.tables.set("main", engine=engine)
    expected = {
        "10.1.1.1": "10.0.0.0/8",
        "230.0.0.1": "224.0.0.0/4",
        "250.0.0.1": "240.0.0.0/4",
        "8.0.0.1": "0.0.0.0/0",
    }
    for order in itertools.permutations(expected.values()):
        for dst in order:
            rig.router.routes.add(dst, type="blackhole")
        assert [str(route.dst) for route in rig.router.routes.lookup_many([*expected])] == [
            *expected.values()
        ]
        rig.router.routes.flush()


@pytest.mark.parametrize("count", [255, 400], ids=["by the byte root", "past it"])
def test_dir24_8_forwards_to_more_gateways_than_a_byte_can_name(rig, count):
    rig.router.tables.set("main", engine="dir24_8")
    macs = {}
    with rig.router.transaction() as tx:
        for number in range(count):
            via, mac = ip_address("192.0.2.0") + number, "02:00:00:01:" + number.to_bytes(2).hex(":")
            prefix = ip_network((ip_address("198.18.0.0") + 256 * number, 25 if number % 17 == 0 else 24))
            tx.neighbours.add(via, dev="b", lladdr=mac)
            tx.routes.add(prefix, via=via, dev="b", onlink=True)
            macs[str(prefix[1])] = mac
    rig.router.routes.delete("198.18.1.0/24")
    rig.links["a"].send(
        *(IP(src="203.0.113.1", dst=dst) / UDP() for dst in random.Random(0).sample([*macs], count))
    )

    del macs["198.18.1.1"]
    assert {frame[IP].dst: frame.dst for frame in rig.links["b"].frames()} == macs


def test_a_host_route_installs_after_a_half_network_with_its_parents_next_hop_came_and_went(rig):
    routes = rig.router.routes
    rig.router.tables.set("main", engine="dir24_8")
    routes.add("10.0.0.0/24", dev="a")
    routes.add("10.0.0.0/25", dev="a")
    routes.delete("10.0.0.0/25")
    routes.add("10.0.0.7/32", dev="b")
    assert [route.dev for route in routes.lookup_many(["10.0.0.7", "10.0.0.8"])] == ["b", "a"]


def test_auto_moves_a_table_to_dir24_8_as_it_grows_and_back_as_it_shrinks(rig):
    for count, engine in [
        (100, "trie256"),
        (5_000, "trie256"),
        (30_000, "dir24_8"),
        (10_000, "dir24_8"),
        (100, "trie256"),
    ]:
        prefixes = [route.dst for route in load(rig.router, 4, count)]
        table = main_table(rig.router, "inet")
        assert (table.engine, table.routes) == (engine, count)
        known = set(prefixes)
        for prefix in prefixes[:: count // 100]:
            covering = (ip_network((prefix[0], length), strict=False) for length in range(32, 0, -1))
            assert rig.router.routes.lookup(prefix[0]).dst == next(p for p in covering if p in known)
        assert rig.engine.audit() == []


def shape(router, family="inet"):
    table = main_table(router, family)
    return table.nodes, table.mean_depth, table.max_depth


@pytest.mark.parametrize(
    ("engine", "expected"), [("dir24_8", (2, 1.25, 2)), ("trie256", (4, 2.5, 4)), ("lpc", (4, 3.25, 4))]
)
def test_status_counts_nodes_and_the_depth_of_each_route_but_the_default(rig, engine, expected):
    rig.router.tables.set("main", engine=engine)
    for dst in ("0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.1.0/24", "10.1.1.1/32"):
        rig.router.routes.add(dst, dev="a")
    assert shape(rig.router) == expected


def test_a_tables_bytes_include_its_digest(rig):
    load(rig.router, 4, 300)
    rig.router.routes.add("10.0.0.0/8", dev="a", table=7)
    table = main_table(rig.router, "inet")
    assert 300 * 8 < table.bytes - table.nodes * 1024 < 300 * 32


@pytest.mark.parametrize(("family", "subnet"), [("inet", "10.0.0.0/24"), ("inet6", "2001:db8::/120")])
def test_an_lpc_node_doubles_over_half_full_and_halves_under_a_quarter(rig, family, subnet):
    """In the order of reversed bits, any first few hosts are spread evenly over the subnet."""
    hosts = [ip_network(subnet)[int(f"{n:08b}"[::-1], 2)] for n in range(256)]
    rig.router.tables.set("main", engine="lpc")

    def nodes_with(count):
        rig.router.routes.sync([Route(ip_network(host), dev="a") for host in hosts[:count]])
        return shape(rig.router, family)[0]

    assert [nodes_with(count) for count in (128, 129, 256, 64, 63)] == [1 + 128, 1, 1, 1, 1 + 63]


def test_auto_gives_small_tables_to_lpc_while_there_are_many(rig):
    def engines_with(tables, routes_in_first=1):
        first = [Route(f"10.{n // 256}.{n % 256}.0/24", dev="a", table=1000) for n in range(routes_in_first)]
        others = [Route("10.0.0.0/24", dev="a", table=table) for table in [254, *range(1001, 1000 + tables)]]
        rig.router.routes.sync(first + others)
        assert rig.engine.audit() == []
        engines = {table.table: table.engine for table in rig.router.status().tables}
        return engines["main"], engines[1000], engines[1001]

    assert engines_with(100) == ("trie256", "trie256", "trie256")
    assert engines_with(130) == ("trie256", "lpc", "lpc")
    assert engines_with(130, routes_in_first=512) == ("trie256", "trie256", "lpc")
    assert engines_with(40, routes_in_first=200) == ("trie256", "trie256", "lpc")
    engines_with(2)
    rig.router.tables.add(id=7)  # after which the emptied tables are forgotten
    assert engines_with(3) == ("trie256", "trie256", "trie256")


def test_a_named_engine_serves_the_families_that_it_can(rig):
    rig.router.tables.set("main", engine="dir24_8")
    for dst in ("10.0.0.0/8", "2001:db8::/32"):
        rig.router.routes.add(dst, dev="a")
    assert [main_table(rig.router, family).engine for family in ("inet", "inet6")] == ["dir24_8", "trie256"]


@pytest.mark.slow
def test_loading_and_flushing_a_full_ipv6_table_ten_times_installs_every_route_and_frees_every_node(rig):
    Router(rig.engine, owner="anchor").routes.add("2001:db8::/32", dev="b")
    start = main_table(rig.router, "inet6")
    template = Route("::/0", dev="a")
    tables = [RouteBatch((template,), synthetic_table(6, FULL_SIZE[6], seed)) for seed in range(2)]
    for table in tables * 5:
        rig.engine.commit([Change("sync", "routes", table)], "api")
        assert main_table(rig.router, "inet6").routes == FULL_SIZE[6] + 1
        rig.router.routes.sync([])
        assert main_table(rig.router, "inet6") == start
    assert rig.router.routes.lookup(ip_address("2001:db8::1")).dev == "b"


def test_setting_an_engine_keeps_the_name_and_refuses_what_is_not_there(rig):
    tables = rig.router.tables
    tables.add("isp", id=9, engine="lpc")
    tables.set(9, engine="trie256")
    assert tables.find(id=9) == Table(name="isp", id=9, engine="trie256")
    with pytest.raises(NotFoundError, match="absent"):
        tables.set("absent", engine="lpc")
    with pytest.raises(InvalidError, match="renumbered"):
        tables.set("isp", id=10)
