"""The switch's record of what it holds, with the journal that can take a batch of changes back."""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from routelet.model import Flow, Group, Meter
from routelet.model._flows.codes import Code

V = TypeVar("V")


@dataclass(slots=True, eq=False)
class Held(Generic[V]):
    """A flow, a group or a meter. A change makes a new one."""

    value: V
    born: int  # on the data plane's clock
    counters: tuple[int, ...]  # its own, and then its buckets' or bands'
    place: int = 0  # among the data plane's objects, unless it is a flow
    used: int = 0  # when a flow last had a frame, before its counter was reset


class Step(NamedTuple):
    holder: dict[Any, Held[Any]]
    key: Hashable
    old: Held[Any] | None
    new: Held[Any] | None
    reason: int  # OpenFlow's, for a flow's removal


class References(Counter[tuple[type, int]]):
    """How many flows and groups name each group or meter, by its class and id."""

    def replace(self, old: Held[Any] | None, new: Held[Any] | None) -> None:
        for each in _named_by(new.value) if new else ():
            self[each] += 1
        for each in _named_by(old.value) if old else ():
            self[each] -= 1
            if not self[each]:
                del self[each]


def _named_by(value: Flow | Group | Meter) -> list[tuple[type, int]]:
    if not isinstance(value, Flow):
        return [(Group, id) for id in value._groups] if isinstance(value, Group) else []
    groups: list[tuple[type, int]] = [(Group, id) for id in value.actions.groups]
    return [*groups, (Meter, value.actions.meter)] if value.actions.meter else groups


class Numbers:
    """Hands out counters or places. One that is given back is used again only after a commit."""

    def __init__(self, first: int, count: int, refusal: str) -> None:
        self._next, self._end, self._refusal = first, first + count, refusal
        self._free = deque[int]()
        self._taken: list[int] = []
        self.given_back: list[int] = []

    def check(self, count: int, code: Code) -> None:
        if count > len(self._free) + self._end - self._next:
            raise code.refusal(self._refusal)

    def take(self) -> int:
        if not self._free:
            self._free.append(self._next)
            self._next += 1
        self._taken.append(self._free.popleft())
        return self._taken[-1]

    def settle(self, *, committed: bool) -> None:
        self._free += self.given_back if committed else self._taken
        self._taken, self.given_back = [], []
