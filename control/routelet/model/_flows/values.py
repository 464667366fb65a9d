"""Flows, groups and meters."""

import functools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, cast

from attrs import field, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._errors import InvalidError
from routelet.model._flows import words
from routelet.model._flows.actions import (
    GROUP,
    MAX_ACTIONS,
    MAX_GROUP_ID,
    RELATIVE,
    TABLES,
    Action,
    Instructions,
    actions_text,
    arguments_of,
    check_actions,
    read_actions,
)
from routelet.model._flows.codes import Code
from routelet.model._flows.match import FIELDS, Match
from routelet.model._flows.words import ANY, MAX_PORT
from routelet.model._value import Report, Value, convert, named

MAX_FLOWS = 262_144
MAX_GROUPS, MAX_BUCKETS = 16_384, 256
MAX_METERS, MAX_BANDS = 4096, 8
MAX_METER_ID = 0xFFFF_0000
DEFAULT_PRIORITY = 0x8000

# Each flag's bit is by its place.
FLOW_FLAGS = ("send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts")
SEND_FLOW_REM, CHECK_OVERLAP, RESET_COUNTS = 1, 2, 4
METER_FLAGS = ("kbps", "pktps", "burst", "stats")
KBPS, PKTPS, BURST = 1, 2, 4
GROUP_TYPES = ("all", "select", "indirect", "ff")
DROP, DSCP_REMARK = 1, 2
_BAND_TYPES = {"drop": DROP, "dscp_remark": DSCP_REMARK}

_ANYTHING, _NOTHING = Match(), Instructions()
_FLOW_NUMBERS = {"table": 8, "priority": 16, "idle_timeout": 16, "hard_timeout": 16, "out_group": 32}
_REMARKS = ("duration", "n_packets", "n_bytes", "idle_age", "hard_age")  # in what ovs-ofctl dumps
_ACTIONS = re.compile(r"(?<![^\s,])actions?=")
_BUCKET = re.compile(r"(?<![^\s,])bucket=")
_BANDS = re.compile(r"(?<![^\s,])(?:bands?=\s*)?(?=type=)")


def _within(value: int | str, least: int, most: int, code: Code | None = None) -> int:
    if type(value) is int and least <= value <= most:
        return value
    try:
        return _convert.integer(value, least, most)
    except ValueError as error:
        raise (code.refusal(str(error)) if code else error) from None


def _u16(value: int | str) -> int:
    return _within(value, 0, 0xFFFF)


def u64(value: int | str) -> int:
    return _within(value, 0, (1 << 64) - 1)


def _table(value: int | str) -> int:
    return _within(value, 0, TABLES - 1, Code.BAD_TABLE_ID)


def _group_id(value: int | str) -> int:
    return _within(value, 0, MAX_GROUP_ID, Code.INVALID_GROUP)


def _meter_id(value: int | str) -> int:
    return _within(value, 1, MAX_METER_ID, Code.INVALID_METER)


def _flags(value: int | str, names: tuple[str, ...], code: Code) -> int:
    """From a number, or from the flags' words."""
    if not isinstance(value, str):
        return _within(value, 0, (1 << len(names)) - 1, code)
    return sum({1 << names.index(_convert.choice(word, names)) for word, _ in words.split(value)})


def _flow_flags(value: int | str) -> int:
    return _flags(value, FLOW_FLAGS, Code.BAD_FLAGS)


def _meter_flags(value: int | str) -> int:
    return _flags(value, METER_FLAGS, Code.BAD_METER_FLAGS)


def _flag_words(flags: int, names: tuple[str, ...]) -> list[str]:
    return [name for place, name in enumerate(names) if flags >> place & 1]


def _match(value: Match | str | bytes) -> Match:
    if isinstance(value, bytes):
        return Match.from_bytes(value)
    return value if isinstance(value, Match) else Match.read(words.split(value))


def _instructions(value: Instructions | str) -> Instructions:
    """Text whose meaning depends on the match is left for the flow to read."""
    if isinstance(value, Instructions) or RELATIVE.search(_convert.text(value)):
        return cast(Instructions, value)
    return Instructions.read(value)


def _each(cls: Any, values: Iterable[object]) -> tuple[Any, ...]:
    return tuple(each if isinstance(each, cls) else cls.read(each) for each in _convert.several(values))


def _put(fields: dict[str, Any], key: str, value: object) -> None:
    if fields.setdefault(key, value) != value:
        raise InvalidError("contradicts an earlier word", key)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Flow(Value):
    """An entry of a flow table. `match` and `actions` are written as for ovs-ofctl, and so is its `str()`.

    It goes after `hard_timeout` seconds, or after `idle_timeout` without a frame; 0 is never. `flags` are
    OpenFlow's, as a number or as words such as `check_overlap`. The counts and `duration` are reported.
    """

    match: Match = field(default=_ANYTHING, converter=_match)
    actions: Instructions = field(converter=_instructions)
    table: int = field(default=0, converter=_table)
    priority: int = field(default=DEFAULT_PRIORITY, converter=_u16)
    cookie: int = field(default=0, converter=u64)
    idle_timeout: int = field(default=0, converter=_u16)
    hard_timeout: int = field(default=0, converter=_u16)
    flags: int = field(default=0, converter=_flow_flags)
    owner: str | None = field(default=None, converter=optional(_convert.name))
    packets: int = field(default=0, eq=False)
    bytes: int = field(default=0, eq=False)
    duration: float = field(default=0, eq=False)

    def __attrs_post_init__(self) -> None:
        if isinstance(text := cast(object, self.actions), str):
            read = functools.partial(Instructions.read, match=self.match)
            object.__setattr__(self, "actions", convert("actions", read, text))
        if self.actions.goto is not None and self.actions.goto <= self.table:
            raise Code.BAD_GOTO.refusal(f"goto_table must name a table after {self.table}", "actions")
        for target in map(FIELDS.__getitem__, self.actions.fields):
            if target.needs and target.name != "vlan_pcp" and not self.match.allows(target):
                message = f"setting {target.word} needs {target.needs[2]} in the match"
                raise Code.MATCH_INCONSISTENT.refusal(message, "actions")

    @staticmethod
    def _read(text: str, ports: words.Ports = dict) -> dict[str, Any]:
        """The fields that the text gives, and any `cookie_mask`, `out_port` or `out_group` to select by."""
        head, *actions = _ACTIONS.split(text, 1)
        fields: dict[str, Any] = {}
        matched = []
        for key, value in words.split(head):
            if key in _FLOW_NUMBERS:
                _put(fields, key, words.number(value, key, _FLOW_NUMBERS[key]))
            elif key in FLOW_FLAGS:
                fields["flags"] = fields.get("flags", 0) | 1 << FLOW_FLAGS.index(key)
            elif key == "cookie":
                cookie, mask = words.masked(value, key, 64)
                _put(fields, key, cookie)
                fields |= {"cookie_mask": mask} if "/" in value else {}
            elif key == "out_port":
                _put(fields, key, words.port(value, key, ports))
            elif key == "owner":
                _put(fields, key, value)
            elif key not in _REMARKS:
                matched.append((key, value))
        fields["match"] = Match.read(matched, ports)
        if actions:
            fields["actions"] = Instructions.read(actions[0], fields["match"], ports)
        return fields

    def _text(self, *, counts: bool = False) -> str:
        written = [f"cookie={self.cookie:#x}"] * bool(self.cookie) + [f"table={self.table}"]
        written += [f"duration={self.duration:.3f}s, n_packets={self.packets}, n_bytes={self.bytes}"] * counts
        written += [
            f"{key}={value}" for key in ("idle_timeout", "hard_timeout") if (value := getattr(self, key))
        ]
        rule = ",".join(filter(None, (f"priority={self.priority}", str(self.match))))
        return ", ".join([*written, *_flag_words(self.flags, FLOW_FLAGS), f"{rule} actions={self.actions}"])

    def __str__(self) -> str:
        return self._text()


class Selection(NamedTuple):
    """The flows that `match` covers or, if it is `strict`, that have just that match. None is any."""

    match: Match = _ANYTHING
    table: int | None = None
    priority: int | None = None
    strict: bool = False
    cookie: int = 0
    cookie_mask: int = 0
    out_port: int = ANY
    out_group: int = ANY
    owner: str | None = None

    def takes(self, flow: Flow) -> bool:
        return (
            (self.match == flow.match if self.strict else self.match.covers(flow.match))
            and self.priority in (None, flow.priority)
            and self.owner in (None, flow.owner)
            and not (self.cookie ^ flow.cookie) & self.cookie_mask
            and (self.out_port == ANY or self.out_port in flow.actions.ports)
            and (self.out_group == ANY or self.out_group in flow.actions.groups)
        )


@frozen(repr=False)
class Bucket:
    """Its actions are a set: each kind counts once, and they run in OpenFlow's order and not in theirs."""

    actions: tuple[Action, ...] = ()
    weight: int = 1
    watch_port: int = ANY
    watch_group: int = ANY

    def __attrs_post_init__(self) -> None:
        check_actions(self.actions)
        if self.watch_port != ANY and not 0 < self.watch_port <= MAX_PORT:
            raise Code.BAD_WATCH.refusal(f"port {words.port_text(self.watch_port)} cannot be watched")

    @classmethod
    def read(cls, text: str, ports: words.Ports = dict) -> Self:
        fields: dict[str, Any] = {}
        actions = []
        for key, value in words.split(_ACTIONS.sub("", _convert.text(text))):
            if key == "watch_port":
                _put(fields, key, words.port(value, key, ports))
            elif key in ("weight", "watch_group"):
                _put(fields, key, words.number(value, key, 16 if key == "weight" else 32))
            elif key != "bucket_id":
                actions.append((key, value))
        return cls(read_actions(actions, _ANYTHING, ports), **fields)

    def __str__(self) -> str:
        settings = {"weight": 1, "watch_port": ANY, "watch_group": ANY}
        given = (
            f"{key}:{getattr(self, key)},"
            for key, default in settings.items()
            if getattr(self, key) != default
        )
        return f"{''.join(given)}actions={actions_text(self.actions) or 'drop'}"

    def __repr__(self) -> str:
        return f"<Bucket {self}>"


def _buckets(values: Iterable[Bucket | str]) -> tuple[Bucket, ...]:
    return _each(Bucket, values)


def _group_type(value: str) -> str:
    if value not in (*GROUP_TYPES, "fast_failover"):
        raise Code.BAD_GROUP_TYPE.refusal(f"{value!r} is not one of {', '.join(GROUP_TYPES)}")
    return value if value in GROUP_TYPES else "ff"


@frozen(field_transformer=named, repr=False, kw_only=True)
class Group(Value):
    """A group of the switch. A frame takes `all` its buckets, or the one of an `indirect` group.

    A `select` group shares conversations among its live buckets by weight, and `ff` uses the first live one.
    A bucket is written as for ovs-ofctl, such as `watch_port:2,actions=output:2`. The counts are reported.
    """

    id: int = field(converter=_group_id)
    type: str = field(converter=_group_type)
    buckets: tuple[Bucket, ...] = field(default=(), converter=_buckets)
    owner: str | None = field(default=None, converter=optional(_convert.name))
    packets: int = field(default=0, eq=False)
    bytes: int = field(default=0, eq=False)
    duration: float = field(default=0, eq=False)
    references: int = field(default=0, eq=False)  # flows and groups
    bucket_counts: tuple[tuple[int, int], ...] = field(default=(), eq=False)  # packets and bytes

    def __attrs_post_init__(self) -> None:
        if len(self.buckets) > MAX_BUCKETS:
            raise Code.OUT_OF_BUCKETS.refusal(f"a group has at most {MAX_BUCKETS}", "buckets")
        if sum(len(each.actions) for each in self.buckets) > 2 * MAX_ACTIONS:  # or no message could list it
            raise Code.OUT_OF_BUCKETS.refusal(f"may have {2 * MAX_ACTIONS:,} actions in all", "buckets")
        if self.type == "indirect" and len(self.buckets) != 1:
            raise Code.INVALID_GROUP.refusal("an indirect group has exactly one", "buckets")
        if self.type == "ff" and any(each.watch_port == each.watch_group == ANY for each in self.buckets):
            raise Code.BAD_WATCH.refusal("each needs a watch_port or a watch_group in an ff group", "buckets")

    @property
    def _groups(self) -> set[int]:
        """Those that it sends to or watches."""
        watched = {each.watch_group for each in self.buckets} - {ANY}
        return watched.union(*(arguments_of(GROUP, each.actions) for each in self.buckets))

    @staticmethod
    def _read(text: str, ports: words.Ports = dict) -> dict[str, Any]:
        head, *buckets = _BUCKET.split(text)
        fields: dict[str, Any] = (
            {"buckets": [Bucket.read(each, ports) for each in buckets]} if buckets else {}
        )
        for key, value in words.split(head):
            if key not in ("group_id", "type", "owner"):
                raise words.unknown(key, "a word for a group", ("group_id", "type", "bucket"))
            _put(fields, key.removeprefix("group_"), value)
        return fields

    def _text(self, *, counts: bool = False) -> str:
        text = ",".join(
            [f"group_id={self.id}", f"type={self.type}", *(f"bucket={each}" for each in self.buckets)]
        )
        return text + _counts_text(self, "bucket", self.bucket_counts) * counts

    def __str__(self) -> str:
        return self._text()


@frozen(repr=False)
class Band:
    type: int
    rate: int
    burst_size: int = 0
    prec_level: int = 0

    def __attrs_post_init__(self) -> None:
        if self.type not in _BAND_TYPES.values():
            raise Code.BAD_BAND.refusal(f"a band's type is {' or '.join(_BAND_TYPES)}")
        if not self.rate:
            raise Code.BAD_RATE.refusal("a band needs a rate above 0")

    @classmethod
    def read(cls, text: str) -> Self:
        fields: dict[str, Any] = {}
        for key, value in words.split(text):
            if key not in ("type", "rate", "burst_size", "prec_level"):
                raise words.unknown(key, "a word for a band", ("type", "rate", "burst_size", "prec_level"))
            bits = 8 if key == "prec_level" else 32
            _put(fields, key, _BAND_TYPES.get(value) if key == "type" else words.number(value, key, bits))
        return cls(**{"type": 0, "rate": 0} | fields)

    def __str__(self) -> str:
        text = f"type={[*_BAND_TYPES][self.type - 1]},rate={self.rate}"
        return text + "".join(
            f",{key}={n}" for key in ("burst_size", "prec_level") if (n := getattr(self, key))
        )

    def __repr__(self) -> str:
        return f"<Band {self}>"


def _bands(values: Iterable[Band | str]) -> tuple[Band, ...]:
    return _each(Band, values)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Meter(Value):
    """A meter of the switch. A band is written as for ovs-ofctl, such as `type=drop,rate=1000`.

    Rates are in kbit/s, unless `flags` has `pktps`. A burst is a second's worth, unless it has `burst`.
    The counts are reported.
    """

    id: int = field(converter=_meter_id)
    flags: int = field(default=KBPS, converter=_meter_flags)
    bands: tuple[Band, ...] = field(default=(), converter=_bands)
    owner: str | None = field(default=None, converter=optional(_convert.name))
    packets: int = field(default=0, eq=False)
    bytes: int = field(default=0, eq=False)
    duration: float = field(default=0, eq=False)
    references: int = field(default=0, eq=False)  # flows
    band_counts: tuple[tuple[int, int], ...] = field(default=(), eq=False)  # packets and bytes

    def __attrs_post_init__(self) -> None:
        if self.flags & KBPS and self.flags & PKTPS:
            raise Code.BAD_METER_FLAGS.refusal("a meter has kbps or pktps, not both", "flags")
        if len(self.bands) > MAX_BANDS:
            raise Code.OUT_OF_BANDS.refusal(f"a meter has at most {MAX_BANDS}", "bands")

    @staticmethod
    def _read(text: str, ports: words.Ports = dict) -> dict[str, Any]:
        head, *bands = (each for each in _BANDS.split(f",{text}") if each)
        fields: dict[str, Any] = {"bands": bands} if bands else {}
        for key, value in words.split(head):
            if key in METER_FLAGS:
                fields["flags"] = fields.get("flags", 0) | 1 << METER_FLAGS.index(key)
            elif key in ("meter", "owner"):
                _put(fields, "id" if key == "meter" else key, value)
            elif key not in ("band", "bands") or value:
                raise words.unknown(key, "a word for a meter", ("meter", "bands", *METER_FLAGS))
        return fields

    def _text(self, *, counts: bool = False) -> str:
        bands = [f"bands={','.join(map(str, self.bands))}"] * bool(self.bands)
        text = ",".join([f"meter={self.id}", *_flag_words(self.flags, METER_FLAGS), *bands])
        return text + _counts_text(self, "band", self.band_counts) * counts

    def __str__(self) -> str:
        return self._text()


def _counts_text(value: Group | Meter, part: str, counts: Iterable[tuple[int, int]]) -> str:
    whole = f"\n\tduration={value.duration:.3f}s, references={value.references}, "
    parts = (
        f"\n\t{part} {n}: n_packets={packets}, n_bytes={size}" for n, (packets, size) in enumerate(counts)
    )
    return f"{whole}n_packets={value.packets}, n_bytes={value.bytes}{''.join(parts)}"


@frozen(repr=False, kw_only=True)
class FlowTableStats(Report):
    """How many `flows` a table has, how many frames it was searched for, and how many of them matched."""

    table: int
    flows: int
    lookups: int
    matches: int
