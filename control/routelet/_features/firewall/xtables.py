"""iptables-nft's extensions, which nft's JSON leaves opaque, as the statements that mean the same.

They are read from the kernel's own structures (linux/netfilter/xt_*.h), since nft's text for them is not
always faithful. One that is not here stays opaque, and so unsupported.
"""

import struct
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any, NamedTuple

from routelet._features.firewall.listing import Rule

Statements = list[dict[str, Any]]

_MARK, _CT_MARK = {"meta": {"key": "mark"}}, {"ct": {"key": "mark"}}
_ONES = 0xFFFF_FFFF
_REJECT_CODES = {
    "ip": (0, 1, 2, 3, None, 9, 10, "tcp reset", 13),
    "ip6": (0, 1, 2, 3, 4, None, "tcp reset", 5, 6),
}
_NAT_FLAGS = {0x4: "random", 0x8: "persistent", 0x10: "fully-random"}


class Extension(NamedTuple):
    name: str
    revision: int
    info: bytes
    family: str

    def read(self, layout: str, at: int = 0) -> tuple[Any, ...]:
        return struct.unpack_from(layout, self.info, at)

    def field(self, name: str, protocol: str | None = None) -> dict[str, Any]:
        return {"payload": {"protocol": protocol or self.family, "field": name}}

    def address(self, at: int) -> str:
        return str(ip_address(self.info[at : at + (4 if self.family == "ip" else 16)]))


class _Unknown(Exception):
    """The extension uses an option that is not translated."""


def _only(flags: int, known: int) -> None:
    if flags & ~known:
        raise _Unknown


def _match(left: Any, right: Any, invert: object = False) -> Statements:
    return [{"match": {"op": "!=" if invert else "==", "left": left, "right": right}}]


def _range(left: Any, low: Any, high: Any, invert: object = False) -> Statements:
    return _match(left, {"range": [low, high]}, invert)


def _set(key: Any, value: Any) -> Statements:
    return [{"mangle": {"key": key, "value": value}}]


def _masked(value: Any, keep: int, xor: Any) -> Any:
    return {"^": [{"&": [value, keep & _ONES]}, xor]}


def _states(mask: int, invert: object) -> Statements:
    """The kernel's bits for SNAT, DNAT and untracked are not nft's."""
    ours = mask & 0xF | (mask & 0xC0) << 2 | (mask & 0x100) >> 2
    return _match({"&": [{"ct": {"key": "iptables state"}}, ours]}, 0, not invert)


def _conntrack(x: Extension) -> Statements:
    flags, inverted, states, status = x.read("HHBB" if x.revision == 1 else "HHHH", 146)
    _only(flags, 0x2000 | 0x1000 | 0x40 | 0x1)
    return [
        *_states(states, inverted & 0x1) * (flags & 0x1),
        *_match({"&": [{"ct": {"key": "status"}}, status]}, 0, not inverted & 0x40) * bool(flags & 0x40),
        *_match({"ct": {"key": "direction"}}, "reply" if inverted & 0x1000 else "original")
        * bool(flags & 0x1000),
    ]


def _ports(x: Extension, inverted: int) -> Statements:
    low, high, least, most = x.read("4H")
    return _range(x.field("sport", x.name), low, high, inverted & 1) + _range(
        x.field("dport", x.name), least, most, inverted & 2
    )


def _tcp(x: Extension) -> Statements:
    option, mask, flags, inverted = x.read("4B", 8)
    _only(option, 0)
    return _ports(x, inverted) + _match({"&": [x.field("flags", "tcp"), mask]}, flags, inverted & 4)


def _multiport(x: Extension) -> Statements:
    side, count, *rest, invert = x.read("BB15H15BB")
    ports, ranges = iter(enumerate(rest[:count])), rest[15:]
    members = [{"range": [port, next(ports)[1] if ranges[at] else port]} for at, port in ports]
    sport, dport = x.field("sport", "th"), x.field("dport", "th")
    if side < 2:
        return _match((sport, dport)[side], {"set": members}, invert)
    every = {"range": [0, 0xFFFF]}
    pairs = [{"concat": pair} for each in members for pair in ([each, every], [every, each])]
    return _match({"concat": [sport, dport]}, {"set": pairs}, invert)


def _icmp(x: Extension) -> Statements:
    type, low, high, invert = x.read("4B")
    first, last = (0, 0xFFFF) if (x.name, type) == ("icmp", 0xFF) else (type << 8 | low, type << 8 | high)
    return _range({"payload": {"base": "th", "offset": 0, "len": 16}}, first, last, invert)


def _addrtype(x: Extension) -> Statements:
    *masks, flags = x.read("HHI")
    _only(x.revision, 1)
    device = ["iif"] * bool(flags & 4) + ["oif"] * bool(flags & 8)
    statements: Statements = []
    for side, (name, mask) in enumerate(zip(("saddr", "daddr"), masks, strict=True)):
        types = {"set": [type for type in range(16) if mask >> type & 1]}
        statements += _match(
            {"fib": {"result": "type", "flags": [name, *device]}}, types, flags >> side & 1
        ) * bool(mask)
    return statements


def _rpfilter(x: Extension) -> Statements:
    (flags,) = x.read("B")
    _only(flags, 0x1 | 0x2 | 0x8)
    keys = ["saddr", *["iif"] * (not flags & 0x1), *["mark"] * bool(flags & 0x2)]
    return _match({"fib": {"result": "oif", "flags": keys}}, not flags & 0x8)


def _iprange(x: Extension) -> Statements:
    (flags,) = x.read("B", 64)
    sides = ((0, "saddr"), (1, "daddr"))
    ranges = (
        _range(x.field(name), x.address(32 * n), x.address(32 * n + 16), flags >> n & 0x10)
        for n, name in sides
        if flags >> n & 1
    )
    return [statement for each in ranges for statement in each]


def _ttl(x: Extension) -> Statements:
    mode, limit = x.read("BB")
    return [
        {
            "match": {
                "op": ("==", "!=", "<", ">")[mode],
                "left": x.field("ttl" if x.family == "ip" else "hoplimit"),
                "right": limit,
            }
        }
    ]


def _routing_header(x: Extension) -> Statements:
    type, flags, inverted = x.read("I12xBB")
    _only(flags | inverted, 0x1)
    return (
        _match({"exthdr": {"name": "rt", "field": "type"}}, type, inverted)
        if flags
        else _match({"exthdr": {"name": "rt"}}, True)
    )


def _mark_match(x: Extension) -> Statements:
    mark, mask, invert = x.read("IIB")
    if x.name == "connmark" and invert:
        raise _Unknown  # it matches a packet that has no connection, as `ct mark` does not
    return _match({"&": [_MARK if x.name == "mark" else _CT_MARK, mask]}, mark, invert)


def _connmark(x: Extension) -> Statements:
    mark, ct_mask, mask, *shift, mode = x.read("IIIB" if x.revision == 1 else "IIIBBB")
    _only(sum(shift[1:]), 0)
    if mode == 2:
        return _set(_MARK, _masked(_MARK, ~mask, {"&": [_CT_MARK, ct_mask]}))
    return _set(_CT_MARK, _masked(_CT_MARK, ~ct_mask, {"&": [_MARK, mask]} if mode else mark))


def _reject(x: Extension) -> Statements:
    code = _REJECT_CODES[x.family][x.read("I")[0]]
    return [
        {"drop": None}
        if code is None
        else {"reject": {"type": code} if code == "tcp reset" else {"expr": code}}
    ]


def _nat(x: Extension) -> Statements:
    compact = len(x.info) < 40  # struct nf_nat_ipv4_multi_range_compat
    flags_at, low, high, ports_at = (4, 8, 12, 16) if compact else (0, 4, 20, 36)
    (flags,) = x.read("I", flags_at)
    _only(flags, 0x1F)
    body: dict[str, Any] = {
        "flags": [name for bit, name in _NAT_FLAGS.items() if flags & bit] + ["netmap"] * (x.name == "NETMAP")
    }
    if flags & 0x1 and x.name not in ("MASQUERADE", "REDIRECT"):
        body["addr"] = {"range": [x.address(low), x.address(high)]}
    if flags & 0x2:
        body["port"] = {"range": [*x.read("!HH", ports_at)]}
    return [{"snat" if x.name == "NETMAP" else x.name.lower(): body}]  # the hook decides the side


def _ct(x: Extension) -> Statements:
    flags, zone, helper = x.read("HH8x16s")
    _only(flags, 0x3)
    if helper.strip(b"\0"):
        return [{"ct helper": helper.strip(b"\0").decode(errors="replace")}]
    return [{"notrack": None}] if flags else _set({"ct": {"key": "zone"}}, zone)


def _policy(x: Extension) -> Statements:
    """One that names a state's addresses, SPI or reqid is taken to mean a state of the kernel's."""
    (flags,), (selectors,) = x.read("H", 304), x.read("B", 74)
    inbound, none, names_state = flags & 0x1, flags & 0x4, selectors & 0x33
    return _match({"meta" if inbound and not names_state else "rt": {"key": "ipsec"}}, not none)


def _log(prefix: bytes) -> Statements:
    return [{"log": {"prefix": prefix.partition(b"\0")[0].decode(errors="replace")}}]


_MSS = {"tcp option": {"name": "maxseg", "field": "size"}}
_TRANSLATIONS: dict[str, Callable[[Extension], Statements]] = {
    "comment": lambda x: [],
    "CHECKSUM": lambda x: [],  # libvirt's; the data plane leaves no checksum unfinished
    "conntrack": _conntrack,
    "state": lambda x: _match({"&": [{"ct": {"key": "state"}}, x.read("I")[0]]}, 0, True),
    "tcp": _tcp,
    "udp": lambda x: _ports(x, x.read("B", 8)[0]),
    "multiport": _multiport,
    **dict.fromkeys(("icmp", "icmp6"), _icmp),
    "addrtype": _addrtype,
    "rpfilter": _rpfilter,
    "iprange": _iprange,
    **dict.fromkeys(("ttl", "hl"), _ttl),
    "rt": _routing_header,
    **dict.fromkeys(("mark", "connmark"), _mark_match),
    "mac": lambda x: _match(x.field("saddr", "ether"), x.info[:6].hex(":"), x.read("i", 8)[0]),
    "length": lambda x: _range({"meta": {"key": "length"}}, *x.read("HHB")),
    "tcpmss": lambda x: _range(_MSS, *x.read("HHB")),
    "dscp": lambda x: _match(x.field("dscp"), *x.read("BB")),
    "pkttype": lambda x: _match({"meta": {"key": "pkttype"}}, *x.read("ii")),
    "policy": _policy,
    "limit": lambda x: [
        {"limit": {"rate": 864_000_000 // x.read("I")[0], "per": "day", "burst": x.read("II")[1]}}
    ],
    "MARK": lambda x: _set(_MARK, _masked(_MARK, ~x.read("II")[1], x.read("I")[0])),
    "CONNMARK": _connmark,
    "DSCP": lambda x: _set(x.field("dscp"), x.read("B")[0]),
    "TCPMSS": lambda x: _set(_MSS, {"rt": {"key": "mtu"}} if x.read("H") == (0xFFFF,) else x.read("H")[0]),
    "REJECT": _reject,
    "LOG": lambda x: _log(x.info[2:32]),
    "NFLOG": lambda x: _log(x.info[12:76]),
    "NOTRACK": lambda x: [{"notrack": None}],
    "CT": _ct,
    **dict.fromkeys(("SNAT", "DNAT", "MASQUERADE", "REDIRECT", "NETMAP"), _nat),
}


def is_opaque(rule: Rule) -> bool:
    return any("xt" in statement for statement in rule.expr)


def translate(rule: Rule, extensions: list[Extension]) -> None:
    """`extensions` are the rule's, in order."""
    if len(extensions) != sum("xt" in statement for statement in rule.expr):
        return
    remaining, statements = iter(extensions), []
    for statement in rule.expr:
        try:
            extension = next(remaining) if "xt" in statement else None
            statements += _TRANSLATIONS[extension.name](extension) if extension else [statement]
        except (_Unknown, LookupError, ValueError, ArithmeticError, StopIteration, struct.error):
            statements.append(statement)
    rule.expr = statements
