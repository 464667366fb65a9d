"""IP packets as plain values, made and read without Scapy, which is too slow for a hundred thousand."""

import struct
from ipaddress import ip_address
from typing import NamedTuple

TCP, UDP, FRAGMENT = 6, 17, 44
ICMP = {4: 1, 6: 58}
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
ECHO, ECHO_REPLY = {4: 8, 6: 128}, {4: 0, 6: 129}
REDIRECT = 5  # in IPv4
PORT_UNREACHABLE = {4: (3, 3), 6: (1, 4)}
ERRORS = {4: (3, 11), 6: (1, 2, 3)}


def checksum(data):
    """A sum of words is their value modulo 0xffff (RFC 1071). Over intact data this is 0."""
    return -int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF


class Datagram(NamedTuple):
    """`body` starts with the transport header."""

    src: bytes
    dst: bytes
    protocol: int
    body: bytes
    ttl: int = 64
    tos: int = 0
    df: bool = False

    @property
    def version(self):
        return 4 if len(self.src) == 4 else 6

    @property
    def is_icmp(self):
        return self.protocol == ICMP[self.version]

    @property
    def ports(self):
        """An echo's id stands for both."""
        if self.is_icmp:
            return struct.unpack_from("!H", self.body, 4) * 2
        return struct.unpack_from("!HH", self.body) if self.protocol in (TCP, UDP) else (0, 0)

    def _checksum_at(self):
        return 2 if self.is_icmp else {TCP: 16, UDP: 6}.get(self.protocol)

    def _sum(self, body):
        pseudo = self.src + self.dst + struct.pack("!HH", self.protocol, len(body))
        return checksum(body if self.protocol == ICMP[4] else pseudo + body)

    def summed(self):
        if (at := self._checksum_at()) is None:
            return self
        total = self._sum(self.body[:at] + bytes(2) + self.body[at + 2 :])
        return self._replace(
            body=self.body[:at] + (total or 0xFFFF * (self.protocol == UDP)).to_bytes(2) + self.body[at + 2 :]
        )

    def is_intact(self):
        return self._checksum_at() is None or not self._sum(self.body)

    def _packet(self, payload, protocol, fragment=0, id=0):
        if self.version == 6:
            return (
                struct.pack("!IHBB", 6 << 28 | self.tos << 20, len(payload), protocol, self.ttl)
                + self.src
                + self.dst
                + payload
            )
        flags = fragment | 0x4000 * self.df
        header = (
            struct.pack("!BBHHHBBH", 0x45, self.tos, 20 + len(payload), id, flags, self.ttl, protocol, 0)
            + self.src
            + self.dst
        )
        return header[:10] + checksum(header).to_bytes(2) + header[12:] + payload

    def __bytes__(self):
        return self._packet(self.body, self.protocol)

    def fragment(self, start, end, id):
        more = end < len(self.body)
        if self.version == 4:
            return self._packet(self.body[start:end], self.protocol, start // 8 | 0x2000 * more, id)
        return self._packet(
            struct.pack("!BxHI", self.protocol, start | more, id) + self.body[start:end], FRAGMENT
        )

    def fragments(self, size, id):
        return [self.fragment(at, at + size, id) for at in range(0, len(self.body), size)]

    def quoted(self):
        """What an ICMP error quotes, or else None."""
        return parse(self.body[8:])[0] if self.is_icmp and self.body[0] in ERRORS[self.version] else None

    def __repr__(self):
        ends = f"{ip_address(self.src)} > {ip_address(self.dst)}"
        body = f"[{len(self.body)}] {self.body[:48].hex(' ', -4)}"
        return f"{ends} proto {self.protocol} ttl {self.ttl} tos {self.tos} {body}"


def parse(packet):
    """The datagram, and if it is only a fragment its id, its offset, and whether more follow."""
    if packet[0] >> 4 == 4:
        _, tos, length, id, flags, ttl, protocol, _, src, dst = struct.unpack_from("!BBHHHBBH4s4s", packet)
        piece = (id, (flags & 0x1FFF) * 8, bool(flags & 0x2000)) if flags & 0x3FFF else None
        return Datagram(src, dst, protocol, packet[20:length], ttl, tos), piece
    word, length, protocol, ttl, src, dst = struct.unpack_from("!IHBB16s16s", packet)
    body, piece = packet[40 : 40 + length], None
    if protocol == FRAGMENT:
        protocol, offset, id = struct.unpack_from("!BxHI", body)
        body, piece = body[8:], (id, offset & ~7, bool(offset & 1))
    return Datagram(src, dst, protocol, body, ttl, word >> 20 & 0xFF), piece


def reassembled(packets):
    """The whole datagrams, and as they are any fragments that make none."""
    pieces = {}
    for datagram, piece in map(parse, packets):
        if piece:
            pieces.setdefault((datagram.src, datagram.dst, piece[0]), []).append((*piece[1:], datagram))
        else:
            yield datagram
    for each in map(sorted, pieces.values()):
        body = b"".join(datagram.body for _, _, datagram in each)
        if not each[-1][1] and each[-1][0] + len(each[-1][2].body) == len(body):
            yield each[0][2]._replace(body=body)
        else:
            yield from (datagram._replace(protocol=FRAGMENT) for _, _, datagram in each)


def udp(src, dst, sport, dport, data=b"data", **fields):
    return Datagram(
        src, dst, UDP, struct.pack("!4H", sport, dport, 8 + len(data), 0) + data, **fields
    ).summed()


def tcp(src, dst, sport, dport, flags, seq=0, ack=0, window=8192, options=b"", data=b"", **fields):
    header = struct.pack(
        "!HHIIBBHI", sport, dport, seq % 2**32, ack % 2**32, 5 + len(options) // 4 << 4, flags, window, 0
    )
    return Datagram(src, dst, TCP, header + options + data, **fields).summed()


def icmp(src, dst, type, code=0, word=0, data=b"", **fields):
    return Datagram(
        src, dst, ICMP[4 if len(src) == 4 else 6], struct.pack("!BBHI", type, code, 0, word) + data, **fields
    ).summed()
