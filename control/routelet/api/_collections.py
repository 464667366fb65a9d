"""A router's collections. Each call that changes one becomes a `Change` for the engine."""

import builtins
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, cast, get_origin

from attrs import fields

from routelet._formats.ip.context import Context
from routelet._formats.routefile import read_routes
from routelet._protocol import KINDS, Backend, Change, RouteBatch, route_pages
from routelet.api import _sections
from routelet.api._synced import Synced
from routelet.model import Interface, InvalidError, Loaded, Route, Rule, Table, _convert
from routelet.model._convert import IPAddress
from routelet.model._display import Displayed, Section
from routelet.model._keywords import InterfaceFields, Prefix, RouteSettings, TableFields, spelled_out
from routelet.model._value import Value, convert

V = TypeVar("V", bound=Value)
T = TypeVar("T")
F = ParamSpec("F")  # the keywords that make a value
Q = ParamSpec("Q")  # and those that select values
Key = Prefix | int | None  # a value's first field
Submit = Callable[[Change], Any]  # outside a transaction, it returns what `Backend.commit` does

_KIND_OF = {kind.cls: name for name, kind in KINDS.items()}


def _several(keyword: str, values: Iterable[T]) -> Iterable[T]:
    return cast(Iterable[T], convert(keyword, _convert.several, values))


@functools.cache
def _for_keywords(cls: type[T], fields: object, query: object) -> type[T]:
    """A subclass whose methods show these keywords in `help()`, where `cls` has only `F` and `Q`."""

    def copy(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(self: T, first: object = None, /, **keywords: object) -> Any:
            return method(self, first, **keywords)

        return call

    members: dict[str, object] = {"__doc__": cls.__doc__, "__module__": cls.__module__}
    for name in dir(cls):
        hints: list[object] = [*map(get_origin, getattr(getattr(cls, name), "__annotations__", {}).values())]
        for spec, keywords in ((F, fields), (Q, query)):
            if spec in hints:
                members[name] = spelled_out(copy(getattr(cls, name)), keywords)
    return type(cls.__name__, (cls,), members)


class Changes(Generic[V, F, Q]):
    """The changes that every collection takes.

    The first argument is a whole value, or the value's first field with the others as keywords:
    `add(Route("10.0.0.0/8", via=gw))` and `add("10.0.0.0/8", via=gw)` are the same.
    """

    def __init__(
        self,
        cls: type[V],
        fields: Callable[F, object],
        query: Callable[Q, object],
        submit: Submit,
        backend: Backend,
    ) -> None:
        # `fields` and `query` are from model/_keywords.py. A type checker takes F and Q from their keys.
        self.__class__ = _for_keywords(cast(Any, type(self)), fields, query)
        self._class, self._kind = cls, _KIND_OF[cls]
        self._submit, self._backend = submit, backend

    def add(self, first: V | Key = None, /, *_: F.args, **fields: F.kwargs) -> None:
        """Adds an object, which must not exist."""
        self._submit(Change("add", self._kind, self._pack([self._value(first, fields)])))

    def replace(self, first: V | Key = None, /, *_: F.args, **fields: F.kwargs) -> None:
        """Adds an object, or puts it in place of the one that has its identity."""
        self._submit(Change("replace", self._kind, self._pack([self._value(first, fields)])))

    def delete(self, first: V | Key = None, /, *_: Q.args, **where: Q.kwargs) -> None:
        """Deletes the first object that has these fields. There must be one."""
        if not (selected := self._where(first, where)):
            raise InvalidError(f"say which of the {self._kind} to delete, or use flush()")
        self._submit(Change("delete", self._kind, where=selected))

    def flush(self, first: V | Key = None, /, *_: Q.args, **where: Q.kwargs) -> None:
        """Deletes every object that has these fields, except those that the router derives or is fed."""
        self._submit(Change("flush", self._kind, where=self._where(first, where)))

    def _where(self, first: object, keywords: dict[str, Any]) -> dict[str, Any]:
        if isinstance(first, self._class):
            reported = {field.name for field in fields(self._class) if not field.eq}
            given = {name: getattr(first, name) for name in self._exact()} | first._given()
            return {name: value for name, value in given.items() if name not in reported} | keywords
        name = fields(self._class)[0].name
        if first is not None and name in keywords:
            raise InvalidError("is given twice", name)
        return keywords if first is None else {name: first} | keywords

    def _exact(self) -> Sequence[str]:
        """The fields of a whole value that must agree even where they are at their defaults."""
        return KINDS[self._kind].key_fields

    def _value(self, first: object, keywords: dict[str, Any]) -> V:
        if isinstance(first, self._class):
            return self._class.from_dict(first._given() | keywords) if keywords else first
        return self._class.from_dict(self._where(first, keywords))

    def _pack(self, values: Iterable[V]) -> Sequence[Value] | RouteBatch:
        packed = tuple(values)
        for index, value in enumerate(packed):
            if not isinstance(value, self._class):
                raise InvalidError(f"{value!r} is not a {self._class.__name__}", index=index)
        return packed


class InterfaceChanges(Changes[Interface, F, Q]):
    """The changes that interfaces take."""

    @spelled_out
    def set(self, interface: str, /, **fields: Unpack[InterfaceFields]) -> None:
        """Changes some fields of an interface, and keeps the others."""
        if "carrier" in fields:
            raise InvalidError("is only reported; set `up`, or in a lab call the link's down()", "carrier")
        self._submit(Change("set", self._kind, where={"name": interface}, update=fields))


class TableChanges(Changes[Table, F, Q]):
    """The changes that tables take."""

    @spelled_out
    def set(self, table: str | int, /, **fields: Unpack[TableFields]) -> None:
        """Changes the `engine` or the `name` of a table, given by its name or number."""
        self._submit(Change("set", self._kind, where={"table": table}, update=fields))


class RuleChanges(Changes[Rule, F, Q]):
    """The changes that rules take."""

    def sync(self, rules: Iterable[Rule]) -> None:
        """Leaves this owner with exactly these rules."""
        self._submit(Change("sync", self._kind, self._pack(_several("rules", rules))))

    def _exact(self) -> Sequence[str]:
        return [field.name for field in fields(Rule) if field.eq and field.name != "owner"]


class RouteChanges(Changes[Route, F, Q]):
    """The changes that routes take."""

    def sync(self, routes: Iterable[Route], *, export: bool = False) -> None:
        """Leaves this owner with exactly these routes, in all tables.

        They are copied to the kernel, for FRR and local programs to see, only with `export`.
        """
        self._submit(Change("sync", self._kind, self._pack(_several("routes", routes)), export=export))

    @spelled_out
    def load(
        self,
        file: str | os.PathLike[str],
        *,
        partial: bool = False,
        export: bool = False,
        progress: Callable[[int, int | None], None] | None = None,
        family: str | None = None,
        field: str | int | None = None,
        **fields: Unpack[RouteSettings],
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


class Collection(Changes[V, F, Q], Displayed):
    """Changes that take effect at once, and queries. A query's keywords are fields that must be equal."""

    def list(self, first: V | Key = None, /, *_: Q.args, **where: Q.kwargs) -> builtins.list[V]:
        return cast(builtins.list[V], [*self._backend.select(self._kind, self._where(first, where))])

    def find(self, first: V | Key = None, /, *_: Q.args, **where: Q.kwargs) -> V | None:
        """The first object that has these fields, or None."""
        return cast(V | None, next(iter(self._backend.select(self._kind, self._where(first, where))), None))

    def count(self, first: V | Key = None, /, *_: Q.args, **where: Q.kwargs) -> int:
        return self._backend.count(self._kind, self._where(first, where))

    def iterate(self, first: V | Key = None, /, *_: Q.args, **where: Q.kwargs) -> Iterator[V]:
        """What `list` gives, one at a time."""
        return iter(self.list(first, *_, **where))

    def _sync(self, values: Iterable[V], *, export: bool = True) -> Synced[V]:
        given = self._pack(_several(self._kind, values))
        return Synced(given, *self._submit(Change("sync", self._kind, given, export=export, report=True)))

    def __iter__(self) -> Iterator[V]:
        return cast("Collection[V, [], []]", self).iterate()

    def __contains__(self, first: V | Key) -> bool:
        return first is not None and cast("Collection[V, [], []]", self).find(first) is not None

    def __len__(self) -> int:
        return self._backend.count(self._kind, {})

    def __str__(self) -> str:
        return self._text()

    def _sections(self) -> Iterable[Section]:
        return [_sections.collection(self._backend, self._kind)]


class Interfaces(Collection[Interface, F, Q], InterfaceChanges[F, Q]):
    """Ports, VLANs and loopbacks, by name."""


class Tables(Collection[Table, F, Q], TableChanges[F, Q]):
    """The tables' names and lookup engines."""


class Rules(Collection[Rule, F, Q], RuleChanges[F, Q]):
    """The policy rules of both families."""

    def sync(self, rules: Iterable[Rule]) -> Synced[Rule]:  # type: ignore[override]
        """Leaves this owner with exactly these rules, and says what that changed."""
        return self._sync(rules)


class Routes(Collection[Route, F, Q], RouteChanges[F, Q]):
    """Queries and deletions cover the main table, unless they give `table` (which may be "all") or `vrf`."""

    def sync(self, routes: Iterable[Route], *, export: bool = False) -> Synced[Route]:  # type: ignore[override]
        """Leaves this owner with exactly these routes, in all tables, and says what that changed.

        They are copied to the kernel, for FRR and local programs to see, only with `export`.
        """
        return self._sync(routes, export=export)

    def iterate(self, first: Route | Key = None, /, *_: Q.args, **where: Q.kwargs) -> Iterator[Route]:
        """What `list` gives, a page at a time. A route that comes or goes meanwhile may be left out."""
        return chain.from_iterable(route_pages(self._backend, self._where(first, where)))

    def find(self, first: Route | Key = None, /, *_: Q.args, **where: Q.kwargs) -> Route | None:
        """The first route that has these fields, or None."""
        return next(iter(self._backend.page(self._where(first, where), 1, None)[0]), None)

    def lookup(
        self, address: str | IPAddress, *, table: str | int | None = None, vrf: str | None = None
    ) -> Route | None:
        """The route that one table forwards `address` by. To apply the rules too, use `Router.trace`."""
        return self.lookup_many([address], table=table, vrf=vrf)[0]

    def lookup_many(
        self, addresses: Iterable[str | IPAddress], *, table: str | int | None = None, vrf: str | None = None
    ) -> builtins.list[Route | None]:
        return [*self._backend.lookup([*_several("addresses", addresses)], {"table": table, "vrf": vrf})]
