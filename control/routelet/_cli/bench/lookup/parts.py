"""The parts of the shoot-out. Each series of one fills its own `Results`, so that it can be shown at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from routelet._cli.bench.lookup import contenders, workloads
from routelet._cli.bench.lookup.race import BURST, Effort, Race
from routelet._cli.bench.lookup.results import Results
from routelet._cli.bench.lookup.workloads import Workload
from routelet._cli.bench.table import FULL_SIZE

_SPACINGS = (1, 4, 16)  # a host route for one address in so many
_RULES = (0, 1, 10, 100, 1000, 10_000)
_BATCHES = (64, 256, 1024, 4096, 16_384, 65_536, 262_144)
_ROUTES_BEHIND_RULES = 100_000

Series = Callable[[Results], None]


@dataclass
class Plan:
    given: dict[int, bytes | None]  # by IP version: the user's table, if there is one
    sizes: Sequence[int]  # none for the usual ones
    most: int
    addresses: Sequence[str]
    effort: Effort
    announce: Callable[[Workload], None]

    def series(self, part: str) -> Iterator[Series]:
        if part == "hosts":
            return (partial(self._hosts, spacing) for spacing in _SPACINGS if 4 in self.given)
        return (partial(getattr(self, f"_{part}"), version) for version in self.given)

    def _whole(self, version: int) -> int:
        return workloads.usable_size(self.given[version] or b"") or FULL_SIZE[version]

    def _sizes(self, version: int, whole: int) -> list[int]:
        return sorted({min(size, self.most) for size in self.sizes or workloads.usual_sizes(version, whole)})

    def _race(self, workload: Workload, results: Results) -> Race:
        self.announce(workload)
        return Race(workload, self.effort, results)

    def _against_size(self, workload: Workload, results: Results) -> None:
        with self._race(workload, results) as race:
            race.enter([*contenders.engines(workload), *contenders.rivals(workload)])
            for addresses in self.addresses:
                race.run(race.runners(BURST) + race.runners(1), addresses)

    def _internet(self, version: int, results: Results) -> None:
        sizes = self._sizes(version, self._whole(version))
        for workload in workloads.internet(version, self.given[version], sizes):
            self._against_size(workload, results)

    def _hosts(self, spacing: int, results: Results) -> None:
        for size in self._sizes(4, FULL_SIZE[4]):
            self._against_size(workloads.hosts(spacing, size), results)

    def _one_table(self, name: str, version: int, size: int) -> Workload:
        (workload,) = workloads.internet(version, self.given[version], [min(size, self.most)])
        return workload._replace(name=name)

    def _rules(self, version: int, results: Results) -> None:
        workload = self._one_table("rules", version, _ROUTES_BEHIND_RULES)
        with self._race(workload, results) as race:
            race.enter([contenders.engine("auto", workload), contenders.linux(workload)])
            for count in (count for count in _RULES if count <= self.most):
                race.set_rules(count)
                race.run(race.runners(BURST) + race.runners(1), self.addresses[0], count)

    def _batches(self, version: int, results: Results) -> None:
        workload = self._one_table("batches", version, self._whole(version))
        with self._race(workload, results) as race:
            race.enter([contenders.engine("auto", workload), contenders.device(workload, results.machine)])
            for batch in (batch for batch in _BATCHES if batch <= max(self.most, BURST)):
                race.run(
                    race.runners(batch), self.addresses[0], checked=batch * contenders.BATCHES_OVERLAPPED
                )
