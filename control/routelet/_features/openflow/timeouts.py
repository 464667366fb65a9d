"""When flows time out. A flow is looked at only when it would be due, if it had had no frame meanwhile."""

import heapq
import itertools
from collections.abc import Callable, Iterator

from routelet._engine import _native
from routelet._engine.timekeeping import SECOND
from routelet._features.openflow.ledger import Held
from routelet.model import Flow

IDLE_TIMEOUT, HARD_TIMEOUT = range(2)  # OpenFlow's reasons

# Seconds between looks. No timeout is shorter than the longest, so a new flow's is never overslept.
_SOONEST, _LATEST = 0.05, 1


class Timeouts:
    """`is_current` tells the flows that are still in their tables. Times are on the data plane's clock."""

    def __init__(self, router: _native.Router, is_current: Callable[[Held[Flow]], bool]) -> None:
        self._router, self._is_current = router, is_current
        self._heap: list[tuple[int, int, Held[Flow]]] = []
        self._serials = itertools.count()
        self._after_sweep = 0  # how many the heap had when it was last rid of flows that have gone

    def _end_of(self, held: Held[Flow]) -> tuple[int, int]:
        """When it is to go, unless a frame comes first, and why."""
        flow, ends = held.value, []
        if flow.hard_timeout:
            ends.append((held.born + flow.hard_timeout * SECOND, HARD_TIMEOUT))
        if flow.idle_timeout:
            used = max(held.born, held.used, self._router.flow_counter(held.counters[0])[2])
            ends.append((used + flow.idle_timeout * SECOND, IDLE_TIMEOUT))
        return min(ends)

    def add(self, held: Held[Flow]) -> None:
        if len(self._heap) > 2 * self._after_sweep + 1000:
            self._heap = sorted(each for each in self._heap if self._is_current(each[2]))
            self._after_sweep = len(self._heap)
        heapq.heappush(self._heap, (self._end_of(held)[0], next(self._serials), held))

    def seconds_to_wait(self, now: int) -> float | None:
        return min(max((self._heap[0][0] - now) / SECOND, _SOONEST), _LATEST) if self._heap else None

    def expired(self, now: int) -> Iterator[tuple[Flow, int]]:
        """Each with its reason."""
        while self._heap and self._heap[0][0] <= now:
            if self._is_current(held := heapq.heappop(self._heap)[2]):
                end, reason = self._end_of(held)
                if end <= now:
                    yield held.value, reason
                else:
                    self.add(held)
