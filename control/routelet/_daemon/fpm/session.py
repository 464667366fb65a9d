"""One connection from zebra: decides what each of its messages does to the router's tables."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from routelet._daemon.fpm.acknowledge import Acknowledgements
from routelet._daemon.fpm.nexthops import KERNEL, MANAGEMENT, NextHops, Refusal
from routelet._daemon.fpm.site import Site
from routelet._engine.feed import Feed
from routelet._engine.fpm import Decoded, RouteMessage
from routelet._engine.fpm_decoder import decode
from routelet._engine.path import Path, Target
from routelet._engine.state import ALL_TRANSIT, Diversion
from routelet._protocol.batch import RECORD, unpack_prefixes
from routelet.model import LimitError, _names
from routelet.model._convert import IPAddress, IPNetwork
from routelet.model._defaults import FRR_PROTOCOLS, STAND_IN_GATEWAY
from routelet.model._route import MAX_NEXTHOPS, nearest_mtu

_UNICAST = 1
_TYPES_WITHOUT_NEXTHOP = {6: "blackhole", 7: "unreachable", 8: "prohibit", 9: "throw"}
_NO_TABLE = _names.TABLE_LOCAL  # in the target of records that change nothing, since FRR has no routes there
_NO_ROUTE = RouteMessage(True, 4, 0, 0, 0, 0, (), b"", 0, False, None, 0)  # a deletion from no table

_log = logging.getLogger(__name__)


class _Share(NamedTuple):
    """The routes that one redefinition changes together."""

    connection: object
    id: int
    version: int
    prefsrc: IPAddress | None
    mtu: int | None


class Session:
    """`reply`, if there is one, sends zebra the acknowledgements of its routes."""

    def __init__(self, feed: Feed, site: Site, reply: Callable[[bytes], None] | None = None) -> None:
        self.tables: set[int] = set()  # that have been given routes
        self.stand_ins: set[str] = set()  # the interfaces on which STAND_IN_GATEWAY has been named
        self._feed = feed
        self._site = site
        self._reply = reply
        self._acknowledgements = Acknowledgements(site.has_slow_path)
        self._device = functools.cache(site.device)  # for one transaction
        self._nexthops = NextHops(self._device)
        self._defaults: dict[int, Target] = {}  # the main table's, by IP version
        self._shares: defaultdict[int, set[_Share]] = defaultdict(set)
        self._connection = object()
        self._partial_frame = b""

    def receive(self, data: bytes) -> tuple[Decoded, Counter[str]]:
        """Commits the frames that `data` completes as one transaction. Gives them, and the refusals."""
        data = self._partial_frame + data
        decoded = decode(data)
        self._partial_frame = data[decoded.consumed :]
        refused = decoded.skipped.copy()
        targets, redefined = self._install(decoded, refused)
        if self._reply:
            self._reply(self._acknowledgements.answer(data, decoded, targets, redefined))
        for id in self._nexthops.expire():
            self._shares.pop(id, None)
        return decoded, +refused

    def restore(self, *, except_tables: Collection[int] = ()) -> None:
        """Installs FRR's routes from the kernel, as if zebra had sent them."""
        self._install(self._from_kernel(except_tables), Counter())

    def keep_those_in_kernel(self) -> None:
        """Saves them from a sweep. If zebra has not repeated one, its replay has only paused."""
        decoded = self._from_kernel(())
        tables = [None if route.selective else self._site.table(route.table) for route in decoded.routes]
        self._feed.keep(decoded.records, [table or _NO_TABLE for table in tables])
        self._divert_selective(decoded)

    def _from_kernel(self, except_tables: Collection[int]) -> Decoded:
        decoded = self._site.kernel_table()
        routes = [
            route if route.protocol in FRR_PROTOCOLS and route.table not in except_tables else _NO_ROUTE
            for route in decoded.routes
        ]
        return decoded._replace(routes=routes)

    def _install(self, decoded: Decoded, refused: Counter[str]) -> tuple[list[Target], dict[Hashable, Path]]:
        """Gives what became of its routes, and of the next hops that it redefines."""
        self._device.cache_clear()
        redefined = self._redefine(self._nexthops.update(decoded.nexthops), refused)
        counted = zip(decoded.routes, decoded.uses, strict=True)
        targets = [self._target(route, uses, refused) for route, uses in counted]
        records, moved = decoded.records, self._moved_defaults(redefined)
        for _, index in _records_of(decoded, _is_main_default):
            self._defaults[decoded.routes[index].version] = targets[index]
        self._divert_selective(decoded)
        for version, target in moved.items():  # ahead of what zebra has just said of them
            records = RECORD.pack(b"", version, 0, len(targets)) + records
            targets.append(target)
        staged = [target._replace(path=None) if target.table == _NO_TABLE else target for target in targets]
        wanted = redefined or any(target.table != _NO_TABLE for target in targets)
        if not wanted or self._commit(records, staged, redefined):
            return targets, redefined
        refused["limit"] += sum(n for target, n in zip(staged, decoded.uses, strict=False) if target.path)
        return _left_to_the_kernel(targets, redefined)

    def _commit(self, records: bytes, targets: list[Target], redefined: Mapping[Hashable, Path]) -> bool:
        """Whether the routes fit. If not, their packets take the slow path, and never a wider route."""
        try:
            self._feed.apply(records, targets, redefined)
            return True
        except LimitError as error:
            _log.warning("fpm: %s", error)
        targets, redefined = _left_to_the_kernel(targets, redefined)
        try:
            self._feed.apply(records, targets, redefined)
        except LimitError:
            tables = {target.table for target in targets if target.path} - {_NO_TABLE}
            self._feed.divert({(table, ALL_TRANSIT): True for table in tables})
            self._feed.apply(records, [target._replace(path=None) for target in targets], redefined)
        return False

    def _divert_selective(self, decoded: Decoded) -> None:
        diversions = {}
        for dst, index in _records_of(decoded, lambda route: route.selective):
            route = decoded.routes[index]
            if table := self._site.table(route.table):
                diversions[table, Diversion.of_route(dst, route.source, route.tos)] = route.installs
        if diversions:
            self._feed.divert(diversions)

    def _moved_defaults(self, redefined: Mapping[Hashable, Path]) -> dict[int, Target]:
        """A default route comes and goes as its next hop leaves and joins the management network."""
        return {
            version: target._replace(path=None if path == MANAGEMENT else path)
            for version, target in self._defaults.items()
            if (path := redefined.get(target.shared))
        }

    def _redefine(self, ids: Iterable[int], refused: Counter[str]) -> dict[Hashable, Path]:
        shares = (share for id in ids for share in self._shares.get(id, ()))
        return {share: self._shared_path(share, 1, refused) for share in shares}

    def _shared_path(self, share: _Share, uses: int, refused: Counter[str]) -> Path:
        """The routes of a refused id keep their share, since zebra may redefine it and not resend them."""
        try:
            return _fitted(self._nexthops.path(share.id), share.version, share.prefsrc, share.mtu)
        except Refusal as refusal:
            refused[str(refusal)] += uses
            return KERNEL

    def _target(self, route: RouteMessage, uses: int, refused: Counter[str]) -> Target:
        table = self._site.table(route.table)
        if table is None:
            refused["foreign_table"] += uses * route.installs
            return Target(_NO_TABLE, 0, None)
        if not route.installs:
            return Target(_NO_TABLE if route.selective else table, route.protocol, None)
        self.tables.add(table)
        if route.selective:
            refused["source_specific" if route.source else "tos_specific"] += uses
            return Target(_NO_TABLE, route.protocol, KERNEL)
        try:
            path, share = self._path(route, uses, refused)
        except Refusal as refusal:
            refused[str(refusal)] += uses
            path, share = KERNEL, None
        self.stand_ins.update(hop.dev for hop in path.nexthops if hop.via == STAND_IN_GATEWAY and hop.dev)
        stays_out = path == MANAGEMENT and _is_main_default(route)
        return Target(table, route.protocol, None if stays_out else path, share)

    def _path(self, route: RouteMessage, uses: int, refused: Counter[str]) -> tuple[Path, _Share | None]:
        if route.type in _TYPES_WITHOUT_NEXTHOP:
            return Path(_TYPES_WITHOUT_NEXTHOP[route.type]), None
        if route.type != _UNICAST:
            raise Refusal("route_type")
        source = ip_address(route.prefsrc) if route.prefsrc else None
        if source and source.version != route.version:
            raise Refusal("bad_source_address")
        mtu = nearest_mtu(route.mtu)
        if route.nexthop_id:
            share = _Share(self._connection, route.nexthop_id, route.version, source, mtu)
            self._shares[share.id].add(share)
            return self._shared_path(share, uses, refused), share
        if not route.hops:
            raise Refusal("no_nexthop")
        return _fitted(self._nexthops.inline(route.hops), route.version, source, mtu), None


def _is_main_default(route: RouteMessage) -> bool:
    return route.default and route.table == _names.TABLE_MAIN and not route.selective


def _records_of(decoded: Decoded, wanted: Callable[[RouteMessage], bool]) -> Iterator[tuple[IPNetwork, int]]:
    """For the few routes that are followed one by one: each prefix and its route's index, in their order."""
    indexes = {index for index, route in enumerate(decoded.routes) if wanted(route)}
    records = RECORD.iter_unpack(decoded.records) if indexes else ()
    return unpack_prefixes(b"".join(RECORD.pack(*record) for record in records if record[-1] in indexes))


def _left_to_the_kernel(
    targets: list[Target], redefined: Mapping[Hashable, Path]
) -> tuple[list[Target], dict[Hashable, Path]]:
    """The same changes, in a form that needs no next hop and hardly a group."""

    def slow(path: Path) -> Path:
        return MANAGEMENT if path == MANAGEMENT else KERNEL

    return (
        [Target(table, protocol, path and slow(path)) for table, protocol, path, _ in targets],
        {share: slow(path) for share, path in redefined.items()},
    )


def _fitted(path: Path, version: int, prefsrc: IPAddress | None, mtu: int | None) -> Path:
    """`path` for routes of one IP version."""
    if any(hop.via and hop.via.version < version for hop in path.nexthops):
        raise Refusal("bad_gateway")
    if len(path.nexthops) > MAX_NEXTHOPS:
        raise Refusal("too_many_nexthops")
    return path._replace(prefsrc=prefsrc, mtu=mtu) if path.nexthops else path
