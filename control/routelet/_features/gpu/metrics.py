"""The metrics of the `gpu` engine's device."""

from collections.abc import Iterator

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, by_field, family


def _collect(scrape: Scrape) -> Iterator[Metric]:
    gpus = [(gpu.device, gpu)] if (gpu := scrape.status.gpu) else []
    yield family("gpu_up", "0 once the CPU has taken over", "device", ((n, not g.error) for n, g in gpus))
    yield from by_field(
        "device",
        gpus,
        gpu_batches_total=("batches", "Batches sent to the device"),
        gpu_lookups_total=("lookups", "Addresses that it answered in time to be used"),
        gpu_uploaded_bytes_total=("uploaded_bytes", "Bytes of tables sent to it"),
    )


METRICS = {"gpu": _collect}
