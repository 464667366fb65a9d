"""One router behind the writer's lock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from routelet._engine import _native
from routelet._engine.core import Core
from routelet._engine.dataplane import native_errors
from routelet._engine.timekeeping import Time
from routelet.model import UnreachableError


class Writer:
    def __init__(self, router: _native.Router, workers: int, seed: int, time: Time) -> None:
        self._router, self.time = router, time
        self._lock = threading.RLock()
        self._closed = False
        router.lock()
        try:
            self._core = Core(router, workers, seed, time)
        finally:
            router.unlock()
        for extension in self._core.extensions.values():
            extension.start(self.locked, time)

    @contextmanager
    def locked(self) -> Iterator[Core]:
        with self._lock:
            if self._closed:
                raise UnreachableError("the router has been closed")
            self._router.lock()
            try:
                with native_errors():
                    yield self._core
            finally:
                self._router.unlock()
