"""One worker at full load: a real router on a null port, fed and drained in the worker's own time."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Self

from routelet._bench.table import spread
from routelet._engine import Engine
from routelet._protocol import Change, RouteBatch
from routelet.api import Router
from routelet.model import Dataplane, Route, RouterError
from routelet.packet import _as_frame, udp

if TYPE_CHECKING:
    from routelet._engine._native import Load

NEXTHOPS = 64
SOURCES = {4: "198.18.0.200", 6: "2001:2::c8"}
_PORT = "vdev:net_null0"
_MAC = "02:00:00:00:00:01"
_DEFAULTS = {4: "0.0.0.0/0", 6: "::/0"}
_FILLERS = {4: bytes(18), 6: b""}  # for the smallest frames that hold UDP: 64 and 66 bytes on the wire
_ADDRESSES_AT = {4: (26, 30), 6: (22, 38)}  # the source's and the destination's offsets in a frame
_WARM_UP = 0.05  # seconds


def gateway(version: int, number: int) -> str:
    return f"198.18.0.{number + 2}" if version == 4 else f"2001:2::{number + 2:x}"


class Traffic(NamedTuple):
    """Each frame gets the next patch: its destination or, with `whole_flows`, its addresses and ports."""

    version: int
    patches: list[bytes]
    whole_flows: bool = False


class Rig:
    def __init__(self, simd: str = "auto") -> None:
        self.engine = Engine(Dataplane(cpus=[max(os.sched_getaffinity(0))], simd=simd), seed=0)
        self.router = Router(self.engine)
        with self.router.transaction() as tx:
            addresses = ["198.18.0.1/24", "2001:2::1/64"]
            tx.interfaces.add("null", port=_PORT, mac=_MAC, addresses=addresses)
            for version in _DEFAULTS:
                for number in range(NEXTHOPS):
                    tx.neighbours.add(
                        gateway(version, number), dev="null", lladdr=f"02:00:00:00:01:{number:02x}"
                    )

    def install(self, version: int, table: bytes) -> float:
        """Spreads the table over all the next hops, and returns how many seconds it took to install."""
        templates = tuple(Route(_DEFAULTS[version], via=gateway(version, n)) for n in range(NEXTHOPS))
        change = Change("replace", "routes", RouteBatch(templates, spread(table, NEXTHOPS)), export=False)
        start = time.perf_counter()
        self.engine.commit([change], "api")
        return time.perf_counter() - start

    @contextmanager
    def load(self, traffic: Traffic) -> Iterator["Load"]:
        version, patches, whole_flows = traffic
        packet = _as_frame(bytes(udp(src=SOURCES[version], dst=SOURCES[version], payload=_FILLERS[version])))
        frame = bytes.fromhex(_MAC.replace(":", "")) + packet[6:]
        offset = _ADDRESSES_AT[version][not whole_flows]
        with self.engine.locked() as core:
            load = core.router.start_load(
                core.ports[_PORT].number, frame, b"".join(patches), len(patches[0]), offset
            )
        try:
            yield load
        finally:
            with self.engine.locked() as core:
                core.router.stop_load(load)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.router.close()


def measure(load: "Load", seconds: float) -> float:
    """Millions of packets a second that came out, forwarded properly."""
    time.sleep(_WARM_UP)
    start, (_, before, _, _) = time.perf_counter(), load.counts()
    time.sleep(seconds)
    end, (_, after, _, faulty) = time.perf_counter(), load.counts()
    if faulty:
        raise RouterError(f"{faulty} sampled frames came out with a wrong TTL or checksum")
    return (after - before) / (end - start) / 1e6
