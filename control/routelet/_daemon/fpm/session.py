"""One connection from zebra: decides what each of its messages does to the router's tables."""

import functools
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from ipaddress import ip_address
from typing import NamedTuple

from routelet._daemon.fpm.acknowledge import Acknowledgements
from routelet._daemon.fpm.nexthops import UNRESOLVED, NextHops, Refusal
from routelet._daemon.fpm.site import Site
from routelet._engine import Feed, Path, Target
from routelet._engine.fpm import Decoded, RouteMessage, decode
from routelet._protocol.batch import RECORD, RouteBatch
from routelet.model import LimitError, Route, _names
from routelet.model._convert import IPAddress
from routelet.model._defaults import STAND_IN_GATEWAY
from routelet.model._route import MAX_NEXTHOPS

_UNICAST = 1
_TYPES_WITHOUT_NEXTHOP = {6: "blackhole", 7: "unreachable", 8: "prohibit", 9: "throw"}
_NOWHERE = Target(_names.TABLE_LOCAL, 0, None)

_log = logging.getLogger(__name__)


class _Share(NamedTuple):
    """The routes that one redefinition changes together."""

    connection: object
    id: int
    version: int
    prefsrc: IPAddress | None


class Session:
    """`reply`, if there is one, sends zebra the acknowledgements of its routes."""

    def __init__(self, feed: Feed, site: Site, reply: Callable[[bytes], None] | None = None) -> None:
        self.tables: set[int] = set()  # that have been given routes
        self.stand_ins: set[str] = set()  # the interfaces on which STAND_IN_GATEWAY has been named
        self._feed = feed
        self._site = site
        self._reply = reply
        self._acknowledgements = Acknowledgements()
        self._interface_name = functools.cache(site.interface_name)  # for one transaction
        self._nexthops = NextHops(self._interface_name)
        self._shares: defaultdict[int, set[_Share]] = defaultdict(set)
        self._connection = object()
        self._partial_frame = b""

    def receive(self, data: bytes) -> tuple[Decoded, Counter[str]]:
        """Commits the frames that `data` completes as one transaction. Gives them, and the refusals."""
        self._interface_name.cache_clear()
        data = self._partial_frame + data
        decoded = decode(data)
        self._partial_frame = data[decoded.consumed :]
        refused = decoded.skipped.copy()
        redefined = self._redefine(self._nexthops.update(decoded.nexthops), refused)
        counted = zip(decoded.routes, decoded.uses, strict=True)
        targets = [self._target(route, uses, refused) for route, uses in counted]
        records = _without_homeless(decoded.records, targets)
        if records or redefined:
            try:
                self._feed.apply(records, targets, redefined)
            except LimitError as error:
                _log.warning("fpm: %s", error)
                refused["limit"] += sum(n for t, n in zip(targets, decoded.uses, strict=True) if t.path)
                targets = [Target(target.table, target.protocol, None) for target in targets]
                self._feed.apply(records, targets, redefined)
        if self._reply:
            self._reply(self._acknowledgements.answer(data, decoded, targets, redefined))
        for id in self._nexthops.expire():
            self._shares.pop(id, None)
        return decoded, +refused

    def restore(self, routes: Iterable[Route]) -> None:
        """Installs routes that were read from the kernel as if zebra had sent them."""
        batch = RouteBatch.of(route for route in routes if self._site.table(_table_of(route)))
        targets = [
            Target(
                _table_of(route),
                _names.number_of(route.protocol, _names.ROUTE_PROTOCOLS),
                Path(route.type, route.nexthops, route.prefsrc),
            )
            for route in batch.templates
        ]
        if targets:
            self._feed.apply(batch.records, targets)
            self.tables.update(target.table for target in targets)

    def _redefine(self, ids: Iterable[int], refused: Counter[str]) -> dict[Hashable, Path]:
        shares = (share for id in ids for share in self._shares.get(id, ()))
        return {share: self._shared_path(share, 1, refused) for share in shares}

    def _shared_path(self, share: _Share, uses: int, refused: Counter[str]) -> Path:
        """The routes of an unusable id wait unresolved, since zebra may redefine it and not resend them."""
        try:
            return _fitted(self._nexthops.path(share.id), share.version, share.prefsrc)
        except Refusal as refusal:
            refused[str(refusal)] += uses
            return UNRESOLVED

    def _target(self, route: RouteMessage, uses: int, refused: Counter[str]) -> Target:
        table = self._site.table(route.table)
        if table is None:
            refused["foreign_table"] += uses * route.installs
            return _NOWHERE
        if route.installs:
            try:
                path, share = self._path(route, uses, refused)
            except Refusal as refusal:
                refused[str(refusal)] += uses
            else:
                self.tables.add(table)
                self.stand_ins.update(h.dev for h in path.nexthops if h.via == STAND_IN_GATEWAY and h.dev)
                return Target(table, route.protocol, path, share)
        return Target(table, route.protocol, None)

    def _path(self, route: RouteMessage, uses: int, refused: Counter[str]) -> tuple[Path, _Share | None]:
        if route.type in _TYPES_WITHOUT_NEXTHOP:
            return Path(_TYPES_WITHOUT_NEXTHOP[route.type]), None
        if route.type != _UNICAST:
            raise Refusal("route_type")
        source = ip_address(route.prefsrc) if route.prefsrc else None
        if source and source.version != route.version:
            raise Refusal("bad_source_address")
        if route.nexthop_id:
            share = _Share(self._connection, route.nexthop_id, route.version, source)
            self._shares[share.id].add(share)
            return self._shared_path(share, uses, refused), share
        if not route.hops:
            raise Refusal("no_nexthop")
        return _fitted(self._nexthops.inline(route.hops), route.version, source), None


def _table_of(route: Route) -> int:
    return _names.number_of(route.table or "main", _names.TABLES)


def _fitted(path: Path, version: int, prefsrc: IPAddress | None) -> Path:
    """`path` for routes of one IP version."""
    if any(hop.via and hop.via.version < version for hop in path.nexthops):
        raise Refusal("bad_gateway")
    if len(path.nexthops) > MAX_NEXTHOPS:
        raise Refusal("too_many_nexthops")
    return path._replace(prefsrc=prefsrc)


def _without_homeless(records: bytes, targets: list[Target]) -> bytes:
    if not any(target is _NOWHERE for target in targets):
        return records
    kept = (record for record in RECORD.iter_unpack(records) if targets[record[-1]] is not _NOWHERE)
    return b"".join(RECORD.pack(*record) for record in kept)
