"""Files of routes: prefix lists, the output of `ip route`, and MRT RIB dumps."""

import re
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

from attrs import frozen

from routelet._iproute import derived, files, listing, mrt, route, values
from routelet._iproute.context import Context
from routelet._iproute.folding import Fold
from routelet._iproute.requests import split
from routelet._iproute.words import Fields, Words
from routelet._protocol import Change
from routelet._protocol.batch import RECORD, RouteBatch
from routelet.model import ConfigError, InvalidError, Loaded, Route, RouterError, _convert
from routelet.model._convert import IPNetwork
from routelet.model._value import convert, refuse_unknown

# A prefix, perhaps with its origin AS, and perhaps with the quotes and empty cells of a spreadsheet.
_LIST_ROW = re.compile(r'"?(\S+/[0-9]+)"?(?:[\s,|]+"?(?:AS)?[0-9{][0-9,_{} ]*"?)?[\s,|]*')
_WHOLE_PATH = {"type", "via", "nexthops"}  # any of these replaces all of a line's path
_PREFIX_AND_TARGET = struct.Struct("<20sI")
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
    progress: files.Progress | None = None,
    context: Context | None = None,
    **fields: Any,
) -> RouteFile:
    """Reads a file whose routes all get `fields`. With a family in `context`, the other's are left out.

    A prefix list or an MRT dump has no next hops, so it needs `via`, `dev`, `nexthops` or `type`.
    """
    name, context = files.name_of(path), context or Context()
    fields = _converted(fields)
    fold, skipped = Fold(), []
    expiring: list[int] = []
    entries = _entries(name, files.chunks(path, progress))
    try:
        for number, line in entries:
            if fold.repeat(number, line):
                continue
            try:
                _take(fold, number, line, fields, context, expiring)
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
    warnings = [f"{name}:{n}: routes that were to expire, such as this, are now fixed" for n in expiring[:1]]
    return RouteFile(name, *_distinct(fold), tuple(skipped), tuple(warnings))


class _RequestError(InvalidError):
    """The fault is in what the caller asked for, so skipping the line would not help."""


def _converted(fields: Fields) -> Fields:
    converters = {key: converter for key, converter in Route._converters().items() if key != "dst"}
    refuse_unknown(fields, converters)
    given = {key: converters[key](value) for key, value in fields.items() if value is not None}
    if given.keys() & _WHOLE_PATH:
        Route(values.EVERYWHERE["inet"], **{key: given[key] for key in route.PATH_KEYS if key in given})
    return given


def _entries(name: str, content: Iterator[bytes]) -> Iterator[listing.Entry]:
    head = next(content, b"")
    content = chain([head], content)
    if mrt.begins(head):
        return mrt.prefixes(name, content)
    return listing.entries(name, files.lines(name, content))


def _take(fold: Fold, number: int, line: str, given: Fields, context: Context, expiring: list[int]) -> None:
    """Adds a line whose shape is new, and notes its number if its route was to expire."""
    if not line.strip(",| "):
        return
    if row := _LIST_ROW.fullmatch(line):
        line = row[1]
        if fold.repeat(number, line):
            return
    if derived.is_local(line) or derived.is_connected(line, context.is_vrf_table):
        return  # the router derives these from its own addresses
    words = line.replace("\\", " ").split()
    if len(words) == 1 and line != "default":
        # In a list, 10/8 and host bits are more likely damage than shorthand.
        fields = {"dst": convert("dst", _convert.network, line)}
    else:
        fields = route.listed(Words(words, context), line)
    dst = _convert.network(fields["dst"])
    if context.family not in (None, _convert.FAMILIES[dst.version]):
        fold.leave_out(line, dst)
        return
    if len(words) == 1 and not given.keys() & {*_WHOLE_PATH, "dev"}:
        raise _RequestError(f"{dst} has no next hop; give one for the whole file, or the type blackhole")
    _check_family(dst, given)
    expires = fields.pop("expires", None)
    fold.add(number, line, _overridden(fields, given))
    expiring += [number] if expires else []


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


def _distinct(fold: Fold) -> tuple[RouteBatch, Sequence[int]]:
    """Of routes for one prefix, table and metric, keeps the first, which is the one that Linux uses."""
    batch = fold.batch()
    places: dict[object, set[bytes]] = {}
    seen = [places.setdefault((t.table or "main", t.vrf, t.metric), set()) for t in batch.templates]
    keep = bytearray()
    for prefix, target in _PREFIX_AND_TARGET.iter_unpack(batch.records):
        keep.append(prefix not in seen[target])
        seen[target].add(prefix)
    if all(keep):
        return batch, fold.numbers
    starts = compress(range(0, len(batch.records), RECORD.size), keep)
    records = b"".join(batch.records[start : start + RECORD.size] for start in starts)
    return RouteBatch(batch.templates, records), array("I", compress(fold.numbers, keep))
