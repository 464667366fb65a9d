"""Addresses drawn from a table: a router's, a list of prefixes or routes, or a route file."""

import itertools
import os
import random
from collections.abc import Iterable, Iterator
from ipaddress import ip_network
from typing import TypeAlias

from routelet._formats.ip.context import Context
from routelet._formats.routefile import read_routes
from routelet._protocol.batch import RECORD
from routelet.api import Router
from routelet.model import Route, _convert
from routelet.model._convert import IPAddress, IPNetwork

_One: TypeAlias = str | IPNetwork | IPAddress | Route
Prefixes: TypeAlias = Router | os.PathLike[str] | _One | Iterable[_One]
Table: TypeAlias = list[tuple[bytes, int]]

# Most addresses under a default route are someone's, and many are not forwarded. RFC 2544 C.2.2, RFC 5180 8.
FOR_BENCHMARKS = {4: ip_network("198.18.0.0/15"), 6: ip_network("2001:2::/48")}


def _from_file(path: str | os.PathLike[str], version: int) -> Table:
    # Only the prefixes matter, so one type serves for all, and for a list that has no next hops.
    file = read_routes(path, context=Context(_convert.FAMILIES[version]), type="blackhole")
    size = len(FOR_BENCHMARKS[version].network_address.packed)
    return [(address[:size], length) for address, _, length, _ in RECORD.iter_unpack(file.batch.records)]


def _networks(given: Prefixes) -> Iterator[IPNetwork]:
    if isinstance(given, Router):
        # Nothing answers for most of a connected network, and a blackhole is meant to lose its packets.
        return (route.dst for route in given.routes if any(hop.via for hop in route.nexthops))
    several = given if isinstance(given, Iterable) and not isinstance(given, _One) else [given]
    return (each.dst if isinstance(each, Route) else _convert.network(each) for each in several)  # type: ignore[arg-type]


def _is_file(given: Prefixes) -> bool:
    """Text that is made like a prefix is one, so that a mistake in it is reported as such."""
    if isinstance(given, str):
        address = given.strip().partition("/")[0]
        return not (":" in address or (address.count(".") and address.replace(".", "").isdigit()))
    return isinstance(given, os.PathLike)


def prefixes_of(given: Prefixes, version: int) -> Table:
    """Those of one family, as addresses and lengths."""
    if isinstance(given, str | os.PathLike) and _is_file(given):
        table = _from_file(given, version)
    else:
        table = [(n.network_address.packed, n.prefixlen) for n in _networks(given) if n.version == version]
    if not table:
        what = "route with a gateway" if isinstance(given, Router) else "prefix"
        raise ValueError(f"there is no IPv{version} {what}, and the packet is IPv{version}")
    default = FOR_BENCHMARKS[version].network_address.packed, FOR_BENCHMARKS[version].prefixlen
    return [prefix if prefix[1] else default for prefix in table]


def draw(table: Table, count: int, rng: random.Random) -> Iterator[bytes]:
    """An address in each prefix, in a random order, and round again if `count` asks for more."""
    size = len(table[0][0])
    for address, length in itertools.islice(
        itertools.cycle(rng.sample(table, min(count, len(table)))), count
    ):
        spare = 8 * size - length
        # The first and last addresses of a network are often not a host's.
        host = rng.randrange(1, (1 << spare) - 1) if spare > 1 else rng.getrandbits(spare)
        yield (int.from_bytes(address) | host).to_bytes(size)
