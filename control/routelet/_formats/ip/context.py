"""What a command's meaning depends on besides its words: the family, table names and the router's objects."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, cast

from attrs import define, evolve, field

from routelet._protocol import KINDS, Change, Where
from routelet.model import Address, Interface, NotFoundError, Route, Rule, Vrf, _convert, _names
from routelet.model._defaults import MIRRORING_OWNERS, VRF_RULE
from routelet.model._value import convert

_NAME_LINE = re.compile(r"^[ \t]*(0x[0-9a-fA-F]+|[0-9]+)[ \t]+([^\s#]+)", re.MULTILINE)


def rt_tables() -> dict[str, int]:
    """The table names that `ip` knows on this machine."""
    override = os.environ.get("ROUTELET_IPROUTE2_DIR")
    names: dict[str, int] = {}
    for directory in map(Path, [override] if override else ["/usr/share/iproute2", "/etc/iproute2"]):
        for file in (directory / "rt_tables", *sorted(directory.glob("rt_tables.d/*.conf"))):
            try:
                text = file.read_text("utf-8-sig", "replace")
            except OSError:
                continue
            names |= {name: int(n, 16 if "x" in n else 10) for n, name in _NAME_LINE.findall(text)}
    return {name: number for name, number in names.items() if number and name not in _names.TABLES}


@define
class Context:
    """`select` lists the router's objects of a kind, and `routes` some of its routes.

    They are asked only when a command depends on the answer.
    """

    family: str | None = None
    select: Callable[[str], Iterable[Any]] = lambda _: ()
    table_numbers: Mapping[str, int] = field(factory=dict)
    routes: Callable[[Where], Iterable[Route]] = lambda _: ()
    owner: str = "api"  # of what the commands add
    warnings: list[str] = field(factory=list)  # for the user, once the commands have taken effect
    _pending: list[Change] = field(factory=list)
    _objects: dict[str, list[Any]] = field(factory=dict)

    def expect(self, change: Change) -> None:
        """Lets the later commands of a batch see a change that is not committed yet."""
        if change.kind == "addresses":
            addresses = cast(Iterable[Address], change.values)
            change = evolve(change, values=[evolve(a, owner=a.owner or self.owner) for a in addresses])
        self._pending.append(change)
        for kind, objects in self._objects.items():
            _foresee(kind, objects, change)
        if (change.kind, change.verb) == ("interfaces", "delete"):
            for vlan in [each for each in self.current("interfaces") if each.parent == change.where["name"]]:
                self.expect(evolve(change, where={"name": vlan.name}))

    def current(self, kind: str) -> list[Any]:
        if kind not in self._objects:
            self._objects[kind] = [*self.select(kind)]
            for change in self._pending:
                _foresee(kind, self._objects[kind], change)
        return self._objects[kind]

    def link(self, name: str) -> Interface | Vrf:
        for link in reversed([*self.current("interfaces"), *self.current("vrfs")]):
            if link.name == name:
                return cast(Interface | Vrf, link)
        raise NotFoundError(f"there is no interface {name}")

    def is_vrf(self, name: str) -> bool:
        return any(vrf.name == name for vrf in self.current("vrfs"))

    def is_vrf_table(self, word: str) -> bool:
        tables = {str(vrf.table) for vrf in self.current("vrfs")}
        return str(self.table_number(word)) in tables

    def table(self, word: str) -> str | int:
        """The router's own name for a table wins over rt_tables."""
        if word in self.table_numbers and word not in self._own_tables():
            return _convert.table(self.table_numbers[word])
        table: str | int = convert("table", _convert.table, word)
        return table

    def table_number(self, word: str) -> int | str:
        return {**self.table_numbers, **self._own_tables()}.get(word, word)

    def _own_tables(self) -> dict[str, int]:
        of_vrfs = {vrf.name: vrf.table for vrf in self.current("vrfs")}
        return of_vrfs | {table.name: table.id for table in self.current("tables")}

    def is_of_vrf(self, name: str | None) -> bool:
        """Whether it names a VRF, or an interface in one."""
        members = (each.name for each in self.current("interfaces") if each.vrf)
        return name is not None and (self.is_vrf(name) or name in members)

    def rules(self, family: str) -> list[Rule]:
        """The family's rules in order, with the one that a pending VRF will bring."""
        rules = [rule for rule in self.current("rules") if rule.family in (None, family)]
        adds_vrf = any((change.kind, change.verb) == ("vrfs", "add") for change in self._pending)
        return sorted(rules + [VRF_RULE] * adds_vrf, key=lambda rule: rule.priority)


def _foresee(kind: str, objects: list[Any], change: Change) -> None:
    if (kind, change.kind, change.verb) == ("addresses", "interfaces", "delete"):
        objects[:] = [address for address in objects if address.dev != change.where["name"]]
    if change.kind != kind:
        return
    if change.verb in ("add", "replace"):
        objects += change.values
        return
    if change.verb == "set":  # of which a command depends only on these fields of an interface
        if update := {key: change.update[key] for key in ("vrf", "openflow_port") if key in change.update}:
            objects[:] = [
                evolve(each, **update) if each.name == change.where["name"] else each for each in objects
            ]
        return
    chosen = [value for value in objects if _agrees(change.kind, value, change.where)]
    for value in chosen[:1] if change.verb == "delete" else chosen:
        if change.verb == "delete" or value.owner not in MIRRORING_OWNERS:
            objects.remove(value)


def _agrees(kind: str, value: object, where: Where) -> bool:
    if isinstance(value, Address) and where.get("family") not in (
        None,
        _convert.FAMILIES[value.address.version],
    ):
        return False
    converters = KINDS[kind].cls._converters()
    return all(
        getattr(value, key) == converters[key](wanted) or (key == "family" and getattr(value, key) is None)
        for key, wanted in where.items()
        if key in converters
    )
