"""What a run reports. Times are in seconds."""

from collections import Counter

from attrs import asdict, field, frozen

from routelet.model._tally import tally
from routelet.model._value import Report


def show_time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.4g} {unit}"


@frozen(repr=False, kw_only=True)
class Latency(Report):
    """One-way delays. Each percentile is a delay that occurred, at most 1% above the true one."""

    min: float
    mean: float
    p50: float
    p90: float
    p99: float
    p999: float
    max: float

    def __str__(self) -> str:
        return ", ".join(f"{name} {show_time(seconds)}" for name, seconds in asdict(self).items())


@frozen(repr=False, kw_only=True)
class Counts(Report):
    """What every run counts. A packet is `received` once, and its further copies are `duplicated`.

    `received_by` is by host, and lacks those that received nothing. `duration` is the sending's.
    """

    sent: int
    received: int
    lost: int
    duplicated: int
    received_by: Counter[str] = field(converter=tally)
    sent_bytes: int  # as frame sizes count them, with the check sequence
    duration: float

    _DERIVED = ("loss", "rate")

    @property
    def loss(self) -> float:
        """The share of the packets that was lost, from 0 to 1."""
        return self.lost / self.sent if self.sent else 0.0

    @property
    def rate(self) -> float | None:
        """The packets sent in a second, or None if no time passed."""
        return self.sent / self.duration if self.duration else None

    def _lines(self) -> dict[str, object]:
        pace = f" in {show_time(self.duration)}, {self.rate:,.0f} a second" if self.rate else ""
        hosts = ", ".join(f"{name} {count:,}" for name, count in self.received_by.items())
        return {
            "sent": f"{self.sent:,}{pace}",
            "received": f"{self.received:,}" + (f" ({hosts})" if hosts else ""),
            "lost": f"{self.lost:,}" + (f" ({100 * self.loss:.4g}%)" if self.lost else ""),
            "duplicated": f"{self.duplicated:,}",
        }

    def __str__(self) -> str:
        return "\n".join(f"{name:<11}{text}" for name, text in self._lines().items() if text is not None)


@frozen(repr=False, kw_only=True)
class Result(Counts):
    """A packet is `reordered` if a later one of its flow arrived first. `latency` needs an arrival.

    `outage` is the longest time for which one flow, or all together, lost every packet. Only a run at a
    steady rate has one.
    """

    reordered: int
    latency: Latency | None
    outage: float | None

    def _lines(self) -> dict[str, object]:
        outage = show_time(self.outage) if self.outage else None
        return super()._lines() | {
            "reordered": f"{self.reordered:,}",
            "latency": self.latency,
            "outage": outage,
        }


@frozen(repr=False, kw_only=True)
class ReplayResult(Counts):
    """`skipped` counts the file's frames that are not IP, or are too long to send and not TCP."""

    skipped: int

    def _lines(self) -> dict[str, object]:
        return super()._lines() | {"skipped": f"{self.skipped:,}"}
