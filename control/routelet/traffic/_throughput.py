"""RFC 2544's throughput search (section 26.1), and its report."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from attrs import frozen

from routelet.model import MachineError
from routelet.model._value import Report
from routelet.traffic._results import Latency, Result, show_time

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FRAME_SIZES = (64, 128, 256, 512, 1024, 1280, 1518)  # section 9.1
_PREAMBLE_AND_GAP = 20
_LEAST_SHARE = 1e-4  # of the line's rate, below which the throughput is 0
_KEPT_UP = 0.99  # the share of a rate that the sender must reach for a trial to be one of that rate


def _bits(size: int) -> int:
    return 8 * (size + _PREAMBLE_AND_GAP)


@frozen(repr=False, kw_only=True)
class ThroughputRow(Report):
    """One frame size. `rate` is the highest that passed, and `line_rate` the medium's, in frames a second.

    `limit` says what ended the search: `"loss"`, the `"line"`, or a `"sender"` that could go no faster.
    `latency` is the passing trial's.
    """

    size: int
    rate: float
    line_rate: float
    limit: str
    latency: Latency | None
    trials: tuple[Result, ...]

    _DERIVED = ("bandwidth",)

    @property
    def bandwidth(self) -> float:
        """The bits a second that `rate` takes on the line, with preambles and gaps."""
        return self.rate * _bits(self.size)

    def _cells(self) -> tuple[str, ...]:
        times = [show_time(self.latency.p50), show_time(self.latency.p99)] if self.latency else ["-", "-"]
        rates = f"{self.rate:,.0f}", f"{self.bandwidth / 1e6:,.1f}", f"{self.rate / self.line_rate:.1%}"
        return str(self.size), *rates, *times, self.limit


@frozen(repr=False, kw_only=True)
class Throughput(Report):
    """A row for each frame size. `duration` is each trial's, and `loss` the share that one might lose."""

    family: str
    ipproto: str | int
    bandwidth: float
    duration: float
    loss: float
    rows: tuple[ThroughputRow, ...]

    def _title(self) -> str:
        loss = f"at most {100 * self.loss:g}%" if self.loss else "no"
        line = f"a line of {self.bandwidth / 1e6:,g} Mbit/s"
        packets = f"{str(self.ipproto).upper()} over IPv{4 if self.family == 'inet' else 6}"
        return f"Throughput of {packets} with {loss} loss, on {line}, in trials of {self.duration:g} s"

    def __str__(self) -> str:
        heads = "Size", "Frames/s", "Mbit/s", "Of line", "Latency p50", "p99", "Limit"
        table = [heads, *(row._cells() for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join([self._title(), *("  ".join(map(str.rjust, cells, widths)) for cells in table)])

    def plot(self, file: str | os.PathLike[str] | None = None) -> "Figure":
        """The graph that the RFC asks for, saved in the format that `file` ends with. It needs matplotlib."""
        try:
            from matplotlib.figure import Figure
            from matplotlib.ticker import EngFormatter
        except ImportError:
            raise MachineError("a plot needs matplotlib; run `pip install matplotlib`") from None

        rows = sorted(self.rows, key=lambda row: row.size)
        sizes = [row.size for row in rows]
        figure = Figure(figsize=(8, 4.5), layout="constrained")
        axes = figure.subplots()
        axes.plot(sizes, [row.line_rate for row in rows], ".--", color="grey", label="The line's limit")
        axes.plot(sizes, [row.rate for row in rows], "o-", label="Measured")
        axes.set(xlabel="Frame size in bytes", ylabel="Frames a second", xticks=sizes, ylim=(0, None))
        axes.set_title(self._title(), fontsize="medium")
        axes.yaxis.set_major_formatter(EngFormatter())
        axes.grid(alpha=0.3)
        axes.legend()
        if file is not None:
            figure.savefig(file)
        return figure


def search(
    trial: Callable[[int, float], Result], size: int, bandwidth: float, loss: float, resolution: float
) -> ThroughputRow:
    """Tries the line's rate, then halves the gap between a rate that passed and one that failed."""
    line_rate = offered = high = bandwidth / _bits(size)
    low, rate, limit, latency, trials = 0.0, 0.0, "loss", None, []
    while high - low > resolution * high and high > _LEAST_SHARE * line_rate:
        trials.append(result := trial(size, offered))
        reached = min(result.rate or 0, offered)
        if result.loss > loss:
            high = reached if reached > low else offered
        else:
            low = offered
            if reached > rate:
                rate, latency = reached, result.latency
                limit = (
                    "sender" if reached < _KEPT_UP * offered else "line" if offered == line_rate else "loss"
                )
        offered = (low + high) / 2
    return ThroughputRow(
        size=size, rate=rate, line_rate=line_rate, limit=limit, latency=latency, trials=tuple(trials)
    )
