"""Matches, and the OXM fields that they and set-field are made of (section 7.2.3)."""

from collections.abc import Iterable
from struct import Struct

from routelet._features.openflow.wire.framing import TLV, tlv
from routelet.model._flows.codes import Code
from routelet.model._flows.match import FIELDS, Match

HEADER = Struct("!HBB")  # class, the field's number above a bit for a mask, and length
BASIC = 0x8000  # the class of the specification's own fields
_OXM = 1  # the type of a match


def header(number: int, *, masked: bool = False) -> bytes:
    return HEADER.pack(BASIC, number << 1 | masked, FIELDS[number].size << masked)


def encode_field(number: int, value: int, mask: int | None = None) -> bytes:
    size = FIELDS[number].size
    if mask is None:
        return header(number) + value.to_bytes(size)
    return header(number, masked=True) + value.to_bytes(size) + mask.to_bytes(size)


def encode_match(fields: Iterable[tuple[int, int, int | None]]) -> bytes:
    return tlv(_OXM, b"".join(encode_field(*each) for each in fields))


def decode_match(data: bytes) -> tuple[Match, bytes]:
    """The match at the start, and what follows its padding."""
    if len(data) < 8:
        raise Code.BAD_LEN.refusal("the message ends before its match")
    type, end = TLV.unpack_from(data)
    if type != _OXM:
        raise Code.BAD_MATCH_TYPE.refusal(f"a match has the type {type}")
    if end < TLV.size or (padded_end := end + -end % 8) > len(data):
        raise Code.BAD_MATCH_LEN.refusal(f"a match has the length {end}")
    fields: list[tuple[int, int, int | None]] = []
    at = TLV.size
    while at < end:
        if (start := at + HEADER.size) > end:
            raise Code.BAD_MATCH_LEN.refusal("a match ends inside a field")
        kind, number, length = HEADER.unpack_from(data, at)
        number, masked, at = number >> 1, number & 1, start + length
        if kind != BASIC or not (field := FIELDS.get(number)):
            raise Code.BAD_FIELD.refusal(f"there is no field {number} of the class {kind:#x}")
        if length != field.size << masked or at > end:
            raise Code.BAD_MATCH_LEN.refusal(f"{field.name} has the length {length}")
        middle = start + field.size
        mask = int.from_bytes(data[middle:at]) if masked else None
        fields.append((number, int.from_bytes(data[start:middle]), mask))
    return Match.of(fields), data[padded_end:]
