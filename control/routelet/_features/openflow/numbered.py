"""The switch's groups and meters, which flows name by their ids."""

import graphlib
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from routelet._features.openflow import program
from routelet._features.openflow.flow_tables import FlowTables
from routelet._features.openflow.ledger import GROUP_DELETE, Held, Ledger, Numbers
from routelet.model import Group, Meter
from routelet.model._flows.codes import Code
from routelet.model._flows.words import ANY

V = TypeVar("V", Group, Meter)


class Numbered(ABC, Generic[V]):
    """What the two have in common. An `id` of None stands for all of them."""

    _NOUN: str
    _COUNTS: str  # the field that reports the counts of its buckets or bands
    _EXISTS: Code
    _UNKNOWN: Code
    _FULL: Code

    def __init__(self, ledger: Ledger, flows: FlowTables, held: dict[int, Held[V]], places: Numbers) -> None:
        self._ledger, self._flows, self._places = ledger, flows, places
        self._held: dict[int, Held[V]] = held

    @abstractmethod
    def _put(self, value: V) -> None:
        """Checks it, stores it by `_hold`, and gives it to the data plane."""

    @abstractmethod
    def delete(self, doomed: set[int]) -> None:
        """They must exist. The flows that use one go with it."""

    def __contains__(self, id: int) -> bool:
        return id in self._held

    def ids(self, id: int | None) -> set[int]:
        """Of those that exist."""
        return {*self._held} if id is None else {id} & self._held.keys()

    def add(self, value: V) -> None:
        if value.id in self:
            raise self._EXISTS.refusal(f"{self._NOUN} {value.id} exists; use replace", "id")
        self._places.check(1, self._FULL)
        self._put(value)

    def modify(self, value: V) -> None:
        if value.id not in self:
            raise self._UNKNOWN.refusal(f"there is no {self._NOUN} {value.id}", "id")
        self._put(value)

    def report(self, id: int | None) -> list[V]:
        """With their counts, in order."""
        ledger, reports = self._ledger, []
        for held in map(self._held.__getitem__, sorted(self.ids(id))):
            counts = tuple(ledger.router.flow_counter(each)[:2] for each in held.counters[1:])
            references = ledger.references[type(held.value), held.value.id]
            reports.append(ledger.report(held, ledger.now(), references=references, **{self._COUNTS: counts}))
        return reports

    def _hold(self, value: V, parts: int, too_many: Code) -> Held[V]:
        """It keeps the place, the age and the counts of the one that it replaces. Its parts count afresh."""
        ledger = self._ledger
        if old := self._held.get(value.id):
            new = Held(value, old.born, old.counters[:1] + ledger.new_counters(parts, too_many), old.place)
        else:
            new = Held(value, ledger.now(), ledger.new_counters(1 + parts, too_many), self._places.take())
        ledger.store(self._held, value.id, new)
        return new

    def _release(self, id: int) -> None:
        self._ledger.router.put_switch_object(self._held[id].place, b"")
        self._places.given_back.append(self._held[id].place)
        self._ledger.store(self._held, id, None)


class Groups(Numbered[Group]):
    _NOUN, _COUNTS = "group", "bucket_counts"
    _EXISTS, _UNKNOWN, _FULL = Code.GROUP_EXISTS, Code.UNKNOWN_GROUP, Code.OUT_OF_GROUPS

    def _put(self, value: Group) -> None:
        watched = {each.watch_group for each in value.buckets} - {ANY, value.id}
        if missing := watched - self._held.keys():
            raise Code.BAD_WATCH.refusal(f"there is no group {min(missing)} to watch", "buckets")
        places = self._ledger.places_of(value._groups - {value.id})
        reached, fresh = set[int](), value._groups
        while fresh:
            if value.id in fresh:
                raise Code.LOOP.refusal(f"they would lead back to group {value.id}", "buckets")
            reached |= fresh
            fresh = {id for each in fresh for id in self._held[each].value._groups} - reached
        held = self._hold(value, len(value.buckets), Code.OUT_OF_BUCKETS)
        self._ledger.router.put_switch_object(held.place, program.group(value, held.counters, places))

    def delete(self, doomed: set[int]) -> None:
        if any(self._ledger.references[Group, id] for id in doomed):
            for other in self._held.keys() - doomed:
                if used := self._held[other].value._groups & doomed:
                    message = f"group {other} uses group {min(used)}; delete that first"
                    raise Code.CHAINED_GROUP.refusal(message)
            flows = (each.value for each in self._flows.held())
            for flow in [flow for flow in flows if doomed.intersection(flow.actions.groups)]:
                self._flows.delete(flow, GROUP_DELETE)
        for id in reversed(self.in_order_of_use(doomed)):  # so that an undo can put them back one by one
            self._release(id)

    def in_order_of_use(self, ids: set[int]) -> list[int]:
        """Each after those that it uses."""
        uses = {id: self._held[id].value._groups & ids for id in ids}
        return [*graphlib.TopologicalSorter(uses).static_order()]


class Meters(Numbered[Meter]):
    _NOUN, _COUNTS = "meter", "band_counts"
    _EXISTS, _UNKNOWN, _FULL = Code.METER_EXISTS, Code.UNKNOWN_METER, Code.OUT_OF_METERS

    def _put(self, value: Meter) -> None:
        held = self._hold(value, len(value.bands), Code.OUT_OF_BANDS)
        self._ledger.router.put_switch_object(held.place, program.meter(value, held.counters))

    def delete(self, doomed: set[int]) -> None:
        if any(self._ledger.references[Meter, id] for id in doomed):
            for flow in [each.value for each in self._flows.held() if each.value.actions.meter in doomed]:
                self._flows.delete(flow)
        for id in doomed:
            self._release(id)
