"""Interfaces, and the addresses and neighbours on them."""

import functools
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from ipaddress import IPv4Address, IPv6Interface
from typing import Any, cast

from attrs import field, fields, frozen
from attrs.converters import optional

from routelet.model import _convert
from routelet.model._convert import IPAddress, IPInterface
from routelet.model._errors import InvalidError
from routelet.model._link_type import MAX_MTU, MEMBER, LinkType, link_types, typed_fields
from routelet.model._tags import DOT1AD, DOT1Q, Tag, Tags
from routelet.model._value import Value, named

MAX_DESCRIPTION = 255  # as for a kernel device's alias
LEAST_IPV6_MTU = 1280
PORT_KINDS = ("pci", "af_packet", "af_xdp", "tap", "memif", "vdev", "ring")
FEC_MODES = ("off", "auto", "baser", "rs")  # ethtool's words, in DPDK's order
HASH_POLICIES = ("layer2", "layer2+3", "layer3+4")  # in the order of enum rl_bond_policy
NEIGHBOUR_STATES = ("none", "incomplete", "reachable", "stale", "delay", "probe", "failed", "permanent")


@functools.lru_cache(maxsize=256)  # a trunk's VLANs share one
def eui64_link_local(mac: str) -> IPv6Interface:
    """RFC 4291 appendix A."""
    octets = bytearray(_convert.mac_bytes(mac))
    octets[0] ^= 0x02
    return IPv6Interface((b"\xfe\x80" + bytes(6) + bytes(octets[:3] + b"\xff\xfe" + octets[3:]), 64))


def _port(value: str) -> str:
    kind, _, device = _convert.text(value).strip().partition(":")
    if kind not in PORT_KINDS or not device or not device.isprintable():
        message = f"{value!r} is not KIND:DEVICE, where KIND is one of {', '.join(PORT_KINDS)}"
        raise _convert.Refusal(message, pattern=f"^({'|'.join(PORT_KINDS)}):.")
    return f"{kind}:{device}"


def _description(value: str) -> str:
    if len(_convert.text(value)) > MAX_DESCRIPTION:
        raise ValueError(f"has {len(value):,} characters, and may have {MAX_DESCRIPTION}")
    if unfit := [each for each in value if unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp")]:
        raise ValueError(f"is one line of text, and cannot hold {unfit[0]!r}")
    return value


def vlan_id(value: int | str) -> int:
    return _convert.integer(value, 1, 4094)


def _protocol(value: str) -> str | None:
    spellings = {DOT1Q.lower(): DOT1Q, DOT1AD: DOT1AD}  # `ip` takes either case
    chosen = _convert.choice(spellings.get(_convert.text(value).lower(), value), (DOT1Q, DOT1AD))
    return None if chosen == DOT1Q else chosen


def _mtu(value: int | str) -> int:
    return _convert.integer(value, 68, MAX_MTU)


def _unicast_mac(value: str) -> str:
    mac = _convert.mac(value)
    if int(mac[:2], 16) & 1 or mac == "00:00:00:00:00:00":
        raise ValueError(f"{mac} is not a unicast MAC address")
    return mac


def _own_address(value: str | IPInterface | IPAddress) -> IPInterface:
    address = _convert.interface_address(value)
    _convert.unicast(address.ip)
    return address


def _own_addresses(values: Iterable[str | IPInterface]) -> tuple[IPInterface, ...]:
    return tuple(_own_address(cast(Any, value)) for value in _convert.several(values))


def _ttl(value: int | str) -> int:
    return _convert.named_number(value, {"inherit": 0}, 255)


def _key(value: int | str) -> int:
    """`ip` prints one as if it were an address."""
    return int(IPv4Address(value)) if isinstance(value, str) and "." in value else _convert.u32(value)


def _vni(value: int | str) -> int:
    return _convert.integer(value, 0, 0xFFFFFF)


def _type_name(value: str) -> str:
    return _convert.choice(value, link_types())


def _lacp_rate(value: str) -> str:
    return _convert.choice(value, ("slow", "fast"))


def _hash_policy(value: str) -> str:
    return _convert.choice(value, HASH_POLICIES)


def _min_links(value: int | str) -> int:
    return _convert.integer(value, 0, 255)


def _openflow_port(value: int | str) -> int:
    return _convert.integer(value, 1, 0xFEFF)  # as in Open vSwitch


def _urpf(value: str) -> str:
    return _convert.choice(value, ("off", "strict", "loose"))


def _speed(value: int | str) -> int:
    return _convert.integer(value, 10, 800_000)


def _fec(value: str) -> str:
    return _convert.choice(value, FEC_MODES)


def _state(value: str) -> str:
    return _convert.choice(value, NEIGHBOUR_STATES)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Interface(Value):
    """What has addresses: a `port`, a `vlan` on a `parent`, another `type`, or else a loopback.

    Unless it is given, `type` becomes `port`, `vlan`, `dummy` or, for lo, `loopback`.
    A VLAN's tag is 802.1Q's, unless `protocol` is `802.1ad`. Its parent may be another VLAN.
    A `macvlan` takes the frames on its `parent` that are for its own `mac`.
    A tunnel runs from `local` to `remote`, in the VRF of its `dev`. A `ttl` of 0 copies each packet's.
    An `xfrm` interface encrypts by the IPsec states and policies that have its `if_id`.
    A `bond` has a `mode`, and its members are the ports whose `master` it is.
    `mtu` and `mac` default to the port's or the parent's. `carrier` is reported, never set.
    A NIC offers only `speed`, in Mbit/s, if that is given; without `autoneg` it is forced to it.
    The frames of a port or a bond that has an `openflow_port` meet the flow tables first.
    """

    name: str = field(converter=_convert.device_name)
    type: str | None = field(default=None, converter=optional(_type_name))
    port: str | None = field(default=None, converter=optional(_port))
    parent: str | None = field(default=None, converter=optional(_convert.device_name))
    vlan: int | None = field(default=None, converter=optional(vlan_id))
    protocol: str | None = field(default=None, converter=optional(_protocol))
    local: IPAddress | None = field(default=None, converter=optional(_convert.unicast))
    remote: IPAddress | None = field(default=None, converter=optional(_convert.unicast))
    ttl: int | None = field(default=None, converter=optional(_ttl))
    dev: str | None = field(default=None, converter=optional(_convert.device_name))
    key: int | None = field(default=None, converter=optional(_key))
    id: int | None = field(default=None, converter=optional(_vni))
    dstport: int | None = field(default=None, converter=optional(_convert.nonzero_u16))
    if_id: int | None = field(default=None, converter=optional(_convert.nonzero_u32))
    mode: str | None = field(default=None, converter=optional(_convert.name))
    lacp_rate: str | None = field(default=None, converter=optional(_lacp_rate))
    xmit_hash_policy: str | None = field(default=None, converter=optional(_hash_policy))
    min_links: int | None = field(default=None, converter=optional(_min_links))
    master: str | None = field(default=None, converter=optional(_convert.device_name))
    vrf: str | None = field(default=None, converter=optional(_convert.device_name))
    addresses: tuple[IPInterface, ...] = field(default=(), converter=_own_addresses)
    mtu: int | None = field(default=None, converter=optional(_mtu))
    mac: str | None = field(default=None, converter=optional(_unicast_mac))
    speed: int | None = field(default=None, converter=optional(_speed))
    autoneg: bool = field(default=True, converter=_convert.flag)
    fec: str | None = field(default=None, converter=optional(_fec))
    up: bool = field(default=True, converter=_convert.flag)
    fwmark: int = field(default=0, converter=_convert.u32)
    urpf: str = field(default="off", converter=_urpf)
    urpf_allow_default: bool = field(default=False, converter=_convert.flag)
    openflow_port: int | None = field(default=None, converter=optional(_openflow_port))
    description: str = field(default="", converter=_description)
    carrier: bool | None = field(default=None, converter=optional(_convert.flag), eq=False)

    def __attrs_post_init__(self) -> None:
        if self.port and self.parent:
            raise InvalidError("an interface has a port or a parent, not both", "parent")
        if self.parent and self.vlan is None and not self.type:
            raise InvalidError("is required with a parent", "vlan")
        if self.vlan is not None and not self.parent:
            raise InvalidError("is required with a vlan", "parent")
        object.__setattr__(self, "type", self.type or self._implied_type())
        self._check_member()
        self._check_type()
        self._check_link()

    def _check_member(self) -> None:
        if not self.master:
            return
        if self.master == self.name:
            raise InvalidError(f"{self.name} cannot be inside itself", "master")
        if self.type != "port":
            raise InvalidError(
                f"only a port can be a member, and {self.name} is of type {self.type}", "master"
            )
        for key in ("addresses", "vrf", "fwmark", "urpf", "urpf_allow_default", "openflow_port"):
            if getattr(self, key) != getattr(fields(Interface), key).default:
                raise InvalidError(
                    f"is not for a member; take it from {self.name}, and give it to {self.master}", key
                )

    def _check_link(self) -> None:
        takes_them = self._is_device or str(self.port).startswith("ring:")  # which stands in for one in a lab
        for key in ("speed", "autoneg", "fec"):
            if getattr(self, key) != getattr(fields(Interface), key).default and not takes_them:
                raise InvalidError("is only for a pci or vdev port; for a kernel interface, use ethtool", key)
        if self.openflow_port and not self._own_port:
            raise InvalidError("is only for a port or a bond", "openflow_port")
        if not (self.autoneg or self.speed):
            raise InvalidError("is required when autoneg is off", "speed")

    @property
    def _is_device(self) -> bool:
        return str(self.port).startswith(("pci:", "vdev:"))

    def _check_type(self) -> None:
        own = self._type
        for key in own.required:
            if getattr(self, key) is None:
                raise InvalidError(f"is required with type {self.type}", key)
        for key in typed_fields():
            if (
                key not in own.fields + own.adjustable
                and getattr(self, key) != getattr(fields(Interface), key).default
            ):
                takers = (name for name, each in link_types().items() if key in each.fields + each.adjustable)
                advice = f"; set type to {' or '.join(takers)}" if self.type == "dummy" else ""
                raise InvalidError(f"does not apply to type {self.type}{advice}", key)
        own.check(self)
        if self.mac and own.twin == "tun":
            raise InvalidError(f"does not apply to type {self.type}", "mac")
        if self.type in ("loopback", "dummy") and self.type != self._implied_type():
            raise InvalidError(f"{self.name} would be of type {self._implied_type()}", "type")

    def _implied_type(self) -> str:
        return (
            "port" if self.port else "vlan" if self.parent else "loopback" if self.name == "lo" else "dummy"
        )

    @property
    def _type(self) -> LinkType:
        return MEMBER if self.master else link_types()[str(self.type)]

    @property
    def _own_port(self) -> str | None:
        """Its port, which for a type with members is a logical one."""
        return f"logical:{self.name}" if self._type.has_members else self.port

    @property
    def _is_macvlan(self) -> bool:
        return self._type.twin == "macvlan"

    def _stack(self, interfaces: Mapping[str, "Interface"]) -> list["Interface"]:
        """Itself, its parent, and so on down, as far as `interfaces` has them and none comes again."""
        stack = [self]
        while (parent := interfaces.get(stack[-1].parent or "")) and parent not in stack:
            stack.append(parent)
        return stack

    def _uses(self) -> dict[str, str]:
        """The interfaces that it names, by field."""
        return {key: name for key in self._type.uses if (name := getattr(self, key))}

    def _claim(self) -> tuple[object, ...] | None:
        """What no other interface may have too."""
        return (self.type, *(getattr(self, key) for key in self._type.unique)) if self._type.unique else None

    def _given(self) -> dict[str, Any]:
        given = Value._given(self)
        if self.type == self._implied_type():
            del given["type"]
        return given


def tags_of(stack: Sequence[Interface]) -> Tags:
    """Those on the frames of the first, which is followed by its parent and so on down."""
    return tuple(Tag(each.vlan, each.protocol or DOT1Q) for each in reversed(stack) if each.vlan)


def parents_first(interfaces: Collection[Interface]) -> list[Interface]:
    """And masters before their members."""
    by_name = {each.name: each for each in interfaces}
    return sorted(interfaces, key=lambda each: (len(each._stack(by_name)), bool(each.master)))


@frozen(field_transformer=named, repr=False, kw_only=True)
class Address(Value):
    """One of the router's own addresses, with the length of its connected network.

    `duplicate` is reported, never set: another host on the link has this IPv6 address, so it is not in use.
    """

    address: IPInterface = field(converter=_own_address)
    dev: str = field(converter=_convert.device_name)
    owner: str | None = field(default=None, converter=optional(_convert.name))
    duplicate: bool = field(default=False, converter=_convert.flag, eq=False)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Neighbour(Value):
    """An ARP or ND entry. Those that you add are permanent; the router learns the rest."""

    dst: IPAddress = field(converter=_convert.address)
    dev: str = field(converter=_convert.device_name)
    lladdr: str | None = field(default=None, converter=optional(_convert.mac))
    state: str = field(default="permanent", converter=_state)
    owner: str | None = field(default=None, converter=optional(_convert.name))
