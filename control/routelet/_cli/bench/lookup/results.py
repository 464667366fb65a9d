"""A run's findings, as flat rows. `--json` prints them as they are."""

from dataclasses import dataclass, field
from typing import TypeAlias

# Nodes, mean depth, greatest depth and the lookup structure's bytes, from a table that tells them.
Shape: TypeAlias = tuple[int, float, int, int] | None


@dataclass(frozen=True)
class Row:
    workload: str  # "internet", "hosts 1/N", "rules" or "batches"
    family: str
    routes: int
    contender: str


@dataclass(frozen=True)
class Built(Row):
    insert_ns: float  # for each route, with the making of the empty table
    resident_bytes: int | None  # with the RIB
    huge_bytes: int | None  # of those
    nodes: int | None = None
    mean_depth: float | None = None
    max_depth: int | None = None
    bytes: int | None = None  # of the lookup structure alone, touched or not


@dataclass(frozen=True)
class Timed(Row):
    addresses: str
    batch: int
    rules: int
    ns: float  # the median slice's, for each address


@dataclass(frozen=True)
class LeftOut(Row):
    reason: str


@dataclass
class Results:
    machine: dict[str, str]
    tables: list[Built] = field(default_factory=list)
    lookups: list[Timed] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def extend(self, more: "Results") -> None:
        self.tables += more.tables
        self.lookups += more.lookups
        self.left_out += more.left_out
