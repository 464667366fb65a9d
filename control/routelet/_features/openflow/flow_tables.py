"""Adds, changes, deletes and finds the switch's flows."""

import itertools
from collections.abc import Hashable, Iterable, Iterator

from attrs import evolve

from routelet._features.openflow import program
from routelet._features.openflow.ledger import DELETE, Held, Ledger
from routelet.model import Flow
from routelet.model._flows.actions import TABLES, Instructions
from routelet.model._flows.codes import Code
from routelet.model._flows.match import SIZE
from routelet.model._flows.values import CHECK_OVERLAP, MAX_FLOWS, RESET_COUNTS, Selection


def _key(flow: Flow) -> tuple[int, int, int]:
    return flow.priority, flow.match.value, flow.match.mask


class FlowTables:
    """`among` is what `Switch.search` found. Those flows are looked up again, since they may have changed."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._router, self._tables = ledger, ledger.router, ledger.tables

    def __contains__(self, flow: Flow) -> bool:
        """Whether a flow has its table, match and priority."""
        return _key(flow) in self._tables.get(flow.table, ())

    def is_current(self, held: Held[Flow]) -> bool:
        return self._tables[held.value.table].get(_key(held.value)) is held

    def add(self, flow: Flow, *, checked: bool = False) -> None:
        """It replaces any with its table, match and priority. One that is put back has been `checked`."""
        table = self._tables[flow.table]
        old = table.get(_key(flow))
        if flow.flags & CHECK_OVERLAP and not checked:
            for other in (each.value for each in table.values()):
                if other.priority == flow.priority and other.match.overlaps(flow.match):
                    raise Code.OVERLAP.refusal(f"a frame could match both it and {other}", "match")
        if not old and self._ledger.flow_count == MAX_FLOWS:
            raise Code.TABLE_FULL.refusal(f"a switch has at most {MAX_FLOWS:,} flows")
        self._put(flow, self._ledger.now(), None if flow.flags & RESET_COUNTS else old)
        self._ledger.flow_count += not old

    def modify(
        self,
        selection: Selection,
        instructions: Instructions,
        reset_counts: bool = False,
        among: Iterable[Flow] | None = None,
    ) -> None:
        self._places_in(instructions)
        changes = [(evolve(old.value, actions=instructions), old) for old in self._select(selection, among)]
        self._ledger.counters.check(len(changes) * reset_counts, Code.TABLE_FULL)
        for flow, old in changes:
            used = max(old.used, self._router.flow_counter(old.counters[0])[2])
            self._put(flow, old.born, None if reset_counts else old, used)

    def flush(self, selection: Selection, among: Iterable[Flow] | None = None) -> None:
        for held in self._select(selection, among):
            self.delete(held.value)

    def delete(self, flow: Flow, reason: int = DELETE) -> None:
        self._send(flow, 0, b"")
        self._ledger.store(self._tables[flow.table], _key(flow), None, reason)
        self._ledger.flow_count -= 1

    def _places_in(self, instructions: Instructions) -> tuple[int, tuple[int, ...]]:
        """Of its meter and its groups."""
        ledger = self._ledger
        if instructions.meter is not None and instructions.meter not in ledger.meters:
            raise Code.UNKNOWN_METER.refusal(f"there is no meter {instructions.meter}", "actions")
        meter = ledger.meters[instructions.meter].place if instructions.meter else 0
        return meter, (*ledger.places_of(instructions.groups).values(),) if instructions.groups else ()

    def _put(self, flow: Flow, born: int, counted: Held[Flow] | None, used: int = 0) -> None:
        """It takes over the counter of `counted`, or else gets a new one."""
        packed = program.flow(flow, *self._places_in(flow.actions))
        counters = counted.counters if counted else self._ledger.new_counters(1, Code.TABLE_FULL)
        try:
            self._send(flow, counters[0], packed)
        except OSError as error:
            self._ledger.counters.given_back += () if counted else counters
            raise Code.TABLE_FULL.refusal(str(error.strerror)) from None
        self._ledger.store(self._tables[flow.table], _key(flow), Held(flow, born, counters, used=used))

    def _send(self, flow: Flow, counter: int, packed: bytes) -> None:
        value, mask = flow.match.value.to_bytes(SIZE), flow.match.mask.to_bytes(SIZE)
        self._router.put_flow(flow.table, flow.priority, value, mask, counter, packed)

    def _chosen(self, table: int | None) -> list[dict[Hashable, Held[Flow]]]:
        return [flows for number, flows in self._tables.items() if table in (None, number)]

    def held(self, table: int | None = None) -> Iterator[Held[Flow]]:
        """Those of one table, or of all."""
        return itertools.chain.from_iterable(flows.values() for flows in self._chosen(table))

    def count(self, table: int | None) -> int:
        return sum(map(len, self._chosen(table)))

    def _select(self, selection: Selection, among: Iterable[Flow] | None = None) -> list[Held[Flow]]:
        found: Iterable[Held[Flow] | None]
        if among is not None:
            found = (self._tables[flow.table].get(_key(flow)) for flow in among)
        elif selection.strict and selection.priority is not None:
            key = selection.priority, selection.match.value, selection.match.mask
            found = (flows.get(key) for flows in self._chosen(selection.table))
        else:
            found = self.held(selection.table)
        return [held for held in found if held and selection.takes(held.value)]

    def find(self, selection: Selection) -> list[Flow]:
        """With no counts, and in no order."""
        return [held.value for held in self._select(selection)]

    def report(self, selection: Selection, among: Iterable[Flow] | None = None) -> list[Flow]:
        """With their counts, in no order."""
        now = self._ledger.now()
        return [self._ledger.report(held, now) for held in self._select(selection, among)]

    def table_counts(self) -> list[tuple[int, int, int]]:
        """Each table's flows, lookups and matches."""
        return [(len(self._tables.get(n, ())), *self._router.table_counter(n)) for n in range(TABLES)]
