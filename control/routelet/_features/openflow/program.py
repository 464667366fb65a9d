"""Packs what the switch holds into the forms of dataplane/features/openflow/spec.h.

A group or a meter is named there by its place among the objects, which `places` gives by id.
"""

import functools
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from routelet._engine import _native
from routelet._engine.timekeeping import SECOND
from routelet.model import Flow, Group, Meter
from routelet.model._flows import actions as a
from routelet.model._flows.actions import Action, Instructions
from routelet.model._flows.match import FIELDS
from routelet.model._flows.values import BURST, DROP, GROUP_TYPES, PKTPS

# enum rl_flow_op_type
_TYPES = {
    a.POP_VLAN: 0,
    a.PUSH_VLAN: 1,
    a.DEC_NW_TTL: 2,
    a.SET_NW_TTL: 3,
    a.SET_FIELD: 4,
    a.GROUP: 44,
    a.OUTPUT: 45,
}
_METER, _CLEAR, _WRITE, _METADATA, _GOTO, _END = range(46, 52)

_OP = struct.Struct("<HHI")
_FLOW_END = struct.Struct("<HHIQ")
_HEAD = struct.Struct("<IHH")  # of a group or a meter, and also a port
_BUCKET = struct.Struct("<IIIIQ")
_BAND = struct.Struct("<IHHQQQ")
_TICKS, _PRICE_SHIFT = 16 * SECOND, 16
_DEEPEST = 1 << 60  # ticks, which are over two years


def _op(type: int, argument: int = 0, rest: bytes = b"") -> bytes:
    cells = -(-len(rest) // _OP.size)
    return _OP.pack(type, 1 + cells, argument) + rest.ljust(cells * _OP.size, b"\0")


def _type_of(action: Action) -> int:
    return _TYPES[action.type] + (action.argument if action.type == a.SET_FIELD else 0)


def _action(action: Action, places: Mapping[int, int]) -> bytes:
    if action.type == a.SET_FIELD:
        return _op(_type_of(action), 0, action.value.to_bytes(FIELDS[action.argument].size))
    return _op(_type_of(action), places[action.argument] if action.type == a.GROUP else action.argument)


def _actions(actions: Iterable[Action], places: Mapping[int, int]) -> bytes:
    return b"".join(_action(each, places) for each in actions if each.type in _TYPES)


def _as_set(actions: Iterable[Action]) -> list[Action]:
    """The last of each type, in the order in which they run. A group takes the place of an output."""
    latest = {_type_of(each): each for each in actions if each.type in _TYPES}
    if _TYPES[a.GROUP] in latest:
        latest.pop(_TYPES[a.OUTPUT], None)
    return [latest[type] for type in sorted(latest)]


def action_list(actions: Iterable[Action], places: Mapping[int, int]) -> bytes:
    return _actions(actions, places) + _op(_END)


@functools.lru_cache(maxsize=4096)
def _instructions(given: Instructions, meter: int, groups: tuple[int, ...]) -> bytes:
    places = dict(zip(given.groups, groups, strict=True))
    ops = [_op(_METER, meter)] * bool(meter) + [_actions(given.apply, places)] + [_op(_CLEAR)] * given.clear
    if given.write:
        ops.append(_op(_WRITE, 0, _actions(_as_set(given.write), places)))
    if given.metadata:
        value, mask = given.metadata
        ops.append(_op(_METADATA, 0, struct.pack(">QQ", value & mask, mask)))
    return b"".join(ops) + (b"" if given.goto is None else _op(_GOTO, given.goto))


def flow(value: Flow, meter: int, groups: tuple[int, ...]) -> bytes:
    """`meter` and `groups` are the places of those that its instructions name."""
    is_table_miss = not (value.priority or value.match.mask)
    return _instructions(value.actions, meter, groups) + _FLOW_END.pack(_END, 2, is_table_miss, value.cookie)


def group(value: Group, counters: Sequence[int], places: Mapping[int, int]) -> bytes:
    heads, programs = _HEAD.pack(counters[0], GROUP_TYPES.index(value.type), len(value.buckets)), b""
    start = _HEAD.size + len(value.buckets) * _BUCKET.size
    for bucket, counter in zip(value.buckets, counters[1:], strict=True):
        watched = places.get(bucket.watch_group, 0)
        heads += _BUCKET.pack(counter, bucket.weight, bucket.watch_port, watched, start + len(programs))
        programs += action_list(_as_set(bucket.actions), places)
    return heads + programs


def meter(value: Meter, counters: Sequence[int]) -> bytes:
    counts_bytes = not value.flags & PKTPS
    packed = _HEAD.pack(counters[0], counts_bytes, len(value.bands))
    for band, counter in sorted(zip(value.bands, counters[1:], strict=True), key=lambda each: each[0].rate):
        price = (_TICKS << _PRICE_SHIFT) // (band.rate * 125 if counts_bytes else band.rate)
        burst = (value.flags & BURST and band.burst_size) or band.rate
        depth = min(_TICKS * burst // band.rate, _DEEPEST)
        packed += _BAND.pack(counter, band.type == DROP, band.prec_level, price, depth, 0)
    return packed


class Attachment(NamedTuple):
    """An interface as a port of the switch."""

    name: str
    id: int
    port: int  # the router's number for its port
    mac: str
    up: bool
    config: int = 0


class Settings(NamedTuple):
    standalone: bool = True
    drop_fragments: bool = False
    packet_ins: bool = False
    invalid_ttl: bool = False
    ports: Mapping[int, Attachment] = {}  # by OpenFlow's number

    def pack(self) -> bytes:
        rows, by_number = [bytes(_HEAD.size)] * _native.MAX_PORTS, bytearray(max(self.ports, default=0) + 1)
        for number, each in self.ports.items():
            rows[each.port], by_number[number] = _HEAD.pack(number, each.id, each.config), each.port
        port_limit = max((each.port + 1 for each in self.ports.values()), default=0)
        return struct.pack("<????HH", *self[:4], port_limit, len(by_number)) + b"".join(rows) + by_number
