"""Routes, including those that the router derives for itself."""

from collections.abc import Callable
from functools import partial
from ipaddress import ip_network
from typing import Any

import attrs

from routelet._engine import _native
from routelet._engine.draft import Draft
from routelet._engine.editors.base import Editor
from routelet._engine.path import Path
from routelet._engine.routes import (
    ADD,
    COVERING,
    DELETE,
    EQUAL,
    REPLACE,
    USERS,
    USERS_AND_KERNEL,
    RouteRow,
    hop_agrees,
    native_prefix,
    route_query,
)
from routelet._engine.state import LOOPBACK, DerivedRoute, State
from routelet._engine.where import nothing_matches
from routelet._protocol import Change, RouteBatch, Where
from routelet._protocol.batch import RECORD, pack_prefix, unpack_prefixes
from routelet.model import ExistsError, InvalidError, NextHop, NotFoundError, Route, RouterError, _fit
from routelet.model._convert import IPAddress
from routelet.model._defaults import MIRRORING_OWNERS, SYSTEM, VRF_DEFAULT_METRIC
from routelet.model._names import ROUTE_PROTOCOLS, TABLE_LOCAL, TABLE_MAIN, number_of
from routelet.model._route import default_table
from routelet.model._text import route_text

_DEFAULTS = (ip_network("0.0.0.0/0"), ip_network("::/0"))


def _derive(state: State, name: str) -> frozenset[DerivedRoute]:
    """The routes that follow from one interface's addresses, or from one VRF."""
    if name in state.vrfs:
        vrf = state.vrfs[name]
        defaults = () if vrf.fallthrough else _DEFAULTS
        return frozenset(
            DerivedRoute(vrf.table, dst, VRF_DEFAULT_METRIC, Path("unreachable")) for dst in defaults
        )
    if name not in state.links:
        return frozenset()
    link, on_link = state.links[name], (NextHop(dev=name),)
    table = state.table_of(link)
    local_table = table if link.value.vrf else TABLE_LOCAL
    paths = {}
    for each in reversed(state.addresses.get(name, ())):  # so that a network's first address is its source
        own, network = each.address.ip, each.address.network
        if own.version == 6 and own.is_link_local:
            continue
        source = own if own.version == 4 else None
        if name == LOOPBACK and own.version == 4:  # as in Linux, all of its network is local
            paths[local_table, network] = Path("local", on_link, source)
        elif network.num_addresses > 1:
            if (name, each.address) not in state.routeless:
                paths[table, network] = Path("unicast", on_link, source)
            if own.version == 4 and network.num_addresses > 2:
                paths[local_table, ip_network(network.broadcast_address)] = Path("broadcast", on_link, source)
        paths[local_table, ip_network(own)] = Path("local", on_link, source)
    metric = int(link.value._is_macvlan)  # on a network that its parent has too, the parent's route wins
    return frozenset(DerivedRoute(table, dst, metric, path) for (table, dst), path in paths.items())


def derive_routes(draft: Draft) -> None:
    """Catches up with the interfaces, addresses and VRFs that have changed so far."""
    state = draft.state
    while draft.underived:
        name = draft.underived.pop()
        old, new = state.derived.pop(name, frozenset()), _derive(state, name)
        if new:
            state.derived[name] = new
        for verb, routes in ((DELETE, old - new), (REPLACE, new - old)):
            for route in sorted(routes, key=str):
                group = draft.routes.groups.get(route.path, state)
                target = (verb, 0, route.table, route.metric, group, 0, ROUTE_PROTOCOLS["kernel"], False)
                draft.router.stage_routes(pack_prefix(route.dst), [target])


def _drop_hops(draft: Draft, doomed: Callable[[NextHop], bool], **selected: Any) -> None:
    """Takes these next hops out of the routes that `selected` filters. One that has no other goes."""

    def without(path: Path) -> Path | None:
        rest = tuple(hop for hop in path.nexthops if not doomed(hop))
        return path._replace(nexthops=rest) if rest else None

    for exported in (True, False):  # the second filter takes all that the first has left
        packed = draft.router.list_routes(_native.Filter(**selected, exported=exported))
        draft.routes.repoint(draft.state, packed, without, exported=exported)


def drop_routes_through(draft: Draft, name: str, *, deleted: bool = False) -> None:
    """As Linux does when an interface changes VRF or is `deleted`. FRR withdraws its own routes."""
    groups = draft.routes.groups
    if using := [group for group in groups if groups[group].uses(name)]:
        if deleted:  # an IPv4 route then goes whole
            draft.router.stage_flush(_native.Filter(version=4, owners=USERS_AND_KERNEL, groups=using))
        _drop_hops(draft, lambda hop: hop.dev == name, owners=USERS_AND_KERNEL, groups=using)
        draft.changed.add("routes")


def _interface_towards(draft: Draft, gateway: IPAddress, table: int, dev: str | None) -> str:
    """As in Linux: by a route with no gateway, in the route's own table or else in the interface's."""
    state = draft.state
    home = (
        state.table_of(state.links[dev]) if dev else table if table in state.vrfs_by_table() else TABLE_MAIN
    )
    for searched in dict.fromkeys((table, home)):
        covering = _native.Filter(
            table=searched, relation=COVERING, prefix=native_prefix(ip_network(gateway))
        )
        rows = draft.router.list_routes(covering)[1]
        for row in sorted(rows, key=lambda row: (-row[1], row[3])):
            path = draft.routes.groups[row[4]]
            if path.type == "unicast" and len(path.nexthops) == 1:
                hop = path.nexthops[0]
                if hop.via is None and hop.dev and dev in (None, hop.dev):
                    return hop.dev
    foreign = (
        (name, (each.address for each in state.addresses_of(name)))
        for name, link in state.links.items()
        if state.table_of(link) != home
    )
    raise InvalidError(_fit.no_way_to(gateway, dev, foreign), "via")


def _resolve(draft: Draft, hop: NextHop, table: int) -> NextHop:
    if hop.dev:
        _fit.check_not_member(draft.state.link(hop.dev).value, "dev")
    if hop.via is None:
        return hop
    # The kernel keeps a route whose gateway's network has gone.
    vouched = hop.onlink or (draft.owner == "kernel" and hop.dev)
    if not (vouched or (hop.via.version == 6 and hop.via.is_link_local)):
        hop = attrs.evolve(hop, dev=_interface_towards(draft, hop.via, table, hop.dev))
    if any(own.address.ip == hop.via for own in draft.state.addresses_of(str(hop.dev))):
        raise InvalidError(f"{hop.via} is the router's own address", "via")
    return hop


def _kernel_lacks(draft: Draft, route: Route, export: bool) -> bool:
    return not export and (route.owner or draft.owner) not in MIRRORING_OWNERS


def _path(draft: Draft, route: Route, table: int, export: bool) -> Path:
    state, hops = draft.state, route.nexthops
    if draft.owner != "kernel":  # which has types, and addresses on its other devices, that the router lacks
        _fit.check_route(route)
        owned = (each.address.ip for addresses in state.addresses.values() for each in addresses)
        if route.prefsrc and route.prefsrc not in owned:
            raise InvalidError(f"{route.prefsrc} is not one of the router's addresses", "prefsrc")
    if not (vrf := next((hop.dev for hop in hops if hop.dev in state.vrfs), None)):
        hops = tuple(_resolve(draft, hop, table) for hop in hops)
    elif route.type != "unicast" or route.via or len(hops) > 1:
        raise InvalidError(
            f"{vrf} is a VRF, so it must be a unicast route's only next hop, with no via", "dev"
        )
    elif state.vrfs[vrf].table == table:
        raise InvalidError(f"the route is in VRF {vrf} already, so the lookup would never end", "dev")
    return Path(route.type, hops, route.prefsrc, route.mtu, _kernel_lacks(draft, route, export))


def _stage_on_link_first(
    draft: Draft, verb: int, batch: RouteBatch, export: bool
) -> tuple[set[int], dict[int, str]]:
    """Routes with no gateway may be what reaches the others' gateways. Returns their templates and marks."""
    on_link = [number for number, route in enumerate(batch.templates) if route.dev and not route.via]
    if not on_link or not any(hop.via for route in batch.templates for hop in route.nexthops):
        return set(), {}
    renumbered = {old: new for new, old in enumerate(on_link)}
    records = {
        index: RECORD.pack(address, version, length, renumbered[number])
        for index, (address, version, length, number) in enumerate(RECORD.iter_unpack(batch.records))
        if number in renumbered
    }
    first = RouteBatch(tuple(batch.templates[number] for number in on_link), b"".join(records.values()))
    try:
        marks = _stage(draft, verb, first, export)
    except RouterError as error:
        raise error._at(None if error.index is None else [*records][error.index]) from None
    return {*on_link}, dict(zip(records, marks, strict=True))


def _stage(draft: Draft, verb: int, batch: RouteBatch, export: bool) -> str:
    """Returns a mark for each route, as an `Outcome` has them."""
    state, targets = draft.state, []
    staged, early = _stage_on_link_first(draft, verb, batch, export)
    for number, route in enumerate(batch.templates):
        try:
            table = (
                state.table_id(route.table, route.vrf) if route.table or route.vrf else default_table(route)
            )
            group = draft.routes.groups.get(_path(draft, route, table, export), state)
            owner = draft.routes.owner_number(draft.owner_of(route.owner))
        except RouterError as error:
            users = (i for i, record in enumerate(RECORD.iter_unpack(batch.records)) if record[-1] == number)
            raise error._at(next(users, None)) from None
        protocol = number_of(route.protocol, ROUTE_PROTOCOLS)
        action = REPLACE if number in staged else verb
        targets.append((action, route.dst.version, table, route.metric, group, owner, protocol, export))
    marks = draft.router.stage_routes(batch.records, targets)
    if (index := len(marks)) < len(batch):
        ((dst, number),) = unpack_prefixes(batch.records[index * RECORD.size :][: RECORD.size])
        table_name, metric = state.table_name(targets[number][2]), targets[number][3]
        cure = "use replace, or give one route several next hops"
        raise ExistsError(
            f"table {table_name} has a route to {dst} with metric {metric}; {cure}", "dst", index
        )
    return "".join(map(early.get, range(len(marks)), marks)) if early else marks


def _sync(draft: Draft, batch: RouteBatch, change: Change) -> None:
    for route in batch.templates:
        draft.check_syncable(route.owner)
    draft.routes.owner_number(draft.owner_of(None))
    own = draft.routes.only(draft.owner)
    draft.router.mark_routes(_native.Filter(owners=own))
    marks, stale = _stage(draft, REPLACE, batch, change.export), _native.Filter(owners=own, stale=True)
    if change.report:
        draft.outcome = marks, draft.routes.batch(draft.state, draft.router.list_unordered(stale))
    draft.router.stage_flush(stale)


def _check_unambiguous(draft: Draft, wanted: Where, own: RouteRow) -> None:
    """Linux deletes the best route that fits. If that is another's, it is unclear which is meant."""
    routes, state = draft.routes, draft.state
    _, (best,) = draft.router.list_routes(routes.filter(state, wanted, USERS), 1)
    if best[:3] == own[:3] and best[3] < own[3]:
        first, second = map(route_text, routes.describe(state, [best, own]))
        raise InvalidError(f"both `{first}` and `{second}` fit; give the metric, via or owner of one", "dst")


def _delete(draft: Draft, wanted: Where) -> None:
    """The caller's own route, if it has one that fits, and otherwise the best that users have added."""
    routes, state = draft.routes, draft.state
    for owners in (routes.only(draft.owner), USERS):
        _, rows = draft.router.list_routes(routes.filter(state, wanted, owners), 1)
        if not rows:
            continue
        if draft.owner == "api":  # a script with a name of its own means its own route
            _check_unambiguous(draft, wanted, rows[0])
        address, length, table, metric, group, owner, _ = rows[0]
        route = {"table": table, "relation": EQUAL, "prefix": (address, length), "metric": metric}
        leg = wanted if len(address) == 16 and "via" in wanted else {}  # as in Linux, only in IPv6
        _drop_hops(draft, partial(hop_agrees, wanted=leg), **route, owners=(owner, owner), groups=[group])
        return
    for other in routes.select(state, routes.filter(state, wanted), 1):
        cure = "change its address or VRF" if other.owner == SYSTEM else "withdraw it there"
        raise NotFoundError(f"the route to {other.dst} belongs to {other.owner}; {cure}")
    raise nothing_matches("route", wanted)


def _undo(draft: Draft, verb: int, batch: RouteBatch, export: bool) -> None:
    """These routes were checked when they were added, and a gateway's network may have gone since."""
    state, routes, targets = draft.state, draft.routes, []
    for route in batch.templates:
        table, owner = (
            state.table_id(route.table, route.vrf),
            routes.owner_number(draft.owner_of(route.owner)),
        )
        group = 0
        if verb != DELETE:
            for dev in {str(hop.dev) for hop in route.nexthops} - state.vrfs.keys():
                state.link(dev)
            path = Path(
                route.type, route.nexthops, route.prefsrc, route.mtu, _kernel_lacks(draft, route, export)
            )
            group = routes.groups.get(path, state)
        protocol = number_of(route.protocol, ROUTE_PROTOCOLS)
        targets.append((verb, route.dst.version, table, route.metric, group, owner, protocol, export))
    draft.router.stage_routes(batch.records, targets)


class RouteEditor(Editor[Route]):
    """Routes stay packed, in the data plane. Their listings, events and undo are read from there in bulk."""

    more_verbs = ("sync", "withdraw", "restore")

    def edit(self, draft: Draft, change: Change) -> None:
        derive_routes(draft)
        if change.verb in ("delete", "flush"):
            wanted = route_query(change.where)
            draft.owner_of(wanted.get("owner"))
            if change.verb == "delete":
                _delete(draft, wanted)
            else:
                draft.router.stage_flush(draft.routes.filter(draft.state, wanted, USERS))
            return
        batch = (
            change.values
            if isinstance(change.values, RouteBatch)
            else RouteBatch.of(draft.values(change, Route))
        )
        if change.verb == "sync":
            _sync(draft, batch, change)
        elif change.verb in ("withdraw", "restore"):
            _undo(draft, DELETE if change.verb == "withdraw" else REPLACE, batch, change.export)
        else:
            _stage(draft, ADD if change.verb == "add" else REPLACE, batch, change.export)
