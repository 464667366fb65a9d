"""What the tables can do (section 7.3.5.5). Each can do everything, so a request can only ask for less."""

from collections.abc import Iterator
from functools import cache
from struct import Struct

from routelet._features.openflow.wire import oxm
from routelet._features.openflow.wire.actions import INSTRUCTIONS
from routelet._features.openflow.wire.framing import TLV, entry, leading, tlv, tlvs
from routelet.model._flows.actions import ACTION_TYPES, TABLES
from routelet.model._flows.codes import Code
from routelet.model._flows.match import FIELDS
from routelet.model._flows.values import MAX_FLOWS

_TABLE = Struct("!B5x32sQQII")  # after its length
_LENGTH = Struct("!H")
_ALL_BITS = (1 << 64) - 1
_ID_SIZE = 4  # of a field, an action or an instruction

# The properties. The next type after each, but for match and wildcards, is the same for a table-miss flow,
# and a reply leaves it out when it is the same.
_INSTRUCTIONS, _NEXT_TABLES, _WRITE, _APPLY, _MATCH, _WILDCARDS, _WRITE_SET, _APPLY_SET = range(0, 16, 2)


@cache
def _common() -> dict[int, list[bytes]]:
    actions = [TLV.pack(type, _ID_SIZE) for type in sorted(ACTION_TYPES)]
    settable = [oxm.header(number) for number, field in FIELDS.items() if field.settable]
    return {
        _INSTRUCTIONS: [TLV.pack(type, _ID_SIZE) for type in INSTRUCTIONS],
        _WRITE: actions,
        _APPLY: actions,
        _MATCH: [oxm.header(number, masked=field.maskable) for number, field in FIELDS.items()],
        _WILDCARDS: [oxm.header(number) for number in FIELDS],
        _WRITE_SET: settable,
        _APPLY_SET: settable,
    }


def _properties(table: int) -> dict[int, list[bytes]]:
    properties = _common() | {_NEXT_TABLES: [bytes([later]) for later in range(table + 1, TABLES)]}
    if table == TABLES - 1:
        properties[_INSTRUCTIONS] = properties[_INSTRUCTIONS][1:]  # all but goto
    return properties


@cache
def encode() -> list[bytes]:
    return [
        entry(
            _TABLE.pack(table, b"", _ALL_BITS, _ALL_BITS, 0, MAX_FLOWS)
            + b"".join(tlv(type, b"".join(ids)) for type, ids in sorted(_properties(table).items()))
        )
        for table in range(TABLES)
    ]


def check_request(data: bytes) -> None:
    """Refuses a pipeline that needs what the switch lacks."""
    while data:
        length, rest = leading(_LENGTH, data, Code.BAD_FEATURES_LEN)
        if not _LENGTH.size + _TABLE.size <= length <= len(data):
            raise Code.BAD_FEATURES_LEN.refusal(f"a table has the length {length}")
        table, *_, properties = leading(_TABLE, rest[: length - _LENGTH.size])
        if table >= TABLES:
            raise Code.BAD_FEATURES_TABLE.refusal(f"there is no table {table}")
        offered = _properties(table)
        for type, value in tlvs(properties, Code.BAD_FEATURES_LEN, aligned=False):
            if type & ~1 not in offered or type in (_MATCH + 1, _WILDCARDS + 1):
                raise Code.BAD_FEATURES_TYPE.refusal(f"there is no property of the type {type}")
            if not {*_names(type, value)} <= {*_names(type, b"".join(offered[type & ~1]))}:
                raise Code.BAD_FEATURES_ARGUMENT.refusal(f"table {table} lacks some of property {type}")
        data = data[length:]


def _names(type: int, ids: bytes) -> Iterator[int]:
    """What the ids in a property name. Controllers differ in the lengths and masks that they give."""
    if type & ~1 == _NEXT_TABLES:
        return iter(ids)
    if len(ids) % _ID_SIZE:
        raise Code.BAD_FEATURES_LEN.refusal(f"property {type} has the length {len(ids)}")
    shift = 9 if type >= _MATCH else 16
    return (int.from_bytes(ids[at : at + _ID_SIZE]) >> shift for at in range(0, len(ids), _ID_SIZE))
