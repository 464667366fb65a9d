"""What the kernel beside the router tells the data plane, besides the objects that it imports."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from routelet._engine.core import Locked
from routelet._engine.editors.interfaces import store_link
from routelet._engine.path import Path
from routelet._engine.state import ALL_TRANSIT, Diversion, TwinSettings
from routelet._protocol.batch import RECORD
from routelet.model import Route
from routelet.model._convert import FAMILIES, IPInterface

_OWNER = "kernel"
_START = "start"


class SlowPath:
    """Each call is a transaction, unless it changes nothing. No watcher hears of it."""

    def __init__(self, locked: Locked) -> None:
        self._locked = locked
        self._holders: set[object] = set()

    def divert(self, source: str, diversions: Iterable[Diversion], *, keep_old: bool = False) -> None:
        """In place of those that `source` gave before, or with `keep_old` beside them."""
        with self._locked() as core:
            old = core.state.diversions.get(source, ())
            wanted = tuple(dict.fromkeys((*old, *diversions) if keep_old else diversions))
            if wanted != old:
                with core.transaction(_OWNER) as draft:
                    draft.state.diversions[source] = wanted
                    draft.changed.add("diversions")

    @contextmanager
    def starting(self) -> Iterator[None]:
        """No transit passes inside this, nor ever if it raises. Blocks may be nested."""
        self.hold(block := object(), True)
        yield
        self.hold(block, False)

    def hold(self, holder: object, holding: bool) -> None:
        """No transit passes while anyone holds it."""
        with self._locked() as core:
            (self._holders.add if holding else self._holders.discard)(holder)
            if self._holders:
                core.router.set_starting(True)
            self.divert(_START, [ALL_TRANSIT] * bool(self._holders))
            core.router.set_starting(bool(self._holders))

    def set_rules_lacking(self, lacking: bool) -> None:
        """While the kernel's rules differ from the router's, the slow path carries nothing."""
        with self._locked() as core:
            if lacking != ("rules" in core.state.kernel_lacks):
                with core.transaction(_OWNER) as draft:
                    draft.state.kernel_lacks ^= {"rules"}
                    draft.changed.add("diversions")

    def set_twins(self, settings: Mapping[str, TwinSettings], only: Collection[str] | None = None) -> None:
        """In place of all, or of those of `only`."""
        with self._locked() as core:
            old, plain = core.state.twins, TwinSettings()
            names = {*old, *settings} if only is None else only
            if changed := {name for name in names if settings.get(name, plain) != old.get(name, plain)}:
                with core.transaction(_OWNER) as draft:
                    new = old | {name: settings.get(name, plain) for name in changed}
                    draft.state.twins = {name: each for name, each in new.items() if each != plain}
                    draft.touched |= changed & draft.state.links.keys()

    def set_protodown(self, names: set[str]) -> bool:
        """These macvlans, and no others, have no carrier. Returns whether that is a change."""
        with self._locked() as core:
            names = names & core.state.links.keys()
            if changed := names ^ core.state.protodown:
                with core.transaction(_OWNER) as draft:
                    draft.state.protodown = names
                    for link in map(draft.state.link, changed):
                        store_link(draft, link.value, link.id)
            return bool(changed)

    def set_routeless(self, addresses: set[tuple[str, IPInterface]]) -> None:
        """These bring no connected route, since the kernel's differs from the usual one, or is absent."""
        with self._locked() as core:
            if changed := addresses ^ core.state.routeless:
                with core.transaction(_OWNER) as draft:
                    draft.state.routeless = addresses
                    draft.underived |= {dev for dev, _ in changed}

    def set_exports(self, limit: int, missing: Collection[Route]) -> None:
        """The kernel has the first `limit` of the routes that are to be exported, but for `missing`."""
        with self._locked() as core, core.transaction(_OWNER) as draft:
            routes, state = core.routes, draft.state
            draft.atomic = False
            first, last = routes.page(state, routes.exported(), limit, None) if limit else ((), None)
            if last or not limit:
                rest = core.router.list_routes(routes.exported(), None, last)
                routes.repoint(state, rest, partial(_lacking, True), exported=True)
            records, rows = core.router.list_routes(routes.exported(), limit)
            lacks = [route in missing for route in first]
            for lacking in (True, False):
                each = zip(RECORD.iter_unpack(records), lacks, strict=True)
                chosen = b"".join(RECORD.pack(*record) for record, verdict in each if verdict == lacking)
                routes.repoint(state, (chosen, rows), partial(_lacking, lacking), exported=True)

    def set_outranked(self, imported: Mapping[Route, bool]) -> None:
        """Says of each whether the kernel would take another route in its place."""
        with self._locked() as core, core.transaction(_OWNER) as draft:
            draft.atomic = False
            for route, outranked in imported.items():
                where = {"dst": route.dst, "table": route.table, "metric": route.metric, "owner": _OWNER}
                packed = core.router.list_routes(core.routes.filter(draft.state, where))
                core.routes.repoint(draft.state, packed, partial(_lacking, outranked), exported=False)

    def versions(self, places: Collection[str | None]) -> set[int]:
        """The IP versions that are diverted at any of these interfaces or VRFs."""
        with self._locked() as core:
            lasting = (asked for source, asked in core.state.diversions.items() if source != _START)
            matches = [each.match for asked in lasting for each in asked]
        families = {each.family for each in matches if not (place := each.iif or each.oif) or place in places}
        return {version for version, family in FAMILIES.items() if families & {None, family}}


def _lacking(lacking: bool, path: Path) -> Path:
    return path._replace(kernel_lacks=lacking)
