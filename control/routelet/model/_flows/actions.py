"""Actions, and the instructions that hold them."""

import functools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from attrs import field, frozen

from routelet.model._errors import InvalidError
from routelet.model._flows import words
from routelet.model._flows.codes import Code
from routelet.model._flows.match import FIELDS, NAMED, VLAN_PRESENT, Field, Match, dscp_of
from routelet.model._flows.words import ANY, CONTROLLER, IN_PORT, MAX_PORT, TABLE

OUTPUT, PUSH_VLAN, POP_VLAN, SET_QUEUE, GROUP, SET_NW_TTL, DEC_NW_TTL, SET_FIELD = ACTION_TYPES = (
    0, 17, 18, 21, 22, 23, 24, 25,
)  # fmt: skip
TABLES = 254
MAX_ACTIONS = 1024  # in one list
MAX_GROUP_ID = 0xFFFF_FF00
_WHOLE_FRAME = 0xFFFF
_ALL_METADATA = (1 << 64) - 1
RELATIVE = re.compile("(>|mod_)(nw_(src|dst|proto)|icmp_|tp_)")  # fields whose meaning depends on the match

_BARE = {"pop_vlan": POP_VLAN, "strip_vlan": POP_VLAN, "dec_ttl": DEC_NW_TTL}
_NUMBERED = {"push_vlan": PUSH_VLAN, "set_queue": SET_QUEUE, "group": GROUP, "mod_nw_ttl": SET_NW_TTL}
_WORDS = {type: word for word, type in reversed((_BARE | _NUMBERED).items())}
_SETTERS = {
    **{
        f"mod_{word}": word for word in ("dl_src", "dl_dst", "nw_src", "nw_dst", "nw_ecn", "tp_src", "tp_dst")
    },
    "mod_vlan_vid": "vlan_vid",
    "mod_vlan_pcp": "vlan_pcp",
    "set_tunnel": "tun_id",
    "set_tunnel64": "tun_id",
}
_INSTRUCTIONS = (
    "meter",
    "apply",
    "clear_actions",
    "write_actions",
    "write_metadata",
    "goto_table",
)  # in order
_KNOWN = (*_BARE, *_NUMBERED, *_SETTERS, *_INSTRUCTIONS[2:], *words.RESERVED_PORTS, "meter", "output", "drop",
          "set_field", "mod_nw_tos")  # fmt: skip


class Action(NamedTuple):
    type: int
    argument: int = 0  # a port, a group, a field's number and so on
    value: int = 0  # a field's new one, or how many bytes a controller wants

    def __str__(self) -> str:
        if self.type == SET_FIELD:
            target = FIELDS[self.argument]
            return f"set_field:{target.write(self.value)}->{target.word}"
        if self.type == OUTPUT:
            port = words.port_text(self.argument)
            return (
                f"{port}:{self.value}"
                if self.argument == CONTROLLER
                else f"output:{port}"
                if port.isdigit()
                else port
            )
        if self.type == PUSH_VLAN:
            return f"push_vlan:{self.argument:#x}"
        return _WORDS[self.type] + f":{self.argument}" * (self.type not in _BARE.values())


def check_actions(actions: Sequence[Action], *, packet_out: bool = False) -> None:
    if len(actions) > MAX_ACTIONS:
        raise Code.TOO_MANY_ACTIONS.refusal(f"a list has at most {MAX_ACTIONS:,} actions")
    for type, argument, value in actions:
        if type == OUTPUT:
            if not (0 < argument <= MAX_PORT or IN_PORT <= argument < ANY) or (
                argument == TABLE and not packet_out
            ):
                raise Code.BAD_OUT_PORT.refusal(f"nothing can be output to port {words.port_text(argument)}")
        elif type == SET_FIELD:
            if not (target := FIELDS.get(argument)) or not target.settable:
                raise Code.BAD_SET_TYPE.refusal(
                    f"{target.word if target else f'field {argument}'} cannot be set"
                )
            if value >> target.bits:
                raise Code.BAD_SET_ARGUMENT.refusal(f"{value:#x} is too large for {target.word}")
        elif type == PUSH_VLAN and argument not in (0x8100, 0x88A8):
            raise Code.BAD_ARGUMENT.refusal(f"a VLAN's type is 0x8100 or 0x88a8, not {argument:#x}")
        elif type == SET_NW_TTL and argument >> 8:
            raise Code.BAD_ARGUMENT.refusal(f"a TTL is at most 255, not {argument}")
        elif type == SET_QUEUE and argument:
            raise Code.BAD_QUEUE.refusal("a port has only queue 0")
        elif type not in ACTION_TYPES:
            raise Code.BAD_ACTION_TYPE.refusal(f"action {type} is not supported")


def arguments_of(type: int, actions: Iterable[Action]) -> tuple[int, ...]:
    return tuple({action.argument: None for action in actions if action.type == type})


def _setter(target: Field, text: str, key: str) -> Action:
    if "/" in text:
        raise InvalidError("takes no mask in OpenFlow 1.3", key)
    present = VLAN_PRESENT * (target.name == "vlan_vid")
    return Action(SET_FIELD, target.number, target.read(text, key)[0] | present)


def read_action(key: str, text: str, match: Match, ports: words.Ports) -> Action:
    word = key.lower()
    if word in _BARE and not text:
        return Action(_BARE[word])
    if word in _NUMBERED:
        return Action(_NUMBERED[word], words.number(text, key))
    if word in _SETTERS:
        return _setter(match.field_named(_SETTERS[word]), text, key)
    if word == "mod_nw_tos":
        return Action(SET_FIELD, NAMED["ip_dscp"].number, dscp_of(text, key))
    if word == "set_field":
        value, arrow, name = text.partition("->")
        if not arrow:
            raise InvalidError("is written set_field:VALUE->FIELD, in quotes for the shell", key)
        return _setter(match.field_named(name), value, key)
    if word == "controller" and text:
        return Action(OUTPUT, CONTROLLER, words.number(text.removeprefix("max_len="), key, 16))
    if word == "output" or (
        not text and (word in words.RESERVED_PORTS or key.isdigit() or key.strip('"') in ports())
    ):
        port = words.port(text if word == "output" else key, key, ports)
        return Action(OUTPUT, port, _WHOLE_FRAME * (port == CONTROLLER))
    if word == "drop" or word in _INSTRUCTIONS[2:] or word in _BARE:
        raise InvalidError("takes no value" if word in _BARE else "cannot be among other actions", key)
    if word == "enqueue":
        raise Code.BAD_QUEUE.refusal("a port has only queue 0; write output:PORT", key)
    raise words.unknown(key, "an action", _KNOWN)


def read_actions(given: Sequence[tuple[str, str]], match: Match, ports: words.Ports) -> tuple[Action, ...]:
    if [key.lower() for key, _ in given] == ["drop"]:
        return ()
    return tuple(read_action(key, text, match, ports) for key, text in given)


def actions_text(actions: Iterable[Action]) -> str:
    return ",".join(map(str, actions))


@frozen(repr=False, cache_hash=True)
class Instructions:
    """What a flow does, in order. Without a `goto`, the frame's action set runs next."""

    meter: int | None = None
    apply: tuple[Action, ...] = ()
    clear: bool = False
    write: tuple[Action, ...] = ()
    metadata: tuple[int, int] | None = None  # a value and its mask
    goto: int | None = None

    # What its actions name.
    groups: tuple[int, ...] = field(init=False, eq=False)
    fields: tuple[int, ...] = field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        check_actions(self.apply)
        check_actions(self.write)
        if self.goto is not None and self.goto >= TABLES:
            raise Code.BAD_GOTO.refusal(f"the last table is {TABLES - 1}", "goto_table")
        object.__setattr__(self, "groups", arguments_of(GROUP, self.apply + self.write))
        object.__setattr__(self, "fields", arguments_of(SET_FIELD, self.apply + self.write))

    @property
    def ports(self) -> tuple[int, ...]:
        return arguments_of(OUTPUT, self.apply + self.write)

    @staticmethod
    def read(text: str, match: Match = Match(), ports: words.Ports = dict) -> "Instructions":  # noqa: B008
        """`match` says what such words as `mod_tp_src` mean."""
        if not RELATIVE.search(text):
            with suppress(InvalidError):  # for want of the ports
                return _read_plain(text)
        return _read(text, match, ports)

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def __str__(self) -> str:
        written = [f"meter:{self.meter}"] * (self.meter is not None) + [*map(str, self.apply)]
        written += ["clear_actions"] * self.clear + [f"write_actions({actions_text(self.write)})"] * bool(
            self.write
        )
        if self.metadata:
            value, mask = self.metadata
            written.append(f"write_metadata:{value:#x}" + f"/{mask:#x}" * (mask != _ALL_METADATA))
        return ",".join(written + [f"goto_table:{self.goto}"] * (self.goto is not None)) or "drop"

    def __repr__(self) -> str:
        return f"<Instructions {self}>"


def _read(text: str, match: Match, ports: words.Ports) -> Instructions:
    found: dict[str, Any] = {}
    applied, latest = [], -1
    for key, value in words.split(text):
        word = key.lower() if key.lower() in _INSTRUCTIONS else "apply"
        if (place := _INSTRUCTIONS.index(word)) < latest + (word != "apply"):
            raise InvalidError(
                "is out of place; the order is meter, actions, " + ", ".join(_INSTRUCTIONS[2:]), key
            )
        latest = place
        if word == "apply":
            applied.append((key, value))
        elif word == "clear_actions":
            found["clear"] = True
        elif word == "write_actions":
            found["write"] = read_actions(words.split(value), match, ports)
        elif word == "write_metadata":
            bits, mask = words.masked(value, key, 64)
            found["metadata"] = bits & mask, mask
        else:
            found[word.removesuffix("_table")] = words.number(value, key)
    return Instructions(apply=read_actions(applied, match, ports), **found)


@functools.lru_cache(maxsize=1024)
def _read_plain(text: str) -> Instructions:
    """Most flows' actions are few, and mean the same beside any match."""
    return _read(text, Match(), dict)
