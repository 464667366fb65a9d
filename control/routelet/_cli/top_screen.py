"""Lays out `top`'s view. Every cell is a `Text`, so that nothing a user wrote is read as markup."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from routelet._cli.top_view import View
from routelet.model._display import printable

Row = Sequence[str | Text]

_LEAST_ROWS = 3
_MOST_WARNINGS = 3


def _figure(value: float) -> str:
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= scale:
            return f"{value / scale:.1f}{prefix}"
    return f"{value:,.0f}" if value >= 10 or not value else f"{value:.1f}"


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style, no_wrap=True, overflow="ellipsis")


def _table(headings: Sequence[str], rows: Sequence[Row], most: int | None) -> Table:
    """A heading that begins with > is of a column of figures. Only the last column gives way to the edge."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        justified = heading.startswith(">")
        table.add_column(
            heading.lstrip(">"), justify="right" if justified else "left", no_wrap=heading != "description"
        )
    if most and len(rows) > most:
        rows = [*rows[: most - 1], [_line(f"{len(rows) - most + 1:,} more", "dim")]]
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else _line(cell) for cell in row))
    return table


def _summary(view: View, live: bool) -> Iterator[Text]:
    fates = ("forwarded", *["slow_path"] * bool(view["slow_path_per_second"]), "delivered", "dropped")
    rates = (f"{_figure(view[f'{fate}_per_second'])} {fate.replace('_', ' ')}" for fate in fates)
    uptime = timedelta(seconds=int(view["uptime"]))
    yield _line(f"up {uptime}, a second: {', '.join(rates)}" + "   (q quits)" * live, "bold")
    for fpm in view["fpm"]:
        name = f"FPM for VRF {fpm['vrf']}" if fpm["vrf"] else "FPM"
        state = "zebra is connected" if fpm["connected"] else "waiting for zebra"
        counts = (
            f"{_figure(fpm['messages_per_second'])} messages a second, {fpm['refused'].total():,} refused"
        )
        yield _line(f"{name}: {state}, {counts}", "" if fpm["connected"] else "yellow")
    for warning in view["warnings"][: _MOST_WARNINGS if live else None]:
        line = _line(f"warning: {warning}", "yellow")
        line.no_wrap = live
        yield line


def _interfaces(view: View, most: int | None) -> Table:
    def load(name: str) -> float:
        each = view["interfaces"][name]
        return float(each["rx_packets_per_second"] + each["tx_packets_per_second"])

    names = [*view["interfaces"]]
    if most and len(names) > most:  # otherwise rows keep their places, which is easier on the eye
        names.sort(key=load, reverse=True)
    rows = []
    for name in names:
        each = view["interfaces"][name]
        state = (
            "up" if each["carrier"] else _line("no carrier", "red") if each["up"] else _line("down", "dim")
        )
        figures = [
            _figure(scale * each[f"{way}_{unit}_per_second"])
            for way in ("rx", "tx")
            for unit, scale in (("packets", 1), ("bytes", 8))
        ]
        rows.append([name, state, *figures, each["description"]])
    headings = ("interface", "state", ">rx pkt/s", ">rx bit/s", ">tx pkt/s", ">tx bit/s", "description")
    return _table(headings, rows, most)


def _panels(view: View, most: int | None) -> Iterator[Table]:
    drops = sorted(
        view["drops"].items(), key=lambda drop: (-drop[1]["packets_per_second"], -drop[1]["packets"])
    )
    routes = sorted(
        ((count, table, owner) for table in view["tables"] for owner, count in table.owners.items()),
        key=lambda row: -row[0],
    )
    panels: dict[tuple[str, ...], Sequence[Row]] = {
        ("drop", ">pkt/s", ">total"): [
            (reason, _figure(each["packets_per_second"]), f"{each['packets']:,}") for reason, each in drops
        ],
        ("worker", ">pkt/s"): [
            (str(number), _figure(each["packets_per_second"])) for number, each in enumerate(view["workers"])
        ],
        ("table", "family", "owner", ">routes"): [
            (str(table.table), table.family, owner, f"{count:,}") for count, table, owner in routes
        ],
        ("pool", ">in use", ">buffers"): [
            (name, f"{pool.in_use:,}", f"{pool.size:,}") for name, pool in view["pools"].items()
        ],
    }
    return (_table(headings, rows, most) for headings, rows in panels.items() if rows)


def draw(view: View, height: int | None) -> RenderableType:
    """Cut to fit a live screen of `height` lines, or else whole."""
    summary = [*_summary(view, live=bool(height))]
    for_interfaces = for_panels = None
    if height:
        room = height - len(summary) - 6  # three parts, each with a blank line and a heading
        for_interfaces = max(min(len(view["interfaces"]), room // 2), _LEAST_ROWS)
        for_panels = max((room - for_interfaces) // 2, _LEAST_ROWS)
    panels = Columns(_panels(view, for_panels), padding=(1, 4))
    return Group(*summary, "", _interfaces(view, for_interfaces), "", panels)
