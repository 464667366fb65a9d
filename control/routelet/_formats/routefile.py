"""Files of routes: lists of prefixes, the output of `ip route`, and MRT RIB dumps."""

import re
import struct
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Any

from attrs import frozen

from routelet._formats import files, lists, mrt
from routelet._formats.folding import Fold
from routelet._formats.ip import derived, listing, route, values
from routelet._formats.ip.context import Context
from routelet._formats.ip.requests import split
from routelet._formats.ip.words import Fields, Words
from routelet._formats.records import Records
from routelet._protocol import Change
from routelet._protocol.batch import RECORD, RouteBatch
from routelet.model import ConfigError, InvalidError, Loaded, Route, RouterError, _convert
from routelet.model._convert import IPNetwork
from routelet.model._value import convert, refuse_unknown

_WHOLE_PATH = {"type", "via", "nexthops"}  # any of these replaces all of a line's path
# In a list, a semicolon that touches a word separates columns, and a cell may begin with a #.
_COMMENT = re.compile(r'(?:(?<![,|;"])#|(?<!\S);).*')
_TOUCHING_COMMENT = re.compile(r";[^\\]*")
_DESTINATION = re.compile(r"[0-9a-fA-F]*[.:/][0-9a-fA-F.:/]*")
_WITH_ORIGIN = re.compile(r"(\S+/[0-9]+)[\s,|][0-9]+")  # a full table's row, which is worth a short cut
_PREFIX_AND_TARGET = struct.Struct("<20sI")
_PREFERENCES = {"high": -1, "low": 1}
_PARTIAL = "nothing was loaded; ask for a partial load to take the rest"


@frozen
class RouteFile:
    """`numbers` has each route's line, and `skipped` says what a partial read left out."""

    name: str
    batch: RouteBatch
    numbers: Sequence[int]
    skipped: tuple[str, ...]
    warnings: tuple[str, ...]

    def submit(self, submit: Callable[[Change], None], *, export: bool) -> Loaded:
        """Hands the routes over as one change. A refusal gains the line that caused it."""
        try:
            submit(Change("replace", "routes", self.batch, export=export))
        except RouterError as error:
            if error.item is None:
                raise
            raise type(error)(f"{self.name}:{self.numbers[error.item]}: {error}") from None
        return Loaded(routes=len(self.batch), skipped=self.skipped, warnings=self.warnings)


def read_routes(
    path: files.FileName,
    *,
    partial: bool = False,
    field: str | int | None = None,
    progress: files.Progress | None = None,
    context: Context | None = None,
    **fields: Any,
) -> RouteFile:
    """Reads a file whose routes all get `fields`. With a family in `context`, the other's are left out.

    A list or an MRT dump has no next hops, so it needs `via`, `dev`, `nexthops` or `type`. `field` says where
    a list has its prefixes.
    """
    name = files.name_of(path)
    field = None if field is None else convert("field", _field, field)
    rows, skipped = lists.Rows(name, field), []
    reader = _Reader(name, rows, _converted(fields), context or Context(), partial)
    fold, entries = reader.fold, _entries(name, files.chunks(path, progress), field)
    try:
        for number, line in entries:
            try:
                if not isinstance(line, str):
                    raise line
                if not fold.repeat(number, line):
                    reader.take(number, line)
            except _RequestError as error:
                raise ConfigError(f"{name}:{number}: {error}") from None
            except InvalidError as error:
                skipped.append(f"{name}:{number}: {error}")
                if not partial:
                    last = (
                        "" if next(entries, None) else "; this is the last line, so the file may be cut off"
                    )
                    raise ConfigError(f"{skipped[0]}{last} ({_PARTIAL})") from None
    except files.DamagedError as error:
        if not partial:
            raise ConfigError(f"{error}, after {len(fold.numbers):,} routes ({_PARTIAL})") from None
        skipped.append(str(error))
    rows.sets.finish()
    if not fold.numbers and skipped:
        raise ConfigError(f"{skipped[0]} (no line of the file gave a route, so nothing was loaded)")
    return RouteFile(name, *_distinct(fold, reader.ranks), tuple(skipped), reader.finish())


class _RequestError(InvalidError):
    """The fault is in what the caller asked for, so skipping the line would not help."""


def _field(value: str | int) -> str | int:
    if isinstance(value, str) and not re.fullmatch(r"-?[0-9]{1,9}", value):
        return _convert.matching(value.strip(), ".+", "a field's name, or a column's number")
    return _convert.integer(value, 1, 0xFFFF)


def _converted(fields: Fields) -> Fields:
    converters = {key: converter for key, converter in Route._converters().items() if key != "dst"}
    refuse_unknown(fields, converters)
    given = {key: converters[key](value) for key, value in fields.items() if value is not None}
    if given.keys() & _WHOLE_PATH:
        Route(values.EVERYWHERE["inet"], **{key: given[key] for key in route.PATH_KEYS if key in given})
    return given


def _entries(name: str, content: Iterator[bytes], field: str | int | None) -> Iterator[lists.Row]:
    head = next(content, b"")
    content = chain([head], content)
    if mrt.begins(head):
        if field is not None:
            raise ConfigError(f"{name} is an MRT dump, which has no fields to choose from")
        yield from mrt.prefixes(name, content)
        return
    first, lines = _peek(files.lines(name, content))
    if field is not None and not listing.JSON.match(first):
        yield from lists.column(name, lines, field)
        return
    records = Records(name, field)
    yield from listing.entries(name, lines, records.entries, _COMMENT)
    records.finish()


def _peek(lines: Iterator[str]) -> tuple[str, Iterable[str]]:
    """The first line that is neither empty nor a comment, and all the lines."""
    passed = []
    for line in lines:
        passed.append(line)
        if line.strip()[:1] not in "#;":
            return line.strip(), chain(passed, lines)
    return "", passed


class _Reader:
    """Takes the lines that `fold` cannot, since their shape is new."""

    def __init__(self, name: str, rows: lists.Rows, given: Fields, context: Context, partial: bool) -> None:
        self.fold = Fold()
        self.ranks: dict[int, int] = {}  # by line, of the routes whose `pref` is not medium
        self._name, self._rows, self._given, self._context = name, rows, given, context
        self._partial = partial
        self._has_path = bool(given.keys() & {*_WHOLE_PATH, "dev"})
        self._headings: list[str] = []
        self._expiring: list[int] = []
        self._begun = False  # a line has been something other than a heading
        self._busybox: bool | None = None  # until a line shows which `ip` printed the file

    def take(self, number: int, line: str) -> None:
        if (row := _WITH_ORIGIN.fullmatch(line)) and self.fold.repeat(number, row[1]):
            return
        if not line.strip(',;|" \t'):
            return
        if self._is_route(line):
            self._begun = True
            self._take_route(number, _TOUCHING_COMMENT.sub(" ", line).strip())
        elif not self._begun and self._has_path and lists.is_heading(line, len(self._headings)):
            self._headings.append(f"{self._name}:{number}: {line[:80]!r}")
        else:
            self._begun = True
            for prefix in self._rows.prefixes(line):
                if not self.fold.repeat(number, prefix):
                    # In a list, 10/8 and host bits are more likely damage than shorthand.
                    self._add(number, prefix, {"dst": convert("dst", _convert.network, prefix)})

    def finish(self) -> tuple[str, ...]:
        """The warnings."""
        if self._headings and not self._begun:
            raise ConfigError(f"{self._headings[0]} is not a prefix, and no later line has one")
        expiring = "routes that were to expire, such as this, are now fixed"
        return (
            *(f"{heading} was taken as a heading" for heading in self._headings),
            *(f"{self._name}:{number}: {expiring}" for number in self._expiring[:1]),
        )

    def _is_route(self, line: str) -> bool:
        """Where the file must supply the next hops, a word after the prefix is more likely a misspelt one."""
        first, second, *_ = [*line.replace("\\", " ").split(None, 2), "", ""]
        if first == "default" or route.is_keyword(first):
            return True
        if not _DESTINATION.fullmatch(first):
            return False
        return route.is_keyword(second) or (not self._has_path and second.isalpha() and second.islower())

    def _take_route(self, number: int, line: str) -> None:
        if derived.has_protocol(line):
            self._busybox = False
        elif self._busybox is not False and derived.looks_local(line):
            self._busybox = True
            return
        if derived.is_local(line) or derived.is_system(line):
            return  # the router derives these from its own addresses
        connected = derived.is_connected(line, self._context.is_vrf_table)
        if connected and (self._has_path or self._given.keys() & {"table", "vrf"}):
            return
        words = Words(line.replace("\\", " ").split(), self._context)
        fields = route.listed(words, line, busybox=bool(self._busybox))
        if connected or derived.looks_connected(line, self._context.is_vrf_table):
            if self._is_derived(fields, connected):
                return
            line = ""  # other prefixes in a line of this shape must be looked at too
        if fields.pop("expires", None):
            self._expiring.append(number)
        if rank := _PREFERENCES.get(fields.pop("pref", "")):
            self.ranks[number], line = rank, ""
        self._add(number, line, fields)

    @cached_property
    def _networks(self) -> set[IPNetwork]:
        return {each.address.network for each in self._context.current("addresses")}

    def _is_derived(self, fields: Fields, connected: bool) -> bool:
        """Whether the router has this connected route already. If not, a wider one would take its packets."""
        dst = _convert.network(fields["dst"])
        if self._is_unwanted(dst) or (connected and dst.prefixlen == 128):  # which is only an address
            return True
        if dst in self._networks:
            if "mtu" in fields:
                raise InvalidError(
                    f"the connected route to {dst} cannot have one; write its two halves", "mtu"
                )
            # `ip` lists a prefix's routes best first.
            rival = None if self._has_path else self.fold.last(dst)
            if (
                rival
                and (rival.table or "main") == fields.get("table", "main")
                and rival.metric <= fields.get("metric", 0)
                and (rival.via or rival.mtu or rival.dev != fields.get("dev"))
            ):
                raise InvalidError(
                    f"the route before this one beats the connected route to {dst}, which here it cannot; "
                    "write it as its two halves"
                )
            return True
        if connected:
            fields.pop("prefsrc", None)
            devices = (each.name for each in self._context.current("interfaces"))
            if self._partial and fields.get("dev") not in devices:
                raise InvalidError(f"there is no interface {fields.get('dev')}", "dev")
        return False

    def _is_unwanted(self, dst: IPNetwork) -> bool:
        return self._context.family not in (None, _convert.FAMILIES[dst.version])

    def _add(self, number: int, line: str, fields: Fields) -> None:
        dst = _convert.network(fields["dst"])
        if self._is_unwanted(dst):
            self.fold.leave_out(line, dst)
            return
        if len(fields) == 1 and not self._has_path:
            raise _RequestError(f"{dst} has no next hop; give one for the whole file, or the type blackhole")
        _check_family(dst, self._given)
        self.fold.add(number, line, _overridden(fields, self._given))


def _overridden(fields: Fields, given: Fields) -> Route:
    replaced = {"owner", *(("table", "vrf") if given.keys() & {"table", "vrf"} else ())}
    if given.keys() & _WHOLE_PATH:
        replaced.update(route.PATH_KEYS)
    elif amendments := split(given := dict(given), "dev", "onlink"):
        replaced.update({*route.PATH_KEYS} - {"type"})
        given["nexthops"] = _amended(fields, amendments)
    return Route.from_dict({key: value for key, value in fields.items() if key not in replaced} | given)


def _amended(fields: Fields, amendments: Fields) -> list[Fields]:
    """A line's next hops with another `dev` or `onlink`. A blackhole and its like have none."""
    if fields.get("type") in route.REJECTS:
        return []
    own = split(dict(fields), "via", "dev", "onlink")
    hops = [hop | amendments for hop in [hop._given() for hop in fields.get("nexthops", ())] or [own]]
    return [hop if "via" in hop else hop | {"onlink": False} for hop in hops]


def _check_family(dst: IPNetwork, given: Fields) -> None:
    gateways = [given.get("via"), *(hop.via for hop in given.get("nexthops", ()))]
    for address in (given.get("prefsrc"), *(gateways if dst.version == 6 else ())):
        if address and address.version != dst.version:
            raise _RequestError(f"{dst} cannot use {address}; load one family at a time")


def _distinct(fold: Fold, ranks: dict[int, int]) -> tuple[RouteBatch, Sequence[int]]:
    """Of routes for one prefix, table and metric, keeps the first of the best `pref`, as Linux does."""
    batch = fold.batch()
    places: dict[object, set[bytes]] = {}
    seen = [places.setdefault((t.table or "main", t.vrf, t.metric), set()) for t in batch.templates]
    routes: Iterable[tuple[int, tuple[bytes, int]]] = enumerate(_PREFIX_AND_TARGET.iter_unpack(batch.records))
    if ranks:
        routes = sorted(routes, key=lambda each: ranks.get(fold.numbers[each[0]], 0))
    keep = bytearray(len(batch))
    for index, (prefix, target) in routes:
        keep[index] = prefix not in seen[target]
        seen[target].add(prefix)
    if all(keep):
        return batch, fold.numbers
    starts = compress(range(0, len(batch.records), RECORD.size), keep)
    records = b"".join(batch.records[start : start + RECORD.size] for start in starts)
    return RouteBatch(batch.templates, records), array("I", compress(fold.numbers, keep))
