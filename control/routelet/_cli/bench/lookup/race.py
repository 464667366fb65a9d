"""One table in every contender: fills them, compares their answers, and times them in turn."""

import statistics
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import ip_address
from typing import NamedTuple, Self

from routelet._cli.bench.lookup.contenders import Entrant, Table, resident
from routelet._cli.bench.lookup.results import Built, LeftOut, Results, Timed
from routelet._cli.bench.lookup.workloads import KEY_SIZE, Workload, address
from routelet._protocol.batch import RECORD
from routelet.model import RouterError, _convert

BURST = 64  # as a worker takes them
_CHUNK = 4096 * RECORD.size
_CHECKED = 1 << 16  # addresses
_FIRST_COUNT = 256
_MOST_WARMING = 10  # slices


class Effort(NamedTuple):
    rounds: int
    slice: float  # seconds
    patience: float  # the seconds that filling one table may take


@dataclass
class Runner:
    """One lookup function of one table, at one batch size."""

    name: str
    entrant: Entrant
    table: Table
    variant: int
    batch: int
    count: int = _FIRST_COUNT  # the lookups that fill a slice
    next: int = 0

    def answer(self, keys: memoryview) -> bytes:
        self.table.select(self.variant)
        return self.table.answer(keys, self.batch)

    def slice(self, keys: memoryview, seconds: float) -> float:
        """Nanoseconds for each address. Each slice goes on to new ones, and tells the next how many."""
        count = -(-self.count // self.batch) * self.batch
        self.table.select(self.variant)
        ns = max(self.table.time(keys, self.next, count, self.batch), 1) / count
        self.next += count
        self.count = max(1, round(1e9 * seconds / ns))
        return ns


class Race:
    """The first entrant must be one of ours: the others' answers are compared with its."""

    def __init__(self, workload: Workload, effort: Effort, results: Results) -> None:
        self._workload, self._effort, self._results = workload, effort, results
        self._row = workload.name, _convert.FAMILIES[workload.version], workload.routes
        self._stack = ExitStack()
        self._tables: list[tuple[Entrant, Table]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def leave_out(self, name: str, reason: str) -> None:
        if (row := LeftOut(*self._row, name, reason)) not in self._results.left_out:
            self._results.left_out.append(row)

    def enter(self, entrants: Iterable[Entrant]) -> None:
        for entrant in entrants:
            try:
                self._tables.append((entrant, self._build(entrant)))
            except OSError as error:
                if not entrant.optional:
                    raise
                self.leave_out(entrant.name, error.strerror or str(error))

    def _build(self, entrant: Entrant) -> Table:
        with ExitStack() as undo:
            before = resident()
            table = entrant.create()
            undo.callback(table.close)
            ns = self._fill(entrant, table)
            memory, huge = (max(0, now - then) for now, then in zip(resident(), before, strict=True))
            shape = table.measure()
            self._stack.push(undo.pop_all())
        held = (shape[-1] if shape else None, None) if entrant.in_kernel else (memory, huge)
        each = round(ns / self._workload.routes, 1)
        self._results.tables.append(Built(*self._row, entrant.name, each, *held, *shape or ()))
        return table

    def _fill(self, entrant: Entrant, table: Table) -> int:
        records, patience, ns = self._workload.records, self._effort.patience, 0
        for at in range(0, len(records), _CHUNK):
            # The first routes pay for pages that the rest will share, so the pace means little until later.
            if not entrant.ours and ns / 1e9 > max(patience / 10, patience * at / len(records)):
                raise OSError(
                    f"it took {ns / 1e9:.1f} s over the first {at // RECORD.size:,} routes, "
                    f"and may take {patience:g} s for all (--patience)"
                )
            ns += table.insert(records[at : at + _CHUNK])
        return ns

    def runners(self, batch: int) -> list[Runner]:
        runners = []
        for entrant, table in self._tables:
            if batch == 1:
                runners.append(Runner(entrant.name, entrant, table, next(iter(entrant.variants.values())), 1))
                continue
            for suffix, variant in () if entrant.in_kernel else entrant.variants.items():
                name = f"{entrant.name} {suffix}".rstrip()
                try:
                    table.select(variant)
                    runners.append(Runner(name, entrant, table, variant, batch))
                except OSError as error:
                    self.leave_out(name, error.strerror or str(error))
        return runners

    def set_rules(self, count: int) -> None:
        for _, table in self._tables:
            table.set_rules(self._workload.rules(count))

    def run(self, runners: Sequence[Runner], addresses: str, rules: int = 0, checked: int = _CHECKED) -> None:
        keys = self._workload.keys(addresses, least=max(checked, _CHECKED))
        checked //= max(1, rules // 100)  # the kernel reads each rule for each address
        runners = self._agreeing(
            runners, keys[: KEY_SIZE[self._workload.version] << checked.bit_length() - 1]
        )
        warming = 2 * self._workload.routes
        times: list[list[float]] = [[] for _ in runners]
        turns = [*zip(runners, times, strict=True)]
        for runner in runners:
            runner.count = _FIRST_COUNT
            runner.slice(keys, self._effort.slice)
        for _ in range(self._effort.rounds):
            for runner, slices in turns:
                # To win the caches back from the one before, which takes a slow one longer.
                runner.count = max(runner.count, min(warming, _MOST_WARMING * runner.count))
                runner.slice(keys, self._effort.slice)
                slices.append(runner.slice(keys, self._effort.slice))
            turns.reverse()
        self._results.lookups += [
            Timed(
                *self._row, runner.name, addresses, runner.batch, rules, round(statistics.median(slices), 2)
            )
            for runner, slices in zip(runners, times, strict=True)
        ]

    def _agreeing(self, runners: Sequence[Runner], keys: memoryview) -> list[Runner]:
        """A rival that answers otherwise is left out. If one of ours does, nothing is worth timing."""
        first, *others = runners
        expected, agreeing = first.answer(keys), [first]
        for runner in others:
            if (answers := runner.answer(keys)) == expected:
                agreeing.append(runner)
                continue
            at = next(at for at, answer in enumerate(answers) if answer != expected[at])
            size = KEY_SIZE[self._workload.version]
            difference = (
                f"gives next hop {answers[at]} for {ip_address(address(keys[at * size : (at + 1) * size]))}, "
                f"where {first.name} gives {expected[at]}"
            )
            if runner.entrant.ours:
                raise RouterError(f"{runner.name} {difference}")
            self.leave_out(runner.name, f"it {difference}")
        return agreeing
