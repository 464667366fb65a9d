"""The hooks' metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, family
from routelet.model._report import FATES


def _collect(scrape: Scrape) -> Iterator[Metric]:
    hooks = scrape.stats.hooks.items()
    yield family("hook_attached", "1 while it has a client", "hook", ((n, h.attached) for n, h in hooks))
    fates = ((name, fate, getattr(hook, fate)) for name, hook in hooks for fate in FATES)
    yield family("hook_packets_total", "Packets by what became of them", "hook fate", fates)


METRICS = {"hook": _collect}
