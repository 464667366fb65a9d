"""Routes, and the tables and VRFs that hold them."""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from attrs import field, fields, frozen
from attrs.converters import optional

from routelet.model import _convert, _names
from routelet.model._convert import IPAddress, IPNetwork
from routelet.model._errors import InvalidError
from routelet.model._names import TABLE_LOCAL, TABLE_MAIN
from routelet.model._value import Converter, Value, convert, named

# Only FRR and the kernel give these. The first two take the slow path, and the last is dropped.
REPORTED_TYPES = ("unresolved", "kernel", "management")
ROUTE_TYPES = (
    "unicast",
    "local",
    "broadcast",
    "blackhole",
    "unreachable",
    "prohibit",
    "throw",
    *REPORTED_TYPES,
)
LEAST_ROUTE_MTU, MOST_ROUTE_MTU = 68, 0xFFFF
ENGINES = ("auto", "dir24_8", "trie256", "lpc", "gpu")
MAX_NEXTHOPS = 256


def _weight(value: int | str) -> int:
    return _convert.integer(value, 1, 0x10000)


def _gateway(value: str | IPAddress) -> IPAddress:
    if isinstance(value, list | tuple):
        raise ValueError("takes one gateway; for several, use nexthops")
    address = _convert.address(value)
    if address.is_multicast or address.is_unspecified or address.is_loopback:
        raise ValueError(f"{address} cannot be a gateway")
    return address


@frozen(field_transformer=named, repr=False, kw_only=True, cache_hash=True)
class NextHop(Value):
    """A gateway, an interface, or both. With no `via`, the destination itself is on the link."""

    via: IPAddress | None = field(default=None, converter=optional(_gateway))
    dev: str | None = field(default=None, converter=optional(_convert.device_name))
    weight: int = field(default=1, converter=_weight)
    onlink: bool = field(default=False, converter=_convert.flag)

    def __attrs_post_init__(self) -> None:
        if self.dev is not None:
            return
        if self.via is None:
            raise InvalidError("a next hop needs via, dev or both", "via")
        if self.onlink:
            raise InvalidError("is required with onlink", "dev")
        if self.via.version == 6 and self.via.is_link_local:
            raise InvalidError(f"is required, since {self.via} is link-local", "dev")


def _nexthops(values: Iterable[NextHop | Mapping[str, Any]]) -> tuple[NextHop, ...]:
    hops = []
    for value in _convert.several(values):
        if not isinstance(value, NextHop | Mapping):
            raise ValueError(
                f"{value!r} is not a next hop; give a NextHop, or a table of its keys, such as via"
            )
        hops.append(value if isinstance(value, NextHop) else NextHop.from_dict(value))
    if len(hops) > MAX_NEXTHOPS:
        raise ValueError(f"a route has at most {MAX_NEXTHOPS} next hops, not {len(hops)}")
    return tuple(hops)


def _mtu(value: int | str) -> int:
    return _convert.integer(value, LEAST_ROUTE_MTU, MOST_ROUTE_MTU)


def nearest_mtu(value: int | None) -> int | None:
    """For a route from netlink, where 0 means none and any number is allowed."""
    return min(max(value, LEAST_ROUTE_MTU), MOST_ROUTE_MTU) if value else None


def _type(value: str) -> str:
    return _convert.choice(value, ROUTE_TYPES)


@frozen(field_transformer=named, repr=False, init=False)
class Route(Value):
    """A route. `via`, `dev` and `onlink` are short for one entry of `nexthops`.

    With neither `table` nor `vrf` it is in the main table. `dst="default"` takes its family from the
    gateway. A table holds one route for each `dst`, `metric` and `owner`. If `dev` is a VRF, the lookup goes
    on in its table.
    """

    dst: IPNetwork = field(converter=_convert.network)
    type: str = field(default="unicast", converter=_type)
    nexthops: tuple[NextHop, ...] = field(default=(), converter=_nexthops)
    table: str | int | None = field(default=None, converter=optional(_convert.table))
    vrf: str | None = field(default=None, converter=optional(_convert.device_name))
    metric: int = field(default=0, converter=_convert.u32)
    prefsrc: IPAddress | None = field(default=None, converter=optional(_convert.address))
    owner: str | None = field(default=None, converter=optional(_convert.name))
    protocol: str | int = field(default="static", converter=_convert.route_protocol)
    mtu: int | None = field(default=None, converter=optional(_mtu))

    _SHORTHANDS: ClassVar[Mapping[str, Converter]] = {
        "via": optional(_gateway),
        "dev": optional(_convert.device_name),
        "onlink": _convert.flag,
    }
    _DERIVED = ("via", "dev")

    if TYPE_CHECKING:

        def __attrs_init__(self, *fields: object) -> None: ...

    def __init__(
        self,
        dst: str | IPNetwork | IPAddress,
        *,
        type: str = "unicast",
        via: str | IPAddress | None = None,
        dev: str | None = None,
        onlink: bool = False,
        nexthops: Iterable[NextHop | Mapping[str, Any]] = (),
        table: str | int | None = None,
        vrf: str | None = None,
        metric: int | str = 0,
        prefsrc: str | IPAddress | None = None,
        owner: str | None = None,
        protocol: str | int = "static",
        mtu: int | str | None = None,
    ) -> None:
        hops: tuple[NextHop, ...] = () if nexthops == () else convert("nexthops", _nexthops, nexthops)
        given = (type, via, dev, onlink, hops, table, vrf, metric, prefsrc, owner, protocol, mtu)
        try:
            prefix = _convert.network(dst)
            checked = _check_once(prefix.version, *given)
        except (InvalidError, ValueError, TypeError):
            checked = None  # "default", a field that cannot be hashed, or a mistake to be reported
        if checked:
            self._fill(prefix, checked)
        else:
            self._check(dst, *given)

    def _check(self, dst: Any, *given: Any) -> None:
        type, via, dev, onlink, hops, *rest = given
        if via is not None or dev is not None or onlink:
            if hops:
                raise InvalidError("give nexthops, or via and dev, not both", "nexthops")
            hops = (NextHop(via=via, dev=dev, onlink=onlink),)
        if dst == "default":
            dst = "::/0" if {hop.via.version for hop in hops if hop.via} == {6} else "0.0.0.0/0"
        self.__attrs_init__(dst, type, hops, *rest)

    def __attrs_post_init__(self) -> None:
        if self.type == "unicast" and not self.nexthops:
            raise InvalidError("a unicast route needs via, dev or nexthops", "via")
        if self.type in ("local", "broadcast"):
            if len(self.nexthops) > 1 or self.via:
                raise InvalidError(f"a {self.type} route takes only dev", "via")
        elif self.type != "unicast" and self.nexthops:
            raise InvalidError(f"a route of type {self.type} has no next hop", "via" if self.via else "dev")
        if self.dst.version == 6 and any(hop.via and hop.via.version == 4 for hop in self.nexthops):
            raise InvalidError("an IPv6 route cannot have an IPv4 gateway", "via")
        if self.prefsrc and self.prefsrc.version != self.dst.version:
            raise InvalidError(f"{self.prefsrc} is not of the same family as {self.dst}", "prefsrc")

    @property
    def via(self) -> IPAddress | None:
        """The gateway, if there is exactly one next hop."""
        return self.nexthops[0].via if len(self.nexthops) == 1 else None

    @property
    def dev(self) -> str | None:
        """The interface, if there is exactly one next hop."""
        return self.nexthops[0].dev if len(self.nexthops) == 1 else None

    def _given(self) -> dict[str, Any]:
        given = Value._given(self)
        if len(self.nexthops) == 1 and self.nexthops[0].weight == 1:
            del given["nexthops"]
            return {"dst": self.dst} | self.nexthops[0]._given() | given
        return given

    def _at(self, dst: IPNetwork) -> Self:
        """This route for another prefix of its family, without the cost of checking it again."""
        route = object.__new__(type(self))
        route._fill(dst, all_but_dst(self))
        return route

    def _fill(self, dst: IPNetwork, rest: tuple[object, ...]) -> None:
        _set_dst(self, dst)
        for store, value in zip(_set_rest, rest, strict=True):
            store(self, value)


_set_dst, *_set_rest = (getattr(Route, each.name).__set__ for each in fields(Route))
all_but_dst = operator.attrgetter(*(each.name for each in fields(Route)[1:]))


@functools.lru_cache(maxsize=4096, typed=True)
def _check_once(version: int, *given: object) -> tuple[object, ...]:
    """A table has a million prefixes but few ways to route them, and only its family matters to a check."""
    route = object.__new__(Route)
    route._check("0.0.0.0/0" if version == 4 else "::/0", *given)
    return all_but_dst(route)


def _engine(value: str) -> str:
    return _convert.choice(value, ENGINES)


def _table_name(value: str) -> str:
    if not isinstance(_convert.table(_convert.text(value)), str) or value == "all" or value.isdigit():
        raise ValueError(f"{value!r} cannot be a table's name")
    return value


def default_table(route: Route) -> int:
    """Where it goes if it names no table or VRF, as with `ip`."""
    return TABLE_LOCAL if route.type in ("local", "broadcast") else TABLE_MAIN


@frozen(field_transformer=named, repr=False, kw_only=True)
class Table(Value):
    """A routing table's name and lookup engine. A table that is used by number needs no declaring."""

    name: str | None = field(default=None, converter=optional(_table_name))
    id: int = field(converter=_convert.table_id)
    engine: str = field(default="auto", converter=_engine)


@frozen(field_transformer=named, repr=False, kw_only=True)
class Vrf(Value):
    """Interfaces whose packets are routed in `table`.

    It holds an unreachable default route, unless `fallthrough` lets a miss go on to the later rules.
    `netns` is a network namespace for its kernel twins, on kernels that have no VRF driver.
    """

    name: str = field(converter=_convert.device_name)
    table: int = field(converter=_convert.table_id)
    fallthrough: bool = field(default=False, converter=_convert.flag)
    netns: str | None = field(default=None, converter=optional(_convert.name))

    def __attrs_post_init__(self) -> None:
        if self.table in _names.TABLES.values():
            raise InvalidError(f"{self.table} is the {_convert.table(self.table)} table", "table")
