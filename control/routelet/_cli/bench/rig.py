"""One worker at full load: a real router on a null port, fed and drained in the worker's own time."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from ipaddress import ip_address
from typing import Self, Unpack

from routelet._cli.bench.frames import ROUTER_MAC, SOURCE_MAC, SOURCES, TTL
from routelet._cli.bench.load import Load, pack
from routelet._cli.bench.table import spread
from routelet._engine.engine import Engine
from routelet._protocol import Change, RouteBatch
from routelet.api import Router
from routelet.model import Route
from routelet.model._keywords import InterfaceFields
from routelet.model._settings import Dataplane

NEXTHOPS = 64
PORT = "vdev:net_null0"
DEFAULTS = {4: "0.0.0.0/0", 6: "::/0"}
_GATEWAYS = {4: ip_address("198.18.1.0"), 6: ip_address("2001:2::100")}


def gateway(version: int, number: int) -> str:
    return str(_GATEWAYS[version] + number)


def gateway_mac(number: int) -> str:
    return f"02:00:00:00:01:{number:02x}"


def connect(router: Router, gateways: int = NEXTHOPS, **link: Unpack[InterfaceFields]) -> None:
    """Gives the router the null port, or another `link`, with resolved gateways in both families."""
    link = (link or {"port": PORT}) | {"mac": ROUTER_MAC, "addresses": ["198.18.0.1/22", "2001:2::1/64"]}
    with router.transaction() as tx:
        tx.interfaces.add("null", **link)
        for version in DEFAULTS:
            tx.neighbours.add(ip_address(SOURCES[version]), dev="null", lladdr=SOURCE_MAC)
            for number in range(gateways):
                tx.neighbours.add(gateway(version, number), dev="null", lladdr=gateway_mac(number))


def install(router: Router, templates: Sequence[Route], table: bytes) -> float:
    """Adds each prefix with the template that its record names, and returns how many seconds that took."""
    change = Change("replace", "routes", RouteBatch(tuple(templates), table), export=False)
    start = time.perf_counter()
    router._backend.commit([change], "api")
    return time.perf_counter() - start


def one_gateway_each(version: int) -> list[Route]:
    return [Route(DEFAULTS[version], via=gateway(version, number)) for number in range(NEXTHOPS)]


class Rig:
    def __init__(self, simd: str = "auto") -> None:
        self.engine = Engine(Dataplane(cpus=[max(os.sched_getaffinity(0))], simd=simd), seed=0)
        self.router = Router(self.engine)
        connect(self.router)

    def install(self, version: int, table: bytes) -> float:
        """Spreads the table over all the next hops, and returns how many seconds it took to install."""
        return install(self.router, one_gateway_each(version), spread(table, NEXTHOPS))

    @contextmanager
    def load(self, frames: Sequence[bytes]) -> Iterator[Load]:
        with closing(Load(pack(frames))) as load:
            load.expect(ttl=TTL - 1)
            with self.engine.locked() as core:
                port = core.ports[PORT].number
                core.router.start_load(port, load.memory)
            try:
                yield load
            finally:
                with self.engine.locked() as core:
                    core.router.stop_load(port, load.memory)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.router.close()
