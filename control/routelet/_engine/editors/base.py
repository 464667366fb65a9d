"""The one editor. As it stands it suits a plain kind, and the others override what is particular to them."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, Generic, cast

import attrs

from routelet._engine.draft import Draft, V
from routelet._engine.state import State
from routelet._engine.store import Extension, Store
from routelet._engine.where import converted, matching, nothing_matches
from routelet._protocol import KINDS, Change, Where
from routelet.model import ExistsError
from routelet.model._defaults import MIRRORING_OWNERS
from routelet.model._kind import diff

Steps = tuple[list[Change], list[Change]]  # what takes the new away, and what puts the old back


class Editor(Generic[V]):
    more_verbs: tuple[str, ...] = ("sync",)  # besides add, replace, delete and flush; each is a method
    undo_verb = "replace"  # which puts an object back

    def __init__(self, name: str) -> None:
        self.name, self.kind = name, KINDS[name]
        self.cls = cast(type[V], self.kind.cls)

    def select(self, store: Store, where: Where) -> list[V]:
        """The objects that have these fields, as users see them."""
        wanted = converted(self.cls, where)
        return matching(self.candidates(store, wanted), wanted)

    def candidates(self, store: Store, wanted: Where) -> list[Any]:
        """All the objects, unless `wanted` has a whole key."""
        held, names = store.state.objects[self.name], self.kind.key_fields
        if not names or any(name not in wanted for name in names):
            return [*held.values()]
        return [found] if (found := held.get(tuple(wanted[name] for name in names))) else []

    def count(self, store: Store, where: Where) -> int:
        return len(self.select(store, where))

    def survey(self, store: Store) -> dict[Any, V]:
        """By key, the objects whose changes are events."""
        return self.kind.by_key(self.select(store, {}))

    def anticipate(self, extensions: Mapping[str, Extension], change: Change) -> None:
        """Slow work that `edit` will need, done before the writer's lock is taken. `edit` finds any fault."""

    def edit(self, draft: Draft, change: Change) -> None:
        if change.verb in ("add", "replace"):
            draft.for_each(change, self.cls, lambda new: self.put(draft, new, exclusive=change.verb == "add"))
        elif change.verb in ("delete", "flush"):
            for old in self.chosen(draft, change):
                self.remove(draft, old)
        else:
            getattr(self, change.verb)(draft, change)

    def chosen(self, draft: Draft, change: Change) -> list[V]:
        """What the change's `where` selects: for a flush any number, and otherwise exactly one."""
        found = self.select(draft, change.where)
        if change.where.get("owner") is None:
            found = [value for value in found if getattr(value, "owner", None) not in MIRRORING_OWNERS]
        if change.verb == "flush":
            return found
        if not found:
            raise nothing_matches(self.kind.noun, change.where)
        return found[:1]

    def put(self, draft: Draft, new: Any, *, exclusive: bool) -> None:
        held, key = draft.state.objects[self.name], self.kind.key(new)
        if dev := getattr(new, "dev", None):
            draft.state.link(dev)
        if exclusive and key in held:
            raise ExistsError(f"another {self.kind.noun} has this {self.kind.key_noun}; use replace")
        held[key] = self.owned(draft, new)

    @staticmethod
    def owned(draft: Draft, new: Any) -> Any:
        """The same object if it names its owner, so that a mirror's sync remakes only what has changed."""
        owner = draft.owner_of(new.owner)
        return new if new.owner == owner else attrs.evolve(new, owner=owner)

    def remove(self, draft: Draft, old: V) -> None:
        draft.state.objects[self.name].pop(self.kind.key(old), None)

    def sync(self, draft: Draft, change: Change) -> None:
        held = draft.state.objects[self.name]

        def put(new: Any) -> None:
            draft.check_syncable(new.owner)
            if held.get(self.kind.key(new), new).owner in (None, draft.owner):
                self.put(draft, new, exclusive=False)

        for old in [each for each in held.values() if each.owner == draft.owner]:
            self.remove(draft, old)
        draft.for_each(change, self.cls, put)

    def stage(self, draft: Draft) -> None:
        """Gives the data plane what the finished draft has changed. It runs for every transaction."""

    def steps(self, after: State, before: State, remade: Set[str]) -> Steps:
        """The changes that lead from `after` to `before`, given which interfaces are `remade` on the way."""
        held = after.objects[self.name]
        kept = {key: each for key, each in held.items() if getattr(each, "dev", None) not in remade}
        away, back = [], []
        for _, old, new in diff(before.objects[self.name], kept):
            if old and old.owner not in MIRRORING_OWNERS:  # a mirror puts back its own
                back.append(old)
            elif new:
                away.append(Change("flush", self.name, where=self.identify(new)))
        return away, self.each(self.undo_verb, back)

    def identify(self, held: Any) -> Where:
        """What selects this object for an undo, and not one that others have put in its place."""
        return {name: getattr(held, name) for name in self.kind.key_fields} | dict(held._given())

    def undo(self, draft: Draft) -> Iterable[Change]:
        """What takes back the draft's changes to objects that no state holds, and that `steps` cannot see."""
        return ()

    def each(self, verb: str, values: Iterable[V | None]) -> list[Change]:
        return [Change(verb, self.name, (value,)) for value in values if value]


class SingleEditor(Editor[V]):
    """For a kind of which a router has at most one object, such as a feature's settings."""

    more_verbs = ("set",)

    def put(self, draft: Draft, new: Any, *, exclusive: bool) -> None:
        super().put(draft, new, exclusive=exclusive)
        draft.loaded.add(self.name)

    def set(self, draft: Draft, change: Change) -> None:
        """Keeps the fields that it is not given, but for the owner."""
        kept = old._given() | {"owner": None} if (old := draft.state.single(self.name)) else {}
        self.put(draft, self.cls.from_dict(kept | {**change.update}), exclusive=False)
