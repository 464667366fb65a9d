"""Opens DPDK's devices on threads of their own, since a driver may block for ever, as on a FIFO."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from routelet._engine import privilege
from routelet._engine._native import Port
from routelet.model import MachineError

TIMEOUT = 20  # seconds: more than a NIC needs, and too few for systemd's watchdog to fire
# With a handler, which the daemon installs, it makes a blocked system call fail. Without one it is ignored.
INTERRUPT = signal.SIGURG
_INTERRUPT_PERIOD = 0.05
DPDK_KINDS = ("pci:", "af_xdp:", "memif:", "vdev:")


class _Attempt:
    def __init__(self, port: str, create: Callable[[str], Port]) -> None:
        self._port = port
        self._outcome: Future[Port] = Future()
        self._lock = threading.Lock()  # held to set the outcome, or to signal a thread that has not
        self._thread = threading.Thread(target=self._run, args=[create], name="open", daemon=True)
        self._abandoned = False
        self._thread.start()

    def _run(self, create: Callable[[str], Port]) -> None:
        try:
            opened = create(self._port)
        except Exception as error:
            with self._lock:
                self._outcome.set_exception(error)
        else:
            with self._lock:
                self._outcome.set_result(opened)

    def succeeds(self) -> bool:
        if not self._abandoned and not wait([self._outcome], TIMEOUT).done:
            self.abandon()
        return not self._abandoned and not self._outcome.exception()

    def result(self) -> Port:
        if not self.succeeds() and self._abandoned:
            why = f"{self._port} did not open within {TIMEOUT} s; check what its driver is waiting for"
            raise MachineError(why, "port")
        return self._outcome.result()

    def abandon(self) -> None:
        """Closes the port, now or whenever it opens."""
        if self._abandoned:
            return
        self._abandoned = True
        self._outcome.add_done_callback(lambda done: None if done.exception() else done.result().close())
        if not self._outcome.done():
            threading.Thread(target=self._interrupt, name="interrupt", daemon=True).start()

    def _interrupt(self) -> None:
        """Until the driver returns, no other DPDK device can be opened or closed."""
        while not wait([self._outcome], _INTERRUPT_PERIOD).done:
            with self._lock:
                if self._thread.ident and not self._outcome.done():
                    signal.pthread_kill(self._thread.ident, INTERRUPT)


class Opener:
    """`open` and `begin` are called under the writer's lock."""

    def __init__(self, create: Callable[[str], Port]) -> None:
        self._create = create
        self._begun: dict[str, _Attempt] = {}

    def open(self, port: str) -> Port:
        privilege.require(f"open {port}", "port")
        if not port.startswith(DPDK_KINDS):
            return self._create(port)
        return (self._begun.pop(port, None) or _Attempt(port, self._create)).result()

    def begin(self, port: str) -> _Attempt:
        attempt = self._begun[port] = self._begun.get(port) or _Attempt(port, self._create)
        return attempt

    def discard(self, port: str) -> None:
        if attempt := self._begun.pop(port, None):
            attempt.abandon()
