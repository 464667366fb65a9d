"""The messages about flows: changes, statistics and removals (sections 7.3.4.2, 7.3.5.2 and 7.4.2)."""

from enum import IntEnum
from struct import Struct
from typing import NamedTuple

from routelet._features.openflow.wire.actions import decode_instructions, encode_instructions
from routelet._features.openflow.wire.framing import NO_BUFFER, Type, entry, leading, message
from routelet._features.openflow.wire.oxm import decode_match, encode_match
from routelet.model import Flow
from routelet.model._flows.actions import TABLES, Instructions
from routelet.model._flows.codes import Code
from routelet.model._flows.values import RESET_COUNTS, Selection

ALL_TABLES = 0xFF
AGGREGATE = Struct("!QQI4x")  # packets, bytes and flows
TABLE_STATS = Struct("!B3xIQQ")  # the table, its flows, lookups and matches

_FLOW_MOD = Struct("!QQBBHHHIIIH2x")
_QUERY = Struct("!B3xII4xQQ")
_STATS = Struct("!BxIIHHHH4xQQQ")
_REMOVED = Struct("!QHBBIIHHQQ")


class Command(IntEnum):
    ADD = 0
    MODIFY = 1
    MODIFY_STRICT = 2
    DELETE = 3
    DELETE_STRICT = 4


class Modification(NamedTuple):
    selection: Selection
    instructions: Instructions
    reset_counts: bool


def duration(seconds: float) -> tuple[int, int]:
    """In seconds and nanoseconds."""
    return divmod(int(seconds * 1e9), 10**9)


def decode_flow_mod(body: bytes, owner: str) -> Flow | Modification | Selection:
    """A flow to add, a change to some, or those to delete."""
    cookie, cookie_mask, table, command, idle, hard, priority, buffer, out_port, out_group, flags, rest = (
        leading(_FLOW_MOD, body)
    )
    match, rest = decode_match(rest)
    if command > Command.DELETE_STRICT:
        raise Code.BAD_FLOW_COMMAND.refusal(f"there is no command {command}")
    deletes = command >= Command.DELETE
    if table >= TABLES and not (deletes and table == ALL_TABLES):
        raise Code.BAD_TABLE_ID.refusal(f"there is no table {table}")
    if buffer != NO_BUFFER and not deletes:
        raise Code.BUFFER_UNKNOWN.refusal("the switch buffers no packets")
    if command == Command.ADD:
        return Flow(
            match=match,
            actions=decode_instructions(rest),
            table=table,
            priority=priority,
            cookie=cookie,
            idle_timeout=idle,
            hard_timeout=hard,
            flags=flags,
            owner=owner,
        )
    strict = command in (Command.MODIFY_STRICT, Command.DELETE_STRICT)
    selection = Selection(
        match=match,
        table=None if table == ALL_TABLES else table,
        priority=priority if strict else None,
        strict=strict,
        cookie=cookie,
        cookie_mask=cookie_mask,
    )
    if deletes:
        return selection._replace(out_port=out_port, out_group=out_group)
    return Modification(selection, decode_instructions(rest), bool(flags & RESET_COUNTS))


def decode_query(body: bytes) -> Selection:
    """The flows that a request for statistics is about."""
    table, out_port, out_group, cookie, cookie_mask, rest = leading(_QUERY, body)
    match, rest = decode_match(rest)
    if rest:
        raise Code.BAD_LEN.refusal("the request goes on after its match")
    if table >= TABLES and table != ALL_TABLES:
        raise Code.BAD_REQUEST_TABLE.refusal(f"there is no table {table}")
    return Selection(
        match=match,
        table=None if table == ALL_TABLES else table,
        cookie=cookie,
        cookie_mask=cookie_mask,
        out_port=out_port,
        out_group=out_group,
    )


def encode_stats(flow: Flow) -> bytes:
    settings = flow.priority, flow.idle_timeout, flow.hard_timeout, flow.flags, flow.cookie
    start = _STATS.pack(flow.table, *duration(flow.duration), *settings, flow.packets, flow.bytes)
    return entry(start + encode_match(flow.match.fields()) + encode_instructions(flow.actions))


def encode_removed(flow: Flow, reason: int) -> bytes:
    life = *duration(flow.duration), flow.idle_timeout, flow.hard_timeout, flow.packets, flow.bytes
    start = _REMOVED.pack(flow.cookie, flow.priority, reason, flow.table, *life)
    return message(Type.FLOW_REMOVED, 0, start + encode_match(flow.match.fields()))
