"""What each of the kernel's devices is to the router. A `link` is pyroute2's message about one."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from routelet.model._defaults import EXPORT_PROTOCOL

LOOPBACK = 1  # the index of lo in every namespace

_TUNNELS = frozenset(
    [
        "bareudp",
        "erspan",
        "geneve",
        "gre",
        "gretap",
        "gtp",
        "ip6erspan",
        "ip6gre",
        "ip6gretap",
        "ip6tnl",
        "ipip",
        "ovpn",
        "ovpn-dco",
        "ppp",
        "sit",
        "tun",
        "vti",
        "vti6",
        "vxlan",
        "wireguard",
        "xfrm",
    ]
)


class Device(NamedTuple):
    """An `interface` is a twin. The slow path may lead into a `tunnel`, but not into `management`."""

    role: Literal["interface", "vrf", "tunnel", "management"]
    name: str


def kind_of(link: Any) -> str | None:
    kind: str | None = link.get(("linkinfo", "kind"))
    return kind


def vrf_table(link: Any) -> int | None:
    """The table of one of our `vrf` devices. They outlive a crash, so their group marks them."""
    if link.get_attr("IFLA_GROUP") != EXPORT_PROTOCOL or kind_of(link) != "vrf":
        return None
    return int(link.get_attr("IFLA_LINKINFO").get_attr("IFLA_INFO_DATA").get_attr("IFLA_VRF_TABLE"))


def device_of(link: Any, for_transit: Collection[str]) -> Device:
    """For one that is no twin. `for_transit` is `kernel.devices`."""
    name = link.get_attr("IFLA_IFNAME")
    if vrf_table(link):
        return Device("vrf", name)
    carries_transit = kind_of(link) in _TUNNELS or name in for_transit or link["index"] == LOOPBACK
    return Device("tunnel" if carries_transit else "management", name)
