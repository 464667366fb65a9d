"""A run's rows arranged as charts, which are printed as tables and drawn as plots."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from routelet._cli.bench.lookup.results import Built, Results, Row, Timed
from routelet.model import MachineError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_IP = {"inet": "IPv4", "inet6": "IPv6"}
_OF_TABLES: dict[str, Callable[[Built], float | None]] = {
    "ns to insert a route": lambda row: row.insert_ns,
    "MiB resident, with the RIB": lambda row: row.resident_bytes and row.resident_bytes / (1 << 20),
    "mean depth": lambda row: row.mean_depth,
    "greatest depth": lambda row: row.max_depth,
}


@dataclass
class Chart:
    subject: str
    quantity: str
    against: str
    lines: dict[str, dict[int, float]] = field(default_factory=dict)  # by contender

    def text(self) -> Iterator[str]:
        steps = sorted({step for line in self.lines.values() for step in line})
        yield f"{self.subject}: {self.quantity}"
        yield f"  {self.against:20}" + "".join(f"{step:12,}" for step in steps)
        for name, line in self.lines.items():
            yield f"  {name:20}" + "".join(_cell(line.get(step)).rjust(12) for step in steps)


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if isinstance(value, int) or value >= 1000 else 2}f}"


def _subject(row: Row) -> str:
    kind = f"{row.workload}, {row.routes:,} routes" if row.workload in ("rules", "batches") else row.workload
    return f"{_IP[row.family]}, {kind}"


def _place(row: Timed) -> tuple[str, str, int]:
    """Its chart's quantity, what that is drawn against, and where."""
    quantity = f"ns a lookup, {row.addresses}"
    if row.workload == "batches":
        return quantity, "batch size", row.batch
    quantity += ", unbatched" if row.batch == 1 else f", {row.batch} at a time"
    return (quantity, "rules", row.rules) if row.workload == "rules" else (quantity, "routes", row.routes)


def charts_of(results: Results) -> list[Chart]:
    charts: dict[tuple[str, str, str], Chart] = {}

    def add(row: Row, quantity: str, against: str, step: int, value: float) -> None:
        key = _subject(row), quantity, against
        charts.setdefault(key, Chart(*key)).lines.setdefault(row.contender, {})[step] = value

    for series in dict.fromkeys((row.workload, row.family) for row in results.lookups):
        timed = [row for row in results.lookups if (row.workload, row.family) == series]
        for row in sorted(timed, key=lambda row: row.batch == 1):
            add(row, *_place(row), row.ns)
        for (quantity, read), built in itertools.product(_OF_TABLES.items(), results.tables):
            wanted = (built.workload, built.family) == series and _place(timed[0])[1] == "routes"
            if wanted and (value := read(built)) is not None:
                add(built, quantity, "routes", built.routes, value)
    return [*charts.values()]


def text(results: Results) -> Iterator[str]:
    for chart in charts_of(results):
        yield from ["", *chart.text()]
    if any(row.contender == "gpu" for row in results.lookups):
        yield f"The OpenCL device is {results.machine['opencl']}."


def omissions(results: Results) -> Iterator[str]:
    reasons: dict[tuple[str, str], list[Row]] = {}
    for row in results.left_out:
        reasons.setdefault((row.contender, row.reason), []).append(row)
    if reasons:
        yield ""
    for (name, reason), rows in reasons.items():
        sizes = ", ".join(f"{size:,}" for size in sorted({row.routes for row in rows}))
        yield f"{name} is left out at {sizes} routes: {reason}"


def new_figure() -> "Figure":
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise MachineError("a plot needs matplotlib; run `pip install matplotlib`") from None
    return Figure(layout="constrained")


def _fastest(chart: Chart) -> dict[str, dict[int, float]]:
    """One line for each of DPDK's tables, from its fastest lookup function at each step."""
    lines: dict[str, dict[int, float]] = {}
    for name, line in chart.lines.items():
        table = name.split()[0].replace("rte_fib6", "rte_fib") if name.startswith("rte_") else name
        best = lines.setdefault(table, {})
        best |= {step: min(value, best.get(step, value)) for step, value in line.items()}
    return lines


def _layout(charts: Sequence[Chart]) -> list[list[Chart]]:
    """Each table that is drawn against its size starts a row, and the other charts share rows."""
    columns = 3 if len(charts) <= 18 else 5
    groups = itertools.groupby(charts, lambda chart: chart.against == "routes" and chart.subject)
    runs = ([*group] for _, group in groups)
    return [run[at : at + columns] for run in runs for at in range(0, len(run), columns)]


def plot(figure: "Figure", results: Results, path: str) -> None:
    import matplotlib
    from matplotlib.ticker import EngFormatter, LogLocator

    rows = _layout(charts_of(results))
    columns = max(map(len, rows))
    places = {y * columns + x: chart for y, row in enumerate(rows) for x, chart in enumerate(row, 1)}
    figure.set_size_inches(max(3.4 * columns, 7), 2.5 * len(rows) + 0.7)
    colours: dict[str, str] = {}
    legend = {}
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "routelet", "font.size": 8}):
        for place, chart in places.items():
            axes = figure.add_subplot(len(rows), columns, place)
            for name, line in _fastest(chart).items():
                style = "--" if name.startswith(("rte_", "linux")) else "-"
                colour = colours.setdefault(name, f"C{len(colours)}")
                (legend[name],) = axes.plot(
                    *zip(*sorted(line.items()), strict=True), f".{style}", color=colour
                )
            axes.set_xscale("symlog" if chart.against == "rules" else "log")
            axes.set(title=f"{chart.subject}\n{chart.quantity}", xlabel=chart.against)
            if "depth" in chart.quantity:
                axes.set_ylim(0)
            else:
                axes.set_yscale("log")
                low, high = axes.get_ylim()
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
                axes.yaxis.set_major_formatter("{x:,g}")
            axes.set_xticks(sorted({step for line in chart.lines.values() for step in line}))
            axes.xaxis.set_major_formatter(EngFormatter(sep="", places=0))
            axes.tick_params("x", labelrotation=60)  # the table's own size may be close to another
            axes.minorticks_off()
            axes.grid(alpha=0.3)
        figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend), frameon=False)
        figure.supxlabel("; ".join(f"{key}: {value}" for key, value in results.machine.items()), size=8)
        figure.savefig(path)
