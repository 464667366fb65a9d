"""nf_tables' netlink messages, for what `nft` is too slow or too vague to tell."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pyroute2.netlink import NLM_F_CREATE

from routelet._daemon.kernel.netlink import HEADER, Netlink, Request, attributes, text
from routelet._features.firewall.listing import Key
from routelet._features.firewall.program import NEVER, VALUE_SIZE
from routelet._features.firewall.sets import Elements
from routelet._features.firewall.symbols import Type
from routelet._features.firewall.xtables import Extension

GET_RULE, NEW_ELEMENTS, GET_ELEMENTS, DELETE_ELEMENTS, NEW_GENERATION, GET_GENERATION, GET_OBJECT = (
    0xA07, 0xA0C, 0xA0D, 0xA0E, 0xA0F, 0xA10, 0xA13,
)  # fmt: skip

_GET_TABLE = 0xA01
_BATCH_BEGIN, _BATCH_END, _BATCH_HEADER = 0x10, 0x11, b"\0\0\0\x0a"
_FAMILIES = {1: "inet", 2: "ip", 3: "arp", 5: "netdev", 7: "bridge", 10: "ip6"}
_NUMBERS = {name: number for number, name in _FAMILIES.items()}
_BODY = HEADER.size + 4  # past struct nfgenmsg, which starts with a family
_NESTED = 0x8000
_MILLISECOND = 1_000_000
_ELEMENTS_AT_ONCE = 256

_TABLE, _SET, _ELEMENTS = 1, 2, 3  # a list of elements' attributes
_KEY, _DATA, _FLAGS, _TIMEOUT, _EXPIRATION, _KEY_END = 1, 2, 3, 4, 5, 10  # an element's
_VALUE, _INTERVAL_END = 1, 0x1
_HANDLE, _EXPRESSIONS = 3, 4  # a rule's
_TABLE_HANDLE = 4
_OBJECT_NAME, _OBJECT_TYPE, _OBJECT_DATA, _COUNTER = 2, 3, 4, 1


class Unreadable(Exception):
    """The change must be read from a listing."""


class Message(NamedTuple):
    kind: int
    family: str
    attributes: dict[int, bytes]
    port: int  # of the socket that asked for the change

    @classmethod
    def of(cls, raw: bytes) -> "Message":
        _, kind, _, _, port = HEADER.unpack_from(raw)
        return cls(kind, _FAMILIES.get(raw[HEADER.size], ""), dict(attributes(raw[_BODY:])), port)

    @property
    def table(self) -> Key:
        return self.family, text(self.attributes[_TABLE])

    @property
    def set(self) -> tuple[str, str, str]:
        return *self.table, text(self.attributes[_SET])

    @property
    def generation(self) -> int:
        return int.from_bytes(self.attributes[1])


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def generation(netlink: Netlink) -> int:
    raw = netlink.ask(Request(GET_GENERATION, bytes(4)))
    return Message.of(raw).generation if raw else 0  # a kernel without nf_tables has none


def table_handles(netlink: Netlink) -> dict[Key, int]:
    tables = map(Message.of, netlink.dump_raw(_GET_TABLE, bytes(4)))
    return {each.table: int.from_bytes(each.attributes[_TABLE_HANDLE]) for each in tables}


def _rules(netlink: Netlink) -> Iterator[tuple[Key, int, list[tuple[str, dict[int, bytes]]]]]:
    """Each one's table and handle, and its expressions' names and attributes."""
    for message in map(Message.of, netlink.dump_raw(GET_RULE, bytes(4))):
        each = (dict(attributes(raw)) for _, raw in attributes(message.attributes.get(_EXPRESSIONS, b"")))
        expressions = [(text(parts[1]), dict(attributes(parts.get(2, b"")))) for parts in each]
        yield message.table, int.from_bytes(message.attributes[_HANDLE]), expressions


def extensions(netlink: Netlink) -> dict[tuple[Key, int | None], list[Extension]]:
    return {
        (table, handle): [
            Extension(text(data[1]), int.from_bytes(data[2]), data[3], table[0])
            for name, data in expressions
            if name in ("match", "target")
        ]
        for table, handle, expressions in _rules(netlink)
    }


def counters(netlink: Netlink) -> dict[tuple[Key, object, int], tuple[int, int]]:
    """Packets and bytes, by table, by rule's handle or counter's name, and by place among the rule's."""
    found: dict[tuple[Key, object, int], dict[int, bytes]] = {}
    for table, handle, expressions in _rules(netlink):
        found |= {
            (table, handle, n): data
            for n, data in enumerate(d for name, d in expressions if name == "counter")
        }
    for message in map(Message.of, netlink.dump_raw(GET_OBJECT, bytes(4))):
        if int.from_bytes(message.attributes[_OBJECT_TYPE]) == _COUNTER:
            found[message.table, text(message.attributes[_OBJECT_NAME]), 0] = dict(
                attributes(message.attributes[_OBJECT_DATA])
            )
    return {key: (int.from_bytes(data[2]), int.from_bytes(data[1])) for key, data in found.items()}


def _values(types: Sequence[Type], nested: bytes, ranged: bool) -> list[int]:
    """In a concatenation, each field is padded to four bytes."""
    data, values, at = dict(attributes(nested)).get(_VALUE, b""), [], 0
    for type in types:
        if not type.order or (ranged and type.order != "big"):
            raise Unreadable
        values.append(int.from_bytes(data[at : at + type.bits // 8], type.order))
        at += -(-type.bits // 32) * 4
    if -(-len(data) // 4) * 4 != at:
        raise Unreadable
    return values


def records(
    message: Message, elements: Elements, now: int, open_starts: list[dict[int, bytes]]
) -> Iterator[tuple[bytes, bytes]]:
    """What `Elements.record` gives for each that it adds or deletes.

    A plain interval comes as its start and then its end, perhaps in the next message, so `open_starts` lasts.
    """
    if elements.has_verdicts:
        raise Unreadable
    paired = elements.ranged and len(elements.keys) == 1
    for _, raw in attributes(message.attributes[_ELEMENTS]):
        element = dict(attributes(raw))
        if _KEY not in element:  # a catch-all
            raise Unreadable
        lows = highs = _values(elements.keys, element[_KEY], elements.ranged)
        is_end = int.from_bytes(element.get(_FLAGS, b"")) & _INTERVAL_END
        if message.kind == DELETE_ELEMENTS:
            if is_end:
                continue
        elif paired and not is_end:
            open_starts.append(element)
            continue
        elif paired:
            if not open_starts and not lows[0]:  # the gap below the first interval
                continue
            if len(open_starts) != 1:
                raise Unreadable
            element, highs = open_starts.pop(), [lows[0] - 1]
            lows = _values(elements.keys, element[_KEY], True)
        if _KEY_END in element:
            highs = _values(elements.keys, element[_KEY_END], True)
        data = (
            _values(elements.data, element[_DATA], False)
            if _DATA in element and elements.data
            else [0] * len(elements.data)
        )
        left = int.from_bytes(element.get(_EXPIRATION) or element.get(_TIMEOUT, b""))
        expires = 0 if message.kind == DELETE_ELEMENTS else now + left * _MILLISECOND if left else NEVER
        yield elements.record([*zip(lows, highs, strict=True)], [(value, value) for value in data], expires)


def _about(elements: Elements) -> bytes:
    set = elements.set
    names = _attribute(_TABLE, set.table.encode() + b"\0") + _attribute(_SET, set.name.encode() + b"\0")
    return bytes([_NUMBERS[set.family], 0, 0, 0]) + names


def dump(netlink: Netlink, elements: Elements, now: int) -> dict[bytes, bytes]:
    """Of a set that has no intervals."""
    messages = map(Message.of, netlink.stream(GET_ELEMENTS, _about(elements)))
    return dict(record for message in messages for record in records(message, elements, now, []))


def _encoded(elements: Elements, record: bytes, now: int, deleting: bool) -> bytes:
    values = [
        int.from_bytes(record[at : at + VALUE_SIZE], "little") for at in range(0, len(record), VALUE_SIZE)
    ]

    def field(kind: int, types: Sequence[Type], numbers: Iterable[int]) -> bytes:
        parts = [
            number.to_bytes(type.bits // 8, type.order or "big")
            for type, number in zip(types, numbers, strict=False)
        ]
        data = parts[0] if len(parts) == 1 else b"".join(part + bytes(-len(part) % 4) for part in parts)
        return _attribute(kind | _NESTED, _attribute(_VALUE, data))

    body, expires = field(_KEY, elements.keys, values), values[-1] & NEVER
    if elements.data and not deleting:
        body += field(_DATA, elements.data, values[len(elements.keys) :: 2])
    if expires != NEVER and not deleting:
        body += _attribute(_TIMEOUT, max((expires - now) // _MILLISECOND, 1).to_bytes(8))
    return _attribute(1 | _NESTED, body)


def change(
    netlink: Netlink, elements: Elements, kind: int, changed: Sequence[bytes], now: int
) -> list[bytes]:
    """Adds or deletes these records' elements. Returns those that were not refused, as by a full set."""
    accepted: list[bytes] = []
    for at in range(0, len(changed), _ELEMENTS_AT_ONCE):
        some = changed[at : at + _ELEMENTS_AT_ONCE]
        listed = b"".join(_encoded(elements, record, now, kind == DELETE_ELEMENTS) for record in some)
        request = Request(
            kind,
            _about(elements) + _attribute(_ELEMENTS | _NESTED, listed),
            NLM_F_CREATE * (kind == NEW_ELEMENTS),
        )
        if not netlink.send(
            [Request(_BATCH_BEGIN, _BATCH_HEADER), request, Request(_BATCH_END, _BATCH_HEADER)]
        ):
            accepted += some
    return accepted
