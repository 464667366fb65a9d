"""A sheet of SVG that grows to fit what is drawn on it. Points are complex numbers, in pixels."""

import cmath
import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from routelet.model._display import printable

_MARGIN = 16
_CHARACTER_WIDTH = 0.61  # of the font's size, in any monospace font


def text_width(text: str, size: float) -> float:
    return len(printable(text)) * size * _CHARACTER_WIDTH


def _number(value: float) -> str:
    return f"{round(value, 1) + 0:g}"  # adding 0 makes -0.0 plain


class Sheet:
    """Styles are attributes, and nothing has an id, since a notebook puts many drawings in one page."""

    def __init__(self) -> None:
        self._root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "monospace"})
        self._paper = SubElement(self._root, "rect", fill="white")
        self._group = self._root
        self._points: list[complex] = []

    @property
    def box(self) -> tuple[complex, complex]:
        """The top left and bottom right corners of all that is drawn."""
        xs, ys = [each.real for each in self._points] or [0], [each.imag for each in self._points] or [0]
        return complex(min(xs), min(ys)), complex(max(xs), max(ys))

    def group(self, kind: str, tooltip: str) -> None:
        """What follows belongs together, under the class `kind`."""
        self._group = SubElement(self._root, "g", {"class": kind})
        SubElement(self._group, "title").text = printable(tooltip)

    def line(self, points: Sequence[complex], **style: object) -> None:
        self._shape("polyline", points, fill="none", stroke_linejoin="round", **style)

    def polygon(self, points: Sequence[complex], **style: object) -> None:
        self._shape("polygon", points, **style)

    def rectangle(self, centre: complex, half: complex, **style: object) -> None:
        corner = centre - half
        self._points += corner, centre + half
        self._add("rect", x=corner.real, y=corner.imag, width=2 * half.real, height=2 * half.imag, **style)

    def text(self, text: str, centre: complex, size: float, along: complex = 1, **style: object) -> None:
        """It reads in the direction `along`, whose length is 1."""
        half = text_width(text, size) / 2
        self._points += (centre + along * complex(x, y) for x in (-half, half) for y in (-size / 2, size / 2))
        base = centre + along * 0.35j * size
        angle = _number(math.degrees(cmath.phase(along)))
        place = f"translate({_number(base.real)} {_number(base.imag)}) rotate({angle})"
        added = self._add("text", transform=place, font_size=size, text_anchor="middle", **style)
        added.text = printable(text)

    def finish(self) -> str:
        start, end = self.box
        start, size = start - _MARGIN * (1 + 1j), end - start + 2 * _MARGIN * (1 + 1j)
        x, y, width, height = map(_number, (start.real, start.imag, size.real, size.imag))
        self._paper.attrib |= {"x": x, "y": y, "width": width, "height": height}
        self._root.attrib |= {"viewBox": f"{x} {y} {width} {height}", "width": width, "height": height}
        self._root.set("style", "max-width: 100%; height: auto")
        return tostring(self._root, encoding="unicode")

    def _shape(self, tag: str, points: Sequence[complex], **style: object) -> None:
        self._points += points
        self._add(tag, points=" ".join(f"{_number(p.real)},{_number(p.imag)}" for p in points), **style)

    def _add(self, tag: str, **attributes: object) -> Element:
        written = {
            key.replace("_", "-"): _number(value) if isinstance(value, float) else str(value)
            for key, value in attributes.items()
        }
        return SubElement(self._group, tag, written)
