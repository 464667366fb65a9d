"""The switch's record of what it holds, with the journal that can take a batch of changes back."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, cast

from routelet._engine import _native
from routelet._engine.timekeeping import SECOND
from routelet.model import Flow, Group, Meter
from routelet.model._flows.codes import Code
from routelet.model._flows.values import MAX_GROUPS, MAX_METERS

V = TypeVar("V")
DELETE, GROUP_DELETE = 2, 3  # why a flow has gone, unless it timed out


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

    @property
    def value(self) -> Any:
        """What was stored or, after a deletion, what was there."""
        return cast(Held[Any], self.new or self.old).value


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


class Ledger:
    """Only `store` changes `tables`, `groups` and `meters`. `now` reads the data plane's clock."""

    def __init__(self, router: _native.Router, now: Callable[[], int]) -> None:
        self.router, self.now = router, now
        self.tables = defaultdict[int, dict[Hashable, Held[Flow]]](dict)
        self.groups: dict[int, Held[Group]] = {}
        self.meters: dict[int, Held[Meter]] = {}
        self.flow_count = 0
        self.references = References()
        self.journal: list[Step] = []
        self.counters = Numbers(1, _native.MAX_FLOW_COUNTERS - 1, "the switch has no counter left")
        self.meter_places = Numbers(1, MAX_METERS, f"a switch has at most {MAX_METERS:,} meters")
        self.group_places = Numbers(1 + MAX_METERS, MAX_GROUPS, f"a switch has at most {MAX_GROUPS:,} groups")

    def store(
        self, holder: dict[Any, Held[Any]], key: Hashable, new: Held[Any] | None, reason: int = DELETE
    ) -> None:
        """With no `new`, it deletes."""
        old = holder.get(key) if new else holder.pop(key)
        if new:
            holder[key] = new
        if old:
            self.counters.given_back += (each for each in old.counters if not new or each not in new.counters)
        self.references.replace(old, new)
        self.journal.append(Step(holder, key, old, new, reason))

    def commit(self) -> list[Step]:
        """Empties the journal, and returns what it held."""
        journal, self.journal = self.journal, []
        self._settle_numbers(committed=True)
        return journal

    def roll_back(self) -> None:
        for holder, key, old, new, _ in reversed(self.journal):
            self.references.replace(new, old)
            holder.pop(key) if old is None else holder.update({key: old})
        self.journal, self.flow_count = [], sum(map(len, self.tables.values()))
        self._settle_numbers(committed=False)

    def _settle_numbers(self, *, committed: bool) -> None:
        for numbers in (self.counters, self.meter_places, self.group_places):
            numbers.settle(committed=committed)

    def new_counters(self, count: int, code: Code) -> tuple[int, ...]:
        self.counters.check(count, code)
        counters = tuple(self.counters.take() for _ in range(count))
        for counter in counters:
            self.router.clear_flow_counter(counter)
        return counters

    def places_of(self, groups: Iterable[int]) -> dict[int, int]:
        try:
            return {id: self.groups[id].place for id in groups}
        except KeyError as error:
            raise Code.BAD_OUT_GROUP.refusal(f"there is no group {error}", "actions") from None

    def report(self, held: Held[Any], now: int, **more: object) -> Any:
        """Its value, with its counts and its age."""
        packets, size, _ = self.router.flow_counter(held.counters[0])
        return held.value._reported(packets=packets, bytes=size, duration=(now - held.born) / SECOND, **more)
