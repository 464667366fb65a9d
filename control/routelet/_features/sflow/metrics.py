"""The sFlow agent's metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, by_field


def _collect(scrape: Scrape) -> Iterator[Metric]:
    return by_field(
        "",
        [(scrape.status.sflow,)] if scrape.status.sflow else [],
        sflow_samples_total=("samples", "Packet samples put into datagrams"),
        sflow_lost_samples_total=("lost", "Packet samples that came too fast"),
        sflow_datagrams_total=("datagrams", "Datagrams made"),
        sflow_unsent_datagrams_total=("unsent", "Datagrams that the kernel refused, for each collector"),
    )


METRICS = {"sflow": _collect}
