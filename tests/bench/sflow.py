"""The forwarding rate with sFlow on, over the plain rate."""

import contextlib

from contenders import Routelet, compare
from figures import Figure


def sflow(bed, load):
    """The limit on samples is raised, so that each is encoded and sent, to the namespace's own loopback."""

    def configure(router):
        load.install(router)
        router.sflow.set(collectors=["127.0.0.1"], sampling_rate=1000, samples_per_second=100_000)

    ours, plain = Routelet(bed, load.block, configure), load.plain(bed)
    with contextlib.closing(ours), contextlib.closing(plain):
        ratio, checked = compare(ours.rate, plain.rate), ours.verify()
        with ours.running():
            report = ours.router.status().sflow
        if not report.samples or report.unsent:
            raise RuntimeError(f"the samples were not sent: {report}")
        more = f"; {checked:,} frames checked; {report.samples:,} samples sent and {report.lost:,} lost"
        yield Figure.of_rates(f"{load.name} sFlow at one in 1,000 over plain", ratio, 0.97, more=more)
