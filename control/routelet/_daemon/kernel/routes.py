"""Exports the router's routes, and finds those of other programs, beside a kernel table that FRR has filled.

FRR's routes come by FPM. Here they are kept off the notice socket, and dumps ask for one protocol at a time.
"""

import math
from collections.abc import Iterable, Mapping, Set

from attrs import evolve
from pyroute2.netlink import NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE
from pyroute2.netlink.rtnl import RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE
from pyroute2.netlink.rtnl.rtmsg import rtmsg

from routelet._daemon.kernel.addresses import Addresses
from routelet._daemon.kernel.findings import Findings
from routelet._daemon.kernel.foreign_routes import PROTOCOL_AT, Found, expected, to_import
from routelet._daemon.kernel.links import Links
from routelet._daemon.kernel.netlink import FAMILIES, HEADER, PROTOCOL, Netlink, Request, message, refusals
from routelet._daemon.kernel.route_message import KERNEL_PROTOCOL, Key, encode_key, encode_route, has_gateway
from routelet.model import NextHop, Route, _names
from routelet.model._convert import IPAddress, IPNetwork
from routelet.model._defaults import FRR_METRIC, FRR_PROTOCOLS, OWNERS_LAST, VRF_DEFAULT_METRIC

IGNORED_PROTOCOLS = frozenset((_names.ROUTE_PROTOCOLS["redirect"], *FRR_PROTOCOLS))

_FAMILY_AT = HEADER.size  # in a raw message

_KERNELS_OWN = frozenset((family, KERNEL_PROTOCOL) for family in FAMILIES.values())
_MAX_WEIGHT = 256


def _kernel_metric(route: Route, rival: int) -> int:
    """zebra takes a kernel route's distance from its metric's top byte.

    Given distance 0, it would withdraw its own route for the prefix, even one that ours stands by for.
    But ours must still beat another program's route there, whose metric is `rival`.
    """
    if route.metric >= FRR_METRIC and route.metric > rival:
        return 254 << 24 | min(route.metric, 0xFF_FFFF)
    return max(route.metric, 1) if route.dst.version == 6 else route.metric  # to IPv6, 0 means 1024


class Routes:
    """Remembers one namespace's routes by family and protocol, and dumps again only those that changed."""

    def __init__(self, netlink: Netlink, links: Links, addresses: Addresses) -> None:
        self._netlink = netlink
        self._links = links
        self._addresses = addresses
        self._found: dict[tuple[int, int], Found] = {}
        self._stale: set[tuple[int, int]] | None = None  # None: not even the protocols in use are known
        self._presumed: list[bytes] | None = None
        self._stale_twins: set[str] = set()  # whose routes of the kernel's own protocol are to be read again
        self.missing: set[tuple[str, IPNetwork]] = set()  # connected routes that that protocol lacks
        self.tunnelled: set[int] = set()  # the IP versions that have routes into the slow path
        self.outranked: list[Route] = []  # ours and theirs that lose to a route by management
        self.lacking: list[Route] = []  # those of the last model that the kernel has not, or not whole

    def management(self) -> dict[int, str]:
        """For each IP version that has one, a management device with a route."""
        return {version: name for found in self._found.values() for version, name in found.management.items()}

    def notice(self, raw: bytes) -> None:
        if HEADER.unpack_from(raw)[2] & NLM_F_REPLACE:
            self.distrust()  # the route that it replaced, of whatever protocol, goes unannounced
        if self._stale is not None:
            self._stale.add((raw[_FAMILY_AT], raw[PROTOCOL_AT]))

    def distrust(self, twins: Set[str] | None = None) -> None:
        """IPv4 routes go without notice when their device, source address or next-hop object does."""
        if self._stale is None:
            return
        others = (source for source, found in self._found.items() if found.routes or found.selective)
        self._stale |= {source for source in others if source[1] != KERNEL_PROTOCOL}
        if twins is not None and not self._may_have_others(twins):
            self._stale_twins |= twins
        else:
            self._stale |= _KERNELS_OWN

    def _may_have_others(self, twins: Set[str]) -> bool:
        """Whether the kernel's own routes there may be any but those that the router derives."""
        own = (self._found[source] for source in _KERNELS_OWN & self._found.keys())
        return any(
            found.selective
            or any(r.dev in (None, *twins) and r.type != "management" for _, r in found.routes)
            for found in own
        )

    def presume(self, dump: list[bytes], missing: set[tuple[str, IPNetwork]]) -> None:
        """The next pass takes these for what the kernel has and lacks. `forget` must follow that."""
        self._presumed, self.missing = dump, missing

    def forget(self) -> None:
        self._stale = None

    def _dump(self, family: int, protocol: int, oif: int | None = None) -> list[bytes]:
        """Protocol 0 cannot be asked for, since to the kernel it means any."""
        wanted = message(rtmsg, {"RTA_OIF": oif}, family=family, proto=protocol)
        return [
            raw
            for raw in self._netlink.stream(RTM_GETROUTE, wanted, IGNORED_PROTOCOLS)
            if raw[PROTOCOL_AT] == protocol
        ]

    def _refresh_twins(self, twins: Set[str]) -> bool:
        """Returns whether they have only the routes that follow from their addresses, as is usual."""
        links, connected = self._links, self._addresses.connected
        indexes = [links.index(name) for name in twins if name in links.interfaces]
        found = Found(
            (raw for index in indexes for source in _KERNELS_OWN for raw in self._dump(*source, index)),
            links.devices,
        )
        seen = found.take_derived(connected, links)
        self.missing = {each for each in self.missing if each[0] not in twins} | (
            expected(connected, twins, links) - seen
        )
        return not (found.routes or found.selective)

    def _refresh(self) -> None:
        stale, self._stale = self._stale, None
        twins, self._stale_twins = self._stale_twins, set()
        presumed, self._presumed = self._presumed, None
        raws: dict[tuple[int, int], list[bytes]] = {}
        if stale is None:
            self._found, raws = {}, {source: [] for source in _KERNELS_OWN}
            wanted = (message(rtmsg, family=family) for family in FAMILIES.values())
            dump = (
                raw for each in wanted for raw in self._netlink.stream(RTM_GETROUTE, each, IGNORED_PROTOCOLS)
            )
            for raw in presumed or dump:
                raws.setdefault((raw[_FAMILY_AT], raw[PROTOCOL_AT]), []).append(raw)
        else:
            if stale & _KERNELS_OWN or not self._refresh_twins(twins):
                stale |= _KERNELS_OWN
            raws = {source: self._dump(*source) for source in stale}
        self._found |= {source: Found(found, self._links.devices) for source, found in raws.items()}
        if raws.keys() & _KERNELS_OWN:
            connected = self._addresses.connected
            seen = (self._found[source].take_derived(connected, self._links) for source in _KERNELS_OWN)
            missing = expected(connected, connected, self._links).difference(*seen)
            self.missing = missing & self.missing if presumed else missing  # the dump lacks new addresses
        self._stale = set()

    def reconcile(self, model: Iterable[tuple[int, Route]], findings: Findings) -> list[Route]:
        """`model` pairs each route with its kernel table. Gives the other programs' routes."""
        self._refresh()
        foreign = (found for (_, protocol), found in self._found.items() if protocol != PROTOCOL)
        theirs = to_import(foreign, self._addresses.connected, self.missing, self._links, findings)
        rivals = {
            key[:2]: key.metric
            for key in sorted(theirs, key=lambda key: key.metric)
            if theirs[key].type != "management"
        }
        self.tunnelled = {route.dst.version for route in theirs.values() if route.type == "kernel"}
        self.lacking = []
        wanted, origins = self._wanted(model, rivals)
        for version, family in FAMILIES.items():
            ours = self._found.setdefault((family, PROTOCOL), Found((), {}))
            share = {key: route for key, route in wanted.items() if key.dst.version == version}
            ours.routes = self._export(share, dict(ours.routes), findings.warnings)
            self.lacking += (
                origins[key] for key in share.keys() - dict(ours.routes).keys() if key in origins
            )
        self.outranked = self._outranked(origins | theirs)
        self.lacking += (route for route in self.outranked if route.owner)
        return sorted(theirs.values(), key=has_gateway)

    def _outranked(self, routes: Mapping[Key, Route]) -> list[Route]:
        """In the router, a route by management loses whatever its metric."""
        managed = (
            key for found in self._found.values() for key, route in found.routes if route.type == "management"
        )
        least = {key[:2]: key.metric for key in sorted(managed, key=lambda key: -key.metric)}
        return [
            route
            for key, route in routes.items()
            if key.metric >= least.get(key[:2], math.inf) and route.type != "management"
        ]

    def _wanted(
        self, model: Iterable[tuple[int, Route]], rivals: Mapping[tuple[int, IPNetwork], int]
    ) -> tuple[dict[Key, Route], dict[Key, Route]]:
        """The routes as a dump will give them back, and those of the model that they come from."""
        wanted: dict[Key, Route] = {}
        origins: dict[Key, Route] = {}
        held = self._addresses.held()
        devices = self._links.interfaces.keys() | self._links.vrfs.keys()
        for table, route in sorted(model, key=lambda pair: _preference(pair[1])):
            if any(hop.dev not in devices for hop in route.nexthops):
                self.lacking.append(route)
            hops = self._live(route.nexthops)
            key = Key(table, route.dst, _kernel_metric(route, rivals.get((table, route.dst), 0)))
            if (hops or not route.nexthops) and key not in wanted:
                wanted[key], origins[key] = self._exported(key, route, hops, held), route
        for vrf in self._links.vrfs.values():
            for default in () if vrf.fallthrough else ("0.0.0.0/0", "::/0"):
                route = Route(default, type="unreachable")
                key = Key(vrf.table, route.dst, VRF_DEFAULT_METRIC)
                wanted[key] = self._exported(key, route, [], held)
        return wanted, origins

    def _live(self, hops: Iterable[NextHop]) -> list[NextHop]:
        """zebra would go on preferring a route with no carrier, so such next hops are withdrawn."""
        interfaces, vrfs = self._links.interfaces, self._links.vrfs
        live = [
            hop
            for hop in hops
            if hop.dev in vrfs or ((twin := interfaces.get(str(hop.dev))) and twin.up and twin.carrier)
        ]
        heaviest = max((hop.weight for hop in live), default=1)
        scale = min(1, (_MAX_WEIGHT if len(live) > 1 else 1) / heaviest)
        return live if scale == 1 else [evolve(hop, weight=max(1, round(hop.weight * scale))) for hop in live]

    def _exported(self, key: Key, route: Route, hops: list[NextHop], held: Set[IPAddress]) -> Route:
        return Route(
            key.dst,
            type=route.type,
            nexthops=hops,
            table=key.table,
            metric=key.metric,
            prefsrc=route.prefsrc if route.prefsrc in held else None,
            protocol=PROTOCOL,
            mtu=route.mtu,
        )

    def _export(
        self, wanted: dict[Key, Route], ours: dict[Key, Route], warnings: list[str]
    ) -> list[tuple[Key, Route]]:
        """Gives those that the kernel then has."""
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

        unwanted = [key for key, route in ours.items() if route != wanted.get(key)]
        self._netlink.send([Request(RTM_DELROUTE, encode_key(key)) for key in unwanted])
        for key in unwanted:
            del ours[key]
        return [*ours.items()]


def _preference(route: Route) -> tuple[int, int]:
    return route.metric, OWNERS_LAST.index(route.owner) if route.owner in OWNERS_LAST else -1
