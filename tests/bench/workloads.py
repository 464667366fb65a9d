"""Destinations whose last six bits name the next hop that they must take."""

import bisect
import random

from routelet._cli.bench.rig import NEXTHOPS
from routelet._cli.bench.table import addresses_inside
from routelet._protocol.batch import RECORD

OWN_NETWORKS = (bytes([198, 18]), bytes.fromhex("2001 0002"))  # the gateways'


class Reference:
    """Longest-prefix match that shares nothing with the router's: a search among disjoint ranges."""

    def __init__(self, table):
        self.starts, self.places = [0], [None]
        spans = []
        for place, (address, version, length, _) in enumerate(RECORD.iter_unpack(table)):
            bits = 32 if version == 4 else 128
            first = int.from_bytes(address[: bits // 8])
            spans.append((first, length, first + (1 << bits - length), place))
        around = [(1 << 129, None)]
        for first, _, end, place in [*sorted(spans), (1 << 128, 0, 0, None)]:
            while around[-1][0] <= first:
                self.starts.append(around.pop()[0])
                self.places.append(around[-1][1])
            self.starts.append(first)
            self.places.append(place)
            around.append((end, place))

    def place_of(self, address):
        """The index in the table of the prefix that matches, or None."""
        return self.places[bisect.bisect(self.starts, address) - 1]


def destinations(table, count, avoid=frozenset(), seed=0):
    """Nearly `count` addresses inside the prefixes, but for those that match a place in `avoid`."""
    reference, hops = Reference(table), [record[3] for record in RECORD.iter_unpack(table)]
    chosen = []
    for address in addresses_inside(table, count, seed):
        number = int.from_bytes(address)
        place = reference.place_of(number)
        number += hops[place] - number % NEXTHOPS
        if (
            place not in avoid
            and reference.place_of(number) == place
            and not address.startswith(OWN_NETWORKS)
        ):
            chosen.append(number.to_bytes(len(address)))
    return chosen


def sample(table, count, seed):
    places = random.Random(seed).sample(range(0, len(table), RECORD.size), count)
    return b"".join(table[place : place + RECORD.size] for place in places)
