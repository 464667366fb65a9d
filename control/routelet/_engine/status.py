"""A router's counters and health."""

import operator
from collections.abc import Iterator, Sequence

from routelet._engine import _native, gpu, machine
from routelet._engine.core import Core
from routelet.model import (
    InterfaceStats,
    PoolStats,
    Stats,
    TableStatus,
    _convert,
)


def stats(core: Core, workers: int) -> Stats:
    forwarded, delivered, drops = core.router.counters()
    interfaces = {}
    for name, link in core.state.links.items():
        now = core.router.interface_counters(link.id)
        rx_packets, rx_bytes, tx_packets, tx_bytes = map(operator.sub, now, core.counters_at_birth[name])
        interfaces[name] = InterfaceStats(
            rx_packets=rx_packets, rx_bytes=rx_bytes, tx_packets=tx_packets, tx_bytes=tx_bytes
        )
    return Stats(
        forwarded=forwarded,
        delivered=delivered,
        drops={name: count for (name, _), count in zip(_native.DROPS, drops, strict=True) if count},
        interfaces=interfaces,
        worker_packets=tuple(map(core.router.worker_packets, range(workers))),
        hooks=core.rules.hooks.stats(),
        pools=_pools(),
    )


def _pools() -> dict[str, PoolStats]:
    return {name: PoolStats(size=size, in_use=in_use) for name, size, in_use in _native.list_pools()}


def tables(core: Core) -> tuple[TableStatus, ...]:
    return tuple(
        TableStatus(
            table=core.state.table_name(id),
            family=_convert.FAMILIES[version],
            engine=engine,
            routes=routes,
            nodes=nodes,
            mean_depth=round(mean_depth, 2),
            max_depth=max_depth,
            bytes=size,
            owners={core.routes.owner_name(owner): share for owner, share in shares.items() if share},
        )
        for id, version, engine, routes, shares in core.router.list_tables()
        if routes
        for nodes, mean_depth, max_depth, size in [core.router.measure_table(id, version)]
    )


def warnings(core: Core, cpus: Sequence[int]) -> Iterator[str]:
    """Of what only the operator can cure."""
    yield from gpu.warnings(gpu.status(core))
    for (name, why), count in zip(_native.DROPS, core.router.counters()[2], strict=True):
        if count and name == "rx_offload":
            yield f"{count} frames were dropped because {why}"
    for name, link in core.state.links.items():
        port = link.value.port
        if port and (warning := machine.numa_warning(port, cpus)):
            yield warning
        if port and not core.router.is_running(link.id) and core.ports.has_lost_its_device(port):
            yield f"the device of {port} was deleted; to use a new one, delete {name} and add it again"
