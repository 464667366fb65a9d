"""The router's end of a stream. Each kind supplies a `Source`, and this does the waiting and the closing."""

import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from routelet._engine.timekeeping import Time
from routelet.model import UnreachableError, _convert
from routelet.model._value import convert

Wake = Callable[[], None]


class Source:
    """One kind of stream. `SOURCES` lists them, each made as `kind(writer, arguments, wake)`.

    Its methods never wait, and run one at a time with no lock held. In real time `take` is tried again when
    `descriptor` is readable (`take` must drain it), and when any thread has called `wake`. In virtual time
    it is tried whenever the lab is idle. No wait goes on past `due`, a moment on the engine's clock.
    """

    descriptor: int | None = None
    due: float | None = None

    def give(self, reply: Any) -> None:
        """Takes what the client sent with its read, unless that was None. It comes unchecked."""

    def take(self) -> Any:
        """The next batch, or None if there is none yet."""

    def close(self) -> None:
        """Runs once, while the engine is still open."""


class EngineStream:
    def __init__(
        self,
        make: Callable[[Wake], Source],
        time: Time,
        forget: Callable[["EngineStream"], None],
    ) -> None:
        self.closed = False
        self._abandoned = False
        self._time, self._forget = time, forget
        self._busy = threading.RLock()  # held for a whole exchange
        self._closing = threading.Lock()
        self._alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        self._alarm_lock = threading.Lock()  # a late `wake` must not write to the number's next owner
        try:
            self._source = make(self._wake)
        except BaseException:
            self._close_alarm()
            raise

    def now(self) -> float:
        return self._time.now()

    def exchange(self, reply: Any, timeout: float | None, *, client: int | None = None) -> Any:
        """`client` is a socket that has nothing to say during a wait, so that if it stirs, it has hung up."""
        timeout = None if timeout is None else convert("timeout", _convert.seconds, timeout)
        hangup = select.poll()
        if client is not None:
            hangup.register(client, select.POLLIN)
        batch = None

        def ready() -> bool:
            nonlocal batch
            if self.closed or hangup.poll(0):
                return True
            with suppress(BlockingIOError):
                os.eventfd_read(self._alarm)
            batch = None if self.closed else self._source.take()
            return self.closed or batch is not None

        with self._busy:
            if not self.closed:
                source = self._source
                if reply is not None:
                    source.give(reply)
                descriptors = [each for each in (self._alarm, source.descriptor, client) if each is not None]
                if source.due is not None:
                    left = max(source.due - self.now(), 0)
                    timeout = left if timeout is None else min(timeout, left)
                self._time.wait(ready, timeout, descriptors)
        if batch is None and self._abandoned:
            raise UnreachableError("the router has been closed")
        return batch

    def _wake(self) -> None:
        with self._alarm_lock:
            if self._alarm >= 0:
                os.eventfd_write(self._alarm, 1)

    def _close_alarm(self) -> None:
        with self._alarm_lock:
            os.close(self._alarm)
            self._alarm = -1

    def abandon(self) -> None:
        """Closes it because the router is closing."""
        self._abandoned = not self.closed
        self.close()

    def close(self) -> None:
        with self._closing:
            if self.closed:
                return
            self.closed = True
            self._wake()
            with self._busy:
                try:
                    self._source.close()
                finally:
                    self._close_alarm()
                    self._forget(self)
