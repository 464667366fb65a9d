"""The ARP (RFC 826) and neighbour discovery (RFC 4861) messages that a lab host sends and reads."""

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from routelet.model._convert import IPAddress
from routelet.packet import Packet, _as_frame, icmp

BROADCAST = b"\xff" * 6
ETHERTYPE_ARP = b"\x08\x06"

_ARP = struct.Struct("!6sH6s4s6s4s")
_ETHERNET_AND_IPV4 = bytes.fromhex("0001 0800 06 04")
_REQUEST, _REPLY = 1, 2
_SOLICITATION, _ADVERTISEMENT = 135, 136
_OVERRIDE, _SOLICITED_OVERRIDE = b"\x20\0\0\0", b"\x60\0\0\0"
_SOURCE_LLADDR, _TARGET_LLADDR = b"\x01\x01", b"\x02\x01"
_ALL_NODES = IPv6Address("ff02::1")
_SOLICITED_NODE = IPv6Address("ff02::1:ff00:0").packed[:13]


class Message(NamedTuple):
    """It says that `sender` is at `mac` and, unless it is an answer, asks who has `wanted`."""

    sender: IPAddress
    mac: bytes
    wanted: IPAddress | None = None


def group_mac(group: IPAddress) -> bytes:
    """RFC 1112 6.4 and RFC 2464 7."""
    if group.version == 4:
        return b"\x01\x00\x5e" + (int(group) & 0x7F_FFFF).to_bytes(3)
    return b"\x33\x33" + group.packed[12:]


def read_arp(body: bytes) -> Message | None:
    if len(body) < _ARP.size or not body.startswith(_ETHERNET_AND_IPV4):
        return None
    _, operation, mac, sender, _, target = _ARP.unpack_from(body)
    return Message(IPv4Address(sender), mac, IPv4Address(target) if operation == _REQUEST else None)


def read_nd(packet: Packet, mac: bytes) -> Message | None:
    """`mac` is the frame's source, which stands in for an option that is missing."""
    if packet.ipproto != "ipv6-icmp" or packet.icmp_type not in (_SOLICITATION, _ADVERTISEMENT):
        return None
    if len(packet.payload) < 20 or packet.src is None:
        return None
    target, option = IPv6Address(packet.payload[4:20]), packet.payload[20:28]
    if len(option) == 8 and option.startswith((_SOURCE_LLADDR, _TARGET_LLADDR)):
        mac = option[2:]
    return Message(packet.src, mac, target) if packet.icmp_type == _SOLICITATION else Message(target, mac)


def request(own: IPAddress, mac: bytes, wanted: IPAddress) -> bytes:
    if wanted.version == 4:
        body = _ARP.pack(_ETHERNET_AND_IPV4, _REQUEST, mac, own.packed, bytes(6), wanted.packed)
        return BROADCAST + mac + ETHERTYPE_ARP + body
    group = IPv6Address(_SOLICITED_NODE + wanted.packed[13:])
    payload = bytes(4) + wanted.packed + _SOURCE_LLADDR + mac
    return group_mac(group) + mac + _nd(_SOLICITATION, own, group, payload)


def reply(own: IPAddress, mac: bytes, to: Message) -> bytes:
    if own.version == 4:
        body = _ARP.pack(_ETHERNET_AND_IPV4, _REPLY, mac, own.packed, to.mac, to.sender.packed)
        return to.mac + mac + ETHERTYPE_ARP + body
    body = own.packed + _TARGET_LLADDR + mac
    if to.sender.is_unspecified:  # it is checking that the address is free
        return group_mac(_ALL_NODES) + mac + _nd(_ADVERTISEMENT, own, _ALL_NODES, _OVERRIDE + body)
    return to.mac + mac + _nd(_ADVERTISEMENT, own, to.sender, _SOLICITED_OVERRIDE + body)


def _nd(kind: int, src: IPAddress, dst: IPAddress, payload: bytes) -> bytes:
    return _as_frame(bytes(icmp(src=src, dst=dst, icmp_type=kind, ttl=255, payload=payload)))[12:]
