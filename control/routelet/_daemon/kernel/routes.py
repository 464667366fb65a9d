"""Exports the router's routes, and finds those of other programs, beside a kernel table that FRR has filled.

FRR's routes come by FPM. Here they are kept off the notice socket, and dumps ask for one protocol at a time.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from attrs import evolve
from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import (
    FAMILIES,
    HEADER,
    PROTOCOL,
    Netlink,
    Request,
    decode,
    message,
    refusals,
)
from routelet._daemon.kernel.route_message import (
    Key,
    decode_route,
    encode_key,
    encode_route,
    has_gateway,
    key_of,
)
from routelet.model import InvalidError, NextHop, Route, _names
from routelet.model._defaults import FRR_METRIC, OWNERS_LAST, VRF_DEFAULT_METRIC

_FRR_PROTOCOLS = frozenset((11, 42, *range(186, 199)))  # zebra, babel, and bgp to srte
IGNORED_PROTOCOLS = frozenset((_names.ROUTE_PROTOCOLS["redirect"], *_FRR_PROTOCOLS))
_KERNEL = _names.ROUTE_PROTOCOLS["kernel"]

# Offsets in a raw message. The table is RTA_TABLE's value, which the kernel always puts first.
_FAMILY_AT, PROTOCOL_AT, _TABLE_AT = HEADER.size, HEADER.size + 5, HEADER.size + 16

_MAX_WEIGHT = 256


def _table_of(raw: bytes) -> int:
    return int.from_bytes(raw[_TABLE_AT : _TABLE_AT + 4], sys.byteorder)


def _kernel_metric(route: Route) -> int:
    """zebra takes a kernel route's distance from its metric's top byte.

    Given distance 0, it would withdraw its own route for the prefix, even one that ours stands by for.
    """
    if route.metric >= FRR_METRIC:
        return 254 << 24 | min(route.metric, 0xFF_FFFF)
    return max(route.metric, 1) if route.dst.version == 6 else route.metric  # to IPv6, 0 means 1024


class _Found:
    """The routes of one family and protocol. One that cannot be used is None, and may have a warning."""

    def __init__(self, raws: Iterable[bytes], names: Mapping[int, str]) -> None:
        self.routes: dict[Key, Route | None] = {}
        self.warnings: list[str] = []
        for raw in raws:
            entry = decode(rtmsg, raw)
            key, route = key_of(entry), None
            try:
                route = decode_route(entry, key, names)
            except InvalidError as error:
                self.warnings.append(f"the kernel's route to {key.dst} is not imported: {error}")
            self.routes[key] = self.routes.get(key) or route


class Routes:
    """Remembers one namespace's routes by family and protocol, and dumps again only those that changed."""

    def __init__(self, netlink: Netlink, links: Links) -> None:
        self._netlink = netlink
        self._links = links
        self._found: dict[tuple[int, int], _Found] = {}
        self._stale: set[tuple[int, int]] | None = None  # None: not even the protocols in use are known

    def notice(self, raw: bytes) -> None:
        if HEADER.unpack_from(raw)[2] & NLM_F_REPLACE:
            self.distrust()  # the route that it replaced, of whatever protocol, goes unannounced
        if self._stale is not None:
            self._stale.add((raw[_FAMILY_AT], raw[PROTOCOL_AT]))

    def distrust(self) -> None:
        """IPv4 routes go without notice when their device or source address does."""
        if self._stale is not None:
            self._stale |= {source for source, found in self._found.items() if found.routes}

    def forget(self) -> None:
        self._stale = None

    def _refresh(self) -> None:
        stale, self._stale = self._stale, None
        raws: dict[tuple[int, int], list[bytes]] = {}
        if stale is None:
            self._found = {}
            for raw in _dump_all(self._netlink, lambda raw: raw[PROTOCOL_AT] not in IGNORED_PROTOCOLS):
                raws.setdefault((raw[_FAMILY_AT], raw[PROTOCOL_AT]), []).append(raw)
        for family, protocol in stale or ():
            # Protocol 0 cannot be asked for, since to the kernel it means any.
            stream = self._netlink.stream(RTM_GETROUTE, message(rtmsg, family=family, proto=protocol))
            raws[family, protocol] = [raw for raw in stream if raw[PROTOCOL_AT] == protocol]
        # The router derives these tables' routes of protocol kernel. Elsewhere they are somebody's copies.
        homes = {_names.TABLE_MAIN, _names.TABLE_LOCAL, *(vrf.table for vrf in self._links.vrfs.values())}
        for (family, protocol), found in raws.items():
            kept = (raw for raw in found if protocol != _KERNEL or _table_of(raw) not in homes)
            self._found[family, protocol] = _Found(kept, self._links.names)
        self._stale = set()

    def reconcile(self, model: Iterable[tuple[int, Route]], warnings: list[str]) -> list[Route]:
        """`model` pairs each route with its kernel table. Gives the other programs' routes."""
        self._refresh()
        wanted = self._wanted(model)
        for version, family in FAMILIES.items():
            ours = self._found.setdefault((family, PROTOCOL), _Found((), {})).routes
            self._export(
                {key: route for key, route in wanted.items() if key.dst.version == version}, ours, warnings
            )

        theirs: dict[Key, Route] = {}
        for (_, protocol), found in self._found.items():
            if protocol != PROTOCOL:
                theirs = {key: route for key, route in found.routes.items() if route} | theirs
                warnings += found.warnings
        return sorted(theirs.values(), key=has_gateway)

    def _wanted(self, model: Iterable[tuple[int, Route]]) -> dict[Key, Route]:
        wanted: dict[Key, Route] = {}
        for table, route in sorted(model, key=lambda pair: _preference(pair[1])):
            hops = self._live(route.nexthops)
            if hops or not route.nexthops:
                key = Key(table, route.dst, _kernel_metric(route))
                wanted.setdefault(key, _exported(key, route, hops))
        for vrf in self._links.vrfs.values():
            for default in () if vrf.fallthrough else ("0.0.0.0/0", "::/0"):
                route = Route(default, type="unreachable")
                key = Key(vrf.table, route.dst, VRF_DEFAULT_METRIC)
                wanted[key] = _exported(key, route, [])
        return wanted

    def _live(self, hops: Iterable[NextHop]) -> list[NextHop]:
        """zebra would go on preferring a route with no carrier, so such next hops are withdrawn."""
        interfaces = self._links.interfaces
        live = [hop for hop in hops if (twin := interfaces.get(str(hop.dev))) and twin.up and twin.carrier]
        heaviest = max((hop.weight for hop in live), default=1)
        scale = min(1, (_MAX_WEIGHT if len(live) > 1 else 1) / heaviest)
        return live if scale == 1 else [evolve(hop, weight=max(1, round(hop.weight * scale))) for hop in live]

    def _export(self, wanted: dict[Key, Route], ours: dict[Key, Route | None], warnings: list[str]) -> None:
        changed = [key for key, route in wanted.items() if ours.get(key) != route]
        # A gateway may be on a network that only a route without one reaches.
        changed.sort(key=lambda key: has_gateway(wanted[key]))
        requests = [
            Request(
                RTM_NEWROUTE,
                encode_route(key, wanted[key], self._links),
                NLM_F_CREATE | (NLM_F_REPLACE if key in ours else NLM_F_EXCL),
                f"the route to {key.dst} in table {wanted[key].table}",
            )
            for key in changed
        ]
        errors = self._netlink.send(requests)
        warnings += refusals(requests, errors)
        ours |= {key: wanted[key] for at, key in enumerate(changed) if at not in errors}

        unwanted = [key for key, route in ours.items() if route is None or route != wanted.get(key)]
        self._netlink.send([Request(RTM_DELROUTE, encode_key(key)) for key in unwanted])
        for key in unwanted:
            del ours[key]


def _preference(route: Route) -> tuple[int, int]:
    return route.metric, OWNERS_LAST.index(route.owner) if route.owner in OWNERS_LAST else -1


def _exported(key: Key, route: Route, hops: list[NextHop]) -> Route:
    """The route as a dump will give it back."""
    return Route(
        key.dst,
        type=route.type,
        nexthops=hops,
        table=key.table,
        metric=key.metric,
        prefsrc=route.prefsrc,
        protocol=PROTOCOL,
    )


def _dump_all(netlink: Netlink, keep: Callable[[bytes], bool]) -> Iterator[bytes]:
    for family in FAMILIES.values():
        yield from filter(keep, netlink.stream(RTM_GETROUTE, message(rtmsg, family=family)))


def frr_routes(netlink: Netlink, names: Mapping[int, str], vrf_tables: Collection[int]) -> list[Route]:
    """FRR's routes outside the main table and `vrf_tables`."""
    skipped = {_names.TABLE_MAIN, *vrf_tables}

    def keep(raw: bytes) -> bool:
        return raw[PROTOCOL_AT] in _FRR_PROTOCOLS and _table_of(raw) not in skipped

    return [route for route in _Found(_dump_all(netlink, keep), names).routes.values() if route]
