"""The messages about groups (sections 7.3.4.3 and 7.3.5.9 to 7.3.5.11)."""

from collections.abc import Iterator
from struct import Struct

from routelet._features.openflow.wire.actions import decode_actions, encode_actions
from routelet._features.openflow.wire.flows import duration
from routelet._features.openflow.wire.framing import bitmap, entry, leading
from routelet.model import Group
from routelet.model._flows.actions import ACTION_TYPES, MAX_GROUP_ID
from routelet.model._flows.codes import Code
from routelet.model._flows.values import GROUP_TYPES, MAX_GROUPS, Bucket

ADD, MODIFY, DELETE = range(3)  # which are a meter's commands too
ALL = 0xFFFF_FFFC
COUNTS = Struct("!QQ")  # the packets and bytes of a bucket or a band

_GROUP_MOD = Struct("!HBxI")
_BUCKET = Struct("!HHII4x")
_DESCRIPTION = Struct("!BxI")
_STATS = Struct("!2xII4xQQII")
_WEIGHTS, _LIVENESS, _CHAINING, _LOOP_CHECKS = 1, 2, 4, 8

FEATURES = Struct("!10I").pack(
    bitmap(range(len(GROUP_TYPES))),
    _WEIGHTS | _LIVENESS | _CHAINING | _LOOP_CHECKS,
    *[MAX_GROUPS] * 4,
    *[bitmap(ACTION_TYPES)] * 4,
)


def decode_group_mod(body: bytes, owner: str) -> tuple[int, Group | int | None]:
    """The command, with its group, or for a deletion the id. None is every group."""
    command, type, id, rest = leading(_GROUP_MOD, body)
    if command > DELETE:
        raise Code.BAD_GROUP_COMMAND.refusal(f"there is no command {command}")
    if id > MAX_GROUP_ID and (command, id) != (DELETE, ALL):
        raise Code.INVALID_GROUP.refusal(f"{id:#x} is not a group's id")
    if command == DELETE:
        return command, None if id == ALL else id
    if type >= len(GROUP_TYPES):
        raise Code.BAD_GROUP_TYPE.refusal(f"there is no group type {type}")
    buckets = tuple(_buckets(rest, GROUP_TYPES[type] == "select"))
    return command, Group(id=id, type=GROUP_TYPES[type], buckets=buckets, owner=owner)


def _buckets(data: bytes, weighted: bool) -> Iterator[Bucket]:
    while data:
        length, weight, watch_port, watch_group, _ = leading(_BUCKET, data, Code.BAD_BUCKET)
        if not _BUCKET.size <= length <= len(data) or length % 8:
            raise Code.BAD_BUCKET.refusal(f"a bucket has the length {length}")
        yield Bucket(
            decode_actions(data[_BUCKET.size : length]), weight if weighted else 1, watch_port, watch_group
        )
        data = data[length:]


def _encode_bucket(bucket: Bucket, weighted: bool) -> bytes:
    actions, weight = encode_actions(bucket.actions), bucket.weight if weighted else 0
    return _BUCKET.pack(_BUCKET.size + len(actions), weight, bucket.watch_port, bucket.watch_group) + actions


def encode_description(group: Group) -> bytes:
    buckets = b"".join(_encode_bucket(each, group.type == "select") for each in group.buckets)
    return entry(_DESCRIPTION.pack(GROUP_TYPES.index(group.type), group.id) + buckets)


def encode_stats(group: Group) -> bytes:
    start = _STATS.pack(group.id, group.references, group.packets, group.bytes, *duration(group.duration))
    return entry(start + b"".join(COUNTS.pack(*counts) for counts in group.bucket_counts))
