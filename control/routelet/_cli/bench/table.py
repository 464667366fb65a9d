"""Tables to measure with, and addresses inside them. A table is a batch's records, all of one family."""

import random

from routelet._formats.routefile import read_routes
from routelet._protocol.batch import RECORD

FULL_SIZE = {4: 1_000_000, 6: 200_000}
_BITS = {4: 32, 6: 128}

# The share of each prefix length in the Internet's table, in tenths of a percent.
_LENGTHS = {
    4: {24: 630, 23: 100, 22: 110, 21: 52, 20: 44, 19: 25, 18: 14, 17: 8, 16: 13, 15: 2, 14: 1, 13: 1},
    6: {
        48: 450,
        47: 30,
        46: 30,
        45: 10,
        44: 100,
        42: 15,
        40: 90,
        38: 15,
        36: 50,
        34: 25,
        33: 25,
        32: 110,
        29: 25,
    },
}
_REGISTRIES = (0x2001, 0x2400, 0x2600, 0x2800, 0x2A00, 0x2C00)
_PREFIXES_PER_ALLOCATION = 6


def _ipv4_address(rng: random.Random) -> int:
    return rng.choice((rng.randrange(1, 127), rng.randrange(128, 224))) << 24 | rng.getrandbits(24)


def _ipv6_allocation(rng: random.Random) -> int:
    return (rng.choice(_REGISTRIES) << 16) + rng.getrandbits(19) << 96


def synthetic_table(version: int, count: int, seed: int = 0) -> bytes:
    """Distinct prefixes with the Internet's spread of lengths. IPv6's cluster, as real ones do."""
    rng, bits = random.Random(seed), _BITS[version]
    allocations = (
        [_ipv6_allocation(rng) for _ in range(count // _PREFIXES_PER_ALLOCATION + 1)] if version == 6 else []
    )
    prefixes: dict[tuple[int, int], None] = {}
    while len(prefixes) < count:
        for length in rng.choices(
            [*_LENGTHS[version]], [*_LENGTHS[version].values()], k=count - len(prefixes)
        ):
            if version == 4:
                address = _ipv4_address(rng)
            else:
                address = rng.choice(allocations) | rng.getrandbits(rng.choice((4, 8, 16))) << 80
            prefixes[address >> bits - length << bits - length, length] = None
    return b"".join(
        RECORD.pack(address.to_bytes(bits // 8), version, length, 0) for address, length in prefixes
    )


def of_family(records: bytes, version: int) -> bytes:
    """Each of that family's prefixes once."""
    prefixes = dict.fromkeys(record[:3] for record in RECORD.iter_unpack(records) if record[1] == version)
    return b"".join(RECORD.pack(*prefix, 0) for prefix in prefixes)


def spread(table: bytes, targets: int, seed: int = 0) -> bytes:
    """The table with each prefix given one of `targets` at random."""
    rng = random.Random(seed)
    return b"".join(RECORD.pack(*record[:3], rng.randrange(targets)) for record in RECORD.iter_unpack(table))


def addresses_inside(table: bytes, count: int, seed: int = 0) -> list[bytes]:
    """Each is anywhere in a prefix that is drawn at random."""
    rng = random.Random(seed)
    records = [*RECORD.iter_unpack(table)]
    bits = _BITS[records[0][1]]
    return [
        (int.from_bytes(address[: bits // 8]) | rng.getrandbits(bits - length)).to_bytes(bits // 8)
        for address, _, length, _ in rng.choices(records, k=count)
    ]


def tables(path: str | None) -> dict[int, bytes]:
    """By IP version: the prefixes in a route file, or synthetic ones."""
    if path is None:
        return {version: synthetic_table(version, size) for version, size in FULL_SIZE.items()}
    records = read_routes(path, type="blackhole").batch.records
    return {version: table for version in FULL_SIZE if (table := of_family(records, version))}
