"""Connections as the data plane lists them. They travel packed, since there may be millions."""

import struct
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Any

from routelet._protocol.backend import Where
from routelet.model import Connection, InvalidError, _convert, _names
from routelet.model._value import convert, refuse_unknown

# struct rl_connection_record: two tuples, the mark, status and masquerading interface, the expiry and state.
RECORD = struct.Struct("16s16sHHHBB" * 2 + "IHHQQ")
MASQUERADE_AT = 86
TCP_STATES = (
    "none", "syn_sent", "syn_recv", "established", "fin_wait", "close_wait", "last_ack", "time_wait", "close",
    "syn_sent2",
)  # fmt: skip

_FIELDS = (
    "src", "dst", "sport", "dport", "zone", "protocol", "family",
    "reply_src", "reply_dst", "reply_sport", "reply_dport", "", "", "", "mark", "status", "", "", "state",
)  # fmt: skip
_STATUS = {"replied": 0x2, "assured": 0x4, "snat": 0x10, "dnat": 0x20}
_KERNELS = 0x8000
_ICMP, _WITH_PORTS = (1, 58), (6, 17, 132, 136)
_SECOND = 1e9


def _u16(value: int) -> int:
    return _convert.integer(value, 0, 0xFFFF)


_KEYWORDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("src", "dst", "reply_src", "reply_dst"), _convert.address),
    **dict.fromkeys(("sport", "dport", "reply_sport", "reply_dport", "zone"), _u16),
    **dict.fromkeys(_STATUS, _convert.flag),
    "protocol": lambda value: _names.number_of(_convert.ip_protocol(value), _names.IP_PROTOCOLS),
    "family": lambda value: int(_convert.family(value) == "inet6"),
    "state": lambda value: TCP_STATES.index(_convert.choice(value, TCP_STATES[1:])),
    "mark": _convert.u32,
}


def selection(where: Where) -> bytes:
    """An `rl_connection_filter`. It leaves out the kernel's flows, which `conntrack -L` lists."""
    refuse_unknown(where, _KEYWORDS)
    mask, wanted = [*RECORD.unpack(bytes(RECORD.size))], [*RECORD.unpack(bytes(RECORD.size))]
    full, status, family = (
        RECORD.unpack(b"\xff" * RECORD.size),
        _FIELDS.index("status"),
        _FIELDS.index("family"),
    )
    mask[status] = _KERNELS
    families = set()
    for key, given in where.items():
        value = convert(key, _KEYWORDS[key], given)
        if key in _STATUS:
            mask[status] |= _STATUS[key]
            wanted[status] |= _STATUS[key] * value
            continue
        if key.endswith(("src", "dst")):
            families.add(int(value.version == 6))
            value = value.packed
        elif key == "family":
            families.add(value)
        at = _FIELDS.index(key)
        mask[at], wanted[at] = full[at], value
    if len(families) > 1:
        raise InvalidError("the selectors mix IPv4 and IPv6", "family")
    mask[family], wanted[family] = len(families), sum(families)
    return RECORD.pack(*mask) + RECORD.pack(*wanted)


def unpacked(records: bytes, now: int) -> Iterator[Connection]:
    for row in RECORD.iter_unpack(records):
        fields = dict(zip(_FIELDS, row, strict=True))
        size, protocol, status = (
            16 if fields.pop("family") & 1 else 4,
            fields["protocol"],
            fields.pop("status"),
        )
        del fields[""]
        for key in ("src", "dst", "reply_src", "reply_dst"):
            fields[key] = ip_address(fields[key][:size])
        if protocol not in _WITH_PORTS:
            fields |= dict.fromkeys(
                ("dport", "reply_sport", *("sport", "reply_dport") * (protocol not in _ICMP))
            )
        fields |= {
            "protocol": _names.name_of(protocol, _names.IP_PROTOCOLS),
            "state": TCP_STATES[fields["state"]] if fields["state"] else None,
            "expires": round((row[-2] - now) / _SECOND, 3),
        }
        fields |= {key: bool(status & bit) for key, bit in _STATUS.items()}
        yield Connection(**fields)
