"""Tables for IPython and Jupyter, as text and as HTML."""

import html
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from routelet.model._errors import RouterError

Row = dict[str, object]


def printable(value: object) -> str:
    """Its text, with nothing that a terminal would obey or XML refuse."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))


class Section(NamedTuple):
    """A table whose columns are the rows' keys. A column with nothing in it is left out."""

    title: str
    rows: Sequence[Row] = ()
    notes: Sequence[str] = ()  # lines below it

    def _cells(self) -> list[list[str]]:
        """The headings, and then the rows."""
        keys = dict.fromkeys(key for row in self.rows for key in row)
        shown = [key for key in keys if any(row.get(key) not in (None, "") for row in self.rows)]
        rows = [["" if row.get(key) is None else printable(row[key]) for key in shown] for row in self.rows]
        return [shown, *rows] if rows else []

    def lines(self) -> Iterator[str]:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        yield printable(self.title)
        for row in cells:
            yield "  ".join(["", *map(str.ljust, row, widths)]).rstrip()
        yield from map(printable, self.notes)

    def html(self) -> str:
        def row(tag: str, cells: Iterable[str]) -> str:
            tagged = (f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{''.join(tagged)}</tr>"

        parts = [f"<p><strong>{html.escape(printable(self.title))}</strong></p>"]
        if cells := self._cells():
            body = "".join(row("td", each) for each in cells[1:])
            parts.append(f"<table><thead>{row('th', cells[0])}</thead><tbody>{body}</tbody></table>")
        return "".join(parts + [f"<p>{html.escape(printable(note))}</p>" for note in self.notes])


class Displayed:
    """Shows itself by its `_sections`."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        # IPython would rather use a class's own __repr__ than a _repr_pretty_ that it inherits.
        super().__init_subclass__()
        cls._repr_pretty_ = Displayed._repr_pretty_  # type: ignore[method-assign]

    def _sections(self) -> Iterable[Section]:
        raise NotImplementedError

    def _sections_or_error(self) -> list[Section]:
        try:
            return [*self._sections()]
        except RouterError as error:
            return [Section(f"{type(self).__name__}: {error}")]

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading what lies between two dollar signs as a formula.
        sections = "".join(section.html() for section in self._sections_or_error())
        return f'<div class="tex2jax_ignore mathjax_ignore">{sections}</div>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        inside_another = len(printer.stack) > 1
        printer.text(repr(self) if inside_another else self._text())

    def _text(self) -> str:
        return "\n\n".join("\n".join(section.lines()) for section in self._sections_or_error())
