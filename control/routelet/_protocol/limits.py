"""Counts a request's values before any is built, since one byte of MessagePack can become a hundred."""

from routelet.model import InvalidError, LimitError

MAX_VALUES = 4_000_000
MAX_CONTAINERS = 1_000_000  # of those, maps and arrays

# By a value's first byte: the bytes that give its length, what to add to that, and how many values each unit
# of length holds. If it holds none, the unit is a byte. The formats that are not here are one byte long.
_FORMATS = {
    **{0x80 + length: (0, length, 2) for length in range(16)},  # fixmap
    **{0x90 + length: (0, length, 1) for length in range(16)},  # fixarray
    **{0xA0 + length: (0, length, 0) for length in range(32)},  # fixstr
    **{0xC4 + n: (1 << n, 0, 0) for n in range(3)},  # bin
    **{0xC7 + n: (1 << n, 1, 0) for n in range(3)},  # ext
    **{0xCA + n: (0, 4 << n, 0) for n in range(2)},  # float
    **{0xCC + n: (0, 1 << n % 4, 0) for n in range(8)},  # uint and int
    **{0xD4 + n: (0, 1 + (1 << n), 0) for n in range(5)},  # fixext
    **{0xD9 + n: (1 << n, 0, 0) for n in range(3)},  # str
    **{0xDC + n: (2 << n, 0, 1) for n in range(2)},  # array
    **{0xDE + n: (2 << n, 0, 2) for n in range(2)},  # map
}


def check_request(body: bytes | bytearray) -> None:
    position, seen, announced, containers = 0, 0, 1, 0
    while seen < announced:
        if position >= len(body):
            raise InvalidError("malformed message: it is cut short")
        width, length, holds = _FORMATS.get(body[position], (0, 0, 0))
        position += 1 + width
        seen += 1
        if width:
            length += int.from_bytes(body[position - width : position])
        if not holds:
            position += length
            continue
        announced += length * holds
        containers += 1
        if announced > MAX_VALUES or containers > MAX_CONTAINERS:
            raise LimitError(
                f"a request holds at most {MAX_VALUES:,} values, and {MAX_CONTAINERS:,} maps and arrays; "
                "split it, or give routes to `sync` or `load`, which pack them"
            )
