"""Changes an IP packet's bytes in place, so that whatever a `Packet` has no field for survives."""

from collections.abc import Mapping
from socket import IPPROTO_ICMP, IPPROTO_ICMPV6, IPPROTO_TCP, IPPROTO_UDP
from typing import Any, NamedTuple, SupportsBytes

from routelet.model import InvalidError
from routelet.model._link_type import MAX_MTU
from routelet.model._value import refuse_unknown
from routelet.packet import Packet, _checksum

_IP6_OPTIONS, _IP6_FRAGMENT = (0, 43, 60), 44
_CHECKSUM_AT = {IPPROTO_UDP: 6, IPPROTO_TCP: 16, IPPROTO_ICMP: 2, IPPROTO_ICMPV6: 2}
_HEADER_SIZES = {IPPROTO_UDP: 8, IPPROTO_TCP: 20, IPPROTO_ICMP: 4, IPPROTO_ICMPV6: 4}


class Field(NamedTuple):
    """`bits` wide, and `shift` from the low end of the `size` bytes at `at`."""

    at: int
    size: int
    bits: int
    shift: int = 0

    def read(self, data: bytes | bytearray, start: int = 0) -> int:
        at, size, bits, shift = self
        return int.from_bytes(data[start + at : start + at + size]) >> shift & (1 << bits) - 1

    def write(self, data: bytearray, value: int, start: int = 0) -> None:
        place = slice(start + self.at, start + self.at + self.size)
        word = int.from_bytes(data[place]) ^ (self.read(data, start) ^ value) << self.shift
        data[place] = word.to_bytes(self.size)


IP_FIELDS = {
    4: {
        "src": Field(12, 4, 32),
        "dst": Field(16, 4, 32),
        "ttl": Field(8, 1, 8),
        "tos": Field(1, 1, 8),
        "df": Field(6, 1, 1, 6),
    },
    6: {
        "src": Field(8, 16, 128),
        "dst": Field(24, 16, 128),
        "ttl": Field(7, 1, 8),
        "tos": Field(0, 2, 8, 4),
        "flowlabel": Field(1, 3, 20),
    },
}
_PORTS = {"sport": Field(0, 2, 16), "dport": Field(2, 2, 16)}
_ICMP = {"icmp_type": Field(0, 1, 8), "icmp_code": Field(1, 1, 8)}
TRANSPORT_FIELDS = {IPPROTO_UDP: _PORTS, IPPROTO_TCP: _PORTS, IPPROTO_ICMP: _ICMP, IPPROTO_ICMPV6: _ICMP}
_LENGTHS = {4: (Field(2, 2, 16), 0), 6: (Field(4, 2, 16), 40)}  # and how much each leaves uncounted
_UDP_LENGTH = Field(4, 2, 16)
_CONVERTERS = {name: each for name, each in Packet._converters().items() if name != "ipproto"}


class _Layout(NamedTuple):
    version: int
    protocol: int
    transport: int
    payload: int  # the same as `transport` unless a whole header that we know lies between
    fragment: bool


def _layout(data: bytes | bytearray) -> _Layout:
    version = data[0] >> 4
    if version == 4:
        protocol, at, flags = data[9], (data[0] & 15) * 4, int.from_bytes(data[6:8])
        fragment, later = bool(flags & 0x3FFF), bool(flags & 0x1FFF)
    else:
        protocol, at, fragment, later = data[6], 40, False, False
        while protocol in (*_IP6_OPTIONS, _IP6_FRAGMENT) and at + 8 <= len(data) and not fragment:
            fragment = protocol == _IP6_FRAGMENT
            later = fragment and int.from_bytes(data[at + 2 : at + 4]) >= 8
            protocol, at = data[at], at + 8 + (0 if fragment else data[at + 1] * 8)
    size = 0 if later else _HEADER_SIZES.get(protocol, 0)
    if size and protocol == IPPROTO_TCP and at + size <= len(data):
        size = max(size, (data[at + 12] >> 4) * 4)
    return _Layout(version, protocol, at, at + size if at + size <= len(data) else at, fragment)


def _covered(data: bytes | bytearray, layout: _Layout) -> bytes:
    """What the transport checksum covers, which includes itself."""
    body, source = bytes(data[layout.transport :]), IP_FIELDS[layout.version]["src"]
    if layout.protocol == IPPROTO_ICMP:
        return body
    addresses = bytes(data[source.at : source.at + 2 * source.size])
    return addresses + layout.protocol.to_bytes(2) + len(body).to_bytes(2) + body


def _finish(data: bytearray, layout: _Layout, *, old: bytes | None = None) -> bytes:
    """With the `old` packet, the transport checksum moves by the difference, as it must in a fragment."""
    if len(data) > MAX_MTU:
        raise InvalidError(f"a packet has at most {MAX_MTU} bytes, not {len(data)}")
    if layout.payload > layout.transport and (old or not layout.fragment):
        at = layout.transport + _CHECKSUM_AT[layout.protocol]
        if not (layout.protocol == IPPROTO_UDP and layout.version == 4 and data[at : at + 2] == bytes(2)):
            data[at : at + 2] = bytes(2)
            balance = _checksum(_covered(old, layout)) if old else b""
            data[at : at + 2] = _checksum(balance + _covered(data, layout))
    if layout.version == 4:
        data[10:12] = bytes(2)
        data[10:12] = _checksum(bytes(data[: layout.transport]))
    return bytes(data)


def with_checksums(packet: SupportsBytes | bytes) -> bytes:
    """A whole IP packet with correct checksums. IPv4's UDP may have none, and a fragment keeps its own."""
    data = bytearray(bytes(packet) if isinstance(packet, SupportsBytes | bytearray | memoryview) else b"")
    if len(data) < 20 or data[0] >> 4 not in _LENGTHS:
        raise InvalidError(f"{packet!r:.60} is not an IP packet", "packet")
    length, uncounted = _LENGTHS[data[0] >> 4]
    if (claimed := length.read(data) + uncounted) != len(data):
        raise InvalidError(f"has {len(data)} bytes, but its header says {claimed}", "packet")
    return _finish(data, _layout(data))


def with_fields(packet: bytes, fields: Mapping[str, Any]) -> bytes:
    """A sound IP packet, with any of `Packet`'s fields but `ipproto` changed."""
    refuse_unknown(fields, _CONVERTERS)
    data, layout = bytearray(packet), _layout(packet)
    own = IP_FIELDS[layout.version]
    carried = TRANSPORT_FIELDS[layout.protocol] if layout.payload > layout.transport else {}
    for name, given in fields.items():
        value = _CONVERTERS[name](given)
        if value is None:
            raise InvalidError("needs a value", name)
        if name == "payload":
            _put_payload(data, layout, value)
        elif name not in own and name not in carried:
            raise InvalidError("this packet has no such field", name)
        elif getattr(value, "version", layout.version) != layout.version:
            raise InvalidError(f"{value} is not of the packet's family; give a whole new packet", name)
        else:
            (own | carried)[name].write(data, int(value), 0 if name in own else layout.transport)
    return _finish(data, layout, old=packet)


def _put_payload(data: bytearray, layout: _Layout, payload: bytes) -> None:
    if layout.fragment:
        raise InvalidError("cannot change in a fragment", "payload")
    data[layout.payload :] = payload
    length, uncounted = _LENGTHS[layout.version]
    length.write(data, len(data) - uncounted)
    if layout.protocol == IPPROTO_UDP and layout.payload > layout.transport:
        _UDP_LENGTH.write(data, len(data) - layout.transport, layout.transport)
