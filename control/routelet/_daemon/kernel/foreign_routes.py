"""Decides what the router makes of the routes that the kernel and other programs have added."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from ipaddress import ip_network

from attrs import evolve
from pyroute2.netlink.rtnl.rtmsg import RTNH_F_DEAD, RTNH_F_LINKDOWN, rtmsg

from routelet._daemon.kernel.devices import Device
from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import HEADER, Message, decode
from routelet._daemon.kernel.route_message import KERNEL_PROTOCOL, TYPES, Key, decode_route, key_of
from routelet.model import Route, _names
from routelet.model._convert import IPNetwork
from routelet.model._defaults import MANAGEMENT_METRIC
from routelet.model._rule import TOS_MASKS

PROTOCOL_AT, _TYPE_AT = HEADER.size + 5, HEADER.size + 7  # in a raw message
_CONNECTED_METRICS = {4: 0, 6: 256}  # the kernel's; the router gives both 0
_PREFERENCES = {1: -1, 3: 1}  # an advertisement's high and low, as ranks
_OF_AN_ADDRESS = (TYPES["unicast"], TYPES["local"])  # the kernel's own routes that bear on unicast

Connected = Mapping[str, Collection[IPNetwork]]  # by twin, the routes that the router derives from addresses


class Found:
    """The routes of one family and protocol."""

    def __init__(self, raws: Iterable[bytes], devices: Mapping[int, Device]) -> None:
        self.routes: list[tuple[Key, Route]] = []  # of those with one key, the kernel takes the first
        self.selective: list[tuple[Key, IPNetwork | None, int]] = []  # with a source and a TOS
        self.management: dict[int, str] = {}  # by IP version, a management device that has a route
        bearing = (
            raw for raw in raws if raw[PROTOCOL_AT] != KERNEL_PROTOCOL or raw[_TYPE_AT] in _OF_AN_ADDRESS
        )
        for entry in sorted((decode(rtmsg, raw) for raw in bearing), key=_rank):
            key, device = key_of(entry), devices.get(entry.get_attr("RTA_OIF"))
            if entry["proto"] == KERNEL_PROTOCOL and _is_for_the_link(key.dst):
                continue
            if entry["src_len"] or entry["tos"]:
                source = (
                    ip_network((entry.get_attr("RTA_SRC"), entry["src_len"])) if entry["src_len"] else None
                )
                self.selective.append((key, source, entry["tos"]))
                continue
            self.routes.append((key, route := decode_route(entry, key, devices)))
            if route.type == "management" and device:
                self.management[key.dst.version] = device.name

    def take_derived(self, connected: Connected, links: Links) -> set[tuple[str, IPNetwork]]:
        """Takes out the routes that the router derives for itself. Gives the connected ones among them."""
        seen, rest = set(), []
        for key, route in self.routes:
            if _is_connected(route, key, connected, links):
                seen.add((str(route.dev), key.dst))
            elif not (
                route.type == "local" and route.protocol == "kernel" and route.dev and _is_home(key, links)
            ):
                rest.append((key, route))
        self.routes = rest
        return seen


def _rank(entry: Message) -> tuple[bool, int]:
    return bool(entry["flags"] & (RTNH_F_DEAD | RTNH_F_LINKDOWN)), _PREFERENCES.get(
        entry.get_attr("RTA_PREF"), 0
    )


def _is_for_the_link(dst: IPNetwork) -> bool:
    return dst.is_loopback or (dst.version == 6 and dst.is_link_local)


def expected(connected: Connected, twins: Iterable[str], links: Links) -> set[tuple[str, IPNetwork]]:
    """The connected routes that the kernel should have on these twins."""
    routes = ((dev, dst) for dev in twins if dev in links.interfaces for dst in connected.get(dev, ()))
    return {(dev, dst) for dev, dst in routes if _has_connected_route(links, dev, dst)}


def to_import(
    found: Iterable[Found],
    connected: Connected,
    missing: Iterable[tuple[str, IPNetwork]],
    links: Links,
    findings: Findings,
) -> dict[Key, Route]:
    """`missing` has the connected routes that the kernel's own protocol lacks."""

    @functools.cache
    def best() -> dict[tuple[int, IPNetwork], int]:
        """The connected routes' metrics, by table and prefix."""
        keys = (_connected_key(links, dev, dst) for dev in links.interfaces for dst in connected.get(dev, ()))
        return {key[:2]: key.metric for key in keys}

    networks = set().union(*connected.values())
    unseen = set(missing)
    theirs: dict[Key, Route] = {}
    management = []
    for each in found:
        for key, src, tos in each.selective:
            cause = f"the kernel has a route there for one {'source' if src else 'TOS'}"
            findings.divert(cause, src=src, dst=key.dst, tos=tos & TOS_MASKS["inet"])
        own: dict[Key, Route] = {}
        for key, route in each.routes:
            if route.type == "management":
                management.append((key, route))
            elif _is_connected(route, key, connected, links):
                unseen.discard((str(route.dev), key.dst))
            else:
                own.setdefault(key, route)
        for key, route in own.items():
            # Which protocol's route came first is not known.
            theirs[key] = route if key not in theirs else evolve(route, type="kernel", nexthops=())
            if key.dst in networks and key.metric <= best().get(key[:2], -1):
                findings.divert("the kernel has a route there that may beat the connected one", dst=key.dst)
    for dev, dst in sorted(unseen, key=str):
        findings.divert(f"the kernel's route for that network on {dev} has been deleted or changed", dst=dst)
    return dict(_management(management)) | theirs


def _connected_key(links: Links, dev: str, dst: IPNetwork) -> Key:
    vrf = links.vrfs.get(str(links.interfaces[dev].vrf))
    return Key(vrf.table if vrf else _names.TABLE_MAIN, dst, _CONNECTED_METRICS[dst.version])


def _has_connected_route(links: Links, dev: str, dst: IPNetwork) -> bool:
    twin = links.interfaces[dev]
    return (
        bool(twin.up and twin.carrier) and dev != "lo" and dst.num_addresses > 1 and not _is_for_the_link(dst)
    )


def _is_connected(route: Route, key: Key, connected: Connected, links: Links) -> bool:
    """Whether it does just what a derived route does, in its table."""
    dev = str(route.dev)
    derived = dev in links.interfaces and key.dst in connected.get(dev, ())
    plain = route.type == "unicast" and not (route.via or route.mtu)
    return derived and plain and _connected_key(links, dev, key.dst).table == key.table


def _is_home(key: Key, links: Links) -> bool:
    """Whether the kernel keeps its local routes in that table. Elsewhere they are somebody's copies."""
    return key.table in (_names.TABLE_LOCAL, *(vrf.table for vrf in links.vrfs.values()))


def _management(routes: list[tuple[Key, Route]]) -> Iterator[tuple[Key, Route]]:
    """They lose to any route of the router's that is as specific. The main table's default stays out."""
    networks = {key.dst for key, _ in routes if key.table == _names.TABLE_MAIN and key.dst.prefixlen}
    for (table, dst, _), route in routes:
        if table == _names.TABLE_LOCAL:  # an address, which needs a route only if its network has none
            if any(dst.network_address in network for network in networks):
                continue
            table = _names.TABLE_MAIN
        if dst.prefixlen or table != _names.TABLE_MAIN:
            yield Key(table, dst, MANAGEMENT_METRIC), evolve(route, table=table, metric=MANAGEMENT_METRIC)
