"""Draws a lab's nodes and links, and a packet's journey across them, with Graphviz."""

import html
import os
import subprocess
import textwrap
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from routelet.api._capture import create
from routelet.lab._journey import Journey
from routelet.lab._link import Attachment, Link, Node
from routelet.lab._router import LabRouter
from routelet.lab._switch import Switch
from routelet.model import Interface, InvalidError, MachineError, RouterError, _convert
from routelet.model._display import printable
from routelet.model._value import convert

_GREY, _RED, _GREEN, _BLUE = "#616e7c", "#c62828", "#1b7a3d", "#1565c0"
_NODE_STYLES = {
    "router": {"shape": "ellipse", "fillcolor": "#d6e6fa"},
    "host": {"shape": "box", "fillcolor": "#f5f5f0"},
    "switch": {"shape": "hexagon", "fillcolor": "#fdecc8"},
}
_LABEL_STYLE = {"class": "end", "shape": "plain", "fillcolor": "white", "fontsize": "9"}
_DEFAULTS = f"""
    graph [layout=neato, start=self, epsilon=0.000001, maxiter=1000, overlap=scale]
    graph [pad=0.2, fontname=monospace, fontsize=11]
    node [style=filled, fontname=monospace, fontsize=13]
    edge [len=1.3, color="{_GREY}", penwidth=1.5, fontname=monospace, fontsize=9]
"""
_OTHER_FORMATS = (".png", ".jpg", ".jpeg", ".gif", ".pdf", ".dot")
_MOST_LINES = 4  # of addresses, at one end of a link


class Drawing(str):
    """The text of an SVG file. A notebook shows it as a picture."""

    __slots__ = ()

    def _repr_svg_(self) -> str:
        return str(self)

    def _save(self, path: str | os.PathLike[str]) -> None:
        if Path(convert("file", _convert.path, path)).suffix.lower() in _OTHER_FORMATS:
            raise InvalidError(f"a drawing is SVG, which {path} would not be taken for; name it .svg", "file")
        with create(path) as file:
            file.write(self.encode())

    def __repr__(self) -> str:
        return f"<Drawing of {len(self):,} characters>"


def draw(nodes: Collection[Node], links: Iterable[Link], journey: Journey | None) -> Drawing:
    if journey is not None and not (isinstance(journey, Journey) and journey.hops[0].node in nodes):
        raise InvalidError("is not what this lab's trace() gives", "journey")
    source = "\n".join(["graph lab {", _DEFAULTS, *_statements(nodes, links, journey), "}"])
    try:
        result = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, encoding="utf-8")
    except FileNotFoundError:
        raise MachineError("a drawing needs Graphviz's dot; install the package graphviz") from None
    if result.returncode:
        raise MachineError(f"Graphviz could not draw the lab: {result.stderr.strip()}")
    return Drawing(result.stdout)


def _statements(nodes: Iterable[Node], links: Iterable[Link], journey: Journey | None) -> Iterator[str]:
    """The body of the graph, in the DOT language."""
    marks = _journey_styles(journey) if journey else {}
    for node in nodes:
        kind = "router" if isinstance(node, LabRouter) else "switch" if isinstance(node, Switch) else "host"
        yield _quoted(node.name) + _attributes({"class": kind} | _NODE_STYLES[kind] | marks.get(node, {}))
    for link in links:
        yield from _link_statements(link, marks.get(link, {}))
    if journey:
        caption = textwrap.fill(printable(journey._ending()), 80)
        yield "graph" + _attributes({"label": caption, "fontcolor": _ending_style(journey)["fontcolor"]})


def _quoted(text: str) -> str:
    """Graphviz reads both backslash escapes and HTML's entities."""
    escaped = html.escape(text).replace("\\", "\\\\")
    return f'"{escaped}"'


def _attributes(style: dict[str, str]) -> str:
    return f" [{', '.join(f'{key}={_quoted(value)}' for key, value in style.items())}]"


def _journey_styles(journey: Journey) -> dict[Node | Link, dict[str, str]]:
    """An arrow along each link that the packet takes, and a mark on the node or link where it ends."""
    styles: dict[Node | Link, dict[str, str]] = {}
    for hop in journey.hops:
        if hop.link:
            first, second = hop.link.ends
            forwards = first.name == hop.oif if first.node is second.node else first.node is hop.node
            way = "forward" if forwards else "back"
            earlier = styles.get(hop.link, {}).get("dir", way)
            styles[hop.link] = {"color": _BLUE, "penwidth": "3", "dir": way if way == earlier else "both"}
    last = journey.hops[-1]
    styles.setdefault(last.link or last.node, {}).update(_ending_style(journey))
    return styles


def _ending_style(journey: Journey) -> dict[str, str]:
    mark, colour = ("✗", _RED) if journey.verdict == "drop" else ("✓", _GREEN)
    return {"xlabel": mark, "fontcolor": colour}


def _link_statements(link: Link, marks: dict[str, str]) -> Iterator[str]:
    """The label of each end is a node on the line, since the layout makes room only for nodes."""
    line = {"class": "link"} if link.carrier else {"class": "link down", "style": "dashed", "color": _RED}
    line |= {key: marks[key] for key in ("color", "penwidth") if key in marks and link.carrier}
    labels = [_quoted(f"{end.node.name} {end.name}") for end in link.ends]  # no node's name has a space
    for label, end in zip(labels, link.ends, strict=True):
        text, tooltip = _describe(end)
        yield label + _attributes(_LABEL_STYLE | {"label": text, "tooltip": tooltip})
        yield f"{_quoted(end.node.name)} -- {label}{_attributes(line)}"
    caption = {} if link.carrier else {"label": "down", "fontcolor": _RED}
    yield " -- ".join(labels) + _attributes(marks | line | caption)


def _uppers(router: LabRouter, name: str) -> Iterator[tuple[str, Interface]]:
    """The VLANs and macvlans on a port's interface, each after its label."""
    for each in router.interfaces:
        ports, tags = router._ways_out(each.name)
        if each.parent and name in ports:
            yield each.name if each._is_macvlan else " ".join(map(str, tags)), each


def _describe(end: Attachment) -> tuple[str, str]:
    """The label and the tooltip of one end of a link."""
    if isinstance(end.node, Switch):
        return "\n".join([end.name, *_vlans(end.node, end.name)]), str(end)
    try:
        interface = end.node._interface(end.name)
        uppers = [*_uppers(end.node, end.name)] if isinstance(end.node, LabRouter) else []
    except RouterError:  # the interface has been deleted, or its router closed
        return f"{end.name} (gone)", str(end)
    details = _addresses(interface)
    for label, each in uppers:
        details += (f"{label} {address}".strip() for address in _addresses(each) or [""])
    if len(details) > _MOST_LINES:
        details[_MOST_LINES - 1 :] = [f"and {len(details) - _MOST_LINES + 1} more"]
    notes = [f"vrf {interface.vrf}"] * bool(interface.vrf) + ["(down)"] * (not interface.up)
    label = "\n".join([" ".join([end.name, *notes]), *details])
    return label, printable(f"{end} {interface.description}".strip())


def _addresses(interface: Interface) -> list[str]:
    """Without the link-local address that every interface has."""
    return [str(each) for each in interface.addresses if each.version == 4 or not each.is_link_local]


def _vlans(switch: Switch, port: str) -> list[str]:
    untagged, tagged = switch._ports[port]
    if isinstance(tagged, range):  # a port that was given no VLAN carries them all
        return []
    trunk = textwrap.shorten(" ".join(map(str, ["trunk", *sorted(tagged)])), 24, placeholder=" …")
    return [f"vlan {untagged}"] * bool(untagged) + [trunk] * bool(tagged)
