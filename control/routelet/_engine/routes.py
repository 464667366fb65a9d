"""Routes, which live in the data plane: how to name them there, and how to read them back."""

from collections.abc import Callable, Iterable, Sequence
from ipaddress import IPv4Network, IPv6Network
from typing import Any

from routelet._engine import _native
from routelet._engine.groups import Groups
from routelet._engine.path import Path, Target
from routelet._engine.state import State
from routelet._engine.where import converted
from routelet._protocol import RouteBatch, Where
from routelet._protocol.batch import RECORD
from routelet.model import InvalidError, LimitError, NextHop, Route, _convert
from routelet.model._convert import IPNetwork
from routelet.model._defaults import OWNERS_FIRST, OWNERS_LAST
from routelet.model._names import ROUTE_PROTOCOLS, number_of

# A route's address, length, table, metric, group, owner and protocol.
RouteRow = tuple[bytes, int, int, int, int, int, int]
Packed = tuple[bytes, list[RouteRow]]  # records, and a route for each of their targets

ADD, REPLACE, DELETE, KEEP = range(4)
EQUAL, WITHIN, COVERING = range(1, 4)

# Among equal metrics the lower number wins. Scripts' own names are numbered from 2, as they first appear.
_OWNERS = {
    **{owner: number for number, owner in enumerate(OWNERS_FIRST)},
    **{owner: number for number, owner in enumerate(OWNERS_LAST, 0x10000 - len(OWNERS_LAST))},
}
ALL_OWNERS = (0, 0xFFFF)
USERS = (2, 0xFFFE)
USERS_AND_KERNEL = (2, 0xFFFF)
_NO_OWNERS = (1, 0)
_LINGERING = (0, 0)  # the owner and protocol of what a lookup gives, if the RIB has no such route
_RELATIONS = {"dst": EQUAL, "root": WITHIN, "match": COVERING}
_PATH_KEYS = ("type", "prefsrc", "nexthops", "via", "dev", "onlink", "mtu")


def native_prefix(prefix: IPNetwork | None) -> tuple[bytes, int]:
    return (prefix.network_address.packed, prefix.prefixlen) if prefix else (b"", 0)


def hop_agrees(hop: NextHop, wanted: Where) -> bool:
    return all(getattr(hop, key) == wanted[key] for key in ("via", "dev", "onlink") if key in wanted)


def _path_agrees(path: Path, wanted: Where) -> bool:
    if (
        wanted.get("type", type_of(path)) != type_of(path)
        or wanted.get("prefsrc", path.prefsrc) != path.prefsrc
        or wanted.get("mtu", path.mtu) != path.mtu
    ):
        return False
    if hops := wanted.get("nexthops"):
        return len(hops) == len(path.nexthops) and all(
            any(hop_agrees(have, hop._given()) for have in path.nexthops) for hop in hops
        )
    return not wanted.keys() & {"via", "dev", "onlink"} or any(hop_agrees(h, wanted) for h in path.nexthops)


def type_of(path: Path) -> str:
    return "unresolved" if path.type == "unicast" and not path.nexthops else path.type


def route_query(where: Where) -> dict[str, Any]:
    """The converted fields of a query. Here None means any."""
    given = {key: value for key, value in where.items() if value is not None}
    for key in _RELATIONS:
        if given.get(key) == "default":
            six = ":" in str(given.get("via")) or str(given.get("family", "")).endswith("6")
            given[key] = "::/0" if six else "0.0.0.0/0"
    if len(relations := [key for key in _RELATIONS if key in given]) > 1:
        raise InvalidError(f"cannot be combined with {relations[0]}", relations[1])
    return converted(Route, given, family=_convert.family, root=_convert.network, match=_convert.network)


class Routes:
    def __init__(self, router: _native.Router) -> None:
        self._router = router
        self.groups = Groups(router)
        self._owners = dict(_OWNERS)
        self._owner_names = {number: name for name, number in _OWNERS.items()}

    def owner_number(self, owner: str) -> int:
        if owner not in self._owners:
            number = len(self._owners) - len(_OWNERS) + USERS[0]
            if number in self._owner_names:
                raise LimitError(f"a router knows at most {len(self._owners)} owners", "owner")
            self._owners[owner], self._owner_names[number] = number, owner
        return self._owners[owner]

    def owner_name(self, number: int) -> str:
        return self._owner_names[number]

    def only(self, owner: str) -> tuple[int, int]:
        return (self._owners[owner],) * 2 if owner in self._owners else _NO_OWNERS

    def filter(self, state: State, wanted: Where, owners: tuple[int, int] = ALL_OWNERS) -> _native.Filter:
        """The routes that a `route_query` selects. `owners` applies if it names none."""
        key = next((key for key in _RELATIONS if key in wanted), "")
        everywhere = wanted.get("table") == "all"
        fields: dict[str, Any] = {
            "table": None if everywhere and "vrf" not in wanted else self._table(state, wanted, everywhere),
            "version": {"inet": 4, "inet6": 6}.get(wanted.get("family", "")),
            "metric": wanted.get("metric"),
            "protocol": number_of(wanted["protocol"], ROUTE_PROTOCOLS) if "protocol" in wanted else None,
            "relation": _RELATIONS.get(key, 0),
            "prefix": native_prefix(wanted.get(key)),
            "owners": self.only(wanted["owner"]) if "owner" in wanted else owners,
        }
        if "dev" in wanted and wanted["dev"] not in state.vrfs:
            state.link(wanted["dev"])
        if wanted.keys() & _PATH_KEYS:
            groups: Iterable[int] = self.groups
            if key == "dst":  # there may be many groups, but a prefix has few routes
                groups = [row[4] for row in self._router.list_routes(_native.Filter(**fields))[1]]
            fields["groups"] = [group for group in groups if _path_agrees(self.groups[group], wanted)]
        return _native.Filter(**fields)

    @staticmethod
    def _table(state: State, wanted: Where, everywhere: bool) -> int:
        return state.table_id(None if everywhere else wanted.get("table"), wanted.get("vrf"))

    def describe(self, state: State, rows: Sequence[RouteRow]) -> list[Route]:
        vrfs = state.vrfs_by_table() if rows else {}
        return [self._route(state, vrfs, row) for row in rows]

    def _route(self, state: State, vrfs: dict[int, str], row: RouteRow) -> Route:
        address, length, table, metric, group, owner, protocol = row
        path = self.groups[group] if group in self.groups else Path()  # a lingering entry's may have gone
        return Route(
            IPv4Network((address, length)) if len(address) == 4 else IPv6Network((address, length)),
            type=type_of(path),
            nexthops=path.nexthops,
            table=state.table_name(table),
            vrf=vrfs.get(table),
            metric=metric,
            prefsrc=path.prefsrc,
            owner=None if (owner, protocol) == _LINGERING else self._owner_names[owner],
            protocol=protocol,
            mtu=path.mtu,
        )

    def select(self, state: State, selected: _native.Filter, limit: int | None = None) -> RouteBatch:
        return self.batch(state, self._router.list_routes(selected, limit))

    def batch(self, state: State, packed: Packed) -> RouteBatch:
        return RouteBatch(tuple(self.describe(state, packed[1])), packed[0])

    def page(
        self, state: State, selected: _native.Filter, limit: int, after: RouteRow | None
    ) -> tuple[RouteBatch, RouteRow | None]:
        """With the last of them, if more may follow."""
        records, rows = packed = self._router.list_routes(selected, limit, after)
        if len(records) < limit * RECORD.size:
            return self.batch(state, packed), None
        address, _, length, target = RECORD.unpack(records[-RECORD.size :])
        return self.batch(state, packed), (address[: len(rows[target][0])], length, *rows[target][2:])

    @staticmethod
    def exported() -> _native.Filter:
        return _native.Filter(owners=USERS, exported=True)

    def exports(self, state: State, limit: int) -> tuple[list[Route], int]:
        return [*self.select(state, self.exported(), limit)], self._router.count_routes(self.exported())

    def repoint(
        self, state: State, packed: Packed, change: Callable[[Path], Path | None], *, exported: bool
    ) -> None:
        """Stages these routes again with changed paths, or deletes those for which `change` gives none."""
        targets = []
        for _, _, table, metric, group, owner, protocol in packed[1]:
            path = change(self.groups[group])
            verb, group = (REPLACE, self.groups.get(path, state)) if path else (DELETE, group)
            targets.append((verb, 0, table, metric, group, owner, protocol, exported))
        self._router.stage_routes(packed[0], targets)

    def fed(self, table: int, owner: str, metric: int, *, stale: bool = False) -> _native.Filter:
        return _native.Filter(table=table, metric=metric, owners=self.only(owner), stale=stale)

    def count_type(
        self, state: State, tables: Iterable[int], owner: str, type: str
    ) -> tuple[int, Route | None]:
        """How many of an owner's routes in these tables have this type, and the first of them."""
        groups = [group for group in self.groups if self.groups[group].type == type]
        total, first = 0, None
        for table in tables if groups else ():
            selected = _native.Filter(table=table, owners=self.only(owner), groups=groups)
            total += self._router.count_routes(selected)
            if total and not first:
                (first,) = self.select(state, selected, 1)
        return total, first

    def change_metrics(self, groups: list[int], metric_of: Callable[[Path], int]) -> None:
        selected = _native.Filter(groups=groups)
        records, rows = self._router.list_routes(selected)
        self._router.stage_flush(selected)
        targets = [
            (REPLACE, 0, table, metric_of(self.groups[group]), group, owner, protocol, False)
            for _, _, table, _, group, owner, protocol in rows
        ]
        self._router.stage_routes(records, targets)

    def stage_fed(
        self, state: State, records: bytes, targets: Sequence[Target], owner: str, metric: int
    ) -> None:
        number = self.owner_number(owner)
        rows = [
            (REPLACE, 0, table, metric, self.groups.get(path, state, shared), number, protocol, False)
            if path
            else (DELETE, 0, table, metric, 0, number, protocol, False)
            for table, protocol, path, shared in targets
        ]
        self._router.stage_routes(records, rows)
