"""A lab host's interface: it frames packets, and answers ARP and neighbour solicitations."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from routelet.lab._link import Attachment
from routelet.model import Interface, InvalidError
from routelet.packet import Packet, _as_frame, icmp

if TYPE_CHECKING:
    from routelet._engine._native import Port

_ARP = struct.Struct("!8s6s4s6s4s")
_ARP_REQUEST = bytes.fromhex("0001 0800 06 04 0001")
_ARP_REPLY = bytes.fromhex("0001 0800 06 04 0002")
_ETHERTYPE_ARP = b"\x08\x06"
_SOLICITATION, _ADVERTISEMENT = 135, 136
_SOLICITED_OVERRIDE = b"\x60\0\0\0"
_TARGET_LLADDR = b"\x02\x01"


def _mac_bytes(interface: Interface) -> bytes:
    return bytes.fromhex(str(interface.mac).replace(":", ""))


class Nic:
    def __init__(self, interface: Interface, port: Port, peer: Attachment) -> None:
        self.interface = interface
        self.port = port
        self._peer = peer
        self._mac = _mac_bytes(interface)
        self._own = {address.ip.packed for address in interface.addresses}

    def send(self, data: bytes) -> None:
        """A link has one other end, so a packet needs no resolving: it goes to the peer's MAC address."""
        frame = _as_frame(data)
        if not any(frame[:12]):
            frame = _mac_bytes(self._peer.node._interface(self._peer.name)) + self._mac + frame[12:]
        self.port.send(frame)

    def receive(self) -> Iterator[Packet | None]:
        """One item for each frame: the IP packet if it is for the host, and otherwise None."""
        while frame := self.port.receive():
            yield self._take(frame)

    def _take(self, frame: bytes) -> Packet | None:
        sender, ethertype, body = frame[6:12], frame[12:14], frame[14:]
        if ethertype == _ETHERTYPE_ARP and len(body) >= _ARP.size:
            header, _, asker, _, target = _ARP.unpack_from(body)
            if header == _ARP_REQUEST and target in self._own:
                self.port.send(
                    sender + self._mac + ethertype + _ARP.pack(_ARP_REPLY, self._mac, target, sender, asker)
                )
            return None
        try:
            packet = Packet.parse(body)
        except InvalidError:
            return None
        if packet.ipproto == "ipv6-icmp" and packet.icmp_type == _SOLICITATION:
            self._advertise(packet, sender)
            return None
        return packet if frame[:6] == self._mac else None

    def _advertise(self, solicitation: Packet, asker: bytes) -> None:
        target = solicitation.payload[4:20]
        for address in self.interface.addresses:
            if address.ip.packed == target and solicitation.src:
                payload = _SOLICITED_OVERRIDE + target + _TARGET_LLADDR + self._mac
                answer = icmp(
                    src=address.ip, dst=solicitation.src, icmp_type=_ADVERTISEMENT, ttl=255, payload=payload
                )
                self.port.send(asker + self._mac + _as_frame(bytes(answer))[12:])
