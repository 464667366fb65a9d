"""The data plane's instructions. features/firewall/spec.h says what each means."""

import struct
from enum import IntEnum, IntFlag
from typing import NamedTuple

REGISTERS, MOST_JUMPS = 32, 16
ALL_BITS = (1 << 128) - 1
NEVER = (1 << 64) - 1
SECOND = 1_000_000_000
VALUE_SIZE = 16

_OPERATION = struct.Struct("<6BHII16s16s16s")


class Source(IntEnum):
    (
        ZERO, ABSENT, REGISTER, LINK, NETWORK, TRANSPORT, TCP_OPTION, EXTENSION, PROTOCOL, NEXT_HEADER,
        LENGTH, TTL, FRAGMENT, MARK, IIF, OIF, SDIF, PACKET_TYPE, DECRYPTED, CT_STATE, XT_STATE, CT_STATUS,
        CT_DIRECTION, CT_MARK, CT_ZONE, CT_PROTOCOL, CT_ADDRESS, CT_PORT, FIB_OIF, FIB_TYPE, PATH_MSS, RANDOM,
        SEQUENCE, HASH,
    ) = range(34)  # fmt: skip


class Code(IntEnum):
    (
        TEST, LOAD, AND, OR, XOR, PLUS, SET_MARK, SET_CT_MARK, SET_ZONE, SET_DSCP, CLAMP_MSS, VERDICT,
        LOOKUP, ADD, UPDATE, DELETE, COUNT, LIMIT, QUOTA, LOG, NOTRACK, REJECT, NAT, UNSUPPORTED, INDEXED,
    ) = range(25)  # fmt: skip


class Stage(IntEnum):
    CHAIN, NAT_CHAIN, REASSEMBLE, RECOGNISE, TRACK, TRANSLATE = range(6)


class Nat(IntFlag):
    ADDRESSES, PORTS, INTERFACE, RANDOM, PERSISTENT, NETMAP = 0x1, 0x2, 0x4, 0x8, 0x10, 0x20


VERDICTS = ("continue", "accept", "drop", "jump", "goto", "return")
HOOKS = ("prerouting", "input", "forward", "output", "postrouting")
TRANSIT_HOOKS = ("prerouting", "forward", "postrouting")
FIB_FLAGS = {"saddr": 0x1, "daddr": 0x2, "mark": 0x4, "iif": 0x8, "oif": 0x10}


class Unsupported(Exception):
    """What the data plane cannot run. The argument names it."""


def packed(value: int) -> bytes:
    return value.to_bytes(VALUE_SIZE, "little")


class Op(NamedTuple):
    code: Code
    source: Source = Source.ZERO
    reg: int = 0
    size: int = 0
    shift: int = 0
    invert: bool = False
    offset: int = 0
    object: int = 0
    mask: int = 0
    low: int = 0
    high: int = 0

    def pack(self, next_rule: int = 0, *, last: bool = False) -> bytes:
        values = map(packed, (self.mask, self.low, self.high))
        return _OPERATION.pack(
            *self[:5], self.invert | last << 1, self.offset, self.object, next_rule, *values
        )

    def needs_tracking(self) -> bool:
        return Source.CT_STATE <= self.source <= Source.CT_PORT or self.code in (Code.SET_CT_MARK, Code.NAT)
