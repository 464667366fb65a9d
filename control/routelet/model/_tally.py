"""Counts by name, in which a misspelt name is an error and not a count of 0."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from routelet.model._value import refuse_unknown


class Tally(Counter[str]):
    """It holds no count of 0. If it has `names`, those are all that may be asked for."""

    names: Collection[str] = ()

    def _check(self, name: object) -> None:
        if self.names:
            refuse_unknown([str(name)], self.names)

    def __missing__(self, name: str) -> int:
        self._check(name)
        return 0

    def __contains__(self, name: object) -> bool:
        self._check(name)
        return super().__contains__(name)

    def get(self, name: str, default: Any = None, /) -> Any:
        self._check(name)
        return super().get(name, default)

    def __sub__(self, other: Counter[str]) -> "Tally":
        return tally(dict.fromkeys(self.names, 0) | (Counter(self) - other))

    def with_zeros(self) -> dict[str, int]:
        """What `tally` makes it from."""
        return dict.fromkeys(self.names, 0) | self


def tally(counts: Mapping[str, int]) -> Tally:
    """`counts` has every name, with its zeros."""
    if isinstance(counts, Tally):
        return counts
    made = Tally({name: count for name, count in counts.items() if count})
    made.names = dict.fromkeys(counts)
    return made
