"""The core's metrics, and the features' after them. The names are public: see docs/tasks/monitoring.md."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import Metric, ProcessCollector, generate_latest

from routelet import _registry
from routelet._daemon.metrics.family import Scrape, by_field, family, single
from routelet._engine import _native
from routelet._engine.core import Core
from routelet._engine.engine import Engine
from routelet.model import Interface, Stats, Status
from routelet.model._link import NEIGHBOUR_STATES
from routelet.model._text import rule_text

MOST_RULES = 1000  # that have series of their own


def exposition(engine: Engine, status: Callable[[], Status]) -> bytes:
    """All the metrics, in the text format."""
    return generate_latest(_Collector(engine, status))


class _Collector:
    def __init__(self, engine: Engine, status: Callable[[], Status]) -> None:
        self._engine, self._status = engine, status

    def collect(self) -> Iterator[Metric]:
        stats, status = self._engine.stats(), self._status()
        interfaces: Any = self._engine.select("interfaces", {})
        with self._engine.locked() as core:
            neighbours_and_rules = _neighbours_and_rules(core)
        yield from _health(status)
        yield from _packets(stats)
        yield from _interfaces(interfaces, stats)
        yield from _devices(stats)
        yield from _tables(status)
        yield from neighbours_and_rules
        yield from _fpm(status)
        for collect in _registry.declared("metrics", "METRICS").values():
            yield from collect(Scrape(self._engine, stats, status))
        yield from ProcessCollector(registry=None).collect()


def _health(status: Status) -> Iterator[Metric]:
    yield family("build_info", "Always 1", "version simd", [(status.version, status.simd, 1)])
    yield single("warnings", "Warnings that `routelet status` shows", len(status.warnings))
    yield single("unconfirmed", "1 while a change awaits confirmation", bool(status.unconfirmed))


def _packets(stats: Stats) -> Iterator[Metric]:
    yield single("forwarded_packets_total", "Packets forwarded", stats.forwarded)
    yield single("delivered_packets_total", "Packets delivered to the router itself", stats.delivered)
    yield single("slow_path_packets_total", "Packets given to the kernel to forward", stats.slow_path)
    # A series that appeared only with its first drop would hide that drop from rate().
    drops = ((reason, stats.drops[reason]) for reason, _ in _native.DROPS[1:])
    yield family("dropped_packets_total", "Packets dropped", "reason", drops)
    yield family("worker_packets_total", "Frames processed", "worker", enumerate(stats.worker_packets))
    pools = stats.pools.items()
    yield family("pool_buffers", "Packet buffers in all", "pool", ((n, p.size) for n, p in pools))
    yield family("pool_buffers_in_use", "Packet buffers in use", "pool", ((n, p.in_use) for n, p in pools))


def _interfaces(interfaces: list[Interface], stats: Stats) -> Iterator[Metric]:
    details = ((each.name, each.port, each.vrf, each.description, 1) for each in interfaces)
    yield family("interface_info", "Always 1", "interface port vrf description", details)
    yield from by_field(
        "interface",
        [(each.name, each) for each in interfaces],
        interface_up=("up", "1 unless it has been set down"),
        interface_carrier=("carrier", "1 while it is up and has a link"),
        interface_mtu_bytes=("mtu", "Its MTU"),
    )
    yield from by_field(
        "interface",
        [*stats.interfaces.items()],
        interface_rx_packets_total=("rx_packets", "Frames received"),
        interface_rx_bytes_total=("rx_bytes", "Bytes received"),
        interface_tx_packets_total=("tx_packets", "Frames transmitted"),
        interface_tx_bytes_total=("tx_bytes", "Bytes transmitted"),
    )
    drops = ((name, *drop) for name, each in stats.interfaces.items() for drop in each.drops.items())
    yield family("interface_dropped_packets_total", "Packets dropped", "interface reason", drops)


def _devices(stats: Stats) -> Iterator[Metric]:
    devices = [(name, each.device) for name, each in stats.interfaces.items() if each.device]
    speeds = ((name, d.duplex, d.speed * 125_000) for name, d in devices if d.speed)
    yield family("device_speed_bytes", "The link's bytes a second", "interface duplex", speeds)
    errors = ((name, way, getattr(d, f"{way}_errors")) for name, d in devices for way in ("rx", "tx"))
    yield family("device_errors_total", "Frames that the device failed on", "interface direction", errors)
    extended = ((name, *counter) for name, d in devices for counter in d.extended.items())
    yield family("device_counter", "A counter of the device's driver", "interface name", extended)


def _tables(status: Status) -> Iterator[Metric]:
    routes = ((t.table, t.family, *share) for t in status.tables for share in t.owners.items())
    yield family("routes", "Routes, including those that stand by", "table family owner", routes)
    sizes = ((t.table, t.family, t.engine, t.bytes) for t in status.tables)
    yield family("table_size_bytes", "Memory of the lookup structure", "table family engine", sizes)


def _neighbours_and_rules(core: Core) -> Iterator[Metric]:
    """Reads them at once, under the lock. The slower work of making metrics is left to the iterator."""
    names, rows, rules = core.state.names_by_id(), core.router.list_neighbours(), core.state.rules
    first = [core.rules.describe(core.state, rule) for rule in rules[:MOST_RULES]]

    def metrics() -> Iterator[Metric]:
        neighbours = (
            (names[id], "inet" if len(ip) == 4 else "inet6", NEIGHBOUR_STATES[state], 1)
            for id, ip, state, _ in rows
            if id in names
        )
        yield family("neighbours", "ARP and ND entries", "interface family state", neighbours)
        yield family("rules", "Policy rules", "owner", ((rule.owner, 1) for rule in rules))
        yield from by_field(
            "priority family owner rule",
            [(rule.priority, rule.family, rule.owner, rule_text(rule), rule) for rule in first],
            rule_packets_total=("packets", "Packets that the rule decided"),
            rule_bytes_total=("bytes", "Bytes that the rule decided"),
        )

    return metrics()


def _fpm(status: Status) -> Iterator[Metric]:
    connected = ((each.vrf, each.connected) for each in status.fpm)
    yield family("fpm_connected", "1 while zebra is connected", "vrf", connected)
    messages = ((each.vrf, each.messages) for each in status.fpm)
    yield family("fpm_messages_total", "Messages from zebra", "vrf", messages)
    refused = ((each.vrf, *refusal) for each in status.fpm for refusal in each.refused.items())
    yield family("fpm_refused_routes_total", "Routes that were not installed", "vrf reason", refused)
