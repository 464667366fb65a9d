"""What the core and the features make their metrics with."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from routelet._engine.engine import Engine
from routelet.model import Stats, Status


class Scrape(NamedTuple):
    """What one collection reads from."""

    engine: Engine
    stats: Stats
    status: Status


def family(name: str, meaning: str, labels: str, rows: Iterable[tuple[Any, ...]]) -> Metric:
    """A row has the labels' values, and then the sample. Rows with the same labels are added together.

    A counter's name ends in `_total`.
    """
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"routelet_{name}", meaning, labels=labels.split())
    series = Counter[tuple[str, ...]]()
    for *values, sample in rows:
        series[tuple("" if value is None else str(value) for value in values)] += sample
    for key, sample in series.items():
        metric.add_metric(key, sample)
    return metric


def single(name: str, meaning: str, sample: float) -> Metric:
    return family(name, meaning, "", [(sample,)])


def by_field(labels: str, rows: Sequence[tuple[Any, ...]], **metrics: tuple[str, str]) -> Iterator[Metric]:
    """A row ends in a report. Each keyword names a metric, and gives its field and its meaning."""
    for name, (field, meaning) in metrics.items():
        samples = ((*values, getattr(report, field) or 0) for *values, report in rows)
        yield family(name, meaning, labels, samples)
