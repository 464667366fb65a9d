"""What `top` shows: the rates between two samples, in the form that `--json` prints."""

import time
from typing import Any, NamedTuple, Self

from routelet.api import Router
from routelet.model import Interface, Stats, Status

View = dict[str, Any]


class Sample(NamedTuple):
    stats: Stats
    time: float
    status: Status
    interfaces: list[Interface]

    @classmethod
    def take(cls, router: Router) -> Self:
        return cls(router.stats(), time.monotonic(), router.status(), router.interfaces.list())


def view(before: Sample, now: Sample) -> View:
    seconds = now.time - before.time
    old, new = before.stats, now.stats

    def rate(earlier: int, later: int) -> float:
        """The counters of an interface that was deleted and added again start afresh."""
        return round((later - earlier if later >= earlier else later) / seconds, 1)

    def rates(name: str) -> dict[str, float]:
        counts = [stats.interfaces.get(name) for stats in (old, new)]
        fields = ("rx_packets", "rx_bytes", "tx_packets", "tx_bytes")
        return {f"{key}_per_second": rate(*(getattr(each, key, 0) for each in counts)) for key in fields}

    messages = {each.vrf: each.messages for each in before.status.fpm}
    return {
        "seconds": round(seconds, 3),
        "uptime": now.status.uptime,
        "forwarded_per_second": rate(old.forwarded, new.forwarded),
        "slow_path_per_second": rate(old.slow_path, new.slow_path),
        "delivered_per_second": rate(old.delivered, new.delivered),
        "dropped_per_second": rate(old.drops.total(), new.drops.total()),
        "interfaces": {
            each.name: {"up": each.up, "carrier": each.carrier, "description": each.description}
            | rates(each.name)
            for each in now.interfaces
        },
        "workers": [
            {"packets_per_second": rate(*pair)}
            for pair in zip(old.worker_packets, new.worker_packets, strict=True)
        ],
        "drops": {
            reason: {"packets": count, "packets_per_second": rate(old.drops[reason], count)}
            for reason, count in new.drops.items()
        },
        "pools": new.pools,
        "tables": now.status.tables,
        "fpm": [
            each._complete() | {"messages_per_second": rate(messages.get(each.vrf, 0), each.messages)}
            for each in now.status.fpm
        ],
        "warnings": now.status.warnings,
    }
