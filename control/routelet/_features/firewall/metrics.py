"""The firewall's metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, by_field

_MOST_COUNTERS = 1000  # that have series of their own


def _collect(scrape: Scrape) -> Iterator[Metric]:
    yield from by_field(
        "",
        [(scrape.status.firewall,)] if scrape.status.firewall else [],
        firewall_rules=("rules", "Rules in the ruleset"),
        firewall_lag_seconds=("lag", "For how long the kernel's ruleset has been ahead"),
        firewall_unlogged_total=("unlogged", "Lines of `log` statements that came too fast"),
        connections=("connections", "Tracked connections, with the kernel's flows"),
        connections_limit=("max_connections", "`firewall.max_connections`"),
        connections_created_total=("created", "Connections entered in the table"),
        connections_evicted_total=("evicted", "Unanswered connections that made way"),
    )
    counters = scrape.engine.ask("firewall", "counters", {})[:_MOST_COUNTERS]
    yield from by_field(
        "table chain counter",
        [(each.table, each.chain, each.name or each.comment or each.rule, each) for each in counters],
        firewall_packets_total=("packets", "Packets counted, by the data plane and the kernel"),
        firewall_bytes_total=("bytes", "Bytes counted, by the data plane and the kernel"),
    )


METRICS = {"firewall": _collect}
