"""The types of interface. Each fills one table, and nothing else asks what an interface is."""

import functools
from collections.abc import Callable, Mapping
from ipaddress import IPv6Interface
from typing import Any, Literal

from attrs import evolve, frozen

from routelet import _registry
from routelet.model._tags import DOT1Q

MAX_MTU = 9500  # which containerlab gives its links
MACVLAN_MODES = ("bridge", "private", "vepa")  # Linux's, in which a macvlan gets the frames for its address


@frozen(kw_only=True)
class LinkType:
    """The functions take an `Interface` of this type. The mappings are keyed by its fields."""

    noun: str  # as in "a VLAN needs ..."
    native: str  # its name in the data plane
    # Packed as the data plane's struct for the type. It is given the ids of the interfaces in `uses`.
    settings: Callable[[Any, Mapping[str, int]], bytes] = lambda *_: b""

    fields: tuple[str, ...] = ()  # which only this type has, and which cannot change
    adjustable: tuple[str, ...] = ()  # which only this type has, and which can
    check: Callable[[Any], None] = lambda _: None  # refuses values of them that do not suit it
    required: Mapping[str, str] = {}  # each with the `ip` words that give it
    words: Mapping[str, str] = {}  # the keywords that may follow `ip link add ... type NAME`
    usage: str = ""  # those, for `link help`
    synonyms: Mapping[str, Mapping[str, str]] = {}  # other spellings of a field's values that `ip` takes
    # Words of `ip` that ask for what happens anyway: "WORD", "WORD VALUE", or "WORD *" for any value.
    needless: tuple[str, ...] = ()
    lacking: Mapping[str, str] = {}  # keywords of `ip` that are refused, perhaps with advice
    unique: tuple[str, ...] = ()  # no two interfaces agree in all of these; an error blames the last
    claim: str = ""  # what those fields are called together
    clash: str = ""  # the error, formatted with the interface that has them

    uses: tuple[str, ...] = ()  # the fields that may name another interface, which must outlast this one
    is_tunnel: bool = False
    has_members: bool = False  # ports name it as their `master`, and it has a logical port of its own

    # From the settings that `ip -d` shows: its fields, and what is lost. None if this one cannot be imported.
    from_linux: Callable[[Mapping[str, str]], tuple[dict[str, Any], list[str]] | None] = lambda _: None

    # A TAP carries Ethernet and a TUN bare IP. "address" is a TAP that only holds the interface's addresses.
    # A "macvlan" is the kernel's own, on the parent's TAP. A member has no twin.
    twin: Literal["tap", "tun", "address", "macvlan"] | None
    mtu: Callable[[Any], int] = lambda _: MAX_MTU  # the default, unless a port or a parent gives one
    link_local: Callable[[Any], IPv6Interface | None] = lambda _: None  # unless it is Ethernet

    flags: str  # as `ip link show` prints them
    details: Callable[[Any], list[str]]  # its own lines there

    @property
    def is_ethernet(self) -> bool:
        """Whether it has neighbours, and a link-local address that follows from its MAC address."""
        return self.twin in ("tap", "macvlan")

    @property
    def carries_packets(self) -> bool:
        return self.twin not in ("address", None)


_ETHER = "link/ether {0.mac} brd ff:ff:ff:ff:ff:ff"
_PORT = LinkType(
    noun="a port",
    native="port",
    fields=("port",),
    required={"port": "`port KIND:DEVICE`"},
    unique=("port",),
    claim="port",
    clash="{0.name} is using {0.port}",
    twin="tap",
    flags="BROADCAST,MULTICAST",
    details=lambda link: [_ETHER.format(link), f"port {link.port}"],
)
MEMBER = evolve(_PORT, twin=None, flags="BROADCAST,MULTICAST,SLAVE")  # a port, while it has a master
_VLAN = evolve(
    _PORT,
    noun="a VLAN",
    fields=("parent", "vlan", "protocol"),
    required={"parent": "`link PARENT`", "vlan": "`id NUMBER`"},
    words={"vlan": "id", "protocol": "proto[col]"},
    lacking={"reorder_hdr gvrp mvrp loose_binding bridge_binding ingress-qos-map egress-qos-map": ""},
    unique=("parent", "protocol", "vlan"),
    claim="VLAN",
    clash="{0.name} is VLAN {0.vlan} on {0.parent}",
    details=lambda link: [_ETHER.format(link), f"vlan protocol {link.protocol or DOT1Q} id {link.vlan}"],
)
_MACVLAN = LinkType(
    noun="a macvlan",
    native="macvlan",
    fields=("parent",),
    required={"parent": "`link PARENT`"},
    needless=("mode bridge",),
    twin="macvlan",
    flags="BROADCAST,MULTICAST",
    details=lambda link: [_ETHER.format(link), "macvlan"],
)
_LOOPBACK = LinkType(
    noun="a loopback",
    native="loopback",
    twin="address",
    flags="LOOPBACK",
    details=lambda _: ["link/loopback"],
)


@functools.cache
def link_types() -> dict[str, LinkType]:
    """By name. As in Linux, only lo is of type loopback. Loaded late, since features import this package."""
    own = {"port": _PORT, "vlan": _VLAN, "macvlan": _MACVLAN, "loopback": _LOOPBACK, "dummy": _LOOPBACK}
    return own | _registry.declared("model", "LINK_TYPES")


@functools.cache
def fixed_fields() -> tuple[str, ...]:
    """The fields of an interface that change only if it is deleted and added again."""
    return (*dict.fromkeys(key for each in link_types().values() for key in each.fields), "type")


@functools.cache
def typed_fields() -> tuple[str, ...]:
    """The fields that only some types have."""
    return (*dict.fromkeys(key for each in link_types().values() for key in each.fields + each.adjustable),)
