"""Virtual time. Nodes work in a fixed order, and the clock jumps from one deadline to the next."""

from collections.abc import Callable
from typing import Protocol

NEVER = 1 << 64
_SECOND = 1_000_000_000


class Stepper(Protocol):
    def __call__(self, now: int, /) -> tuple[bool, int]:
        """Works at `now` nanoseconds. Returns whether there was work, and when there next will be."""


class Clock:
    def __init__(self) -> None:
        self.steppers: list[Stepper] = []
        self._now = 0

    @property
    def seconds(self) -> float:
        return self._now / _SECOND

    def settle(self) -> int:
        """Does all that can happen without time passing, and returns the next deadline."""
        while True:
            results = [step(self._now) for step in self.steppers]
            deadline = min((deadline for _, deadline in results), default=NEVER)
            if deadline > self._now and not any(worked for worked, _ in results):
                return deadline

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Lets time pass, up to `seconds`. Returns whether `until` came true."""
        end = self._now + round(seconds * _SECOND)
        while True:
            deadline = self.settle()
            if until():
                return True
            if self._now >= end:
                return False
            self._now = min(deadline, end)
