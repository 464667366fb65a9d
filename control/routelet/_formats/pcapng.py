"""Writes Ethernet frames as pcapng (draft-ietf-opsawg-pcapng). The same frames always give the same bytes."""

import struct
from collections.abc import Iterable
from typing import IO, Literal

Direction = Literal["in", "out"]

_SECTION, _INTERFACE, _PACKET = 0x0A0D0D0A, 1, 6
_COMMENT, _APPLICATION, _NAME, _RESOLUTION, _FLAGS = 1, 4, 2, 9, 2
_BYTE_ORDER, _ETHERNET, _NANOSECONDS = 0x1A2B3C4D, 1, b"\x09"
_SNAPLEN = 262_144  # libpcap refuses a file whose interfaces differ in this
_DIRECTIONS = {"in": struct.pack("<I", 1), "out": struct.pack("<I", 2)}


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _block(kind: int, body: bytes, *options: tuple[int, bytes]) -> bytes:
    """Options that are empty are left out."""
    listed = b"".join(
        struct.pack("<HH", code, len(value)) + _padded(value) for code, value in options if value
    )
    body = _padded(body) + (listed and listed + bytes(4))
    size = struct.pack("<I", len(body) + 12)
    return struct.pack("<I", kind) + size + body + size


class Writer:
    """Appends to a binary file or pipe, which stays the caller's to flush and close.

    An interface that is not named at the start is declared with its first frame.
    """

    def __init__(self, file: IO[bytes], interfaces: Iterable[str] = ()) -> None:
        self._file = file
        self._numbers: dict[str, int] = {}
        file.write(_block(_SECTION, struct.pack("<IHHq", _BYTE_ORDER, 1, 0, -1), (_APPLICATION, b"routelet")))
        for name in list(interfaces) or ["any"]:  # libpcap refuses a file that has none
            self._number(name)

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            self._numbers[name] = len(self._numbers)
            body = struct.pack("<H2xI", _ETHERNET, _SNAPLEN)
            self._file.write(_block(_INTERFACE, body, (_NAME, name.encode()), (_RESOLUTION, _NANOSECONDS)))
        return self._numbers[name]

    def write(
        self,
        frame: bytes,
        *,
        time_ns: int,
        interface: str = "any",
        direction: Direction | None = None,
        length: int | None = None,
        comment: str | None = None,
    ) -> None:
        """`length` is that of the frame before it was cut short, if it was."""
        times = divmod(time_ns, 1 << 32)
        head = struct.pack("<5I", self._number(interface), *times, len(frame), length or len(frame))
        flags = _DIRECTIONS[direction] if direction else b""
        text = (comment or "").encode()[:0xFFFF].decode(errors="ignore").encode()
        self._file.write(_block(_PACKET, head + frame, (_COMMENT, text), (_FLAGS, flags)))
