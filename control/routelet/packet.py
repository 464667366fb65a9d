"""IP packets as values, to send in labs and to trace. Anything that `bytes()` accepts serves as well."""

import struct
from ipaddress import ip_address
from typing import Any, SupportsBytes, Unpack

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import InvalidError, _convert, _names
from routelet.model._convert import IPAddress
from routelet.model._keywords import DatagramFields, IcmpFields, IpFields, spelled_out
from routelet.model._value import Value, named

__all__ = ["Packet", "icmp", "ip", "tcp", "udp"]

_IP4 = struct.Struct("!BBHHHBBH4s4s")
_IP6 = struct.Struct("!IHBB16s16s")
_ICMP = ("icmp", "ipv6-icmp")
_CHECKSUM_AT = {"udp": 6, "tcp": 16, "icmp": 2, "ipv6-icmp": 2}
_ETHERTYPES = (b"\x08\x00", b"\x86\xdd", b"\x08\x06", b"\x81\x00")
_ECHO_REPLIES = {("icmp", 8): 0, ("ipv6-icmp", 128): 129}
_DONT_FRAGMENT, _FRAGMENT_OFFSET, _TCP_SYN = 0x4000, 0x1FFF, 0x02


def _payload(value: bytes | SupportsBytes) -> bytes:
    if not isinstance(value, bytearray | memoryview | SupportsBytes) or len(bytes(value)) > 65_000:
        raise ValueError("must be bytes, 65,000 at most")
    return bytes(value)


def _checksum(data: bytes) -> bytes:
    # The ones' complement sum of 16-bit words is their big-endian value modulo 0xffff (RFC 1071).
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF).to_bytes(2)


class _Readable(Value):
    """One that was read keeps its bytes, which have more than its fields do. A changed copy does not."""

    __slots__ = ("_data",)
    _data: bytes


@frozen(field_transformer=named, repr=False, kw_only=True)
class Packet(_Readable):
    """An IPv4 or IPv6 packet. Without `src`, it takes its sender's address.

    `payload` follows the UDP or TCP header, the ICMP checksum or, for other protocols, the IP header.
    """

    src: IPAddress | None = field(default=None, converter=optional(_convert.address))
    dst: IPAddress = field(converter=_convert.address)
    ipproto: str | int = field(converter=_convert.ip_protocol)
    sport: int | None = field(default=None, converter=optional(_convert.u16))
    dport: int | None = field(default=None, converter=optional(_convert.u16))
    icmp_type: int | None = field(default=None, converter=optional(_convert.u8))
    icmp_code: int | None = field(default=None, converter=optional(_convert.u8))
    ttl: int = field(default=64, converter=_convert.u8)
    tos: int = field(default=0, converter=_convert.u8)
    flowlabel: int = field(default=0, converter=_convert.flowlabel)
    df: bool = field(default=False, converter=_convert.flag)
    payload: bytes = field(default=b"", converter=_payload)

    def __attrs_post_init__(self) -> None:
        if self.src is not None and self.src.version != self.dst.version:
            raise InvalidError(f"{self.src} is not of the same family as {self.dst}", "src")

    def __bytes__(self) -> bytes:
        if hasattr(self, "_data"):
            return self._data
        dst = self.dst.packed
        src = self.src.packed if self.src else bytes(len(dst))
        protocol = _names.number_of(self.ipproto, _names.IP_PROTOCOLS)
        body = self._transport_header() + self.payload
        if isinstance(self.ipproto, str) and (at := _CHECKSUM_AT.get(self.ipproto)):
            pseudo = b"" if self.ipproto == "icmp" else src + dst + struct.pack("!HH", protocol, len(body))
            body = body[:at] + _checksum(pseudo + body) + body[at + 2 :]
        if self.dst.version == 6:
            first = 6 << 28 | self.tos << 20 | self.flowlabel
            return _IP6.pack(first, len(body), protocol, self.ttl, src, dst) + body
        flags = _DONT_FRAGMENT * self.df
        header = _IP4.pack(0x45, self.tos, _IP4.size + len(body), 0, flags, self.ttl, protocol, 0, src, dst)
        return header[:10] + _checksum(header) + header[12:] + body

    def _transport_header(self) -> bytes:
        ports = struct.pack("!HH", self.sport or 0, self.dport or 0)
        if self.ipproto == "udp":
            return ports + struct.pack("!HH", 8 + len(self.payload), 0)
        if self.ipproto == "tcp":
            return ports + struct.pack("!8xBBH4x", 5 << 4, _TCP_SYN, 0xFFFF)
        if self.ipproto in _ICMP:
            return struct.pack("!BB2x", self.icmp_type or 0, self.icmp_code or 0)
        return b"" if self.sport is None and self.dport is None else ports

    @classmethod
    def parse(cls, data: bytes | SupportsBytes) -> "Packet":
        """Reads an IP packet, without judging its checksums. `bytes()` gives it back as it was."""
        data = bytes(data)
        version = data[0] >> 4 if data else 0
        fields: dict[str, Any]
        if version == 4 and len(data) >= _IP4.size:
            first, tos, length, _, fragment, ttl, protocol, _, src, dst = _IP4.unpack_from(data)
            data = data[: max(length, _IP4.size)]  # without a frame's padding
            body, starts = data[(first & 15) * 4 :], not fragment & _FRAGMENT_OFFSET
            fields = {"tos": tos, "df": bool(fragment & _DONT_FRAGMENT)}
        elif version == 6 and len(data) >= _IP6.size:
            first, length, protocol, ttl, src, dst = _IP6.unpack_from(data)
            data = data[: _IP6.size + length]
            body, starts = data[_IP6.size :], True
            fields = {"tos": first >> 20 & 0xFF, "flowlabel": first & _convert.FULL_FLOWLABEL}
        else:
            raise InvalidError("not an IP packet")
        ipproto = _convert.ip_protocol(protocol)
        if starts and ipproto in ("udp", "tcp") and len(body) >= (8 if ipproto == "udp" else 20):
            fields["sport"], fields["dport"] = struct.unpack_from("!HH", body)
            body = body[8 if ipproto == "udp" else (body[12] >> 4) * 4 :]
        elif starts and ipproto in _ICMP and len(body) >= 4:
            fields["icmp_type"], fields["icmp_code"], body = body[0], body[1], body[4:]
        packet = cls(
            src=ip_address(src), dst=ip_address(dst), ipproto=ipproto, ttl=ttl, payload=body, **fields
        )
        object.__setattr__(packet, "_data", data)
        return packet


def _as_frame(data: bytes) -> bytes:
    """An Ethernet frame as it is, or an IP packet in a frame whose MAC addresses are zero."""
    version = data[0] >> 4 if data else 0
    length = {4: int.from_bytes(data[2:4]), 6: int.from_bytes(data[4:6]) + _IP6.size}.get(version)
    if length is None or (length != len(data) and data[12:14] in _ETHERTYPES):
        return data
    return bytes(12) + _ETHERTYPES[version == 6] + data


@spelled_out
def ip(*, dst: str | IPAddress, ipproto: str | int, **fields: Unpack[IpFields]) -> Packet:
    """A packet of any protocol. Like the others here, it takes any field of `Packet`."""
    return Packet.from_dict({"dst": dst, "ipproto": ipproto, **fields})


@spelled_out
def udp(
    *, dst: str | IPAddress, sport: int = 49152, dport: int = 9, **fields: Unpack[DatagramFields]
) -> Packet:
    return ip(dst=dst, ipproto="udp", sport=sport, dport=dport, **fields)


@spelled_out
def tcp(
    *, dst: str | IPAddress, sport: int = 49152, dport: int = 80, **fields: Unpack[DatagramFields]
) -> Packet:
    """A SYN segment."""
    return ip(dst=dst, ipproto="tcp", sport=sport, dport=dport, **fields)


@spelled_out
def icmp(*, dst: str | IPAddress, **fields: Unpack[IcmpFields]) -> Packet:
    """ICMP of `dst`'s family: an echo request, unless `icmp_type` says otherwise."""
    six = ":" in str(dst)
    echo: IcmpFields = {"icmp_type": 128 if six else 8, "icmp_code": 0, "payload": bytes(4)}
    return ip(dst=dst, ipproto=_ICMP[six], **(echo | fields))
