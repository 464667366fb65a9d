"""A router's collections. Each call that changes one becomes a `Change` for the engine."""

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar, cast

from attrs import fields

from routelet._formats.ip.context import Context
from routelet._formats.routefile import read_routes
from routelet._protocol import KINDS, Backend, Change, RouteBatch, route_pages
from routelet.api import _sections
from routelet.model import Interface, InvalidError, Loaded, Route, Rule, Table, _convert
from routelet.model._convert import IPAddress
from routelet.model._display import Displayed, Section
from routelet.model._value import Value, convert

V = TypeVar("V", bound=Value)
T = TypeVar("T")
Submit = Callable[[Change], None]


def _several(keyword: str, values: Iterable[T]) -> Iterable[T]:
    return cast(Iterable[T], convert(keyword, _convert.several, values))


class Changes(Generic[V]):
    """The changes that every collection takes.

    The first argument is a whole value, or the value's first field with the others as keywords:
    `add(Route("10.0.0.0/8", via=gw))` and `add("10.0.0.0/8", via=gw)` are the same.
    """

    def __init__(self, kind: str, submit: Submit, backend: Backend) -> None:
        self._kind = kind
        self._class = cast(type[V], KINDS[kind].cls)
        self._submit = submit
        self._backend = backend

    def add(self, key: V | object = None, /, **fields: Any) -> None:
        """Adds an object, which must not exist."""
        self._submit(Change("add", self._kind, self._pack([self._value(key, fields)])))

    def replace(self, key: V | object = None, /, **fields: Any) -> None:
        """Adds an object, or puts it in place of the one that has its identity."""
        self._submit(Change("replace", self._kind, self._pack([self._value(key, fields)])))

    def delete(self, key: V | object = None, /, **where: Any) -> None:
        """Deletes the first object that has these fields. There must be one."""
        if not (selected := self._where(key, where)):
            raise InvalidError(f"say which of the {self._kind} to delete, or use flush()")
        self._submit(Change("delete", self._kind, where=selected))

    def flush(self, key: V | object = None, /, **where: Any) -> None:
        """Deletes every object that has these fields, except those that the router derives or is fed."""
        self._submit(Change("flush", self._kind, where=self._where(key, where)))

    def _where(self, key: object, keywords: dict[str, Any]) -> dict[str, Any]:
        if isinstance(key, self._class):
            reported = {field.name for field in fields(self._class) if not field.eq}
            given = {name: getattr(key, name) for name in self._exact()} | key._given()
            return {name: value for name, value in given.items() if name not in reported} | keywords
        first = fields(self._class)[0].name
        if key is not None and first in keywords:
            raise InvalidError("is given twice", first)
        return keywords if key is None else {first: key} | keywords

    def _exact(self) -> Sequence[str]:
        """The fields of a whole value that must agree even where they are at their defaults."""
        return ()

    def _value(self, key: object, keywords: dict[str, Any]) -> V:
        if isinstance(key, self._class):
            return self._class.from_dict(key._given() | keywords) if keywords else key
        return self._class.from_dict(self._where(key, keywords))

    def _pack(self, values: Iterable[V]) -> Sequence[Value] | RouteBatch:
        packed = tuple(values)
        for index, value in enumerate(packed):
            if not isinstance(value, self._class):
                raise InvalidError(f"{value!r} is not a {self._class.__name__}", index=index)
        return packed


class InterfaceChanges(Changes[Interface]):
    """The changes that interfaces take."""

    def set(self, name: str, /, **fields: Any) -> None:
        """Changes some fields of an interface, and keeps the others."""
        if "carrier" in fields:
            raise InvalidError("is only reported; set `up`, or in a lab call the link's down()", "carrier")
        self._submit(Change("set", self._kind, where={"name": name}, update=fields))


class TableChanges(Changes[Table]):
    """The changes that tables take."""

    def set(self, table: str | int, /, **fields: Any) -> None:
        """Changes the `engine` or the `name` of a table, given by its name or number."""
        self._submit(Change("set", self._kind, where={"table": table}, update=fields))


class RuleChanges(Changes[Rule]):
    """The changes that rules take."""

    def sync(self, rules: Iterable[Rule]) -> None:
        """Leaves this owner with exactly these rules."""
        self._submit(Change("sync", self._kind, self._pack(_several("rules", rules))))

    def _exact(self) -> Sequence[str]:
        return [field.name for field in fields(Rule) if field.eq and field.name != "owner"]


class RouteChanges(Changes[Route]):
    """The changes that routes take."""

    def sync(self, routes: Iterable[Route], *, export: bool = False) -> None:
        """Leaves this owner with exactly these routes, in all tables.

        They are copied to the kernel, for FRR and local programs to see, only with `export`.
        """
        self._submit(Change("sync", self._kind, self._pack(_several("routes", routes)), export=export))

    def load(
        self,
        file: str | os.PathLike[str],
        *,
        partial: bool = False,
        export: bool = False,
        progress: Callable[[int, int | None], None] | None = None,
        family: str | None = None,
        field: str | int | None = None,
        **fields: Any,
    ) -> Loaded:
        """Adds or replaces the routes of a prefix list, `ip route` output or an MRT RIB dump.

        Each gets `fields`, such as `via` or `table`. A bad line or a cut-off file is a `ConfigError`, unless
        `partial` asks for the good part. `progress` is given the bytes read and the file's size. Where a list
        has addresses in several places, `field` is the name of one, or a column's number from 1.
        """
        family = family and convert("family", _convert.family, family)
        context = Context(family, lambda kind: self._backend.select(kind, {}))
        routes = read_routes(file, partial=partial, field=field, progress=progress, context=context, **fields)
        return routes.submit(self._submit, export=export)

    def _exact(self) -> Sequence[str]:
        return ("metric",)

    def _pack(self, values: Iterable[Route]) -> RouteBatch:
        return RouteBatch.of(values)


class Collection(Changes[V], Displayed):
    """Changes that take effect at once, and queries. A query's keywords are fields that must be equal."""

    def list(self, key: V | object = None, /, **where: Any) -> builtins.list[V]:
        return cast(builtins.list[V], [*self._backend.select(self._kind, self._where(key, where))])

    def find(self, key: V | object = None, /, **where: Any) -> V | None:
        """The first object that has these fields, or None."""
        return cast(V | None, next(iter(self._backend.select(self._kind, self._where(key, where))), None))

    def count(self, key: V | object = None, /, **where: Any) -> int:
        return self._backend.count(self._kind, self._where(key, where))

    def iterate(self, key: V | object = None, /, **where: Any) -> Iterator[V]:
        """What `list` gives, one at a time."""
        return iter(self.list(key, **where))

    def __iter__(self) -> Iterator[V]:
        return self.iterate()

    def __contains__(self, key: object) -> bool:
        return key is not None and self.find(key) is not None

    def __len__(self) -> int:
        return self.count()

    def __str__(self) -> str:
        return self._text()

    def _sections(self) -> Iterable[Section]:
        return [_sections.collection(self._backend, self._kind)]


class Interfaces(Collection[Interface], InterfaceChanges):
    """Ports, VLANs and loopbacks, by name."""


class Tables(Collection[Table], TableChanges):
    """The tables' names and lookup engines."""


class Rules(Collection[Rule], RuleChanges):
    """The policy rules of both families."""


class Routes(Collection[Route], RouteChanges):
    """Queries and deletions cover the main table, unless they give `table` (which may be "all") or `vrf`."""

    def iterate(self, key: Route | object = None, /, **where: Any) -> Iterator[Route]:
        """What `list` gives, a page at a time. A route that comes or goes meanwhile may be left out."""
        return chain.from_iterable(route_pages(self._backend, self._where(key, where)))

    def find(self, key: Route | object = None, /, **where: Any) -> Route | None:
        """The first route that has these fields, or None."""
        return next(iter(self._backend.page(self._where(key, where), 1, None)[0]), None)

    def lookup(
        self, address: str | IPAddress, *, table: str | int | None = None, vrf: str | None = None
    ) -> Route | None:
        """The route that one table forwards `address` by. To apply the rules too, use `Router.trace`."""
        return self.lookup_many([address], table=table, vrf=vrf)[0]

    def lookup_many(
        self, addresses: Iterable[str | IPAddress], *, table: str | int | None = None, vrf: str | None = None
    ) -> builtins.list[Route | None]:
        return [*self._backend.lookup([*_several("addresses", addresses)], {"table": table, "vrf": vrf})]
