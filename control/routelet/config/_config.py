"""A whole configuration as a value: applying it to a router, and writing it back."""

from collections.abc import Iterator
from typing import Any

import tomli_w
from attrs import Attribute, field, frozen

from routelet._protocol import KINDS, Backend, Change, RouteBatch
from routelet.config._sections import Api, Fpm, Kernel, Metrics
from routelet.config._source import Keys, Source
from routelet.model import (
    ConfigError,
    Interface,
    LimitError,
    MachineError,
    Neighbour,
    Route,
    RouterError,
    Rule,
    Table,
    Vrf,
    _names,
)
from routelet.model._link import parents_first
from routelet.model._settings import Dataplane
from routelet.model._value import Converter, Value

VERSION = 1
SETTINGS: dict[str, type[Value]] = {
    "dataplane": Dataplane,
    "kernel": Kernel,
    "fpm": Fpm,
    "api": Api,
    "metrics": Metrics,
}
SECTIONS = tuple(name for name, kind in KINDS.items() if kind.section)
NAMED = tuple(name for name in reversed(SECTIONS) if KINDS[name].section == "named")  # interfaces first
LISTED = tuple(name for name in SECTIONS if KINDS[name].section == "listed")
SINGLE = tuple(name for name in SECTIONS if KINDS[name].section == "single")
REPORTED = ("carrier", "packets", "bytes", "owner", "state")


def keys_of(cls: type[Value]) -> dict[str, Converter]:
    """The keys that a file may give such a value."""
    return {key: converter for key, converter in cls._converters().items() if key not in REPORTED}


def key_of(value: Any) -> str:
    """What follows the dot in the value's heading."""
    return str(value.name or value.id) if isinstance(value, Table) else value.name


def _with_features(_: type, fields: "list[Attribute[Any]]") -> "list[Attribute[Any]]":
    """Adds a field like `rules` for each of the features' sections."""
    own = {each.name: each for each in fields}
    return [*fields, *(own["rules"].evolve(name=name, alias=name) for name in SECTIONS if name not in own)]


@frozen(kw_only=True, field_transformer=_with_features)
class Config:
    """What a configuration file says. `fpm` is None when the file has no such section."""

    dataplane: Dataplane = field(factory=Dataplane)
    kernel: Kernel = field(factory=Kernel)
    fpm: Fpm | None = None
    api: Api = field(factory=Api)
    metrics: Metrics = field(factory=Metrics)
    interfaces: tuple[Interface, ...] = ()
    vrfs: tuple[Vrf, ...] = ()
    tables: tuple[Table, ...] = ()
    neighbours: tuple[Neighbour, ...] = ()
    routes: tuple[Route, ...] = ()
    rules: tuple[Rule, ...] = ()
    _source: Source = field(default=Source(), eq=False, repr=False)

    def to_toml(self) -> str:
        """A file that loads as this configuration. It leaves out what is at its default."""
        blocks = [f"version = {VERSION}\n"]
        for section, cls in SETTINGS.items():
            value = getattr(self, section)
            if value is not None and (value != cls() or section == "fpm"):
                blocks.append(dumps({section: value.to_dict()}))
        blocks += [
            entry_text(kind, value) for kind in (*SINGLE, *NAMED, *LISTED) for value in getattr(self, kind)
        ]
        return "\n".join(blocks)

    def _steps(self) -> Iterator[tuple[Keys, Change]]:
        """Each change, after those that it depends on, with its place in the file."""
        for table in self.tables:
            verb = "replace" if table.id in _names.TABLES.values() else "add"
            yield ("tables", key_of(table)), Change(verb, "tables", [table])
        for vrf in self.vrfs:
            yield ("vrfs", vrf.name), Change("add", "vrfs", [vrf])
        for interface in parents_first(self.interfaces):
            verb = "replace" if interface.name == "lo" else "add"
            yield ("interfaces", interface.name), Change(verb, "interfaces", [interface])
        for kind in (*LISTED, *SINGLE):
            values = getattr(self, kind)
            yield (kind,), Change("add", kind, RouteBatch.of(values) if kind == "routes" else values)

    def _apply(self, backend: Backend) -> None:
        """Commits everything as one transaction. A refusal gains its line."""
        steps = [*self._steps()]
        try:
            backend.commit([change for _, change in steps], "config")
        except RouterError as error:
            if error.index is None:  # it is about the whole
                raise
            keys = [*steps[error.index][0]]
            keys += [error.item] if keys[0] in LISTED and error.item is not None else []
            located = self._located(error, keys)
            raise (
                located if isinstance(error, MachineError | LimitError) else ConfigError(located.message)
            ) from None

    def _located(self, error: RouterError, keys: Keys) -> RouterError:
        keys = [*keys, *(error.field.split(".") if error.field else [])]
        return type(error)(self._source.describe(keys, error.message))


def dumps(document: dict[str, Any], *, multiline: bool = False) -> str:
    # Reading a file takes these two for an editor's accidents, unless they are escaped.
    return (
        tomli_w.dumps(document, multiline_strings=multiline)
        .replace("\xa0", "\\u00a0")
        .replace("\ufeff", "\\ufeff")
    )


def fits_lines(value: object) -> bool:
    """Whether it is text that a TOML string of several lines would keep as it is."""
    return isinstance(value, str) and "\r" not in value


def entry_text(kind: str, value: Any) -> str:
    """One object under its heading."""
    fields = value.to_dict()
    if kind in NAMED:
        fields.pop("name", None)
        return dumps({kind: {key_of(value): fields}})
    if kind in SINGLE:
        return dumps({kind: fields}, multiline=fits_lines(fields.get("text")))
    # Given a whole list, tomli_w would write short entries inline, which is harder to edit and to diff.
    return f"[[{kind}]]\n" + dumps(fields).replace("[[", f"[[{kind}.")
