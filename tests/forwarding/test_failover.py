"""A whole group dies while the writer is busy, so that nobody can rewrite the tables."""

import random
from contextlib import contextmanager, suppress
from ipaddress import ip_network

import pytest

from routelet import Route
from routelet._protocol import Change
from routelet._testbed import wait_until
from support.families import FAMILIES, V4
from support.rig import Rig

UPLINKS = ("dying", "backup", "other")


class Abandoned(Exception):
    pass


class Network:
    def __init__(self, rig, family):
        self.rig, self.router, self.family = rig, rig.router, family
        self.lan = rig.plug("lan", f"{family.address(1, 1)}/{family.length}")
        self.via = {name: family.address(n, 2) for n, name in enumerate(UPLINKS, 2)}
        self.peers = {
            name: rig.plug(name, f"{family.address(n, 1)}/{family.length}", known=[self.via[name]])
            for n, name in enumerate(UPLINKS, 2)
        }
        self.block = ip_network("198.18.0.0/15" if family is V4 else "2001:2::/48")

    def route(self, dst, name, **fields):
        return Route(dst, via=self.via[name], **fields)

    @contextmanager
    def stuck_writer(self, *changes):
        """The uplink dies inside a transaction that has made these changes, and is then rolled back."""
        with (
            suppress(Abandoned),
            self.rig.engine.locked() as core,
            core.transaction("api") as draft,
        ):
            core.edit(draft, changes)
            self.peers["dying"].set_up(False)
            wait_until(lambda: not core.router.is_running(core.state.links["dying"].id), "the carrier to go")
            yield
            raise Abandoned

    def exit_of(self, address):
        self.lan.send(self.family.udp(str(address)))
        return wait_until(lambda: [name for name, peer in self.peers.items() if peer.raw()], "the packet")[0]


@pytest.fixture(params=FAMILIES, ids=["inet", "inet6"])
def network(request):
    with Rig(virtual=False) as rig:
        yield Network(rig, request.param)


def test_packets_take_the_way_that_the_rewritten_table_will_give_them(network):
    rng, block, router = random.Random(0), network.block, network.router
    prefixes = [rng.choice([*block.subnets(rng.randrange(1, 7))]) for _ in range(80)]
    routes = [network.route(dst, rng.choice(("dying", *UPLINKS)), metric=n) for n, dst in enumerate(prefixes)]
    router.routes.sync([*routes, network.route(block.supernet(new_prefix=0), "backup")])
    addresses = [each[1] for each in block.subnets(6)]
    assert sum(router.routes.lookup(each).dev == "dying" for each in addresses) > 10

    with network.stuck_writer():
        exits = [network.exit_of(each) for each in addresses]

    assert exits == [router.routes.lookup(each).dev for each in addresses]
    assert not router.stats().drops


def test_they_do_not_see_the_open_transaction(network):
    half = next(network.block.subnets())
    network.router.routes.sync([network.route(half, "dying"), network.route(network.block, "backup")])
    staged = [network.route(network.block, "other"), network.route(half, "other", metric=9)]

    with network.stuck_writer(Change("replace", "routes", staged)):
        assert network.exit_of(half[1]) == "backup"


def test_with_no_other_route_in_their_table_they_go_on_to_the_next_rule(network):
    router = network.router
    router.routes.sync(
        [network.route(network.block, "dying", table=9), network.route(network.block, "other")]
    )
    router.rules.add(priority=9, table=9)

    with network.stuck_writer():
        assert network.exit_of(network.block[1]) == "other"
