"""The metrics of IPsec's states."""

from collections.abc import Iterator, Sequence
from typing import cast

from prometheus_client import Metric

from routelet._daemon.metrics.family import Scrape, by_field, family
from routelet.model import XfrmState

_MOST_STATES = 4000  # that have series of their own


def _collect(scrape: Scrape) -> Iterator[Metric]:
    states = cast(Sequence[XfrmState], scrape.engine.select("xfrm_states", {}))
    yield family("xfrm_states", "IPsec states", "owner", ((each.owner, 1) for each in states))
    yield from by_field(
        "if_id src dst spi",
        [(each.if_id, each.src, each.dst, f"{each.spi:#010x}", each) for each in states[:_MOST_STATES]],
        xfrm_state_packets_total=("packets", "Packets encrypted or decrypted"),
        xfrm_state_bytes_total=("bytes", "Their bytes, in clear"),
        xfrm_state_replayed_total=("replayed", "Packets dropped as `esp_replay`"),
        xfrm_state_failed_total=("failed", "Packets dropped as `esp_integrity`"),
        xfrm_state_expired=("expired", "1 once it has reached a hard limit"),
    )


METRICS = {"esp": _collect}
