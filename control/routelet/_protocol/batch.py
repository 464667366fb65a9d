"""Routes in bulk. A full table has a million prefixes but few distinct ways to route them."""

import struct
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network, IPv6Network
from itertools import compress

from attrs import frozen

from routelet.model import InvalidError, Route
from routelet.model._convert import IPNetwork
from routelet.model._route import all_but_dst
from routelet.model._value import Value

# A prefix and what to do with it: address, IP version, length, and an index into a list of targets.
# An IPv4 address fills the first four bytes. The FPM decoder and the data plane use the same record.
RECORD = struct.Struct("<16sBBxxI")


def pack_prefix(prefix: IPNetwork, target: int = 0) -> bytes:
    return RECORD.pack(prefix.network_address.packed, prefix.version, prefix.prefixlen, target)


def unpack_prefixes(records: bytes) -> Iterator[tuple[IPNetwork, int]]:
    for address, version, length, target in RECORD.iter_unpack(records):
        yield IPv4Network((address[:4], length)) if version == 4 else IPv6Network((address, length)), target


@frozen(repr=False)
class RouteBatch(Value):
    """Each record is the route `templates[target]` for the record's prefix, which is of the same family."""

    templates: tuple[Route, ...]
    records: bytes

    @classmethod
    def of(cls, routes: Iterable[Route]) -> "RouteBatch":
        templates: dict[object, tuple[int, Route]] = {}
        records = bytearray()
        for index, route in enumerate(routes):
            if not isinstance(route, Route):
                raise InvalidError(f"{route!r} is not a Route", index=index)
            dst = route.dst
            target, _ = templates.setdefault((dst.version, all_but_dst(route)), (len(templates), route))
            records += pack_prefix(dst, target)
        return cls(tuple(route for _, route in templates.values()), bytes(records))

    def only(self, chosen: Iterable[bool]) -> Iterator[Route]:
        """The routes for which `chosen` is true, without the cost of making the others."""
        for at in compress(range(0, len(self.records), RECORD.size), chosen):
            ((prefix, target),) = unpack_prefixes(self.records[at : at + RECORD.size])
            yield self.templates[target]._at(prefix)

    def __len__(self) -> int:
        return len(self.records) // RECORD.size

    def __iter__(self) -> Iterator[Route]:
        return (self.templates[target]._at(prefix) for prefix, target in unpack_prefixes(self.records))
