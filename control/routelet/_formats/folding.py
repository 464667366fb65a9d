"""Packs lines that describe routes into a batch, at a microsecond or two a line.

A million lines have few shapes, a shape being all of a line but its prefix's address. Only the first line of
each shape goes through the grammar and the model's checks.
"""

import re
from array import array
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple, TypeAlias

from routelet._protocol.batch import RECORD, RouteBatch, pack_prefix, unpack_prefixes
from routelet.model import Route
from routelet.model._convert import IPNetwork

_HOST = re.compile(r"(?:(?!via|src)[a-z-][a-z46]* +)*[0-9a-fA-F]*[.:][0-9a-fA-F.:]*")

Shape: TypeAlias = tuple[str, str, int]  # the text before the address, the text after it, and its family


class _Recipe(NamedTuple):
    host_bits: int
    rest_of_record: bytes | None  # None leaves the line out


def _split(line: str) -> tuple[Shape, bytes] | None:
    """The line's shape and address, if the address is in the plainest form."""
    before, slash, after = line.replace("\t", " ").partition("/")
    if not slash and (host := _HOST.match(before)):
        before, after = host[0], "\n" + before[host.end() :]  # no line with a length has this shape
    head, _, written = before.rpartition(" ")
    family = AF_INET6 if ":" in written else AF_INET
    try:
        return (head, after, family), inet_pton(family, written)
    except (OSError, ValueError):
        return None


class Fold:
    """Routes in order, and in `numbers` the line that each came from."""

    def __init__(self) -> None:
        self.numbers = array("I")
        self._records = bytearray()
        self._targets: dict[Route, int] = {}
        self._recipes: dict[Shape, _Recipe] = {}

    def repeat(self, number: int, line: str) -> bool:
        """Takes the line if an earlier one had its shape."""
        if not (parts := _split(line)) or not (recipe := self._recipes.get(parts[0])):
            return False
        host_bits, rest_of_record = recipe
        if int.from_bytes(parts[1]) & host_bits:
            return False
        if rest_of_record:
            self._records += parts[1] + rest_of_record
            self.numbers.append(number)
        return True

    def add(self, number: int, line: str, route: Route) -> None:
        """Takes a line that has been found to mean `route`."""
        target = self._targets.setdefault(route._at(route.dst.supernet(new_prefix=0)), len(self._targets))
        record = pack_prefix(route.dst, target)
        self._learn(line, route.dst, record[route.dst.max_prefixlen // 8 :])
        self._records += record
        self.numbers.append(number)

    def leave_out(self, line: str, dst: IPNetwork) -> None:
        """Makes `repeat` pass over lines of this one's shape."""
        self._learn(line, dst, None)

    def _learn(self, line: str, dst: IPNetwork, rest_of_record: bytes | None) -> None:
        if (parts := _split(line)) and parts[1] == dst.network_address.packed:
            self._recipes[parts[0]] = _Recipe(int(dst.hostmask), rest_of_record)

    def last(self, dst: IPNetwork) -> Route | None:
        """The template of the route that was taken last, if that is for `dst`."""
        for prefix, target in unpack_prefixes(bytes(self._records[-RECORD.size :])):
            if prefix == dst:
                return [*self._targets][target]
        return None

    def batch(self) -> RouteBatch:
        return RouteBatch(tuple(self._targets), bytes(self._records))
