"""Finds the prefixes in the rows of a list: plain, with other columns, or in a format of its own."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_network, summarize_address_range
from typing import TypeAlias

from routelet.model import ConfigError, InvalidError, _convert
from routelet.model._value import convert

Row: TypeAlias = tuple[int, str | InvalidError]  # its line, and its text or what is wrong with it

# Loose on purpose: a damaged address must be reported, and not passed over as if it were a remark.
_START = r"(?:(?:[0-9]+\.){3}[0-9]|[0-9]+\.[0-9.]+/|(?:[0-9a-f]*:){7}|[0-9a-f:]*::)[0-9a-f.:/]*+"
_DASH = re.compile(r"\s*+[-\N{EN DASH}]\s*+")
ADDRESS = re.compile(rf"""(?<![^\s,;|"']){_START}(?:{_DASH.pattern}{_START})?[^\s,;|"']*""", re.IGNORECASE)
_SEPARATORS = "\t|;, "
_NEXT_NUMBER = re.compile(r"""[\s,;|"']+/?([0-9]{1,3})(?![^\s,;|"'])""")
_HEADING = re.compile(r"""["']?(?![0-9]+\.|[0-9a-f]*:[0-9a-f:]).*[^\W\d]""", re.IGNORECASE)
_MOST_HEADINGS = 5
_CHOOSE = "choose one with --field"

_BAR, _CELL = r'"? *+[|,;\t] *+"?', r'[^|,;\t"]*+'  # a spreadsheet may have saved the bars as something else
_DELEGATED = rf"(?P<type>ipv[46]){_BAR}(?P<start>[0-9a-f.:]+){_BAR}(?P<size>{_CELL}){_BAR}{_CELL}{_BAR}"
_OWN_FORMAT = re.compile(
    rf'"?(?:TABLE_DUMP\w*+(?:{_BAR}{_CELL}){{4}}{_BAR}(?P<bgpdump>{_CELL})'
    rf"|(?P<updates>BGP4MP)\w*{_BAR}"
    r"|add\s+(?P<set>\S+)\s+(?P<member>\S+)(?P<options>.*)"
    rf"|{_CELL}{_BAR}\w{{0,2}}{_BAR}{_DELEGATED}"
    # These have no prefix: an ipset's definition, and a delegation file's version, totals and AS numbers.
    rf"|create\s+\S+\s+\w+:|2(?:\.[0-9])?{_BAR}[a-z]+(?:{_BAR}[0-9]+){{3}}"
    rf"|[a-z]+{_BAR}(?:\*{_BAR}\w+{_BAR}\*|\w{{0,2}}{_BAR}asn{_BAR}[0-9]))",
    re.IGNORECASE,
)


class Choice:
    """Tells which of a file's named parts to load: the one that is `wanted`, or a family's only one."""

    def __init__(self, file: str, parts: str, wanted: str | None) -> None:
        self._file, self._parts = file, parts
        self._wanted = wanted and wanted.casefold()
        self._by_family: dict[bool, str] = {}
        self._names: dict[str, None] = {}

    def offer(self, name: str, address: str) -> None:
        """Notes that this part holds an address."""
        self._names[name] = None
        if not self._wanted and (first := self._by_family.setdefault(":" in address, name)) != name:
            raise ConfigError(
                f"{self._file} has addresses in the {self._parts} {first!r} and {name!r}; {_CHOOSE} NAME"
            )

    def __contains__(self, name: str) -> bool:
        return name.casefold() == self._wanted if self._wanted else name in self._names

    def finish(self) -> None:
        """Refuses a wanted name that had no address, where others had some."""
        if self._names and not any(name in self for name in self._names):
            others = ", ".join(map(repr, [*self._names][:10]))
            raise ConfigError(
                f"{self._file} has no address in {self._wanted!r}, but in the {self._parts} {others}"
            )


class Rows:
    """Reads the rows of one file. `field` may name an ipset."""

    def __init__(self, file: str, field: str | int | None) -> None:
        self._file = file
        self.sets = Choice(file, "sets", field if isinstance(field, str) else None)

    def prefixes(self, row: str) -> list[str]:
        if own := _OWN_FORMAT.match(row):
            return self._of_own_format(own)
        if row[0] == "{":
            raise InvalidError("this is not valid JSON")
        matches = ADDRESS.finditer(row)
        found, others = next(matches, None), [*matches]
        if not found or (row[: found.start()].strip("\"'") and not re.search("[\t|;,]", row)):
            raise InvalidError(f"{row[:80]!r} is not a prefix such as 192.0.2.0/24")
        if others:
            raise InvalidError(
                f"has both {found[0]} and {others[0][0]}; {_CHOOSE} COLUMN, or write a range as FIRST-LAST"
            )
        if "/" not in found[0] and (number := _NEXT_NUMBER.match(row, found.end())):
            _refuse_length(found[0], number[1])
        return _covering(found[0])

    def _of_own_format(self, row: re.Match[str]) -> list[str]:
        if row["updates"]:
            raise ConfigError(
                f"{self._file} holds BGP updates, not a table; use a RIB dump (rib.* or bview.*)"
            )
        if row["set"]:
            self.sets.offer(row["set"], row["member"])
            if row["set"] not in self.sets:
                return []
            if "nomatch" in re.sub('".*"', "", row["options"]).split():
                raise InvalidError(f"{row['member']} is an exception (nomatch); give it a route of its own")
            return _covering(row["member"])
        if row["type"] and row["type"].endswith(
            "4"
        ):  # whose size is a count of addresses, and need not be a power of two
            first = convert("start", _convert.address, row["start"])
            size = convert("count", lambda n: _convert.integer(n, 1, 2**32 - int(first)), row["size"])
            return _covering(f"{first}-{first + (size - 1)}")
        if row["type"]:
            return [f"{row['start']}/{row['size'].strip()}"]
        return [] if row["bgpdump"] is None else [row["bgpdump"].strip()]


def _refuse_length(address: str, number: str) -> None:
    try:
        network = ip_network(f"{address}/{number}")
    except ValueError:
        return
    if network.num_addresses > 1:
        raise InvalidError(
            f"{number} may be the length of {address}; write {network}, or for one address use --field COLUMN"
        )


def _covering(text: str) -> list[str]:
    """A prefix as it is, or the fewest prefixes that make up a range."""
    first, *rest = _DASH.split(text, 1)
    if not rest:
        return [text]
    low, high = (convert("range", _convert.address, end) for end in (first, *rest))
    if low.version != high.version or int(low) > int(high):
        raise InvalidError(f"{text} must go from a lower address to a higher one of the same family", "range")
    return [*map(str, summarize_address_range(low, high))]


def is_heading(row: str, earlier: int) -> bool:
    """Whether a row that follows `earlier` headings, and no prefix, is a title or the columns' names."""
    is_data = row[0] == "{" or ADDRESS.search(row) or _OWN_FORMAT.match(row)
    return earlier < _MOST_HEADINGS and bool(_HEADING.match(row)) and not is_data


def address_in(value: object, place: str) -> str | InvalidError:
    if isinstance(value, str) and ADDRESS.fullmatch(value.strip()):
        return value.strip()
    return InvalidError(f"{place} has {value!r:.80}, which is not a prefix such as 192.0.2.0/24")


def column(file: str, lines: Iterable[str], field: str | int) -> Iterator[Row]:
    """One cell of each row, by its number from 1 or its heading. A row in a format of its own stays whole.

    The separator is the first that gives the heading, or an address in that column.
    """
    separators, index = _SEPARATORS, field - 1 if isinstance(field, int) else None
    titles = 0
    for number, line in enumerate(lines, 1):
        row = line.strip()
        if _OWN_FORMAT.match(row):
            yield number, row
        elif index is None and (heading := _find_heading(line, str(field))):
            separators, index = heading
        elif not row.strip(_SEPARATORS) or _is_comment(row, separators):
            continue
        elif index is None:
            if not is_heading(row, titles):
                raise ConfigError(f"{file}:{number}: no heading above has {field!r}; give a column's number")
            titles += 1
        else:
            for separator in separators:
                cell = "".join(_cells(line, separator)[index : index + 1]).partition("#")[0]
                if isinstance(found := address_in(cell, f"column {field}"), str):
                    separators = separator
                    break
            yield number, row if len(separators) > 1 and is_heading(row, 0) else found
    if index is None and titles:
        raise ConfigError(f"{file} has no heading with {field!r}, and no prefix")


def _find_heading(line: str, name: str) -> tuple[str, int] | None:
    """The separator and the column's index, if the line names it. Some feeds put that line in a comment."""
    for separator in _SEPARATORS:
        names = [cell.casefold() for cell in _cells(line.lstrip("#"), separator)]
        if name.casefold() in names and (len(names) > 1 or separator == " "):
            is_prose = separator == " " and line.lstrip()[0] in "#;"
            return None if is_prose else (separator, names.index(name.casefold()))
    return None


def _is_comment(row: str, separators: str) -> bool:
    return row[0] == "#" or (row[0] == ";" and (separators != ";" or row[1] == " "))


def _cells(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    with suppress(csv.Error):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    return []
