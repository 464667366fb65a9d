"""How an engine reads the time, waits and sets timers: by the machine's clock, or by a virtual lab's."""

import select
import threading
import time
from collections.abc import Callable, Sequence
from typing import Protocol

from routelet.model import InvalidError, LimitError, TimedOutError

NEVER = 1 << 64
SECOND = 1_000_000_000
# Virtual time costs nothing and nobody else can act while it passes, so a wait with no limit must have one.
_VIRTUAL_FOREVER = 3600.0
_LONGEST_SLEEP = 86400.0  # poll(2) takes an int of milliseconds

Cancel = Callable[[], object]


class LabClock(Protocol):
    @property
    def seconds(self) -> float: ...

    def run(self, seconds: float, until: Callable[[], object]) -> bool:
        """Steps every node while up to `seconds` pass. Returns whether `until` came true."""


class RealTime:
    def __init__(self) -> None:
        self._start = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._start

    def stamp(self, nanoseconds: int | None = None) -> float:
        """The time to tell users: of now, or of a moment on the data plane's clock."""
        return time.time() + (0 if nanoseconds is None else nanoseconds / SECOND - time.monotonic())

    def wait(self, until: Callable[[], object], timeout: float | None, descriptors: Sequence[int]) -> None:
        """Tries `until` at once, and whenever one of `descriptors` is readable."""
        end = float("inf") if timeout is None else self.now() + timeout
        poll = select.poll()
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        while not until() and (left := end - self.now()) > 0:
            poll.poll(1000 * min(left, _LONGEST_SLEEP))

    def after(self, seconds: float, action: Callable[[], None]) -> Cancel:
        """`action` runs in another thread, and so may have begun when it is cancelled."""
        timer = threading.Timer(seconds, action)
        timer.name, timer.daemon = "timer", True
        try:
            timer.start()
        except RuntimeError:
            raise LimitError("the router has no memory or thread left for a timer") from None
        return timer.cancel


class VirtualTime:
    def __init__(self, clock: LabClock | None) -> None:
        self._clock = clock
        self._stepped = 0
        self._timers: dict[object, tuple[int, Callable[[], None]]] = {}

    def now(self) -> float:
        return self._clock.seconds if self._clock else self._stepped / SECOND

    def stamp(self, nanoseconds: int | None = None) -> float:
        return self.now() if nanoseconds is None else nanoseconds / SECOND

    def wait(self, until: Callable[[], object], timeout: float | None, descriptors: Sequence[int]) -> None:
        """Tries `until` whenever the lab has done all that it can at one moment."""
        if self._clock:
            if (
                not self._clock.run(_VIRTUAL_FOREVER if timeout is None else timeout, until)
                and timeout is None
            ):
                raise TimedOutError(
                    "nothing came in an hour of virtual time, and nothing more can arrive while this call "
                    "waits; give it a timeout, or close the stream first"
                )
        elif not until() and timeout != 0:
            raise InvalidError("a router in virtual time can wait only in a lab", "timeout")

    def after(self, seconds: float, action: Callable[[], None]) -> Cancel:
        key = object()
        self._timers[key] = (round((self.now() + seconds) * SECOND), action)
        return lambda: self._timers.pop(key, None)

    def step(self, now: int) -> tuple[bool, int]:
        """Fires a timer, if one is due. Returns whether one was, and when the next will be."""
        self._stepped = now
        if not self._timers:
            return False, NEVER
        key = min(self._timers, key=lambda key: self._timers[key][0])
        due, action = self._timers[key]
        if due > now:
            return False, due
        del self._timers[key]
        action()
        return True, now


Time = RealTime | VirtualTime
