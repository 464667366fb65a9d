"""A router's counters and health."""

import operator
from collections import ChainMap
from collections.abc import Iterator, Sequence

from routelet._engine import _native, listing, machine, netdev
from routelet._engine.core import Core
from routelet._engine.state import Link
from routelet.model import (
    Interface,
    InterfaceStats,
    PoolStats,
    Stats,
    TableStatus,
    _convert,
    _fit,
)

# The drops that go on until the operator acts, each with the cure, unless its explanation has one.
_CURES = {
    "rx_offload": None,
    "management": "to forward by that device, make it a port or add it to `kernel.devices`",
    "not_in_kernel": "export the route, within `kernel.export_limit`, and select by `iif` and not by mark",
    "unsupported": "give the interface that they arrive on a twin, and send the router's own from the kernel",
}


def stats(core: Core, workers: int) -> Stats:
    forwarded, delivered, slow_path, drops = core.router.counters()
    return Stats(
        forwarded=forwarded,
        slow_path=slow_path,
        delivered=delivered,
        drops={name: count for (name, _), count in zip(_native.DROPS, drops, strict=True) if name},
        interfaces={name: interface_stats(core, link) for name, link in core.state.links.items()},
        worker_packets=tuple(map(core.router.worker_packets, range(workers))),
        pools={name: PoolStats(size=size, in_use=in_use) for name, size, in_use in _native.list_pools()},
        **ChainMap(*(each.stats() for each in core.extensions.values())),
    )


def interface_stats(core: Core, link: Link) -> InterfaceStats:
    counts, drops = core.counters_at_birth[link.value.name]
    rx_packets, rx_bytes, tx_packets, tx_bytes = map(
        operator.sub, core.router.interface_counters(link.id), counts
    )
    since = ((reason, n - drops.get(reason, 0)) for reason, n in core.router.interface_drops(link.id).items())
    return InterfaceStats(
        rx_packets=rx_packets,
        rx_bytes=rx_bytes,
        tx_packets=tx_packets,
        tx_bytes=tx_bytes,
        drops={_native.DROPS[reason][0]: count for reason, count in since if count},
        device=core.ports.report(link.value.port) if link.value.port else None,
    )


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
            owners={core.routes.owner_name(owner): share for owner, share in shares if share},
        )
        for id, version, engine, routes, shares in core.router.list_tables()
        if routes
        for nodes, mean_depth, max_depth, size in [core.router.measure_table(id, version)]
    )


def warnings(core: Core, cpus: Sequence[int]) -> Iterator[str]:
    """Of what only the operator can cure."""
    for extension in core.extensions.values():
        yield from extension.warnings()
    for (name, why), count in zip(_native.DROPS, core.router.counters()[-1], strict=True):
        if count and name in _CURES:
            dropped = "1 packet was" if count == 1 else f"{count} packets were"
            yield "; ".join(filter(None, (f"{dropped} dropped as {name}, because {why}", _CURES[name])))
    # The kernel's rules may name its own devices, which the router does not know.
    rules = (rule for rule in core.state.rules if rule.owner != "kernel")
    yield from _fit.idle_rules(rules, core.state.links.keys() | core.state.vrfs.keys())
    for name, link in core.state.links.items():
        if link.value.port:
            yield from _port_warnings(core, name, link.value.port, cpus)
        elif link.value._type.is_tunnel and link.up and not core.router.is_running(link.id):
            yield _tunnel_warning(core, link.value)
    for (name, address), rival in listing.duplicates(core.router, core.state).items():
        yield (
            f"{address} on {name} is not in use, because the host at {rival} has it too; "
            "take it off that host, or give the router another address"
        )


def _tunnel_warning(core: Core, tunnel: Interface) -> str:
    holders = (
        name for name, own in core.state.addresses.items() for each in own if each.address.ip == tunnel.local
    )
    why = f"no running interface has its local address, {tunnel.local}"
    if any(core.router.is_running(core.state.links[name].id) for name in holders):
        why = f"there is no route to {tunnel.remote}" + f" by {tunnel.dev}" * bool(tunnel.dev)
    return f"{tunnel.name} has no carrier, because {why}"


def _port_warnings(core: Core, name: str, port: str, cpus: Sequence[int]) -> Iterator[str]:
    kind, _, device = port.partition(":")
    if warning := machine.numa_warning(port, cpus):
        yield warning
    if failure := core.ports.failure(port):
        cure = f"it comes back by itself once {device.partition(',')[0]} can be used"
        if kind == "tap":
            cure = f"to open the port again, delete {name} and add it again"
        yield f"{name} is down, because {port} has failed: {failure}; {cure}"
    elif refused := core.ports[port].refused:
        yield (
            f"{name} misses frames, because {port} is not promiscuous and has refused {refused}; "
            "on its host, run `ip link set PF vf NUMBER trust on`"
        )
    elif kind in netdev.KINDS and (trouble := netdev.dead_end(device)):
        yield f"{name}: {'; '.join(trouble)}"
