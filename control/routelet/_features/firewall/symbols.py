"""nft's types, and its ways of writing their values."""

import socket
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from routelet._features.firewall.program import Unsupported
from routelet.model import _names

_NAME_SIZE = 16
_GONE = 2  # as a name: an interface that a rule knows by an index which no longer exists


class Type(NamedTuple):
    bits: int
    symbols: Mapping[str, int] = {}
    form: Literal["number", "flags", "ip", "ip6", "mac", "name", "index"] = "number"
    order: Literal["big", "little"] | None = "big"  # in netlink's set elements; None if we cannot read those

    @property
    def ones(self) -> int:
        return (1 << self.bits) - 1

    def value(self, written: Any) -> int:
        """Of a constant."""
        if self.form in ("name", "index"):
            if isinstance(written, int) or (self.form == "index" and written == "0"):
                return _GONE if int(written) else 0
            return name_value(written.replace("\\*", "*"))
        if isinstance(written, str) and self.form in ("ip", "ip6"):
            family = socket.AF_INET if self.form == "ip" else socket.AF_INET6
            return int.from_bytes(socket.inet_pton(family, written))
        if isinstance(written, str) and self.form == "mac":
            written = int(written.replace(":", ""), 16)
        elif isinstance(written, str):
            if written not in self.symbols and not written[:1].isdigit():
                raise Unsupported(f"the value {written}")
            written = self.symbols[written] if written in self.symbols else int(written, 0)
        elif not isinstance(written, int):
            parts, written = written if isinstance(written, list) else written["|"], 0
            for part in parts:
                written |= self.value(part)
        if not 0 <= written <= self.ones:
            raise ValueError(written)
        return int(written)

    def span(self, written: Any) -> tuple[int, int]:
        """The least and greatest of a constant, a range, a prefix or a wildcard."""
        if isinstance(written, dict) and "range" in written:
            low, high = sorted(map(self.value, written["range"]))
            return low, high
        if isinstance(written, dict) and "prefix" in written:
            free = (1 << self.bits - min(written["prefix"]["len"], self.bits)) - 1 & self.ones
            low = self.value(written["prefix"]["addr"]) & ~free
            return low, low | free
        if self.form == "name" and str(written).endswith("*") and not written.endswith("\\*"):
            low = self.value(written[:-1])
            return low, low | self.ones >> 8 * len(written[:-1].encode())
        return (low := self.value(written)), low


def name_value(name: str) -> int:
    if len(encoded := name.encode()) > _NAME_SIZE:
        raise ValueError(name)
    return int.from_bytes(encoded.ljust(_NAME_SIZE, b"\0"))


def name_key(value: int) -> int:
    """What stands for a name in an index, whose column has 14 bits."""
    return value % 16381


def _numbered(names: str, first: int = 0) -> dict[str, int]:
    return {name: number for number, name in enumerate(names.split(), first) if name != "-"}


def _flags(names: str) -> dict[str, int]:
    return {name: 1 << bit for name, bit in _numbered(names).items()}


def number(bits: int, symbols: Mapping[str, int] = {}) -> Type:
    return Type(bits, symbols, order=None if bits % 8 else "big")


ADDRESSES = {4: Type(32, form="ip"), 6: Type(128, form="ip6")}
PORT, MAC = Type(16), Type(48, form="mac")
NAME, INDEX = Type(128, form="name"), Type(128, form="index", order=None)
MARK = Type(32, order="little")
HOST_NUMBER = Type(32, order=None)
PROTOCOL = Type(
    8,
    _names.IP_PROTOCOLS
    | {"ip": 0, "hopopt": 0, "icmpv6": 58, "ipv6-route": 43, "ipv6-frag": 44, "ipv6-nonxt": 59}
    | {"ipv6-opts": 60, "ipip": 94, "ipcomp": 108, "comp": 108, "mobility-header": 135},
)
FAMILY = Type(8, {"ipv4": 2, "ipv6": 10})
ETHER_TYPE = Type(
    16, {"ip": 0x800, "ip6": 0x86DD, "arp": 0x806, "vlan": 0x8100, "8021q": 0x8100, "8021ad": 0x88A8}
)
DSCP = number(6, _names.DSCP | {"be": 0, "df": 0, "lephb": 1, "va": 44})
ECN = number(2, _numbered("not-ect ect1 ect0 ce"))
TCP_FLAGS = Type(8, _flags("fin syn rst psh ack urg ecn cwr"), "flags")
CT_STATE = Type(32, _flags("invalid established related new - - untracked"), "flags", "little")
CT_STATUS = Type(32, _flags("expected seen-reply assured confirmed snat dnat - - - dying"), "flags", "little")
DIRECTION = Type(8, _numbered("original reply"))
PACKET_TYPE = Type(8, _numbered("host broadcast multicast other") | {"unicast": 0})
ADDRESS_TYPE = Type(
    32,
    _numbered("unspec unicast local broadcast anycast multicast blackhole unreachable prohibit"),
    order=None,
)
ICMP_TYPE = Type(
    8,
    _numbered(
        "echo-reply - - destination-unreachable source-quench redirect - - echo-request router-advertisement "
        "router-solicitation time-exceeded parameter-problem timestamp-request timestamp-reply info-request "
        "info-reply address-mask-request address-mask-reply"
    ),
)
ICMP6_TYPE = Type(
    8,
    _numbered("- destination-unreachable packet-too-big time-exceeded parameter-problem")
    | _numbered(
        "echo-request echo-reply mld-listener-query mld-listener-report mld-listener-done nd-router-solicit "
        "nd-router-advert nd-neighbor-solicit nd-neighbor-advert nd-redirect router-renumbering - - "
        "ind-neighbor-solicit ind-neighbor-advert mld2-listener-report",
        128,
    )
    | {"mld-listener-reduction": 132},
)
IGMP_TYPE = Type(
    8,
    _numbered("membership-query membership-report-v1 - - - membership-report-v2 leave-group", 17)
    | {"membership-report-v3": 34},
)
ICMP_CODES = {
    4: number(
        8,
        _numbered(
            "net-unreachable host-unreachable prot-unreachable port-unreachable frag-needed - - - - "
            "net-prohibited host-prohibited - - admin-prohibited"
        )
        | {"no-route": 0},
    ),
    6: number(
        8,
        _numbered("no-route admin-prohibited - addr-unreachable port-unreachable policy-fail reject-route")
        | {"host-unreachable": 3},
    ),
}
