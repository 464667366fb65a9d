"""Counts of a router's objects, taken without describing each one."""

from collections import Counter
from typing import NamedTuple

from routelet._engine import _native
from routelet._engine.core import Core
from routelet.model import Rule, _convert
from routelet.model._link import NEIGHBOUR_STATES

DROP_REASONS = tuple(name for name, _ in _native.DROPS if name)


class Counts(NamedTuple):
    neighbours: Counter[tuple[str, str, str]]  # by interface, family and state
    rules: Counter[str]  # by owner
    first_rules: list[Rule]  # with their counters


def count_objects(core: Core, rules_described: int) -> Counts:
    state, names = core.state, core.state.names_by_id()
    neighbours = Counter(
        (names[interface], _convert.FAMILIES[4 if len(address) == 4 else 6], NEIGHBOUR_STATES[number])
        for interface, address, number, _ in core.router.list_neighbours()
        if interface in names
    )
    first = [core.rules.describe(state, rule) for rule in state.rules[:rules_described]]
    return Counts(neighbours, Counter(str(rule.owner) for rule in state.rules), first)
