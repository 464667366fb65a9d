"""What a sync changed. A full table's routes stay packed until they are iterated over."""

from collections.abc import Collection, Iterator
from itertools import compress
from typing import Any, Generic, TypeVar, cast

from routelet._protocol import RouteBatch

V = TypeVar("V")

_SHOWN = 10


class _Marked(Collection[V]):
    """Those of `values` that have this `mark`."""

    def __init__(self, values: Any, marks: str, mark: str) -> None:
        self._values, self._marks, self._mark = values, marks, mark

    def __len__(self) -> int:
        return self._marks.count(self._mark)

    def __iter__(self) -> Iterator[V]:
        chosen = map(self._mark.__eq__, self._marks)
        if isinstance(self._values, RouteBatch):
            return cast(Iterator[V], self._values.only(chosen))
        return compress(self._values, chosen)

    def __contains__(self, value: object) -> bool:
        return any(each == value for each in self)

    def __repr__(self) -> str:
        return repr([*self]) if len(self) <= _SHOWN else f"<{len(self):,} values>"


class Synced(Generic[V]):
    """What `sync` returns. It is false if nothing changed.

    `added` and `changed` have the values as they were given, and `deleted` as the router had them.
    """

    def __init__(self, _given: object, _marks: str, _deleted: Any) -> None:
        self.added: Collection[V] = _Marked(_given, _marks, "+")
        self.changed: Collection[V] = _Marked(_given, _marks, "~")
        self.deleted: Collection[V] = _Marked(_deleted, "-" * len(_deleted), "-")

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.deleted)

    def __repr__(self) -> str:
        added, changed, deleted = len(self.added), len(self.changed), len(self.deleted)
        return f"<Synced: {added:,} added, {changed:,} changed, {deleted:,} deleted>"
