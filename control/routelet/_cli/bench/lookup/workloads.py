"""What the contenders are given: tables of each size, and addresses to look up in them."""

import mmap
import random
from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import NamedTuple

from routelet._cli.bench.table import FULL_SIZE, synthetic_table
from routelet._engine._native import draw_keys
from routelet._protocol.batch import RECORD, pack_prefix

ADDRESSES = ("in-prefix", "uniform", "zipf")
KEY_SIZE = {4: 4, 6: 16}
NEXTHOPS = 250  # numbered from 1, so that an answer is a byte and a miss is 0

_MOST_KEYS, _FEWEST_KEYS = 1 << 21, 1 << 16
_KEYS_PER_ROUTE = 16
_SPACE = {4: pack_prefix(ip_network("0.0.0.0/0")), 6: pack_prefix(ip_network("2000::/3"))}
_SUBNETS = (16, 64, 128, 192)  # their first bytes
_RULE_LENGTH = {4: 24, 6: 48}
_VERSION_AT, _LENGTH_AT, _TARGET_AT = 16, 17, 20


class Workload(NamedTuple):
    name: str
    version: int
    records: bytes  # distinct prefixes in a random order, whose targets are next hops
    space: bytes  # the prefixes that uniform addresses cover

    @property
    def routes(self) -> int:
        return len(self.records) // RECORD.size

    def keys(self, addresses: str, seed: int = 0, least: int = _FEWEST_KEYS) -> memoryview:
        """A power of two of them, and enough that the caches hold no more of the table than in use."""
        wanted = max(min(_KEYS_PER_ROUTE * self.routes, _MOST_KEYS), least)
        keys = memoryview(mmap.mmap(-1, KEY_SIZE[self.version] << (wanted - 1).bit_length()))
        draw_keys(self.space if addresses == "uniform" else self.records, addresses == "zipf", seed, keys)
        return keys

    def rules(self, count: int) -> bytes:
        """Prefixes for that many rules, which lie among the table's. A longer list begins with a shorter."""
        keys, size = self.keys("in-prefix", seed=1), KEY_SIZE[self.version]
        length = _RULE_LENGTH[self.version]
        return b"".join(
            RECORD.pack(address(keys[at * size : (at + 1) * size])[: length // 8], self.version, length, 0)
            for at in range(count)
        )


def address(key: memoryview) -> bytes:
    """In network order, which an IPv4 key is not."""
    return bytes(key[::-1] if len(key) == KEY_SIZE[4] else key)


def _split(records: bytes) -> list[bytes]:
    return [records[at : at + RECORD.size] for at in range(0, len(records), RECORD.size)]


def _with_next_hops(records: Sequence[bytes]) -> bytes:
    table = bytearray().join(records)
    hops = bytes(range(1, NEXTHOPS + 1)) * (len(records) // NEXTHOPS + 1)
    table[_TARGET_AT :: RECORD.size] = hops[: len(records)]
    return bytes(table)


def _is_common_ground(record: bytes) -> bool:
    """`rte_lpm` refuses a default route, and Linux does not look up IPv6's loopback, links or multicast."""
    length = record[_LENGTH_AT]
    if record[_VERSION_AT] == 4:
        return length > 0
    return record[0] > 0 and record[0] | 0xFF >> length < 0xFE


def internet(version: int, given: bytes | None, sizes: Sequence[int]) -> Iterator[Workload]:
    """Random samples of the given table, topped up with synthetic prefixes beyond its own size."""
    records = [*filter(_is_common_ground, _split(given or b""))]
    random.Random(0).shuffle(records)
    if (largest := max(sizes)) > len(records):
        more = _split(synthetic_table(version, largest))
        records = [*dict.fromkeys(records + more)] if records else more
    for size in sizes:
        yield Workload("internet", version, _with_next_hops(records[:size]), _SPACE[version])


def usable_size(given: bytes) -> int:
    return sum(map(_is_common_ground, _split(given)))


def usual_sizes(version: int, whole: int) -> list[int]:
    """Up to twice the Internet's table. A given table stands in for the sizes that are near its own."""
    sizes = [1_000, 10_000, 100_000, FULL_SIZE[version], 2 * FULL_SIZE[version]]
    return sorted([whole, *(size for size in sizes if not 0.7 < whole / size < 1.4)])


def hosts(spacing: int, size: int) -> Workload:
    """IPv4 host routes in four subnets, for one address at random in each run of `spacing`."""
    rng, each = random.Random(spacing), -(-size // len(_SUBNETS))
    records = [
        RECORD.pack(((first << 24) + run * spacing + rng.getrandbits(16) % spacing).to_bytes(4), 4, 32, 0)
        for run in range(each)
        for first in _SUBNETS
    ][:size]
    rng.shuffle(records)
    length = 32 - (each * spacing - 1).bit_length()
    space = b"".join(RECORD.pack(bytes([first]), 4, length, 0) for first in _SUBNETS)
    return Workload(f"hosts 1/{spacing}", 4, _with_next_hops(records), space)
