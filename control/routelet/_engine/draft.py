"""A transaction in the making: a copy of the state to edit, beside the routes staged in the data plane."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from routelet._engine.state import ALL_TRANSIT, Link, State
from routelet._engine.store import Store
from routelet._protocol import Change
from routelet._protocol.backend import Outcome
from routelet.model import InvalidError, RouterError
from routelet.model._convert import IPAddress
from routelet.model._defaults import SYSTEM
from routelet.model._value import Value

V = TypeVar("V", bound=Value)


@dataclass
class Draft(Store):
    seed: int
    before: State
    owner: str
    changed: set[str] = field(default_factory=set)  # kinds
    loaded: set[str] = field(default_factory=set)  # single kinds that were given a value, even an equal one
    touched: set[str] = field(default_factory=set)  # interfaces to publish again
    underived: set[str] = field(default_factory=set)  # interfaces and VRFs whose routes are out of date
    new_ids: dict[str, int] = field(default_factory=dict)  # of interfaces
    forgotten: set[tuple[int, IPAddress]] = field(default_factory=set)  # neighbours, by interface id
    orphans: dict[str, str] = field(default_factory=dict)  # interfaces, and the deleted VRF that each was in
    index: int | None = None  # of the change that is being made
    origins: dict[str, int | None] = field(default_factory=dict)  # the first change to touch each interface
    outcome: Outcome | None = None  # of a sync that is to be reported
    atomic: bool = True  # no packet meets only some of its routes
    timed: bool = False  # it is reverted unless confirmed

    @functools.cached_property
    def taken_ids(self) -> set[int]:
        """Of interfaces, whether from before or new."""
        return {link.id for link in self.before.links.values()}

    @functools.cached_property
    def parents(self) -> set[str | None]:
        """All the interfaces that may have others on them. It spares a search for each VLAN of a trunk."""
        return {link.value.parent for link in self.before.links.values()}

    def uppers_of(self, name: str) -> list[Link]:
        links = self.state.links.values() if name in self.parents else ()
        return [link for link in links if link.value.parent == name]

    def touch(self, name: str) -> None:
        self.touched.add(name)
        self.origins.setdefault(name, self.index)
        self.underived.add(name)
        self.changed |= {"interfaces", "addresses"}

    def blame(self, error: RouterError, interface: str) -> RouterError:
        """Gives a refusal from staging the index of the change that led to it."""
        return error._at(self.origins.get(interface))

    def divert_all(self, source: str, diverted: bool) -> None:
        """Sends all transit down the slow path, for as long as `source` asks."""
        if diverted != bool(self.state.diversions.get(source)):
            self.state.diversions[source] = (ALL_TRANSIT,) * diverted
            self.changed.add("diversions")

    def owner_of(self, named: str | None) -> str:
        if (named or self.owner) == SYSTEM:
            raise InvalidError(f"{SYSTEM} owns only what the router derives for itself", "owner")
        return named or self.owner

    def check_syncable(self, named: str | None) -> None:
        if named not in (None, self.owner):
            raise InvalidError(f"a sync by {self.owner} cannot hold what belongs to {named}", "owner")

    @staticmethod
    def values(change: Change, cls: type[V]) -> Iterable[V]:
        if not all(isinstance(value, cls) for value in change.values):
            raise InvalidError(f"{change.kind} takes values of {cls.__name__}")
        return cast(Iterable[V], change.values)

    def for_each(self, change: Change, cls: type[V], edit: Callable[[V], None]) -> None:
        for index, value in enumerate(self.values(change, cls)):
            try:
                edit(value)
            except RouterError as error:
                raise error._at(index) from None
