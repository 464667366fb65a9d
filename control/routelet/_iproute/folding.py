"""Packs lines that describe routes into a batch, at a few microseconds a line.

A million lines have few shapes, a shape being all of a line but its prefix. Only the first line of each shape
goes through the grammar and the model's checks.
"""

import re
from array import array
from socket import AF_INET, AF_INET6, inet_pton

from routelet._protocol.batch import RECORD, RouteBatch
from routelet.model import Route

_LEFT_OUT = -1

# The words before the prefix exclude those that an address of another meaning follows.
_SHAPE = re.compile(
    r"((?:(?!via|src)[a-z-][a-z46]*\s+)*?)([0-9a-fA-F]*[.:][0-9a-fA-F.:]*)(?:/([0-9]{1,3}))?(\s.*|)"
)


def _split(line: str) -> tuple[tuple[str, str, int], bytes, int] | None:
    """The line's shape, address and length, if it has a prefix in the plainest form."""
    if not (match := _SHAPE.fullmatch(line)):
        return None
    head, written, digits, tail = match.groups()
    family, version, bits = (AF_INET6, 6, 128) if ":" in written else (AF_INET, 4, 32)
    try:
        address = inet_pton(family, written)
    except OSError:
        return None
    length = int(digits) if digits else bits
    if length > bits or int.from_bytes(address) & ((1 << bits - length) - 1):
        return None
    return (head, tail, version), address, length


class Fold:
    """Routes in order, and in `numbers` the line that each came from."""

    def __init__(self) -> None:
        self.numbers = array("I")
        self._records = bytearray()
        self._templates: list[Route] = []
        self._shapes: dict[tuple[str, str, int], int] = {}

    def repeat(self, number: int, line: str) -> bool:
        """Takes the line if an earlier one had its shape."""
        if not (parts := _split(line)):
            return False
        shape, address, length = parts
        if (target := self._shapes.get(shape)) is None:
            return False
        if target != _LEFT_OUT:
            self._records += RECORD.pack(address, shape[2], length, target)
            self.numbers.append(number)
        return True

    def leave_out(self, line: str) -> None:
        """Makes `repeat` pass over lines of this shape."""
        if parts := _split(line):
            self._shapes[parts[0]] = _LEFT_OUT

    def add(self, number: int, line: str, route: Route) -> None:
        """Takes a line that has been found to mean `route`."""
        address, length = route.dst.network_address.packed, route.dst.prefixlen
        if (parts := _split(line)) and parts[1:] == (address, length):
            self._shapes[parts[0]] = len(self._templates)
        self._records += RECORD.pack(address, route.dst.version, length, len(self._templates))
        self._templates.append(route)
        self.numbers.append(number)

    def batch(self) -> RouteBatch:
        return RouteBatch(tuple(self._templates), bytes(self._records))
