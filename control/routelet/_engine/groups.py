"""Next-hop groups. Routes that do the same share one, and the data plane says when it is unused."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from routelet._engine import _native
from routelet._engine.path import Path
from routelet._engine.state import State
from routelet.model._route import ROUTE_TYPES

_BY_VRF = len(ROUTE_TYPES)  # RL_ROUTE_VRF


def _within(path: Path, state: State) -> Path:
    """`path` without the next hops whose interfaces or VRF do not exist."""
    if len(path.nexthops) == 1 and (vrf := state.vrfs.get(str(path.nexthops[0].dev))):
        return path if path.onward == vrf.table else path._replace(onward=vrf.table)
    hops = tuple(hop for hop in path.nexthops if hop.dev in state.links)
    return path if len(hops) == len(path.nexthops) else path._replace(nexthops=hops, onward=0)


class _Shared(NamedTuple):
    """Keeps a caller's keys apart from the paths that are their own keys."""

    key: Hashable


class Groups:
    def __init__(self, router: _native.Router) -> None:
        self._router = router
        self._ids: dict[Hashable, int] = {}
        self._keys: dict[int, Hashable] = {}
        self._paths: dict[int, Path] = {}
        self.former: dict[int, Path] = {}  # what the redefined groups were, until that has been told

    def __getitem__(self, group: int) -> Path:
        return self._paths[group]

    def __contains__(self, group: int) -> bool:
        return group in self._paths

    def __iter__(self) -> Iterator[int]:
        return iter(self._paths)

    def get(self, path: Path, state: State, shared: Hashable | None = None) -> int:
        """The group for `path`, or with `shared` the group of that name, made if need be."""
        if path.type == "throw":
            path, shared = Path("throw"), None
        path = _within(path, state)
        key = path if shared is None else _Shared(shared)
        if key not in self._ids:
            group = self._ids[key] = self._define(None, path, state)
            self._keys[group] = key
        return self._ids[key]

    def redefine(self, shared: Hashable, path: Path, state: State) -> None:
        group, path = self._ids.get(_Shared(shared)), _within(path, state)
        if group is not None and self._paths[group] != path:
            self._define(group, path, state)

    def _define(self, group: int | None, path: Path, state: State) -> int:
        # A member that is listed twice has the sum of its weights, as in Linux.
        weights: dict[tuple[int, bytes], int] = {}
        for hop in () if path.onward else path.nexthops:
            member = (state.links[str(hop.dev)].id, hop.via.packed if hop.via else b"")
            weights[member] = weights.get(member, 0) + hop.weight
        members = [(*member, weight) for member, weight in weights.items()]
        source = path.prefsrc.packed if path.prefsrc else b""
        kind = _BY_VRF if path.onward else ROUTE_TYPES.index(path.type)
        group = self._router.define_group(
            group, kind, source, members, path.onward, path.mtu or 0, path.kernel_lacks
        )
        if group in self._paths:
            self.former.setdefault(group, self._paths[group])
        self._paths[group] = path
        return group

    def drop_missing_members(self, state: State) -> None:
        """After interfaces or VRFs have gone, since their ids will be used again."""
        for group, path in [*self._paths.items()]:
            if (rest := _within(path, state)) is not path:
                self._define(group, rest, state)
                if self._keys.get(group) == path:
                    del self._ids[self._keys.pop(group)]

    def collect(self) -> None:
        while group := self._router.collect_group():
            del self._paths[group]
            self.former.pop(group, None)
            if group in self._keys:
                del self._ids[self._keys.pop(group)]
