"""Connections as the data plane lists them. They travel packed, since there may be millions."""

import struct
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from typing import Any, cast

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

_TUPLE = ("src", "dst", "sport", "dport", "zone", "protocol", "family")
_FIELDS = (*_TUPLE, *(f"reply_{key}" for key in _TUPLE), "mark", "status", "masquerade", "expires", "state")
_ADDRESSES = ("src", "dst", "reply_src", "reply_dst")
_PORTS = ("sport", "dport", "reply_sport", "reply_dport")
_STATUS = {"replied": 0x2, "assured": 0x4, "snat": 0x10, "dnat": 0x20}
_KERNELS = 0x8000  # in the status: the flow is the kernel's
_ICMP, _WITH_PORTS = (1, 58), (6, 17, 132, 136)
_SECOND = 1e9


_KEYWORDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(_ADDRESSES, _convert.address),
    **dict.fromkeys((*_PORTS, "zone"), _convert.u16),
    **dict.fromkeys(_STATUS, _convert.flag),
    "protocol": lambda value: _names.number_of(_convert.ip_protocol(value), _names.IP_PROTOCOLS),
    "family": lambda value: int(_convert.family(value) == "inet6"),
    "state": lambda value: TCP_STATES.index(_convert.choice(value, TCP_STATES[1:])),
    "mark": _convert.u32,
}


def _by_name(row: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(_FIELDS, row, strict=True))


_ZEROS, _ONES = (_by_name(RECORD.unpack(byte * RECORD.size)) for byte in (b"\0", b"\xff"))


def selection(where: Where) -> bytes:
    """An `rl_connection_filter`. It leaves out the kernel's flows, which `conntrack -L` lists."""
    refuse_unknown(where, _KEYWORDS)
    mask, wanted, families = _ZEROS | {"status": _KERNELS}, _ZEROS.copy(), set()
    for key, given in where.items():
        value = convert(key, _KEYWORDS[key], given)
        if key in _STATUS:
            mask["status"] |= _STATUS[key]
            wanted["status"] |= _STATUS[key] * value
        elif key == "family":
            families.add(value)
        elif key in _ADDRESSES:
            families.add(int(value.version == 6))
            mask[key], wanted[key] = _ONES[key], value.packed
        else:
            mask[key], wanted[key] = _ONES[key], value
    if len(families) > 1:
        raise InvalidError("the selectors mix IPv4 and IPv6", "family")
    if families:
        mask["family"], wanted["family"] = 1, families.pop()
    return RECORD.pack(*mask.values()) + RECORD.pack(*wanted.values())


def unpacked(records: bytes, now: int) -> Iterator[Connection]:
    for record in map(_by_name, RECORD.iter_unpack(records)):
        size, protocol = 16 if record["family"] & 1 else 4, record["protocol"]
        ports = _PORTS if protocol in _WITH_PORTS else ("sport", "reply_dport") if protocol in _ICMP else ()
        fields = {
            **{key: ip_address(record[key][:size]) for key in _ADDRESSES},
            **{key: record[key] if key in ports else None for key in _PORTS},
            **{key: bool(record["status"] & bit) for key, bit in _STATUS.items()},
        }
        yield Connection(
            protocol=_names.name_of(protocol, _names.IP_PROTOCOLS),
            state=TCP_STATES[record["state"]] if record["state"] else None,
            mark=record["mark"],
            zone=record["zone"],
            expires=round((record["expires"] - now) / _SECOND, 3),
            **cast(Any, fields),
        )
