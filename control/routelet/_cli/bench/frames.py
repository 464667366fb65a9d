"""The frames of a load: UDP from one neighbour, of the smallest size unless told otherwise."""

import struct
from collections.abc import Iterable
from ipaddress import ip_address

ROUTER_MAC, SOURCE_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
TTL = 64
SOURCES = {4: ip_address("198.18.0.254").packed, 6: ip_address("2001:2::ffff").packed}

_MACS = bytes.fromhex("020000000001 020000000002")
_PORTS = struct.pack("!HH", 49152, 9)
_UDP = 17
_SMALLEST = {4: 60, 6: 62}  # without the four bytes of the frame check sequence


def frame(dst: bytes, src: bytes = b"", ports: bytes = _PORTS, vlan: int = 0, size: int = 0) -> bytes:
    """`size` leaves out the VLAN tag."""
    ether = _MACS + struct.pack("!HH", 0x8100, vlan) if vlan else _MACS
    if len(dst) == 4:
        length = max(size, _SMALLEST[4]) - 14
        addresses = (src or SOURCES[4]) + dst
        checksum = -(0x4500 + length + (TTL << 8 | _UDP) + int.from_bytes(addresses)) % 0xFFFF
        header = struct.pack("!3H4xBBH", 0x0800, 0x4500, length, TTL, _UDP, checksum) + addresses
        length -= 20
    else:
        length = max(size, _SMALLEST[6]) - 54
        header = struct.pack("!HIHBB", 0x86DD, 6 << 28, length, _UDP, TTL) + (src or SOURCES[6]) + dst
    return ether + header + ports + length.to_bytes(2) + bytes(length - 6)


def frames_to(destinations: Iterable[bytes]) -> list[bytes]:
    return [*map(frame, destinations)]
