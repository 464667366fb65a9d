"""A run in progress, and the reading of its result."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from routelet._engine import _native
from routelet._engine.timekeeping import SECOND
from routelet.model import UnreachableError
from routelet.traffic._frames import CHECK_SEQUENCE
from routelet.traffic._results import Counts, Latency, Result
from routelet.traffic._schedule import Schedule
from routelet.traffic._tester import Tester

R = TypeVar("R", bound=Counts, covariant=True)

_PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
_WAIT_SLICE = 3600  # seconds


def counts_of(run: _native.Run, tester: Tester) -> dict[str, Any]:
    """The fields of `Counts`."""
    sent, sent_bytes, received, duplicated, duration, _ = run.counts()
    received_by = dict.fromkeys(tester.names, 0)
    for endpoint, host in enumerate(tester.hosts):
        received_by[host] += run.received_by(endpoint)
    return {
        "sent": sent,
        "received": received,
        "lost": sent - received,
        "duplicated": duplicated,
        "received_by": received_by,
        "sent_bytes": sent_bytes + CHECK_SEQUENCE * sent,
        "duration": duration / SECOND,
    }


def result_of(run: _native.Run, tester: Tester, schedule: Schedule) -> Result:
    counts = counts_of(run, tester)
    reordered, outage, least, most, total = run.arrivals()
    latency = None
    if counts["received"]:
        times = {name: run.percentile(share) for name, share in _PERCENTILES.items()}
        times |= {"min": least, "mean": round(total / counts["received"]), "max": most}
        latency = Latency(**{name: time / SECOND for name, time in times.items()})
    seconds = round(outage * counts["duration"] / max(counts["sent"], 1), 9)
    steady = not (schedule.back_pressured or schedule.is_random)
    return Result(**counts, reordered=reordered, latency=latency, outage=seconds if steady else None)


class Run(Generic[R]):
    """Traffic in the background, from `Traffic.start`. As a context manager, it stops on leaving."""

    def __init__(self, _tester: Tester, _run: _native.Run, _read: Callable[[_native.Run], R]) -> None:
        self._tester, self._clock, self._read = _tester, _tester.clock, _read
        self._native: _native.Run | None = _run
        self._last_counts = _run.counts()
        self._result: R | None = None

    @property
    def sent(self) -> int:
        """So far."""
        return self._counts()[0]

    @property
    def received(self) -> int:
        """So far."""
        return self._counts()[2]

    @property
    def done(self) -> bool:
        """Whether all has been sent, and has arrived or been given up, so that `wait` returns at once."""
        return self._counts()[5] or not self._native

    def stop(self) -> None:
        """Sends no more, and returns at once. Packets on their way still count."""
        with self._clock.lock:
            if self._native:
                self._native.stop()

    def wait(self) -> R:
        """Lets the run reach its end, and gives its result."""
        while not self.done:
            self._clock.run(_WAIT_SLICE, until=lambda: self.done)
        self._close()
        if self._result is None:
            raise UnreachableError("the generator was closed before this run had ended")
        return self._result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _counts(self) -> tuple[int, int, int, int, int, bool]:
        with self._clock.lock:
            if self._native:
                self._last_counts = self._native.counts()
            return self._last_counts

    def _close(self) -> None:
        """Frees the run, and keeps its result if it has one."""
        with self._clock.lock:
            if self._native:
                if self.done:
                    self._result = self._read(self._native)
                self._native.close()
                self._native = None

    def __repr__(self) -> str:
        return f"<Run {'done' if self.done else 'going'}: {self.sent:,} sent, {self.received:,} received>"
