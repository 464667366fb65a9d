"""Real threads: hand-off between workers, and changes under traffic."""

import itertools
from collections import defaultdict
from ipaddress import ip_network

import pytest
from scapy.layers.l2 import Dot1Q, Ether

from routelet import Route
from routelet._cli.bench.table import synthetic_table
from routelet._protocol import Change, RouteBatch
from routelet._testbed import wait_until
from support.families import V4
from support.rig import Rig
from support.threads import meanwhile

WINDOW = 500  # packets in flight, which every ring can hold


class Network:
    def __init__(self, rig, ip):
        self.router, self.ip = rig.router, ip
        self.lan = rig.plug("lan", ip.lan_interface)
        self.ways = {n: rig.plug(f"way{n}", ip.interface(n), known=[ip.address(n, 2)]) for n in (2, 3, 4)}
        self._frame = self.lan.frame(ip.udp() / bytes(4))

    def exchange(self, flows, first):
        """Sends a window of numbered packets, and returns the way, flow and number of each as it leaves."""
        head, middle = self._frame[:-12], self._frame[-10:-4]
        for number in range(first, first + WINDOW):
            assert self.lan.port.send(head + (1 + number % flows).to_bytes(2) + middle + number.to_bytes(4))
        out = []

        def collect():
            for way, peer in self.ways.items():
                unicast = (frame for frame in iter(peer.port.receive, None) if not frame[0] & 1)
                out.extend((way, frame[-12:-10], int.from_bytes(frame[-4:])) for frame in unicast)
            assert not self.router.stats().drops
            return len(out) == WINDOW

        wait_until(collect, "every packet")
        return out


def ways_taken(network, change, times):
    ways = set()
    with meanwhile(change) as done:
        while len(done) < times:
            ways |= {way for way, _, _ in network.exchange(flows=64, first=0)}
    return ways


@pytest.fixture
def network(ip):
    with Rig(virtual=False, workers=2, handoff=True) as rig:
        yield Network(rig, ip)


def test_two_workers_share_a_one_queue_port_and_no_flow_is_reordered(network, ip):
    network.router.routes.add(ip.far_network, via=ip.address(2, 2))
    flows = defaultdict(list)
    for first in range(0, 50_000, WINDOW):
        for _, flow, number in network.exchange(flows=100, first=first):
            flows[flow].append(number)
    assert [numbers == sorted(numbers) and len(numbers) == 500 for numbers in flows.values()] == [True] * 100
    assert min(network.router.stats().worker_packets) > 10_000


def test_a_route_that_flips_never_loses_a_packet_or_lets_the_default_have_it(network, ip):
    router = network.router
    router.routes.add("default", via=ip.address(4, 2))
    router.routes.add(ip.far_network, via=ip.address(2, 2))

    def flip(number):
        with router.transaction() as tx:
            tx.routes.delete(ip.far_network)
            tx.routes.add(ip.far_network, via=ip.address(2 + number % 2, 2))

    assert ways_taken(network, flip, 300) <= {2, 3}


def test_routes_and_their_rule_move_to_another_table_without_a_gap(network, ip):
    router = network.router

    def move(number):
        with router.transaction() as tx:
            tx.routes.sync([Route(ip.far_network, via=ip.address(2 + number % 2, 2), table=100 + number)])
            tx.rules.replace(priority=100, iif="lan", table=100 + number)

    move(0)
    assert ways_taken(network, move, 200) <= {2, 3}


@pytest.mark.parametrize("ip", [V4], ids=["inet"])
def test_a_table_churns_and_changes_engine_under_traffic_without_loss(network, ip):
    router = network.router
    router.routes.add(ip.far, via=ip.address(2, 2), owner="steady")
    template = Route(ip_network("0.0.0.0/0"), via=ip.address(3, 2))
    tables = [RouteBatch((template,), synthetic_table(4, count)) for count in (100_000, 10, 2_000)]
    engines = set()

    def reload(number):
        router._backend.commit([Change("sync", "routes", tables[number % 3])], "churn")
        engines.update(each.engine for each in router.status().tables if each.table == "main")

    assert ways_taken(network, reload, 6) == {2}
    assert engines == {"dir24_8", "trie256"}


def engine_of(router, table, ip):
    return next(
        each.engine for each in router.status().tables if (each.table, each.family) == (table, ip.name)
    )


def test_a_table_moves_between_every_pair_of_engines_under_traffic_without_loss(network, ip):
    router, seen = network.router, []
    engines = [name for name in ("trie256", "lpc", "gpu", "dir24_8") if name != "dir24_8" or ip is V4]
    tour = [name for pair in itertools.permutations(engines, 2) for name in pair]
    template = Route("0.0.0.0/0" if ip is V4 else "::/0", via=ip.address(3, 2))
    tables = [RouteBatch((template,), synthetic_table(ip.version, count)) for count in (2_000, 10)]
    router.routes.add(ip.far, via=ip.address(2, 2), owner="steady")

    def move_and_churn(number):
        router.tables.replace("main", id=254, engine=tour[number % len(tour)])
        seen.append(engine_of(router, "main", ip))
        for table in tables:
            router._backend.commit([Change("sync", "routes", table)], "churn")

    assert ways_taken(network, move_and_churn, len(tour)) == {2}
    assert seen[: len(tour)] == tour


def test_auto_moves_a_table_to_lpc_and_from_it_under_traffic_without_loss(network, ip):
    router, seen = network.router, []
    template = Route("0.0.0.0/0" if ip is V4 else "::/0", via=ip.address(3, 2), table=100)
    tables = [RouteBatch((template,), synthetic_table(ip.version, n)) for n in (10, 2_000, 10, 30_000)]
    router.routes.add(ip.far, via=ip.address(2, 2), table=100, owner="steady")
    router.rules.add(priority=100, table=100)
    with router.transaction() as tx:
        for table in range(1000, 1130):
            tx.tables.add(id=table)

    def reload(number):
        router._backend.commit([Change("sync", "routes", tables[number % 4])], "churn")
        seen.append(engine_of(router, 100, ip))

    assert ways_taken(network, reload, 5) == {2}
    assert seen[:5] == ["lpc", "trie256", "lpc", "dir24_8" if ip is V4 else "trie256", "lpc"]


def slow_additions(tx):
    """Enough painting of a 24-bit table that packets arrive in the midst of it."""
    tx.tables.replace(id=200, engine="dir24_8")
    for first in range(100, 200):
        tx.routes.replace(f"{first}.0.0.0/8", type="blackhole", table=200)


@pytest.mark.parametrize("ip", [V4], ids=["inet"])
def test_a_change_of_engine_does_not_bring_a_deletion_ahead_of_the_new_rule(network, ip):
    router = network.router
    router.routes.add(ip.far_network, via=ip.address(2, 2))

    def move_out_and_back(_):
        with router.transaction() as tx:
            tx.tables.replace("main", id=254, engine="dir24_8")
            slow_additions(tx)
            tx.routes.add(ip.far_network, via=ip.address(3, 2), table=200)
            tx.rules.add(priority=100, table=200)
            tx.routes.delete(ip.far_network)
        with router.transaction() as tx:
            tx.tables.replace("main", id=254)
            tx.routes.add(ip.far_network, via=ip.address(2, 2))
            tx.rules.delete(100)
            tx.routes.flush(table=200)

    assert ways_taken(network, move_out_and_back, 3) <= {2, 3}


@pytest.mark.parametrize("ip", [V4], ids=["inet"])
def test_a_new_vrf_never_leaks_while_its_transaction_is_published(network, ip):
    router = network.router
    router.routes.add("default", via=ip.address(2, 2))
    tagged = bytes(Ether(src=network.lan.mac, dst=network.lan.router_mac) / Dot1Q(vlan=5) / ip.udp())

    def add_and_delete(_):
        with router.transaction() as tx:
            tx.vrfs.add("red", table=10)
            tx.interfaces.add("guest", parent="lan", vlan=5, vrf="red")
            slow_additions(tx)
        router.interfaces.delete("guest")
        with router.transaction() as tx:
            tx.vrfs.delete("red")
            tx.routes.flush(table=200)

    with meanwhile(add_and_delete) as done:
        while len(done) < 3:
            network.lan.port.send(tagged)
    assert router.stats().forwarded == 0
    assert router.stats().drops.total() > 0
