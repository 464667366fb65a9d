"""The header of every message, and the shapes that recur inside them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from struct import Struct
from typing import Any

from routelet.model import RouterError
from routelet.model._flows.codes import Code

VERSION = 4
HEADER = Struct("!BBHI")  # version, type, length and xid
TLV = Struct("!HH")  # type and length
MORE = 1  # in a multipart message's flags
NO_BUFFER = 0xFFFF_FFFF
MULTIPART = Struct("!HH4x")  # kind and flags
PAUSE = b""  # among the parts of a slow reply: nothing to send yet, but others may have a turn

_MAX_BODY = 0xFFFF - HEADER.size
_MAX_PART = _MAX_BODY - MULTIPART.size
_VERSION_BITMAP = 1  # the type of hello's one element


class Type(IntEnum):
    HELLO = 0
    ERROR = 1
    ECHO_REQUEST = 2
    ECHO_REPLY = 3
    EXPERIMENTER = 4
    FEATURES_REQUEST = 5
    FEATURES_REPLY = 6
    GET_CONFIG_REQUEST = 7
    GET_CONFIG_REPLY = 8
    SET_CONFIG = 9
    PACKET_IN = 10
    FLOW_REMOVED = 11
    PORT_STATUS = 12
    PACKET_OUT = 13
    FLOW_MOD = 14
    GROUP_MOD = 15
    PORT_MOD = 16
    TABLE_MOD = 17
    MULTIPART_REQUEST = 18
    MULTIPART_REPLY = 19
    BARRIER_REQUEST = 20
    BARRIER_REPLY = 21
    QUEUE_GET_CONFIG_REQUEST = 22
    QUEUE_GET_CONFIG_REPLY = 23
    ROLE_REQUEST = 24
    ROLE_REPLY = 25
    GET_ASYNC_REQUEST = 26
    GET_ASYNC_REPLY = 27
    SET_ASYNC = 28
    METER_MOD = 29


def message(type: Type, xid: int, body: bytes = b"", version: int = VERSION) -> bytes:
    return HEADER.pack(version, type, HEADER.size + len(body), xid) + body


def error(code: Code, xid: int, data: bytes, version: int = VERSION) -> bytes:
    """`data` is the refused message, or for a failed hello a sentence."""
    return message(Type.ERROR, xid, (TLV.pack(*code.value) + data)[:_MAX_BODY], version)


def multipart_reply(kind: int, xid: int, entries: Iterable[bytes]) -> Iterator[bytes]:
    """As many messages as the entries need."""
    part = bytearray()
    for entry in entries:
        if entry == PAUSE:
            yield PAUSE
        elif len(part) + len(entry) > _MAX_PART:
            yield message(Type.MULTIPART_REPLY, xid, MULTIPART.pack(kind, MORE) + part)
            part.clear()
        part += entry
    yield message(Type.MULTIPART_REPLY, xid, MULTIPART.pack(kind, 0) + part)


def entry(rest: bytes) -> bytes:
    """Puts its length before an entry of a multipart reply."""
    if (length := 2 + len(rest)) > _MAX_PART:
        raise Code.MULTIPART_BUFFER_OVERFLOW.refusal("an entry does not fit in a message")
    return length.to_bytes(2) + rest


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def tlv(type: int, value: bytes) -> bytes:
    """Its length leaves out the padding, as a match's and a property's do."""
    return padded(TLV.pack(type, TLV.size + len(value)) + value)


def tlvs(data: bytes, bad_length: Code, *, aligned: bool = True) -> Iterator[tuple[int, bytes]]:
    """Each type and value. They start at multiples of 8, and if `aligned` their lengths must say so."""
    at = 0
    while at < len(data):
        type, length = TLV.unpack_from(data, at) if at + TLV.size <= len(data) else (0, 0)
        if length < TLV.size or at + length > len(data) or (aligned and length % 8):
            raise bad_length.refusal(f"an element has the length {length}")
        yield type, data[at + TLV.size : at + length]
        at += length + -length % 8


def exactly(layout: Struct, data: bytes, bad_length: Code = Code.BAD_LEN) -> tuple[Any, ...]:
    if len(data) != layout.size:
        raise bad_length.refusal(f"{len(data)} bytes came where {layout.size} belong")
    return layout.unpack(data)


def leading(layout: Struct, data: bytes, bad_length: Code = Code.BAD_LEN) -> tuple[Any, ...]:
    """The fields at the start, and then the bytes that follow them."""
    return *exactly(layout, data[: layout.size], bad_length), data[layout.size :]


def bitmap(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in numbers)


HELLO = message(Type.HELLO, 0, tlv(_VERSION_BITMAP, bitmap([VERSION]).to_bytes(4)))


def speaks_our_version(version: int, hello: bytes) -> bool:
    """Section 6.3.1: a bitmap of versions decides, and without one the lower of the headers' versions."""
    with suppress(RouterError):  # what cannot be read in a hello is ignored
        for type, value in tlvs(hello, Code.BAD_LEN, aligned=False):
            if type == _VERSION_BITMAP:
                return bool(int.from_bytes(value[:4]) >> VERSION & 1)
    return version >= VERSION
