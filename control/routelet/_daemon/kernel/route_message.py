"""Routes to and from netlink. Their tables and metrics are the kernel's."""

import socket
from collections.abc import Mapping
from ipaddress import ip_network
from typing import NamedTuple

from pyroute2.netlink.rtnl.rtmsg import (
    RT_SCOPE_HOST,
    RT_SCOPE_LINK,
    RT_SCOPE_NOWHERE,
    RT_SCOPE_UNIVERSE,
    RTNH_F_ONLINK,
    rtmsg,
)

from routelet._daemon.kernel.devices import LOOPBACK, Device
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import FAMILIES, PROTOCOL, Message, message
from routelet.model import InvalidError, NextHop, Route, _names
from routelet.model._convert import IPNetwork
from routelet.model._route import nearest_mtu

KERNEL_PROTOCOL = _names.ROUTE_PROTOCOLS["kernel"]

TYPES = {
    "unicast": 1,
    "local": 2,
    "broadcast": 3,
    "blackhole": 6,
    "unreachable": 7,
    "prohibit": 8,
    "throw": 9,
}
_TYPES_WITH_DEVICE = ("unicast", "local", "broadcast")


class Key(NamedTuple):
    """What the kernel tells routes apart by."""

    table: int
    dst: IPNetwork
    metric: int


def key_of(entry: Message) -> Key:
    zero = "::" if entry["family"] == socket.AF_INET6 else "0.0.0.0"
    dst = ip_network((entry.get_attr("RTA_DST", zero), entry["dst_len"]))
    return Key(entry.get_attr("RTA_TABLE"), dst, entry.get_attr("RTA_PRIORITY", 0))


def decode_route(entry: Message, key: Key, devices: Mapping[int, Device]) -> Route:
    """A route that the data plane cannot follow has the type "kernel", or else "management"."""
    kind = _names.name_of(entry["type"], TYPES)
    common = {"table": key.table, "metric": key.metric, "protocol": entry["proto"]}
    mtu = nearest_mtu(entry.get(("metrics", "mtu")))
    try:
        kind, hops = _decode_hops(entry, kind, devices) if kind in _TYPES_WITH_DEVICE else (kind, [])
        if kind in TYPES:
            return Route(
                key.dst, type=kind, nexthops=hops, prefsrc=entry.get_attr("RTA_PREFSRC"), mtu=mtu, **common
            )
    except InvalidError:
        pass
    return Route(key.dst, type="management" if kind == "management" else "kernel", **common)


def _decode_hops(entry: Message, kind: str, devices: Mapping[int, Device]) -> tuple[str, list[NextHop]]:
    """With the type that they give the route. Legs by management devices are left out."""
    paths = [(member, member["oif"], member["hops"] + 1) for member in entry.get_attr("RTA_MULTIPATH", ())]
    hops = []
    for path, index, weight in paths or [(entry, entry.get_attr("RTA_OIF"), 1)]:
        # There is no index if the kernel gives only the id of a next-hop object.
        role, name = devices.get(index, Device("tunnel", ""))
        leaks = role == "vrf" and kind == "unicast" and not paths and entry["proto"] != KERNEL_PROTOCOL
        if (role == "interface" or leaks) and not path.get_attr("RTA_ENCAP_TYPE"):
            hops.append(_decode_hop(path, name, weight))
        elif role != "management":
            return "local" if kind == "local" else "kernel", []
    return kind if hops else "management", hops


def _decode_hop(path: Message, dev: str, weight: int) -> NextHop:
    via = path.get_attr("RTA_GATEWAY") or path.get_attr("RTA_VIA", {}).get("addr")
    return NextHop(via=via, dev=dev, weight=weight, onlink=bool(path["flags"] & RTNH_F_ONLINK))


def encode_route(key: Key, route: Route, links: Links) -> Message:
    attributes: dict[str, object] = {"RTA_PREFSRC": route.prefsrc and str(route.prefsrc)}
    attributes["RTA_METRICS"] = route.mtu and {"attrs": [["RTAX_MTU", route.mtu]]}
    flags = 0
    if len(route.nexthops) > 1:
        attributes["RTA_MULTIPATH"] = [
            {
                "oif": links.index(str(hop.dev)),
                "hops": hop.weight - 1,
                "flags": RTNH_F_ONLINK * hop.onlink,
                "attrs": [*_gateway(hop, key).items()],
            }
            for hop in route.nexthops
        ]
    elif route.nexthops:
        attributes |= _gateway(route.nexthops[0], key) | {"RTA_OIF": links.index(str(route.dev))}
        flags = RTNH_F_ONLINK * route.nexthops[0].onlink
    elif route.type in _TYPES_WITH_DEVICE:
        attributes["RTA_OIF"] = LOOPBACK
    return _message(key, attributes, type=TYPES[route.type], scope=_scope(route), flags=flags)


def encode_key(key: Key) -> Message:
    """Selects our route with this key, whatever its type and next hops."""
    return _message(key, {}, scope=RT_SCOPE_NOWHERE)


def _message(key: Key, attributes: dict[str, object], **fields: int) -> Message:
    identity = {"RTA_DST": str(key.dst.network_address), "RTA_TABLE": key.table, "RTA_PRIORITY": key.metric}
    family, length = FAMILIES[key.dst.version], key.dst.prefixlen
    return message(rtmsg, identity | attributes, family=family, dst_len=length, proto=PROTOCOL, **fields)


def _gateway(hop: NextHop, key: Key) -> dict[str, object]:
    if hop.via is None:
        return {}
    if hop.via.version == key.dst.version:
        return {"RTA_GATEWAY": str(hop.via)}
    return {"RTA_VIA": {"family": FAMILIES[hop.via.version], "addr": str(hop.via)}}


def _scope(route: Route) -> int:
    if route.type == "local":
        return int(RT_SCOPE_HOST)
    on_link = route.type in _TYPES_WITH_DEVICE and not has_gateway(route)
    return int(RT_SCOPE_LINK if on_link else RT_SCOPE_UNIVERSE)


def has_gateway(route: Route) -> bool:
    return any(hop.via for hop in route.nexthops)
