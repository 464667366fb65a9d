"""Streams recorded from real zebras, against what their kernels held at the end."""

import json
import random
from collections import Counter
from ipaddress import ip_address
from pathlib import Path

import pytest

from routelet import Route
from routelet._daemon.fpm.nexthops import NextHops
from routelet._daemon.fpm.session import Session
from routelet._engine.fpm_decoder import decode
from routelet._protocol.batch import unpack_prefixes
from routelet.lab import Lab
from support.zebra import NumberedSite, mutated

DIRECTORY = Path(__file__).parent / "recordings"
NAMES = sorted(path.stem for path in DIRECTORY.glob("*.fpm"))
TYPES = {6: "blackhole", 7: "unreachable", 8: "prohibit"}

# Where FRR's stream is not what its kernel holds.
NEVER_DELETED = {"table": 254, "dst": "10.20.5.0/24", "protocol": "kernel", "via": "10.0.3.2", "dev": "e3"}
ALSO_SENT = {"frr10.3_static_nhg": [NEVER_DELETED], "frr10.7_static_nhg": [NEVER_DELETED]}
NEXTHOP_NEVER_SENT = {"frr10.3_static_nhg": {"10.20.1.0/24", "10.20.3.0/24"}}
BGP_HOPS_SENT_WITH = {
    "v4_via_v6_inline": {"via": "169.254.0.1", "onlink": True},
    "frr10.7_v4_via_v6_inline": {"onlink": True},
}


class Recording:
    def __init__(self, name):
        kernel = json.loads((DIRECTORY / f"{name}.json").read_text())
        self.name = name
        self.stream = (DIRECTORY / f"{name}.fpm").read_bytes()
        self.interfaces = {int(index): dev for index, dev in kernel["interfaces"].items()}
        self.ignored = {"fe80::/64", *kernel["own"]}
        routes = [route for route in kernel["routes"] if "from" not in route] + ALSO_SENT.get(name, [])
        self.expected = comparable(map(self._as_sent, routes))

    def _as_sent(self, route):
        if route["dst"] in NEXTHOP_NEVER_SENT.get(self.name, ()):
            return Route(**route | {"type": "unresolved", "nexthops": ()})
        if route["protocol"] == "bgp" and self.name in BGP_HOPS_SENT_WITH:
            hops = [hop | BGP_HOPS_SENT_WITH[self.name] for hop in route["nexthops"]]
            return Route(**route | {"nexthops": hops})
        return Route(**route)

    def pieces(self, seed):
        """The whole stream for seed 0, single bytes for seed 1, and otherwise pieces of any size."""
        generator, start = random.Random(seed), 0
        while start < len(self.stream):
            size = {0: len(self.stream), 1: 1}.get(seed) or generator.randint(1, 400)
            yield self.stream[start : start + size]
            start += size


def comparable(routes):
    return {
        (route.table, str(route.dst)): (route.protocol, route.type, set(route.nexthops), route.prefsrc)
        for route in routes
    }


@pytest.fixture(params=NAMES)
def recording(request):
    return Recording(request.param)


@pytest.fixture
def router(recording):
    with Lab() as lab:
        router = lab.router("r")
        for name in recording.interfaces.values():
            if name != "lo":
                router.interfaces.add(name, port=f"ring:{name}")
        yield router


def session_on(router, recording):
    return Session(router._backend.feed(), NumberedSite(router._backend, recording.interfaces))


def test_no_recording_is_missing():
    assert len(NAMES) == 18


@pytest.mark.parametrize("seed", range(4))
def test_it_decodes_to_the_kernels_tables(recording, seed):
    nexthops = NextHops(NumberedSite(None, recording.interfaces).device)
    latest, rest, skipped = {}, b"", Counter()
    for piece in recording.pieces(seed):
        decoded = decode(rest + piece)
        rest = (rest + piece)[decoded.consumed :]
        skipped += decoded.skipped
        nexthops.update(decoded.nexthops)
        for prefix, target in unpack_prefixes(decoded.records):
            if not (message := decoded.routes[target]).source:
                latest[message.table, prefix] = message

    def route(prefix, message):
        path = nexthops.path(message.nexthop_id) if message.nexthop_id else nexthops.inline(message.hops)
        return Route(
            prefix,
            table=message.table,
            protocol=message.protocol,
            type=TYPES.get(message.type, "unicast" if path.nexthops else "unresolved"),
            nexthops=path.nexthops,
            prefsrc=ip_address(message.prefsrc) if message.prefsrc else None,
        )

    kept = [(prefix, m) for (_, prefix), m in latest.items() if not m.delete]
    tables = comparable(route(prefix, m) for prefix, m in kept if str(prefix) not in recording.ignored)
    assert tables == recording.expected
    assert (rest, skipped) == (b"", Counter())


@pytest.mark.parametrize("seed", range(3))
def test_the_router_installs_frrs_own_routes_and_no_others(recording, router, seed):
    session, refused = session_on(router, recording), Counter()
    for piece in recording.pieces(seed):
        refused += session.receive(piece)[1]

    expected = {key: value for key, value in recording.expected.items() if value[0] != "kernel"}
    assert comparable(router.routes.list(table="all", owner="fpm")) == expected
    assert not refused


def test_a_mutated_stream_leaves_only_valid_routes(recording, router):
    generator = random.Random(recording.name)
    for _ in range(40):
        session_on(router, recording).receive(mutated(recording.stream, generator))

    routes = router.routes.list(table="all", owner="fpm")
    assert routes == [Route.from_dict(route.to_dict()) for route in routes]
