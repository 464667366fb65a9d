"""The prefixes of an MRT RIB dump (RFC 6396, RFC 8050), including OpenBGPD's table-mp (RFC 6396, B.2.6.1).

The MRT libraries decode every peer's attributes, which takes minutes for a full dump. Only the prefix at the
start of each record is needed here.
"""

import struct
from collections.abc import Iterable, Iterator
from socket import AF_INET, AF_INET6, inet_ntop

from routelet._formats.files import DamagedError
from routelet.model import ConfigError

_HEADER = struct.Struct("!4xHHI")
_TABLE_DUMP, _TABLE_DUMP_V2, _BGP4MP, _BGP4MP_ET = _KINDS = 12, 13, 16, 17
_TABLE_MP = (_BGP4MP, 2)
_GENERIC = ((_TABLE_DUMP_V2, 6), (_TABLE_DUMP_V2, 12))
_MAX_RECORD = 16 << 20
_MAX_HEAD = 320  # of a record, that can precede the end of its prefix
_V4, _V6 = (AF_INET, 4), (AF_INET6, 16)
_UNICAST = {
    (_TABLE_DUMP, 1): _V4, (_TABLE_DUMP, 2): _V6,
    (_TABLE_DUMP_V2, 2): _V4, (_TABLE_DUMP_V2, 4): _V6,
    (_TABLE_DUMP_V2, 8): _V4, (_TABLE_DUMP_V2, 10): _V6,  # with ADD-PATH
}  # fmt: skip
_UNICAST_AFI_SAFI = {b"\0\1\1": _V4, b"\0\2\1": _V6}


def begins(head: bytes) -> bool:
    if len(head) < _HEADER.size:
        return False
    kind, subtype, length = _HEADER.unpack_from(head)
    return kind in _KINDS and subtype < 32 and length <= _MAX_RECORD


def prefixes(name: str, content: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    """Each unicast prefix, with its record's number."""
    data, number = b"", 0
    for chunk in content:
        data, at = data + chunk, 0
        while at + _HEADER.size <= len(data):
            kind, subtype, length = _HEADER.unpack_from(data, at)
            if kind in (_BGP4MP, _BGP4MP_ET) and (kind, subtype) != _TABLE_MP:
                raise ConfigError(f"{name} holds BGP updates, not a table; use a RIB dump (rib.* or bview.*)")
            if kind not in _KINDS or length > _MAX_RECORD:
                raise DamagedError(f"{name} is corrupt: MRT record {number + 1} has a bad header")
            start = at + _HEADER.size
            if start + length > len(data):
                break
            at, number = start + length, number + 1
            family, rest = _locate(kind, subtype, data[start : min(at, start + _MAX_HEAD)])
            if family:
                if not (prefix := _prefix(kind, *family, rest)):
                    raise DamagedError(f"{name} is corrupt: MRT record {number} has a bad prefix")
                yield number, prefix
        data = data[at:]
    if data:
        raise DamagedError(f"{name} is cut off in MRT record {number + 1}")


def _locate(kind: int, subtype: int, body: bytes) -> tuple[tuple[int, int] | None, bytes]:
    """A record's family if it is unicast, and the record from its prefix on."""
    if (kind, subtype) == _TABLE_MP:
        # Two AS numbers, an interface, the peers' family and addresses, a view, a status and a time.
        body = body[8 + 2 * (16 if body[6:8] == b"\0\2" else 4) + 8 :]
        return _UNICAST_AFI_SAFI.get(body[:3]), body[4 + int.from_bytes(body[3:4]) :]  # past the next hop
    if (kind, subtype) in _GENERIC:
        return _UNICAST_AFI_SAFI.get(body[4:7]), body[7:]
    return _UNICAST.get((kind, subtype)), body[4:]  # past the sequence numbers


def _prefix(kind: int, family: int, size: int, body: bytes) -> str | None:
    length_at = size if kind == _TABLE_DUMP else 0
    if len(body) <= length_at or (length := body[length_at]) > 8 * size:
        return None
    used = (length + 7) // 8
    address = body[:used] if kind == _TABLE_DUMP else body[1 : 1 + used]
    if len(address) < used:
        return None
    # The bits after the length are padding, of any value (RFC 4271, 4.3).
    network = int.from_bytes(address) >> (8 * used - length) << (8 * size - length)
    return f"{inet_ntop(family, network.to_bytes(size))}/{length}"
