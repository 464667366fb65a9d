"""Where the data plane finds each field that nft has a name for."""

from typing import NamedTuple

from routelet._features.firewall import symbols
from routelet._features.firewall.program import Source
from routelet._features.firewall.symbols import (
    ADDRESSES,
    HOST_NUMBER,
    MAC,
    MARK,
    PORT,
    PROTOCOL,
    Type,
    number,
)


class Operand(NamedTuple):
    """Its value is what the source gives, shifted right, masked and xored."""

    source: Source
    type: Type
    offset: int = 0
    size: int = 0
    shift: int = 0
    object: int = 0
    mask: int = -1
    xor: int = 0
    column: str | None = None  # of an index, if this is just what that holds


def constant(type: Type, value: int) -> Operand:
    return Operand(Source.ZERO, type, xor=value)


def bits(source: Source, at: int, type: Type, column: str | None = None) -> Operand:
    """A header's field that starts at this bit."""
    end = at + type.bits
    return Operand(source, type, at // 8, -(-end // 8) - at // 8, -end % 8, column=column)


def _header(source: Source, **fields: Type | int) -> dict[str, Operand]:
    """The fields come in order, each with its type or its width."""
    found, at = {}, 0
    for name, type in fields.items():
        type = number(type) if isinstance(type, int) else type
        found[name.replace("_", "-")] = bits(source, at, type, _COLUMNS.get(name))
        at += type.bits
    return found


_COLUMNS = {"saddr": "src", "daddr": "dst", "sport": "sport", "dport": "dport"}
_NETWORK, _TRANSPORT = Source.NETWORK, Source.TRANSPORT
_TOS = {"dscp": symbols.DSCP, "ecn": symbols.ECN}
_PORTS = _header(_TRANSPORT, sport=PORT, dport=PORT)
_UDP = _header(_TRANSPORT, sport=PORT, dport=PORT, length=16, checksum=16)
_TTL = Operand(Source.TTL, number(8))

L4_PROTOCOL = Operand(Source.PROTOCOL, PROTOCOL, column="protocol")

# By protocol: the IP version and the transport protocol that its name implies, and its fields.
HEADERS: dict[str, tuple[int | None, int | None, dict[str, Operand]]] = {
    "ether": (None, None, {"daddr": bits(Source.LINK, 0, MAC), "saddr": bits(Source.LINK, 48, MAC)}),
    "ip": (
        4,
        None,
        _header(
            _NETWORK,
            version=4,
            hdrlength=4,
            **_TOS,
            length=16,
            id=16,
            frag_off=16,
            ttl=8,
            protocol=8,
            checksum=16,
            saddr=ADDRESSES[4],
            daddr=ADDRESSES[4],
        )
        | {
            "length": Operand(Source.LENGTH, PORT),
            "frag-off": Operand(Source.FRAGMENT, PORT),
            "ttl": _TTL,
            "protocol": L4_PROTOCOL,
        },
    ),
    "ip6": (
        6,
        None,
        _header(
            _NETWORK,
            version=4,
            **_TOS,
            flowlabel=20,
            length=16,
            nexthdr=PROTOCOL,
            hoplimit=8,
            saddr=ADDRESSES[6],
            daddr=ADDRESSES[6],
        )
        | {
            "length": Operand(Source.LENGTH, PORT, offset=40),
            "hoplimit": _TTL,
            "nexthdr": Operand(Source.NEXT_HEADER, PROTOCOL),
        },
    ),
    "th": (None, None, _PORTS),
    "tcp": (
        None,
        6,
        _header(
            _TRANSPORT,
            sport=PORT,
            dport=PORT,
            sequence=32,
            ackseq=32,
            doff=4,
            reserved=4,
            flags=symbols.TCP_FLAGS,
            window=16,
            checksum=16,
            urgptr=16,
        ),
    ),
    "udp": (None, 17, _UDP),
    "udplite": (None, 136, _UDP),
    "dccp": (None, 33, _PORTS),
    "sctp": (None, 132, _header(_TRANSPORT, sport=PORT, dport=PORT, vtag=32)),
    "esp": (None, 50, _header(_TRANSPORT, spi=32, sequence=32)),
    "ah": (None, 51, _header(_TRANSPORT, nexthdr=PROTOCOL, hdrlength=8, reserved=16, spi=32, sequence=32)),
    "igmp": (4, 2, _header(_TRANSPORT, type=symbols.IGMP_TYPE, mrt=8)),
    **{
        name: (
            version,
            protocol,
            _header(
                _TRANSPORT, type=types, code=symbols.ICMP_CODES[version], checksum=16, id=16, sequence=16
            ),
        )
        for name, version, protocol, types in (
            ("icmp", 4, 1, symbols.ICMP_TYPE),
            ("icmpv6", 6, 58, symbols.ICMP6_TYPE),
        )
    },
}
BASES = {"ll": Source.LINK, "nh": _NETWORK, "th": _TRANSPORT}

# By name: the header's or the option's number, and its fields.
EXTENSIONS = {
    "hbh": (0, _header(Source.EXTENSION, nexthdr=PROTOCOL, hdrlength=8)),
    "dst": (60, _header(Source.EXTENSION, nexthdr=PROTOCOL, hdrlength=8)),
    "rt": (43, _header(Source.EXTENSION, nexthdr=PROTOCOL, hdrlength=8, type=8, seg_left=8)),
    "frag": (
        44,
        _header(
            Source.EXTENSION, nexthdr=PROTOCOL, reserved=8, frag_off=13, reserved2=2, more_fragments=1, id=32
        ),
    ),
}
TCP_OPTIONS = {
    "maxseg": (2, _header(Source.TCP_OPTION, kind=8, length=8, size=16)),
    "window": (3, _header(Source.TCP_OPTION, kind=8, length=8, count=8)),
    "sack-perm": (4, {}),
    "sack": (5, {}),
    "timestamp": (8, {}),
}

ABSENT = Operand(Source.ABSENT, HOST_NUMBER)  # no packet of the data plane's has a socket
RT_IPSEC = constant(number(8), 0)  # as in Linux, a route by an xfrm interface is an ordinary one
META = {
    "length": Operand(Source.LENGTH, HOST_NUMBER),
    "l4proto": L4_PROTOCOL,
    "mark": Operand(Source.MARK, MARK),
    "pkttype": Operand(Source.PACKET_TYPE, symbols.PACKET_TYPE),
    "random": Operand(Source.RANDOM, HOST_NUMBER, object=(1 << 32) - 1),
    **dict.fromkeys(("ipsec", "secpath"), Operand(Source.DECRYPTED, number(8))),
    **dict.fromkeys(("skuid", "skgid", "cgroup"), ABSENT),
    **{
        key + suffix: Operand(source, type, column=None if key == "sdif" else key)
        for key, source in (("iif", Source.IIF), ("oif", Source.OIF), ("sdif", Source.SDIF))
        for suffix, type in (("", symbols.INDEX), ("name", symbols.NAME))
    },
}
CT = {
    "state": Operand(Source.CT_STATE, symbols.CT_STATE),
    "iptables state": Operand(Source.XT_STATE, symbols.CT_STATE),
    "status": Operand(Source.CT_STATUS, symbols.CT_STATUS),
    "direction": Operand(Source.CT_DIRECTION, symbols.DIRECTION),
    "mark": Operand(Source.CT_MARK, MARK),
    "zone": Operand(Source.CT_ZONE, Type(16, order="little")),
    "protocol": Operand(Source.CT_PROTOCOL, PROTOCOL),
    "proto-src": Operand(Source.CT_PORT, PORT, offset=0),
    "proto-dst": Operand(Source.CT_PORT, PORT, offset=1),
    "helper": ABSENT,
}
