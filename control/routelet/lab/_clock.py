"""A lab's clock, virtual or real, and its event loop, which calls each node's step function."""

import os
import select
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from routelet._engine._native import Port
from routelet._engine.timekeeping import NEVER, SECOND
from routelet.model import UnreachableError

_POLL_INTERVAL = SECOND // 1000  # between polls of a port that has no descriptor
_LONGEST_SLEEP = 86_400_000  # milliseconds; poll(2) takes an int
_RECHECK = 0.005  # seconds between checks of a condition, which may change while no stepper runs


class Stepper(Protocol):
    def __call__(self, now: int, /) -> tuple[bool, int]:
        """Works at `now` nanoseconds. Returns whether there was work, and when there next will be."""


class Clock:
    """Virtual time. Steppers work in a fixed order, and the clock jumps from one deadline to the next."""

    virtual = True
    origin = 0  # what a wire's clock read when this one read 0

    def __init__(self) -> None:
        self.lock = threading.Condition()  # held by steppers and conditions; take it to share their state
        self._steppers: dict[Stepper, Callable[[], Iterable[Port]]] = {}
        self._now = 0
        self._closed = False

    @property
    def now(self) -> int:
        return self._now

    @property
    def seconds(self) -> float:
        return self.now / SECOND

    def add(self, stepper: Stepper, ports: Callable[[], Iterable[Port]] = tuple) -> None:
        """Has `stepper` called at its deadlines, when one of its `ports` has frames, and at other times."""
        with self.lock:
            self._steppers[stepper] = ports

    def remove(self, stepper: Stepper) -> None:
        with self.lock:
            self._steppers.pop(stepper, None)

    def run_pending(self) -> None:
        """After any change: does all that can happen without time passing."""
        with self.lock:
            self._step_until_idle()

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Lets time pass, up to `seconds`. Returns whether `until` came true."""
        with self.lock:
            end = self._now + round(seconds * SECOND)
            while True:
                deadline = self._step_until_idle()
                if until():
                    return True
                if self._now >= end:
                    return False
                self._now = min(deadline, end)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self._steppers.clear()

    def check_open(self) -> None:
        if self._closed:
            raise UnreachableError("the lab has been closed")

    def _step_all(self) -> tuple[bool, int]:
        now, worked, deadline = self.now, False, NEVER
        for step in [*self._steppers]:
            did, due = step(now)
            worked |= did
            if due < deadline:
                deadline = due
        return worked, deadline

    def _step_until_idle(self) -> int:
        while True:
            worked, deadline = self._step_all()
            if deadline > self._now and not worked:
                return deadline


class RealClock(Clock):
    """Real time. One thread calls the steppers, and sleeps while none has work."""

    virtual = False

    def __init__(self) -> None:
        super().__init__()
        self.origin = time.monotonic_ns()
        self._failure: Exception | None = None
        self._alarm = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._thread = threading.Thread(target=self._serve, name="lab", daemon=True)
        self._thread.start()

    @property
    def now(self) -> int:
        return time.monotonic_ns() - self.origin

    def add(self, stepper: Stepper, ports: Callable[[], Iterable[Port]] = tuple) -> None:
        super().add(stepper, ports)
        self.run_pending()

    def run_pending(self) -> None:
        """After any change: has the thread look again at its steppers and their ports."""
        with self.lock:
            if not self._closed:
                os.eventfd_write(self._alarm, 1)

    def run(self, seconds: float, until: Callable[[], object] | None = None) -> bool:
        end = self.seconds + seconds
        self.run_pending()
        with self.lock:
            while not (until and until()):
                if self._failure:
                    raise self._failure
                if (left := end - self.seconds) <= 0:
                    return False
                self.lock.wait(min(left, _RECHECK) if until else left)
        return True

    def close(self) -> None:
        with self.lock:
            if self._closed:
                return
            self._closed = True  # first, or the thread could wake, find it unset, and sleep again
            os.eventfd_write(self._alarm, 1)
        self._thread.join()
        os.close(self._alarm)
        super().close()

    def _serve(self) -> None:
        try:
            while not self._closed:
                with self.lock:
                    worked, deadline = self._step_all()
                    if worked:
                        self.lock.notify_all()
                    descriptors = [port.arm() for ports in self._steppers.values() for port in ports()]
                self._sleep(descriptors, 0 if worked else deadline)
        except Exception as error:
            with self.lock:
                self._failure = error
                self.lock.notify_all()

    def _sleep(self, descriptors: list[int], deadline: int) -> None:
        poll = select.poll()
        for descriptor in (self._alarm, *descriptors):
            if descriptor < 0:
                deadline = min(deadline, self.now + _POLL_INTERVAL)
            else:
                poll.register(descriptor, select.POLLIN)
        milliseconds = min(max(deadline - self.now, 0) / 1e6, _LONGEST_SLEEP)
        if self._alarm in dict(poll.poll(milliseconds)):
            os.eventfd_read(self._alarm)
