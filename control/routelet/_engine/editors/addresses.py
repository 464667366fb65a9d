"""The router's own addresses. They are kept by interface, in order."""

import itertools
import operator
from collections.abc import Set

import attrs

from routelet._engine import listing
from routelet._engine.draft import Draft
from routelet._engine.editors.base import Editor, Steps
from routelet._engine.state import State
from routelet._engine.store import Store
from routelet._engine.where import converted, matching
from routelet._protocol import Change, Where
from routelet.model import (
    Address,
    ExistsError,
    InvalidError,
    _convert,
    _fit,
)
from routelet.model._defaults import MIRRORING_OWNERS, SYSTEM


def put_address(draft: Draft, new: Address, *, exclusive: bool, key: str = "address") -> None:
    state = draft.state
    _fit.check_not_member(state.link(new.dev).value, "dev")
    _fit.check_address(new.address, state.link(new.dev).mtu, key)
    others = [each for each in state.addresses.get(new.dev, ()) if each.address.ip != new.address.ip]
    if exclusive and len(others) != len(state.addresses.get(new.dev, ())):
        raise ExistsError(f"{new.dev} has {new.address.ip} already", key)
    new = attrs.evolve(new, owner=draft.owner_of(new.owner), duplicate=False)
    if new not in state.addresses.get(new.dev, ()):
        state.addresses[new.dev] = (*others, new)
        draft.touch(new.dev)


class AddressEditor(Editor[Address]):
    def select(self, store: Store, where: Where) -> list[Address]:
        state, wanted = store.state, converted(Address, where, family=_convert.family)
        derived, names = wanted.get("owner") in (None, SYSTEM), listing.names(state, wanted, "dev")
        found = (
            each for n in names for each in (state.addresses_of(n) if derived else state.addresses.get(n, ()))
        )
        if taken := listing.duplicates(store.router, state):
            found = (attrs.evolve(each, duplicate=(each.dev, each.address.ip) in taken) for each in found)
        return matching(found, wanted)

    def put(self, draft: Draft, new: Address, *, exclusive: bool) -> None:
        put_address(draft, new, exclusive=exclusive)

    def remove(self, draft: Draft, old: Address) -> None:
        if old.owner == SYSTEM:
            raise InvalidError(
                f"{old.address} follows from the MAC address, and cannot be deleted", "address"
            )
        draft.state.addresses[old.dev] = tuple(each for each in draft.state.addresses[old.dev] if each != old)
        draft.touch(old.dev)

    def sync(self, draft: Draft, change: Change) -> None:
        def put(new: Address) -> None:
            draft.check_syncable(new.owner)
            held = draft.state.addresses.get(new.dev, ())
            if all(each.address.ip != new.address.ip or each.owner == draft.owner for each in held):
                put_address(draft, new, exclusive=False)

        wanted = self.kind.by_key(draft.values(change, Address))
        for old in [*itertools.chain(*draft.state.addresses.values())]:
            if old.owner == draft.owner and self.kind.key(old) not in wanted:
                self.remove(draft, old)
        draft.for_each(change, Address, put)

    def steps(self, after: State, before: State, remade: Set[str]) -> Steps:
        def held(state: State, name: str) -> list[Address]:
            return [each for each in state.addresses.get(name, ()) if each.owner not in MIRRORING_OWNERS]

        away, back = [], []
        for name in before.links:
            old, new = held(before, name), [] if name in remade else held(after, name)
            # A network's first address is its source, so they come back in their order.
            same = sum(itertools.takewhile(bool, map(operator.eq, old, new)))
            away += [Change("flush", "addresses", where=each._given()) for each in new[same:]]
            back += self.each("replace", old[same:])
        return away, back
