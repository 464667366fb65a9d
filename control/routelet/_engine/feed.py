"""Routes from a routing daemon: already resolved, and in bulk."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from routelet._engine._native import Filter
from routelet._engine.core import Core, Locked
from routelet._engine.path import Path, Target
from routelet._engine.routes import KEEP
from routelet._engine.slow_path import SlowPath
from routelet._engine.state import Diversion
from routelet.model import Route
from routelet.model._defaults import MANAGEMENT_METRIC


class Feed:
    """One thread changes it. Any may call `count_type` and `diversions`."""

    def __init__(self, locked: Locked, owner: str, metric: int) -> None:
        self._locked = locked
        self._owner = owner
        self._metrics = [metric]  # and MANAGEMENT_METRIC, from the first route that needs it
        self._diversions: dict[tuple[int, Diversion], bool] = {}  # with its table: whether it is stale

    def apply(
        self, records: bytes, targets: Sequence[Target], redefine: Mapping[Hashable, Path] = {}
    ) -> None:
        """One transaction, so a delete and then an add of a prefix are one change."""
        if any(map(_is_management, (*(target.path for target in targets), *redefine.values()))):
            self._metrics[1:] = [MANAGEMENT_METRIC]
        with self._locked() as core, core.transaction(self._owner) as draft:
            draft.atomic = False  # as in Linux, and so that a stream of changes never pauses the workers
            groups = core.routes.groups
            for shared, path in redefine.items():
                groups.redefine(shared, path, draft.state)
            moved = [
                group
                for group, former in groups.former.items()
                if _is_management(former) != _is_management(groups[group])
            ]
            core.events.regrouped()
            if moved:
                core.routes.change_metrics(moved, self._metric_of)
            for metric in self._metrics:
                own = [t if self._metric_of(t.path) == metric else t._replace(path=None) for t in targets]
                core.routes.stage_fed(draft.state, records, own, self._owner, metric)

    def _metric_of(self, path: Path | None) -> int:
        return MANAGEMENT_METRIC if _is_management(path) else self._metrics[0]

    def divert(self, changes: Mapping[tuple[int, Diversion], bool]) -> None:
        """Adds, or with False deletes, diversions that stand for routes which their tables cannot hold.

        They are marked and swept with those tables' routes.
        """
        kept = {key: stale for key, stale in self._diversions.items() if key not in changes}
        diversions = kept | {key: False for key, wanted in changes.items() if wanted}
        SlowPath(self._locked).divert(f"{self._owner} {id(self)}", (each for _, each in diversions))
        self._diversions = diversions

    def diversions(self) -> list[Diversion]:
        return [each for _, each in self._diversions]

    def count_type(self, tables: Iterable[int], type: str) -> tuple[int, Route | None]:
        """How many of this feed's routes there have this type, and the first of them."""
        with self._locked() as core:
            return core.routes.count_type(core.state, sorted(tables), self._owner, type)

    def mark(self, tables: Collection[int]) -> None:
        """Makes this feed's routes there stale. They keep forwarding, and `apply` makes one fresh again."""
        self._diversions = {key: stale or key[0] in tables for key, stale in self._diversions.items()}
        with self._locked() as core:
            for selected in self._filters(core, tables, stale=False):
                core.router.mark_routes(selected)

    def keep(self, records: bytes, tables: Sequence[int]) -> None:
        """Makes those of these routes that it has fresh, as they are. A record's target picks its table."""
        with self._locked() as core:
            owner = core.routes.owner_number(self._owner)
            for metric in self._metrics:
                core.router.stage_routes(records, [(KEEP, 0, t, metric, 0, owner, 0, False) for t in tables])

    def count_stale(self, tables: Collection[int]) -> int:
        with self._locked() as core:
            routes = sum(map(core.router.count_routes, self._filters(core, tables, stale=True)))
        return routes + len(self._stale_diversions(tables))

    def sweep(self, tables: Collection[int]) -> int:
        """Deletes the routes there that are still stale, and returns their number."""
        with self._locked() as core, core.transaction(self._owner) as draft:
            draft.atomic = False
            routes = sum(map(core.router.stage_flush, self._filters(core, tables, stale=True)))
        diversions = self._stale_diversions(tables)
        self.divert(dict.fromkeys(diversions, False))
        return routes + len(diversions)

    def _stale_diversions(self, tables: Collection[int]) -> list[tuple[int, Diversion]]:
        return [key for key, stale in self._diversions.items() if stale and key[0] in tables]

    def _filters(self, core: Core, tables: Iterable[int], *, stale: bool) -> list[Filter]:
        return [core.routes.fed(t, self._owner, m, stale=stale) for t in tables for m in self._metrics]


def _is_management(path: Path | None) -> bool:
    return path is not None and path.type == "management"
