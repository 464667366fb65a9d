"""Draws a lab's nodes and links, and a packet's journey across them."""

import cmath
import math
import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from routelet.api._capture import create
from routelet.lab._journey import Journey
from routelet.lab._layout import place
from routelet.lab._link import Attachment, Link, Node
from routelet.lab._router import LabRouter
from routelet.lab._svg import Sheet, text_width
from routelet.lab._switch import Switch
from routelet.model import Interface, InvalidError, RouterError, _convert
from routelet.model._value import convert

_INK, _GREY, _RED, _GREEN, _BLUE = "#1f2933", "#616e7c", "#c62828", "#1b7a3d", "#1565c0"
_FILLS = {"router": "#d6e6fa", "host": "#f5f5f0", "switch": "#fdecc8"}
_NAME_SIZE, _LABEL_SIZE, _LEADING = 13, 9, 11
_HALF_HEIGHT = 17
_SHORTEST_LINK = 170
_OTHER_FORMATS = (".png", ".jpg", ".jpeg", ".gif", ".pdf", ".dot")
_LONGEST_NAME, _MOST_LINES = 24, 4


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


class _Label(NamedTuple):
    """What is written at one end of a link: its name above the line, and the details below."""

    name: str
    details: Sequence[str] = ()
    description: str = ""

    @property
    def width(self) -> float:
        return max(text_width(line, _LABEL_SIZE) for line in (self.name, *self.details))

    @property
    def height(self) -> float:
        return _LEADING * (1 + len(self.details))


def _label(end: Attachment) -> _Label:
    if isinstance(end.node, Switch):
        return _Label(end.name, _vlans(end.node, end.name))
    try:
        interface = end.node._interface(end.name)
        vlans = end.node.interfaces.list(parent=end.name) if isinstance(end.node, LabRouter) else []
    except RouterError:  # the interface has been deleted, or its router closed
        return _Label(f"{end.name} (gone)")
    details = _addresses(interface)
    for each in vlans:
        details += (f"vlan {each.vlan} {address}".strip() for address in _addresses(each) or [""])
    if len(details) > _MOST_LINES:
        details[_MOST_LINES - 1 :] = [f"and {len(details) - _MOST_LINES + 1} more"]
    notes = [f"vrf {interface.vrf}"] * bool(interface.vrf) + ["(down)"] * (not interface.up)
    return _Label(" ".join([end.name, *notes]), details, interface.description)


def _addresses(interface: Interface) -> list[str]:
    """Without the link-local address that every interface has."""
    return [str(each) for each in interface.addresses if each.version == 4 or not each.is_link_local]


def _vlans(switch: Switch, port: str) -> list[str]:
    untagged, tagged = switch._ports[port]
    if isinstance(tagged, range):  # it was given none, and carries them all
        return []
    trunk = textwrap.shorten(" ".join(map(str, ["trunk", *sorted(tagged)])), 24, placeholder=" …")
    return [f"vlan {untagged}"] * bool(untagged) + [trunk] * bool(tagged)


def _kind(node: Node) -> str:
    return "router" if isinstance(node, LabRouter) else "switch" if isinstance(node, Switch) else "host"


def _short_name(node: Node) -> str:
    return node.name if len(node.name) <= _LONGEST_NAME else f"{node.name[: _LONGEST_NAME - 1]}…"


def _half_size(node: Node) -> complex:
    padding = 14 if isinstance(node, Switch) else 8
    return complex(max(_HALF_HEIGHT, text_width(_short_name(node), _NAME_SIZE) / 2 + padding), _HALF_HEIGHT)


def _names(link: Link) -> tuple[str, str]:
    return link.ends[0].node.name, link.ends[1].node.name


def _unit(vector: complex) -> complex:
    return vector / abs(vector) if vector else 1


class Picture:
    def __init__(self, nodes: Mapping[str, Node], links: Sequence[Link]) -> None:
        self._nodes, self._links = nodes, links
        self._sheet = Sheet()
        self._labels = {link: [_label(end) for end in link.ends] for link in links}
        self._places = place([*nodes], map(_names, links))
        self._bundles: dict[frozenset[str], list[Link]] = defaultdict(list)  # links between the same nodes
        for link in links:
            self._bundles[frozenset(_names(link))].append(link)
        self._insets = {link: [self._inset(link, side) for side in (0, 1)] for link in links}
        scale = max([_SHORTEST_LINK, *self._scales()])
        self._places = {name: point * scale for name, point in self._places.items()}

    def draw(self, journey: Journey | None) -> Drawing:
        if journey is not None:
            self._check(journey)
            self._draw_way(journey)
        for link in self._links:
            self._draw_link(link)
        for node in self._nodes.values():
            self._draw_node(node)
        if journey:
            self._draw_ending(journey)
        return Drawing(self._sheet.finish())

    def _check(self, journey: Journey) -> None:
        if not isinstance(journey, Journey) or journey.hops[0].node not in self._nodes.values():
            raise InvalidError("is not what this lab's trace() gives", "journey")

    def _ways(self, node: str) -> dict[str, complex]:
        """The direction of each neighbour."""
        names = (name for pair in self._bundles if node in pair for name in pair if name != node)
        return {name: _unit(self._places[name] - self._places[node]) for name in names}

    def _inset(self, link: Link, side: int) -> float:
        """How far from its node a label starts: past the node, where the links beside it have parted."""
        own, other = _names(link)[side], _names(link)[1 - side]
        way = _unit(self._places[other] - self._places[own])
        half = _half_size(self._nodes[own])
        angles = (abs(cmath.phase(each / way)) for name, each in self._ways(own).items() if name != other)
        parted = (self._labels[link][side].height + _LEADING) / max(min(angles, default=math.pi), 0.1)
        return max(abs(way.real) * half.real + abs(way.imag) * half.imag + 8, min(parted, 250))

    def _length_needed(self, link: Link) -> float:
        return sum(self._insets[link]) + sum(label.width for label in self._labels[link]) + 36

    def _scales(self) -> Iterator[float]:
        """The pixels that a length of 1 must have, for each label and name to fit."""
        yield from (4 * _half_size(node).real for node in self._nodes.values())
        for link in self._links:
            one, other = _names(link)
            if one != other:
                yield self._length_needed(link) / max(abs(self._places[one] - self._places[other]), 0.6)

    def _course(self, link: Link) -> list[complex]:
        """From its first end to its second, by the two ends of the straight part that has the labels."""
        one, other = _names(link)
        start, end = self._places[one], self._places[other]
        bundle = self._bundles[frozenset((one, other))]
        pitch = max(label.height for each in bundle for label in self._labels[each]) + _LEADING
        if one == other:
            away = -_unit(sum(self._ways(one).values(), 0.1j))
            middle, half = start + away * pitch * (bundle.index(link) + 2), self._length_needed(link) / 2
            return [start, middle - away * half * 1j, middle + away * half * 1j, end]
        way, (near, far) = _unit(end - start), self._insets[link]
        aside = way * (1j if one < other else -1j) * pitch * (bundle.index(link) - (len(bundle) - 1) / 2)
        return [start, start + aside + way * near, end + aside - way * far, end]

    def _draw_link(self, link: Link) -> None:
        labels, course = self._labels[link], self._course(link)
        ends = (f"{end} {label.description}".strip() for end, label in zip(link.ends, labels, strict=True))
        self._sheet.group("link" if link.carrier else "link down", " to ".join(ends))
        way = _unit(course[2] - course[1])
        reading = way if (round(way.real, 2), -way.imag) > (0, 0) else -way  # rightwards, or else upwards
        if link.carrier:
            self._sheet.line(course, stroke=_GREY, stroke_width=1.5)
        else:
            self._sheet.line(course, stroke=_RED, stroke_width=1.5, stroke_dasharray="5 4")
            middle = (course[1] + course[2]) / 2
            self._sheet.text("down", middle - reading * 20j, _LABEL_SIZE, reading, fill=_RED)
        for label, start, inwards in zip(labels, course[1:3], (way, -way), strict=True):
            for row, line in enumerate([label.name, *label.details]):
                below = _LEADING * row - 2 if row else -9
                centre = start + inwards * (text_width(line, _LABEL_SIZE) / 2 + 2) + reading * below * 1j
                self._sheet.text(line, centre, _LABEL_SIZE, reading, fill=_GREY if row else _INK)

    def _draw_node(self, node: Node) -> None:
        """A router is round, a host square, and a switch has six sides."""
        kind, centre, half = _kind(node), self._places[node.name], _half_size(node)
        self._sheet.group(kind, f"{kind} {node.name}")
        style = {"fill": _FILLS[kind], "stroke": _INK, "stroke_width": 1.2}
        if kind == "switch":
            corners = [half.real, half - 10, -(half - 10).conjugate()]
            self._sheet.polygon([centre + sign * corner for sign in (1, -1) for corner in corners], **style)
        else:
            self._sheet.rectangle(centre, half, rx=half.imag if kind == "router" else 2, **style)
        self._sheet.text(_short_name(node), centre, _NAME_SIZE, fill=_INK)

    def _legs(self, journey: Journey) -> list[list[complex]]:
        """The course of each link as it is travelled. One on which the packet is lost ends half way."""
        legs = []
        for hop in journey.hops:
            if hop.link:
                first = hop.link.ends[0]
                is_loop = len(set(_names(hop.link))) == 1
                forwards = first.name == hop.oif if is_loop else first.node is hop.node
                legs.append(self._course(hop.link)[:: 1 if forwards else -1])
        if journey.hops[-1].link:
            legs[-1][2:] = [(legs[-1][1] + legs[-1][2]) / 2]
        return legs

    def _draw_way(self, journey: Journey) -> None:
        self._sheet.group("journey", " > ".join(journey.path))
        for leg in self._legs(journey):
            self._sheet.line(leg, stroke=_BLUE, stroke_width=7, stroke_opacity=0.4)
            if len(leg) == 4:
                middle, way = (leg[1] + leg[2]) / 2, _unit(leg[2] - leg[1])
                self._sheet.polygon([middle + way * each for each in (7, -6 + 6j, -6 - 6j)], fill=_BLUE)

    def _draw_ending(self, journey: Journey) -> None:
        last, dropped = journey.hops[-1], journey.verdict == "drop"
        colour = _RED if dropped else _GREEN
        self._sheet.group(f"ending {journey.verdict}", journey._ending())
        corner = self._places[last.node.name] + _half_size(last.node).conjugate() - (3 - 3j)
        mark = self._legs(journey)[-1][-1] if last.link else corner
        self._sheet.rectangle(mark, 8 + 8j, rx=8, fill=colour)
        for stroke in [(-3 - 3j, 3 + 3j), (3 - 3j, -3 + 3j)] if dropped else [(-4, -1 + 3j, 4 - 3j)]:
            self._sheet.line([mark + point for point in stroke], stroke="white", stroke_width=2)
        start, end = self._sheet.box
        for row, line in enumerate(textwrap.wrap(journey._ending(), 80)):
            centre = complex(start.real + text_width(line, 11) / 2, end.imag + 24 + 15 * row)
            self._sheet.text(line, centre, 11, fill=colour)
