"""Routes from a routing daemon: already resolved, and in bulk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from routelet._engine.groups import Path

if TYPE_CHECKING:
    from routelet._engine._native import Filter
    from routelet._engine.core import Core


class Target(NamedTuple):
    """What to do with a prefix. With no `path` the feed's route is deleted, if it has one.

    Routes with the same `shared` key share one group, which `Feed.apply` can redefine in one update.
    """

    table: int
    protocol: int
    path: Path | None
    shared: Hashable | None = None


class Feed:
    def __init__(self, locked: Callable[[], AbstractContextManager[Core]], owner: str, metric: int) -> None:
        self._locked = locked
        self._owner = owner
        self._metric = metric

    def apply(
        self, records: bytes, targets: Sequence[Target], redefine: Mapping[Hashable, Path] = {}
    ) -> None:
        """One transaction, so a delete and then an add of a prefix are one change."""
        with self._locked() as core, core.transaction(self._owner) as draft:
            draft.atomic = False  # as in Linux, and so that a stream of changes never pauses the workers
            for shared, path in redefine.items():
                core.routes.groups.redefine(shared, path, draft.state)
            core.news.regrouped()
            core.routes.stage_fed(draft.state, records, targets, self._owner, self._metric)

    def mark(self, tables: Iterable[int]) -> None:
        """Makes this feed's routes there stale. They keep forwarding, and `apply` makes one fresh again."""
        with self._locked() as core:
            for table in tables:
                core.router.mark_routes(core.routes.fed(table, self._owner, self._metric))

    def count_stale(self, tables: Iterable[int]) -> int:
        with self._locked() as core:
            return sum(map(core.router.count_routes, self._stale(core, tables)))

    def sweep(self, tables: Iterable[int]) -> int:
        """Deletes the routes there that are still stale, and returns their number."""
        with self._locked() as core, core.transaction(self._owner) as draft:
            draft.atomic = False
            return sum(map(core.router.stage_flush, self._stale(core, tables)))

    def _stale(self, core: Core, tables: Iterable[int]) -> list[Filter]:
        return [core.routes.fed(table, self._owner, self._metric, stale=True) for table in tables]
