"""Each metric's name, meaning and source. The names are public, and docs/tasks/monitoring.md lists them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from routelet._engine import _native
from routelet._engine.core import Core
from routelet._engine.engine import Engine
from routelet.model import FirewallCounter, Interface, Stats, Status
from routelet.model._link import NEIGHBOUR_STATES
from routelet.model._report import FATES, MEMBER_STATES
from routelet.model._text import rule_text

MOST_RULES = 1000  # that have series of their own
MOST_STATES = 4000

Rows = Iterable[tuple[Any, ...]]  # each has the labels' values, and then the sample's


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
        yield from _members(stats)
        yield from _tables(status)
        yield from _gpu(status)
        yield from neighbours_and_rules
        yield from _hooks(stats)
        yield from _firewall(status, self._engine.ask("firewall", "counters", {}))
        yield from _flow_tables(stats)
        yield from _sflow(status)
        yield from _openflow(status)
        yield from _xfrm(self._engine.select("xfrm_states", {}))
        yield from _fpm(status)
        yield from ProcessCollector(registry=None).collect()


def _family(name: str, meaning: str, labels: str, rows: Rows) -> Metric:
    """A counter's name ends in `_total`. Rows with the same labels are added, since a series is unique."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"routelet_{name}", meaning, labels=labels.split())
    series = Counter[tuple[str, ...]]()
    for *values, sample in rows:
        series[tuple("" if value is None else str(value) for value in values)] += sample
    for key, sample in series.items():
        family.add_metric(key, sample)
    return family


def _single(name: str, meaning: str, sample: float) -> Metric:
    return _family(name, meaning, "", [(sample,)])


def _health(status: Status) -> Iterator[Metric]:
    yield _family("build_info", "Always 1", "version simd", [(status.version, status.simd, 1)])
    yield _single("warnings", "Warnings that `routelet status` shows", len(status.warnings))
    yield _single("unconfirmed", "1 while a change awaits confirmation", bool(status.unconfirmed))


def _packets(stats: Stats) -> Iterator[Metric]:
    yield _single("forwarded_packets_total", "Packets forwarded", stats.forwarded)
    yield _single("delivered_packets_total", "Packets delivered to the router itself", stats.delivered)
    yield _single("slow_path_packets_total", "Packets given to the kernel to forward", stats.slow_path)
    # A series that appeared only with its first drop would hide that drop from rate().
    drops = ((reason, stats.drops[reason]) for reason, _ in _native.DROPS[1:])
    yield _family("dropped_packets_total", "Packets dropped", "reason", drops)
    yield _family("worker_packets_total", "Frames processed", "worker", enumerate(stats.worker_packets))
    pools = stats.pools.items()
    yield _family("pool_buffers", "Packet buffers in all", "pool", ((n, p.size) for n, p in pools))
    yield _family("pool_buffers_in_use", "Packet buffers in use", "pool", ((n, p.in_use) for n, p in pools))


def _interfaces(interfaces: list[Interface], stats: Stats) -> Iterator[Metric]:
    details = ((each.name, each.port, each.vrf, each.description, 1) for each in interfaces)
    yield _family("interface_info", "Always 1", "interface port vrf description", details)
    for name, meaning, field in (
        ("up", "1 unless it has been set down", "up"),
        ("carrier", "1 while it is up and has a link", "carrier"),
        ("mtu_bytes", "Its MTU", "mtu"),
    ):
        states = ((each.name, getattr(each, field) or 0) for each in interfaces)
        yield _family(f"interface_{name}", meaning, "interface", states)
    for name, meaning in (
        ("rx_packets", "Frames received"),
        ("rx_bytes", "Bytes received"),
        ("tx_packets", "Frames transmitted"),
        ("tx_bytes", "Bytes transmitted"),
    ):
        counts = ((interface, getattr(each, name)) for interface, each in stats.interfaces.items())
        yield _family(f"interface_{name}_total", meaning, "interface", counts)
    drops = ((name, *drop) for name, each in stats.interfaces.items() for drop in each.drops.items())
    yield _family("interface_dropped_packets_total", "Packets dropped", "interface reason", drops)


def _devices(stats: Stats) -> Iterator[Metric]:
    devices = [(name, each.device) for name, each in stats.interfaces.items() if each.device]
    speeds = ((name, d.duplex, d.speed * 125_000) for name, d in devices if d.speed)
    yield _family("device_speed_bytes", "The link's bytes a second", "interface duplex", speeds)
    errors = ((name, way, getattr(d, f"{way}_errors")) for name, d in devices for way in ("rx", "tx"))
    yield _family("device_errors_total", "Frames that the device failed on", "interface direction", errors)
    extended = ((name, *counter) for name, d in devices for counter in d.extended.items())
    yield _family("device_counter", "A counter of the device's driver", "interface name", extended)


def _members(stats: Stats) -> Iterator[Metric]:
    members = stats.members.items()
    states = ((m.master, name, state, m.state == state) for name, m in members for state in MEMBER_STATES)
    yield _family(
        "member_state", "1 for the state that a bond's member is in", "master interface state", states
    )
    failures = ((m.master, name, m.failures) for name, m in members)
    yield _family("member_failures_total", "Times that it stopped being active", "master interface", failures)
    lacpdus = (
        (m.master, name, way, count)
        for name, m in members
        for way, count in (("rx", m.lacpdus_received), ("tx", m.lacpdus_sent))
    )
    yield _family("member_lacpdus_total", "LACP's frames", "master interface direction", lacpdus)


def _tables(status: Status) -> Iterator[Metric]:
    routes = ((t.table, t.family, *share) for t in status.tables for share in t.owners.items())
    yield _family("routes", "Routes, including those that stand by", "table family owner", routes)
    sizes = ((t.table, t.family, t.engine, t.bytes) for t in status.tables)
    yield _family("table_size_bytes", "Memory of the lookup structure", "table family engine", sizes)


def _gpu(status: Status) -> Iterator[Metric]:
    gpus = [status.gpu] if status.gpu else []
    yield _family(
        "gpu_up", "0 once the CPU has taken over", "device", ((g.device, not g.error) for g in gpus)
    )
    for field, meaning in (
        ("batches", "Batches sent to the device"),
        ("lookups", "Addresses that it answered in time to be used"),
        ("uploaded_bytes", "Bytes of tables sent to it"),
    ):
        yield _family(f"gpu_{field}_total", meaning, "device", ((g.device, getattr(g, field)) for g in gpus))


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
        yield _family("neighbours", "ARP and ND entries", "interface family state", neighbours)
        yield _family("rules", "Policy rules", "owner", ((rule.owner, 1) for rule in rules))
        for unit in ("packets", "bytes"):
            hits = ((r.priority, r.family, r.owner, rule_text(r), getattr(r, unit)) for r in first)
            meaning = f"{unit.capitalize()} that the rule decided"
            yield _family(f"rule_{unit}_total", meaning, "priority family owner rule", hits)

    return metrics()


def _hooks(stats: Stats) -> Iterator[Metric]:
    hooks = stats.hooks.items()
    yield _family("hook_attached", "1 while it has a client", "hook", ((n, h.attached) for n, h in hooks))
    fates = ((name, fate, getattr(hook, fate)) for name, hook in hooks for fate in FATES)
    yield _family("hook_packets_total", "Packets by what became of them", "hook fate", fates)


def _firewall(status: Status, counters: Sequence[FirewallCounter]) -> Iterator[Metric]:
    for name, meaning, field in (
        ("firewall_rules", "Rules in the ruleset", "rules"),
        ("firewall_lag_seconds", "For how long the kernel's ruleset has been ahead", "lag"),
        ("firewall_unlogged_total", "Lines of `log` statements that came too fast", "unlogged"),
        ("connections", "Tracked connections, with the kernel's flows", "connections"),
        ("connections_limit", "`firewall.max_connections`", "max_connections"),
        ("connections_created_total", "Connections entered in the table", "created"),
        ("connections_evicted_total", "Unanswered connections that made way", "evicted"),
    ):
        yield _family(name, meaning, "", [(getattr(status.firewall, field),)] if status.firewall else [])
    for unit in ("packets", "bytes"):
        hits = (
            (c.table, c.chain, c.name or c.comment or c.rule, getattr(c, unit)) for c in counters[:MOST_RULES]
        )
        meaning = f"{unit.capitalize()} counted, by the data plane and the kernel"
        yield _family(f"firewall_{unit}_total", meaning, "table chain counter", hits)


def _flow_tables(stats: Stats) -> Iterator[Metric]:
    for name, meaning, field in (
        ("flows", "Flows in one of the switch's tables", "flows"),
        ("flow_lookups_total", "Frames that it was searched for", "lookups"),
        ("flow_matches_total", "Frames that matched one of its flows", "matches"),
    ):
        yield _family(
            name, meaning, "table", ((each.table, getattr(each, field)) for each in stats.flow_tables)
        )


def _sflow(status: Status) -> Iterator[Metric]:
    for name, meaning, field in (
        ("samples", "Packet samples put into datagrams", "samples"),
        ("lost_samples", "Packet samples that came too fast", "lost"),
        ("datagrams", "Datagrams made", "datagrams"),
        ("unsent_datagrams", "Datagrams that the kernel refused, for each collector", "unsent"),
    ):
        rows = [(getattr(status.sflow, field),)] if status.sflow else []
        yield _family(f"sflow_{name}_total", meaning, "", rows)


def _openflow(status: Status) -> Iterator[Metric]:
    standalone = [(status.openflow.standalone,)] if status.openflow else []
    yield _family("openflow_standalone", "1 while the switch does without a controller", "", standalone)
    controllers = status.openflow.controllers if status.openflow else ()
    for name, meaning, field in (
        ("connected", "Connections that are open", "connected"),
        ("connections_total", "Connections made", "connections"),
        ("messages_total", "Messages received", "received"),
        ("refused_messages_total", "Messages that got an error", "refused"),
        ("packet_ins_total", "Packet-ins sent", "packet_ins"),
        ("lost_packet_ins_total", "Packet-ins that a controller was too slow for", "lost_packet_ins"),
    ):
        counts = ((each.address, getattr(each, field)) for each in controllers)
        yield _family(f"openflow_{name}", meaning, "address", counts)


def _xfrm(states: Any) -> Iterator[Metric]:
    yield _family("xfrm_states", "IPsec states", "owner", ((each.owner, 1) for each in states))
    for name, meaning, field in (
        ("packets_total", "Packets encrypted or decrypted", "packets"),
        ("bytes_total", "Their bytes, in clear", "bytes"),
        ("replayed_total", "Packets dropped as `esp_replay`", "replayed"),
        ("failed_total", "Packets dropped as `esp_integrity`", "failed"),
        ("expired", "1 once it has reached a hard limit", "expired"),
    ):
        rows = ((s.if_id, s.src, s.dst, f"{s.spi:#010x}", getattr(s, field)) for s in states[:MOST_STATES])
        yield _family(f"xfrm_state_{name}", meaning, "if_id src dst spi", rows)


def _fpm(status: Status) -> Iterator[Metric]:
    connected = ((each.vrf, each.connected) for each in status.fpm)
    yield _family("fpm_connected", "1 while zebra is connected", "vrf", connected)
    messages = ((each.vrf, each.messages) for each in status.fpm)
    yield _family("fpm_messages_total", "Messages from zebra", "vrf", messages)
    refused = ((each.vrf, *refusal) for each in status.fpm for refusal in each.refused.items())
    yield _family("fpm_refused_routes_total", "Routes that were not installed", "vrf reason", refused)
