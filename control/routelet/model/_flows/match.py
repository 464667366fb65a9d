"""The fields of a frame, and matches on them."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import frozen

from routelet.model._errors import InvalidError
from routelet.model._flows import words
from routelet.model._flows.codes import Code

VLAN_PRESENT = 0x1000
_IP4, _ARP, _IP6 = 0x0800, 0x0806, 0x86DD
_IP = "eth_type", (_IP4, _IP6), "ip or ipv6"
_ON_IP4, _ON_IP6, _ON_ARP = (
    ("eth_type", (_IP4,), "ip"),
    ("eth_type", (_IP6,), "ipv6"),
    ("eth_type", (_ARP,), "arp"),
)
_TCP, _UDP, _SCTP = ("ip_proto", (6,), "tcp"), ("ip_proto", (17,), "udp"), ("ip_proto", (132,), "sctp")
_ICMP, _ICMP6 = ("ip_proto", (1,), "icmp"), ("ip_proto", (58,), "icmp6")

# By OXM's number: its name there and then Open vSwitch's, of which the last is the one that it prints; its
# bits; how it is written; whether it takes a mask; and which values another field must have.
_ROWS: dict[int, tuple[str, int, str, bool, tuple[str, tuple[int, ...], str] | None]] = {
    0: ("in_port", 32, "port", False, None),
    1: ("in_phy_port", 32, "port", False, ("in_port", (), "in_port")),
    2: ("metadata", 64, "hex", True, None),
    3: ("eth_dst dl_dst", 48, "address", True, None),
    4: ("eth_src dl_src", 48, "address", True, None),
    5: ("eth_type dl_type", 16, "hex", False, None),
    6: ("vlan_vid", 13, "hex", True, None),
    7: ("vlan_pcp dl_vlan_pcp vlan_pcp", 3, "decimal", False, ("vlan_vid", (), "dl_vlan")),
    8: ("ip_dscp", 6, "decimal", False, _IP),
    9: ("ip_ecn nw_ecn", 2, "decimal", False, _IP),
    10: ("ip_proto nw_proto", 8, "decimal", False, _IP),
    11: ("ipv4_src ip_src nw_src", 32, "address", True, _ON_IP4),
    12: ("ipv4_dst ip_dst nw_dst", 32, "address", True, _ON_IP4),
    13: ("tcp_src", 16, "decimal", True, _TCP),
    14: ("tcp_dst", 16, "decimal", True, _TCP),
    15: ("udp_src", 16, "decimal", True, _UDP),
    16: ("udp_dst", 16, "decimal", True, _UDP),
    17: ("sctp_src", 16, "decimal", True, _SCTP),
    18: ("sctp_dst", 16, "decimal", True, _SCTP),
    19: ("icmpv4_type icmp_type", 8, "decimal", False, _ICMP),
    20: ("icmpv4_code icmp_code", 8, "decimal", False, _ICMP),
    21: ("arp_op", 16, "decimal", False, _ON_ARP),
    22: ("arp_spa", 32, "address", True, _ON_ARP),
    23: ("arp_tpa", 32, "address", True, _ON_ARP),
    24: ("arp_sha", 48, "address", True, _ON_ARP),
    25: ("arp_tha", 48, "address", True, _ON_ARP),
    26: ("ipv6_src", 128, "address", True, _ON_IP6),
    27: ("ipv6_dst", 128, "address", True, _ON_IP6),
    28: ("ipv6_flabel ipv6_label", 20, "hex", True, _ON_IP6),
    29: ("icmpv6_type", 8, "decimal", False, _ICMP6),
    30: ("icmpv6_code", 8, "decimal", False, _ICMP6),
    31: (
        "ipv6_nd_target nd_target",
        128,
        "address",
        True,
        ("icmpv6_type", (135, 136), "icmp_type=135 or 136"),
    ),
    32: ("ipv6_nd_sll nd_sll", 48, "address", True, ("icmpv6_type", (135,), "icmp_type=135")),
    33: ("ipv6_nd_tll nd_tll", 48, "address", True, ("icmpv6_type", (136,), "icmp_type=136")),
    38: ("tunnel_id tun_id", 64, "hex", True, None),
    39: ("ipv6_exthdr", 9, "hex", True, _ON_IP6),
}


class Field(NamedTuple):
    number: int
    name: str
    word: str  # Open vSwitch's name for it
    size: int  # in bytes
    bits: int
    form: str
    maskable: bool
    settable: bool
    shift: int  # of its place in a match's `value` and `mask`
    needs: tuple[str, tuple[int, ...], str] | None

    def read(self, text: str, key: str, ports: words.Ports = dict) -> tuple[int, int | None]:
        """A value and its mask. As in Open vSwitch, the bits that the mask leaves out do not count."""
        if self.form == "port":
            return words.port(text, key, ports), None
        if self.form != "address":
            value, mask = words.masked(text, key, self.bits)
            return value & mask, mask
        first, slash, second = text.partition("/")
        value = words.address(first, key, self.size)
        if not slash:
            return value, None
        if self.size == 6 or not (second.isascii() and second.isdigit()):
            mask = words.address(second, key, self.size)
        elif (length := words.number(second, key)) <= self.bits:
            mask = (1 << self.bits) - (1 << self.bits - length)
        else:
            raise InvalidError(f"a prefix has at most {self.bits} bits, not {length}", key)
        return value & mask, mask

    def write(self, value: int, mask: int | None = None) -> str:
        if self.form == "port":
            return words.port_text(value)
        if self.form != "address":
            return f"{value:#x}/{mask:#x}" if mask else f"{value:#x}" if self.form == "hex" else str(value)
        if not mask:
            return words.address_text(value, self.size)
        is_prefix = self.size != 6 and (mask | mask - 1).bit_count() == self.bits
        return f"{self.write(value)}/{mask.bit_count() if is_prefix else self.write(mask)}"


def _fields() -> Iterator[Field]:
    shift = 0
    for number, (spellings, bits, form, maskable, needs) in _ROWS.items():
        names, size = spellings.split(), 4 if bits == 20 else (bits + 7) // 8
        settable = names[0] not in ("in_port", "in_phy_port", "metadata", "ipv6_exthdr")
        yield Field(number, names[0], names[-1], size, bits, form, maskable, settable, shift, needs)
        shift += 8 * size


FIELDS = {field.number: field for field in _fields()}
NAMED = {name: FIELDS[number] for number, row in _ROWS.items() for name in row[0].split()}
SIZE = sum(field.size for field in FIELDS.values())

_PROTOCOLS: dict[str, tuple[int, int | None]] = {
    "ip": (_IP4, None), "ipv6": (_IP6, None), "arp": (_ARP, None), "icmp": (_IP4, 1), "icmp6": (_IP6, 58),
    "tcp": (_IP4, 6), "tcp6": (_IP6, 6), "udp": (_IP4, 17), "udp6": (_IP6, 17),
    "sctp": (_IP4, 132), "sctp6": (_IP6, 132),
}  # fmt: skip
_PROTOCOL_WORDS = {meaning: word for word, meaning in _PROTOCOLS.items()}

# Open vSwitch's words whose meaning depends on the Ethernet type, or on the IP protocol.
_RELATIVE = {
    "nw_src": {_ARP: "arp_spa"},
    "nw_dst": {_ARP: "arp_tpa"},
    "nw_proto": {_ARP: "arp_op"},
    "icmp_type": {58: "icmpv6_type"},
    "icmp_code": {58: "icmpv6_code"},
    "tp_src": {6: "tcp_src", 17: "udp_src", 132: "sctp_src"},
    "tp_dst": {6: "tcp_dst", 17: "udp_dst", 132: "sctp_dst"},
}
_SHOWN = {
    name: word for word, names in _RELATIVE.items() for name in names.values() if not name.startswith("arp")
}
_OTHER_WORDS = ("dl_vlan", "vlan_tci", "nw_tos")
WORDS = frozenset((*NAMED, *_PROTOCOLS, *_RELATIVE, *_OTHER_WORDS))


@functools.cache
def _prerequisite(number: int) -> tuple[int, frozenset[int] | None]:
    """The bits that a match on this field must cover, and what they may be. None is anything."""
    if not (needs := FIELDS[number].needs):
        return 0, None
    other = NAMED[needs[0]]
    if other.name == "vlan_vid":
        return VLAN_PRESENT << other.shift, frozenset([VLAN_PRESENT << other.shift])
    return (1 << other.bits) - 1 << other.shift, frozenset(each << other.shift for each in needs[1]) or None


@functools.lru_cache(maxsize=4096)
def _covered(mask: int) -> list[tuple[Field, int, int | None]]:
    """The fields in a mask, each with its own, and with that again unless it is whole."""
    masks = ((field, mask >> field.shift & (1 << field.bits) - 1) for field in FIELDS.values())
    return [(field, own, None if own.bit_count() == field.bits else own) for field, own in masks if own]


@functools.lru_cache(maxsize=4096)
def _dependent(mask: int) -> list[Field]:
    """One of a mask's fields for each prerequisite that they have."""
    return [*{field.needs: field for field, _, _ in _covered(mask) if field.needs}.values()]


@functools.lru_cache(maxsize=4096)
def _is_possible(mask: int) -> bool:
    return mask == sum(
        own << field.shift for field, own, part in _covered(mask) if field.maskable or not part
    )


@frozen(repr=False)
class Match:
    """All its fields side by side in two numbers, so that matches compare in a few operations."""

    value: int = 0
    mask: int = 0

    @classmethod
    def of(cls, fields: Iterable[tuple[int, int, int | None]]) -> "Match":
        """From each field's number, value and mask."""
        values = masks = seen = 0
        for number, value, given in fields:
            if not (field := FIELDS.get(number)):
                raise Code.BAD_FIELD.refusal(f"field {number} is not supported")
            whole = (1 << field.bits) - 1
            mask = whole if given is None else given & whole
            if seen >> number & 1:
                raise Code.DUP_FIELD.refusal("is given twice", field.word)
            if mask != whole and not field.maskable:
                raise Code.BAD_MASK.refusal("takes no mask", field.word)
            if value & ~mask:
                code = Code.BAD_VALUE if value & ~whole else Code.BAD_WILDCARDS
                raise code.refusal(f"{value:#x} has bits outside {mask:#x}", field.word)
            seen |= 1 << number
            values |= value << field.shift
            masks |= mask << field.shift
        return cls(values, masks)._checked()

    def _checked(self) -> "Match":
        for field in _dependent(self.mask):
            if field.needs and not self.allows(field):
                raise Code.BAD_PREREQ.refusal(f"needs {field.needs[2]} in the match too", field.word)
        return self

    def __bytes__(self) -> bytes:
        """As it crosses the API's socket, many times faster than its text would."""
        return self.value.to_bytes(SIZE) + self.mask.to_bytes(SIZE)

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Match":
        value, mask = int.from_bytes(packed[:SIZE]), int.from_bytes(packed[SIZE:])
        if len(packed) != 2 * SIZE or value & ~mask or not _is_possible(mask):
            raise ValueError("is not a match")
        return cls(value, mask)._checked()

    def allows(self, field: Field) -> bool:
        """Whether every frame that it matches has the field."""
        bits, values = _prerequisite(field.number)
        return self.mask & bits == bits and (values is None or self.value & bits in values)

    def fields(self) -> list[tuple[int, int, int | None]]:
        return [
            (field.number, self.value >> field.shift & own, mask) for field, own, mask in _covered(self.mask)
        ]

    def covers(self, other: "Match") -> bool:
        return other.mask & self.mask == self.mask and other.value & self.mask == self.value

    def overlaps(self, other: "Match") -> bool:
        return not (self.value ^ other.value) & self.mask & other.mask

    def field_named(self, word: str) -> Field:
        """What one of Open vSwitch's words means beside this match."""
        given = {number: value for number, value, _ in self.fields()} if word in _RELATIVE else {}
        return _field_named(word, given.get(5), given.get(10))

    @classmethod
    def read(cls, given: Iterable[tuple[str, str]], ports: words.Ports = dict) -> "Match":
        found: dict[int, tuple[int, int | None]] = {}

        def put(name: str, key: str, value: int, mask: int | None = None) -> None:
            field = NAMED[name]
            new = value, None if mask == (1 << field.bits) - 1 else mask
            if found.setdefault(field.number, new) != new:
                raise InvalidError("contradicts an earlier word", key)

        # The protocols come first, wherever they were written, since other words depend on them.
        for key, text in sorted(given, key=lambda word: (word[0] in _RELATIVE, word[0] != "nw_proto")):
            if key in _PROTOCOLS or key in _OTHER_WORDS:
                for name, value, mask in _expand(key, text):
                    put(name, key, value, mask)
            else:
                field = _field_named(key, found.get(5, (None,))[0], found.get(10, (None,))[0])
                put(field.name, key, *field.read(text, key, ports))
        if 7 in found:
            found.setdefault(6, (VLAN_PRESENT, VLAN_PRESENT))
        if 0 < (vid := found.get(6, (0, 0)))[0] < VLAN_PRESENT and vid[1] is None:
            raise InvalidError(f"lacks the bit 0x1000 that every tag has; write dl_vlan={vid[0]}", "vlan_vid")
        return cls.of((number, *each) for number, each in found.items())

    def __str__(self) -> str:
        found = {number: (value, mask) for number, value, mask in self.fields()}
        eth_type, protocol = found.get(5, (0,))[0], found.get(10, (None,))[0]
        written = []
        if word := _PROTOCOL_WORDS.get((eth_type, protocol)) or _PROTOCOL_WORDS.get((eth_type, None)):
            written.append(word)
            del found[5]
            if _PROTOCOLS[word][1]:
                del found[10]
        for number, (value, mask) in found.items():
            field = FIELDS[number]
            if field.name == "vlan_vid" and not mask and value & VLAN_PRESENT:
                written.append(f"dl_vlan={value - VLAN_PRESENT}")
            elif field.name == "vlan_vid" and value:
                written.append(f"vlan_tci={value:#06x}/{mask or 0x1FFF:#06x}")
            else:
                written.append(f"{_SHOWN.get(field.name, field.word)}={field.write(value, mask)}")
        return ",".join(written)

    def __repr__(self) -> str:
        return f"<Match {self}>"


def _field_named(word: str, eth_type: int | None, protocol: int | None) -> Field:
    meanings = _RELATIVE.get(word, {})
    if field := NAMED.get(meanings.get(eth_type or 0) or meanings.get(protocol or 0) or word):
        return field
    if meanings:
        raise Code.BAD_PREREQ.refusal("needs tcp, udp or sctp in the match too", word)
    raise words.unknown(word, "a field", WORDS)


def _expand(key: str, text: str) -> Iterator[tuple[str, int, int | None]]:
    """The fields that one of Open vSwitch's other words stands for."""
    if key in _PROTOCOLS:
        if text:
            raise InvalidError("takes no value", key)
        eth_type, protocol = _PROTOCOLS[key]
        yield "eth_type", eth_type, None
        if protocol:
            yield "ip_proto", protocol, None
    elif key == "nw_tos":
        yield "ip_dscp", dscp_of(text, key), None
    elif key == "dl_vlan":
        untagged = words.number(text, key) == 0xFFFF
        yield "vlan_vid", 0 if untagged else VLAN_PRESENT | words.number(text, key, 12), None
    else:
        value, mask = words.masked(text, key, 16)
        yield "vlan_vid", value & mask & 0x1FFF, mask & 0x1FFF
        if mask >> 13 and (value or not mask & VLAN_PRESENT):
            yield "vlan_pcp", (value & mask) >> 13, mask >> 13


def dscp_of(tos: str, key: str) -> int:
    if (value := words.number(tos, key, 8)) & 3:
        raise InvalidError(f"{tos} has ECN's bits set; it is four times the DSCP", key)
    return value >> 2
